"""A request as the worker is given it, and what comes back."""

from __future__ import annotations

import queue
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from torch import Tensor

from vlmchat.engine.kv_cache import pages_for
from vlmchat.engine.runner import Runner
from vlmchat.engine.sequence import Sequence
from vlmchat.types import PixelSource, Plan, Sampling


class Priority(IntEnum):
    CHAT = 0
    BACKGROUND = 1
    IDLE = 2  # runs only when there is nothing else


@dataclass(frozen=True)
class End:
    result: Any  # a reply's finish reason, or a probe's value


@dataclass(eq=False)
class Job:
    """`events` gets each token id, then an `End` or an exception. With a `probe`, that runs instead of a reply."""

    plan: Plan
    pixels: PixelSource
    sampling: Sampling
    priority: Priority
    probe: Callable[[Runner, Sequence, Tensor], Any] | None = None
    cancelled: bool = False
    cached_tokens: int = 0
    events: queue.SimpleQueue[int | End | Exception] = field(default_factory=queue.SimpleQueue)

    @property
    def pages(self) -> int:
        return pages_for(self.plan.prompt_tokens + self.sampling.max_tokens)
