"""llama-bench and llama-batched-bench, as JSON, JSON Lines, CSV or Markdown."""

import re
from collections.abc import Iterator
from dataclasses import replace

from inferplan import formats, units
from inferplan.calibration.reports import settings, values
from inferplan.calibration.reports.report import LocalRun, Report, Setup
from inferplan.calibration.reports.tables import Table
from inferplan.calibration.reports.values import Fields
from inferplan.checks import quoted
from inferplan.engines.server_settings import known_format
from inferplan.errors import InferplanError
from inferplan.notes import Note

_TEST = re.compile(r"(?:pp ?(\d{1,9}))?\+?(?:tg ?(\d{1,9}))?(?: ?@ ?d(\d{1,9}))?")
_AMOUNT = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([MGBT])(iB)?")
_FILE_TYPE = re.compile(r"\b((?:[IT]?Q\d|MXFP4|NVFP4|B?F16|F32)\w*)(?: - (Small|Medium|Large)| (mix|MoE))?")
_DEVICE = re.compile(r"(?:^ *Device \d+: |ggml_vulkan: \d+ = )([^,(|\n]{3,80})", re.MULTILINE)
_BACKENDS = {"cuda": "cuda", "rocm": "rocm", "hip": "rocm", "metal": "metal", "mtl": "metal"} | {
    name: name for name in ("vulkan", "sycl", "opencl")
}
# Markdown's column names, as the keys that the other formats have.
_COLUMNS = {
    "model": "model_type",
    "backend": "backends",
    "ngl": "n_gpu_layers",
    "fa": "flash_attn",
    "sm": "split_mode",
    "ts": "tensor_split",
    "dev": "devices",
    "ncmoe": "n_cpu_moe",
    "nkvo": "no_kv_offload",
    "ot": "tensor_buft_overrides",
    "b": "pl",
    "s_pp t/s": "speed_pp",
    "s_tg t/s": "speed_tg",
}
_FULL_MICRO_BATCH = 512


def is_record(record: Fields) -> bool:
    return "avg_ts" in record or "speed_tg" in record


def is_table(table: Table) -> bool:
    return bool({"t/s", "avg_ts", "s_tg t/s"} & set(table.header))


def read_json(records: list[Fields]) -> Report:
    return _report([records])


def read_tables(tables: list[Table]) -> Report:
    report = _report([list(_records(table)) for table in tables if is_table(table)])
    if sum("s_tg t/s" in table.header for table in tables) > 1:
        warning = "llama-batched-bench does not name its model, so check that all these tables are of the same one"
        return replace(report, warnings=(*report.warnings, warning))
    return report


def _report(groups: list[list[Fields]]) -> Report:
    """`groups` holds the rows of each table. Only the first row of one can be cold."""
    rows = [(row, group[1] if at == 0 and len(group) > 1 else None) for group in groups for at, row in enumerate(group)]
    tool = "llama-batched-bench" if rows and all("speed_tg" in row for row, _ in rows) else "llama-bench"
    return values.gather(
        tool, rows, lambda pair, notes: _batched(*pair, notes) if "speed_tg" in pair[0] else _single(pair[0], notes)
    )


def _records(table: Table) -> Iterator[Fields]:
    """A table's rows with what the console printed around it, under the keys of the JSON formats."""
    around = dict(
        re.findall(r"\b(n_ubatch|flash_attn|is_pp_shared|is_tg_separate|n_gpu_layers) = (-?\d+)", table.before)
    )
    around["gpu_info"] = ", ".join(name.strip() for name in _DEVICE.findall(table.before))
    if build := re.search(r"build: \w+ \((\d+)\)", table.after):
        around["build_number"] = build[1]
    for row in table.rows:
        yield around | {_COLUMNS.get(name, name): cell for name, cell in row.items()}


