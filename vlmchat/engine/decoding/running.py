"""A request that the worker has admitted, and its rows in a decode step."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, cast

from torch import Tensor

from vlmchat.engine.cache.sequence import Sequence
from vlmchat.engine.decoding.drafting import DRAFT_ROWS, Drafter, MtpRecord, worth_asking
from vlmchat.engine.decoding.request import EngineRequest
from vlmchat.engine.decoding.runner import Row, Runner
from vlmchat.engine.decoding.sampling import Draw
from vlmchat.models.memory import STATES_A_REQUEST


@dataclass(eq=False)
class Running:
    request: EngineRequest
    slot: int
    sequence: Sequence
    random: random.Random
    drafter: Drafter | None = None
    mtp: MtpRecord | None = None
    prefill: Iterator[Future[Any] | None] | None = None  # None while decoding
    waits_for: Future[Any] | None = None
    draws: int = 0  # tokens whose sampling was queued: up to one step's more than have reached the host
    last_forced: int | None = None  # the newest of those, if the grammar forced it
    uniforms: deque[float] = field(default_factory=deque)  # the next draws' random numbers, where taken in advance

    @property
    def mtp_ready(self) -> bool:
        """Whether the head could draft once the newest token has reached the host."""
        return self.sequence.length - 1 in self.sequence.mtp.unread

    @property
    def in_flight(self) -> int:
        """How many drawn tokens have not reached the host."""
        return self.draws - len(self.sequence.generated)

    @property
    def newest(self) -> int | None:
        """The last token drawn, if the host knows it."""
        return self.last_forced if self.in_flight else self.sequence.generated[-1]

    def draft(self, most: int, streams: int, after: Iterable[int] = ()) -> list[int]:
        """A guess at what follows the tokens drawn so far, and then `after`."""
        if self.drafter is None or most < 1:
            return []
        return self.drafter.draft(self.sequence.generated, most, streams, after, self.in_flight)

    def drop(self) -> None:
        """Let go of what is on the device."""
        self.prefill = None
        self.sequence.release()

    def draw(self) -> Draw:
        """How the next token is chosen. Under a grammar, the last drawn token must have been delivered."""
        self.draws += 1
        sampling, matcher = self.request.sampling, self.request.matcher
        self.last_forced = matcher.forced.popleft() if matcher and matcher.forced else None
        if self.last_forced is not None:
            return Draw(self.slot, sampling, 0.0, forced=self.last_forced)
        uniform = self.uniforms.popleft() if self.uniforms else self.random.random()
        return Draw(self.slot, sampling, uniform, matcher.mask if matcher else None)

    def later_draws(self, draft: list[int | Tensor | None], slots: Iterator[int]) -> list[Draw]:
        """What `draw` will give after each drafted token if it is right, but in spare slots.

        They end where the grammar rules a token out. Under a grammar, the draft must be on the host.
        """
        sampling, matcher = self.request.sampling, self.request.matcher and self.request.matcher.fork()
        draws, forced, skipped = [], self.last_forced, 0
        for token in draft:
            if matcher and not (matcher.try_advance(cast(int, token)) if forced is None else token == forced):
                break
            forced = matcher.forced.popleft() if matcher and matcher.forced else None
            if forced is not None:
                draws.append(Draw(next(slots), sampling, 0.0, forced=forced))
                continue
            if skipped == len(self.uniforms):
                self.uniforms.append(self.random.random())
            draws.append(Draw(next(slots), sampling, self.uniforms[skipped], matcher.mask if matcher else None))
            skipped += 1
        return draws


@dataclass
class Step:
    """The rows of a pass. Each request has its newest token, then those that its grammar forces, then its draft."""

    rows: list[Row] = field(default_factory=list)
    certain: list[tuple[Running, int]] = field(default_factory=list)  # the rows that are not drafts, by index
    drafts: dict[Running, range] = field(default_factory=dict)
    guessed: dict[Running, Tensor] = field(default_factory=dict)  # the head's drafts; on the host once a token is

    def check(self, running: Running, depth: int) -> bool:
        """Whether a request's newest token is the one at this place in its draft. The head's record takes note."""
        drawn = running.sequence.generated[-1]
        if running.mtp is None or running not in self.guessed:
            return drawn == self.rows[self.drafts[running][depth]].token
        running.mtp.score(hit := drawn == int(self.guessed[running][depth]))
        return hit


def draft_rows(running: Running, batch: list[Running], most: int) -> int:
    """How many drafted tokens a request may have checked. None where the batch fills over half of a pass."""
    if running.request.matcher and not all(other.request.matcher for other in batch):
        return 0
    return min(most, DRAFT_ROWS) // len(batch) - 1


def plan_step(batch: list[Running], most: int, runner: Runner) -> Step:
    """No rows cross the reply's limit or longrope's switch. The MTP head's passes are queued here.

    Beside a free request a constrained one has a single row, so that the free one's step is no longer for it.
    A copied draft of two tokens or more goes before the head's, because it takes no pass.
    """
    constrained = all(running.request.matcher for running in batch)
    if len(batch) > DRAFT_ROWS // 2 and not (constrained or runner.mtp):  # the host is what limits so many replies
        rows = [Row(running.sequence, running.slot, running.newest) for running in batch]
        return Step(rows, list(zip(batch, range(len(batch)), strict=True)))
    spec, spare = runner.spec, most - len(batch) if constrained else 0
    planned: dict[Running, tuple[list[int], list[int]]] = {}  # forced tokens, and a copied draft
    for_mtp, taken = {}, 0
    for waiting, running in zip(range(len(batch), 0, -1), batch, strict=True):
        request, sequence = running.request, running.sequence
        room = request.sampling.max_tokens - running.draws - 1
        if spec.rope.switch and not sequence.long:
            room = min(room, spec.rope.switch - sequence.length - 1)
        coming = request.matcher.forced if request.matcher else ()
        forced = list(islice(coming, min(spare, room)))
        spare -= len(forced)
        draft = []
        if len(forced) == len(coming) and not (forced and running.in_flight):
            length = min(draft_rows(running, batch, most), room, most - taken - waiting) - len(forced)
            length = min(length, STATES_A_REQUEST - 1) if spec.delta else length
            mtp_ready = length > 0 and running.mtp_ready and not forced
            draft = running.draft(max(length, 2) if mtp_ready else length, len(batch), forced)
            if mtp_ready and len(draft) < 2:
                for_mtp[running] = length
            draft = draft[:length]
        drafted = for_mtp.get(running, len(draft))
        spare, taken = max(spare - drafted, 0), taken + 1 + len(forced) + drafted
        planned[running] = forced, draft
    step = Step()
    guesses = _ask_mtp(step, for_mtp, len(batch), runner) if for_mtp else {}
    for running, (forced, draft) in planned.items():
        tokens = guesses.get(running, draft)
        first, drafted = len(step.rows), len(step.rows) + 1 + len(forced)
        step.certain += [(running, index) for index in range(first, drafted)]
        if tokens:
            step.drafts[running] = range(drafted, drafted + len(tokens))
        step.rows += [Row(running.sequence, running.slot, token) for token in (running.newest, *forced)]
        step.rows += [Row(running.sequence, running.slot, token, drafted=True) for token in tokens]
        if runner.mtp and running.mtp:
            running.sequence.mtp.listen(
                running.draws >= running.mtp.rests_until and draft_rows(running, batch, most) > 0
            )
            runner.mtp.keep_up(running.sequence)
    return step


def _ask_mtp(step: Step, most: dict[Running, int], streams: int, runner: Runner) -> dict[Running, tuple[Tensor, ...]]:
    """The head's drafts, on the device. It rests in the replies for which it is not worth asking."""
    assert runner.mtp is not None
    records = {running: running.mtp for running in most if running.mtp}
    best = sorted(records, key=lambda running: -records[running].hit_rate)
    rates = [records[running].hit_rate for running in best]
    replies, count = worth_asking(rates, max(most.values()), streams, runner.path.costs, runner.mtp.cost)
    for running in best[replies:]:
        records[running].rest(running.draws)
    if not replies:
        return {}
    tokens = runner.mtp.draft([running.sequence for running in best[:replies]], count)
    step.guessed = dict(zip(best, tokens.to("cpu", non_blocking=tokens.is_cuda), strict=False))
    return {running: own.unbind()[: most[running]] for running, own in zip(best, tokens, strict=False)}
