"""Building the decoder from a checkpoint, one matrix at a time, with projections fused on the way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, replace
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from vlmchat.engine import trials
from vlmchat.engine.layers.cpu_linear import Cpu4, Cpu16, CpuBfloat16, Torch4
from vlmchat.engine.layers.cuda_linear import Cuda4
from vlmchat.engine.layers.decoder import Decoder, DeltaNet, Layer, Rope
from vlmchat.engine.layers.linear import NF4, Dense, Int4, Joined, Linear
from vlmchat.engine.layers.mps_linear import Mps4
from vlmchat.engine.loading.awq import PackedWeight
from vlmchat.engine.loading.matrices import RATES, Matrix, head_order, matrices
from vlmchat.engine.loading.weights import DenseWeight, Weights
from vlmchat.engine.placement import Placement
from vlmchat.models.families.spec import CONVOLUTION, DecoderNames, DecoderSpec, DeltaSpec

_HEAD_ROWS = 64  # the head is padded to a multiple of this, which cuBLAS and the CPU kernel want


def load_decoder(
    spec: DecoderSpec, names: DecoderNames, weights: Weights, where: Placement, on_layer: Callable[[int], None]
) -> Decoder:
    embedding = weights.tensor(f"{names.embed}.weight", (spec.vocab, spec.hidden))
    tied = spec.tied
    if tied and f"{names.head}.weight" in weights.names:  # a config may say tied only because that is the default
        own = weights.tensor(f"{names.head}.weight", embedding.shape)
        tied = own.is_meta or torch.equal(embedding, own)
        del own
    if tied:
        head = embedding.to(where.staging)
    else:
        stored = weights.linear(names.head, spec.vocab, spec.hidden, False, where.staging)
        head = stored.weight if isinstance(stored, DenseWeight) else stored.dequantize()
        del stored
    if spare := -spec.vocab % _HEAD_ROWS:
        head = functional.pad(head, (0, 0, 0, spare))
    head_layer = _dense(head, None, where)
    del head
    embedding = head_layer.weight if tied else _place_embedding(embedding, where)
    layers = []
    for index in range(spec.layers):
        layers.append(load_layer(spec, names, weights, where, index))
        on_layer(index)
    norm = load_vector(weights, f"{names.norm}.weight", spec.hidden, where) + names.norm_offset
    return Decoder(spec, Rope(spec.rope, where.device), embedding, tuple(layers), norm, head_layer)


def load_layer(spec: DecoderSpec, names: DecoderNames, weights: Weights, where: Placement, index: int) -> Layer:
    prefix = names.layer.format(index)

    def norm(module: str, size: int) -> Tensor:
        return load_vector(weights, f"{prefix}{module}.weight", size, where) + names.norm_offset

    q_norm = k_norm = delta = None
    if spec.delta and spec.recurs(index):
        delta = _delta_net(spec.delta, spec.hidden, prefix + names.delta, weights, where)
    elif spec.qk_norm:
        order = head_order(spec).to(where.device)
        q_norm, k_norm = (norm(module, spec.head_dim)[order] for module in (names.q_norm, names.k_norm))
    qkv, out, gate_up, down = (load_matrix(each, prefix, weights, where) for each in matrices(spec, names, index))
    before, between = norm(names.attention_norm, spec.hidden), norm(names.mlp_norm, spec.hidden)
    return Layer(before, qkv, q_norm, k_norm, out, between, gate_up, down, delta)


def _delta_net(spec: DeltaSpec, hidden: int, prefix: str, weights: Weights, where: Placement) -> DeltaNet:
    convolution = weights.tensor(f"{prefix}conv1d.weight", (spec.channels, 1, CONVOLUTION))
    return DeltaNet(
        rates=load_matrix(
            Matrix(dict.fromkeys(RATES, spec.value_heads), hidden), prefix, weights, replace(where, nf4=False)
        ),
        convolution=convolution[:, 0].T.float().contiguous().to(where.device),
        decay=-load_vector(weights, f"{prefix}A_log", spec.value_heads, where).exp(),
        decay_bias=load_vector(weights, f"{prefix}dt_bias", spec.value_heads, where),
        norm=load_vector(weights, f"{prefix}norm.weight", spec.value_dim, where),
    )


def load_matrix(matrix: Matrix, prefix: str, weights: Weights, where: Placement) -> Linear:
    parts = [
        weights.linear(prefix + module, outputs, matrix.inputs, matrix.bias, where.staging)
        for module, outputs in matrix.modules.items()
    ]
    if len({getattr(part, "group_size", None) for part in parts}) > 1:
        return Joined(
            [_linear(part, where) for part in parts], None if matrix.order is None else matrix.order.to(where.device)
        )
    whole = _joined(parts, matrix.order)
    del parts
    return _linear(whole, where)


def _linear(weight: DenseWeight | PackedWeight, where: Placement) -> Linear:
    bias = None if weight.bias is None else weight.bias.to(where.dtype).to(where.device)
    if isinstance(weight, PackedWeight):
        return _packed(weight, bias, where)
    if where.nf4:
        return NF4(weight.weight.to(where.dtype).to(where.device), bias)
    return _dense(weight.weight, bias, where)


def _packed(weight: PackedWeight, bias: Tensor | None, where: Placement) -> Linear:
    if where.gemv and Cuda4.suits(weight, where.dtype):
        return Cuda4(weight, bias, where.dtype)
    if where.metal and not trials.metal_fault(Mps4.group_for(weight), where.dtype, where.device):
        return Mps4(weight, bias, where.dtype, where.device)
    if where.cpu_kernels and Cpu4.suits(weight) and not trials.cpu_fault():
        return Cpu4(weight, bias)
    if where.cpu_kernels and Torch4.suits(weight):
        return Torch4(weight, bias)
    return Int4(weight, bias, where.device)


def _dense(weight: Tensor, bias: Tensor | None, where: Placement) -> Dense:
    if where.cpu_kernels and where.dtype == torch.float32 and Cpu16.suits(weight):
        return Cpu16(weight, bias)
    weight = weight.to(where.dtype).to(where.device)
    if where.cpu_kernels and where.dtype == torch.bfloat16 and Cpu16.suits(weight):
        return CpuBfloat16(weight, bias)
    return Dense(weight, bias)


def _joined(parts: list[DenseWeight | PackedWeight], order: Tensor | None) -> DenseWeight | PackedWeight:
    """The parts' outputs one after another, then put in `order`. Every field's first axis is the output."""

    def join(field: str) -> Tensor | None:
        tensors = [getattr(part, field) for part in parts]
        if tensors[0] is None:
            return None
        if order is None:
            return torch.cat(tensors) if len(tensors) > 1 else tensors[0]
        dtype = reduce(torch.promote_types, (tensor.dtype for tensor in tensors))
        whole = tensors[0].new_empty(len(order), *tensors[0].shape[1:], dtype=dtype)
        for tensor, places in zip(tensors, order.argsort().split(list(map(len, tensors))), strict=True):
            whole.index_copy_(0, places.to(whole.device), tensor.to(dtype))
        return whole

    return type(parts[0])(**{field.name: join(field.name) for field in fields(parts[0])})  # type: ignore[arg-type]


def _place_embedding(embedding: Tensor, where: Placement) -> Tensor:
    """It stays off the GPU, which saves a tenth of an 8B model's memory, and on a CPU it stays 16-bit."""
    if where.device.type == "cpu":
        return embedding
    embedding = embedding.to(where.dtype)
    return embedding.pin_memory() if where.tuned and not where.deferred else embedding.to(where.device)


