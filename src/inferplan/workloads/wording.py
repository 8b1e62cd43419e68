"""A workload in words."""

from typing import TYPE_CHECKING

from inferplan import units

if TYPE_CHECKING:
    from inferplan.workloads.trace import Trace
    from inferplan.workloads.workload import Workload


def load(workload: "Workload") -> str:
    if workload.rate is not None:
        return f"{_rate(workload.rate)} requests/s"
    if workload.users is None:
        return f"a job of {units.plural(workload.count, 'request')}"
    pause = f" who pause {workload.think_s:g} s" if workload.users > 1 else f" who pauses {workload.think_s:g} s"
    return units.plural(workload.users, "user") + (pause if workload.think_s else "")


def shape(workload: "Workload") -> list[str]:
    """What sets a synthetic load apart from equal, unrelated requests."""
    prefixes = "a shared prefix" if workload.prefix_groups == 1 else f"{workload.prefix_groups:,} shared prefixes"
    documents = f"{units.plural(workload.documents, 'document')} of {workload.document_tokens:,} tokens"
    phrases = (
        (workload.spread, f"lengths vary by up to {workload.spread:.0%}"),
        (workload.rate and workload.burstiness != 1, f"burstiness {workload.burstiness:g}"),
        (workload.system_tokens, f"a system prompt of {workload.system_tokens:,} tokens"),
        (workload.prefix_tokens, f"{prefixes} of {workload.prefix_tokens:,} tokens"),
        (workload.prompts_per_group, f"{units.plural(workload.prompts_per_group, 'fixed prompt')} for each"),
        (workload.documents, f"{documents} from a pool of {workload.document_pool:,}"),
        (workload.turns > 1, f"chats of {workload.turns:,} turns"),
    )
    return [phrase for applies, phrase in phrases if applies]


def chat_notes(workload: "Workload") -> list[str]:
    if workload.rate is None:
        return []
    notes = [f"The turns of a chat are about {workload.turn_gap_s:g} s apart."]
    if workload.count < 5 * workload.rate * workload.turn_gap_s:
        notes.append("The run is short beside that gap, so it shows less reuse than steady traffic would.")
    return notes


def replay_notes(workload: "Workload", trace: "Trace") -> list[str]:
    """How the replay departs from the recording."""
    notes = []
    rate, count = workload.rate, workload.count
    slices = trace.slices(rate, count)
    if rate is None and trace.rate is not None:
        notes.append("The trace's arrival times are not used.")
    elif rate is not None and trace.rate is None:
        notes.append("The trace has no arrival times, so arrivals are random.")
    elif rate is not None and trace.rate is not None and rate != trace.rate:
        how = f"dealt into {slices:,} slices that play in turn" if slices > 1 else "played at another pace"
        notes.append(f"The trace is {how}, to go from {_rate(trace.rate)} to {_rate(rate)} requests/s.")
    if count < len(trace):
        notes.append(f"{count:,} of the trace's {len(trace):,} requests are used.")
    elif count > len(trace):
        notes.append(f"The trace's {units.plural(len(trace), 'request')} repeat, with new text, to make {count:,}.")
    return notes


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
