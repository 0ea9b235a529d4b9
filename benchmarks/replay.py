"""A small model's real replies, given again by a full-size decoder with random weights.

How often a draft is right then comes from real weights, and what a pass costs from the full size.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from benchmarks.workload import Bench
from vlmchat.core.plan import ImageLayout
from vlmchat.engine.cache.features import FeatureCache
from vlmchat.engine.cache.kv_cache import Span
from vlmchat.engine.decoding.drafting import DRAFT_ROWS
from vlmchat.engine.decoding.runner import Runner
from vlmchat.engine.decoding.sampling import Draw, History
from vlmchat.engine.vision import Tower
from vlmchat.runtime.request import PricedRequest

_CERTAIN = 1e4  # a logit


class Replay:
    """Puts `large`'s decoder behind `small`'s tokenizer, grammars and scheduler. Its vocabulary must be no smaller."""

    def __init__(self, small: Bench, large: Bench) -> None:
        engine, self._path = small.backend.engine, large.backend.engine.scheduler().runner.path
        scheduler, self._stop = engine.scheduler(), min(small.backend.stop_ids)
        features = FeatureCache(engine.family.preprocess, cast(Tower, self), 4 * engine.context)
        scheduler.runner = scheduler.call(lambda: Runner(self._path, features, engine.slots, 0))
        self._forward, self._path.forward = self._path.forward, self.forward
        self._sample, self._path.sample = self._path.sample, self.sample

    def expect(self, request: PricedRequest, reply: Sequence[int]) -> None:
        """Make this the next reply."""
        tokens = [0] * request.budget.prompt_tokens + [*reply] + [self._stop] * 4 * DRAFT_ROWS
        self._tokens = self._path.upload(tokens)[:, None]

    def forward(self, hidden: Tensor, spans: Sequence[Span], deep: Sequence[Tensor] = ()) -> Tensor:
        tokens = self._tokens[spans[0].end : spans[-1].end + 1]
        return self._forward(hidden, spans, deep).scatter_(1, tokens, _CERTAIN)

    def sample(self, logits: Tensor, draws: Sequence[Draw], history: History) -> Tensor:
        """A grammar's masks are widened to the larger vocabulary."""
        words = -(-logits.shape[1] // 32)
        draws = [draw if draw.mask is None else replace(draw, mask=np.resize(draw.mask, words)) for draw in draws]
        return self._sample(logits, draws, history)

    def encode(self, _: Any, layout: ImageLayout, batch: int) -> Iterator[Tensor]:
        """In place of a tower."""
        yield torch.ones(1, layout.image_tokens, self._path.decoder.spec.hidden).to(self._path.device, self._path.dtype)
