"""What each inference engine does by default, and where it runs."""

from inferplan.engines.engine import ENGINES, Engine, engine_name, load_engine

__all__ = ["ENGINES", "Engine", "engine_name", "load_engine"]
