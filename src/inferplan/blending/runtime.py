"""Loading a checkpoint with transformers, and the device that it runs on."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers

from inferplan import units
from inferplan.blending.checkpoint import failing_as, refusal
from inferplan.errors import InferplanError
from inferplan.hardware.detect import host
from inferplan.models import Model
from inferplan.notes import setting

_Result = TypeVar("_Result")

_NO_CODE = {"trust_remote_code": False, "local_files_only": True}
_CACHES_AT_ONCE = 4  # the documents', the one in use, the one before it, and what is being copied
_USABLE_SHARE = 0.9
_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}


@dataclass(frozen=True)
class Device:
    name: str  # cpu, cuda or mps

    @classmethod
    def choose(cls, name: str | None) -> "Device":
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        if name is not None and not present[name]:
            raise InferplanError(f"{setting('device', name)} is not there for torch to use", argument="device")
        return cls(name or next(each for each in present if present[each]))

    def describe(self) -> str:
        if self.name == "cpu":
            return f"cpu, {units.plural(torch.get_num_threads(), 'thread')}"
        return f"cuda, {torch.cuda.get_device_name()}" if self.name == "cuda" else self.name

    def dtype_for(self, model: Model, tokens: int) -> str:
        """A CPU computes in 32 bits if there is room, since many have no fast 16. Refuses a model that cannot fit."""
        if self.name == "cpu":
            dtypes, room = ["float32", "bfloat16"], host.usable_ram_gib() * units.GIB
        elif self.name == "cuda":
            dtypes = ["bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"]
            room = torch.cuda.mem_get_info()[0]
        else:
            dtypes, room = ["float16" if model.checkpoint.format == "fp16" else "bfloat16"], _mps_bytes()
        needs = {dtype: _values_held(model, tokens) * _BYTES[dtype] for dtype in dtypes}
        usable = room * _USABLE_SHARE
        if fitting := [dtype for dtype in dtypes if needs[dtype] <= usable]:
            return fitting[0]
        needed, has = (units.figure(size / units.GIB) for size in (min(needs.values()), usable))
        longest = f" with a prompt of {tokens:,} tokens" if tokens else ""
        other = f", or {setting('device', 'cpu')}" if self.name == "cuda" else ""
        raise refusal(
            f"{model.name} needs {needed} GiB{longest}, and this machine's {self.name} can give it {has}; "
            f"try a smaller model of its family{other}"
        )

    def timed(self, work: Callable[[], _Result], repeats: int) -> tuple[_Result, float]:
        """The result, and the least of its times in ms. An accelerator only queues work, so it is waited for."""
        times = []
        for _ in range(repeats):
            self._wait()
            start = time.perf_counter()
            result = work()
            self._wait()
            times.append((time.perf_counter() - start) * 1000)
        return result, min(times)

    def _wait(self) -> None:
        if self.name != "cpu":
            getattr(torch, self.name).synchronize()


def _mps_bytes() -> int:
    return int(torch.mps.recommended_max_memory())


def _values_held(model: Model, tokens: int) -> int:
    """The weights, the caches, and what one layer holds as it runs. A window does not shorten a cache here."""
    cache = sum(layer.attention.entry_elements for layer in model.layers if layer.attention)
    widest = max(layer.mlp.width if layer.mlp else 0 for layer in model.layers)
    return model.parameters + tokens * (_CACHES_AT_ONCE * cache + 3 * widest + 8 * model.hidden_size)


@contextmanager
def running(name: str) -> Iterator[None]:
    """Keeps the bars and advice of transformers off the terminal, and turns a lack of memory into one line."""
    logging = transformers.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.no_grad():
            yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(
            sign in str(error) for sign in ("out of memory", "can't allocate memory")
        ):
            raise
        raise refusal(f"{name} ran out of memory; try shorter prompts or a smaller model") from None
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def load_config(folder: Path, name: str) -> Any:
    with failing_as(f"transformers cannot read the config of {name}"):
        return transformers.AutoConfig.from_pretrained(folder, **_NO_CODE)


def load_tokenizer(folder: Path, name: str) -> Any:
    # With no file, transformers would make an empty tokenizer and say nothing.
    if not any((folder / file).is_file() for file in ("tokenizer.json", "tokenizer.model", "vocab.json")):
        raise refusal(f"{name} has no tokenizer.json")
    with failing_as(f"transformers cannot read the tokenizer of {name}"):
        return transformers.AutoTokenizer.from_pretrained(folder, **_NO_CODE)


def load_weights(folder: Path, name: str, device: Device, dtype: str) -> Any:
    with failing_as(f"transformers cannot load the weights of {name}"):
        # The attention is named, since a config could otherwise name a kernel to fetch and run.
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=getattr(torch, dtype),
            attn_implementation="sdpa",
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **_NO_CODE,
        )
    # Those would be left random.
    if wrong := sorted([*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])]):
        raise refusal(f"the weights of {name} do not match its config: {wrong[0]} is missing or of another shape")
    return model.to(device.name).eval()
