"""A simulation on separate pools: each part's load, the one that binds, and what would relieve it."""

from inferplan import units
from inferplan.answers.pool_advice import NEAR_LIMIT, Advice, advice_for, streams_too_slowly
from inferplan.answers.pool_loads import PoolLoads
from inferplan.answers.simulate import Simulation
from inferplan.notes import Note, setting
from inferplan.reports.model import Block, Bullets, Section, Suggestion, Suggestions, Table, Text
from inferplan.reports.wording import caution

_PARTS = {"prefill": "prefill pool", "transfer": "transfer of the KV cache", "decode": "decode pool"}
_ABOUT = "each part's load against its limit, and its mean share of the wait for a first token"


def lead(run: Simulation) -> list[str]:
    if run.pools is None:
        return []
    part, load = _PARTS[run.pools.binds], run.pools.loads[run.pools.binds]
    return [f"The {part} {'binds' if load >= NEAR_LIMIT else 'would bind first'}, at {load:.0%} of its limit"]


def sections(run: Simulation) -> list[Section]:
    if (pools := run.pools) is None:
        return []
    headers = ["Part", "Load", "Busy", "KV pool\nat most", "Waiting\nfor it", "In it"]
    blocks: list[Block] = [Table("Pools", headers, _rows(run, pools), drop=(2, 3))]
    if streams_too_slowly(run):
        text = f"Only the decode pool sets a user's speed: raise {setting('replicas')} or {setting('tp')}"
        blocks.append(Bullets([Note("slow_decode", text)]))
    elif advice := advice_for(run):
        blocks.append(Suggestions([Suggestion(each.action, _outcome(each, run), each.changes) for each in advice]))
    return [Section("Pools", blocks, _ABOUT)]


def _rows(run: Simulation, pools: PoolLoads) -> list[list[Text]]:
    ms, time = pools.stages_ms, units.duration
    own = {
        "prefill": [f"{pools.prefill_peak_kv_share:.0%}", time(ms["prefill_wait"]), time(ms["prefill"])],
        "transfer": ["", time(ms["link_wait"]), time(ms["transfer"])],
        "decode": [f"{run.peak_kv_share:.0%}", time(ms["room_wait"] + ms["slot_wait"]), ""],
    }
    return [
        [part.capitalize(), _load(pools, part), f"{pools.busy_shares[part]:.0%}", *cells] for part, cells in own.items()
    ]


def _load(pools: PoolLoads, part: str) -> Text:
    text = f"{pools.loads[part]:.0%}"
    return caution(text) if part == pools.binds and pools.loads[part] >= NEAR_LIMIT else text


def _outcome(advice: Advice, run: Simulation) -> str:
    changed, outcome = advice.deployment, f"it could carry about {advice.gain:.1f} times as much"
    if run.pools and advice.gain < run.pools.loads[run.pools.binds]:
        outcome += ", which is still too little"
    if changed.replicas < run.deployment.replicas:
        outcome += ", with slower answers"
    if changed.hourly_usd is not None and changed.hourly_usd != run.deployment.hourly_usd:
        outcome += f", at {units.usd(changed.hourly_usd)}/hour"
    return outcome
