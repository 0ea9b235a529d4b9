"""The plain path: ordinary PyTorch on any device, and the twin that the tuned path is checked against."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vlmchat.engine.cache.kv_cache import PAGE, Span
from vlmchat.engine.decoding import sampling
from vlmchat.engine.decoding.drafting import Costs
from vlmchat.engine.decoding.sampling import Draw, History
from vlmchat.engine.layers.decoder import Decoder, DeltaNet, Layer
from vlmchat.engine.layers.delta import recur
from vlmchat.engine.layers.linear import Dense, Linear, refine_top_logits
from vlmchat.engine.placement import upload

_ROW_COST = 0.2  # what another row adds to a step, as a share of it; a CPU's figure


class PlainPath:
    exact_rows = 0  # in a pass of up to this many, a row's logits are the same to the last bit whatever shares it

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self.device, self.dtype = decoder.head.weight.device, decoder.head.dtype
        self.costs = Costs(_ROW_COST + decoder.layers[-1].down.ROW_COST)
        self.mtp = PlainPath(decoder.mtp) if decoder.mtp else None

    def upload(self, values: Any, dtype: torch.dtype = torch.int64) -> Tensor:
        return upload(torch.as_tensor(values, dtype=dtype), self.device)

    def new_page(self) -> Tensor:
        """Zeroed, because the kernels read whole blocks and weigh what is past the end by zero."""
        spec = self.decoder.spec
        shape = spec.attention_layers, 2, spec.kv_heads, PAGE, spec.head_dim
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    def new_state(self) -> Tensor | None:
        delta = self.decoder.spec.delta
        return (
            torch.zeros(len(delta.layers), delta.state_size, dtype=torch.float32, device=self.device) if delta else None
        )

    def embed(self, ids: Tensor) -> Tensor:
        """Rows for negative ids, which stand for image slots, are for the caller to fill."""
        embedding = self.decoder.embedding
        return embedding[ids.clamp(min=0).to(embedding.device)].to(self.device, self.dtype)

    def forward(self, hidden: Tensor, spans: Sequence[Span], deep: Sequence[Tensor] = ()) -> Tensor:
        """Logits after each span's last row. The spans are one of any length, or several of one row.

        Several one-row spans may follow each other in one sequence, which gives the logits after each of its rows.
        """
        return self._forward(hidden, spans, deep, False)[0]

    def forward_with_states(
        self, hidden: Tensor, spans: Sequence[Span], deep: Sequence[Tensor] = ()
    ) -> tuple[Tensor, Tensor]:
        """The logits, and every row's state after the final norm. Only for an MTP head, or a decoder that has one."""
        return self._forward(hidden, spans, deep, True)

    def sample(self, logits: Tensor, draws: Sequence[Draw], history: History) -> Tensor:
        return sampling.sample(logits, draws, self._numbers(draws), self._masks(draws), history)

    def _forward(
        self, hidden: Tensor, spans: Sequence[Span], deep: Sequence[Tensor], every_state: bool
    ) -> tuple[Tensor, Tensor]:
        last = self.upload([len(hidden) - 1]) if len(hidden) > len(spans) else None
        positions = self.upload(np.concatenate([span.positions for span in spans]))
        return self.decoder.forward(hidden, PlainPass(self.decoder, spans, positions), last, deep, every_state)

    def _masks(self, draws: Sequence[Draw]) -> Tensor | None:
        if all(draw.mask is None for draw in draws):
            return None
        free = np.full(-(-self.decoder.spec.vocab // 32), -1, np.int32)
        return self.upload(np.stack([free if draw.mask is None else draw.mask for draw in draws]), torch.int32)

    def _numbers(self, draws: Sequence[Draw]) -> Tensor:
        return self.upload([draw.numbers(self.decoder.spec.vocab) for draw in draws], torch.float32)


class PlainPass:
    def __init__(self, decoder: Decoder, spans: Sequence[Span], positions: Tensor) -> None:
        self.spec, self.dtype, self.spans = decoder.spec, decoder.head.dtype, spans
        cos, sin = decoder.rope.angles(positions)
        self.cos, self.sin = torch.cat((cos, cos), -1)[:, None], torch.cat((-sin, sin), -1)[:, None]
        self.masks = [_causal_mask(span, positions.device) for span in spans]

    def add_norm(self, residual: Tensor, delta: Tensor | None, weight: Tensor) -> Tensor:
        if delta is not None:
            residual += delta
        return self._norm(residual, weight).to(self.dtype)

    def whole(self, x: Tensor) -> Tensor:
        return x

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        return linear(x)

    def gated(self, x: Tensor, gate_up: Linear) -> Tensor:
        both = gate_up(x)
        return functional.silu(both[:, 0::2].contiguous()).mul_(both[:, 1::2])

    def attend(self, qkv: Tensor, layer: Layer, index: int) -> Tensor:
        heads, kv_heads, head_dim = self.spec.heads, self.spec.kv_heads, self.spec.head_dim
        qk, v, gate = qkv.unflatten(1, (-1, head_dim)).split(
            (heads + kv_heads, kv_heads, heads * self.spec.output_gate), 1
        )
        qk = qk.float()
        if layer.q_norm is not None and layer.k_norm is not None:
            qk = torch.cat((self._norm(qk[:, :heads], layer.q_norm), self._norm(qk[:, heads:], layer.k_norm)), 1)
        qk = (qk * self.cos).addcmul_(qk.roll(head_dim // 2, -1), self.sin).to(self.dtype)
        kv = torch.stack((qk[:, heads:], v)).transpose(1, 2)  # [2, kv_heads, rows, head_dim]
        outputs, row = [], 0
        for span, mask in zip(self.spans, self.masks, strict=True):
            rows = slice(row, row := row + len(span.positions))
            keys, values = _append(span, index, kv[:, :, rows])
            outputs.append(_attention(qk[rows, :heads], keys, values, mask))
        out = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        return out * gate.flatten(1).sigmoid() if self.spec.output_gate else out

    def recur(self, qkv: Tensor, rates: Tensor, net: DeltaNet, index: int) -> Tensor:
        """A span without a state starts from nothing, and leaves nothing."""
        spec, read, row = self.spec.delta, [], 0
        assert spec is not None
        qkv, gate = qkv.split((spec.channels, spec.values), 1)
        for span in self.spans:
            state = net.norm.new_zeros(spec.state_size) if span.state is None else span.state[index]
            for start, end in pairwise(sorted({span.start, *span.copies, span.end})):
                rows = slice(row, row := row + end - start)
                read.append(recur(spec, net, qkv[rows], rates[rows], state))
                if end in span.copies:
                    span.copies[end][index] = state
        return (self._norm(torch.cat(read), net.norm).flatten(1) * functional.silu(gate.float())).to(self.dtype)

    def logits(self, x: Tensor, head: Dense) -> Tensor:
        return refine_top_logits(head(x), x, head.weight)

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, weight.shape, weight, self.spec.norm_eps)


def _causal_mask(span: Span, device: torch.device) -> Tensor | None:
    """Aligned bottom-right, as it must be after a cached prefix. None where `is_causal` or no mask is right."""
    if span.start == 0 or len(span.positions) == 1:
        return None
    return torch.ones(len(span.positions), span.end, dtype=torch.bool, device=device).tril_(span.start)


def _append(span: Span, layer: int, kv: Tensor) -> Tensor:
    """Write the span's keys and values, and give those of the whole sequence."""
    parts = []
    for page, first in zip(span.pages, range(0, span.end, PAGE), strict=False):
        part = page[layer, :, :, : span.end - first]
        if first + PAGE > span.start:
            old = max(span.start - first, 0)
            part[:, :, old:] = kv[:, :, first + old - span.start : first + PAGE - span.start]
        parts.append(part)
    return torch.cat(parts, 2) if len(parts) > 1 else parts[0]


def _attention(q: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    rows, heads, head_dim = q.shape
    if rows == 1:  # the heads that share a key are that key's queries, so the cache is read once
        grouped = q.reshape(1, len(keys), -1, head_dim)
        return functional.scaled_dot_product_attention(grouped, keys[None], values[None]).reshape(1, -1)
    keys, values = (x.repeat_interleave(heads // len(x), 0)[None] for x in (keys, values))
    out = functional.scaled_dot_product_attention(q.transpose(0, 1)[None], keys, values, mask, is_causal=mask is None)
    return out[0].transpose(0, 1).reshape(rows, -1)
