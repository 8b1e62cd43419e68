"""Run the mock, ask it for everything that it can say, and hold that against the packages and an endpoint."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from inferplan import checks
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.files import PathLike
from inferplan.mock.chat import Call
from inferplan.mock.drift import packages, probes, shapes
from inferplan.mock.drift.client import Client, Unreadable, client_for
from inferplan.mock.drift.probes import Probe
from inferplan.mock.drift.report import Difference, Drift, Finding
from inferplan.mock.fixtures import APIS, Failure, Fixture, Match, load_fixtures
from inferplan.mock.server import MockServer

_ERROR_STATUSES = (401, 402, 403, 404, 413, 429, 500, 503, 504, 529)
_OWN_FIXTURES = {
    "text and two tool calls": Fixture(text="Looking.", calls=(Call("a", "{}"), Call("b", '{"x": [1]}'))),
    "empty text": Fixture(text=""),
    "reasoning and a tool call": Fixture(reasoning="I should look.", calls=(Call("a", "{}"),)),
    "a vector": Fixture(embedding=(0.6, 0.8)),
    "a failed response": Fixture(
        Match("responses"),
        text="Oh",
        fields={"responses": {"status": "failed", "error": {"code": "server_error", "message": "On purpose."}}},
    ),
    "a response to keep": Fixture(Match("responses"), text="Kept.", fields={"responses": {"id": probes.STORED_ID}}),
    **{f"error {status}": Fixture(error=Failure(status, "On purpose.", None)) for status in _ERROR_STATUSES},
}
_FIXTURE_TOKENS = 32_768
_NO_ROUTE = (404, 405, 501)


def check_drift(
    fixtures: Sequence[PathLike] = (),
    *,
    against: str | None = None,
    key: str | None = None,
    model: str | None = None,
    api: str | None = None,
) -> Drift:
    """`fixtures` are files. `api` limits the comparison with `against` to one API."""
    live = None if against is None else client_for(against, key)
    apis = APIS if api is None else (checks.one_of("api", api, APIS),)
    theirs = {
        f"{path}, fixtures[{index}]": fixture for path in fixtures for index, fixture in enumerate(load_fixtures(path))
    }
    named = _OWN_FIXTURES | theirs
    # Each fixture is reached by a model name of its own, whatever it would have matched.
    served = [replace(fixture, match=Match(model=name), times=None, fault=None) for name, fixture in named.items()]
    cases = [(probe, "any") for probe in (*probes.PORTABLE, *probes.MOCK_ONLY)]
    cases += [(probe, name) for name, fixture in named.items() for probe in _fixture_probes(name, fixture)]
    cases += [(probe, "any") for probe in probes.OF_THE_STORE]

    differences: list[Difference] = []
    skipped: dict[str, str] = {}
    events = compared = 0
    with MockServer(Deployment("llama-3.1-8b", "h100"), speed=math.inf, fixtures=served, output_tokens=30) as server:
        mock = Client(server.url, limit_mib=1024)
        if live:  # first, so that a wrong address or key is told at once
            asked = [probe for probe in probes.PORTABLE if probe.api in apis]
            differences += _compare(mock, live, asked, model or _only_model(live, apis[0]), skipped)
            compared = len(asked) - len(skipped)
        for probe, name in cases:
            response = mock.send(probe, name)
            events += len(response.events)
            differences += _differences(probe.api, probe, packages.check_response(probe, response))
    return Drift(
        drifted=any(difference.drift for difference in differences),
        packages=packages.VERSIONS,
        responses=len(cases),
        events=events,
        fixtures=len(theirs),
        endpoint=live.shown_url if live else None,
        compared=compared,
        skipped=skipped,
        differences=tuple(differences),
    )


def _fixture_probes(name: str, fixture: Fixture) -> Iterator[Probe]:
    routes = (
        *probes.plain(_FIXTURE_TOKENS, _FIXTURE_TOKENS),
        probes.response("response", _FIXTURE_TOKENS),
        probes.EMBEDDING,
    )
    for probe in routes:
        reached = fixture.match.allows(probe.match_api) and fixture.suits(probe.match_api)
        if not reached or (fixture.calls and probe.path == probes.COMPLETIONS):
            continue
        probe = probe._replace(name=f"{name}: {probe.name}", status=fixture.error.status if fixture.error else 200)
        yield from [probe] if fixture.error or probe.path == probes.EMBEDDINGS else probes.both_ways(probe)


def _differences(against: str, probe: Probe, findings: Iterable[Finding]) -> list[Difference]:
    return [Difference(against, probe.name, each.path, each.problem, each.drift) for each in dict.fromkeys(findings)]


def _compare(mock: Client, live: Client, asked: list[Probe], model: str, skipped: dict[str, str]) -> list[Difference]:
    differences = []
    for probe in asked:
        try:
            response = live.send(probe, model)
        except Unreadable as error:
            differences += _differences("endpoint", probe, [Finding("body", str(error))])
            continue
        if probe.path == probes.EMBEDDINGS and response.status >= 400:
            skipped[probe.name] = f"the endpoint answered {response.status}, as it does for a model that only chats"
            continue
        _check_access(live, response.status)
        shape = shapes.shape_of(response)
        if response.status in _NO_ROUTE or response.status == 429:
            skipped[probe.name] = f"the endpoint answered {response.status}"
        elif response.status != probe.status:
            finding = Finding("status", f"the mock has {probe.status}, and the endpoint {response.status}")
            differences += _differences("endpoint", probe, [finding])
        elif probe.calls_tool and not shapes.has_tool_call(shape):
            skipped[probe.name] = "the model called no tool"
        elif shapes.is_incomplete(shape):
            skipped[probe.name] = "the model did not finish"
        else:
            differences += _differences(
                "endpoint", probe, shapes.compare(shapes.shape_of(mock.send(probe, model)), shape)
            )
    if all(probe.name in skipped for probe in asked if probe.streams):
        raise InferplanError(f"{live.shown_url} generated nothing; check the address and the model's name")
    return differences


def _check_access(live: Client, status: int) -> None:
    if 300 <= status < 400:
        raise InferplanError(f"{live.shown_url} redirects ({status}), which is never followed; give the final address")
    if status in (401, 403):
        cause = "refused the key" if live.key else "wants a key"
        raise InferplanError(f"{live.shown_url} {cause} ({status})", argument="key_env")


def _only_model(live: Client, api: str) -> str:
    try:
        response = live.send(next(probe for probe in probes.MODEL_LISTS if probe.api == api), "")
    except Unreadable:
        pass
    else:
        _check_access(live, response.status)
        match response.body:
            case {"data": [{"id": str(name)}]}:
                return name
    raise InferplanError(f"{live.shown_url} does not list exactly one model, so name the one to ask", argument="model")
