"""Our own engine, in this process. torch is imported only when the weights load."""

from __future__ import annotations

import queue
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from vlmchat.backends.base import Backend, Headroom, Request, Usage
from vlmchat.backends.spellings import Endings, choice_probabilities
from vlmchat.core.errors import GenerationError, InputError, LoadError
from vlmchat.core.events import Delta, OnProgress
from vlmchat.core.messages import PixelSource
from vlmchat.core.plan import Plan
from vlmchat.core.sampling import Sampling
from vlmchat.core.settings import Settings
from vlmchat.models import hardware, memory
from vlmchat.models.checkpoint import Checkpoint
from vlmchat.models.families.base import Family
from vlmchat.models.hardware import Machine
from vlmchat.models.memory import Estimate
from vlmchat.models.quantization import read_scheme
from vlmchat.structured.matcher import Vocabulary

if TYPE_CHECKING:
    from torch import Tensor

    from vlmchat.engine.decoding.request import EngineRequest
    from vlmchat.engine.engine import Engine

_POLL_S = 0.05  # how soon a Stop is seen while the worker is busy with something long
# Each thread that wakes takes Python's lock from the worker. So a quick reply is read a few tokens at a time.
_GATHER_S = 0.02


class LocalBackend(Backend):
    prompter: Family

    def __init__(self, checkpoint: Checkpoint, family: Family, machine: Machine, settings: Settings) -> None:
        self.name, self.prompter, self.slow = checkpoint.name, family, machine.kind == "cpu"
        self.context, self.stop_ids = settings.context or family.context, family.stop_ids
        self._checkpoint, self._machine, self._settings = checkpoint, machine, settings
        tokenizer = family.tokenizer
        self._vocabulary = Vocabulary(
            family.decoder.vocab, tokenizer.spell, tokenizer.encode, tokenizer.controls, family.stop_ids
        )
        self._loaded: Engine | None = None
        self._shut_down: Callable[[], Any] = lambda: None
        if self.context > family.decoder.max_positions:
            raise InputError(
                f"{self.name} has positions for {family.decoder.max_positions:,} tokens. Lower the context."
            )
        with suppress(LoadError):  # `check_loadable` says so; the meter works even for a model that is too large
            self.context = memory.check(checkpoint, family, machine, settings, self.context)
        if not settings.context and self.context < family.context:
            self.context = 1 << (self.context.bit_length() - 1)  # round, so that it does not follow every free megabyte
            self.notes = (f"The context is {self.context:,} tokens, as memory does not allow {family.context:,}.",)
        elif self.context > family.context:
            self.notes = (f"The model was trained on {family.context:,} tokens. Past that, its answers get worse.",)

    def check_weights(self) -> None:
        self._checkpoint.check_weights()
        if read_scheme(self._checkpoint.quantization) and self._settings.quantize:
            raise LoadError(f"{self.name} is already 4-bit. Leave out --quantize.")
        if headers := self._checkpoint.headers:
            from vlmchat.engine.loading.model import check_headers

            check_headers(self.prompter, headers)

    def check_loadable(self) -> None:
        read_scheme(self._checkpoint.quantization)
        memory.check(self._checkpoint, self.prompter, self._machine_now(), self._settings, self.context)

    def load(self, on_progress: OnProgress) -> None:
        from vlmchat.engine.engine import METAL_FAILED, Engine
        from vlmchat.engine.kernels import cpu
        from vlmchat.engine.placement import place

        where = place(self._machine, self._settings)
        self.check_loadable()
        self.check_weights()
        folder = self._checkpoint.download(on_progress)
        room = memory.has_room_for_mtp(
            self._checkpoint, self.prompter, self._machine_now(), self._settings, self.context
        )
        where, working = replace(where, room_for_mtp=room), self._estimate(self.context).working
        self._loaded = engine = Engine(self.prompter, folder, where, self.context, working, on_progress)
        self._shut_down = weakref.finalize(self, engine.close)
        self.concurrency = engine.slots
        denied = engine.why_plain and self._machine.kind == "cuda" and self._settings.kernels != "plain"
        if denied or engine.why_plain == METAL_FAILED:
            self.notes += (f"Replies will be slower on the plain PyTorch path: {engine.why_plain}.",)
        elif where.cpu_kernels and cpu.why_missing() not in ("", cpu.UNSUITED):
            self.notes += (f"Replies will be several times slower, because {cpu.why_missing()}.",)

    def generate(self, request: Request) -> Generator[Delta | Usage, None, None]:
        from vlmchat.engine.decoding.sampling import Drawn

        plan = request.plan
        text = self.prompter.tokenizer.stream(plan.token_ids if plan.prompt.continues else ())
        submitted, reply = self._submit(request), []
        try:
            event = self._next_event(submitted, request)
            yield Usage(prompt_tokens=len(plan.token_ids), cached_tokens=submitted.cached_tokens)
            while isinstance(event, Drawn):
                reply.append(event.token)
                yield Delta(text.push(event.token), (event.token,), logprobs=(self._vocabulary.logprob(*event),))
                if submitted.events.empty():
                    submitted.ended.wait(_GATHER_S)
                event = self._next_event(submitted, request)
            lasts = event and not (request.background or self._machine.zero_gpu)
            if lasts and (history := self.prompter.as_history(plan, reply)):
                self.engine.read_when_idle(history, request.pixels)
            stop_token = event and event.stop_token and self._vocabulary.logprob(*event.stop_token)
            yield Usage(finish_reason=event.result if event else "cancelled", stop_token=stop_token)
        finally:
            submitted.cancelled = True

    def score(self, request: Request, choices: Sequence[str]) -> list[float]:
        from vlmchat.engine.decoding import probes

        encode, endings = self.prompter.tokenizer.encode, self._endings
        weights = self._probe(request, lambda *at: choice_probabilities(choices, encode, endings, probes.follower(*at)))
        return weights or [0.0] * len(choices)

    def read_ahead(self, plan: Plan, pixels: PixelSource) -> None:
        if self._loaded and plan.images and not self._machine.zero_gpu:
            self._loaded.read_ahead(plan, pixels)

    def memory(self, tokens: int) -> Headroom | None:
        estimate = self._estimate(tokens)
        if self._loaded and not self._machine.zero_gpu:
            return Headroom(estimate.cache + estimate.working, self._loaded.spare_bytes())
        return Headroom(estimate.cache + estimate.working, max(0, self._machine.free_memory - estimate.weights))

    def describe(self) -> dict[str, str]:
        facts = {"backend": f"native ({self.prompter.key})", "device": self._machine.name}
        return facts | self._loaded.describe() if self._loaded else facts

    def close(self) -> None:
        self._loaded = None
        self._shut_down()

    def logits(self, plan: Plan, pixels: PixelSource) -> Tensor:
        """The float32 logits after the plan's last token, computed through the caches as a reply's would be."""
        from vlmchat.engine.decoding import probes

        return self._probe(Request(plan, Sampling(max_tokens=1), pixels), probes.logits)

    def check_kernels(self) -> float | None:
        """The relative error of the tuned or compiled path's logits against the plain path's, if either runs."""
        from vlmchat.engine.decoding import probes
        from vlmchat.engine.decoding.plain import PlainPath

        scheduler = self.engine.scheduler()
        if type(scheduler.runner.path) is PlainPath:
            return None
        return scheduler.call(lambda: probes.error_against_plain(scheduler.runner.path))

    def clear_caches(self) -> None:
        """Forget every prefix and image feature."""
        scheduler = self.engine.scheduler()
        scheduler.call(scheduler.runner.clear)

    @property
    def engine(self) -> Engine:
        if self._loaded is None:
            raise GenerationError(f"{self.name} was unloaded. Send the message again.")
        return self._loaded

    @cached_property
    def _endings(self) -> Endings:
        spell, tokens = self.prompter.tokenizer.spell, range(self.prompter.decoder.vocab)
        return Endings.of((spell(token).decode(errors="replace") for token in tokens), self.stop_ids)

    def _estimate(self, tokens: int) -> Estimate:
        mtp = self._loaded is not None and self._loaded.has_mtp
        return memory.estimate(self._checkpoint, self.prompter, self._machine, self._settings, tokens, mtp=mtp)

    def _machine_now(self) -> Machine:
        return self._machine if self._machine.zero_gpu else hardware.detect(self._machine.kind)

    def _submit(self, request: Request, probe: Callable[..., Any] | None = None) -> EngineRequest:
        from vlmchat.engine.decoding.request import EngineRequest, Priority

        priority = Priority.BACKGROUND if request.background else Priority.CHAT
        matcher = None if probe else self._vocabulary.matcher(request.sampling, request.plan)
        submitted = EngineRequest(request.plan, request.pixels, request.sampling, priority, probe, matcher)
        self.engine.scheduler().submit(submitted)
        return submitted

    def _probe(self, request: Request, probe: Callable[..., Any]) -> Any:
        submitted = self._submit(request, probe)
        try:
            end = self._next_event(submitted, request)
            return end and end.result
        finally:
            submitted.cancelled = True

    def _next_event(self, submitted: EngineRequest, request: Request) -> Any:
        """A `Drawn` token or the request's `End`, or None once the request is cancelled."""
        while not request.cancel.is_set():
            try:
                event = submitted.events.get(timeout=_POLL_S)
            except queue.Empty:
                self.engine  # noqa: B018 (raises if the model was unloaded)
                continue
            if isinstance(event, Exception):
                raise event
            return event
        return None
