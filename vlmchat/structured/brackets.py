"""Tokens that end in an opening bracket, where that would push a model off its own way of cutting text.

A model that means to break the line writes a lone `[`. If the grammar then wants a quote, the model has never seen one
there, as `["` is one token, and it writes junk or closes the list. So it must choose among `["` and `[]` instead.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher

_BRACKETS = re.compile(rb" ?[\[{]+")
_FOLLOWERS = [bytes([byte]) for byte in b'"[]{}-0123456789tfn']  # all that JSON on one line can have after one


class Brackets:
    def __init__(self, tokens: Sequence[bytes]) -> None:
        ids = {text: token for token, text in enumerate(tokens)}
        self._in_strings_only = ids.get(b"x")
        self._apart = {  # for each such token, the followers that no token joins to it
            token: [ids[follower] for follower in _FOLLOWERS if follower in ids and text + follower not in ids]
            for token, text in enumerate(tokens)
            if _BRACKETS.fullmatch(text)
        }

    def dead_ends(self, parser: LLMatcher, mask: np.ndarray) -> list[int]:
        """Outside strings, the allowed ones that a longer token replaces, whatever the grammar lets follow."""
        if self._in_strings_only is not None and _allows(mask, self._in_strings_only):
            return []
        return [
            token
            for token, apart in self._apart.items()
            if _allows(mask, token) and all(parser.validate_tokens([token, follower]) < 2 for follower in apart)
        ]


def _allows(mask: np.ndarray, token: int) -> bool:
    return bool(int(mask[token // 32]) >> token % 32 & 1)
