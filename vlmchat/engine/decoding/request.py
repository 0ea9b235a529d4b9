"""A request as the worker is given it, and what comes back."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from torch import Tensor

from vlmchat.core.messages import PixelSource
from vlmchat.core.plan import Plan
from vlmchat.core.sampling import Sampling
from vlmchat.engine.cache.kv_cache import pages_for
from vlmchat.engine.cache.sequence import Sequence
from vlmchat.engine.decoding.runner import Runner
from vlmchat.engine.decoding.sampling import Drawn
from vlmchat.structured.matcher import Matcher


class Priority(IntEnum):
    CHAT = 0
    BACKGROUND = 1
    IDLE = 2  # runs only when there is nothing else


@dataclass(frozen=True)
class End:
    result: Any  # a reply's finish reason, or a probe's value
    stop_token: Drawn | None = None


@dataclass(eq=False)
class EngineRequest:
    """`events` gets each `Drawn` token, then an `End` or an exception. With a `probe`, that runs instead of a reply."""

    plan: Plan
    pixels: PixelSource
    sampling: Sampling
    priority: Priority
    probe: Callable[[Runner, Sequence, Tensor], Any] | None = None
    matcher: Matcher | None = None  # follows `sampling.constraint`
    cancelled: bool = False
    cached_tokens: int = 0
    events: queue.SimpleQueue[Drawn | End | Exception] = field(default_factory=queue.SimpleQueue)
    ended: threading.Event = field(default_factory=threading.Event)  # the last event is in `events`

    def end(self, last: End | Exception) -> None:
        self.events.put(last)
        self.ended.set()

    @property
    def pages(self) -> int:
        return pages_for(self.plan.prompt_tokens + self.sampling.max_tokens)
