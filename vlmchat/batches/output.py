"""A batch's output file, written so that a later run can finish it.

Beside it, `NAME.resume` holds JSON lines: first a hash of each thing that shapes the answers, then an `Entry` for each
row. A CSV or JSON lines file grows row by row, and says itself which rows are done. A workbook can only be written
whole, so its rows are the entries, and further lines hold hashes of the workbooks that we wrote.
"""

from __future__ import annotations

import base64
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vlmchat.batches.fields import COLUMNS
from vlmchat.batches.files import append, digest, held, json_line, replace_file, whole_lines, writing
from vlmchat.batches.formats import FORMATS, Layout, Record, as_text, encode
from vlmchat.batches.recipe import Recipe, listed
from vlmchat.batches.rows import Row, Target
from vlmchat.batches.run import Journal
from vlmchat.batches.scoring import Score
from vlmchat.batches.targets import locate
from vlmchat.batches.values import comparable
from vlmchat.batches.workbook import encode_workbook
from vlmchat.core.errors import InputError
from vlmchat.images import count_pages

_REMEDY = "Choose another output file, or add --overwrite to start again."


@dataclass(frozen=True)
class Entry:
    row: Row
    paths: list[str]  # of its target's files, from the output's folder
    stamp: list[Any] | None  # see `Recipe.stamp`
    thumbnail: str = ""  # in base 64


def check_name(path: Path) -> None:
    if path.suffix.lower() not in (*FORMATS, ".xlsx"):
        raise InputError(f"The output's name must end in .csv, .jsonl or .xlsx, unlike {path}.")


@contextmanager
def open_output(
    path: Path,
    recipe: Recipe,
    targets: Sequence[Target],
    overwrite: bool,
    score: Callable[[list[Row]], list[Score]] = lambda rows: [],
    skipped: Sequence[str] = (),
) -> Iterator[Output]:
    """Hold the file for one run over `targets`. On the way out its rows are put in their order."""
    check_name(path)
    with held(path):
        if path.suffix.lower() == ".xlsx":
            output: Output = WorkbookOutput(path, recipe, targets, score, skipped)
        else:
            output = Output(path, recipe, targets)
        output.prepare(overwrite)
        try:
            yield output
        except BaseException:
            if output.begun:
                output.rewrite()
            raise
        output.rewrite()


class Output(Journal):
    """CSV or JSON lines."""

    def __init__(self, path: Path, recipe: Recipe, targets: Sequence[Target]) -> None:
        super().__init__()
        self.begun = False  # until there is a row, a refusal or a failed load leaves the files as they were
        self._path, self._resume_file = path, path.with_name(path.name + ".resume")
        self._folder, self._recipe = path.parent.resolve(), recipe
        self._targets = {target.key: target for target in targets}
        self._stamps = {target.key: recipe.stamp(target) for target in targets}  # taken before any file is read
        self._entries: dict[str, Entry] = {}  # by target
        self._earlier: list[Entry] = []  # of earlier runs over other targets; they stay, and come first

    def prepare(self, overwrite: bool) -> None:
        with writing(self._path):
            if not overwrite and self._path.exists() and self._path.stat().st_size:
                self._resume()
            if self._path.exists() and not os.access(self._path, os.W_OK):  # replacing it would succeed
                raise InputError(f"{self._path} is read-only. Allow writing to it, or choose another output file.")
            self._path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._path.resolve().parent).close()
        self.rows = {key: entry.row for key, entry in self._entries.items()}
        earlier = (entry.row for entry in self._earlier)
        self._layout = Layout(self._recipe.question.fields, [*earlier, *self._targets.values()])

    def add(self, row: Row) -> None:
        if not self.begun:
            self.rewrite()
            self.begun = True
        super().add(row)
        paths = list(map(self._relative, self._targets[row.key].files))
        self._entries[row.key] = entry = Entry(row, paths, self._stamps[row.key], self._thumbnail(row))
        with writing(self._path):
            append(self._resume_file, self._note(entry))  # first: a note without its row is harmless
            self._append(row)

    def rewrite(self) -> None:
        entries = self._earlier + [self._entries[key] for key in self._targets if key in self._entries]
        with writing(self._path):
            self._write(entries, json_line(self._recipe.hashes) + "".join(map(self._note, entries)))

    def _append(self, row: Row) -> None:
        append(self._path, FORMATS[self._path.suffix.lower()].line(self._layout.record(row)))

    def _write(self, entries: list[Entry], notes: str) -> None:
        rows = (entry.row for entry in entries)
        replace_file(self._path.resolve(), encode(rows, self._path.suffix.lower(), self._layout))
        replace_file(self._resume_file, notes.encode())

    def _thumbnail(self, row: Row) -> str:
        return ""

    def _note(self, entry: Entry) -> str:
        return json_line(
            vars(entry) | {"row": entry.row.as_dict(), "identity": _identity(self._layout.record(entry.row))}
        )

    def _relative(self, file: str) -> str:
        """So that the images and the output can be moved together."""
        path = locate(file)
        near = path and Path(path).drive.lower() == self._folder.drive.lower()
        return os.path.relpath(path, self._folder) if near else path

    def _resume(self) -> None:
        try:
            hashes, *notes = map(json.loads, whole_lines(self._resume_file).splitlines())
            changed = self._recipe.differences(hashes)
            entries = self._written([self._from_format_1(note) if "file" in note else note for note in notes])
        except InputError:
            raise
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            cause = f"{self._resume_file.name}, which says how it was made, is missing or damaged"
            raise InputError(f"{self._path} exists, and {cause}. {_REMEDY}") from None
        if changed and any(not entry.row.error for entry in entries):
            raise InputError(f"{self._path} was made with a different {listed(changed)}. {_REMEDY}")
        self._match(entries)

    def _written(self, notes: list[dict[str, Any]]) -> list[Entry]:
        """The file's rows. A person may have deleted some, or changed their answers."""
        by_identity = defaultdict(list)
        for note in reversed(notes):
            by_identity[note["identity"]].append(_entry(note))
        try:
            records = FORMATS[self._path.suffix.lower()].read(whole_lines(self._path))
            return [_as_written(by_identity[_identity(record)].pop(), record) for record in records]
        except (ValueError, TypeError, LookupError):
            raise self._changed() from None

    def _changed(self) -> InputError:
        return InputError(f"{self._path} was changed by another program, so it is left alone. {_REMEDY}")

    def _match(self, entries: list[Entry]) -> None:
        """Give each target its earlier row, unless that failed or the target has changed since."""
        waiting = defaultdict(list)
        for target in self._targets.values():
            waiting[(target.page, *map(locate, target.files))].append(target)
        for entry in entries:
            row, paths = entry.row, [path and locate(self._folder / path) for path in entry.paths]
            places = [(row.page, *paths), (row.page, locate(row.file), *paths[1:])]  # the output may have moved alone
            if (place := next((place for place in places if place in waiting), None)) is None:
                self._earlier.append(entry)
                continue
            unchanged = [each for each in waiting[place] if self._stamps[each.key] == entry.stamp]
            if unchanged and not row.error:
                waiting[place].remove(target := unchanged[0])
                row = replace(row, key=target.key, columns=dict(target.columns))
                self._entries[target.key] = replace(entry, row=row, paths=list(map(self._relative, target.files)))

    def _from_format_1(self, note: dict[str, Any]) -> dict[str, Any]:
        """Its answers about a TIFF were about the first page alone, so they are asked again."""
        file, stamp = note["file"], note["stamp"]
        with suppress(InputError):
            stamp = None if file.lower().endswith((".tif", ".tiff")) and count_pages(file) > 1 else stamp
        row = {"file": file, "weight": note["weight"]}
        return {"row": row, "paths": [self._relative(file)], "stamp": stamp, "identity": _identity({"file": file})}


