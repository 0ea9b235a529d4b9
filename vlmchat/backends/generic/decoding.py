"""From logits to tokens and from tokens to text. The choice of token is made here, never by `generate`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import torch
from transformers import RepetitionPenaltyLogitsProcessor, TopKLogitsWarper, TopPLogitsWarper

from vlmchat.core.sampling import Sampling
from vlmchat.engine.failures import not_finite
from vlmchat.structured.masks import unpack
from vlmchat.structured.matcher import Matcher

TokenPicker = Callable[[torch.Tensor], int | None]
"""Given float32 logits [vocabulary] on the CPU, the next token, or None to end."""

_SHOWN_MARKER = re.compile(r'think|channel|box|ref\b|ref_|tool_call|<\|"\|>')


class _Ended(Exception):
    pass


def run(model: Any, inputs: dict[str, Any], max_tokens: int, step: TokenPicker) -> None:
    """Drive `generate`, which knows each architecture's cache and positions, with the tokens that `step` picks."""

    def force(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        logits = scores[0].float().cpu()
        if not logits.max().isfinite():  # a model may rule tokens out with -inf; a NaN anywhere is the maximum
            raise not_finite(model.dtype)
        token = step(logits)
        if token is None:
            raise _Ended
        forced = torch.zeros_like(scores)
        forced[0, token] = 1
        return forced

    def placed(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(model.device, model.dtype if value.is_floating_point() else value.dtype)

    with suppress(_Ended):
        inputs = {name: placed(value) for name, value in inputs.items()}
        model.generate(**inputs, max_new_tokens=max_tokens, logits_processor=[force])


class Sampler:
    """One request's random state, penalties and grammar."""

    def __init__(self, sampling: Sampling, prompt_ids: Iterable[int], matcher: Matcher | None = None) -> None:
        self._sampling, self._matcher = sampling, matcher
        self._drawn: int | None = None  # the last token, if the matcher has yet to see it
        self._seen = set(prompt_ids)
        self._reply: list[int] = []
        self._random = torch.Generator()
        if sampling.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed(sampling.seed)

    def pick(self, logits: torch.Tensor) -> int:
        matcher = self._matcher
        if matcher is None:
            return self._draw(logits)
        if self._drawn is not None:
            matcher.advance(self._drawn)
        if matcher.forced:
            self._drawn = None
            return matcher.forced.popleft()
        self._drawn = self._draw(logits.masked_fill(~torch.from_numpy(unpack(matcher.mask, len(logits))), -torch.inf))
        return self._drawn

    def _draw(self, logits: torch.Tensor) -> int:
        sampling, scores = self._sampling, logits[None].double()
        if sampling.repetition_penalty != 1:
            seen = torch.tensor([[token for token in self._seen if token < len(logits)]], dtype=torch.long)
            scores = RepetitionPenaltyLogitsProcessor(float(sampling.repetition_penalty))(seen, scores)
        if sampling.presence_penalty or sampling.frequency_penalty:
            counts = torch.bincount(torch.tensor(self._reply, dtype=torch.long), minlength=len(logits))
            scores = scores - sampling.frequency_penalty * counts - sampling.presence_penalty * (counts > 0)
        if sampling.temperature == 0:
            token = int(scores.argmax())
        else:
            scores = (scores - scores.max()) / sampling.temperature
            if sampling.top_k:
                scores = TopKLogitsWarper(sampling.top_k)(None, scores)
            if sampling.top_p < 1:
                scores = TopPLogitsWarper(sampling.top_p)(None, scores)
            token = int(torch.multinomial(scores.softmax(-1), 1, generator=self._random))
        self._seen.add(token)
        self._reply.append(token)
        return token


def hidden_ids(tokenizer: Any) -> set[int]:
    added = tokenizer.added_tokens_decoder
    return {id_ for id_, token in added.items() if token.special and not _SHOWN_MARKER.search(token.content)}


class TextStream:
    """Decodes a token at a time, never giving part of a character. Control tokens are hidden, bar think and box."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._hidden = hidden_ids(tokenizer)
        self._vocabulary = len(tokenizer)
        # Some text is always decoded first, because a tokenizer may drop a leading space.
        self._shown = tokenizer.encode("a", add_special_tokens=False)
        self._pending: list[int] = []

    def push(self, token: int) -> str:
        if token in self._hidden or token >= self._vocabulary:
            return ""
        self._pending.append(token)
        text = self._unshown()
        if not text or text.endswith("\ufffd"):
            return ""
        self._shown, self._pending = self._pending, []
        return text

    def _unshown(self) -> str:
        before, after = (
            self._tokenizer.decode(ids, clean_up_tokenization_spaces=False)
            for ids in (self._shown, self._shown + self._pending)
        )
        return after[len(before) :]
