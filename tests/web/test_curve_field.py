"""A curve on a page: the built-in day or an upload, and never a path."""

import shlex

from command_line import run
from web_samples import ask, upload

FLEET = {"model": "llama-3.2-1b", "hardware": "l4", "output_tokens": "5", "target_rate": "0.2", "max_replicas": "4"}
RATES = "minute,rps\n0,0.1\n10,0.7\n"


def test_an_uploaded_curve_gives_what_the_command_does(api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "load.csv").write_text(RATES)
    answer = ask(api, "simulate", FLEET | {"curve": upload(api, "load.csv", RATES.encode())})["answer"]
    assert answer["result"]["completed"] == 480 and max(answer["result"]["schedule"]["replicas"]) == 4
    assert "Replicas against the load" in answer["html"]
    assert run("", *shlex.split(answer["commands"][0])[1:], "--json").json == answer["result"]
    assert ask(api, "simulate", FLEET | {"curve": str(tmp_path / "load.csv")})["error"]["argument"] == "curve"
