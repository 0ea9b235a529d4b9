"""What the MTP head knows of one sequence.

The head's row for token i is made from the decoder's final state at i and the embedding of token i + 1, so it lags
the decoder. Tokens that pass while it is not listening get no row, and it attends to the others.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class MtpCache:
    pages: list[Tensor] = field(default_factory=list)  # of the head's one layer
    read: list[int] = field(default_factory=list)  # for each row in the pages, the index of its token
    unread: dict[int, Tensor] = field(default_factory=dict)  # final states that have no row yet, by their token's index
    chunk: tuple[int, Tensor, Tensor] | None = None  # a prompt's, still to be read: its start, inputs and final states
    at_copies: dict[int, Mapping[int, Tensor]] = field(default_factory=dict)  # `unread` for each of `Sequence.copies`
    listening: bool = False  # the decoder's passes keep their final states

    def before(self, index: int) -> MtpCache:
        """The rows of the tokens before this one, in the same pages."""
        return MtpCache(self.pages[:], self.read[: bisect_left(self.read, index)])

    def unread_before(self, index: int) -> dict[int, Tensor]:
        """In order. Those from a sequence's length on are left over from rejected drafts."""
        return {each: self.unread[each] for each in sorted(self.unread) if each < index}

    def listen(self, listening: bool) -> None:
        self.listening = listening
        if not listening:
            self.unread.clear()
