"""Will a language model fit, how fast will it answer, and what is the cheapest way to serve it?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from inferplan.errors import DoesNotFit, InferplanError

if TYPE_CHECKING:
    from inferplan.answers.cache import analyze_cache
    from inferplan.answers.capacity import capacity
    from inferplan.answers.estimate import estimate
    from inferplan.answers.plan import plan
    from inferplan.answers.price import price
    from inferplan.answers.simulate import simulate
    from inferplan.blending.measure import blend
    from inferplan.calibration.calibrate import calibrate
    from inferplan.deployment import Deployment
    from inferplan.hardware import Hardware
    from inferplan.models import load_model
    from inferplan.simulator.autoscaler import Autoscaler
    from inferplan.workloads import SLO, Workload

__version__ = "0.1.0"
__all__ = [
    "SLO",
    "Autoscaler",
    "Deployment",
    "DoesNotFit",
    "Hardware",
    "InferplanError",
    "Workload",
    "analyze_cache",
    "blend",
    "calibrate",
    "capacity",
    "estimate",
    "load_model",
    "plan",
    "price",
    "simulate",
]

# Imported on first use, so that one command does not pay for them all.
_HOMES = {
    "SLO": "workloads",
    "Autoscaler": "simulator.autoscaler",
    "Deployment": "deployment",
    "Hardware": "hardware",
    "Workload": "workloads",
    "analyze_cache": "answers.cache",
    "blend": "blending.measure",
    "calibrate": "calibration.calibrate",
    "capacity": "answers.capacity",
    "estimate": "answers.estimate",
    "load_model": "models",
    "plan": "answers.plan",
    "price": "answers.price",
    "simulate": "answers.simulate",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'inferplan' has no attribute {name!r}")
        return getattr(import_module(f"inferplan.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
