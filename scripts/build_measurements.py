"""Build the table of published measurements from the reference folder's three.

Usage: python scripts/build_measurements.py REFERENCE_FOLDER
"""

import csv
import sys
from pathlib import Path

from inferplan.calibration.measurements import COLUMNS, TABLE
from inferplan.files import writing

FORMATS = ("engine", "engine_version", "backend", "weights", "kv")
LAYOUT = ("tp", "pp", "ep", "attention_dp", "replicas")
LIMITS = ("memory_gb", "memory_fraction", "max_model_len", "max_num_seqs", "max_batched_tokens")
LOCAL = ("gpu_layers", "cpu_moe_layers", "micro_batch", "host_bandwidth_gb_s")
# A llama.cpp build from before 2025, which ran much slower than today's.
OLD_BUILD = "b2800"


def pairs(row, *names, **renamed):
    cells = {name: row.get(column) for name, column in {**dict(zip(names, names, strict=True)), **renamed}.items()}
    return " ".join(f"{name}={value}" for name, value in cells.items() if value)


def serving(row):
    load = pairs(row, "input_tokens", "output_tokens", "spread", "users", "requests")
    return "", load, pairs(row, "tpot_ms", "ttft_ms", "output_tok_s")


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


def main(folder):
    with writing(TABLE) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        for convert in (serving, local, memory):
            with (folder / "measurements" / f"{convert.__name__}.csv").open(encoding="utf-8", newline="") as table:
                for row in csv.DictReader(table):
                    more, load, measured = convert(row)
                    settings = f"{pairs(row, *FORMATS, *LAYOUT, *LIMITS, *LOCAL)} {more}".strip()
                    setup = (row["source"], row["model"], row["hardware"], settings)
                    writer.writerow((convert.__name__, *setup, load, measured, row.get("date", ""), row["origin"]))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
