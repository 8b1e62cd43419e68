"""What commands say of more than one server: a prefill pool, and the machines that a replica spans."""

from inferplan import units
from inferplan.deployment.command import serving
from inferplan.deployment.command.checkpoints import Checkpoints
from inferplan.deployment.command.reading import Reading
from inferplan.deployment.deployment import Deployment
from inferplan.engines.command.shell import refusal
from inferplan.notes import setting

_OF_ITS_OWN = {
    **{key: f"prefill_{key}" for key in ("tp", "pp", "ep", "attention_dp")},
    "max_batched_tokens": "prefill_batched_tokens",
}
_OF_PROMPTS = ("reuse", "ram_cache_gib")


def read_prefill_pool(reading: Reading) -> None:
    """Adds it to what the decode server's command gave."""
    if not (commands := reading.command.prefills):
        return
    prefill = Reading(commands[0], reading.hardware, Checkpoints(reading.checkpoints.load, reading.checkpoints.stated))
    serving.read(prefill)
    theirs, ours = prefill.arguments, reading.arguments
    if prefill.model != reading.model or any(theirs.get(key) != ours.get(key) for key in ("weights", "kv")):
        raise refusal("has pools that differ in their model or its formats, which is not modelled")
    for warning in prefill.warnings:
        if warning not in reading.warnings:
            reading.warn(warning)
    for key in _OF_PROMPTS:
        ours.pop(key, None)
    reading.set(**{key: theirs.get(key) for key in _OF_PROMPTS})
    reading.set(**{name: theirs.get(key) for key, name in _OF_ITS_OWN.items()})
    reading.set(prefill_replicas=len(commands) * theirs.get("replicas", 1))


def check_fleet(reading: Reading, deployment: Deployment, *, is_counted: bool) -> None:
    """`is_counted` says that the user gave the number of prefill replicas."""
    command = reading.command
    if command.prefills and not is_counted:
        text = f"The commands are taken to start {units.plural(deployment.prefill_replicas, 'prefill replica')}"
        reading.warn(f"{text}; give {setting('prefill_replicas')} if they run more often.")
    gpus = deployment.gpus_per_replica * reading.arguments.get("replicas", 1)
    taken = -(-gpus // deployment.topology.gpus_per_machine)
    if command.machines not in (None, taken):
        said = f"The command runs on {units.plural(command.machines or 1, 'machine')}"
        text = f"{said}, but its {units.plural(gpus, 'GPU')} of {deployment.hardware.label} are taken to be in {taken}"
        reading.warn(
            f"{text}. Name one of its machines with {setting('hardware')}, and give {setting('network_gb_s')}."
        )
