"""Inputs for the tests of the web app, and tasks that its workers can import."""

import json
import os
import time
from pathlib import Path

from inferplan.errors import InferplanError

TRACE = Path(__file__).parents[1] / "examples" / "requests.csv"
MARKUP = "<img src=x onerror=alert(1)><a href='x'>&amp; $(id)"
CONFIG = json.dumps(
    {
        "model_type": "llama",
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_hidden_layers": 20,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "vocab_size": 32000,
        "max_position_embeddings": 8192,
    },
    indent=2,
)
SMALL = {"model": "llama-3.1-8b", "hardware": "l40s", "input_tokens": "200", "output_tokens": "20"}
# Minutes of work, for tests that cancel it.
LONG_PLAN = {"model": "llama-3.3-70b", "preset": "agent", "rate": "50", "tier": "all", "top": "100"}


def ask(api, page, values):
    """The last message of a page's reply: its answer, or its error."""
    response = api.post(f"/api/{page}", json=values)
    assert response.status_code == 200
    return json.loads(response.text.splitlines()[-1])


def upload(api, name=TRACE.name, data=None):
    return api.post("/api/traces", params={"name": name}, content=data or TRACE.read_bytes()).json()["trace"]


def own_pid(progress):
    return os.getpid()


def report_for_ever(progress):
    while True:
        progress(os.getpid(), 1)
        time.sleep(0.01)


def hang(progress):
    progress(os.getpid(), 1)
    time.sleep(600)


def refuse(progress):
    raise InferplanError("too many", argument="users")


def crash(progress):
    return 1 / 0


def die(progress):
    os._exit(1)
