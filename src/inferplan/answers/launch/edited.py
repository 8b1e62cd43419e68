"""A user's own command, with only those flags rewritten whose settings have changed."""

import re
from collections.abc import Iterator
from dataclasses import replace

from inferplan.answers.launch import fleet_launch, launch_of
from inferplan.answers.launch.checkpoint import source
from inferplan.answers.launch.command import Launch
from inferplan.answers.launch.site import is_one_server
from inferplan.deployment import DEFAULTS, Deployment
from inferplan.deployment.origin import Origin
from inferplan.engines.command import ServerCommand, parse_command
from inferplan.engines.command.flags import MODEL, Flag, flags_in
from inferplan.engines.command.shell import Word
from inferplan.errors import InferplanError
from inferplan.notes import Note, kind_of
from inferplan.physics import Started

_CHECKPOINT_FLAGS = (MODEL, "hf-repo", "hf-file", "model-url")
_DATA_PARALLEL = {"vllm": "data-parallel-size", "sglang": "dp-size"}
_POOL_SPLITS = ("--max-mamba-cache-size", "--swa-full-tokens-ratio")  # sized for the layout, and not read
_LAYOUT = ("tp", "pp", "attention_dp")
_OF_THE_FLEET = {"replicas", "prefill_replicas", "router", "network_gb_s", "usd_per_hour", "profile"}  # in no command
# Flags that join one server to others.
_OF_MACHINES = re.compile(
    r"nnodes|node-rank|headless|data-parallel-size-local|-dp[abpr]|--(master-|dist-init|nccl-init|data-parallel-).*"
)
_OF_POOLS = re.compile(r"(--)?disaggregation-.*|--kv-transfer-config")


def own_launch(started: Started) -> tuple[str, tuple[str, ...]]:
    """The line that starts one replica, and its notes. It is ours without a command of the user's, and where that
    would have to be dealt out among machines or pools anew."""
    ours, deployment = fleet_launch(started), started.deployment
    if (origin := deployment.origin) is None:
        return ours.line, ours.notes
    stated, theirs = deployment.stated, origin.command
    changed = {key for key, usual in DEFAULTS.items() if stated.get(key, usual) != origin.arguments.get(key, usual)}
    if deployment.prefill_pool and theirs.prefills and changed <= _OF_THE_FLEET:
        return "\n".join(each.line for each in (*theirs.prefills, theirs)), ()
    if is_one_server(deployment):
        notes = ours.notes
    elif deployment.prefill_pool or changed & {*_LAYOUT, "router"}:
        return ours.line, (*ours.notes, Note("launch", "These are written afresh: add the other flags of your own."))
    else:
        notes = (Note("launch", "Make the same change on each machine of a replica."), *launch_of(started).notes)
        changed.discard("replicas")
    command = replace(theirs, flags=tuple(_flags(origin, launch_of(started), deployment, changed)))
    of_checkpoints = changed & {"weights", "speculative"}
    kept = [note for note in notes if of_checkpoints or kind_of(note) not in ("checkpoint", "published")]
    return command.line, (*_devices(origin, changed), *kept)


def changed_flags(before: str, after: str) -> Iterator[Note]:
    """What to edit in a script, since two long commands are hard to compare. Nothing unless each is one server's."""
    try:
        old, new = parse_command(before), parse_command(after)
    except InferplanError:
        return
    if old.prefills or new.prefills or "\n" in before + after:
        return
    written = [" ".join(word.quoted for word in flag.words) for flag in new.flags if flag not in old.flags]
    gone = [flag.spelling for flag in old.flags if flag.name not in {each.name for each in new.flags}]
    parts = [f"{verb} {' '.join(flags)}" for verb, flags in (("set", written), ("remove", gone)) if flags]
    if parts:
        yield Note("launch", f"In the command, {'; '.join(parts)}")


def starts_replicas(deployment: Deployment) -> bool:
    """Whether the user's command starts all the replicas itself, as data-parallel ranks."""
    if (origin := deployment.origin) is None or origin.arguments.get("replicas", 1) == 1:
        return False
    if (origin.command.machines or 1) > 1 and _is_laid_out_anew(origin, deployment):
        return False
    return deployment.attention_dp == 1 and deployment.router == origin.arguments.get("router", DEFAULTS["router"])


def _is_laid_out_anew(origin: Origin, deployment: Deployment) -> bool:
    return any(getattr(deployment, key) != origin.arguments.get(key, 1) for key in _LAYOUT)


def _flags(origin: Origin, ours: Launch, deployment: Deployment, changed: set[str]) -> Iterator[Flag]:
    theirs, written = origin.command, parse_command(ours.line)
    keeps_checkpoint = source(deployment) == deployment.model.source and "weights" not in origin.arguments
    is_dealt_anew = bool(changed & {*_LAYOUT, "replicas", "router"}) and not starts_replicas(deployment)
    leaves_pools = bool(theirs.prefills) and not deployment.prefill_replicas
    changed = changed | ({"replicas"} if is_dealt_anew and "replicas" in origin.arguments else set())
    changed |= {"reuse", "ram_cache_gib"} if leaves_pools else set()  # which the prefill servers had

    def is_rewritten(flag: Flag) -> bool:
        if (is_dealt_anew and _OF_MACHINES.fullmatch(flag.name)) or (leaves_pools and _OF_POOLS.fullmatch(flag.name)):
            return True
        if flag.name in _POOL_SPLITS:
            return bool(changed)
        is_kept = flag.name in _CHECKPOINT_FLAGS and keeps_checkpoint
        return bool(flag.known and changed.intersection(flag.known.sets)) and not is_kept

    new = {flag.name: flag for flag in written.flags if is_rewritten(flag)}
    if starts_replicas(deployment) and deployment.replicas > 1 and changed & {"replicas", "attention_dp"}:
        name = _DATA_PARALLEL[deployment.engine]
        new[name] = _flag(theirs, f"--{name}", Word(str(deployment.replicas)))
    renamed = []
    for flag in theirs.flags:
        if not is_rewritten(flag):
            yield flag
        elif other := new.pop(flag.name, None):
            yield _as_spelt(flag, other)
            if flag.name == MODEL and flag.value and theirs.engine != "llama.cpp":
                renamed.append(_flag(theirs, "--served-model-name", flag.value))  # so that clients need no change
    yield from new.values()
    if not any(flag.name.startswith("--served-model") for flag in theirs.flags):
        yield from renamed[:1]


def _as_spelt(theirs: Flag, ours: Flag) -> Flag:
    if ours.value is None or theirs.keys:
        return ours
    return ours._replace(words=(Word(theirs.spelling), ours.value) if theirs.spelling else (ours.value,))


def _flag(command: ServerCommand, spelling: str, value: Word) -> Flag:
    return flags_in([Word(spelling), value], command.table)[0]


def _devices(origin: Origin, changed: set[str]) -> Iterator[Note]:
    picks_gpus = "_VISIBLE_DEVICES" in origin.command.line or "device=" in origin.command.line
    if picks_gpus and changed.intersection(_LAYOUT):
        yield Note("launch", "Change the GPUs that the command names, to suit the new layout.")
