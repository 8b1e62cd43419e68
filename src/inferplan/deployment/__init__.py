"""Join a model, hardware and an engine; fill in the defaults; refuse what cannot run."""

from inferplan.deployment.deployment import BATCHING, DEFAULTS, REUSE, ROUTERS, Deployment
from inferplan.deployment.engine_settings import MAX_SEQUENCES
from inferplan.deployment.layout import tensor_parallel_sizes

__all__ = ["BATCHING", "DEFAULTS", "MAX_SEQUENCES", "REUSE", "ROUTERS", "Deployment", "tensor_parallel_sizes"]
