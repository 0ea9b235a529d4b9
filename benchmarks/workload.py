"""The turns that the engine's benchmarks time, all through `Chat`."""

from __future__ import annotations

import statistics
import time
from collections import abc
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from vlmchat import Chat, Done
from vlmchat.backends.local import LocalBackend
from vlmchat.core.settings import Settings
from vlmchat.engine.cache.sequence import Sequence
from vlmchat.engine.decoding.runner import Row
from vlmchat.images import Picture, read_picture
from vlmchat.runtime.model import Model

SAMPLING = {"temperature": 0.6, "top_p": 0.8, "top_k": 40, "repetition_penalty": 1.1, "seed": 0}


@dataclass(frozen=True)
class Bench:
    model: Model
    backend: LocalBackend

    def chat(self, cold: bool = True) -> Chat:
        """A new conversation, with no system prompt. A cold one finds no prefix and no image features cached."""
        if cold:
            self.backend.clear_caches()
        return Chat(self.model, system="", **SAMPLING)


@dataclass(frozen=True)
class Timed:
    done: Done
    first_token_s: float  # from the call, so planning counts
    planned_s: float  # the part of that before the model is asked: reading files, and planning


@contextmanager
def loaded(name: str, speculation: str = "off", **settings: Any) -> Iterator[Bench]:
    """By default without drafts, which would flatter random weights: their replies soon repeat."""
    with closing(Model.open(Settings(name, backend="native", speculation=speculation, **settings))) as model:
        model.load()
        assert isinstance(model.backend, LocalBackend)
        yield Bench(model, model.backend)


def photo(seed: int, size: tuple[int, int] = (1792, 1344)) -> Picture:
    """Blotches with grain, which take about as long to compress and decode as a photograph."""
    random = np.random.default_rng(seed)
    blotches = Image.fromarray(random.integers(0, 256, (9, 12, 3), np.uint8)).resize(size)
    grain = Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), np.uint8))
    return read_picture(Image.blend(blotches, grain, 0.1))


def question(chat: Chat, tokens: int, images: abc.Sequence[Picture] = (), seed: int = 0, **options: Any) -> str:
    """Random digits that bring the prompt to this many tokens, or one digit if it is longer without them."""
    digits = "".join(map(str, np.random.default_rng(seed).integers(0, 10, 4 * tokens)))
    low, high = 1, len(digits)
    while low < high:
        middle = (low + high) // 2
        short = chat.budget(digits[:middle], images, max_tokens=tokens // 64 + 1, **options).prompt_tokens < tokens
        low, high = (middle + 1, high) if short else (low, middle)
    return digits[:low]


def timed(chat: Chat, text: str, images: abc.Sequence[Picture | str] = (), **options: Any) -> Timed:
    started = time.perf_counter()
    events = chat.stream(text, images, **options)
    planned = time.perf_counter() - started
    first, waited = next(events), time.perf_counter() - started
    *_, done = first, *events
    assert isinstance(done, Done)
    return Timed(done, waited, planned)


def pass_ms(bench: Bench, depth: int) -> tuple[float, float]:
    """A decode pass of one row after this many tokens, and one that also checks seven drafted tokens."""
    scheduler = bench.backend.engine.scheduler()
    runner, times = scheduler.runner, {1: [], 8: []}

    def measure() -> None:
        ids = np.arange(depth)
        sequence = Sequence(ids, np.repeat(ids[:, None], 3, 1), "", length=depth, free=True)
        sequence.state = runner.path.new_state()
        for rows in (1, 8) * 25:
            started = time.perf_counter()
            runner.step([Row(sequence, 0, token, drafted=token > 0) for token in range(rows)])
            runner.synchronize()
            times[rows].append(time.perf_counter() - started)
            sequence.length, sequence.copies = depth, {}

    scheduler.call(measure)
    return statistics.median(times[1]) * 1e3, statistics.median(times[8]) * 1e3


def mtp_ms(bench: Bench, depth: int) -> float:
    """What the MTP head takes to draft one token after this many. Load the model with `speculation="on"`."""
    scheduler = bench.backend.engine.scheduler()
    runner, mtp, times = scheduler.runner, scheduler.runner.mtp, []
    if mtp is None:
        raise ValueError(f"No MTP head is loaded. Drafts: {bench.backend.describe()['drafts']}.")

    def measure() -> None:
        ids = np.arange(depth + 1)
        sequence = Sequence(ids, np.repeat(ids[:, None], 3, 1), "", length=depth)
        state = runner.path.embed(runner.path.upload([0]))[0]
        for _ in range(25):
            sequence.mtp.read, sequence.mtp.unread = list(range(depth - 1)), {depth - 1: state}
            started = time.perf_counter()
            mtp.draft([sequence], 1)
            runner.synchronize()
            times.append(time.perf_counter() - started)

    scheduler.call(measure)
    return statistics.median(times) * 1e3


def median(measure: Callable[[int], float], repeats: int) -> float:
    return statistics.median(measure(index) for index in range(repeats))


def print_table(header: abc.Sequence[str], rows: abc.Sequence[abc.Sequence[object]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print()
