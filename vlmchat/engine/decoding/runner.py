"""The tensor work of serving a sequence: prefill in chunks, decode steps, and keeping its prefix."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vlmchat.core.messages import PixelSource
from vlmchat.core.plan import PlacedImage, Plan
from vlmchat.engine.cache.features import FeatureCache, Resumable
from vlmchat.engine.cache.kv_cache import PrefixCache, Span, pages_for, writable
from vlmchat.engine.cache.sequence import Sequence
from vlmchat.engine.cache.snapshots import Snapshot, SnapshotCache, lengths_to_copy
from vlmchat.engine.decoding.drafting import DRAFT_ROWS
from vlmchat.engine.decoding.guesses import EarlierRows
from vlmchat.engine.decoding.mtp import MtpRunner
from vlmchat.engine.decoding.plain import PlainPath
from vlmchat.engine.decoding.sampling import Draw, Drawn, History
from vlmchat.engine.release import release_memory

_PREPROCESS_AHEAD = 4  # images resized in parallel for one request


@dataclass(frozen=True)
class ChunkSize:
    """The prompt tokens or image tiles in one prefill chunk. Stop and other requests are served between chunks."""

    tokens: int
    tiles: int


class Row(NamedTuple):
    """One input of a decode step."""

    sequence: Sequence
    slot: int
    token: int | Tensor | None  # None for the slot's newest draw. Like a tensor, it need not have reached the host
    drafted: bool = False  # a guess, so the sequence must be able to go back to before it


class SampledTokens:
    """Sampled tokens being copied to the host. `wait` is the only synchronization in a decode step."""

    def __init__(self, tokens: Tensor, draws: list[Draw]) -> None:
        self.draws = draws
        self._tokens = tokens.to("cpu", non_blocking=tokens.is_cuda)
        self._copied = torch.cuda.current_stream().record_event() if tokens.is_cuda else None

    @property
    def pending(self) -> bool:
        return self._copied is not None

    def wait(self) -> list[Drawn]:
        if self._copied:
            self._copied.synchronize()
        rows = zip(self._tokens.tolist(), self.draws, strict=True)
        return [Drawn.of(row, draw.sampling.top_logprobs) for row, draw in rows]


class Runner:
    """Belongs to the worker thread."""

    def __init__(self, path: PlainPath, features: FeatureCache, slots: int, snapshots: int) -> None:
        self.path, self.features = path, features
        self.spec = path.decoder.spec
        self.prefixes, self.snapshots = PrefixCache(), SnapshotCache(snapshots)
        self.earlier_rows = EarlierRows()
        self.history = History(slots + DRAFT_ROWS, self.spec.vocab, path.device)
        self.spare_slots = range(slots, slots + DRAFT_ROWS)  # for draws after drafted tokens
        self.mtp = MtpRunner(path) if path.mtp else None

    def resume(self, sequence: Sequence, plan: Plan) -> set[int]:
        """Start from the longest cached prefix. The last token is always run, for its logits.

        Gives the lengths at which a recurrent state is worth keeping.
        """
        keys, switch = sequence.keys, self.spec.rope.switch
        sequence.long = switch is not None and len(keys) > switch
        sequence.length, sequence.pages, mtp = self.prefixes.match(keys[:-1], sequence.namespace)
        if not self.spec.delta:
            return set()
        shared = sequence.length
        snapshot = self.snapshots.longest(keys[:shared], sequence.namespace)
        sequence.length, sequence.state = (
            (len(snapshot.keys), snapshot.state.clone()) if snapshot else (0, self.path.new_state())
        )
        sequence.pages = writable(sequence.pages, sequence.length)
        if snapshot:
            sequence.mtp = mtp.before(min(snapshot.unread, default=sequence.length - 1))
            sequence.mtp.pages = writable(mtp.pages, len(sequence.mtp.read))
            sequence.mtp.unread = dict(snapshot.unread)
        return lengths_to_copy(plan, sequence.length, shared)

    def prefill(
        self,
        sequence: Sequence,
        images: tuple[PlacedImage, ...],
        pixels: PixelSource,
        chunk_size: Callable[[], ChunkSize],
        copy_at: Collection[int],
    ) -> Resumable:
        """Run the tokens that are not cached, and give the logits after the last. Follow it with `keep_prompt`."""
        keys = sequence.keys
        waiting = [image for image in images if sum(image.slots[-1]) > sequence.length]
        encoded: list[tuple[PlacedImage, Tensor]] = []
        while True:
            while waiting and waiting[0].slots[0][0] < _chunk_end(sequence.length, len(keys), chunk_size().tokens):
                for image in waiting[:_PREPROCESS_AHEAD]:
                    self.features.prepare(image, pixels)
                image = waiting.pop(0)
                encoded.append((image, (yield from self.features.encode(image, pixels, chunk_size().tiles))))
            start, end = sequence.length, _chunk_end(sequence.length, len(keys), chunk_size().tokens)
            if end == len(keys) and 0 < self.path.exact_rows < end - start:
                end -= 1  # asked again, the last token runs alone, and the reply must not differ by its rounding
            hidden, *deep = self._inputs(keys[start:end], start, encoded)
            logits = self._run_chunk(sequence, hidden, self._advance(sequence, end - start, copy_at), deep)
            if end == len(keys):
                return logits
            del hidden, deep
            if self.mtp:
                self.mtp.read_chunk(sequence)
            encoded = [(image, features) for image, features in encoded if sum(image.slots[-1]) > end]
            yield None

    def keep_prompt(self, sequence: Sequence, background: bool) -> None:
        """What is left of a prefill, which the first token need not wait for."""
        if self.mtp:
            self.mtp.read_chunk(sequence)
        self.cache_prefix(sequence, background)

    def feed(self, sequence: Sequence, token: int) -> Tensor:
        """The logits after one more token."""
        return self.path.forward(self.path.embed(self.path.upload([token])), [self._advance(sequence, 1)])

    def first_token(self, sequence: Sequence, logits: Tensor, draw: Draw) -> SampledTokens:
        if not sequence.generated:
            self.history.start(draw.slot, self.path.upload(np.unique(sequence.prompt[sequence.prompt >= 0])))
        return self.sample(logits, [draw])

    def step(self, rows: list[Row]) -> Tensor:
        """Queue a pass that gives the logits after each row. A sequence may have several rows, in order."""
        self._step_ids = ids = self._ids(rows)
        copied = [row.drafted for row in rows[1:]] + [False]
        spans = [
            self._advance(row.sequence, 1, [row.sequence.length + 1] * copy)
            for row, copy in zip(rows, copied, strict=True)
        ]
        if not (self.mtp and any(row.sequence.mtp.listening for row in rows)):
            return self.path.forward(self.path.embed(ids), spans)
        logits, states = self.path.forward_with_states(self.path.embed(ids), spans)
        self.mtp.note_rows([row.sequence for row in rows], spans, states)
        return logits

    def sample(self, logits: Tensor, draws: list[Draw]) -> SampledTokens:
        return SampledTokens(self.path.sample(logits, draws, self.history), draws)

    def fork_history(self, forks: list[tuple[int, list[int]]]) -> None:
        """Fill the spare slots in order, each as that slot would be after drawing those rows of the last step."""
        drawn = [[row in rows for row in range(len(self._step_ids))] for _, rows in forks]
        sources = self.path.upload([slot for slot, _ in forks])
        self.history.fork(self.spare_slots[0], sources, self._step_ids, self.path.upload(drawn, torch.int32))

    def cache_prefix(self, sequence: Sequence, background: bool) -> None:
        keys, mtp = sequence.keys, sequence.mtp
        self.prefixes.store(keys[: sequence.length], sequence.pages, sequence.namespace, background, mtp)
        for length, state in sorted(sequence.copies.items()):
            if length <= len(keys):
                unread = mtp.at_copies.get(length) or (mtp.unread_before(length) if length - 1 in mtp.unread else {})
                self.snapshots.store(Snapshot(keys[:length], state, sequence.namespace, background, unread))
        sequence.copies, mtp.at_copies = {}, {}

    def at_switch(self, sequence: Sequence) -> bool:
        """Whether one more token crosses longrope's switch, after which every position must be computed again."""
        return not sequence.long and sequence.length == self.spec.rope.switch

    def synchronize(self) -> None:
        if self.path.device.type != "cpu":
            torch.accelerator.synchronize()

    def clear(self, release: bool = False) -> None:
        """Empty the caches. `release` also hands their memory back to the system."""
        self.prefixes.clear()
        self.snapshots.clear()
        self.features.clear()
        self.earlier_rows.clear()
        if release:
            release_memory()

    def _ids(self, rows: list[Row]) -> Tensor:
        if all(row.token is None for row in rows):
            return self.history.newest[self.path.upload([row.slot for row in rows])]
        ids = self.path.upload([row.token if isinstance(row.token, int) else -1 - row.slot for row in rows])
        if any(row.token is None for row in rows):
            ids = torch.where(ids < 0, self.history.newest[(~ids).clamp_(min=0)], ids)
        for index, row in enumerate(rows):
            if isinstance(row.token, Tensor):
                ids[index].copy_(row.token)
        return ids

    def _run_chunk(self, sequence: Sequence, hidden: Tensor, span: Span, deep: list[Tensor]) -> Tensor:
        if not (self.mtp and sequence.mtp.listening):
            return self.path.forward(hidden, [span], deep)
        logits, states = self.path.forward_with_states(hidden, [span], deep)
        self.mtp.note_chunk(sequence, span, hidden, states)
        return logits

    def _advance(self, sequence: Sequence, count: int, copy_at: Collection[int] = ()) -> Span:
        while len(sequence.pages) < pages_for(sequence.length + count):
            sequence.pages.append(self.path.new_page())
        return sequence.advance(count, copy_at)

    def _inputs(self, keys: np.ndarray, start: int, encoded: list[tuple[PlacedImage, Tensor]]) -> list[Tensor]:
        """The embeddings of the tokens from `start`, then one tensor for each DeepStack level."""
        levels = [self.path.embed(self.path.upload(keys))]
        for image, features in encoded:
            offset = 0
            for first, length in image.slots:
                low, high = max(first, start), min(first + length, start + len(keys))
                if low < high:
                    levels += [torch.zeros_like(levels[0]) for _ in range(len(features) - len(levels))]
                    for rows, level in zip(levels, features, strict=True):
                        rows[low - start : high - start] = level[offset + low - first : offset + high - first]
                offset += length
        return levels


def _chunk_end(start: int, total: int, most: int) -> int:
    """Chunks are of equal size, so that the last is never inefficiently small."""
    chunks = -(-(total - start) // most)
    return start - (start - total) // chunks
