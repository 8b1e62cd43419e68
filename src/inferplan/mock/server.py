"""The mock as a context manager."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from inferplan import checks
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.mock.fixtures import FixtureSource
from inferplan.mock.journal import RecordedRequest

if TYPE_CHECKING:
    from inferplan.mock.listening import Listener

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class MockServer:
    """OpenAI's and Anthropic's APIs, timed as `deployment` would serve them. It runs inside a `with` block.

    The default deployment is Llama 3.1 8B on one H100. `speed` divides every delay, and `math.inf` leaves none.
    `fixtures` is a file's path, or a list of fixtures. `faults` gives the share of requests that meet each of
    "rate-limit", "server-error", "stall" and "cut". `output_tokens` is the length at which filler text ends by itself,
    `reasoning_tokens` that of filler reasoning at medium effort, and `max_queue` the most requests that may wait on one
    replica. With `check_requests` off, it answers conversations that the providers refuse.
    """

    def __init__(
        self,
        deployment: Deployment | None = None,
        *,
        speed: float = 1.0,
        fixtures: FixtureSource = None,
        faults: Mapping[str, float] | None = None,
        stall_s: float = 30.0,
        retry_after_s: int = 1,
        output_tokens: int | str = 100,
        max_queue: int = 1000,
        served_model_name: str | None = None,
        seed: int = 0,
        host: str = "127.0.0.1",
        port: int = 0,
        reasoning_tokens: int | str = 50,
        check_requests: bool = True,
    ) -> None:
        if not (find_spec("uvicorn") and find_spec("prometheus_client")):
            raise InferplanError(
                'the mock server needs more packages: in your clone of inferplan, pip install ".[web]"'
            )
        from inferplan.mock.service import Service

        checks.instance("host", host, str)
        self._address = host, checks.whole("port", port, 0, 65_535)
        self._service = Service(
            Deployment("llama-3.1-8b", "h100") if deployment is None else deployment,
            speed=speed,
            fixtures=fixtures,
            faults=faults,
            stall_s=stall_s,
            retry_after_s=retry_after_s,
            output_tokens=output_tokens,
            max_queue=max_queue,
            served_model_name=served_model_name,
            seed=seed,
            reasoning_tokens=reasoning_tokens,
            check_requests=check_requests,
        )
        self._listener: Listener | None = None

    def __enter__(self) -> Self:
        from inferplan.mock.listening import Listener

        if self._listener:
            raise InferplanError("a MockServer runs only once; create another")
        self._listener = Listener(self._service, *self._address)
        return self

    def __exit__(self, *_: object) -> None:
        if self._listener:
            self._listener.close()

    @property
    def url(self) -> str:
        """Such as `http://127.0.0.1:8000`. Anthropic's client takes it as it is, and OpenAI's with `/v1` added."""
        if not self._listener:
            raise InferplanError("a MockServer has no address until its `with` block starts it")
        host = _ANY_ADDRESS.get(self._listener.host, self._listener.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self._listener.port}"

    @property
    def model(self) -> str:
        """The name that /v1/models lists. A request may give any other."""
        return self._service.model

    @property
    def max_model_len(self) -> int:
        return self._service.max_model_len

    @property
    def requests(self) -> list[RecordedRequest]:
        """The latest 1,000, oldest first, without those for /health, /ping and /metrics."""
        return self._service.journal.requests()

    def add_fixture(self, **fixture: Any) -> None:
        """The keywords are a fixture's keys. Added fixtures are tried in order, ahead of those given at the start."""
        self._service.fixtures.add(fixture)
