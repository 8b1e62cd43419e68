"""Both fronts draw whatever a report holds, each with its own names for settings."""

import contextlib
import html
import io
import re
from types import SimpleNamespace

import pytest

from inferplan.cli.terminal import Drawing
from inferplan.notes import Note, setting
from inferplan.reports import model
from inferplan.reports.plan_options import worth_listing
from inferplan.reports.wording import good, strong
from inferplan.web.drawing import draw

PRICE = Note("no_price", f"give {setting('usd_per_hour')}; the log's input_tokens <b>stays</b>")
REPORT = model.Report(
    "Title",
    "subject",
    ["it costs ", strong("w01")],
    verdicts=[good("w02")],
    lead=["w03"],
    alerts=["w04"],
    figures=[model.Figure("w05", model.Ranged("w06", "w07"), "w08")],
    asked=[("w09", "w10")],
    body=[
        model.Section("w11", [model.Facts([("w12", "w13")]), model.Bullets(["w14"])], "w15"),
        model.Table("Table", ["w16", "w17", "empty column"], [[model.Series("w18", 0), "w19", ""]]),
        model.Command("w20", "w21", ["Type `w22 <b>` next"]),
        model.Suggestions([model.Suggestion("w23", "w24", {"tp": 2, "kv": None})]),
        model.MemoryBar({"w25": 1.0}, 2.0, 3.0, 4.0),
        model.Fold("w26", "why", [model.Bullets(["w27"])]),
    ],
    warnings=["w28"],
    notes=[PRICE],
)


def in_a_terminal(*opened):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        Drawing(opened, command_with=lambda changes: f"again with {changes}").report(REPORT)
    return out.getvalue()


def test_every_part_shows_in_both():
    for text in (in_a_terminal("why"), draw(REPORT)):
        assert sorted(set(re.findall(r"w(\d\d)", text))) == [f"{number:02}" for number in range(1, 29)]
        assert "empty column" not in text


def test_a_closed_fold_names_the_flag_that_opens_it():
    assert "w27" not in in_a_terminal()
    assert in_a_terminal().endswith("Add --why for what was ruled out.\n")
    assert "Add --why" not in in_a_terminal("why")


def test_a_setting_is_a_flag_or_a_label_and_other_text_is_left_alone():
    assert "Give --usd-per-hour; the log's input_tokens <b>stays</b>." in in_a_terminal()
    assert html.escape("Give “Price, $/hour”; the log's input_tokens <b>stays</b>.") in draw(REPORT)


def test_what_a_note_says_to_type_is_code_on_a_page():
    assert "Type <code>w22 &lt;b&gt;</code> next." in draw(REPORT)


def test_a_suggestion_is_a_command_or_a_button():
    assert "  again with {'tp': 2, 'kv': None}\n" in in_a_terminal()
    assert html.escape('{"tp": "2", "kv": ""}') in draw(REPORT)


def option(card, worst_usd, *, changes=(), measured=True):
    deployment = SimpleNamespace(hardware=SimpleNamespace(name=card), speculation=None, prefill_replicas=0)
    return SimpleNamespace(
        deployment=deployment, slow_cost_usd=worst_usd, precision_changes=changes, well_measured=measured
    )


@pytest.mark.parametrize(
    ("options", "listed"),
    [
        ([option("a", 1), option("a", 2), option("b", 3), option("c", 4)], {0: "cheapest", 2: "another GPU"}),
        (
            [
                option("a", None, changes=("fp8",), measured=False),
                option("b", 9, changes=("fp8",), measured=False),
                option("c", 3, changes=("fp8",), measured=False),
                option("d", 4, changes=("fp8",)),
                option("a", 5),
            ],
            {0: "cheapest", 2: "best worst case", 3: "well measured", 4: "own precision"},
        ),
    ],
)
def test_a_plan_lists_the_options_that_differ(options, listed):
    assert worth_listing(options) == listed
