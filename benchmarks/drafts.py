"""What speculative decoding gains, with real weights: random ones say nothing about how often a draft is right.

    python -m benchmarks.drafts [--model NAME] [--device cpu]

Each task is answered with drafts off and on in turn, from the same seed. Its prompt is cached, so only decoding counts.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image
from skimage import data

from benchmarks.accuracy.documents import make
from benchmarks.workload import Bench, loaded, pass_ms, print_table
from vlmchat.core.sampling import Sampling
from vlmchat.images import Picture, read_picture
from vlmchat.runtime.request import PricedRequest
from vlmchat.structured import json_constraint

REPLY, REPEATS = 128, 3
_TEXT = {"type": "string", "maxLength": 40}
_LINE = {"type": "object", "properties": {"item": _TEXT, "price": _TEXT}, "required": ["item", "price"]}
_LINES = {"type": "array", "items": _LINE, "minItems": 5}
_FIELDS = {"type": "object", "properties": dict.fromkeys(("vendor", "date", "total"), _TEXT)}
_FIELDS["required"] = list(_FIELDS["properties"])


@dataclass(frozen=True)
class Measured:
    tokens: tuple[int, ...]
    passes: int
    seconds: float


def tasks(bench: Bench) -> Iterator[tuple[str, list[PricedRequest], bool]]:
    """Each one's name, its requests, and whether they are a batch's rows."""
    photos = [read_picture(Image.fromarray(each())) for each in (data.chelsea, data.coffee, data.astronaut)]

    def request(text: str, picture: Picture, **options: Any) -> PricedRequest:
        return bench.model.price.turn(text, [picture], Sampling(REPLY, seed=0, **options))

    def documents(kind: str) -> list[Picture]:
        return [read_picture(make(kind, 0, index).pages[0]) for index in range(3)]

    described = [request("Describe this image in detail.", photo) for photo in photos]
    yield "Free description", described, False
    texts = [bench.model.answer(each).text.replace(" the ", " teh ", 3) for each in described]
    asked = [f"Rewrite this text with its spelling corrected:\n\n{text}" for text in texts]
    yield "Correcting an earlier reply", list(map(request, asked, photos)), False
    tables, invoices = documents("table"), documents("invoice")
    yield "A table, in Markdown", [request("Convert this table to Markdown.", each) for each in tables], False
    lines, fields = json_constraint(_LINES), json_constraint(_FIELDS)
    yield "A table, under a schema", [request("List the items.", each, constraint=lines) for each in tables], False
    yield "Three fields of a batch's rows", [request("Read it.", each, constraint=fields) for each in invoices], True


def measure(bench: Bench, requests: list[PricedRequest], background: bool, speculation: bool) -> Measured:
    scheduler = bench.backend.engine.scheduler()
    scheduler.limits = replace(scheduler.limits, speculation=speculation)
    scheduler.runner.earlier_rows.clear()
    step, passes = scheduler.runner.step, []
    scheduler.runner.step = lambda rows: passes.append(None) or step(rows)
    started = time.perf_counter()
    replies = [bench.model.answer(request, background=background) for request in requests]
    seconds = time.perf_counter() - started
    del scheduler.runner.step
    return Measured(tuple(token for done in replies for token in done.token_ids), len(passes), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    rows = []
    with loaded(args.model, speculation="on", device=args.device) as bench:
        for name, requests, background in tasks(bench):
            measure(bench, requests, background, False)
            pairs = [[measure(bench, requests, background, on) for on in (False, True)] for _ in range(REPEATS)]
            off, on = pairs[0]
            gain = statistics.median(off.seconds / on.seconds for off, on in pairs)
            same = "yes" if all(off.tokens == on.tokens for off, on in pairs) else "no"
            rows.append([name, len(on.tokens), off.passes, on.passes, f"{gain:.2f}", same])
        one, eight = pass_ms(bench, 512)
        print(f"{args.model}: {', '.join(bench.backend.describe().values())}")
    print(f"After 512 tokens, a pass takes {one:.1f} ms, and {eight / one:.2f} times that with 7 drafted tokens.\n")
    print_table(["Task", "Tokens", "Passes without drafts", "With", "Speed against none", "Same tokens"], rows)


if __name__ == "__main__":
    main()
