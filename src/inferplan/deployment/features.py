"""What the support rules may ask about a model."""

from dataclasses import replace
from functools import lru_cache

from inferplan.deployment.layer_counts import count_layers
from inferplan.engines.families import Family, family_named
from inferplan.models import Model, catalog_names, load_model

_USUAL_HEAD_SIZES = {64, 128, 256, 512}  # those that FlashInfer has kernels for


@lru_cache(maxsize=256)
def family_of(model: Model) -> Family:
    """A model of unknown name takes the family of a built-in one with the same layers, less its parsers."""
    family = family_named(model.hub_id or model.name)
    if not family.names and model.name not in catalog_names():
        twins = (each for each in map(load_model, catalog_names()) if each.layers == model.layers)
        if twin := next(twins, None):
            family = replace(family_of(twin), parsers={})
    return family if model.tower_parameters else replace(family, media_tokens=0)


@lru_cache(maxsize=256)
def features_of(model: Model) -> frozenset[str]:
    family = family_of(model)
    shapes = [attention for attention, _ in count_layers(model).attention]
    head_sizes = {each.key_dim for each in shapes if not each.latent_dim}
    found = {
        "latent-attention": any(each.latent_dim for each in shapes),
        "sparse-attention": any(each.latent_dim and each.indexer for each in shapes),
        "compressed-attention": any(each.compress_ratio for each in shapes),
        "mixed-head-sizes": len(head_sizes) > 1,
        "unusual-head-size": not head_sizes <= _USUAL_HEAD_SIZES,
        "only-windows": bool(shapes) and all(each.window and not each.latent_dim for each in shapes),
        "recurrent-layers": any(layer.recurrent for layer in model.layers),
        "whole-images": family.media_tokens > 0,
    }
    head = [family.mtp_head] if family.mtp_head and model.draft_layers else []
    return frozenset([*family.features, *head, *(name for name, present in found.items() if present)])
