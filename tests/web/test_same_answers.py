"""A page's command, run as it is shown, prints the result that the page was made from."""

import json
import os
import shlex

import pytest
from web_samples import CONFIG, MARKUP, SMALL, TRACE, ask, upload

from inferplan.cli import main
from inferplan.profiles.profile import FACTORS
from inferplan.web.app import create_app
from inferplan.web.forms import Context
from inferplan.web.pages import run_page

pytestmark = pytest.mark.skipif(os.name == "nt", reason="splits commands as a POSIX shell does")

PLAN = SMALL | {"hardware": "l4, l40s", "providers": "aws"}
PASTED = SMALL | {"model": "", "command": "vllm serve Qwen/Qwen3-8B \\\n -q fp8 --max-num-seqs 2 --api-key s3cr3t"}
SHARING = {"input_tokens": "600", "documents": "2", "document_tokens": "256", "document_pool": "20"}
CASES = [
    ("estimate", SMALL | {"hardware": "RTX 4090", "input_tokens": "8k", "batch": "3", "cached_tokens": "1,000"}),
    ("estimate", SMALL | {"model": "llama-3.3-70b"}),
    ("estimate", SMALL | {"hardware": "m4-pro", "memory_gb": "48", "engine": "ollama", "flash_attention": "false"}),
    ("estimate", SMALL | {"hardware": "2xcustom", "memory_gb": "40", "bandwidth_gb_s": "1,500", "tflops_16": "200"}),
    ("estimate", SMALL | {"bandwidth_gb_s": "432.1", "usd_per_hour": "0.333333333333333", "weights": "fp8"}),
    ("estimate", SMALL | {"model": "", "config": CONFIG}),
    ("price", SMALL | {"tok_s": "25", "max_num_seqs": "16", "percentile": "90"}),
    ("simulate", SMALL | {"users": "8", "think_s": "1", "spread": "0.5", "seed": "3", "tier": "async", "e2e_s": "2"}),
    ("simulate", {"model": "qwen3-8b", "hardware": "h100", "preset": "code", "rate": "4", "requests": "100"}),
    ("simulate", SMALL | {"rate": "9", "requests": "80", "replicas": "2", "compare": "routers", "router": "random"}),
    ("simulate", SMALL | SHARING | {"rate": "2", "requests": "50", "compare": "caches", "output_tokens": "2"}),
    ("capacity", PASTED | {"users": "3", "percentile": "90", "margin": "0.1"}),
    ("estimate", PASTED),
    ("plan", PLAN | {"rate": "3", "ttft_ms": "900", "api_price": "0.1, 0.4", "prices": "l4=0.5", "spare": "1"}),
    ("plan", PLAN | {"hardware": "l4", "tokens_per_day": "20m", "tier": "all", "weights": "bf16", "kv": "bf16"}),
    ("plan", PLAN | {"requests": "5k", "deadline_h": "1", "spot": "true", "top": "1"}),
]


def printed(command, capsys):
    program, *words = shlex.split(command)
    assert program == "inferplan"
    assert main([*words, "--json"]) in (0, 1), capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def without_version(result):
    return {name: value for name, value in result.items() if name != "format_version"}


@pytest.mark.parametrize(("name", "values"), CASES)
def test_the_command_gives_the_pages_result(api, capsys, tmp_path, monkeypatch, name, values):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.json").write_text(CONFIG, encoding="utf-8")
    answer = ask(api, name, values)["answer"]
    (command,) = answer["commands"]
    ours = answer["result"][0] if name == "price" else answer["result"]
    theirs = printed(command, capsys)
    if "config" in values:  # a file's model is named after its folder
        for result in (ours, theirs):
            del result["deployment"]["model"]["name"]
    assert without_version(ours) == without_version(theirs)


def test_each_compared_deployment_has_its_own_command(api, capsys):
    others = {"hardware.2": "l4", "weights.3": "fp8", "model.3": "qwen3-8b"}
    answer = ask(api, "price", SMALL | {"input_tokens": "2000", "max_num_seqs": "4"} | others)["answer"]
    assert [printed(command, capsys) for command in answer["commands"]] == answer["result"]
    deployments = [result["deployment"] for result in answer["result"]]
    assert [(each["model"]["name"], each["hardware"]["name"], each["weights"]) for each in deployments] == [
        ("llama-3.1-8b", "l40s", "bf16"),
        ("llama-3.1-8b", "l4", "bf16"),
        ("qwen3-8b", "l40s", "fp8"),
    ]


@pytest.mark.parametrize("name", [f"{MARKUP}.csv", "--json.csv", "it's mine.csv"])
def test_a_traces_name_survives_the_shell(api, capsys, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(TRACE.read_bytes())
    values = {"model": "llama-3.1-8b", "hardware": "l40s", "trace": upload(api, name), "speed": "2", "requests": "30"}
    answer = ask(api, "simulate", values)["answer"]
    theirs = printed(answer["commands"][0], capsys)
    assert answer["result"]["completed"] == theirs["completed"] == 30
    assert answer["result"]["ttft_ms"] == theirs["ttft_ms"]


def test_an_uploaded_log_gives_one_models_requests_and_their_hits(api, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = b"model,input,output,cached_tokens\nbig,1000,5,700\nsmall,50,5,0\n"
    (tmp_path / "log.csv").write_bytes(data)
    values = {"model": "llama-3.1-8b", "hardware": "l40s", "trace": upload(api, "log.csv", data)}
    assert "picks one" in ask(api, "simulate", values)["answer"]["html"]
    assert ask(api, "simulate", values | {"trace_model": "tiny"})["error"]["argument"] == "trace_model"
    answer = ask(api, "simulate", values | {"trace_model": "big"})["answer"]
    assert answer["result"]["cached_share"] == printed(answer["commands"][0], capsys)["cached_share"] == 0.7


@pytest.mark.parametrize("filters", [{}, {"engine": "sglang"}])
def test_accuracy_is_a_line_of_the_commands_scoreboard(api, capsys, filters):
    answer = ask(api, "accuracy", {"metric": "tpot_ms", **filters})["answer"]
    lines = printed(answer["commands"][0], capsys)["lines"]
    (line,) = [each for each in lines if (each["kind"], each["group"]) == ("serving", filters.get("engine", "all"))]
    assert answer["result"]["scores"]["tpot_ms"] == line["scores"]["tpot_ms"]
    assert f"{line['scores']['tpot_ms']['model_left_out']['median']:.1f}%" in answer["html"]


def test_the_servers_profile_is_used_and_named_in_the_command(capsys, tmp_path):
    profile = tmp_path / "my profile.toml"
    factors = "".join(f"{name} = 0.7\n" for name in FACTORS)
    profile.write_text(f"format_version = 1\n[factors]\n{factors}", encoding="utf-8")
    calibrated = run_page("estimate", SMALL, create_app(str(profile)).state.context)
    assert calibrated["result"]["tpot_ms"] != run_page("estimate", SMALL, Context())["result"]["tpot_ms"]
    assert printed(calibrated["commands"][0], capsys) == calibrated["result"]
