"""The context that a serving engine is started with."""

from inferplan.physics import Started
from inferplan.physics.memory import memory_of
from inferplan.physics.pools import split_of

_POOL_SHARE = 0.8  # one sequence of full length must fit even if the real pool comes out smaller
_SPLIT_SHARE = 0.9  # of a split pool's sequences, some of which give way to the chunks of a long prompt
_TABLE_ENTRIES = 2**28  # engines keep four bytes for each place in each sequence that they may run: 1 GiB of them
_SPARSE_TOKENS = 2**15  # the workspaces of sparse attention grow with the context


def context_of(started: Started) -> int:
    """The one that was stated, or else the largest that costs nothing: the model's own, or a power of two below it.
    Two pools take the lesser of theirs."""
    return min(_own_context(each) for each in (started, started.prefill) if each)


def _own_context(started: Started) -> int:
    deployment, needed = started.deployment, started.settings.max_model_len
    if deployment.max_model_len:
        return needed
    most, slack = deployment.model.max_context, deployment.stack.engine.context_slack
    lengths = [most, *(2**power - slack for power in range(most.bit_length() - 1, 9, -1))]
    pools = [started, started.prefill] if started.prefill else [started]
    return next((n for n in lengths if n > needed and all(_is_free(pool, n) for pool in pools)), needed)


def _is_free(started: Started, tokens: int) -> bool:
    deployment, settings, limits = started.deployment, started.settings, started.limits
    if limits.reserves_answers and tokens > settings.max_batched_tokens:
        # A request that states no longest answer reserves the whole context.
        return False
    if tokens > _SPARSE_TOKENS and "sparse-attention" in deployment.stack.features:
        return False
    if tokens * settings.max_num_seqs > _TABLE_ENTRIES:
        return False
    if started.split:
        longer = split_of(deployment, settings._replace(max_model_len=tokens), limits.pool, started.usual_tokens)
        if (
            tokens > _POOL_SHARE * started.split.full_tokens
            or longer.sequences < _SPLIT_SHARE * started.split.sequences
        ):
            return False
    if started.needed_gib(1, tokens) > _POOL_SHARE * started.memory.kv_pool_gib:
        return False
    return memory_of(deployment, settings._replace(max_model_len=tokens)) == memory_of(deployment, settings)
