import dataclasses
import inspect
import os
import random
import re
import subprocess
import sys
from importlib import import_module

import pytest
from command_line import run

import inferplan
from inferplan import SLO, Deployment, InferplanError, Workload
from inferplan.cli import extras, flags, output, parsing
from inferplan.cli.app import COMMANDS
from inferplan.cli.spelling import as_flags, command_line, error_line

SMALL = "llama-3.2-1b --on l4"
ANSWERS = [
    f"estimate {SMALL}",
    "estimate llama-3.3-70b --on l4",
    f"estimate {SMALL} --on t4 --on m4",
    f"simulate {SMALL} --users 4 --requests 20 --tier realtime",
    f"simulate {SMALL} --replicas 2 --users 4 --requests 20 --router all",
    "cache --documents 1 --requests 50",
    "list models llama-3.2 --on l4",
    "list hardware h100",
    "list instances g6e",
    "estimate --help",
]


def test_version_and_overview():
    assert run("--version") == (0, f"inferplan {inferplan.__version__}\n", "")
    assert run("") == run("--help") == run("help")
    assert all(f"\n{name} " in run("").out for name in COMMANDS)


@pytest.mark.parametrize("name", ["estimate", "simulate", "cache", "list", "plan", "price", "mock", "drift", "ui"])
def test_help_names_every_flag_once(name):
    parameters = list(parsing.parameters_of(import_module(f"inferplan.cli.{name}").command))
    spellings = [spelling for parameter in parameters for spelling in parameter.flags]
    ran = run(f"{name} --help")
    assert ran == run(f"help {name}")
    assert len(set(spellings)) == len(spellings)
    assert set(spellings) <= set(re.findall(r"--[\w-]+", ran.out))


def test_every_argument_of_the_library_has_a_flag():
    def fields(kind):
        return {field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")}

    assert set(inspect.signature(Deployment).parameters) - {"model"} <= fields(flags.DeploymentFlags)
    assert fields(Workload) | set(inspect.signature(Workload.from_trace).parameters) - {"path"} <= fields(
        flags.WorkloadFlags
    )
    assert fields(SLO) - {"name"} <= fields(flags.TargetFlags)


def test_long_and_short_spellings_agree():
    short = run("estimate llama-3.2-1b --on l4 --input 8k --output 1,000 --json").json
    assert short == run("estimate llama-3.2-1b --hardware=l4 --input-tokens 8,192 --output-tokens 1000 --json").json
    assert (short["input_tokens"], short["output_tokens"]) == (8192, 1000)
    assert flags.WorkloadFlags(requests="2m").workload().count == 2_000_000


def test_a_limit_beside_a_tier_replaces_only_that_limit():
    assert flags.TargetFlags(tier="realtime", tok_s=40, percentile=95).slo() == SLO(1000, 40, percentile=95)
    assert flags.TargetFlags(tier="async", percentile=90).slo() == SLO.tier("async", 90)
    assert flags.TargetFlags().slo() is None


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("estmate", "unknown command 'estmate'; nearest: estimate"),
        ("estimate", "missing MODEL"),
        ("estimate llama-3.2-1b", "give the hardware, such as --on h100"),
        ("estimate lama-3.2-1b --on l4", "nearest: llama-3.2-1b"),
        ("estimate llama-3.2-1b --on h1000", "--on: unknown hardware 'h1000'"),
        ("estimate llama-3.2-1b --on RTX 4090", "unexpected word '4090' (a name with spaces needs quotes)"),
        ("estimate llama-3.2-1b --on mac", "--on mac-24gb"),
        ("estimate llama-3.2-1b --on custom --memory-gb 8", "needs --bandwidth-gb-s and --tflops-16"),
        (f"estimate {SMALL} --stack rocm", "--stack is for --on custom"),
        (f"estimate {SMALL} --inpt 3", "unknown flag '--inpt'; nearest: --input"),
        ("estimate llama-3.2-1b --gpu l4", "unknown flag '--gpu'; here that is --on"),
        (f"estimate {SMALL} --tensor_parallel_size=2", "here that is --tp"),
        ("plan llama-3.2-1b --cloud aws", "here that is --providers"),
        ("estimate --model llama-3.2-1b --on l4", "the model takes no flag: inferplan estimate MODEL"),
        (f"simulate {SMALL} --ttft-ms 2s", "--ttft-ms must be a number"),
        (f"simulate {SMALL} --e2e-s 500ms", "--e2e-s must be a number"),
        (f"simulate {SMALL} --rate 1 --think-s 30", "--think-s is the pause of --users"),
        (f"estimate {SMALL} --users 3", "estimate does not take --users"),
        (f"estimate {SMALL} --tp", "--tp needs a value"),
        (f"estimate {SMALL} --tp two", "--tp must be a whole number, not 'two'"),
        (f"estimate {SMALL} --tp 3", "--tp 3 does not divide"),
        (f"estimate {SMALL} --input -5", "--input must be"),
        (f"estimate {SMALL} --max-num-seqs 99999999999", "--max-num-seqs must be"),
        (f"estimate {SMALL} --memory-fraction nan", "--memory-fraction must be"),
        (f"estimate {SMALL} --usd-per-hour 1,50", "--usd-per-hour must be a number"),
        (f"simulate {SMALL} --on h100", "takes one --on"),
        (f"simulate {SMALL} --rate 1 --users 2", "not both"),
        (f"simulate {SMALL} --preset chat --input 5", "--input cannot go with a preset"),
        (f"simulate {SMALL} --speed 2", "--speed is for a trace"),
        (f"simulate {SMALL} --percentile 90", "--percentile needs a target"),
        (f"simulate {SMALL} --router all", "--replicas"),
        (f"simulate {SMALL} --router all --csv out.csv", "--csv is for one run"),
        (f"simulate {SMALL} --trace missing.csv", "cannot read missing.csv"),
        ("simulate llama-3.2-1b --on mac-24gb", "name the Mac's chip: m2-10c-24gb"),
        ("cache", "give a request log"),
        ("cache --preset rag --on l4", "--on needs --model"),
        ("list modules", "models, hardware, instances"),
        ("list models --tok-s 20", "--tok-s goes with"),
    ],
)
def test_bad_input_is_one_line_and_status_2(line, expected):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert expected in err


