"""Tokens that end in an opening bracket, where that would push a model off its own way of cutting text.

A model that means to break the line writes a lone `[`. If the grammar then wants a quote, the model has never seen one
there, as `["` is one token, and it writes junk or closes the list. So it must choose among `["` and `[]` instead.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np
from llguidance import LLMatcher

from vlmchat.structured.masks import allows, pack

_BRACKETS = re.compile(rb" ?[\[{]+")


class Brackets:
    def __init__(self, tokens: Sequence[bytes], controls: Collection[int]) -> None:
        known = set(tokens)
        first_bytes = np.array([text[0] if text and token not in controls else -1 for token, text in enumerate(tokens)])
        self._apart = {  # for each such token, a mask of the followers that no token joins to it
            token: pack(np.isin(first_bytes, [b for b in range(256) if text + bytes([b]) in known], invert=True))
            for token, text in enumerate(tokens)
            if _BRACKETS.fullmatch(text)
        }

    def dead_ends(self, parser: LLMatcher, mask: np.ndarray) -> list[int]:
        """The allowed ones that a longer token replaces, whatever the grammar lets follow. So no text is ruled out."""
        return [token for token in self._apart if allows(mask, token) and not self._leads_on(parser, token)]

    def _leads_on(self, parser: LLMatcher, token: int) -> bool:
        after, apart = parser.deep_copy(), self._apart[token]
        after.consume_token(token)
        return bool((np.frombuffer(after.compute_bitmask(), np.int32, len(apart)) & apart).any())
