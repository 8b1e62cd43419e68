"""What an autoscaler does and saves, in a plan or a simulation."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean

from inferplan import units
from inferplan.answers.plan import Option, Plan
from inferplan.answers.simulate import Simulation
from inferplan.charts.schedule import replicas_against_load
from inferplan.notes import Note, kind_of, setting
from inferplan.reports.model import Block, Chart, Charts, Command, Fact, Facts, Section, Table
from inferplan.simulator.autoscaler import Autoscaler, Schedule

_COLUMNS = 8
_WORTH_TRYING = 1.25  # the peak over the mean


def lead(plan: Plan, subject: str) -> Iterator[str]:
    best = plan.options[0]
    if best.autoscaler and best.autoscaler.scales and best.fixed_usd_per_month:
        share = 1 - best.cost_usd / best.fixed_usd_per_month
        saving = f"which saves {share:.0%} of a fixed fleet's {units.usd(best.fixed_usd_per_month)}"
        saving += " on the same terms" if best.committed_instances else ""
        if share < 0.005:
            saving = "but with the commitment a fixed fleet costs the same, and is simpler"
        yield f"{subject} scales from {best.autoscaler.describe()}, {saving}"
    elif best.autoscaler:
        yield from (note for note in best.notes if kind_of(note) == "not_scaled")
    elif plan.workload.rhythm and plan.peak >= _WORTH_TRYING and best.instances > 1:
        yield Note("try_autoscale", f"{subject} is sized for the peak all day; {setting('autoscale')} may cost less")


def of_an_option(option: Option) -> Iterator[Section]:
    if option.autoscaler and option.schedule and option.autoscaler.scales:
        blocks = _blocks(option.autoscaler, option.schedule)
        if option.replay_command:
            prices = ", at prices on demand," if option.committed_instances else ""
            blocks.append(Command(f"Replay all of it{prices} with", option.replay_command))
        yield Section("Replicas against the load", blocks)


def of_a_run(run: Simulation) -> Iterator[Section]:
    if run.autoscaler and run.schedule:
        facts = [("Autoscaler", run.autoscaler.describe()), _use(run.autoscaler, run.schedule)]
        if run.usd_per_hour and (fixed := run.deployment.hourly_usd):
            facts.append(("Cost", f"{units.usd(run.usd_per_hour)} an hour, and {units.usd(fixed)} with all always on"))
        yield Section("Replicas against the load", [Facts(facts), *_blocks(run.autoscaler, run.schedule)])


def facts(option: Option) -> Iterator[Fact]:
    if option.autoscaler and option.schedule and option.fixed_usd_per_month and option.autoscaler.scales:
        yield "Autoscaler", option.autoscaler.describe()
        yield _use(option.autoscaler, option.schedule)
        yield "If fixed", f"{units.usd(option.fixed_usd_per_month)} a month"


def _use(autoscaler: Autoscaler, schedule: Schedule) -> Fact:
    whole = autoscaler.max_replicas * schedule.duration_s / 3600
    over = units.duration(1000 * schedule.duration_s)
    return (
        "Replica-hours",
        f"{units.figure(schedule.replica_hours)} over {over}, of a fixed fleet's {units.figure(whole)}",
    )


def _blocks(autoscaler: Autoscaler, schedule: Schedule) -> list[Block]:
    description = "The replicas billed and ready, and the load, over time. The table below gives their means."
    chart = Charts(lambda: [Chart("schedule", replicas_against_load(schedule, autoscaler), description)])
    return [chart, _table(schedule)]


def _table(schedule: Schedule) -> Table:
    """By days, if there are several."""
    days = round(schedule.duration_s / 86_400)
    each = -(-len(schedule.time_s) // (days if 3 <= days <= _COLUMNS else _COLUMNS))
    starts = range(0, len(schedule.time_s), each)
    columns = {"Requests/s": schedule.rate, "Replicas": schedule.replicas}
    if max(schedule.instances) != max(schedule.replicas):  # or else the two rows would be nearly the same
        columns["Instances"] = schedule.instances
    rows = [[name, *(units.figure(fmean(column[at : at + each])) for at in starts)] for name, column in columns.items()]
    edges_s = [*(schedule.time_s[at] for at in starts), schedule.duration_s]
    spans = (_span(start_s, end_s, schedule.duration_s) for start_s, end_s in pairwise(edges_s))
    return Table("Means over time", ["On average", *spans], rows)


def _span(start_s: float, end_s: float, whole_s: float) -> str:
    if whole_s > 2.5 * 86_400:
        return f"day {1 + start_s / 86_400:.3g}"
    unit_s, unit = (3600, "h") if whole_s >= 3 * 3600 else (60, "min")
    span = f"{start_s / unit_s:.3g}-{end_s / unit_s:.3g} {unit}"
    return span if whole_s == 86_400 else span.replace("-", " to\n")  # other spans are too wide for one line
