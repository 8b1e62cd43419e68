"""The deployment that a launch command starts. A flag that is absent means the engine's default."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from inferplan import units
from inferplan.deployment.command import fleet, llama_cpp, serving
from inferplan.deployment.command.checkpoints import Checkpoints
from inferplan.deployment.command.reading import Reading
from inferplan.deployment.deployment import Deployment
from inferplan.deployment.origin import Origin
from inferplan.engines import engine_name
from inferplan.engines.command import ServerCommand, parse_command
from inferplan.engines.command.shell import refusal
from inferplan.errors import InferplanError
from inferplan.hardware import Hardware
from inferplan.models import Model, load_model
from inferplan.notes import Note, embed, setting

_OF_SPECULATION = ("speculative", "speculative_tokens", "draft_model")
_MODEL_FLAGS = ("model", "hf-repo", "hf-file", "model-url")


def deployment_of(
    text: str, hardware: Hardware, own: Mapping[str, Any], load: Callable[[str], Model] = load_model
) -> Deployment:
    """`own` are arguments of Deployment, the model among them, that take the place of what the command says."""
    command, own = parse_command(text), {key: value for key, value in own.items() if value is not None}
    model = own.pop("model", None)
    if own.get("speculative") == "off":
        own |= {key: own.get(key) for key in _OF_SPECULATION}
    if own.get("engine", command.engine) != command.engine:
        own["engine"] = _same_engine(command, own["engine"])
    for each in (command, *command.prefills):
        _check_is_plain(each, has_model=model is not None)
    reading = Reading(command, hardware, Checkpoints(load, None if model is None else load_model(model)))
    try:
        (llama_cpp if command.engine == "llama.cpp" else serving).read(reading)
        fleet.read_prefill_pool(reading)
        deployment = _built(reading, own)
    except InferplanError as error:
        if error.argument in (*own, "command", "hardware"):
            raise
        raise InferplanError(f"{setting('command')}: {_in_its_flags(error, command)}", argument="command") from None
    fleet.check_fleet(reading, deployment, is_counted="prefill_replicas" in own)
    warnings = (*reading.checkpoints.warnings, *reading.warnings, *_unread(command))
    is_asked_for = command.engine != "vllm" or "max_model_len" in (*reading.fields, *own)
    usual_context = None if is_asked_for else deployment.max_model_len
    return deployment._started_by(Origin(command, reading.arguments, warnings, usual_context))


def _built(reading: Reading, own: Mapping[str, Any]) -> Deployment:
    """Speculation that is not modelled here is left out, since the command does run."""
    arguments = reading.arguments
    try:
        deployment = Deployment(reading.model, reading.hardware, **{**arguments, **own})
    except InferplanError as error:
        if error.argument not in _OF_SPECULATION or not arguments.get("speculative") or own.keys() & _OF_SPECULATION:
            raise
        reading.warn(f"The command's speculative decoding is left out: {embed(error)}.")
        for key in _OF_SPECULATION:
            arguments.pop(key, None)
        return _built(reading, own)
    if reading.command.engine == "llama.cpp":
        return deployment
    from inferplan.deployment.command.pool import sized  # which loads the physics

    changes = {key: value for key, value in sized(deployment, reading).items() if key not in own}
    arguments |= changes
    return deployment.replace(**changes)


def _same_engine(command: ServerCommand, engine: str) -> str:
    if engine_name(engine) != command.engine:
        message = f"{setting('engine', engine)} cannot go with a command that starts {command.engine}"
        raise InferplanError(message, argument="engine")
    return command.engine


def _check_is_plain(command: ServerCommand, *, has_model: bool) -> None:
    """A value that only a shell or another file knows would have to be guessed."""
    for flag in command.stated:
        if flag.name == "config":
            raise refusal("names a --config file, which is not opened; write its settings as flags")
        is_needed = flag.known and flag.known.sets and flag.name not in _MODEL_FLAGS
        if is_needed and flag.value and flag.value.written and {"$", "`"} & set(flag.value.text):
            raise refusal(f"gives {flag.spelling} a variable that the text does not set to one value; write its value")
    if not has_model and not any(flag.name in _MODEL_FLAGS for flag in command.stated):
        raise refusal(f"names no model; add one, or give {setting('model')}")


def _in_its_flags(error: InferplanError, command: ServerCommand) -> str:
    """A value that is no number is refused under the name that the engine's log has for it."""
    spelt = {flag.name.replace("-", "_"): flag.spelling for flag in command.stated if flag.spelling}
    first, space, rest = embed(error).partition(" ")
    return spelt.get(str(error).partition(" ")[0], first) + space + rest


def _unread(command: ServerCommand) -> Iterator[Note]:
    if names := list(dict.fromkeys(name for each in (command, *command.prefills) for name in each.unmodelled)):
        verb = "are" if len(names) > 1 else "is"
        text = f"The command's {units.listing(names)} may change speed or memory, and {verb} not modelled."
        yield Note("unmodelled_flags", text)
    if command.was_joined:
        text = "A line of the command starts with a flag, and the one before has no backslash. It is read as going on"
        yield Note("broken_line", f"{text}, though a shell would end the command there.")
