"""The sources here are written for these tests, in the formats of the real ones."""

import json
import shutil
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))
import refresh_prices

FILES = ("instances.json", "commitments.json", "api_prices.json")
OFFER = {"provider": "runpod", "gpu": "a100-pcie-80", "kind": "secure", "fetched_at": "2031-02-03T06:00:00Z"}
SOURCES = {
    "aws": "Region,InstanceType,AvailabilityZone,Price,SpotPrice\n"
    "us-east-1,g6e.xlarge,a,2.0,0.5\nus-east-1,g6e.xlarge,b,2.0,0.7\nus-east-1,g6e.xlarge,c,2.0,\n"
    "eu-west-1,g6e.xlarge,a,2.4,0.1\nus-east-1,g6.xlarge,a,587.5,\nus-east-1,g5.xlarge,a,,\n",
    "oci": "InstanceType,Price,SpotPrice,Region\nVM.GPU.A10.2,2.5,,eu-zurich-1\n",
    "azure": '// generated at 2031-01-05T10:00:00Z\nfunc init() {\n\tinitialOnDemandPrices["centralus"] = map[string]'
    'float64{\n\t\t"Standard_NC4as_T4_v3": 0.900000,\n\t}\n\tinitialOnDemandPrices["eastus"] = map[string]float64{\n'
    '\t\t"Standard_NC4as_T4_v3":   0.600000,\n\t}\n}\n',
    "gcp": "about:\n  timestamp: 1924992000\ncompute:\n  instance:\n    g2-standard-4:\n      cost:\n"
    "        us-central1: {hour: 0.8, hour_spot: 0.3, month_1y: 365, month_3y: 292}\n",
    "gpu-clouds": json.dumps({"offers": [OFFER | {"usd_hr": 1.5}, OFFER | {"usd_hr": 1.0, "kind": "community"}]}),
    "apis": json.dumps(
        {
            "Qwen/Qwen3.8-27B": {"litellm_provider": "other", "input_cost_per_token": 1, "output_cost_per_token": 1},
            "deepinfra/Qwen/Qwen3.8-27B": {
                "litellm_provider": "deepinfra",
                "input_cost_per_token": 3e-7,
                "output_cost_per_token": 2e-6,
            },
        }
    ),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERPLAN_TODAY", "2031-02-10")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in FILES:
        shutil.copy(refresh_prices.CATALOG / name, tmp_path)
    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path


@pytest.fixture
def address(folder):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def refresh(folder, place, *flags):
    places = [f"{name}={place}/{name}" for name in SOURCES]
    return refresh_prices.main(["--catalog", str(folder), "--only", *SOURCES, "--from", *places, *flags])


def rows(folder, file):
    found = json.loads((folder / file).read_text(encoding="utf-8"))
    return {refresh_prices.label(row): row for row in found}


def untouched(folder):
    return all(rows(folder, name) == rows(refresh_prices.CATALOG, name) for name in FILES)


def test_each_source_reprices_its_own_rows_and_no_others(folder, address, capsys):
    assert refresh(folder, address) == 0
    old, new = rows(refresh_prices.CATALOG, FILES[0]), rows(folder, FILES[0])
    changed = {
        name: (row["usd_per_hour"], row["spot_usd_per_hour"], row["as_of"])
        for name, row in new.items()
        if row != old[name]
    }
    pods = {name: row["count"] for name, row in old.items() if name.startswith("runpod/") and "A100-80GB_" in name}
    assert pods
    assert changed == {
        "aws/g6e.xlarge": (2.0, 0.6, "2031-02-10"),
        "oci/VM.GPU.A10.2": (2.5, None, None),
        "azure/Standard_NC4as_T4_v3": (0.6, 0.14917, "2031-01-05"),
        "gcp/g2-standard-4": (0.8, 0.3, "2031-01-01"),
        **{name: (1.5 * count, None, "2031-02-03") for name, count in pods.items()},
    }
    terms = rows(folder, FILES[1])
    assert [terms[f"gcp/g2-standard-4 {term}"]["usd_per_hour"] for term in ("1y", "3y")] == [0.5, 0.4]
    api = rows(folder, FILES[2])["deepinfra/Qwen/Qwen3.8-27B"]
    assert [api[f"usd_per_m_{key}"] for key in ("input", "output", "cached_input")] == [0.3, 2.0, None]
    assert api["as_of"] == "2031-02"
    assert "Held back aws/g6.xlarge: usd_per_hour would go from" in capsys.readouterr().out


def test_a_dry_run_writes_nothing(folder, capsys):
    assert refresh(folder, folder, "--dry-run") == 0
    assert "aws/g6e.xlarge: usd_per_hour" in capsys.readouterr().out
    assert untouched(folder)


def test_an_older_source_is_held_back(folder):
    (folder / "azure").write_text(SOURCES["azure"].replace("2031", "2020"), encoding="utf-8")
    assert refresh(folder, folder) == 0
    name = "azure/Standard_NC4as_T4_v3"
    assert rows(folder, FILES[0])[name] == rows(refresh_prices.CATALOG, FILES[0])[name]


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("text", [None, "", "<html>\nMoved: here\n</html>"])
def test_one_bad_source_changes_nothing(folder, address, capsys, name, text):
    (folder / name).unlink()
    if text is not None:
        (folder / name).write_text(text, encoding="utf-8")
    assert refresh(folder, address) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith(f"{name}: ")
    assert untouched(folder)
