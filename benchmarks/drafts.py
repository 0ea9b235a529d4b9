"""What speculative decoding gains, with real weights: random ones say nothing about how often a draft is right.

    python -m benchmarks.drafts [--model NAME] [--device cpu] [--replay SHAPE]

Each task is answered with drafts off and on in turn, from the same seed. Its prompt is cached, so only decoding counts.
With --replay, a decoder of that shape then gives the same replies at its own cost: in 4 bits, and in 16.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from PIL import Image
from skimage import data

from benchmarks.accuracy.documents import make
from benchmarks.checkpoints import write_random
from benchmarks.replay import Replay
from benchmarks.workload import Bench, loaded, pass_ms, print_table
from vlmchat.core.sampling import Sampling
from vlmchat.images import Picture, read_picture
from vlmchat.runtime.request import PricedRequest
from vlmchat.structured import json_constraint

REPLY, REPEATS, BATCH = 128, 3, 8
_TEXT = {"type": "string", "maxLength": 40}
_LINE = {"type": "object", "properties": {"item": _TEXT, "price": _TEXT}, "required": ["item", "price"]}
_LINES = {"type": "array", "items": _LINE, "minItems": 5}
_FIELDS = {"type": "object", "properties": dict.fromkeys(("vendor", "date", "total"), _TEXT)}
_FIELDS["required"] = list(_FIELDS["properties"])


@dataclass(frozen=True)
class Measured:
    replies: list[tuple[int, ...]]
    passes: int
    seconds: float


class Task(NamedTuple):
    name: str
    requests: list[PricedRequest]
    background: bool = False  # they are a batch's rows


def tasks(bench: Bench) -> Iterator[Task]:
    photos = [read_picture(Image.fromarray(each())) for each in (data.chelsea, data.coffee, data.astronaut)]

    def request(text: str, picture: Picture, **options: Any) -> PricedRequest:
        return bench.model.price.turn(text, [picture], Sampling(REPLY, seed=0, **options))

    def documents(kind: str, count: int) -> list[Picture]:
        return [read_picture(make(kind, 0, index).pages[0]) for index in range(count)]

    described = [request("Describe this image in detail.", photo) for photo in photos]
    yield Task("Free description", described)
    texts = [bench.model.answer(each).text.replace(" the ", " teh ", 3) for each in described]
    asked = [f"Rewrite this text with its spelling corrected:\n\n{text}" for text in texts]
    yield Task("Correcting an earlier reply", list(map(request, asked, photos)))
    tables, invoices = documents("table", 3), documents("invoice", BATCH)
    yield Task("A table, in Markdown", [request("Convert this table to Markdown.", each) for each in tables])
    lines, fields = json_constraint(_LINES), json_constraint(_FIELDS)
    yield Task("A table, under a schema", [request("List the items.", each, constraint=lines) for each in tables])
    yield Task(
        "Three fields of a batch's rows", [request("Read it.", each, constraint=fields) for each in invoices], True
    )


def measure(bench: Bench, task: Task, speculation: bool, before: Callable[[Task, int], None]) -> Measured:
    scheduler = bench.backend.engine.scheduler()
    scheduler.limits = replace(scheduler.limits, speculation=speculation)
    scheduler.call(scheduler.runner.earlier_rows.clear)  # on the worker, which adds a reply after it has been read
    step, passes, replies, seconds = scheduler.runner.step, [], [], 0.0
    scheduler.runner.step = lambda rows: passes.append(None) or step(rows)
    for index, request in enumerate(task.requests):
        before(task, index)
        started = time.perf_counter()
        replies.append(bench.model.answer(request, background=task.background).token_ids)
        seconds += time.perf_counter() - started
    del scheduler.runner.step
    return Measured(replies, len(passes), seconds)


def compare(
    bench: Bench, tasks: list[Task], before: Callable[[Task, int], None] = lambda *_: None
) -> dict[str, list[tuple[int, ...]]]:
    """Print the table, and give each task's replies. `before` is told of each request."""
    rows, replies = [], {}
    for task in tasks:
        measure(bench, task, False, before)
        pairs = [[measure(bench, task, on, before) for on in (False, True)] for _ in range(REPEATS)]
        off, on = pairs[0]
        gain = statistics.median(off.seconds / on.seconds for off, on in pairs)
        same = "yes" if all(off.replies == on.replies for off, on in pairs) else "no"
        rows.append([task.name, sum(map(len, on.replies)), off.passes, on.passes, f"{gain:.2f}", same])
        replies[task.name] = off.replies
    print_table(["Task", "Tokens", "Passes without drafts", "With", "Speed against none", "Same tokens"], rows)
    return replies


def replay(bench: Bench, large: Bench, tasks: list[Task], replies: dict[str, list[tuple[int, ...]]]) -> None:
    decoder = Replay(bench, large)
    if compare(bench, tasks, lambda task, at: decoder.expect(task.requests[at], replies[task.name][at])) != replies:
        raise SystemExit("The replayed replies are not the real ones.")


def describe(bench: Bench, name: str) -> None:
    one, eight = pass_ms(bench, 512)
    print(f"{name}: {', '.join(bench.backend.describe().values())}")
    print(f"After 512 tokens, a pass takes {one:.1f} ms, and {eight / one:.2f} times that with 7 drafted tokens.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--replay", choices=["internvl2-8b", "qwen2.5-vl-7b"], help="needs a GPU")
    args = parser.parse_args()
    with loaded(args.model, speculation="on", device=args.device) as bench:
        every = list(tasks(bench))
        describe(bench, args.model)
        replies = compare(bench, every)
        for awq in (True, False) if args.replay else ():
            with (
                tempfile.TemporaryDirectory() as scratch,
                loaded(str(write_random(args.replay, scratch, awq)), context=bench.model.context) as large,
            ):
                describe(large, args.replay)
                replay(bench, large, every, replies)


if __name__ == "__main__":
    main()
