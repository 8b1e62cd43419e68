"""Turns whatever names a model into one."""

from dataclasses import replace
from pathlib import Path

from inferplan import files
from inferplan.models import catalog
from inferplan.models.model import Model


def load_model(source: Model | files.PathLike) -> Model:
    if isinstance(source, Model):
        return source
    path = Path(source)
    if path.is_file():
        return replace(model_from_config(files.read_text(path, limit_mib=16), path.stem), source=str(path))
    return catalog.catalog_model(str(source))


def model_from_config(text: str, name: str = "config.json") -> Model:
    from inferplan.models.config.reader import read_config

    return read_config(files.parse_json(text, name), name, name)
