"""The one worker that owns the model. Requests join and leave its decode batch between steps."""

from __future__ import annotations

import queue
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import isgenerator
from typing import Any

import torch
from torch import Tensor

from vlmchat.core.errors import GenerationError, OutOfMemoryError
from vlmchat.engine.cache.sequence import Sequence
from vlmchat.engine.decoding.drafting import DRAFT_ROWS, Drafter, MtpRecord
from vlmchat.engine.decoding.outlines import Outlines
from vlmchat.engine.decoding.request import End, EngineRequest, Priority
from vlmchat.engine.decoding.runner import ChunkSize, Runner, SampledTokens
from vlmchat.engine.decoding.running import Running, Step, draft_rows, plan_step
from vlmchat.engine.decoding.sampling import NOT_FINITE, Draw, Drawn
from vlmchat.engine.failures import explain, not_finite

_MAX_BACKGROUND_WAIT_S = 10.0  # background work runs at least this often, however busy the chats are
Sampled = tuple[list[Running], SampledTokens]


@dataclass(frozen=True)
class Limits:
    slots: int  # requests at once
    pages: int  # KV pages that memory allows, in use and cached together
    cached_pages: int
    large_chunk: ChunkSize
    small_chunk: ChunkSize  # used while another chat is running or may arrive, so that it waits less
    state_pages: int = 0  # what a request's recurrent state and its copies take, in pages' worth
    speculation: bool = True


