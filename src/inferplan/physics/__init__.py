"""Where memory goes, and how long one step takes."""

from inferplan.physics.cost import Cost
from inferplan.physics.memory import Memory
from inferplan.physics.startup import Started, set_up, start

__all__ = ["Cost", "Memory", "Started", "set_up", "start"]
