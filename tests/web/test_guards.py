"""Bad input, limits, and what the server must never do for a request."""

import gzip
import json
import random
import socket
from html.parser import HTMLParser

import pytest
from web_samples import CONFIG, MARKUP, SMALL, TRACE, ask, upload

from inferplan.errors import InferplanError
from inferplan.web import limits
from inferplan.web.forms import Context
from inferplan.web.markup import Html, tag
from inferplan.web.pages import fields_of, run_page
from inferplan.web.uploads import Uploads

MIB = 2**20


@pytest.mark.parametrize(
    ("name", "changes", "argument", "words"),
    [
        ("estimate", {"input_tokens": "many"}, "input_tokens", "whole number"),
        ("estimate", {"batch": "1.5"}, "batch", "whole number"),
        ("estimate", {"usd_per_hour": "nan"}, "usd_per_hour", "a number"),
        ("estimate", {"model": "lama-3.1-8b"}, "model", "nearest: llama-3.1-8b"),
        ("estimate", {"model": ""}, "model", "choose a model"),
        ("estimate", {"model": "x" * 301}, "model", "300 characters"),
        ("estimate", {"model": ["a"]}, "model", "text or a number"),
        ("estimate", {"config": "{"}, "config", "line 1"),
        ("estimate", {"hardware": "custom"}, "memory_gb", "needs “Memory, GiB” and"),
        ("estimate", {"tp": "3"}, "tp", "3"),
        ("price", {"hardware.2": "nothing"}, "hardware.2", "unknown hardware"),
        ("price", {"weights.2": "fp3"}, "weights.2", "fp3"),
        ("simulate", {"requests": "200001"}, "requests", "at most 200,000"),
        ("simulate", {"users": "1b"}, "requests", "at most 200,000"),
        ("simulate", {"replicas": "257"}, "replicas", "at most 256"),
        ("simulate", {"compare": "routers"}, "replicas", "several replicas"),
        ("simulate", {"trace": "0123/gone.csv"}, "trace", "choose the file again"),
        ("plan", {}, "requests", "give the load"),
        ("plan", {"rate": "1", "api_price": "cheap"}, "api_price", "its known hosts are"),
        ("plan", {"rate": "1", "tier": "all", "tok_s": "9"}, "tier", "their own limits"),
    ],
)
def test_an_error_is_one_line_and_names_its_field(api, name, changes, argument, words):
    error = ask(api, name, SMALL | changes)["error"]
    assert error["argument"] == argument
    assert words in error["message"]
    assert "\n" not in error["message"]


def test_a_bad_trace_is_blamed_on_its_field(api):
    values = {"model": "llama-3.1-8b", "hardware": "l4"}
    error = ask(api, "simulate", values | {"trace": upload(api, "zeros.gz", gzip.compress(b"0" * 65 * MIB, 1))})
    assert error["error"]["message"] == "zeros.gz is larger than the limit of 64 MiB"
    assert error["error"]["argument"] == "trace"


