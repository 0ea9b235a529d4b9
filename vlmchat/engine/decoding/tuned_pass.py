"""The tuned path's arithmetic: which kernel does each part of a layer."""

from __future__ import annotations

from typing import NamedTuple, TypeGuard

import torch
from torch import Tensor
from torch.nn import functional

from vlmchat.engine.kernels import attention, delta, fused, int4, int8, matvec, pointwise
from vlmchat.engine.kernels.card import Card
from vlmchat.engine.kernels.fused import Input
from vlmchat.engine.layers.decoder import Decoder, DeltaNet, Layer
from vlmchat.engine.layers.linear import Dense, Int4, Joined, Linear


class Product(NamedTuple):
    """Put off until its use is known, since one kernel may do both."""

    x: Input
    linear: Linear


class TunedPass:
    def __init__(
        self, decoder: Decoder, card: Card, paging: attention.Paging, runs: delta.Runs, positions: Tensor
    ) -> None:
        self.spec, self.card, self.paging, self.runs = decoder.spec, card, paging, runs
        self.dtype, self.angles = paging.anchor.dtype, decoder.rope.angles(positions)

    def add_norm(self, residual: Tensor, delta: Product | None, weight: Tensor) -> Input:
        eps = self.spec.norm_eps
        if delta is not None and _fuses(delta.linear, delta.x):
            return fused.add_norm(self.card, residual, self.whole(delta.x), delta.linear, weight, eps)
        parts = None if delta is None else self._parts(*delta)
        return Input(pointwise.add_norm(self.card, residual, parts, weight, eps, self.dtype))

    def whole(self, x: Input) -> Tensor:
        return fused.whole(self.card, x)

    def linear(self, x: Input | Tensor, linear: Linear) -> Product:
        return Product(x if isinstance(x, Input) else Input(x), linear)

    def gated(self, x: Input, gate_up: Linear) -> Input:
        if _fuses(gate_up, x):
            return Input(fused.gated(self.card, x, gate_up))
        if _has_kernels(gate_up) and len(x.values) <= int4.MAX_ROWS:
            return Input(int4.multiply(self.card, self.whole(x), gate_up, gated=True))
        if _has_kernels(gate_up) and int8.pays(self.card, gate_up, len(x.values)):
            return Input(int8.multiply(self.card, x.values, gate_up, gated=True))
        return Input(pointwise.silu_multiply(self._parts(x, gate_up)[0]))

    def attend(self, qkv: Product, layer: Layer, index: int) -> Tensor:
        card, spec, paging = self.card, self.spec, self.paging
        if _fuses(qkv.linear, qkv.x) and fused.can_rotate(spec):
            q = fused.rotate_and_store(card, spec, qkv.x, qkv.linear, self.angles, index, paging)
        else:
            parts = self._parts(*qkv)
            q = attention.rotate_and_store(card, spec, parts, self.angles, layer, index, paging)
        out = attention.attend(card, spec, q, index, paging, split=len(q) <= int4.MAX_ROWS)
        return pointwise.gate(out, parts) if spec.output_gate else out

    def recur(self, qkv: Product, rates: Product, net: DeltaNet, index: int) -> Tensor:
        spec = self.spec
        assert spec.delta is not None
        parts = self._parts(*qkv), self._parts(*rates)
        return delta.recur(spec.delta, net, *parts, index, self.runs, spec.norm_eps, self.dtype)

    def logits(self, x: Tensor, head: Dense) -> Tensor:
        return torch.mm(x, head.weight.T, out_dtype=torch.float32) if x.is_cuda else head(x).float()

    def _parts(self, x: Input, linear: Linear) -> Tensor:
        """[parts, rows, outputs], which the next kernel adds up."""
        if isinstance(linear, Joined):
            return linear.join([self._parts(x, part).sum(0).to(self.dtype) for part in linear.parts])[None]
        if _fuses(linear, x):
            return fused.product(self.card, x, linear)
        values = self.whole(x)
        if not _has_kernels(linear):
            return linear(values).contiguous()[None]
        if len(values) <= int4.MAX_ROWS:
            return int4.multiply(self.card, values, linear)
        if int8.pays(self.card, linear, len(values)):
            return int8.multiply(self.card, values, linear)[None]
        return functional.linear(values, int4.unpack(linear, self.dtype), linear.bias)[None]


def _has_kernels(linear: Linear) -> TypeGuard[Int4]:
    return isinstance(linear, Int4) and linear.group_size >= 32


def _fuses(linear: Linear, x: Input) -> TypeGuard[Int4]:
    return _has_kernels(linear) and len(x.values) <= matvec.MAX_ROWS
