"""A batch over files on disk, as the command line and `vlmchat.batch` run it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from vlmchat.batches.answerer import Answerer, Reader
from vlmchat.batches.documents import Documents
from vlmchat.batches.lists import has_media_suffix
from vlmchat.batches.output import WorkbookOutput, check_name, open_output
from vlmchat.batches.question import Question
from vlmchat.batches.recipe import Recipe
from vlmchat.batches.rows import Row, Target
from vlmchat.batches.run import Journal, Run
from vlmchat.batches.scoring import Score, score_rows, truth_columns
from vlmchat.batches.sidecars import Sidecars, sidecar_paths
from vlmchat.batches.targets import find_targets, locate
from vlmchat.batches.workbook import THUMBNAIL_SIDE
from vlmchat.core.errors import InputError
from vlmchat.images import Picture, Selection, thumbnail
from vlmchat.runtime.model import Model


@dataclass(frozen=True)
class JobOptions:
    columns: Sequence[str] = ()
    per: str = "file"
    selection: Selection = Selection()  # noqa: RUF009 (frozen)
    truth: str | None = None
    output: Path | None = None
    sidecar: str | None = None
    overwrite: bool = False


class Job:
    """Making one finds the targets, and refuses whatever can be refused without a model."""

    def __init__(self, question: Question, given: Sequence[str], options: JobOptions) -> None:
        if options.per not in ("file", "page"):
            raise InputError(f"per must be file or page, not {options.per!r}.")
        if has_media_suffix(question.text) and os.path.isfile(question.text):
            raise InputError(
                f'{question.text} is a file, where the question belongs. Begin with one, as in "Read this."'
            )
        if options.output:
            check_name(options.output)
        found = find_targets(given, options.columns)
        if options.output and locate(options.output) in map(locate, found.lists):
            raise InputError(f"{options.output} is the list itself. Choose another name for the output.")
        self.question, self._options, self._documents = question, options, Documents(options.selection)
        self.targets = self._documents.per_page(found.targets) if options.per == "page" else found.targets
        self.rows: dict[str, Row] = {}  # by target, with those of earlier runs
        truth_columns(question, self.targets, options.truth)
        outputs = [options.output, Path(f"{options.output}.resume")] if options.output else []
        self._sidecars = sidecar_paths(self.targets, options.sidecar, found.lists + outputs) if options.sidecar else {}
        own = set(map(locate, [*outputs, *self._sidecars.values()]))
        self.skipped = [f"Skipped {file}: {why}." for file, why in found.skipped.items() if locate(file) not in own]
        self.notes = found.notes
        self.notices: list[str] = []  # that every row has; known once it is open
        if found.lists:
            unfilled = dict.fromkeys(name for target in self.targets for name in question.unfilled(target.columns))
            self.notes += [f"Where no column has that heading, {name} is sent as it is." for name in unfilled]

    def scores(self, rows: list[Row] | None = None) -> list[Score]:
        rows = rows or [self.rows[target.key] for target in self.targets if target.key in self.rows]
        return score_rows(self.question, rows, self._options.truth) if rows else []

    @contextmanager
    def open(self, model: Model, *others: Journal) -> Iterator[Run]:
        """Hold the outputs. Rows go to `others` too, also those that were finished before."""
        options, targets, read = self._options, self.targets, self._documents.read
        answerer = Answerer(model, self.question)
        self.notices = [notice.text for notice in answerer.check(targets)]
        recipe = Recipe(model, self.question, self._pages())
        with ExitStack() as stack:
            journals: list[Journal] = []
            if options.output:
                skipped = [*self.notes, *self.skipped]
                output = open_output(options.output, recipe, targets, options.overwrite, self.scores, skipped)
                journals.append(stack.enter_context(output))
                if isinstance(journals[0], WorkbookOutput):
                    read = partial(_with_thumbnail, read, journals[0].thumbnails)
            if options.sidecar:
                journals.append(sidecars := Sidecars(self._sidecars, recipe, targets, options.overwrite))
                targets = [replace(each, error=sidecars.refused.get(each.key, each.error)) for each in targets]
            journal = _Together([*journals, *others])
            self.rows = journal.rows
            yield Run(answerer, targets, read, journal)

    def _pages(self) -> list[object] | None:
        """Rows of single pages are the same whichever other pages are asked for."""
        selection, per = self._options.selection, self._options.per
        if per == "page":
            return [per, selection.frames]
        return None if selection == Selection() else [selection.pages, selection.frames]


class _Together(Journal):
    """Several journals as one. Each is given the rows that only another has."""

    def __init__(self, journals: Sequence[Journal]) -> None:
        super().__init__()
        self._journals = journals
        for row in {key: row for journal in reversed(journals) for key, row in journal.rows.items()}.values():
            self.add(row)

    def add(self, row: Row) -> None:
        for journal in self._journals:
            if row.key not in journal.rows:
                journal.add(row)
        super().add(row)


def _with_thumbnail(read: Reader, thumbnails: dict[str, bytes], target: Target) -> Iterator[Picture]:
    for index, picture in enumerate(read(target)):
        if not index:
            thumbnails[target.key] = thumbnail(picture.image, THUMBNAIL_SIDE)
        yield picture
