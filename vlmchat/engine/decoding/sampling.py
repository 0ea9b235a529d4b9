"""Drawing tokens on the device, in plain PyTorch. Each request brings its own random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vlmchat.core.sampling import Sampling
from vlmchat.engine.placement import upload

NOT_FINITE = -1  # drawn in place of a token when the logits hold a NaN or an infinity
NUMBERS = 10  # that describe a draw
_COLDEST = 1e-4  # a lower temperature is greedy


class Drawn(NamedTuple):
    """A token and the model's own log-probability of it, with the likeliest tokens in its place."""

    token: int
    logprob: float
    top_ids: list[int]
    top_logprobs: list[float]

    @classmethod
    def of(cls, row: list[float], top: int) -> Drawn:
        """From a row of a sampler's result, which is as wide as the widest in its batch."""
        end = 2 + 2 * top
        return cls(int(row[0]), row[1], list(map(int, row[2:end:2])), row[3:end:2])


@dataclass(frozen=True, eq=False)
class Draw:
    slot: int
    sampling: Sampling
    uniform: float  # from 0 to 1: where the token lies among the candidates, likeliest first
    mask: np.ndarray | None = None  # the tokens that a grammar allows, as `Matcher.mask` has them
    forced: int | None = None  # the only token that it allows: scored, but not drawn, and not kept in the history

    def candidates(self, vocab: int) -> int:
        greedy = self.sampling.temperature < _COLDEST or self.forced is not None
        return 1 if greedy else min(self.sampling.top_k or vocab, vocab)

    @property
    def penalties(self) -> list[float]:
        return [self.sampling.repetition_penalty, self.sampling.presence_penalty, self.sampling.frequency_penalty]

    @property
    def penalized(self) -> bool:
        """Whether it reads its slot's counts."""
        return self.penalties != [1, 0, 0]

    def numbers(self, vocab: int) -> list[float]:
        """The draw as both samplers read it, `NUMBERS` to a row."""
        options = self.sampling
        cut = [max(options.temperature, _COLDEST), self.candidates(vocab), options.top_p]
        forced = -1 if self.forced is None else self.forced
        return [self.slot, *self.penalties, *cut, self.uniform, forced, options.top_logprobs]


class History:
    """For each slot: its newest token, and for each id, 1 if the prompt has it plus 2 for each time it was drawn."""

    def __init__(self, slots: int, vocab: int, device: torch.device) -> None:
        self.newest = torch.zeros(slots, dtype=torch.int64, device=device)
        self.counts = torch.zeros(slots, vocab, dtype=torch.int32, device=device)

    def start(self, slot: int, prompt_ids: Tensor) -> None:
        self.counts[slot].zero_().index_fill_(0, prompt_ids, 1)

    def fork(self, first: int, sources: Tensor, ids: Tensor, drawn: Tensor) -> None:
        """Make the slots from `first` copies of `sources`, as if each had then drawn `ids` where `drawn` is 1."""
        forks = torch.index_select(self.counts[:first], 0, sources, out=self.counts[first : first + len(sources)])
        forks.scatter_add_(1, ids.expand(len(forks), -1), 2 * drawn)

    def adopt(self, slot: int, fork: int) -> None:
        """Its counts only: after a step with drafts, the host knows the newest token."""
        self.counts[slot] = self.counts[fork]


def sample(logits: Tensor, draws: Sequence[Draw], numbers: Tensor, masks: Tensor | None, history: History) -> Tensor:
    """One token a row, in transformers' order: mask, penalties, temperature, top-k, top-p. Never waits for the device.

    `masks` is [rows, vocab / 32]. A row of the result is float32: the token, its log-probability, then the id and
    the log-probability of each of the likeliest tokens, all from the logits as they came.
    """
    slots, forced = numbers[:, 0].long(), numbers[:, 8].long()
    repetition, presence, frequency, temperature, top_k, top_p, uniform = numbers[:, 1:8].split(1, 1)
    scores = logits
    if any(draw.penalized for draw in draws):
        counts = history.counts[slots]
        drawn = counts >> 1
        scores = torch.where(counts > 0, torch.where(logits > 0, logits / repetition, logits * repetition), logits)
        scores = scores - presence * (drawn > 0) - frequency * drawn
    if masks is not None:
        bits = masks[:, :, None] >> torch.arange(32, dtype=torch.int32, device=masks.device) & 1
        scores = scores.masked_fill(bits.flatten(1)[:, : logits.shape[1]] == 0, -torch.inf)
    values, ids = scores.topk(max(draw.candidates(logits.shape[1]) for draw in draws))
    ranks = torch.arange(values.shape[1], device=values.device)
    weights = ((values - values[:, :1]) / temperature).exp() * (ranks < top_k)
    totals = weights.cumsum(1)
    kept = (totals - weights < top_p * totals[:, -1:]) & (weights > 0) | (ranks == 0)
    reach = (weights * kept).sum(1, keepdim=True) * uniform
    rank = torch.minimum((totals <= reach).sum(1), kept.sum(1) - 1)
    tokens = torch.where(forced < 0, ids.gather(1, rank[:, None])[:, 0], forced)
    rows: slice | Tensor = slice(None)
    if any(draw.forced is not None for draw in draws):
        rows = upload(torch.tensor([i for i, draw in enumerate(draws) if draw.forced is None]).long(), logits.device)
    history.newest[slots[rows]] = tokens[rows]
    history.counts[slots[rows], tokens[rows]] += 2
    logprobs = logits.log_softmax(1)
    top = logprobs.topk(max(draw.sampling.top_logprobs for draw in draws))
    shown = torch.cat((torch.where(logits.isfinite().all(1), tokens, NOT_FINITE)[:, None], top.indices), 1)
    chances = torch.cat((logprobs.gather(1, tokens[:, None]), top.values), 1)
    return torch.stack((shown.to(chances.dtype), chances), 2).flatten(1)
