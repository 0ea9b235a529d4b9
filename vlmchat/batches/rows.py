"""What a batch asks about, and what it gives for each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from vlmchat.batches.fields import COLUMNS, Cell

LITTLE_WEIGHT = 0.25  # on all the choices together
UNSURE_CHOICE = 0.8  # a choice with less probability is doubtful


@dataclass(frozen=True)
class Target:
    """The subject of one row."""

    key: str  # no other target of the run has it
    files: tuple[str, ...]  # shown in this order, after the references; there is at least one
    page: int | None = None  # or frame, from 1, where each gets a row of its own
    columns: Mapping[str, str] = field(default_factory=dict)  # the rest of its line in a list, by heading
    error: str = ""  # why it cannot be asked about, where that is known beforehand

    def row(self, **results: Any) -> Row:
        return Row(self.files[0], key=self.key, page=self.page, columns=dict(self.columns), **results)


@dataclass(frozen=True, slots=True)
class Row:
    """One target's result. `row[NAME]` gives a column of the output."""

    file: str
    answer: str | None = None
    probability: float | None = None  # of that answer among the choices
    finish_reason: str | None = None
    error: str | None = None
    weight: float | None = None  # the probability that the model put on all the choices together
    notices: tuple[str, ...] = ()
    status: int = 0  # the error's exit status
    key: str = ""  # its target's
    page: int | None = None
    cells: Mapping[str, Cell] = field(default_factory=dict)  # by field
    columns: Mapping[str, str] = field(default_factory=dict)  # its target's
    data: Any = None  # under a schema, the answer's value; it is not stored
    by_hand: str = ""  # "checked" or "corrected", once a person has reviewed `answer`
    replaced: str | None = None  # the model's answer, where a person changed it in the output file

    def as_dict(self) -> dict[str, Any]:
        """For storing as JSON."""
        return asdict(replace(self, data=None))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Row:
        cells = {name: Cell(**cell) for name, cell in stored.get("cells", {}).items()}
        return cls(**{**stored, "cells": cells, "notices": tuple(stored.get("notices", ()))})

    @property
    def label(self) -> str:
        return f"{self.file}, page {self.page}" if self.page else self.file

    @property
    def check(self) -> tuple[str, ...]:
        """The names of its doubtful fields."""
        return tuple(name for name, cell in self.cells.items() if cell.doubt)

    @property
    def unsure(self) -> bool:
        """Whether its `answer` is doubtful: cut off, or a choice that the model did not clearly prefer."""
        little_weight = self.weight is not None and self.weight < LITTLE_WEIGHT
        close = self.probability is not None and self.probability < UNSURE_CHOICE
        return not self.by_hand and (little_weight or close or self.finish_reason in ("length", "loop"))

    @property
    def notes(self) -> str:
        """Its notices, and why its answer or each doubtful field is."""
        doubts = (f"{name}: {cell.doubt}." for name, cell in self.cells.items() if cell.doubt)
        corrections = (f"{name}: corrected by hand." for name, cell in self.cells.items() if cell.corrected)
        reviewed = [f"answer: {self.by_hand} by hand."] if self.by_hand else []
        close = ["No choice is clearly preferred."] * (self.unsure and self.probability is not None)
        return " ".join((*self.notices, *close, *doubts, *corrections, *reviewed))

    def results(self) -> dict[str, Any]:
        """By column, without those of its list."""
        results = {name: getattr(self, name) for name in (*COLUMNS, "page")}
        for name, cell in self.cells.items():
            results |= {name: cell.value, f"{name}_confidence": cell.confidence}
        return results | {"check": ", ".join(self.check) or None, "notes": self.notes or None}

    def __getitem__(self, column: str) -> Any:
        return {**self.columns, **self.results()}[column]
