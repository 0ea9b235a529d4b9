"""The compiled path: on a CPU, all the layers of a short pass are one call into C."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vlmchat.engine.cache.kv_cache import PAGE, Span
from vlmchat.engine.decoding.drafting import Costs
from vlmchat.engine.decoding.plain import PlainPath
from vlmchat.engine.decoding.sampling import Draw, History
from vlmchat.engine.kernels import cpu
from vlmchat.engine.kernels.cpu import structures
from vlmchat.engine.kernels.cpu.structures import KINDS, address, blocks_for
from vlmchat.engine.layers.cpu_head import RoughHead
from vlmchat.engine.layers.cpu_linear import Compiled, Cpu4, Cpu16, CpuBfloat16
from vlmchat.engine.layers.decoder import Decoder, Layer
from vlmchat.engine.layers.linear import Linear

_FEW_CANDIDATES = 128  # the C sampler takes up to this many, or all
_COSTS_16_BIT = Costs(0.08, most_rows=6)  # the rows of one tile are multiplied while the weights are waited for
_COSTS_4_BIT = Costs(0.33)  # a row costs a quarter, but guesses that are only just worth that lose on the whole


class CompiledPath(PlainPath):
    """A row's logits are the same to the last bit, whatever shares its pass. Longer passes take the plain path."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__(decoder)
        spec, head, down = decoder.spec, decoder.head, decoder.layers[-1].down
        self.exact_rows = 8 if isinstance(down, CpuBfloat16) else 64
        self.costs = _COSTS_4_BIT if isinstance(down, Cpu4) else _COSTS_16_BIT
        self._width = max(linear.out_features for layer in decoder.layers for linear in _linears(layer))
        self._width = max(self._width, spec.heads * spec.head_dim)
        self._layers = (structures.Layer * spec.layers)(*map(_describe, decoder.layers))
        sizes = spec.layers, spec.hidden, spec.heads, spec.kv_heads, spec.head_dim, PAGE, KINDS[self.dtype]
        self._model = structures.Model(*sizes, spec.norm_eps, self._layers, address(decoder.norm))
        self._head = head.multiply if isinstance(head, Compiled) else head
        self._rough_head = None
        if isinstance(down, Cpu4) and isinstance(head, Cpu16 | CpuBfloat16) and RoughHead.suits(head):
            self._rough_head = RoughHead(head, spec.vocab)

    @staticmethod
    def suits(decoder: Decoder) -> bool:
        spec, head = decoder.spec, decoder.head
        whole = all(
            isinstance(linear, Compiled) and linear.matrix.outputs == linear.out_features
            for layer in decoder.layers
            for linear in _linears(layer)
        )
        precise = head.dtype == torch.float32 or isinstance(head, CpuBfloat16)
        return whole and precise and not (spec.delta or spec.output_gate or spec.head_dim % 8)

    def forward(self, hidden: Tensor, spans: Sequence[Span], deep: Sequence[Tensor] = ()) -> Tensor:
        if len(hidden) > self.exact_rows or deep:
            return super().forward(hidden, spans, deep)
        x = self._run_layers(hidden, spans)[-len(spans) :]
        rough = [span.free for span in spans]
        if self._rough_head is None or not any(rough):
            logits = self._head(x)
        elif all(rough):
            logits = self._rough_head.multiply(x)
        else:
            logits = self._head(x)
            logits[rough] = self._rough_head.multiply(x[rough])
        return logits[:, : self.decoder.spec.vocab]

    def sample(self, logits: Tensor, draws: Sequence[Draw], history: History) -> Tensor:
        if any(_FEW_CANDIDATES < draw.candidates(logits.shape[1]) < logits.shape[1] for draw in draws):
            return super().sample(logits, draws, history)
        return sample(logits, draws, self._numbers(draws), self._masks(draws), history)

    def _run_layers(self, hidden: Tensor, spans: Sequence[Span]) -> Tensor:
        """The head's input for every row."""
        rows = []
        for span in spans:
            pages = (ctypes.c_void_p * len(span.pages))(*map(address, span.pages))
            rows += [structures.Row(index, pages) for index in range(span.start, span.end)]
        cos, sin = self.decoder.rope.angles(self.upload(np.concatenate([span.positions for span in spans])))
        residual = hidden.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        x, y = residual.new_empty(2, len(rows) * self._width)
        table = (structures.Row * len(rows))(*rows)
        buffers = residual, x, y, blocks_for(len(x))
        cpu.call("run_layers", self._model, table, len(rows), cos.contiguous(), sin.contiguous(), *buffers)
        return x[: hidden.numel()].view(hidden.shape)


def sample(logits: Tensor, draws: Sequence[Draw], numbers: Tensor, masks: Tensor | None, history: History) -> Tensor:
    """The twin of `sampling.sample`."""
    shown = max(draw.sampling.top_logprobs for draw in draws)
    masks = torch.empty(len(draws), 0, dtype=torch.int32) if masks is None else masks
    results = torch.empty(len(draws), 2 + 2 * shown, dtype=torch.float32)
    scores = torch.empty(2 * logits.shape[1] + 8, dtype=torch.float32)
    tensors = logits.contiguous(), numbers, masks, history.counts, history.newest, results, scores
    cpu.call("sample", *tensors, *logits.shape, masks.shape[1], shown)
    return results


def _linears(layer: Layer) -> tuple[Linear, ...]:
    return layer.qkv, layer.out, layer.gate_up, layer.down


def _describe(layer: Layer) -> structures.Layer:
    matrices = [ctypes.pointer(linear.matrix) for linear in _linears(layer) if isinstance(linear, Compiled)]
    norms = layer.attention_norm, layer.q_norm, layer.k_norm, layer.mlp_norm
    return structures.Layer(*matrices, *map(address, norms))