def test_no_name_is_opened_as_a_file_or_looked_up(tmp_path, monkeypatch):
    """Each of these would be a good answer on the command line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a name was looked up"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was made"))
    (tmp_path / "config.json").write_text(CONFIG, encoding="utf-8")
    (tmp_path / "prices.csv").write_text("name,price\nl40s,1\n", encoding="utf-8")
    machine = str(TRACE.with_name("hardware.toml"))
    names = [
        *({"model": name} for name in ("config.json", str(tmp_path), ".", "someone/some-model")),
        {"hardware": machine},
        {"profile": machine},
    ]
    pages = {
        "estimate": names,
        "price": [*names, {"hardware.2": machine}, {"model.2": "config.json"}],
        "simulate": names,
        "plan": [*names, {"hardware": f"l4,{machine}"}, {"prices": "prices.csv"}, {"prices": f"{machine}=1"}],
    }
    for page, changes in pages.items():
        for change in changes:
            values = SMALL | change | ({"rate": "1"} if page == "plan" else {})
            with pytest.raises(InferplanError, match=r"^unknown (model|hardware|field) |must be pairs"):
                run_page(page, values, Context())


def test_a_trace_is_never_a_path(api):
    assert (
        ask(api, "simulate", {"model": "qwen3-8b", "hardware": "l4", "trace": str(TRACE)})["error"]["argument"]
        == "trace"
    )


def test_only_the_apps_own_files_are_served(api):
    assert api.get("/static/js/app.js").headers["content-type"].startswith("text/javascript")
    assert [api.get(path).status_code for path in ("/static/%2e%2e/app.py", "/docs", "/openapi.json")] == [404] * 3


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.example"},
        {"Host": "localhost.elsewhere.example:80"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_other_hosts_and_origins_are_refused(api, headers):
    assert api.post("/api/estimate", json=SMALL, headers=headers).status_code == 403
    assert api.get("/api/choices", headers=headers).status_code == 403


def test_its_own_origin_is_served_under_a_strict_policy(api, ui):
    assert api.post("/api/estimate", json=SMALL, headers={"Origin": ui}).json()["answer"]["result"]["fits"]
    response = api.get("/plan", headers={"Host": "localhost:9", "Sec-Fetch-Site": "cross-site"})
    assert response.status_code == 200
    policy = set(response.headers["content-security-policy"].split("; "))
    assert policy >= {"default-src 'none'", "script-src 'self'", "connect-src 'self'", "frame-ancestors 'none'"}


def test_bodies_have_limits(api):
    too_much = b" " * (limits.BODY_MIB * MIB + 1)
    assert api.post("/api/estimate", content=too_much).status_code == 413
    assert api.post("/api/estimate", content=iter([too_much])).status_code == 413  # with no stated length
    response = api.post("/api/traces", content=b" " * (limits.UPLOAD_MIB * MIB + 1))
    assert (response.status_code, response.json()["error"]["message"][-6:]) == (413, "64 MiB")
    assert [api.post("/api/estimate", content=body).status_code for body in (b"[]", b"{", b"[" * 10**5)] == [400] * 3


def test_text_that_cannot_be_encoded_is_refused_like_any_other(api):
    for values in ({"\ud800": "1"}, SMALL | {"model": "\ud800"}, SMALL | {"config": '{"model_type": "\\ud800"}'}):
        assert "error" in api.post("/api/estimate", content=json.dumps(values)).json()


def test_old_uploads_make_room():
    uploads = Uploads(kept_bytes=2500)
    first, second, third = (uploads.add(f"../{name}.csv", name.encode() * 1000) for name in "abc")
    assert (uploads.get(second).name, uploads.get(third).data) == ("b.csv", b"c" * 1000)
    with pytest.raises(InferplanError):
        uploads.get(first)


class Reader(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, name, attributes):
        self.tags.add("link" if "data-page" in dict(attributes) else name)

    def handle_data(self, data):
        self.text += data


def test_markup_stays_text(api):
    assert tag("p.a", "<", [Html("<br>"), None], data_x='"') == '<p class="a" data-x="&quot;">&lt;<br></p>'
    config = json.dumps(json.loads(CONFIG) | {"model_type": MARKUP, "_name_or_path": MARKUP})
    traced = {"model": "llama-3.1-8b", "hardware": "l40s", "trace": upload(api, MARKUP), "requests": "5"}
    for name, values in (("estimate", SMALL | {"config": config}), ("simulate", traced)):
        page = Reader(ask(api, name, values)["answer"]["html"])
        assert "<img src=x" in page.text
        assert not page.tags & {"img", "a"}


def test_any_form_gives_an_answer_or_a_refusal():
    chance = random.Random(0)
    words = [
        "0",
        "1",
        "2",
        "7",
        "-1",
        "0.5",
        "8k",
        "1e9",
        "1e-9",
        "inf",
        "nan",
        "9" * 30,
        "",
        "fp8",
        "ollama",
        "false",
        "cpu",
    ]
    answered = 0
    for _ in range(400):
        fields = chance.sample([each.key for each in fields_of("estimate")], chance.randint(1, 2))
        try:
            reply = run_page("estimate", SMALL | {name: chance.choice(words) for name in fields}, Context())
        except InferplanError:
            continue
        answered += bool(json.dumps(reply, allow_nan=False))
    assert answered > 40
