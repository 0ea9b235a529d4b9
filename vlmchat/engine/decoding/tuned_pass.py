"""The tuned path's arithmetic: which kernel does each part of a layer."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from vlmchat.engine.kernels import attention, delta, int4, pointwise
from vlmchat.engine.kernels.card import Card
from vlmchat.engine.layers.decoder import Decoder, DeltaNet, Layer
from vlmchat.engine.layers.linear import Dense, Int4, Joined, Linear


class TunedPass:
    """`linear` gives [parts, rows, outputs], which the next kernel adds up."""

    def __init__(
        self, decoder: Decoder, card: Card, paging: attention.Paging, runs: delta.Runs, positions: Tensor
    ) -> None:
        self.spec, self.card, self.paging, self.runs = decoder.spec, card, paging, runs
        self.angles = decoder.rope.angles(positions)

    def add_norm(self, residual: Tensor, delta: Tensor | None, weight: Tensor) -> Tensor:
        return pointwise.add_norm(self.card, residual, delta, weight, self.spec.norm_eps, self.paging.anchor.dtype)

    def whole(self, x: Tensor) -> Tensor:
        return x

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        if isinstance(linear, Joined):
            return linear.join([self.linear(x, part).sum(0).to(x.dtype) for part in linear.parts])[None]
        if not isinstance(linear, Int4) or linear.group_size < 32:
            return linear(x).contiguous()[None]
        if len(x) <= int4.MAX_ROWS:
            return int4.multiply(self.card, x, linear)
        return functional.linear(x, int4.unpack(linear, x.dtype), linear.bias)[None]

    def gated(self, x: Tensor, gate_up: Linear) -> Tensor:
        if isinstance(gate_up, Int4) and gate_up.group_size >= 32 and len(x) <= int4.MAX_ROWS:
            return int4.multiply(self.card, x, gate_up, gated=True)
        return pointwise.silu_multiply(self.linear(x, gate_up)[0])

    def attend(self, qkv: Tensor, layer: Layer, index: int) -> Tensor:
        q = attention.rotate_and_store(self.card, self.spec, qkv, self.angles, layer, index, self.paging)
        out = attention.attend(self.card, self.spec, q, index, self.paging, split=len(q) <= int4.MAX_ROWS)
        return pointwise.gate(out, qkv) if self.spec.output_gate else out

    def recur(self, qkv: Tensor, rates: Tensor, net: DeltaNet, index: int) -> Tensor:
        spec = self.spec
        assert spec.delta is not None
        return delta.recur(spec.delta, net, qkv, rates, index, self.runs, spec.norm_eps, self.paging.anchor.dtype)

    def logits(self, x: Tensor, head: Dense) -> Tensor:
        return torch.mm(x, head.weight.T, out_dtype=torch.float32) if x.is_cuda else head(x).float()
