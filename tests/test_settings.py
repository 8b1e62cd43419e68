"""The settings table against the library's own signatures and checks."""

import inspect
import re

import pytest

import inferplan
from inferplan import SLO, Deployment, InferplanError, Workload
from inferplan.settings import SETTINGS

SMALL = Deployment("llama-3.2-1b", "l4")
LOG = b"time_s,input_tokens,output_tokens\n0,5,5\n1,5,5\n"
CALLS = {
    Deployment: lambda **given: SMALL.replace(**given),
    Workload: lambda **given: Workload(**{"input_tokens": 10, "output_tokens": 10} | given),
    Workload.from_trace: lambda **given: Workload.from_trace_data(LOG, "log.csv", **given),
    SLO: SLO,
    inferplan.estimate: lambda **given: inferplan.estimate(SMALL, **given),
    inferplan.price: lambda **given: inferplan.price(SMALL, **given),
    inferplan.simulate: lambda **given: inferplan.simulate(SMALL, Workload(10, 10), **given),
    inferplan.plan: lambda **given: inferplan.plan(SMALL.model, Workload(10, 10, rate=1), SLO(), **given),
}
NOT_FOR_A_FRONT = {"deployment", "workload", "slo", "path", "name", "executor", "progress", "autoscaler"}
ARGUMENTS = [
    pytest.param(function, parameter, id=f"{function.__name__}-{name}")
    for function in CALLS
    for name, parameter in inspect.signature(function).parameters.items()
    if name not in NOT_FOR_A_FRONT and not name.startswith("_")
]


@pytest.mark.parametrize(("function", "parameter"), ARGUMENTS)
def test_an_argument_of_the_library_has_a_row_with_its_default_and_limits(function, parameter):
    row = SETTINGS[
        f"trace_{parameter.name}" if (function, parameter.name) == (Workload.from_trace, "model") else parameter.name
    ]
    assert parameter.default in (row.default, None, parameter.empty)
    if row.limits is not None:
        low, high = row.limits
        is_real = row.type == "real"
        for outside in (low * 0.99 - 1e-12 if is_real else low - 1, high * 1.01 if is_real else high + 1):
            with pytest.raises(InferplanError, match=re.escape(f"from {low:,.10g} to {high:,.15g}")) as refused:
                CALLS[function](**{row.key: outside})
            assert refused.value.message.settings == (row.key,)


def test_no_two_settings_share_a_flag_or_a_label():
    flags = [flag for row in SETTINGS.values() for flag in row.flags]
    labels = [row.label for row in SETTINGS.values() if row.group != "output"]
    assert (len(set(flags)), len(set(labels) - {""})) == (len(flags), len(labels))


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [("ttft_ms", "1,500 ms", 1500.0), ("tp", " 2 ", 2), ("input_tokens", "8k", "8k"), ("spot", "True", True)],
)
def test_text_becomes_the_librarys_argument(key, text, value):
    parsed = SETTINGS[key].parse(text)
    assert (parsed, type(parsed)) == (value, type(value))


def test_deployment_refuses_a_keyword_that_is_no_setting():
    with pytest.raises(TypeError, match="'tensor_parallel'"):
        Deployment("llama-3.2-1b", "l4", tensor_parallel=2)
