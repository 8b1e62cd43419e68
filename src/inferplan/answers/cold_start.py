"""How long a new replica takes to give its first answer."""

from dataclasses import dataclass

from inferplan.answers.launch.checkpoint import converts_on_load
from inferplan.deployment import Deployment
from inferplan.models import weights_of
from inferplan.units import GIB

# In one published run on GKE.
_NODE_S = 74  # with its driver
_IMAGE_S = 245  # the middle of three pulls
_IMPORTS_S = 75  # Python and CUDA


@dataclass(frozen=True)
class Pace:
    weights_s_per_gib: float
    warm_up_s: float  # profiling, compiling and capturing graphs


# From published start-up logs of vLLM: a cloud's network disk with the median warm-up, and the slowest of each.
TYPICAL = Pace(weights_s_per_gib=3.4, warm_up_s=73)
SLOWEST = Pace(weights_s_per_gib=18, warm_up_s=867)


def scale_up_s(deployment: Deployment) -> float:
    """From no machine."""
    return _NODE_S + _IMAGE_S + cold_start_s(deployment)


def cold_start_s(deployment: Deployment, pace: Pace = TYPICAL) -> float:
    """From the start of its process."""
    return _IMPORTS_S + checkpoint_gib(deployment) * pace.weights_s_per_gib + pace.warm_up_s


def checkpoint_gib(deployment: Deployment) -> float:
    """What is fetched and read. A checkpoint that is converted as it loads counts in its own format."""
    model = deployment.model
    stored = weights_of(model, model.checkpoint.format) if converts_on_load(deployment) else deployment.stored
    return stored.total_bytes / GIB
