"""The settings that a user gave, as the library's objects."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from inferplan import settings
from inferplan.deployment import Deployment
from inferplan.deployment.prefill import load_own_hardware
from inferplan.deployment.speculation import load_draft_model
from inferplan.errors import DoesNotFit, InferplanError
from inferplan.hardware import Hardware, load_hardware
from inferplan.models import Model, load_model
from inferplan.notes import Note, setting
from inferplan.questions.hardware import described
from inferplan.reports import memory
from inferplan.reports.model import Report
from inferplan.settings import SETTINGS, Setting

if TYPE_CHECKING:
    from inferplan.workloads import SLO, Workload

DEPLOYMENT_GROUPS = ("command", "hardware", "engine", "layout", "pools", "limits", "speculation", "local", "caching")
WORKLOAD_GROUPS = ("load", "trace", "metrics", "sharing")
LENGTHS = ("input_tokens", "output_tokens")
LATENCY_LIMITS = ("ttft_ms", "tok_s", "e2e_s")

_PACE = ("rate", "users", "requests", "think_s", "seed")
_REPLAY = tuple(each.key for each in settings.in_groups("trace", without=["trace"]))
_OF_METRICS = tuple(each.key for each in settings.in_groups("metrics", without=["metrics"]))


def refusal(key: str, problem: str) -> InferplanError:
    """An error that starts with the setting at fault."""
    return InferplanError(f"{setting(key)} {problem}", argument=key)


class Sources:
    """Where names lead. On the command line they may be files or Hub ids; the web app allows neither."""

    def model(self, name: str) -> Model:
        return load_model(name)

    def draft_model(self, name: str) -> Model:
        return load_model(name)

    def hardware(self, name: str) -> Hardware:
        return load_hardware(name)

    def machines_to_search(self, names: list[str]) -> list[Any]:
        return names

    def priced_machine(self, name: str) -> str:
        return name

    def price_file(self, path: str) -> str:
        return path

    def trace(self, name: str, **options: Any) -> "Workload":
        from inferplan.workloads import Workload

        return Workload.from_trace(name, **options)

    def metrics(self, source: str, **options: Any) -> "Workload":
        from inferplan.workloads import Workload

        return Workload.from_metrics(source, **options)

    def curve(self, name: str) -> Any:
        return name

    def admit(self, deployment: Deployment, workload: "Workload") -> None:
        """Refuses a simulation that is too large for this front."""


@dataclass(frozen=True)
class Answer:
    report: Report
    result: Any  # what --json prints
    is_yes: bool = True  # it fits, or the target is met
    refusal: DoesNotFit | None = None  # why there is no result

    def noting(self, notes: Iterable[str]) -> "Answer":
        """With what the question itself assumed."""
        return replace(self, report=replace(self.report, notes=[*notes, *self.report.notes]))


def not_started(
    error: DoesNotFit, deployment: Deployment, workload: "Workload", kept: Mapping[str, Any] | None = None
) -> Answer:
    report, cause = memory.does_not_start(error, deployment, workload, kept or {})
    return Answer(report, None, False, cause)


@dataclass(frozen=True)
class Question:
    values: Mapping[str, Any]  # by key; a setting that was left out is absent
    sources: Sources = field(default_factory=Sources)
    progress: Callable[[float, float], None] = lambda done, total: None

    def stated(self, *wanted: str | Setting) -> dict[str, Any]:
        """Those of the settings that were given, as keyword arguments."""
        keys = (each if isinstance(each, str) else each.key for each in wanted)
        return {key: self.values[key] for key in keys if key in self.values}

    def but(self, **changes: Any) -> "Question":
        """With other values. None clears a setting."""
        return replace(self, values={key: new for key, new in {**self.values, **changes}.items() if new is not None})

    def model(self) -> Model:
        if "model" not in self.values:
            raise InferplanError("choose a model, such as llama-3.1-8b", argument="model")
        return self.sources.model(self.values["model"])

    def machines(self) -> list[Hardware]:
        """Each machine that was named, with the figures that other settings give it."""
        if "hardware" not in self.values:
            raise InferplanError(f"give {setting('hardware')}, such as h100, g6e.xlarge or this", argument="hardware")
        figures = self.stated(*settings.HARDWARE_FIGURES)
        return [each for name in self.values["hardware"] for each in described(name, figures, self.sources.hardware)]

    def machine(self) -> Hardware:
        if len(self.values.get("hardware", ())) > 1:
            raise refusal("hardware", "takes one machine here; 'inferplan estimate' compares several")
        first, *others = self.machines()
        if others:
            chips = ", ".join(mac.label for mac in (first, *others))
            raise InferplanError(f"name the Mac's chip: {chips}", argument="hardware")
        return first

    def deployment_arguments(self) -> dict[str, Any]:
        """The stated keyword arguments of Deployment. The memory is already the machine's."""
        arguments = self.but(memory_gb=None).stated(*settings.DEPLOYMENT)
        if "draft_model" in arguments:
            arguments["draft_model"] = load_draft_model(arguments["draft_model"], self.sources.draft_model)
        if "prefill_hardware" in arguments:
            arguments["prefill_hardware"] = load_own_hardware(arguments["prefill_hardware"], self.sources.hardware)
        return arguments

    def deployment(self) -> Deployment:
        return self._deployments(lambda: [self.machine()])[0]

    def deployments(self) -> list[Deployment]:
        """One on each machine that was named."""
        return self._deployments(self.machines)

    def _deployments(self, machines: Callable[[], list[Hardware]]) -> list[Deployment]:
        """Settings that were given take the place of a command's."""
        if "command" not in self.values:
            model = self.model()
            return [Deployment(model, machine, **self.deployment_arguments()) for machine in machines()]
        from inferplan.deployment.command import deployment_of

        own = self.deployment_arguments() | ({"model": self.model()} if "model" in self.values else {})
        return [deployment_of(self.values["command"], each, own, self.sources.draft_model) for each in machines()]

    def lengths(self) -> dict[str, Any]:
        """`input_tokens` and `output_tokens`, stated or not."""
        return {key: self.values.get(key, SETTINGS[key].default) for key in LENGTHS}

    def length_notes(self) -> list[str]:
        """The lengths that were not stated."""
        nouns = {"input_tokens": "prompts", "output_tokens": "answers"}
        unstated = [key for key in LENGTHS if not self.stated(key, "trace", "preset", "metrics")]
        parts = [f"{nouns[key]} of {SETTINGS[key].default:,} tokens ({setting(key)})" for key in unstated]
        return [Note("lengths", " and ".join(parts))] if parts else []

    def workload(self) -> "Workload":
        if "curve" not in self.values:
            return self._steady_workload()
        if "users" in self.values:
            raise refusal("curve", f"shapes a {setting('rate')}, and cannot go with {setting('users')}")
        # The rate may yet come from `tokens_per_day`.
        steady = self.but(requests=None, **({"rate": 1} if "tokens_per_day" in self.values else {}))._steady_workload()
        if "metrics" not in self.values and steady.rate is None and self.values["curve"].lower() == "daily":
            raise refusal("curve", f"daily needs the mean {setting('rate')}")
        return steady.with_curve(self.sources.curve(self.values["curve"])).with_load(**self.stated("rate", "requests"))

    def _steady_workload(self) -> "Workload":
        from inferplan.workloads import Workload

        given = self.stated(*settings.in_groups(*WORKLOAD_GROUPS))
        if given.get("think_s") and "users" not in given:
            raise refusal("think_s", f"is the pause of {setting('users')}, and none are given")
        if (metered := self.metrics()) is not None:
            return replace(metered.with_load(**self.stated(*_PACE)), **self.stated("burstiness"))
        if "trace" in given:
            _allow_only(given, "trace", *_REPLAY, *_PACE, "burstiness")
            options = self.stated(*_REPLAY, "requests")
            replay = self.sources.trace(given["trace"], model=options.pop("trace_model", None), **options)
            paced = replay.with_load(**self.stated("rate", "users", "seed", "think_s"))
            return replace(paced, **self.stated("burstiness"))
        if stray := self.stated(*_REPLAY):
            raise refusal(next(iter(stray)), "is for a trace, and none is given")
        if "preset" in given:
            _allow_only(given, "preset", *_PACE, *LENGTHS, "burstiness")
            return Workload.preset(given.pop("preset"), **given)
        return Workload(**given | self.lengths())

    def metrics(self) -> "Workload | None":
        """At their own load."""
        given = self.stated(*settings.in_groups(*WORKLOAD_GROUPS))
        if "metrics" in given:
            if extra := [key for key in given if key not in ("metrics", *_OF_METRICS, *_PACE, "burstiness")]:
                raise refusal(extra[0], f"cannot go with {setting('metrics')}, which bring their own requests")
            return self.sources.metrics(given["metrics"], **self.stated(*_OF_METRICS))
        if stray := self.stated(*_OF_METRICS):
            raise refusal(next(iter(stray)), f"is for {setting('metrics')}, and none are given")
        return None

    def slo(self) -> "SLO | None":
        """The target, if one was given. A limit beside a tier takes the place of the tier's own."""
        from inferplan.workloads import SLO

        limits, others = self.stated(*LATENCY_LIMITS), self.stated("percentile", "deadline_h")
        if "tier" in self.values:
            tier = replace(SLO.tier(self.values["tier"]), **others)
            return replace(tier, name=None, **limits) if limits else tier
        if not limits and list(others) == ["percentile"]:
            raise refusal("percentile", f"needs a target: {', '.join(map(setting, ('tier', *LATENCY_LIMITS)))}")
        return SLO(**limits, **others) if limits or others else None


def _allow_only(given: Mapping[str, Any], source: str, *allowed: str) -> None:
    if extra := [key for key in given if key not in (source, *allowed)]:
        raise refusal(extra[0], f"cannot go with a {source}, which brings its own requests")
