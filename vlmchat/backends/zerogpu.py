"""A backend whose requests run in ZeroGPU's forked worker. The meter and every refusal stay in this process.

The worker sees this process as it was at the fork, and nothing that it changes comes back. So a call takes all it
needs as plain data, errors return as data, and a cache that survives in a reused worker is only a bonus.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from vlmchat.backends.base import Backend, Headroom, Request, Usage
from vlmchat.core.errors import GenerationError, VlmchatError
from vlmchat.core.events import Delta, OnProgress
from vlmchat.core.plan import Plan
from vlmchat.core.sampling import Sampling

if TYPE_CHECKING:
    from PIL.Image import Image

# A call reserves GPU time, and 1.5 times that must fit the visitor's quota: 120 s a day for an anonymous visitor.
_START_SECONDS = 35  # moving the weights, and compiling and trying the kernels in a new worker
_MAX_SECONDS = 75
_PROMPT_RATE = 4000  # tokens a second, both cautious
_REPLY_RATE = 80
_CANCEL_CHECK_SECONDS = 0.05


@dataclass(frozen=True)
class _Call:
    plan: Plan
    sampling: Sampling
    images: dict[str, Image]
    choices: tuple[str, ...] | None  # None asks for a reply


def charge_to(request: Any) -> None:
    """GPU time used in this context goes on the quota of whoever sent this request."""
    from spaces.utils import gradio_request_var

    gradio_request_var().set(request)


class ZeroGpuBackend(Backend):
    """Create and load it in the main thread, before the page is launched: that is when `spaces` takes the weights."""

    concurrency = 4  # each call gets a worker of its own

    def __init__(self, open_inner: Callable[[], Backend]) -> None:
        import spaces  # before anything touches CUDA

        self._inner = inner = open_inner()
        self.name, self.prompter, self.context = inner.name, inner.prompter, inner.context
        self.unsupported, self.notes, self.stop_ids = inner.unsupported, inner.notes, inner.stop_ids
        self._on_gpu = spaces.GPU(duration=_seconds)(self._work)

    def load(self, on_progress: OnProgress) -> None:
        self._inner.load(on_progress)
        self.notes = self._inner.notes

    def generate(self, request: Request) -> Generator[Delta | Usage, None, None]:
        yield from self._call(request, None)
        if request.cancel.is_set():
            yield Usage(finish_reason="cancelled")

    def score(self, request: Request, choices: Sequence[str]) -> list[float]:
        return list(self._call(request, tuple(choices))) or [0.0] * len(choices)

    def memory(self, tokens: int) -> Headroom | None:
        return self._inner.memory(tokens)

    def describe(self) -> dict[str, str]:
        return self._inner.describe() | {"hosting": "ZeroGPU"}

    def close(self) -> None:
        self._inner.close()

    def _call(self, request: Request, choices: tuple[str, ...] | None) -> Iterator[Any]:
        """Waiting for the worker cannot be interrupted, so a thread waits, and Stop is noticed here."""
        if request.cancel.is_set():
            return
        images = {image.ref.digest: request.pixels(image.ref.digest) for image in request.plan.images}
        call = _Call(request.plan, request.sampling, images, choices)
        results: SimpleQueue[Any] = SimpleQueue()
        abandoned = threading.Event()
        threading.Thread(target=copy_context().run, args=(self._relay, call, results, abandoned), daemon=True).start()
        try:
            while not request.cancel.is_set():
                try:
                    result = results.get(timeout=_CANCEL_CHECK_SECONDS)
                except Empty:
                    continue
                if result is None:
                    return
                if isinstance(result, VlmchatError):
                    raise result
                yield result
        finally:
            abandoned.set()

    def _relay(self, call: _Call, results: SimpleQueue[Any], abandoned: threading.Event) -> None:
        try:
            with closing(self._on_gpu(call)) as events:  # closing stops the worker at its next token
                for event in events:
                    if abandoned.is_set():
                        break
                    results.put(event)
        except Exception as error:  # no quota left, no GPU free, or the time asked for ran out
            results.put(GenerationError(f"ZeroGPU could not run this: {getattr(error, 'message', error)}"))
        results.put(None)

    def _work(self, call: _Call) -> Generator[Any, None, None]:
        """Runs in the worker. `spaces` would reduce an exception to its class's name, so it is yielded."""
        request = Request(call.plan, call.sampling, call.images.__getitem__)
        try:
            if call.choices is None:
                yield from self._inner.generate(request)
            else:
                yield from self._inner.score(request, call.choices)
        except VlmchatError as error:
            yield error
        except Exception as error:
            yield GenerationError(f"The model failed: {type(error).__name__}: {error}")


def _seconds(call: _Call) -> int:
    reply = call.sampling.max_tokens if call.choices is None else 0
    return min(_MAX_SECONDS, round(_START_SECONDS + call.plan.prompt_tokens / _PROMPT_RATE + reply / _REPLY_RATE))
