"""Write the built-in model catalog from the list in models.toml and a folder of the models' own configs.

    python scripts/build_models.py FOLDER

FOLDER holds configs/<org>--<name>.json, and hf_quant_config/<org>--<name>.json for the models that have such a file.
"""

import argparse
import copy
import json
import sys
import tomllib
from pathlib import Path

from inferplan.models import catalog
from inferplan.models.config.reader import read_config
from inferplan.models.encoding import encode

LIST = Path(__file__).with_name("models.toml")
CATALOG = Path(catalog.__file__).with_name("catalog.json")


def read_json(folder, hub_id):
    path = folder / (hub_id.replace("/", "--") + ".json")
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def config_of(name, rows, folder):
    """The model's own config, or that of its `like` with the sizes that differ."""
    row = rows[name]
    if "like" in row:
        config = copy.deepcopy(config_of(row["like"], rows, folder))
    else:
        config = next(filter(None, (read_json(folder / "configs", hub_id) for hub_id in row["ids"].split())), {})
    text = config.get("text_config", config)
    for key in row.get("without", "").split():
        config.pop(key, None)
        text.pop(key, None)
    text |= row.get("sizes", {})
    if "tie_word_embeddings" in row.get("sizes", {}):
        config["tie_word_embeddings"] = text["tie_word_embeddings"]
    if "vision" in row:
        config["vision_config"] |= row["vision"]
    return config


def entry_of(name, rows, folder):
    row = rows[name]
    hub_ids = row["ids"].split()
    model = read_config(config_of(name, rows, folder), name, name, read_json(folder / "hf_quant_config", hub_ids[0]))
    if model.warnings:
        sys.exit(f"{name}: {model.warnings[0]}")
    if "sizes" in row and "parameters" not in row and row["sizes"].keys() - {"max_position_embeddings"}:
        sys.exit(f"{name}: a row with sizes of its own needs the published count of parameters to check them")
    counted = model.parameters + model.tower_parameters
    if abs(counted / row.get("parameters", counted) - 1) > 0.001:
        sys.exit(f"{name}: {counted:,} parameters, but {row['parameters']:,} are published")
    other_names = {key: row[key].split() for key in ("aliases", "default_for") if key in row}
    return {"hub_ids": hub_ids, **other_names, "shape": encode(model)}


def catalog_text(folder):
    rows = tomllib.loads(LIST.read_text(encoding="utf-8"))
    lines = [f'"{name}":{json.dumps(entry_of(name, rows, folder), separators=(",", ":"))}' for name in rows]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    CATALOG.write_text(catalog_text(parser.parse_args().folder), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
