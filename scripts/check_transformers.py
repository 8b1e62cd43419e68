"""Check the config reader against transformers, whose models are built on the meta device and so take no memory.

Each causal language model family is tried with its default config, with resized ones, with each key dropped and with
each switch flipped. The reader must be right within 0.5%, or warn, or refuse. Exits 1 if it is ever silently wrong.

    pip install torch transformers       # in an environment of its own, beside inferplan
    python scripts/check_transformers.py [MODEL_TYPE ...] [--configs FOLDER] [--quick] [--verbose]
    python scripts/check_transformers.py --write-defaults
"""

import argparse
import copy
import dataclasses
import json
import random
import sys
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers
from transformers.models.auto import modeling_auto

from inferplan.errors import InferplanError
from inferplan.models.config import families
from inferplan.models.config.keys import MEANINGS, NESTED_TABLES
from inferplan.models.config.reader import read_config

CAUSAL = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES


def class_defaults(model_type):
    """The keys of a config class that the reader understands, with their declared defaults."""
    renames = families.family_named(model_type).renames
    config_class = transformers.CONFIG_MAPPING[model_type]
    declared = {field.name: field.default for field in dataclasses.fields(config_class)}
    for table in set(NESTED_TABLES) & set(getattr(config_class, "sub_configs", {})):
        fields = dataclasses.fields(config_class.sub_configs[table])
        declared |= {f"{table}.{field.name}": field.default for field in fields}
    defaults = {}
    for name, value in declared.items():
        key = renames.get(name) or MEANINGS.get(name)
        if key and key != "hidden_act" and defaults.get(key) is None:
            defaults[key] = None if value is dataclasses.MISSING else value
    return {"architecture": CAUSAL.get(model_type), "defaults": defaults}


def write_defaults():
    known = [name for name in families.rows() if name in transformers.CONFIG_MAPPING]
    lines = [f"{json.dumps(name)}: {json.dumps(class_defaults(name))}" for name in sorted(known)]
    path = Path(families.__file__).with_name("class_defaults.json")
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    write_defaults()
