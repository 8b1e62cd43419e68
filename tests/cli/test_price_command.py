import re

import pytest
from command_line import run

from inferplan import SLO, Deployment, price, units

SMALL = "price llama-3.1-8b --on l4 --weights fp8"


def test_json_and_text_give_the_library_result():
    expected = price(Deployment("llama-3.1-8b", "l4", weights="fp8"), 500, 100, SLO(tok_s=10))
    line = f"{SMALL} --input 500 --output 100 --tok-s 10"
    assert run(f"{line} --json").json == expected.to_dict()
    ran, point = run(line), expected.at_slo
    assert ran.text.startswith(
        f"It carries {point.users} users who never pause, at {units.usd(point.usd_per_m_output)}"
    )
    assert expected.saving in ran.text
    assert f"Target {point.users} {units.figure(point.tok_s)} " in ran.text


def test_the_chart_puts_a_looser_target_higher_and_further_left():
    out = run(f"{SMALL} --e2e-s 20").out
    chart = [line for line in out.splitlines() if re.match(r" *[\d,.]* [┤│|]", line)]
    places = {mark: (row, line.index(mark)) for row, line in enumerate(chart) for mark in "TB" if mark in line}
    assert places["B"][0] <= places["T"][0]
    assert places["B"][1] < places["T"][1]
    assert "reading, 5 to 7" in out


@pytest.mark.parametrize("columns", [40, 60, 80])
def test_it_fits_the_terminal(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    assert max(map(len, run(f"{SMALL} --points").out.splitlines())) <= columns


def test_speculation_is_drawn_beside_the_plain_curve(monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.chdir(tmp_path)
    line = f"{SMALL} --input 100 --output 50 --max-num-seqs 4 --speculative eagle3 --points --html a.html"
    ran = run(line)
    assert "speculative decoding pays at every load that fits" in ran.text
    bottom = [line for line in ran.out.splitlines() if re.match(r" *[\d,.]* [┤│]", line) and "•" in line][-1]
    assert bottom.rindex("·") < bottom.index("•")
    assert max(map(len, ran.out.splitlines())) <= 60
    assert "Without speculation" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_the_answer_no_exits_1():
    missed = run(f"{SMALL} --tok-s 5000")
    assert (missed.status, missed.text[:32]) == (1, "Even one user misses this target")
    too_big = run("price llama-3.3-70b --on h100")
    assert (too_big.status, "does not fit" in too_big.err) == (1, True)


def test_with_no_price_it_says_how_to_give_one():
    text = run("price llama-3.2-1b --on m4-pro").text
    assert "give --usd-per-hour" in text
    assert "$0" not in text


def test_the_number_of_people_has_the_range_of_capacity():
    expected = price(Deployment("llama-3.1-8b", "l4", weights="fp8"), 500, 100, SLO(tok_s=20), think_s=5)
    users = expected.at_slo.users
    low, high = expected.evidence.range("capacity", users)
    text = run(f"{SMALL} --input 500 --output 100 --tok-s 20 --think-s 5").text
    assert f"Users {users} ({low:.0f} to {high:.0f}) online" in text