def _single(row: Fields, warnings: list[str]) -> list[LocalRun]:
    if "test" in row and "avg_ts" not in row:
        test = _TEST.fullmatch(values.text(row, "test") or "?")
        if not test:
            raise InferplanError(f"its test, {quoted(values.text(row, 'test'))}, is not like pp512 or tg128")
        mean = re.split(r"[ \u00b1]", values.text(row, "t/s") or "")[0]
        row = {**row, "n_prompt": test[1], "n_gen": test[2], "n_depth": test[3], "avg_ts": mean}
    prompt, generated = values.whole(row, "n_prompt") or 0, values.whole(row, "n_gen") or 0
    if bool(prompt) == bool(generated):
        raise InferplanError("it does not time prefill or decode alone; use -p and -n, with -d for a longer context")
    tok_s = values.needed(values.positive(row, "avg_ts"), "a speed")
    return [
        LocalRun(
            batch=1,
            cached_tokens=values.whole(row, "n_depth") or 0,
            input_tokens=prompt,
            output_tokens=generated,
            prefill_tok_s=tok_s if prompt else None,
            decode_tok_s=tok_s if generated else None,
            setup=_setup(row, warnings),
        )
    ]


def _batched(row: Fields, following: Fields | None, warnings: list[str]) -> list[LocalRun]:
    prompt, generated = (values.needed(values.whole(row, key), key.upper()) for key in ("pp", "tg"))
    run = LocalRun(
        batch=values.needed(values.whole(row, "pl") or None, "the batch size"),
        cached_tokens=0,
        input_tokens=prompt,
        output_tokens=generated,
        prefill_tok_s=values.needed(values.positive(row, "speed_pp"), "a prefill speed") if prompt else None,
        decode_tok_s=values.needed(values.positive(row, "speed_tg"), "a decode speed") if generated else None,
        setup=_setup(row, warnings),
    )
    if following and _is_cold(run, following):
        run = replace(run, cold=True)
        warnings.append(Note("warm_up", "the first row's prefill is slow because it includes the warm-up"))
    if run.batch > 1 and values.flag(row, "is_tg_separate"):
        warnings.append(
            Note(
                "sequential_decode",
                "with -tgs, sequences decode one after another, so the decode of batches is left out",
            )
        )
        run = replace(run, output_tokens=0, decode_tok_s=None)
    runs = [run]
    if run.batch > 1 and values.flag(row, "is_pp_shared"):
        warnings.append(
            Note(
                "shared_prompt", "the sequences shared one prompt, so they read less KV cache than separate ones would"
            )
        )
        runs = [
            replace(run, batch=1, output_tokens=0, decode_tok_s=None),
            replace(run, cached_tokens=prompt, input_tokens=0, prefill_tok_s=None, cold=False),
        ]
    return [each for each in runs if each.prefill_tok_s or each.decode_tok_s]


def _is_cold(first: LocalRun, following: Fields) -> bool:
    """Twice the work can be done at twice the speed while a batch is small, but hardly faster once it is not."""
    try:
        warm_tok_s = values.positive(following, "speed_pp")
        growth = (values.whole(following, "pp") or 0) * (values.whole(following, "pl") or 0)
    except InferplanError:
        return False
    tokens = first.batch * first.input_tokens
    if not warm_tok_s or not first.prefill_tok_s:
        return False
    return warm_tok_s / first.prefill_tok_s > (1.4 if tokens >= _FULL_MICRO_BATCH else max(1.4, growth / tokens))


def _setup(row: Fields, warnings: list[str]) -> Setup:
    if values.flag(row, "no_kv_offload") or values.text(row, "tensor_buft_overrides"):
        warnings.append(
            Note("kept_in_ram", "the KV cache or chosen tensors were kept in RAM, which inferplan does not model")
        )
    size_bytes = values.positive(row, "model_size") or _amount(row, "size")
    parameters = values.positive(row, "model_n_params") or _amount(row, "params")
    backend, build = _backend(row), values.whole(row, "build_number")
    # The BLAS library is listed as a device too, ahead of the CPU.
    cpu = (values.text(row, "cpu_info") or "").rpartition(", ")[2] or None
    hardware, gpus = (cpu, None) if backend == "cpu" else _devices(row, warnings)
    return Setup(
        model=values.text(row, "model_filename", "model_type"),
        parameters=round(parameters) if parameters else None,
        hardware=hardware,
        gpus=gpus,
        pp=gpus,
        engine="llama.cpp",
        # The number counts commits, so a build from a shallow clone calls itself 1.
        engine_version=f"b{build}" if build and build > 1 else None,
        backend=backend,
        weights=_weights(row, 8 * size_bytes / parameters if size_bytes and parameters else None, warnings),
        weights_gib=size_bytes and size_bytes / units.GIB,
        kv=_kv(row, warnings),
        gpu_layers=None if backend == "cpu" else values.whole(row, "n_gpu_layers"),
        cpu_moe_layers=values.whole(row, "n_cpu_moe"),
        micro_batch=values.whole(row, "n_ubatch") or None,
        flash_attention=values.flag(row, "flash_attn"),
    )


