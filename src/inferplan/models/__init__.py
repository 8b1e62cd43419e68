"""Models: turns a name, a config or a checkpoint into a list of layer descriptions."""

from inferplan.models.catalog import catalog_model, catalog_models, catalog_names
from inferplan.models.layers import Attention, Experts, Indexer, Layer, Mlp, Recurrent
from inferplan.models.load import load_model, model_from_config
from inferplan.models.model import Checkpoint, Model, Stored, Weights
from inferplan.models.weights import weights_of

__all__ = [
    "Attention",
    "Checkpoint",
    "Experts",
    "Indexer",
    "Layer",
    "Mlp",
    "Model",
    "Recurrent",
    "Stored",
    "Weights",
    "catalog_model",
    "catalog_models",
    "catalog_names",
    "load_model",
    "model_from_config",
    "weights_of",
]