class Scheduler:
    def __init__(
        self, start: Callable[[], tuple[Runner, Limits]], stop_ids: frozenset[int], outlines: Outlines
    ) -> None:
        """`start` runs on the worker, so that what it warms up belongs to that thread."""
        self._stop_ids, self._outlines = stop_ids, outlines
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._waiting: list[EngineRequest] = []
        self._running: list[Running] = []
        self._in_flight: Sampled | None = None
        self._background_waiting_since: float | None = None  # when background work began to wait for chats
        self._open = True
        self._thread = threading.Thread(target=self._work, name="vlmchat-engine", daemon=True)
        self._thread.start()
        try:
            self.runner, self.limits = self.call(start)
        except BaseException:
            self.close()
            raise

    def submit(self, request: EngineRequest) -> None:
        self._inbox.put(lambda: self._accept(request))

    def call(self, function: Callable[[], Any]) -> Any:
        """Run a function on the worker, between steps."""
        result: Future[Any] = Future()

        def run() -> None:
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

        self._inbox.put(run)
        return result.result()

    def wait_until_idle(self) -> None:
        while self.call(lambda: self._waiting or self._running):
            time.sleep(0.005)

    def close(self) -> None:
        self._open = False
        self._inbox.put(lambda: None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _work(self) -> None:
        busy = False
        with torch.inference_mode():
            while self._open:
                if busy and self._inbox.empty():
                    with self._failing_on_error(self._running):
                        busy = self._iterate()
                else:
                    self._inbox.get()()
                    busy = bool(self._waiting or self._running)
        for request in self._waiting + [running.request for running in self._running]:
            request.end(GenerationError("The model was unloaded during this reply. Send the message again."))
        self._waiting, self._running, self._in_flight = [], [], None

    def _iterate(self) -> bool:
        """One unit of prefill and one decode step. False if there was nothing to do."""
        self._waiting = [request for request in self._waiting if not request.cancelled]
        for running in [running for running in self._running if running.request.cancelled]:
            self._finish(running, "cancelled")
        self._admit()
        prefilled = self._prefill()
        return self._decode() or prefilled

    def _accept(self, request: EngineRequest) -> None:
        """Queue a request. A running read-ahead pauses, and resumes later unless a newer one replaces it."""
        for running in [running for running in self._running if running.request.priority == Priority.IDLE]:
            self._release(running)
            self._waiting.append(running.request)
        if request.priority == Priority.IDLE:
            self._waiting = [other for other in self._waiting if other.priority != Priority.IDLE]
        self._waiting = sorted([*self._waiting, request], key=lambda other: other.priority)

    def _admit(self) -> None:
        while self._waiting and (not self._running or self._has_room(self._waiting[0])):
            request = self._waiting.pop(0)
            slot = min(set(range(self.limits.slots)) - {running.slot for running in self._running})
            running = Running(request, slot, Sequence.of(request.plan), random.Random(request.sampling.seed))
            running.sequence.free = not (request.matcher or request.probe)
            if self.limits.speculation and (costs := self.runner.path.costs).row < 1:
                batch = request.priority == Priority.BACKGROUND
                earlier = self.runner.earlier_rows.of(running.sequence.owner) if batch else ""
                running.drafter = Drafter(earlier, running.sequence.prompt, costs, self._outlines)
                running.mtp = MtpRecord() if self.runner.mtp else None
            running.prefill = self._start_prefill(running)
            self._running.append(running)

    def _has_room(self, request: EngineRequest) -> bool:
        """Memory for the whole reply is set aside up front. A batch leaves a slot and half the pages for chats."""
        pages = request.pages + self.limits.state_pages + self._reserved_pages()
        if request.priority == Priority.CHAT:
            return len(self._running) < self.limits.slots and pages <= self.limits.pages
        spare = len(self._running) < self.limits.slots - 1 and pages <= self.limits.pages // 2
        return request.priority == Priority.BACKGROUND and spare

    def _reserved_pages(self) -> int:
        return sum(running.request.pages + self.limits.state_pages for running in self._running)

    def _start_prefill(self, running: Running) -> Iterator[Future[Any] | None]:
        request, sequence = running.request, running.sequence
        copy_at = self.runner.resume(sequence, request.plan)
        if not sequence.generated:
            request.cached_tokens = sequence.length
        sequence.mtp.listen(self._wants_mtp(running))
        self._trim()
        logits = yield from self.runner.prefill(
            sequence, request.plan.images, request.pixels, lambda: self._chunk_size(running), copy_at
        )
        if request.probe:
            self.runner.keep_prompt(sequence, request.priority != Priority.CHAT)
            result = request.probe(self.runner, sequence, logits)
            self._finish(running, (yield from result) if isgenerator(result) else result)  # a long one gives way
            return
        running.prefill = None
        self._deliver([running], self.runner.first_token(sequence, logits, running.draw()))
        if running in self._running:
            self.runner.keep_prompt(sequence, request.priority != Priority.CHAT)

    def _wants_mtp(self, running: Running) -> bool:
        """The head reads a prompt only if it may get to draft: for this reply, or for one that was read ahead for."""
        request = running.request
        replies = request.priority == Priority.IDLE or (not request.probe and request.sampling.max_tokens > 2)
        return running.mtp is not None and replies and len(self._running) + len(self._waiting) <= DRAFT_ROWS // 2

    def _chunk_size(self, running: Running) -> ChunkSize:
        chats = any(other.request.priority == Priority.CHAT and other is not running for other in self._running)
        return (
            self.limits.small_chunk if chats or running.request.priority == Priority.IDLE else self.limits.large_chunk
        )

    def _prefill(self) -> bool:
        """Chats go before batches, and a short prompt before a long one."""
        ready = [r for r in self._running if r.prefill and (r.waits_for is None or r.waits_for.done())]
        background = [running for running in ready if running.request.priority != Priority.CHAT]
        chatting = any(running.request.priority == Priority.CHAT for running in self._running)
        if not chatting or not background:
            self._background_waiting_since = None
        elif (
            self._background_waiting_since
            and time.monotonic() - self._background_waiting_since > _MAX_BACKGROUND_WAIT_S
        ):
            ready, self._background_waiting_since = background, None
        else:
            self._background_waiting_since = self._background_waiting_since or time.monotonic()
            ready = [running for running in ready if running not in background]
        if not ready:
            return False
        running = min(ready, key=lambda r: len(r.sequence.prompt) - r.sequence.length)
        assert running.prefill is not None
        with self._failing_on_error([running]):
            running.waits_for = next(running.prefill, None)
            if running.waits_for:
                running.waits_for.add_done_callback(lambda _: self._inbox.put(lambda: None))
            self.runner.synchronize()  # otherwise the GPU would queue the whole prompt before a Stop is seen
        return True

    def _decode(self) -> bool:
        """The next step is queued before the last one's tokens are read, so that a GPU never waits for Python.

        A grammar's mask depends on the last token, so it is worked out while the step's forward pass runs.
        The host waits only for the tokens of a step that had drafts, and for one that an MTP head will draft from.
        """
        batch = [r for r in self._running if r.prefill is None and r.draws < r.request.sampling.max_tokens]
        batch = [running for running in batch if not self.runner.at_switch(running.sequence)]
        previous, self._in_flight = self._in_flight, None
        if previous and (not batch or self._mtp_may_draft(batch)):
            self._deliver(*previous)
            return True
        if not batch:
            return False
        step = plan_step(batch, self.limits.slots, self.runner)
        logits = self.runner.step(step.rows)
        states = {running: running.sequence.take_back(len(rows)) for running, rows in step.drafts.items()}
        if previous and any(running.request.matcher for running in batch):
            self._deliver(*previous)
            previous = None
        self._in_flight = self._sample(logits, step.certain)
        if previous:
            self._deliver(*previous)
        if step.drafts or not self._in_flight[1].pending:
            previous, self._in_flight = self._in_flight, None
            ahead = self._draw_ahead(step, logits) if step.drafts and previous[1].pending else None
            self._deliver(*previous)
            self._check_drafts(step, logits, states, ahead)
        return True

    def _mtp_may_draft(self, batch: list[Running]) -> bool:
        return any(each.mtp_ready and draft_rows(each, batch, self.limits.slots) > 0 for each in batch)

    def _draw_ahead(self, step: Step, logits: Tensor) -> Sampled | None:
        """Queue the draws after every drafted token as if all were right, so that a GPU is waited for only once."""
        if any(running.request.matcher for running in step.guessed):  # its masks need the head's tokens
            return None
        slots, owners, draws, chosen, forks = iter(self.runner.spare_slots), [], [], [], []
        for running, rows in step.drafts.items():
            drawn: list[int] = []  # the first drafted token has been drawn already, if it is right
            for row, draw in zip(rows, running.later_draws([step.rows[r].token for r in rows], slots), strict=False):
                owners.append(running)
                draws.append(draw)
                chosen.append(row)
                forks.append((running.slot, drawn))
                drawn = drawn if draw.forced is not None else [*drawn, row + 1]
        if any(draw.penalized for draw in draws):
            self.runner.fork_history(forks)
        return (owners, self.runner.sample(self._rows_of(logits, chosen), draws)) if draws else None

    def _check_drafts(
        self, step: Step, logits: Tensor, states: dict[Running, list[Tensor | None]], ahead: Sampled | None
    ) -> None:
        """Where the token just drawn is the drafted one, the logits after it are at hand, and the next is drawn.

        Every token is drawn exactly as it would be without drafts, from the same random numbers.
        """
        waiting: dict[Running, list[tuple[Draw, Drawn]]] = {running: [] for running in step.drafts}
        if ahead:
            for running, draw, token in zip(ahead[0], ahead[1].draws, ahead[1].wait(), strict=True):
                waiting[running].append((draw, token))
        right, forks = list(step.drafts), dict[int, int]()
        for depth in range(max(map(len, step.drafts.values()), default=0)):
            right = [r for r in right if depth < len(step.drafts[r]) and r in self._running and step.check(r, depth)]
            for running in right:
                running.sequence.keep(states[running][depth])
                if ahead:
                    draw, token = waiting[running][depth]
                    forks |= {running.slot: draw.slot} if draw.penalized else {}
                    self._accept_token(running, running.draw(), token)
            if right and not ahead:
                self._deliver(*self._sample(logits, [(running, step.drafts[running][depth]) for running in right]))
        for slot, fork in forks.items():
            self.runner.history.adopt(slot, fork)

    def _sample(self, logits: Tensor, rows: list[tuple[Running, int]]) -> Sampled:
        owners, chosen = [running for running, _ in rows], self._rows_of(logits, [index for _, index in rows])
        return owners, self.runner.sample(chosen, [running.draw() for running in owners])

    def _rows_of(self, logits: Tensor, rows: list[int]) -> Tensor:
        """`rows` ascend."""
        if rows[-1] - rows[0] < len(rows):
            return logits[rows[0] : rows[-1] + 1]
        return logits[self.runner.path.upload(rows)]

    def _deliver(self, owners: list[Running], tokens: SampledTokens) -> None:
        for running, draw, drawn in zip(owners, tokens.draws, tokens.wait(), strict=True):
            if running in self._running:
                self._accept_token(running, draw, drawn)

    def _accept_token(self, running: Running, draw: Draw, drawn: Drawn) -> None:
        if drawn.token == NOT_FINITE:
            self._fail([running], not_finite(self.runner.path.dtype))
            return
        request, sequence = running.request, running.sequence
        sequence.generated.append(drawn.token)
        if drawn.token in self._stop_ids:
            self._finish(running, "stop", drawn)
            return
        request.events.put(drawn)
        if len(sequence.generated) == request.sampling.max_tokens:
            self._finish(running, "length")
            return
        if not running.in_flight and self.runner.at_switch(sequence):
            running.prefill = self._start_prefill(running)
        if request.matcher and draw.forced is None:
            with self._failing_on_error([running]):
                request.matcher.advance(drawn.token)

    def _finish(self, running: Running, result: Any, stop_token: Drawn | None = None) -> None:
        running.request.end(End(result, stop_token))
        self._release(running)

    def _release(self, running: Running) -> None:
        self._running.remove(running)
        sequence, background = running.sequence, running.request.priority == Priority.BACKGROUND
        if sequence.state is not None and sequence.length and not (background or running.request.probe):
            sequence.copies[sequence.length] = sequence.state  # for a reply that is continued, or kept as it is
        self.runner.cache_prefix(sequence, background)
        if background and sequence.generated:
            self.runner.earlier_rows.add(sequence)
        running.drop()
        self._trim()

    def _trim(self) -> None:
        room = self.limits.pages - self._reserved_pages()
        live = (page for running in self._running for page in running.sequence.pages)
        self.runner.prefixes.trim(min(room, self.limits.cached_pages), live)

    @contextmanager
    def _failing_on_error(self, affected: list[Running]) -> Iterator[None]:
        """An error ends the requests that may have caused it, and never the worker."""
        try:
            yield
        except Exception as error:
            self._fail(list(affected), explain(error))

    def _fail(self, failed: list[Running], error: Exception) -> None:
        self._running = [running for running in self._running if running not in failed]
        for running in failed:
            running.drop()
        if isinstance(error, GenerationError):  # the caches may be what is too large, or hold the bad numbers
            self.runner.clear(release=isinstance(error, OutOfMemoryError))
        for running in failed:
            running.request.end(error)
