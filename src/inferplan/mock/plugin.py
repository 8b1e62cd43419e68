"""The pytest plugin. It imports the server only when a test asks for the fixture."""

import math
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from inferplan.mock.server import MockServer


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "inferplan_mock(**arguments): arguments of inferplan.mock.MockServer, for the inferplan_mock fixture"
    )


@pytest.fixture
def inferplan_mock(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator["MockServer"]:
    """A running MockServer that answers with no delay. Clients of the openai and anthropic packages that the test
    creates are pointed at it. The `inferplan_mock` mark gives it other arguments."""
    from inferplan.mock.server import MockServer

    arguments: dict[str, Any] = {"speed": math.inf}
    for mark in reversed(list(request.node.iter_markers("inferplan_mock"))):
        if mark.args:
            pytest.fail("the inferplan_mock mark takes only keyword arguments, such as deployment=", pytrace=False)
        arguments |= mark.kwargs
    with MockServer(**arguments) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            # An upstream may need the real key.
            if not (arguments.get("upstream") and os.environ.get(name)):
                monkeypatch.setenv(name, "mock")
        yield server
