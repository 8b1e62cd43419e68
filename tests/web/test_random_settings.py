"""Random settings get the same figures, or the same refusal, from the library, the command line and a page."""

import html
import inspect
import json
import os
import random
import re
import shlex
from importlib import import_module

import pytest
from command_line import run
from web_samples import ask

import inferplan
from inferplan import SLO, Deployment, DoesNotFit, InferplanError, Workload
from inferplan.cli.spelling import error_line
from inferplan.notes import spelled
from inferplan.web.pages import fields_of
from inferplan.web.spelling import as_label

pytestmark = pytest.mark.skipif(os.name == "nt", reason="splits commands as a POSIX shell does")

CASES = {"estimate": 120, "simulate": 120, "price": 30, "plan": 40}
SMALL = {"model": "llama-3.2-1b", "hardware": "2xl4", "input_tokens": 300, "output_tokens": 10}
BASES = {
    "estimate": SMALL,
    "price": SMALL | {"max_num_seqs": 4, "tok_s": 20},
    "simulate": SMALL | {"users": 3, "requests": 12, "ttft_ms": 500},
    "plan": SMALL | {"hardware": "g6.xlarge", "rate": 1, "ttft_ms": 500, "weights": "bf16", "kv": "bf16"},
}
BY_TYPE = {
    "whole": [1, 2, 2, 3, 0, -1],
    "count": [1, 2, 7, 20, 0],
    "tokens": [16, 100, "2k", "4,096", 0, "1.5"],
    "real": [0.25, 0.9, 1.0, 2.5, 40.0, 0.0, -1.0],
    "switch": [True, False],
}
BY_KEY = {
    "model": ["qwen3-8b", "llama-3.3-70b"],
    "draft_model": ["llama-3.2-1b", "qwen3-8b"],
    "hardware": ["l40s", "g6.xlarge", "m4-pro-24gb", "h1000"],
    "prefill_hardware": ["l40s", "mi300x", "h1000"],
    "engine": ["sglang", "ollama", "vlm"],
    "engine_version": ["0.19.0", "x"],
    "weights": ["fp8", "q4_k_m", "fp3"],
    "kv": ["fp8", "q8_0", "fp3"],
    "tier": ["realtime", "async", "soon"],
    "providers": ["aws", "nowhere"],
    "prices": ["g6.xlarge=0.5", "l4=cheap"],
    "api_price": ["0.1,0.4", "3"],
    "tokens_per_day": ["2m", 5],
    "columns": ["input=size"],
}
# The library has these in another form, or takes them where the fronts refuse them for having no effect.
FRONTS_ONLY = {
    *("bandwidth_gb_s", "tflops_16", "tflops_8", "stack", "memory_gb", "preset", "tier", "prices", "api_price"),
    *("trace_model", "columns", "time_unit", "speed", "start_s", "duration_s", "spread_ticks"),
    *("metrics", "before", "window", "labels", "command"),
    *("target_rate", "min_replicas", "max_replicas", "cold_start_s"),
    *("tokens_per_day", "usd_per_kwh", "lifetime_years"),
}


def drawn(name, draw):
    rows = draw.sample([row for row in fields_of(name) if row.key not in ("trace", "curve")], draw.randint(1, 3))
    choices = {row: BY_KEY.get(row.key) or BY_TYPE.get(row.type) or [*row.choices, "other"] for row in rows}
    return BASES[name] | {row.key: draw.choice(values) for row, values in choices.items()}


def from_the_library(name, values):
    def taken_by(function, *others):
        return {key: values[key] for key in inspect.signature(function).parameters if key in values.keys() - others}

    if name == "plan":
        workload = Workload(**taken_by(Workload))
        return inferplan.plan(workload=workload, slo=SLO(**taken_by(SLO)), **taken_by(inferplan.plan))
    arguments = {"deployment": Deployment(**taken_by(Deployment))}
    if name != "estimate":
        arguments["slo"] = SLO(**taken_by(SLO))
    if name == "simulate":
        arguments["workload"] = Workload(**taken_by(Workload))
    return getattr(inferplan, name)(**arguments, **taken_by(getattr(inferplan, name)))


def as_words(values):
    """By the manual's rule, that a flag is the argument with dashes."""
    for key, value in values.items():
        flag = key.replace("_", "-")
        if key == "model":
            yield value
        elif not isinstance(value, bool):
            yield f"--{flag}={value}"
        elif value or key not in ("spot", "spread_ticks", "autoscale"):
            yield f"--{flag}" if value else f"--no-{flag}"


def check_the_fronts(name, ran, reply):
    assert "\\u0000" not in json.dumps(reply), "a setting was named outside a Note"
    if "error" in reply:
        assert (ran.status, ran.out) == (2, "")
        return
    (command,) = reply["answer"]["commands"]
    assert run("", *shlex.split(command)[1:], "--json")[:2] == ran[:2]
    result, in_words = reply["answer"]["result"], run("", *shlex.split(command)[1:])
    headline = html.unescape(re.sub("<.*?>", "", re.search("<h2>(.*?)</h2>", reply["answer"]["html"])[1]))
    assert in_words.status == ran.status
    assert headline.lower() in f"{in_words.text} {in_words.err}".lower()
    assert (json.loads(ran.out) if ran.out else None) == (next(iter(result), None) if name == "price" else result)


def check_the_library(name, values, ran, reply):
    try:
        assert from_the_library(name, values).to_dict() == ran.json
    except DoesNotFit as error:
        assert (ran.status, ran.err) == (1, f"error: {error_line(error, fields_of(name))}\n")
        assert "does not fit" in reply["answer"]["html"]
    except InferplanError as error:
        taken = import_module(f"inferplan.questions.{name}").SETTINGS
        assert ran.err == f"error: {error_line(error, taken)}\n"
        assert (reply["error"]["message"], reply["error"]["argument"]) == (spelled(error, as_label), error.argument)


@pytest.mark.parametrize("name", CASES)
def test_every_way_of_asking_agrees(api, name):
    draw, statuses = random.Random(name), []
    for _ in range(CASES[name]):
        values = drawn(name, draw)
        print(values)  # shown if the case fails
        ran, reply = run(name, *as_words(values), "--json"), ask(api, name, values)
        check_the_fronts(name, ran, reply)
        if not values.keys() & FRONTS_ONLY and not (name == "plan" and "think_s" in values):
            check_the_library(name, values, ran, reply)
            statuses.append(ran.status)
    assert min(statuses.count(0), statuses.count(2)) >= CASES[name] / 10
