"""Guessing a reply's next tokens by finding its last ones in earlier text."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import cycle, islice

import numpy as np

from vlmchat.engine.cache.sequence import Sequence

# How often a copied token is right at first, by the number of tokens before it that match. A reply's own record
# soon outweighs this.
_USUAL_HIT_RATES = (0, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9)
_LONGEST_MATCH = len(_USUAL_HIT_RATES) - 1
_USUAL_WEIGHT = 2  # in guesses
_FADING = 0.9  # of the record at each guess, so that drafting stops and starts with the text
_EARLIER_ROWS, _EARLIER_TOKENS = 32, 1024  # replies kept, and the tokens of each
PROMPT_END = 2  # tokens kept before each; more would make any two replies that begin alike seem copies
BREAK = chr(0x10FFFF)  # between texts, and for an image's slots; it is past every vocabulary, and never drafted


class EarlierRows:
    """The newest replies to batch rows, each after the end of its prompt."""

    def __init__(self) -> None:
        self._rows: deque[tuple[str, str]] = deque(maxlen=_EARLIER_ROWS)

    def add(self, sequence: Sequence) -> None:
        start = max(len(sequence.prompt) - PROMPT_END, 0)
        self._rows.append((sequence.owner, as_text(sequence.keys[start : start + _EARLIER_TOKENS]) + BREAK))

    def of(self, owner: str) -> str:
        """Never another owner's: how fast a reply comes would tell what it has in common with theirs."""
        return "".join(tokens for whose, tokens in self._rows if whose == owner)

    def clear(self) -> None:
        self._rows.clear()


class Guesser:
    """It keeps a record of its guesses, whether or not they were worth a row in the pass."""

    def __init__(self, before: str) -> None:
        self._text, self._reply_start = before, len(before)
        self._hits, self._tries = [0.0] * len(_USUAL_HIT_RATES), [0.0] * len(_USUAL_HIT_RATES)
        self._guess = 0, "", 0  # where it starts, its tokens, and its match's length

    def guess(self, reply: list[int], after: Iterable[int], count: int) -> tuple[str, list[float]]:
        """What follows `reply` and then `after`, and each token's chance if those before it are right."""
        self._text += "".join(map(chr, reply[len(self._text) - self._reply_start :]))
        text = self._text + "".join(map(chr, after))
        self._score(text)
        guess, matched = _continuation(text, count)
        self._guess = len(text), guess, matched
        lengths = (min(matched + ahead, _LONGEST_MATCH) for ahead in range(len(guess)))
        usual, hits, tries = _USUAL_HIT_RATES, self._hits, self._tries
        return guess, [(hits[n] + _USUAL_WEIGHT * usual[n]) / (tries[n] + _USUAL_WEIGHT) for n in lengths]

    def _score(self, text: str) -> None:
        start, guess, matched = self._guess
        for count, (guessed, actual) in enumerate(zip(guess, text[start:], strict=False)):
            length = min(matched + count, _LONGEST_MATCH)
            self._hits[length] = _FADING * self._hits[length] + (guessed == actual)
            self._tries[length] = _FADING * self._tries[length] + 1
            if guessed != actual:
                return


def as_text(keys: np.ndarray) -> str:
    """A character for each token. A search runs at every step, and that of `str` takes microseconds."""
    return np.where(keys < 0, ord(BREAK), keys).astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")


def _continuation(text: str, count: int) -> tuple[str, int]:
    """What followed the latest of the longest earlier matches of the text's end, and that match's length."""
    start, matched = len(text) - 1, 0
    while matched < min(_LONGEST_MATCH, len(text)) and text[-matched - 1] != BREAK:
        ending = text[-matched - 1 :]
        found = text.rfind(ending, 0, start)
        while found >= 0 and text[found + len(ending)] == BREAK:
            found = text.rfind(ending, 0, found + matched)
        if found < 0:
            break
        start, matched = found + len(ending), len(ending)
    following = islice(cycle(text[start : start + count]), count if matched else 0)  # a match near the end repeats
    return "".join(following).partition(BREAK)[0], matched
