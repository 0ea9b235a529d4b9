"""What a model reports while it loads and while it replies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from vlmchat.core.notices import Notice
from vlmchat.core.tools import ToolCall

FinishReason = Literal["stop", "length", "loop", "cancelled"]


class TokenLogprob(NamedTuple):
    """A token with the model's own log-probability of it, before any mask, penalty or temperature."""

    text: str  # a control token's name; U+FFFD stands for part of a character
    utf8: bytes  # what it adds to the reply: nothing, for a control token that is not shown
    logprob: float
    top: Sequence[TokenLogprob] = ()  # the likeliest tokens in its place, best first; it may be among them

    @property
    def probability(self) -> float:
        return math.exp(self.logprob)


@dataclass(frozen=True)
class Delta:
    """The next piece of a reply. `text` never holds part of a character, and may be empty."""

    text: str
    token_ids: tuple[int, ...] = ()
    thinking: str = ""  # the next piece of what the model thinks before it answers
    logprobs: tuple[TokenLogprob, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Done:
    """A finished reply. For a continued reply, the text and counts cover the new part only."""

    text: str
    finish_reason: FinishReason
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    first_token_s: float
    tokens_per_s: float
    token_ids: tuple[int, ...] = field(default=(), repr=False)  # empty where they do not spell the reply
    notices: tuple[Notice, ...] = ()
    thinking: str = ""  # what the model thought before it answered; never part of `text`
    logprobs: tuple[TokenLogprob, ...] = field(default=(), repr=False)  # of the answer; empty if a server gives none
    stop_token: TokenLogprob | None = field(default=None, repr=False)  # the token with which the model ended it
    data: Any = None  # under a schema, the answer's value; None unless `finish_reason` is "stop"
    confidence: dict[str, float] = field(default_factory=dict, hash=False)  # of each value in `data`, by JSON Pointer
    tool_calls: tuple[ToolCall, ...] = field(default=(), repr=False)  # only a request to the API offers tools


@dataclass(frozen=True)
class Progress:
    """How far a model is from answering."""

    stage: Literal["idle", "downloading", "loading", "ready", "failed"]
    detail: str = ""
    fraction: float | None = None


@dataclass(frozen=True)
class Sight:
    """The result of the sight check."""

    ok: bool
    detail: str


OnProgress = Callable[[Progress], None]
