"""Loading the multi-token prediction (MTP) head that some checkpoints have beside their decoder."""

from __future__ import annotations

from dataclasses import replace

from vlmchat.core.errors import LoadError
from vlmchat.engine.layers.decoder import Decoder, MtpHead
from vlmchat.engine.loading.loader import layer_tensors, load_layer, load_matrix, load_vector
from vlmchat.engine.loading.matrices import Matrix
from vlmchat.engine.loading.weights import Weights, listing
from vlmchat.engine.placement import Placement
from vlmchat.models.families.spec import DecoderNames


def load_mtp(decoder: Decoder, names: DecoderNames, weights: Weights, where: Placement) -> MtpHead:
    """A `LoadError` says why the head cannot be used. The model is whole without it."""
    assert names.mtp is not None
    mtp, spec = names.mtp, replace(decoder.spec, layers=1, delta=None)
    names = replace(names, layer=mtp.layer)
    norms = [f"{module}.weight" for module in (mtp.norm, mtp.embedding_norm, mtp.state_norm)]
    needed = [*norms, *weights.linear_names(mtp.join), *layer_tensors(spec, names, weights, 0)]
    if missing := [name for name in needed if name not in weights.names]:
        raise LoadError("the checkpoint " + ("has none" if missing == needed else f"lacks {listing(missing)}"))
    if not where.room_for_mtp:
        raise LoadError("memory is short")
    norm, *input_norms = (load_vector(weights, name, spec.hidden, where) + names.norm_offset for name in norms)
    join = load_matrix(Matrix({mtp.join: spec.hidden}, 2 * spec.hidden), "", weights, where)
    layers = (load_layer(spec, names, weights, where, 0),)
    return MtpHead(spec, decoder.rope, decoder.embedding, layers, norm, decoder.head, norms=input_norms, join=join)
