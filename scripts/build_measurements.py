"""Build the table of published measurements from the reference folder's.

Rows whose source the folder does not have were added to the table itself, and are kept, at its end.

Usage: python scripts/build_measurements.py REFERENCE_FOLDER
"""

import csv
import re
import sys
import zlib
from pathlib import Path

import numpy as np

from inferplan.calibration.measurements import COLUMNS, TABLE
from inferplan.files import writing

FORMATS = ("engine", "engine_version", "backend", "weights", "kv")
LAYOUT = ("tp", "pp", "ep", "attention_dp", "replicas")
LIMITS = ("memory_gb", "memory_fraction", "max_model_len", "max_num_seqs", "max_batched_tokens", "async_scheduling")
LOCAL = ("gpu_layers", "cpu_moe_layers", "micro_batch", "host_bandwidth_gb_s")
# A llama.cpp build from before 2025, which ran much slower than today's.
OLD_BUILD = "b2800"
# Of a long run at a rate, the start is enough.
MOST_REQUESTS, MOST_WITH_PREFIXES = 12_000, 4000


def pairs(row, *names, **renamed):
    cells = {name: row.get(column) for name, column in {**dict(zip(names, names, strict=True)), **renamed}.items()}
    return " ".join(f"{name}={value}" for name, value in cells.items() if value)


def read(path):
    with path.open(encoding="utf-8", newline="") as table:
        return list(csv.DictReader(table))


def serving(row):
    load = pairs(row, "input_tokens", "output_tokens", "spread", "users", "requests", "inputs", "outputs")
    return "", load, pairs(row, "tpot_ms", "ttft_ms", "output_tok_s")


def pools(row):
    _, load, measured = serving(row)
    return pairs(row, "prefill_replicas", "prefill_tp", "prefill_ep", "prefill_attention_dp"), load, measured


def open_loop(row):
    if not row["measured_from_s"]:
        row["requests"] = min(int(row["requests"]), MOST_WITH_PREFIXES if row["prefix_groups"] else MOST_REQUESTS)
    row["burstiness"] = "inf" if row["arrival"] == "even" else ""
    row["seed"] = zlib.crc32((row["origin"] + row["rate"] + row["notes"]).encode()) % 1000
    row["centre"] = "" if row["ttft_ms"] else "50"
    row["tail"] = next(tail for tail in ("99", "95", "90") if row[f"ttft_p{tail}_ms"])
    row["cut_off"] = "true" if row["cut_off_s"] else ""
    row["by_tokens"] = "true" if "weighted by tokens" in row["notes"] else ""
    lengths = ("input_tokens", "output_tokens", "spread", "inputs", "outputs")
    shared = ("prefix_tokens", "prefix_groups", "prompts_per_group")
    counting = ("centre", "tail", "cut_off", "by_tokens")
    load = pairs(row, "rate", "burstiness", "requests", "seed", *lengths, *shared, *counting, from_s="measured_from_s")
    centre = f"_p{row['centre']}" if row["centre"] else ""
    figures = {f"{name}_ms": f"{name}{centre}_ms" for name in ("tpot", "ttft")}
    figures |= {f"{name}_tail_ms": f"{name}_p{row['tail']}_ms" for name in ("tpot", "ttft")}
    return pairs(row, "kv_tokens"), load, pairs(row, **figures)


def local(row):
    row["flash_attention"] = "false" if row["flash_attention"] == "false" else ""
    row["engine_version"] = OLD_BUILD if "" < row["date"] < "2025" else ""
    row["decode_start"] = row["decode_start"] or row["input_tokens"]
    load = pairs(row, "input_tokens", "cached_tokens", "output_tokens", "decode_start", batch="users")
    return pairs(row, "weights_gib", "flash_attention"), load, pairs(row, "fits", "decode_tok_s", "prefill_tok_s")


def memory(row):
    notes = dict(note.strip().split("=", 1) for note in row["notes"].split(";") if "=" in note)
    row["graphs_gib"] = notes.get("cuda_graph_gib", "")
    return "", "", pairs(row, "weights_gib", "activations_gib", "non_torch_gib", "graphs_gib", "kv_gib")


def speculative(row):
    _, load, _ = serving(row)
    row["draft_model"] = row["draft_model"] if row["speculative"] == "draft" else ""  # or else it names a head
    row["origin"] = address(row["origin"])
    settings = pairs(row, "speculative", "speculative_tokens", "acceptance_length", "draft_model")
    return settings, f"{load} {pairs(row, 'speedup_of')}".strip(), pairs(row, "speedup", "tpot_ms")


def address(origin):
    """Of a source that was read as a copy, or that is not a file on GitHub."""
    origin = origin.partition(" (")[0].replace("hub:", "https://huggingface.co/")
    if file := re.fullmatch(r"([\w.-]+/[\w.-]+):([^@]+)", origin):
        return f"https://github.com/{file[1]}/blob/main/{file[2]}"
    return f"https://{origin}" if origin.startswith("github.com/") else origin


TABLES = {
    "serving.csv": ("serving", serving),
    "local.csv": ("local", local),
    "memory.csv": ("memory", memory),
    "small-cards.csv": ("serving", serving),
    "open-loop.csv": ("open-loop", open_loop),
    "speculative.csv": ("speculative", speculative),
    "pools.csv": ("pools", pools),
}


def deciles(requests, column):
    lengths = np.percentile([int(request[column]) for request in requests], range(0, 101, 10))
    return "/".join(str(max(1, round(length))) for length in lengths)


def rows_of(folder):
    for name, (kind, convert) in TABLES.items():
        for row in read(folder / name):
            if row.get("requests_file"):
                requests = read(folder / row["requests_file"])
                row["inputs"], row["outputs"] = deciles(requests, "input_tokens"), deciles(requests, "output_tokens")
            more, load, measured = convert(row)
            settings = f"{pairs(row, *FORMATS, *LAYOUT, *LIMITS, *LOCAL)} {more}".strip()
            setup = (row["source"], row["model"], row["hardware"], settings)
            sweep = row["sweep"] if kind == "open-loop" else ""
            yield kind, *setup, load, measured, row.get("date", ""), row["origin"], sweep


def build(folder, table):
    rows = list(rows_of(folder / "measurements"))
    sources = {row[1] for row in rows}
    added = [[row.get(name) or "" for name in COLUMNS] for row in read(table) if row["source"] not in sources]
    with writing(table) as file:
        csv.writer(file, lineterminator="\n").writerows([COLUMNS, *rows, *added])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build(Path(sys.argv[1]), TABLE)
