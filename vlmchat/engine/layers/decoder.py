"""The one decoder that every family shares. A `ForwardPass` supplies its arithmetic, plain or tuned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from vlmchat.engine.layers.linear import Dense, Linear
from vlmchat.models.families.spec import DecoderSpec, RopeSpec

Input = TypeVar("Input")
Output = TypeVar("Output")


@dataclass(frozen=True)
class DeltaNet:
    """What a recurrent layer has besides its four matrices. The tensors are float32."""

    rates: Linear  # for each value head how strongly it writes, then for each how fast it forgets
    convolution: Tensor  # [tokens, channels], the oldest token first
    decay: Tensor  # [value heads], negative
    decay_bias: Tensor
    norm: Tensor  # [value_dim]


@dataclass(frozen=True)
class Layer:
    attention_norm: Tensor
    qkv: Linear  # all of q, then k, then v, then the gate on the result if there is one
    q_norm: Tensor | None
    k_norm: Tensor | None
    out: Linear
    mlp_norm: Tensor
    gate_up: Linear  # gate and up rows are interleaved, so that one tile of outputs holds both
    down: Linear
    delta: DeltaNet | None = None  # in place of attention


class ForwardPass(Protocol[Input, Output]):
    """One pass over some rows, which knows their positions and their KV pages.

    A product's input and output may have forms that only this pass understands.
    """

    def add_norm(self, residual: Tensor, delta: Output | None, weight: Tensor) -> Input:
        """Add a `linear` result to the float32 residual in place, and give its RMS norm."""

    def whole(self, x: Input) -> Tensor:
        """As ordinary numbers, [rows, width]."""

    def linear(self, x: Input | Tensor, linear: Linear) -> Output:
        """The product."""

    def gated(self, x: Input, gate_up: Linear) -> Input:
        """silu(gate) * up"""

    def attend(self, qkv: Output, layer: Layer, index: int) -> Tensor:
        """Rotate q and k, write k and v to the cache, and attend to all that came before.

        `index` counts the layers that attend.
        """

    def recur(self, qkv: Output, rates: Output, net: DeltaNet, index: int) -> Tensor:
        """Take each sequence's state through its rows. `index` counts the recurrent layers."""

    def logits(self, x: Tensor, head: Dense) -> Tensor:
        """The head's product, in float32."""


def mix(ops: ForwardPass[Input, Output], x: Input, layer: Layer, index: int) -> Tensor:
    """The part of a layer in which tokens meet, up to `layer.out`."""
    qkv = ops.linear(x, layer.qkv)
    if layer.delta:
        return ops.recur(qkv, ops.linear(x, layer.delta.rates), layer.delta, index)
    return ops.attend(qkv, layer, index)


class Rope:
    def __init__(self, spec: RopeSpec, device: torch.device) -> None:
        gains = [spec.gain if frequency else 1.0 for frequency in spec.frequencies]
        self.gain = None if spec.gain == 1 else torch.tensor(gains).to(device)
        self.frequencies = torch.tensor([spec.frequencies, spec.long_frequencies or spec.frequencies]).to(device)
        self.axes = torch.tensor(spec.axes or [0] * len(spec.frequencies)).to(device)

    def angles(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """cos and sin, [rows, head_dim / 2], from rows of (time, row, column, whether past longrope's switch)."""
        angles = positions[:, self.axes] * self.frequencies[positions[:, 3]]
        cos, sin = angles.cos(), angles.sin()
        return (cos, sin) if self.gain is None else (cos * self.gain, sin * self.gain)


@dataclass(frozen=True)
class Decoder:
    spec: DecoderSpec
    rope: Rope
    embedding: Tensor  # may be in host memory: a token reads only one row of it
    layers: tuple[Layer, ...]
    norm: Tensor
    head: Dense  # may have rows of padding after the vocabulary
    mtp: MtpHead | None = None

    @property
    def input_width(self) -> int:
        return self.spec.hidden

    @property
    def weight_bytes(self) -> float:
        """Roughly what a decode step reads."""
        linears = [each for layer in self.layers for each in (layer.qkv, layer.out, layer.gate_up, layer.down)]
        return sum(map(_bytes, (*linears, self.head)))

    def forward(
        self,
        hidden: Tensor,
        ops: ForwardPass[Input, Output],
        last: Tensor | None = None,
        deep: Sequence[Tensor] = (),
        every_state: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Logits of every row, or of the rows `last`, and the states after the final norm of those rows or of all.

        DeepStack's `deep[k]` is added after layer k.
        """
        states = self._states(hidden.to(torch.float32, copy=True), None, ops, None if every_state else last, deep)
        return self._logits(states[last] if every_state and last is not None else states, ops), states

    def _states(
        self,
        residual: Tensor,
        delta: Output | None,
        ops: ForwardPass[Input, Output],
        last: Tensor | None,
        deep: Sequence[Tensor] = (),
    ) -> Tensor:
        attending, recurring = count(), count()
        for index, layer in enumerate(self.layers):
            x, delta = ops.add_norm(residual, delta, layer.attention_norm), None
            mixed = mix(ops, x, layer, next(recurring if layer.delta else attending))
            rows = last if last is not None and index == len(self.layers) - 1 else slice(None)
            mixed, residual = mixed[rows], residual[rows]
            x = ops.add_norm(residual, ops.linear(mixed, layer.out), layer.mlp_norm)
            del mixed
            delta = ops.linear(ops.gated(x, layer.gate_up), layer.down)
            if index < len(deep):
                residual += deep[index][rows]
        return ops.whole(ops.add_norm(residual, delta, self.norm))

    def _logits(self, states: Tensor, ops: ForwardPass[Input, Output]) -> Tensor:
        return ops.logits(states, self.head)[:, : self.spec.vocab]


@dataclass(frozen=True, kw_only=True)
class MtpHead(Decoder):
    """A multi-token prediction head: one more layer, which shares the decoder's embedding and output head.

    A row's input is a token's embedding, then the final state that the token was drawn from. Its logits are a guess
    at the token after that.
    """

    norms: Sequence[Tensor]  # of the input's halves
    join: Linear

    @property
    def input_width(self) -> int:
        return 2 * self.spec.hidden

    @property
    def weight_bytes(self) -> float:
        return super().weight_bytes + _bytes(self.join)

    def forward(
        self,
        hidden: Tensor,
        ops: ForwardPass[Input, Output],
        last: Tensor | None = None,
        deep: Sequence[Tensor] = (),
        every_state: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """With `last`, the rows are only read into the cache, and there are no logits."""
        halves = (x.to(torch.float32, copy=True, memory_format=torch.contiguous_format) for x in hidden.chunk(2, 1))
        normed = (ops.whole(ops.add_norm(x, None, norm)) for x, norm in zip(halves, self.norms, strict=True))
        joined = ops.linear(torch.cat(list(normed), 1), self.join)
        states = self._states(hidden.new_zeros(len(hidden), self.spec.hidden, dtype=torch.float32), joined, ops, last)
        return self._logits(states, ops) if last is None else states[:0], states


def _bytes(linear: Linear) -> float:
    return linear.in_features * linear.out_features * (linear.weight.itemsize if isinstance(linear, Dense) else 0.55)
