"""A whole model from its weights, and the checks that can be made before they are downloaded."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from vlmchat.engine.kernels import cpu
from vlmchat.engine.layers.decoder import Decoder
from vlmchat.engine.loading.loader import decoder_tensors, load_decoder
from vlmchat.engine.loading.shards import Listing
from vlmchat.engine.loading.weights import Weights
from vlmchat.engine.placement import Placement
from vlmchat.engine.vision import Tower, load_tower, tower_names
from vlmchat.engine.vision.cpu_linear import use_int16
from vlmchat.models.families.base import Family
from vlmchat.models.weight_files import Headers


def load_model(
    family: Family, weights: Weights, where: Placement, on_layer: Callable[[int], None] = lambda _: None
) -> tuple[Decoder, Tower]:
    names = family.decoder_names(weights.names)
    _require_names(family, weights)
    if where.cpu_kernels:
        cpu.library()  # or both threads would compile it
    with ThreadPoolExecutor(1) as beside:  # on a CPU, much of loading is one core's wait for fresh pages
        early = beside.submit(_cpu_tower, family, weights, where) if where.cpu_kernels else None
        decoder = load_decoder(family.decoder, names, weights, where, on_layer)
        tower = early.result() if early else load_tower(family, weights, where.device, where.dtype)
    weights.finish()
    return decoder, tower


def check_headers(family: Family, headers: Headers) -> None:
    """Refuse what `load_model` would, by running it without data. An index tells names only, so those are checked."""
    weights = Weights(family.checkpoint.name, family.checkpoint.quantization, shards=[Listing(headers)])
    if all(headers.values()):
        load_model(family, weights, Placement(torch.device("meta"), torch.bfloat16, "there is no data"))
    else:
        weights.account_for(_require_names(family, weights))
        weights.finish()


def _cpu_tower(family: Family, weights: Weights, where: Placement) -> Tower:
    tower = load_tower(family, weights, where.device, where.dtype)
    use_int16(tower)
    return tower


def _require_names(family: Family, weights: Weights) -> list[str]:
    """One refusal names all that is missing."""
    names = family.decoder_names(weights.names)
    needed = tower_names(family, weights) + decoder_tensors(family.decoder, names, weights)
    weights.require(needed)
    weights.ignore(*names.unused)
    return needed
