"""The likeliest tokens in a token's place, spelled out only when they are read.

Few ever are. Made at once, they cost more than all the rest of a token's handling, and so many lasting objects set off
Python's full garbage collections, each of which stops every reply for a quarter of a second.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from vlmchat.core.events import TokenLogprob


class Alternatives(Sequence[TokenLogprob]):
    """It compares, hashes, prints and is copied as the tuple that it stands for."""

    __slots__ = "_ids", "_logprobs", "_write"

    def __init__(
        self, ids: Sequence[int], logprobs: Sequence[float], write: Callable[[int], tuple[str, bytes]]
    ) -> None:
        self._ids, self._logprobs, self._write = tuple(ids), tuple(logprobs), write

    def __iter__(self) -> Iterator[TokenLogprob]:
        return (TokenLogprob(*self._write(id_), value) for id_, value in zip(self._ids, self._logprobs, strict=True))

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return tuple(self) == other

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)
