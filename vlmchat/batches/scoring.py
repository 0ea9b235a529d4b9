"""How a batch's answers compare with the true values in its list."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from vlmchat.batches.fields import Field, Value
from vlmchat.batches.formats import as_text
from vlmchat.batches.lists import has_media_suffix, heading_named
from vlmchat.batches.question import Question
from vlmchat.batches.rows import Row, Target
from vlmchat.batches.values import comparable, normalize, yes_or_no
from vlmchat.core.errors import InputError

_Z = 1.96  # for a 95% interval
_MOST_CLASSES = 12  # in a confusion table of free answers


@dataclass(frozen=True)
class Mistake:
    key: str
    file: str
    page: int | None
    truth: str
    answer: str
    marked: bool  # as doubtful


@dataclass(frozen=True)
class Score:
    name: str  # "answer", or a field's
    column: str  # with the true values
    right: int
    wrong: tuple[Mistake, ...]
    right_but_marked: int
    failed: int  # rows with an error, which are not scored
    unlabelled: int  # rows with no true value, or one that is none of the choices; likewise
    confusion: dict[str, dict[str, int]]  # by true value, then by answer; empty where the values are not classes

    @property
    def total(self) -> int:
        return self.right + len(self.wrong)

    @property
    def accuracy(self) -> float | None:
        return self.right / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.right, self.total)

    @property
    def wrong_marked(self) -> int:
        return sum(mistake.marked for mistake in self.wrong)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {name: getattr(self, name) for name in ("total", "accuracy", "interval", "wrong_marked")}

    def summary(self) -> str:
        text = f"{self.name}: no row could be scored against {self.column}."
        if self.total:
            low, high = self.interval
            text = (
                f"{self.name}: {self.right:,} of {self.total:,} right, {self.accuracy:.1%} (95% interval {low:.1%} to "
                f"{high:.1%}). Marked as doubtful: {self.wrong_marked:,} of {len(self.wrong):,} wrong and "
                f"{self.right_but_marked:,} of {self.right:,} right."
            )
        left_out = (
            (self.failed, "with an error"),
            (self.unlabelled, f"whose {self.column} is empty or none of the choices"),
        )
        return text + "".join(f" Not scored: {count:,} {why}." for count, why in left_out if count)

    def confusion_table(self) -> list[Sequence[Any]]:
        if not self.confusion:
            return []
        classes = list(next(iter(self.confusion.values())))
        lines = ((truth or "(empty)", *counts.values()) for truth, counts in self.confusion.items())
        return [("true \\ answered", *(name or "(empty)" for name in classes)), *lines]

    def mistakes_table(self) -> list[Sequence[Any]]:
        lines = (
            (each.file + f", page {each.page}" * bool(each.page), each.truth, each.answer, as_text(each.marked))
            for each in self.wrong
        )
        return [("wrong row", "true", "answered", "marked"), *lines] if self.wrong else []

    def table(self) -> list[Sequence[Any]]:
        return [(self.summary(),), *self.confusion_table(), *self.mistakes_table()]


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    if not total:
        return 0.0, 1.0
    middle, spread = right + _Z**2 / 2, _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4)
    return max(0.0, (middle - spread) / (total + _Z**2)), min(1.0, (middle + spread) / (total + _Z**2))


def truth_columns(question: Question, rows: Iterable[Row | Target], truth: str | None = None) -> dict[str, str]:
    """The list's heading for each result that can be scored: "answer" against `truth`, and fields by their names."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row.columns))
    found = {field.name: name for field in question.fields if (name := heading_named(field.truth_column, headings))}
    if truth is None:
        return found
    if (heading := heading_named(truth, headings)) is None:
        others = f"Its other columns are {', '.join(headings)}." if headings else "Give a list that has one."
        raise InputError(f"There is no column {truth!r} of true values in the list. {others}")
    if len(question.fields) > 1 and heading not in found.values():
        example = question.fields[0].truth_column
        raise InputError(f"Each field is scored against a column of its own, such as {example}. Leave out --truth.")
    if len(question.fields) > 1:
        return found
    return {question.fields[0].name if question.fields else "answer": heading}


def score_rows(question: Question, rows: Sequence[Row], truth: str | None = None) -> list[Score]:
    fields = {field.name: field for field in question.fields}
    columns = truth_columns(question, rows, truth)
    return [_score(rows, column, fields.get(name), question.choices) for name, column in columns.items()]


def _score(rows: Sequence[Row], column: str, field: Field | None, choices: Sequence[str]) -> Score:
    """A row with nothing in the column is not labelled. "none" there says that a field is not in the image."""
    labelled = [row for row in rows if row.columns.get(column)]
    if choices:  # a mistyped label is not the model's mistake
        labelled = [row for row in labelled if _as_choice(row.columns[column], choices) in choices]
    scored = [row for row in labelled if not row.error]
    classes = {comparable(name): name for name in (field.options if field else choices)}
    pairs: Counter[tuple[str, str]] = Counter()
    wrong, right_but_marked = [], 0
    for row in scored:
        label = row.columns[column]
        if field:
            cell = row.cells[field.name]
            values, marked = (_true_value(field, label), cell.value), bool(cell.doubt)
        else:
            values, marked = (_as_choice(label, choices), row.replaced or row.answer), row.unsure
        truth, answer = (classes.setdefault(comparable(value), as_text(value)) for value in values)
        pairs[truth, answer] += 1
        if truth == answer:
            right_but_marked += marked
        else:
            wrong.append(Mistake(row.key, _files(row), row.page, truth, answer, marked))
    confusion = {}
    if field.type in ("choice", "yesno") if field else choices or len(classes) <= _MOST_CLASSES:
        seen = [name for name in classes.values() if any(name in pair for pair in pairs)]
        confusion = {truth: {answer: pairs[truth, answer] for answer in seen} for truth in seen}
    name, right = field.name if field else "answer", len(scored) - len(wrong)
    failed, unlabelled = len(labelled) - len(scored), len(rows) - len(labelled)
    return Score(name, column, right, tuple(wrong), right_but_marked, failed, unlabelled, confusion)


def _files(row: Row) -> str:
    """A row of several images is known by all of them."""
    named = [value for value in row.columns.values() if has_media_suffix(value)]
    return " + ".join(named) if len(named) > 1 else row.file


def _true_value(field: Field, label: str) -> Value:
    """One that can be read two ways stays text, so that a guess at it never counts as right."""
    value, doubt = normalize(field, label)
    return label if doubt else value


def _as_choice(label: str, choices: Sequence[str]) -> str:
    """Spreadsheets write Yes and No as TRUE and FALSE, or as 1 and 0."""
    meaning = yes_or_no(label)
    same = [choice for choice in choices if comparable(choice) == comparable(label)]
    same += [choice for choice in choices if meaning is not None and yes_or_no(choice) is meaning]
    return same[0] if same else label