def test_any_words_give_an_answer_or_one_line(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # --html writes a file
    draw = random.Random(0)
    parameters = parsing.parameters_of(import_module("inferplan.cli.estimate").command)
    spellings = [spelling for parameter in parameters for spelling in parameter.flags]
    values = [
        "0",
        "1",
        "2",
        "-1",
        "8k",
        "0.5",
        "1e400",
        "nan",
        "",
        " ",
        "--",
        "-",
        "fp8",
        "l4",
        "9" * 5000,
        "\x1b[2J",
        "%s",
    ]
    for _ in range(200):
        words = [word for _ in range(draw.randint(1, 2)) for word in (draw.choice(spellings), draw.choice(values))]
        status, out, err = run(f"estimate {SMALL}", *words)
        complaint = err and not ("--html" in words and err.startswith("Wrote"))
        assert (status == 2 and not out and err.count("\n") == 1) or (status in (0, 1) and not complaint), words
        assert "\x1b" not in out + err


def test_only_names_become_flags():
    known = {"max_num_seqs": "--max-num-seqs", "users": "--users", "kv_tokens": "--kv-tokens", "tp": "--tp"}
    assert as_flags("users: raise max_num_seqs, or tp=2.", known) == "users: raise --max-num-seqs, or --tp 2."
    untouched = "'kv_tokens' in logs/kv_tokens and kv_tokens.csv"
    assert as_flags(untouched, known) == untouched
    in_file = InferplanError("rig.toml: kv_tokens must be 1", argument="hardware")
    assert error_line(in_file, known) == "rig.toml: kv_tokens must be 1"
    assert error_line(InferplanError("too many", argument="users"), known) == "--users: too many"


@pytest.mark.skipif(os.name == "nt", reason="quotes for a POSIX shell")
def test_a_command_to_copy_is_quoted():
    line = command_line("estimate", "a b; rm x", hardware=["l4", "$(id)"], flash_attention=False, rate=2.0, tp=None)
    assert line == "inferplan estimate 'a b; rm x' --on l4 --on '$(id)' --no-flash-attention --rate 2"


def test_markup_and_escapes_in_a_name_stay_text(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    log = tmp_path / ("[bold red]x.csv" if os.name == "nt" else "[bold red]\x1b[2Jx.csv")
    log.write_text("input_tokens,output_tokens\n10,5\n", encoding="utf-8")
    ran = run(f"simulate {SMALL} --trace", log, terminal=True)
    assert "[bold red]" in ran.text
    assert "\x1b" not in ran.out


def test_colour_only_on_a_terminal_that_wants_it(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("COLUMNS", "80")
    coloured, piped = run(ANSWERS[0], terminal=True).out, run(ANSWERS[0]).out
    assert "\x1b[" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == piped
    monkeypatch.setenv("NO_COLOR", "1")
    assert run(ANSWERS[0], terminal=True).out == piped


@pytest.mark.parametrize("line", ANSWERS)
@pytest.mark.parametrize(("columns", "encoding"), [(40, "ascii"), (80, "cp1252")])
def test_output_fits_a_narrow_console_without_unicode(line, columns, encoding, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    ran = run(line, encoding=encoding)
    assert ran.out and not ran.err
    assert "??" not in ran.out
    prose = [row for row in ran.out.splitlines() if not row.lstrip().startswith(("inferplan ", "vllm "))]
    assert [row for row in prose if len(row) > columns] == []


def test_ranges_keep_a_unit_that_differs():
    def text(value, bounds):
        return "".join(span.text for span in output.ranged(value, bounds, inferplan.units.duration))

    assert text(200, (100, 400)) == "200 ms (100 to 400)"
    assert text(900, (500, 1800)) == "900 ms (500 ms to 1.80 s)"
    assert text(1000, (500, 900)) == "1.00 s (500 to 900 ms)"


def test_a_missing_extra_gives_its_install_line(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: None if module == "plotly" else module)
    extras.require("calibrate", "fit")
    with pytest.raises(InferplanError, match=r'--html needs more packages: pip install "inferplan\[web\]"'):
        extras.require("--html", "web")


def test_ctrl_c_ends_quietly(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("inferplan.cli.estimate.estimate", interrupt)
    assert run(ANSWERS[0]) == (130, "", "")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no EPIPE")
def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "inferplan"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_estimate_imports_nothing_heavy():
    script = (
        "import sys; from inferplan.cli import main; main('estimate llama-3.3-70b --on l4'.split());"
        "main('estimate llama-3.2-1b --on l4'.split());"
        "sys.exit(str({'numpy', 'rich', 'huggingface_hub', 'gguf', 'scipy', 'pydantic'} & set(sys.modules) or ''))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).stderr.strip() == b""


def test_a_value_may_repeat_its_flags_unit():
    line = f"simulate {SMALL} --users 1 --requests 2 --json"
    assert run(f"{line} --think-s 3s --ttft-ms 500ms").json == run(f"{line} --think-s 3 --ttft-ms 500").json
