"""The optional dependencies, and what to say when one is missing."""

from importlib.util import find_spec

from inferplan.errors import InferplanError

_MODULES = {
    "web": ("fastapi", "uvicorn", "plotly"),
    "fit": ("scipy",),
    "drift": ("openai", "anthropic"),
}


def require(what: str, *extras: str) -> None:
    """Stop with the one line that installs `extras`, if `what` (a command or a flag) would miss any of them."""
    if any(find_spec(module) is None for extra in extras for module in _MODULES[extra]):
        install = f'pip install ".[{",".join(extras)}]"'
        raise InferplanError(f"{what} needs more packages: in your clone of inferplan, run {install}")
