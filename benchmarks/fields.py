"""How many cells a batch reads correctly from invoices, and how many of the wrong ones it marks.

    python -m benchmarks.fields [--model NAME] [--count 100] [--detail 1]

The invoices are those of the accuracy benchmark. Every third is a two-page PDF with its total on the second page, and
the others are PNG files. The question and fields are those of the example in docs/batch.md. Seeds below 100 are for
choosing wordings and thresholds, and the others for reporting.
"""

from __future__ import annotations

import argparse
import json
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.accuracy.documents import invoice
from vlmchat.backends.choose import open_backend
from vlmchat.batches.answerer import Answerer, Reader
from vlmchat.batches.documents import Documents
from vlmchat.batches.fields import Cell, parse_fields
from vlmchat.batches.question import Question
from vlmchat.batches.rows import Row, Target
from vlmchat.batches.run import Journal, Run
from vlmchat.batches.scoring import score_rows, wilson_interval
from vlmchat.core.settings import Settings
from vlmchat.runtime.model import Model
from vlmchat.runtime.request import PricedRequest

PROMPT, FIELDS = "Read this invoice.", ("vendor", "date:date", "total:number")
ABSENT = ("discount:number", "email")  # no invoice has these
ALIKE = {"po_number": None, "due_date:date": None, "invoice_number": "invoice number", "total_amount:number": "total"}


class Recorder(Answerer):
    """Keeps each reading, before they are merged."""

    def __init__(self, model: Model, question: Question) -> None:
        super().__init__(model, question)
        self.readings: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._thread = threading.local()

    def answer(self, target: Target, read: Reader, cancel: threading.Event) -> Row:
        self._thread.key = target.key
        return super().answer(target, read, cancel)

    def read_once(self, request: PricedRequest, text: str, cancel: threading.Event) -> list[Cell]:
        cells = super().read_once(request, text, cancel)
        shown = [(image.detail, image.print) for image in request.budget.images]
        self.readings[self._thread.key].append({"images": shown, "cells": list(map(asdict, cells))})
        return cells


def draw(folder: Path, seed: int, index: int) -> Target:
    pages = 2 if index % 3 == 2 else 1
    document = invoice(Random(f"invoice {seed} {index}"), pages)
    path = folder / f"{index}.{'pdf' if pages > 1 else 'png'}"
    first, *others = document.pages
    first.save(path, **({"save_all": True, "append_images": others, "resolution": 200} if others else {}))
    truth = document.values | {field.name: "none" for field in parse_fields(ABSENT)}
    truth |= {name.partition(":")[0]: document.values.get(same, "none") for name, same in ALIKE.items()}
    return Target(str(index), (str(path),), columns={f"true_{name}": value for name, value in truth.items()})


def report(question: Question, rows: Sequence[Row]) -> None:
    print("| Cells | Count | Right | Wrong and unmarked | Wrong ones marked | Right ones marked |\n" + "|---" * 6 + "|")
    groups = {score.name: [score] for score in score_rows(question, rows)}
    if documents := [row for row in rows if row.file.endswith(".pdf")]:
        groups["two-page PDFs"] = score_rows(question, documents)
    for name, scores in (groups | {"all": score_rows(question, rows)}).items():
        right, total, marked, needless = (
            sum(getattr(score, part) for score in scores)
            for part in ("right", "total", "wrong_marked", "right_but_marked")
        )
        low, high = wilson_interval(right, total)
        shares = f"{right / total:.1%} ({low:.1%} to {high:.1%}) | {(total - right - marked) / total:.1%}"
        print(f"| {name} | {total} | {shares} | {marked} of {total - right} | {needless} of {right} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--count", type=int, default=100, help="invoices")
    parser.add_argument("--detail", type=int, help="default: auto")
    parser.add_argument("--cpu-detail", action="store_true", help="on a GPU, choose auto detail as a CPU does")
    parser.add_argument("--absent", action="store_true", help=f"also ask for {' and '.join(ABSENT)}, which none has")
    parser.add_argument(
        "--alike", action="store_true", help="ask instead for two absent look-alikes, and two real fields"
    )
    parser.add_argument("--dump", type=Path, help="write each row with all its readings to this file, as JSON lines")
    args = parser.parse_args()
    question = Question(
        PROMPT, detail=args.detail, fields=parse_fields(ALIKE if args.alike else FIELDS + ABSENT * args.absent)
    )
    backend, _ = open_backend(settings := Settings(args.model, device=args.device))
    backend.slow |= args.cpu_detail
    with closing(Model(backend, settings=settings)) as model, tempfile.TemporaryDirectory() as folder:
        with ThreadPoolExecutor() as pool:
            targets = list(pool.map(partial(draw, Path(folder), args.seed), range(args.count)))
        model.load()
        recorder, rows, started = Recorder(model, question), [], time.perf_counter()
        for row in islice(Run(recorder, targets, Documents().read, Journal()).work(), args.count):
            if row.error:
                raise SystemExit(f"{row.file}: {row.error}")
            rows.append(row)
            if args.dump:
                with args.dump.open("w" if len(rows) == 1 else "a", encoding="utf-8") as file:
                    file.write(json.dumps(row.as_dict() | {"readings": recorder.readings[row.key]}) + "\n")
        seconds, again = time.perf_counter() - started, sum(len(each) > 1 for each in recorder.readings.values())
        print(f"{model.name}: {', '.join(model.describe().values())}; seed {args.seed}, detail {args.detail or 'auto'}")
        print(f"{args.count} invoices, {again} of them read twice, {seconds / args.count:.2f} s each\n")
    report(question, rows)


if __name__ == "__main__":
    main()
