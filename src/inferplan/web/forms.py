"""From a form's text to a question. No name here is ever taken as a path or looked up on a network."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from inferplan import names
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.hardware import Hardware, catalog_hardware, load_hardware
from inferplan.models import Model, catalog, model_from_config
from inferplan.notes import embed
from inferplan.profiles import Profile
from inferplan.questions.command import without_secrets
from inferplan.questions.question import Question, Sources, refusal
from inferplan.settings import Setting
from inferplan.web import limits
from inferplan.workloads import Workload

Arguments = dict[str, Any]

DUMPS = ("metrics", "before")
DAILY = "daily"  # the one curve that is no upload
PASTED_NAME = "config.json"
CONFIG = Setting("config", "text", "A model's config.json, pasted.")


@dataclass(frozen=True)
class Upload:
    name: str
    data: bytes
    beside: Mapping[str, bytes] = field(default_factory=dict)  # the other files of a trace of several, by name

    @property
    def path(self) -> str:
        """As a command in its folder names it."""
        return "./" * self.name.startswith(("-", "~")) + self.name

    @property
    def size_bytes(self) -> int:
        return len(self.data) + sum(map(len, self.beside.values()))


@dataclass(frozen=True)
class Context:
    """What a form cannot say itself: the profile that the server was started with, and the uploads that it names."""

    profile: Profile | None = None
    profile_path: str | None = None
    trace: Upload | None = None
    dumps: Mapping[str, Upload] = field(default_factory=dict)  # by the key of the setting that names each


def fields_of(taken: Iterable[Setting]) -> list[Setting]:
    """A page has a field for each of its question's settings, but for the profile, which is a file, and those of
    an address."""
    return [each for each in taken if each.key not in ("profile", "end", "token_env", "timeout_s")]


def read(values: Mapping[str, object], fields: Iterable[Setting]) -> Arguments:
    """The fields that are filled in, in their proper types. A switch that is off by default counts only when on."""
    by_key = {each.key: each for each in fields}
    arguments = {}
    for key, value in values.items():
        if key not in by_key:
            raise names.unknown("field", key, by_key, argument="field")
        if value is not None and (text := _text(key, value)):
            parsed = by_key[key].parse(text)
            if parsed is not False or by_key[key].default is not False:
                arguments[key] = [parsed] if by_key[key].repeats else parsed
    return without_secrets(arguments)


def _text(key: str, value: object) -> str:
    if not isinstance(value, str | int | float):
        raise refusal(key, "must be text or a number")
    text = str(value).strip()
    if key not in (CONFIG.key, "command") and (len(text) > limits.TEXT_LENGTH or not text.isprintable()):
        raise refusal(key, f"must be one line of up to {limits.TEXT_LENGTH} characters")
    return text


def question(arguments: Arguments, context: Context, **progress: Any) -> Question:
    config = arguments.get(CONFIG.key)
    asked = Question(arguments, _PageSources(config, context.trace, context.dumps), **progress).but(
        profile=context.profile
    )
    return asked if config is None else asked.but(model=PASTED_NAME)


@dataclass(frozen=True)
class _PageSources(Sources):
    config: str | None
    upload: Upload | None
    dumps: Mapping[str, Upload]

    def model(self, name: str) -> Model:
        if self.config is not None:
            try:
                return model_from_config(self.config, PASTED_NAME)
            except InferplanError as error:
                raise InferplanError(embed(error), argument=CONFIG.key) from None
        if (model := catalog.find(name)) is None:
            advice = "for any other, paste its config.json"
            raise names.unknown("model", name, catalog.catalog_names(), argument="model", hint=advice)
        return model

    def draft_model(self, name: str) -> Model:
        if (model := catalog.find(name)) is None:
            advice = "the command line takes any other"
            raise names.unknown("model", name, catalog.catalog_names(), argument="draft_model", hint=advice)
        return model

    def hardware(self, name: str) -> Hardware:
        return _this_machine() if name.strip().lower() == "this" else catalog_hardware(name)

    def machines_to_search(self, names: list[str]) -> list[Any]:
        """`plan` would open a name that looks like a file, so it gets only the catalog's own labels."""
        machines = (self.hardware(name) for text in names for name in text.split(",") if name.strip())
        return [machine if machine.label == "this" else machine.label for machine in machines]

    def priced_machine(self, name: str) -> str:
        try:
            return self.hardware(name).label
        except InferplanError as error:
            raise InferplanError(embed(error), argument="prices") from None

    def price_file(self, path: str) -> str:
        raise refusal("prices", "must be pairs such as h100=2.10,l40s=0.80")

    def trace(self, name: str, **options: Any) -> Workload:
        if self.upload is None:
            raise InferplanError("choose a file", argument="trace")
        upload = self.upload
        try:
            return Workload.from_trace_data(
                upload.data, upload.name, limit_mib=limits.UPLOAD_MIB, beside=upload.beside, path=upload.path, **options
            )
        except InferplanError as error:
            # A setting that was left blank may be the cure, but the file is the cause.
            is_given = error.argument in options or error.argument == "trace_model"
            raise InferplanError(embed(error), argument=error.argument if is_given else "trace") from None

    def metrics(self, source: str, **options: Any) -> Workload:
        """Only uploads: the text of the fields is never read."""
        from inferplan.workloads.metrics import Uploaded

        dumps: dict[str, Any] = {key: Uploaded(each.name, each.data, each.path) for key, each in self.dumps.items()}
        if "metrics" not in dumps:
            raise InferplanError("choose a file", argument="metrics")
        window, labels = options.get("window"), options.get("labels")
        return Workload.from_metrics(dumps["metrics"], before=dumps.get("before"), window=window, labels=labels)

    def curve(self, name: str) -> Any:
        from inferplan.workloads.rates import UploadedRates

        if (upload := self.dumps.get("curve")) is None:
            return DAILY
        return UploadedRates(upload.name, upload.data, upload.path, limits.UPLOAD_MIB)

    def admit(self, deployment: Deployment, workload: Workload) -> None:
        sizes = {
            "requests": (workload.sampled().count, limits.SIMULATED_REQUESTS),
            "replicas": (deployment.replicas, limits.SIMULATED_REPLICAS),
            "prefill_replicas": (deployment.prefill_replicas, limits.SIMULATED_REPLICAS),
        }
        for key, (size, most) in sizes.items():
            if size > most:
                noun = key.replace("_", " ")
                message = f"a page simulates at most {most:,} {noun}, not {size:,}; the command line takes more"
                raise InferplanError(message, argument=key)


@cache
def _this_machine() -> Hardware:
    return load_hardware("this")
