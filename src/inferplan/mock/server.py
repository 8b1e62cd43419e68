"""The mock as a context manager."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from inferplan import checks
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.files import PathLike
from inferplan.mock.choosing import Fixtures
from inferplan.mock.fixtures import Fixture, FixtureSource, added_fixture, load_fixtures
from inferplan.mock.journal import RecordedRequest
from inferplan.mock.origins import origins_of
from inferplan.mock.rate_limits import RateLimits
from inferplan.notes import setting

if TYPE_CHECKING:
    from inferplan.mock.listening import Listener
    from inferplan.mock.recording.recorder import Recorder

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class MockServer:
    """OpenAI's and Anthropic's APIs, timed as `deployment` would serve them. It runs inside a `with` block.

    The default deployment is Llama 3.1 8B on one H100. `speed` divides every delay, and `math.inf` leaves none.
    `fixtures` is a file's path, or a list of fixtures. `faults` gives the share of requests that meet each of
    "rate-limit", "server-error", "stall" and "cut". `output_tokens` is the length at which filler text ends by itself,
    `reasoning_tokens` that of filler reasoning at medium effort, and `max_queue` the most requests that may wait on one
    replica. With `check_requests` off, it answers conversations that the providers refuse.

    With `strict`, a request that no fixture matches gets an error in place of filler. With `record` and `upstream`, it
    goes to the server at that address, and the answer is added to that file of fixtures. Past `requests_per_minute` or
    `tokens_per_minute` a request gets 429. Pages from `cors_origins` may call the mock from a browser.
    """

    def __init__(
        self,
        deployment: Deployment | None = None,
        *,
        speed: float = 1.0,
        fixtures: FixtureSource = None,
        faults: Mapping[str, float] | None = None,
        stall_s: float = 30.0,
        retry_after_s: float = 1,
        output_tokens: int | str = 100,
        max_queue: int = 1000,
        served_model_name: str | None = None,
        seed: int = 0,
        strict: bool = False,
        record: PathLike | None = None,
        upstream: str | None = None,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
        cors_origins: str | Sequence[str] | None = None,
        host: str = "127.0.0.1",
        port: int = 0,
        reasoning_tokens: int | str = 50,
        check_requests: bool = True,
    ) -> None:
        needed = ["uvicorn", *["starlette"] * bool(cors_origins), *["httpx", "filelock"] * bool(upstream)]
        if not all(map(find_spec, needed)):
            raise InferplanError(
                'the mock server needs more packages: in your clone of inferplan, pip install ".[web]"'
            )
        from inferplan.mock.service import Service

        checks.instance("host", host, str)
        self._address = host, checks.whole("port", port, 0, 65_535)
        checks.instance("strict", strict, bool)
        self._origins = origins_of(cors_origins)
        of_its_own_answers = {
            "strict": strict,
            "faults": faults,
            "requests_per_minute": requests_per_minute,
            "tokens_per_minute": tokens_per_minute,
        }
        unused = [key for key, value in of_its_own_answers.items() if value]
        self._recorder = _recorder(record, upstream, unused, check_requests)
        self._service = Service(
            Deployment("llama-3.1-8b", "h100") if deployment is None else deployment,
            speed=speed,
            fixtures=Fixtures(_loaded(fixtures, self._recorder), strict=strict),
            limits=RateLimits(requests_per_minute, tokens_per_minute),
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
        self._listener = Listener(self._service, self._recorder, self._origins, *self._address)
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
        self._service.fixtures.add(added_fixture(fixture))


def _recorder(
    record: PathLike | None, upstream: str | None, unused: list[str], check_requests: bool
) -> "Recorder | None":
    if record is None and upstream is None:
        return None
    if upstream is None:
        message = f"{setting('record')} needs {setting('upstream')}; to replay a file, give it as {setting('fixtures')}"
        raise InferplanError(message, argument="record")
    if record is None:
        raise InferplanError(f"{setting('upstream')} needs {setting('record')}, a file to save to", argument="upstream")
    if unused:
        message = f"{setting(unused[0])} has no effect on what {setting('upstream')} answers; use it in the replay"
        raise InferplanError(message, argument=unused[0])
    from inferplan.mock.recording.recorder import Recorder

    return Recorder(record, upstream, check_requests=check_requests)


def _loaded(fixtures: FixtureSource, recorder: "Recorder | None") -> list[Fixture]:
    """The file that is recorded to may be given as the fixtures too, and counts once."""
    if recorder is None:
        return load_fixtures(fixtures)
    return ([] if recorder.file.is_at(fixtures) else load_fixtures(fixtures)) + recorder.file.fixtures
