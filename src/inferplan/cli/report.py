"""`--html FILE`: the answer as the web app shows it, in one file. Nothing is imported unless the flag is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from inferplan.cli import extras, output
from inferplan.cli.flags import OUTPUT, Flags, option

if TYPE_CHECKING:
    from inferplan.answers.cache import CacheCurve
    from inferplan.answers.compare import CacheComparison, RouterComparison
    from inferplan.answers.estimate import Estimate
    from inferplan.answers.plan import Plan
    from inferplan.answers.price import Price
    from inferplan.answers.simulate import Simulation
    from inferplan.deployment import Deployment
    from inferplan.errors import DoesNotFit
    from inferplan.web.markup import Html
    from inferplan.workloads import Workload


@dataclass(frozen=True, eq=False, repr=False)
class ReportFlags(Flags):
    """Each method writes the report of one kind of result, if one was asked for."""

    html: Annotated[str | None, option(OUTPUT, "FILE", "Write a report with charts, as one self-contained page.")] = (
        None
    )

    def __post_init__(self) -> None:
        if self.html is not None:
            extras.require("--html", "web")  # now, and not after a long search

    def estimates(self, results: Sequence["Estimate"]) -> None:
        if self.html is not None:
            from inferplan.web.views.estimate import side_by_side, view

            _write(self.html, "Estimate", side_by_side(results) if len(results) > 1 else view(results[0]))

    def price(self, result: "Price") -> None:
        if self.html is not None:
            from inferplan.web.views.price import view

            _write(self.html, "Price", view([result]))

    def plans(self, plans: Mapping[str, "Plan"]) -> None:
        if self.html is not None:
            from inferplan.web.views.plan import tiers_view, view

            _write(self.html, "Plan", tiers_view(plans) if len(plans) > 1 else view(*plans.values()))

    def simulation(self, run: "Simulation", routers: "RouterComparison | None") -> None:
        if self.html is not None:
            from inferplan.web.views.simulate import routers_view, view

            _write(self.html, "Simulation", routers_view(routers) if routers else view(run))

    def cache(self, curves: Mapping[str, "CacheCurve"], comparison: "CacheComparison | None") -> None:
        if self.html is not None:
            from inferplan.web.views.cache import view

            _write(self.html, "Caching", view(curves, comparison))

    def misfit(self, error: "DoesNotFit", deployment: "Deployment", workload: "Workload") -> None:
        if self.html is not None:
            from inferplan.web.views.misfit import for_workload

            _write(self.html, "Memory", for_workload(deployment, workload, str(error)))


def _write(path: str, title: str, view: "Html") -> None:
    from inferplan.web.report import write_report

    write_report(path, title, view)
    output.aside(f"Wrote {path}")
