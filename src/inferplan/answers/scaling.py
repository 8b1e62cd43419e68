"""What `simulate` and `plan` share about an autoscaled deployment."""

from collections.abc import Iterator
from dataclasses import replace

from inferplan import checks, units
from inferplan.answers.cold_start import scale_up_s
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.simulator.autoscaler import IDLE_INSTANCE_S, PERIOD_S, STABILISATION_S, TOLERANCE, Autoscaler, Packing
from inferplan.workloads import Workload
from inferplan.workloads.rhythm import MOST_DAYS


def packing_of(deployment: Deployment) -> Packing:
    machine, gpus = deployment.hardware.count or 1, deployment.gpus_per_replica
    return Packing(max(1, machine // gpus), -(-gpus // machine))


def check_load(workload: Workload, key: str) -> None:
    """`key` is the setting that asked for scaling."""
    if workload.rate is None:
        message = f"an autoscaler follows requests as they arrive: give {setting('rate')}, a curve or a log with times"
        raise InferplanError(message, argument=key)
    if workload.count / workload.rate > MOST_DAYS * 86_400 * 1.001 and (key != "autoscale" or workload.is_replay):
        raise InferplanError(f"an autoscaler is simulated for at most {MOST_DAYS} days; give less load", argument=key)


def scaled(deployment: Deployment, workload: Workload, autoscaler: Autoscaler) -> tuple[Deployment, Autoscaler]:
    """The fleet at its largest, and the autoscaler with a cold start."""
    checks.instance("autoscaler", autoscaler, Autoscaler)
    check_load(workload, "target_rate")
    if deployment.prefill_replicas:
        message = f"a fleet with separate pools is not autoscaled; leave out {setting('prefill_replicas')}"
        raise InferplanError(message, argument="prefill_replicas")
    largest = deployment.replace(replicas=autoscaler.max_replicas)
    if deployment.usd_per_hour is not None:
        largest = largest.replace(usd_per_hour=deployment.usd_per_hour * largest.machines / deployment.machines)
    return largest, with_cold_start(autoscaler, deployment)


def with_cold_start(autoscaler: Autoscaler, deployment: Deployment) -> Autoscaler:
    if autoscaler.cold_start_s is not None:
        return autoscaler
    return replace(autoscaler, cold_start_s=round(scale_up_s(deployment)))


def scaling_notes(autoscaler: Autoscaler, deployment: Deployment) -> Iterator[Note]:
    cold_s = autoscaler.cold_start_s or 0
    text = f"A new replica is billed for {units.duration(1000 * cold_s)} before it serves"
    if cold_s == round(scale_up_s(deployment)):
        text += f", by published times for a node, the image, the weights and the graphs ({setting('cold_start_s')})"
    yield Note("replica_start", f"{text}.")
    yield Note(
        "scaling_rule",
        f"Kubernetes looks every {PERIOD_S} s, ignores a change under {TOLERANCE:.0%} and shrinks after "
        f"{STABILISATION_S // 60} minutes. An empty instance is billed for {IDLE_INSTANCE_S // 60} more, and a new "
        "one is taken to be in stock.",
    )
    if packing_of(deployment).replicas > 1:
        yield Note("packed", "Replicas are taken to be packed on the fewest instances as the fleet shrinks.")
