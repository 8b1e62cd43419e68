"""A workload in words."""

from collections.abc import Iterable

from inferplan import units
from inferplan.notes import Note, setting
from inferplan.workloads.arrivals import Arrivals
from inferplan.workloads.presets import Preset
from inferplan.workloads.shape import Shape


def load(arrivals: Arrivals) -> str:
    if arrivals.rate is not None:
        return f"{_rate(arrivals.rate)} requests/s"
    if arrivals.users is None:
        return f"a job of {units.plural(arrivals.count, 'request')}"
    pause = f" who {'pause' if arrivals.users > 1 else 'pauses'} {arrivals.think_s:g} s"
    return units.plural(arrivals.users, "user") + (pause if arrivals.think_s else "")


def details(shape: Shape, arrivals: Arrivals) -> list[str]:
    """What sets a synthetic load apart from equal, unrelated requests."""
    prefixes = "a shared prefix" if shape.prefix_groups == 1 else f"{shape.prefix_groups:,} shared prefixes"
    documents = f"{units.plural(shape.documents, 'document')} of {shape.document_tokens:,} tokens"
    phrases = (
        (shape.spread, f"lengths vary by up to {shape.spread:.0%}"),
        (arrivals.rate and arrivals.burstiness != 1, f"burstiness {arrivals.burstiness:g}"),
        (shape.system_tokens, f"a system prompt of {shape.system_tokens:,} tokens"),
        (shape.prefix_tokens, f"{prefixes} of {shape.prefix_tokens:,} tokens"),
        (shape.prompts_per_group, f"{units.plural(shape.prompts_per_group, 'fixed prompt')} for each"),
        (shape.documents, f"{documents} from a pool of {shape.document_pool:,}"),
        (shape.has_chats, f"chats of {shape.turns:,} turns"),
    )
    return [phrase for applies, phrase in phrases if applies]


def preset_notes(preset: Preset, input_tokens: int, output_tokens: int) -> list[Note]:
    means = zip(("prompts", "answers"), preset.means, (input_tokens, output_tokens), strict=True)
    stretched = [
        Note(
            f"scaled_{name}", f"The preset's {name} are scaled in proportion, from a mean of {old:,} to {new:,} tokens."
        )
        for name, old, new in means
        if new != old
    ]
    return [Note("preset_source", preset.credit), *stretched]


def chat_notes(arrivals: Arrivals) -> list[Note]:
    if arrivals.rate is None:
        return []
    notes = [Note("turn_gap", f"The turns of a chat are about {arrivals.turn_gap_s:g} s apart.")]
    if arrivals.count < 5 * arrivals.rate * arrivals.turn_gap_s:
        text = "The run lasts only a few of those gaps, so it shows less reuse than steady traffic would."
        notes.append(Note("short_for_chats", text))
    return notes


def hit_notes(cached_share: float) -> list[Note]:
    text = (
        f"Cache hits are the log's, {cached_share:.1%} of prompt tokens, whatever the router and the cache's size. "
        f"They save computing but no memory. To do without them, give {setting('columns')} as cached=none."
    )
    return [Note("logged_hits", text)]


def pace_notes(rate: float | None, logged_rate: float | None, slices: int) -> list[Note]:
    """How a replay's arrivals differ from the log's."""
    if rate == logged_rate:
        return []
    if rate is None:
        return [Note("trace_times_unused", "The trace's arrival times are not used.")]
    if logged_rate is None:
        return [Note("random_arrivals", "The trace has no arrival times, so arrivals are random.")]
    how = f"dealt into {slices:,} slices that play in turn" if slices > 1 else "played at another pace"
    return [Note("trace_rate", f"The trace is {how}, to go from {_rate(logged_rate)} to {_rate(rate)} requests/s.")]


def count_notes(count: int, logged: int) -> list[Note]:
    """How a replay's length differs from the log's."""
    if count < logged:
        return [Note("trace_sampled", f"{count:,} of the trace's {logged:,} requests are used.")]
    text = f"The trace's {units.plural(logged, 'request')} repeat, with new text, to make {count:,}."
    return [Note("trace_repeated", text)] if count > logged else []


def unused_warnings(
    given: Iterable[str], arrivals: Arrivals, *, is_replay: bool, has_chats: bool, documents: int
) -> list[Note]:
    """Of the arguments that were given, those that have no effect."""
    at_rate = f"it shapes arrivals at a {setting('rate')}"
    reasons = {
        "think_s": arrivals.users is None and f"it is the pause of {setting('users')}, and none are given",
        "burstiness": "the trace has its own arrival times" if is_replay else arrivals.rate is None and at_rate,
        "turn_gap_s": not (arrivals.rate and has_chats)
        and f"it spaces the {setting('turns')} of a chat at a {setting('rate')}",
        "document_tokens": not documents and f"no {setting('documents')} are given",
    }
    return [
        Note(f"unused_{key}", f"{setting(key)} has no effect: {reasons[key]}.") for key in given if reasons.get(key)
    ]


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