def load_vector(weights: Weights, name: str, size: int, where: Placement) -> Tensor:
    return weights.tensor(name, (size,)).float().to(where.device)


def decoder_tensors(spec: DecoderSpec, names: DecoderNames, weights: Weights) -> list[str]:
    """Every tensor that `load_decoder` will ask for."""
    needed = [f"{names.embed}.weight", f"{names.norm}.weight"]
    needed += [] if spec.tied else weights.linear_names(names.head, False)
    return needed + [name for index in range(spec.layers) for name in layer_tensors(spec, names, weights, index)]


def layer_tensors(spec: DecoderSpec, names: DecoderNames, weights: Weights, index: int) -> list[str]:
    prefix, norms, needed = names.layer.format(index), [names.attention_norm, names.mlp_norm], []
    if spec.recurs(index):
        needed += [prefix + names.delta + name for name in ("conv1d.weight", "A_log", "dt_bias", "norm.weight")]
        needed += [name for module in RATES for name in weights.linear_names(prefix + names.delta + module)]
    elif spec.qk_norm:
        norms += [names.q_norm, names.k_norm]
    needed += [f"{prefix}{norm}.weight" for norm in norms]
    for matrix in matrices(spec, names, index):
        needed += [name for module in matrix.modules for name in weights.linear_names(prefix + module, matrix.bias)]
    return needed
