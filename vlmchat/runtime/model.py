"""One model, shared by every conversation. It owns all state of loading, and is the only caller of its backend."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from vlmchat.backends.base import Backend, Headroom, Request, Usage
from vlmchat.backends.choose import open_backend
from vlmchat.core.budget import Budget
from vlmchat.core.errors import InputError, LoadError, VlmchatError, describe_error
from vlmchat.core.events import Delta, Done, OnProgress, Progress, Sight
from vlmchat.core.messages import Prompt
from vlmchat.core.sampling import Sampling
from vlmchat.core.settings import Settings
from vlmchat.images import start_workers
from vlmchat.models import downloads
from vlmchat.prompting.meter import Meter
from vlmchat.runtime.capabilities import Capabilities
from vlmchat.runtime.reply import stream_reply
from vlmchat.runtime.request import PricedRequest, Pricing
from vlmchat.runtime.tools import CallReader

SightCheck = Callable[["Model", threading.Event], Sight]


class Model:
    """The meter works as soon as this exists. The weights load on `load` or on first use. Thread-safe."""

    def __init__(self, backend: Backend, reason: str = "", settings: Settings = Settings()) -> None:  # noqa: B008 (frozen)
        self.backend, self.settings = backend, settings
        self.name, self.prompter, self.context = backend.name, backend.prompter, backend.context
        self.reason = reason  # why this model was chosen, where the user named none
        self.fallback = backend.fallback  # the model to offer if this one fails to load or to see
        self.progress = Progress("idle")
        self.listeners: list[OnProgress] = []  # hear of every load, whoever starts it
        self.sight_check: SightCheck | None = None  # runs in the background once the weights have loaded
        self.sight: Sight | None = None
        self.closed = threading.Event()
        self._meter = Meter(backend.prompter, backend.context, backend.slow)
        self._loading = threading.Lock()
        self._files = ExitStack()  # keeps them from being removed while the model loads or is loaded

    @classmethod
    def open(cls, settings: Settings) -> Model:
        """Read the model's configuration and tokenizer, but no weights."""
        return cls(*open_backend(settings), settings)

    @property
    def capabilities(self) -> Capabilities:
        backend = self.backend
        unsupported = dict(backend.unsupported)
        if self.prompter.thinks is False:
            unsupported["thinking"] = "This model does not think before it answers."
        return Capabilities(backend.slow, backend.concurrency, unsupported, backend.stop_ids, backend.notes)

    @property
    def price(self) -> Pricing:
        return Pricing(self._meter, self.capabilities)

    def budget(self, prompt: Prompt, max_tokens: int = Sampling.max_tokens) -> Budget:
        """The meter alone, for a prompt that will not be sent."""
        return self._meter.measure(prompt, max_tokens)

    def check_loadable(self) -> None:
        """Before a load, raise `LoadError` if the model is too large for this machine, or its format cannot run."""
        self.backend.check_loadable()

    def load(self) -> None:
        """Return once the model can answer. After a `LoadError`, calling it again tries again."""
        with self._loading:
            if self.progress.stage == "ready":
                return
            try:
                self._report(Progress("loading"))
                start_workers()
                if not self.settings.remote:
                    self._files.enter_context(downloads.claimed(self.name))
                self.backend.load(self._report)
            except Exception as error:
                self._files.close()
                known = isinstance(error, VlmchatError)
                cause = str(error) if known else f"{self.name} failed to load: {type(error).__name__}: {error}"
                self._report(Progress("failed", cause))
                failure = error if known else LoadError(cause)
                if isinstance(failure, LoadError):
                    failure.fallback = self.fallback
                if known:
                    raise
                raise failure from error
            self._report(Progress("ready"))
        if self.sight_check:
            threading.Thread(target=self._check_sight, args=(self.sight_check,), daemon=True).start()

    def stream(
        self, request: PricedRequest, cancel: threading.Event | None = None, *, background: bool = False
    ) -> Generator[Delta | Done, None, None]:
        """A refusal is raised here, before any work. `background` requests give way to chat turns."""
        admitted = self._admit(request, cancel, background)
        calls = CallReader(self.prompter, request.budget.prompt.tools)
        return stream_reply(self.backend.generate(admitted), admitted, request.budget.notices, calls)

    def answer(
        self, request: PricedRequest, cancel: threading.Event | None = None, *, background: bool = False
    ) -> Done:
        *_, done = self.stream(request, cancel, background=background)
        assert isinstance(done, Done)
        return done

    def score(
        self,
        request: PricedRequest,
        choices: Sequence[str],
        cancel: threading.Event | None = None,
        *,
        background: bool = False,
    ) -> list[float]:
        """The probability that the reply is each choice. What is missing from 1 went to other replies."""
        self.capabilities.require("choices")
        if request.sampling.thinking:
            raise InputError("Choices are read from the start of a reply, so the model cannot think. Turn it off.")
        if request.sampling.thinking is None and self.prompter.thinks is not False:
            request = self.price.conversation(
                request.budget.prompt, replace(request.sampling, thinking=False), request.pixels
            )
        return self.backend.score(self._admit(request, cancel, background), choices)

    def count_prompt(self, request: PricedRequest) -> int | None:
        """Run the request, and give the backend's own count of its prompt, if it has one."""
        with closing(self.backend.generate(self._admit(request, None, False))) as events:
            counts = [event.prompt_tokens for event in events if isinstance(event, Usage) and event.prompt_tokens]
        return counts[-1] if counts else None

    def read_ahead(self, request: PricedRequest) -> bool:
        """Let an idle model start on a draft's images. False if it cannot yet."""
        if possible := self.progress.stage == "ready" and request.budget.fits:
            self.backend.read_ahead(request.budget.plan, request.pixels)
        return possible

    def memory(self, tokens: int) -> Headroom | None:
        return self.backend.memory(tokens)

    def describe(self) -> dict[str, str]:
        return self.backend.describe()

    def check_kernels(self) -> float | None:
        return self.backend.check_kernels()

    def close(self) -> None:
        """Free the weights for good. A load that is under way ends at its next report of progress."""
        self.closed.set()
        with self._loading:
            self.progress = Progress("idle")
            self.backend.close()
            self._files.close()

    def _admit(self, request: PricedRequest, cancel: threading.Event | None, background: bool) -> Request:
        request.check(self.capabilities)
        self.load()
        return Request(request.budget.plan, request.sampling, request.pixels, cancel or threading.Event(), background)

    def _report(self, progress: Progress) -> None:
        if not self.closed.is_set():
            self.progress = progress
            for listener in self.listeners:
                listener(progress)
        elif progress.stage != "failed":
            raise LoadError(f"{self.name} was unloaded. Send the message again.")

    def _check_sight(self, check: SightCheck) -> None:
        try:
            self.sight = check(self, self.closed)
        except Exception as error:
            self.sight = Sight(False, describe_error(error))
