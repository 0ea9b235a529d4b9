"""`vlmchat batch`: one question over many images."""

from __future__ import annotations

import argparse
import io
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from vlmchat.batches.fields import TYPES, parse_fields
from vlmchat.batches.formats import Csv, Layout
from vlmchat.batches.job import Job, JobOptions
from vlmchat.batches.question import Question, parse_choices
from vlmchat.batches.rows import Row, Target
from vlmchat.batches.run import Journal, Run
from vlmchat.batches.scoring import Score
from vlmchat.cli.options import add_model_options, add_prompt_options, add_schema_option, sampling_from
from vlmchat.cli.terminal import open_model, print_json, printable, say, show_loading
from vlmchat.core.errors import GenerationError
from vlmchat.images import Selection, read_inputs
from vlmchat.structured import json_constraint, read_schema

_LOG_EVERY_S = 15  # between progress lines, where standard error is not a terminal
_PROGRESS = "{percentage:3.0f}% {n_fmt}/{total_fmt} rows, {remaining} remaining, {rate_inv_fmt}"
_MOST_LINES = 50  # of skipped files or wrong rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt", help="the question; the references are @1, @2, ... and the target has the next number")
    add("targets", nargs="+", metavar="TARGET", help="an image, PDF or video, a folder of them, or a CSV or Excel list")
    summary = "an image shown before each target; can be repeated (-i is the same)"
    add("--reference", dest="images", action="append", default=[], metavar="FILE", help=summary)
    add("--choices", metavar="A,B", help="make each answer one of these, with its probability")
    summary = f"read this value into a column; TYPE is {', '.join(TYPES)} or a|b|c; can be repeated"
    add("--field", dest="fields", action="append", default=[], metavar="NAME[:TYPE][=HINT]", help=summary)
    summary = "the list's column of images; repeat it to show several in each row"
    add("--column", dest="columns", action="append", default=[], metavar="NAME", help=summary)
    add("--truth", metavar="COLUMN", help="score the answers against this column; fields are scored against true_NAME")
    add("--per", choices=("file", "page"), default="file", help="a row for each file (default), or each page or frame")
    summary = "a .csv, .jsonl or .xlsx file, which the same command finishes after a crash (default: print CSV)"
    add("-o", "--output", type=Path, metavar="OUT", help=summary)
    add("--sidecar", metavar=".txt", help="write each answer beside its image, in a file with this suffix")
    add("--overwrite", action="store_true", help="start the output again instead of finishing it, and replace sidecars")
    add_prompt_options(parser)
    add_schema_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    job = _job(args)
    for text in (*job.notes, *_first(job.skipped)):
        say(text)
    layout = Layout(job.question.fields, job.targets)
    printers = [] if args.output or args.json else [_Printer(job.targets, layout)]
    with closing(open_model(args)) as model, job.open(model, *printers) as batch:
        if job.rows:
            say(f"{len(job.rows):,} of {len(job.targets):,} rows are already in {args.output or 'their sidecars'}.")
        for text in job.notices:
            say(text)
        if batch.missing:
            show_loading(model)
            batch.prepare()
            _show_progress(batch, len(job.targets), job.notices)
        else:
            list(batch.work())  # for its warnings, which no output holds
    rows, scores = [job.rows[target.key] for target in job.targets], job.scores()
    warnings = [notice.text for notice in batch.warnings]
    for warning in warnings:
        say(f"Warning: {warning}")
    for score in scores:
        _report(score)
    if args.json:
        extras = {"scores": [score.as_json() for score in scores], "skipped": job.notes + job.skipped}
        print_json({"rows": list(map(layout.record, rows)), "warnings": warnings} | extras)
    return _conclude(rows, args.output)


def _job(args: argparse.Namespace) -> Job:
    constraint = json_constraint(read_schema(args.schema)) if args.schema else None
    question = Question(
        args.prompt,
        references=tuple(read_inputs(args.images)),
        choices=() if args.choices is None else parse_choices(args.choices),
        detail=args.detail,
        system=args.system,
        sampling=replace(sampling_from(args), constraint=constraint),
        fields=parse_fields(args.fields),
    )
    selection = Selection.of(args.pages, args.frames)
    options = JobOptions(args.columns, args.per, selection, args.truth, args.output, args.sidecar, args.overwrite)
    return Job(question, args.targets, options)


def _first(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], *[f"And {more:,} more, which --json and a workbook list in full."] * (more > 0)]


def _report(score: Score) -> None:
    say(score.summary())
    for table in (score.confusion_table(), score.mistakes_table()):
        cells = [[" ".join(str(cell).split()) for cell in line] for line in table]
        widths = [min(60, max(map(len, column))) for column in zip(*cells, strict=True)]
        for line in _first(["  ".join(map(str.ljust, line, widths)) for line in cells]):
            say(f"  {line}".rstrip())


def _show_progress(batch: Run, total: int, already_said: Sequence[str]) -> None:
    live = sys.stderr.isatty()
    progress = tqdm(
        total=total,
        initial=total - len(batch.missing),
        unit="row",
        smoothing=0.05,
        miniters=1,
        mininterval=0.2 if live else _LOG_EVERY_S,
        maxinterval=2 * _LOG_EVERY_S,
        bar_format=_PROGRESS + (" |{bar}|" if live else "\n"),
    )
    with progress, closing(batch.work()) as rows:
        for row in rows:
            for text in (*row.notices, row.error):
                if text and text not in already_said:
                    with tqdm.external_write_mode(sys.stderr) if live else nullcontext():
                        say(f"{row.label}: {text}")
            progress.update()


class _Printer(Journal):
    """Prints each row as CSV once those before it are out."""

    def __init__(self, targets: Sequence[Target], layout: Layout) -> None:
        super().__init__()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(newline="")
        self._waiting = deque(target.key for target in targets)
        self._layout = layout
        self._header = Csv().header(layout.names)[1:]  # goes with the first row, so that a failed load prints nothing

    def add(self, row: Row) -> None:
        super().add(row)
        while self._waiting and self._waiting[0] in self.rows:
            record = self._layout.record(self.rows[self._waiting.popleft()])
            text, self._header = self._header + Csv().line(record), ""
            with tqdm.external_write_mode() if sys.stdout.isatty() else nullcontext():
                print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)


def _conclude(rows: Sequence[Row], output: Path | None) -> int:
    """A bad image fails only its own row. The batch fails if the model did, or if it answered nothing."""
    statuses = [row.status for row in rows if row.error]
    summary = f"Answered {len(rows) - len(statuses):,} of {len(rows):,}" + (f", in {output}." if output else ".")
    say(summary + (" The same command tries the others again." if statuses and output else ""))
    if doubtful := sum(bool(row.check) for row in rows):
        say(f"Rows with values to check: {doubtful:,}. The column check names them, and notes says why.")
    if GenerationError.exit_status in statuses:
        return GenerationError.exit_status
    return max(statuses) if len(statuses) == len(rows) else 0
