"""What a reply is held to. `vlmchat.structured` builds and checks these."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Constraint:
    grammar: str = field(repr=False)  # in llguidance's Lark syntax
    schema: str | None = None  # the JSON schema as JSON text, where the whole answer is JSON
    instructions: str = ""  # tells the model the fields; it follows the question
    parse: Callable[[str], Any] | None = field(default=None, compare=False, repr=False)  # a pydantic class's
    calls: bool = False  # the grammar also has tool calls, whose arguments are JSON or like it

    def __reduce__(self) -> tuple[Any, ...]:
        """A class made inside a function cannot be pickled, and ZeroGPU's worker parses nothing."""
        return Constraint, (self.grammar, self.schema, self.instructions, None, self.calls)