def _amount(row: Fields, key: str) -> float | None:
    """`11.27 GiB` in bytes, or `20.91 B` in parameters."""
    match = _AMOUNT.fullmatch(values.text(row, key) or "")
    power = {"M": 2, "G": 3, "B": 3, "T": 4}
    return float(match[1]) * (1024 if match[3] else 1000) ** power[match[2]] or None if match else None


def _backend(row: Fields) -> str | None:
    if "backends" not in row:
        return None
    listed = re.findall(r"[a-z]+", (values.text(row, "backends") or "").lower())
    on_cpu = set(listed) <= {"cpu", "blas", "rpc", "zendnn"}
    return "cpu" if on_cpu else next((_BACKENDS[name] for name in listed if name in _BACKENDS), None)


def _devices(row: Fields, warnings: list[str]) -> tuple[str | None, int | None]:
    """The GPU's name and how many the layers were split over. `gpu_info` lists all that were found, used or not."""
    names = [name.strip() for name in (values.text(row, "gpu_info") or "").split(",") if name.strip()]
    mode, chosen = values.text(row, "split_mode"), values.text(row, "devices") or "auto"
    shares = [
        float(share) for share in re.findall(r"\d+(?:\.\d+)?(?:E[+-]\d\d)?", values.text(row, "tensor_split") or "")
    ]
    if row.get("split_mode") == "none":
        used = [values.whole(row, "main_gpu") or 0]
    elif chosen != "auto":
        used = [int(index) for index in re.findall(r"\d{1,3}", chosen)]
    else:
        used = [index for index, share in enumerate(shares) if share] or list(range(len(names)))
    kinds = {names[index] for index in used if index < len(names)}
    if len(kinds) > 1:
        warnings.append(Note("mixed_gpus", f"the model was split over different GPUs ({', '.join(sorted(kinds))})"))
    if len(used) > 1 and mode in ("row", "tensor"):
        warnings.append(
            Note("split_mode", f"the GPUs were used in {mode} mode, and inferplan models only the split by layers")
        )
    return kinds.pop() if len(kinds) == 1 else None, len(used) or None


def _weights(row: Fields, bits: float | None, warnings: list[str]) -> str | None:
    match = _FILE_TYPE.search(values.text(row, "model_type") or "")
    if not match:
        return None
    size = "_" + ("moe" if match[3] == "MoE" else (match[2] or match[3])[0]) if match[2] or match[3] else ""
    spellings = ("iq3_m",) if match[0] == "IQ3_S mix" else (match[1] + size, match[1])
    name = next(filter(None, (known_format(formats.weight_format, each) for each in spellings)), None)
    if name and bits and bits < 0.7 * formats.weight_format(name).bits:
        warnings.append(
            Note(
                "mislabelled_weights",
                f"the file is labelled {match[1]} but holds {bits:.1f} bits per weight, so go by its size",
            )
        )
        return None
    return name


def _kv(row: Fields, warnings: list[str]) -> str | None:
    if not values.text(row, "type_k", "type_v"):
        return None
    # Markdown shows only the one that is not the default.
    keys, cached_values = (values.text(row, key) or "f16" for key in ("type_k", "type_v"))
    if keys != cached_values:
        warnings.append(
            Note(
                "mixed_kv",
                f"keys were cached as {keys} and values as {cached_values}; inferplan takes one format for both",
            )
        )
        return None
    return settings.kv_format(keys, warnings)
