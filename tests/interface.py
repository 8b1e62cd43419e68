"""The public interface as a sorted list of lines: names, arguments, flags, routes, JSON keys and CSV columns.

Run this file to record what was added. It never removes a line from interface.txt: those are promises to users.
"""

import asyncio
import dataclasses
import inspect
import sys
import typing
from pathlib import Path

import inferplan
import inferplan.mock
from inferplan import SLO, Deployment, Workload
from inferplan.answers.cache import CacheCurve
from inferplan.answers.compare import CacheComparison
from inferplan.answers.exports import Series
from inferplan.answers.observed import RealityCheck
from inferplan.answers.plan import Option, Plan
from inferplan.answers.routers import RouterComparison
from inferplan.answers.simulate import Simulation
from inferplan.answers.survey import Survey
from inferplan.blending.result import Blend
from inferplan.cli.app import COMMANDS
from inferplan.cli.parsing import settings_of
from inferplan.mock.app import App
from inferplan.mock.drift.report import Drift
from inferplan.models import Model
from inferplan.profiles import Profile
from inferplan.workloads.curve import RateCurve
from inferplan.workloads.observed import Observed

PROMISED = Path(__file__).with_name("interface.txt")
EXAMPLES = Path(__file__).resolve().parent.parent / "examples"

METHODS = {
    Workload: "from_trace from_trace_data from_metrics preset with_curve with_load busiest describe",
    SLO: "tier",
    Deployment: "replace from_command describe",
    Model: "kv_bytes",
    Simulation: "per_request series write_csv write_timeline to_dict to_row",
    Plan: "write_csv",
    Option: "write_kubernetes write_compose",
    Profile: "save",
    inferplan.mock.MockServer: "add_fixture",
}
# Results that no call in `results` makes or holds.
OTHER_RESULTS = (Blend, CacheComparison, CacheCurve, Drift, Observed, RateCurve, RouterComparison, Series, Survey)


def library():
    for package in (inferplan, inferplan.mock):
        for name in package.__all__:
            yield from _signature(f"{package.__name__}.{name}", getattr(package, name))
    for kind, methods in METHODS.items():
        for method in methods.split():
            yield from _signature(f"inferplan.{kind.__name__}.{method}", getattr(kind, method))


def _signature(name, value):
    yield f"name {name}"
    if not (inspect.isclass(value) and issubclass(value, Exception)):
        for place, parameter in enumerate(inspect.signature(value).parameters.values()):
            position = f" at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
            if not parameter.name.startswith("_"):
                yield f"argument {name}({parameter.name}){position}"


def flags():
    for command in COMMANDS:
        for parameter in settings_of(command):
            for spelling in parameter.flags or [parameter.metavar]:
                yield f"flag {command} {spelling}"


def results():
    from inferplan.calibration.accuracy import accuracy

    small, load, slo = Deployment("llama-3.1-8b", "g6e.xlarge"), Workload(200, 20, rate=2), SLO.tier("realtime")
    capped = small.replace(weights="fp8", kv="fp8", max_num_seqs=2)  # has a better option, and few others to try
    return [
        inferplan.load_model("llama-3.1-8b"),
        inferplan.estimate(small),
        inferplan.estimate(small.replace(max_model_len=100)),
        inferplan.simulate(small, load, slo),
        inferplan.price(small, input_tokens=4000, output_tokens=20, slo=slo),
        inferplan.plan("llama-3.1-8b", load, slo, hardware=["g6e.xlarge", "g6e.2xlarge"]),
        inferplan.plan("llama-3.1-8b", load, slo, hardware="g6e.xlarge", top=1, commit="1y", api_price=(2, 8)),
        inferplan.capacity(capped, Workload(600, 30, rate=1), SLO(ttft_ms=2000, percentile=90)),
        inferplan.analyze_cache(Workload(200, 20, requests=10, system_tokens=100)),
        inferplan.calibrate(EXAMPLES / "bench-c1.json", hardware="h100", engine="vllm"),
        accuracy(small),
    ]


def keys(value, seen):
    """The keys of each kind of record, once, wherever in a result it stands."""
    if dataclasses.is_dataclass(value):
        if id(value) not in seen:
            seen.add(id(value))
            fields = {name: getattr(value, name) for name in (field.name for field in dataclasses.fields(value))}
            shown = value.to_dict() if hasattr(value, "to_dict") else [name for name in fields if name[0] != "_"]
            for key in shown:
                yield f"key {type(value).__name__}.{key}"
                if not isinstance(shown, dict) or isinstance(shown[key], dict | list):
                    yield from keys(fields.get(key), seen) if type(value).__name__ != "Model" else ()
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from keys(item, seen)


def declared_keys(kinds, seen):
    """By their annotations, which also reach the parts that a result has only sometimes, such as pools."""
    for kind in kinds:
        yield from declared_keys(typing.get_args(kind), seen)
        if dataclasses.is_dataclass(kind) and kind not in seen and kind is not Model:
            seen.add(kind)
            names = vars(sys.modules[kind.__module__]) | {"RealityCheck": RealityCheck}
            for field in dataclasses.fields(kind):
                if not field.name.startswith("_"):
                    yield f"key {kind.__name__}.{field.name}"
                    annotation = eval(field.type, names) if isinstance(field.type, str) else field.type
                    yield from declared_keys([annotation], seen)


def routes():
    from inferplan.web.app import PAGES

    yield from (f"page /{page}" for page in PAGES)
    yield from asyncio.run(_mock_routes())


async def _mock_routes():
    served = App(inferplan.mock.MockServer()._service)._routes
    return [f"route {method} {path}" for path, methods in served.items() for method in methods]


def columns(plan):
    yield from (f"column plan {name}" for name in next(iter(plan)))


def interface():
    made = results()
    declared = declared_keys([*map(type, made), *OTHER_RESULTS], set())
    plan = next(result for result in made if isinstance(result, Plan))
    return {*library(), *flags(), *routes(), *keys(made, set()), *declared, *columns(plan)}


def promised():
    return set(PROMISED.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(promised() | interface())), encoding="utf-8")