class WorkbookOutput(Output):
    def __init__(
        self,
        path: Path,
        recipe: Recipe,
        targets: Sequence[Target],
        score: Callable[[list[Row]], list[Score]],
        skipped: Sequence[str],
    ) -> None:
        super().__init__(path, recipe, targets)
        self.thumbnails: dict[str, bytes] = {}  # by target, from when it is read until its row is added
        self._score, self._skipped = score, list(skipped)
        with writing(path):
            self._seen = self._current()  # hashes: of the file as we last saw it, and as we last wrote it
        self._ours = ""

    def _current(self) -> str:
        return digest(self._path.read_bytes()) if self._path.exists() else ""

    def _append(self, row: Row) -> None:
        """The entry is enough until the next rewrite."""

    def _write(self, entries: list[Entry], notes: str) -> None:
        if self._current() not in (self._seen, ""):
            raise self._changed()
        rows = [replace(entry.row, key=str(index)) for index, entry in enumerate(entries)]
        skipped = self._skipped
        if missing := len(self._targets) - len(self._entries):
            skipped = [f"This batch is unfinished: {missing:,} rows are missing. Run the same command again.", *skipped]
        scores = self._score(rows[len(self._earlier) :]) if self._entries else []
        data = encode_workbook(
            rows, self._layout, lambda row: base64.b64decode(entries[int(row.key)].thumbnail), scores, skipped
        )
        versions = (self._ours, digest(data))  # a crash between the two writes leaves the older one
        replace_file(self._resume_file, (notes + "".join(json_line({"workbook": each}) for each in versions)).encode())
        replace_file(self._path.resolve(), data)
        self._seen = self._ours = digest(data)

    def _thumbnail(self, row: Row) -> str:
        return base64.b64encode(self.thumbnails.pop(row.key, b"")).decode()

    def _written(self, notes: list[dict[str, Any]]) -> list[Entry]:
        if {"workbook": self._seen} not in notes:
            raise self._changed()
        self._ours = self._seen
        return [_entry(note) for note in notes if "row" in note]


def _entry(note: dict[str, Any]) -> Entry:
    return Entry(Row.from_dict(note["row"]), note["paths"], note["stamp"], note.get("thumbnail", ""))


def _identity(record: Record) -> str:
    """A hash of a row's cells, but for those of its answer."""
    cells = {name: text for name, value in record.items() if name not in COLUMNS[1:] and (text := as_text(value))}
    return digest(json.dumps(cells, ensure_ascii=False, sort_keys=True).encode(errors="backslashreplace"))


def _as_written(entry: Entry, record: Record) -> Entry:
    answer, probability, finish_reason, error = (record[name] or None for name in COLUMNS[1:])
    probability = probability and float(probability)
    answer = answer or (None if error else "")
    row = replace(entry.row, answer=answer, probability=probability, finish_reason=finish_reason, error=error)
    if entry.row.answer and not error and comparable(answer) != comparable(entry.row.answer):
        row = replace(row, probability=None, by_hand="corrected", replaced=row.replaced or entry.row.answer)
    return replace(entry, row=row)
