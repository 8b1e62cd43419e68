"""The manual's examples run, its links resolve, and its references are complete.

In a ```console block, each `$` line is an inferplan command that answers, or ends in `# exit status 1` if the answer is
no. Its other lines are part of that answer, or `...`. A ```python block runs as it is. A ```sh block is not run, but
the flags of its inferplan commands must exist.
"""

import dataclasses
import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote

import pytest
from command_line import run

import inferplan
import inferplan.mock
from inferplan.answers.cache import CacheAnalysis
from inferplan.answers.capacity import Capacity, CapacityOption
from inferplan.answers.estimate import Estimate
from inferplan.answers.plan import Option, Plan, RuledOut
from inferplan.answers.price import Price
from inferplan.answers.price_points import Point
from inferplan.answers.simulate import Simulation
from inferplan.blending.result import Blend, BlendPoint
from inferplan.calibration.calibrate import Calibration
from inferplan.cli.app import COMMANDS
from inferplan.cli.parsing import settings_of
from inferplan.profiles import load_profile

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    for _, language, body in FENCE.findall(page.read_text(encoding="utf-8")):
        if language in languages:
            yield language, inspect.cleandoc("\n" + body)


def lines_of(body):
    return body.replace("\\\n", " ").splitlines()


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def run_console(body):
    commands = [line.removeprefix("$ ") for line in lines_of(body) if line.startswith("$ ")]
    assert commands, f"no line starts with $:\n{body}"
    answers = []
    for command in commands:
        program, *words = shlex.split(command, comments=True)
        assert program == "inferplan", f"only inferplan runs in a console block, so use sh for: {command}"
        ran = run("", *words)
        assert ran.status == command.endswith("# exit status 1"), f"{command}\n{ran.out}{ran.err}"
        assert ran.out, command
        answers.append(ran.text)
    for line in lines_of(body):
        if not line.startswith("$ "):
            assert " ".join(line.removesuffix("...").split()) in " ".join(answers), line


def run_python(body, page):
    if not re.search(r"^def test_", body, re.MULTILINE):
        exec(compile(body, page.name, "exec"), {"__name__": "__main__"})
        return
    Path("test_example.py").write_text(body, encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "-p", "inferplan.mock.plugin", "test_example.py"]
    only_ours = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, env=only_ours, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@each_page
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("COLUMNS", "100")
    for language, body in blocks(page, "console", "python"):
        if language == "console":
            run_console(body)
        else:
            run_python(body, page)


def check_flags(body):
    for line in lines_of(body):
        if call := re.match(r"\s*(?:\S*/)?inferplan ([a-z]\S*)([^|&;#]*)", line):
            assert call[1] in COMMANDS, line
            known = {"--help", *(flag for item in settings_of(call[1]) for flag in item.flags)}
            assert set(re.findall(r"(?<=\s)--[\w-]+", call[2])) <= known, line


@each_page
def test_commands_that_are_not_run_have_real_flags(page):
    for _, body in blocks(page, "sh"):
        check_flags(body)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_the_help_have_real_flags(name):
    check_flags(inspect.getdoc(import_module(f"inferplan.cli.{name}").command))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_and_images_resolve(page):
    broken = []
    for link in re.findall(r'(?:\]\(|(?:src|href)=")([^)"\s]+)', prose(page)):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(link)
    assert not broken


def test_the_command_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/command_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run python scripts/command_reference.py"


def names_in_code(*pages):
    text = "".join(prose(ROOT / "docs" / page) for page in pages)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))


def test_the_library_reference_has_every_name_argument_and_field():
    public = {name: getattr(module, name) for module in (inferplan, inferplan.mock) for name in module.__all__}
    elsewhere = ("Hardware", "Workload", "RecordedRequest", "InferplanError", "DoesNotFit")
    arguments = {name for key in public.keys() - elsewhere for name in inspect.signature(public[key]).parameters}
    results = (
        Estimate,
        Simulation,
        Price,
        Point,
        Plan,
        Option,
        RuledOut,
        Capacity,
        CapacityOption,
        CacheAnalysis,
        Blend,
        BlendPoint,
        Calibration,
    )
    fields = {field.name for result in results for field in dataclasses.fields(result)}
    wanted = {name for name in (*public, *arguments, *fields) if not name.startswith("_")}
    assert not wanted - names_in_code("library.md")


def test_every_argument_of_a_workload_is_described():
    arguments = {name for name in inspect.signature(inferplan.Workload).parameters if not name.startswith("_")}
    assert not arguments - names_in_code("workloads.md")


def test_the_example_of_a_profile_loads(tmp_path):
    ((_, body),) = blocks(ROOT / "docs/formats.md", "toml")
    (tmp_path / "mine.toml").write_text(body, encoding="utf-8")
    assert load_profile(tmp_path / "mine.toml").factors == {"bandwidth": 1.02, "layer_time": 0.8}


def test_the_tutorial_quotes_the_present_predictions():
    text = (ROOT / "docs" / "how-it-works.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\d+) \|.*\| about (\d+) \|$", text, re.MULTILINE)
    assert len(rows) == 3
    for users, tok_s in rows:
        result = inferplan.estimate(inferplan.Deployment("llama-3.1-8b", "h100"), 2000, 300, batch=int(users))
        assert result.decode_tok_s / int(users) == pytest.approx(int(tok_s), rel=0.08)
