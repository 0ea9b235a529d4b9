"""Guessing a reply's next tokens from what followed the same outline before, as in a table's or a batch's rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from vlmchat.engine.decoding.guesses import BREAK

_CONTEXTS = (2, 3, 4, 6, 9)  # lengths of outline
_EARLIER_TOKENS = 256  # of a batch's newest rows; each takes microseconds to count
_UNSEEN = 0.5  # a count that is set aside for what has not yet followed
_LUCK = 0.8  # and one that is taken off a word or a digit, which may well differ the next time
_HOPELESS = 0.05
_HOPE, _FADING = 0.5, 0.97  # the hits that its record starts with, and how that fades at each guess
_DIGITS, _WORD = map(chr, range(ord(BREAK) - 2, ord(BREAK)))


class Outlines(dict[str, str]):
    """Each token's outline. All digits look alike, as do all words, so that one row of a table matches the next."""

    def __init__(self, spell: Callable[[int], bytes]) -> None:
        super().__init__({BREAK: BREAK})
        self._spell = spell

    def __missing__(self, token: str) -> str:
        text = self._spell(ord(token)).decode(errors="replace")
        word = "\ufffd" in text or any(map(str.isalpha, text))  # part of a character is most often part of a word
        self[token] = _DIGITS if any(map(str.isdigit, text)) else _WORD if word else token
        return self[token]

    def extend(self, outline: str, token: str) -> str:
        """As much of the end as is ever matched. Words in a row count as one."""
        mark = self[token]
        return outline if mark == _WORD and outline.endswith(_WORD) else (outline + mark)[-_CONTEXTS[-1] :]


@dataclass(slots=True)
class _Followers:
    counts: dict[str, int] = field(default_factory=dict)
    total: int = 0
    commonest: str = ""

    def add(self, token: str) -> None:
        self.total, self.counts[token] = self.total + 1, self.counts.get(token, 0) + 1
        if self.counts[token] >= self.counts.get(self.commonest, 0):
            self.commonest = token


class OutlineGuesser:
    """Rare outlines seem to foretell more than they do, so its chances are scaled by how its guesses have fared."""

    def __init__(self, before: str, outlines: Outlines) -> None:
        self._outlines, self._uncounted, self._counted = outlines, before[-_EARLIER_TOKENS:], 0
        self._outline = BREAK
        self._followers: dict[str, _Followers] = {}
        self._hits = self._expected = 0.0

    def guess(self, reply: list[int], after: Iterable[int], count: int) -> tuple[str, list[float]]:
        """What follows `reply` and then `after`, and each token's chance if those before it are right."""
        self._count(self._uncounted + "".join(map(chr, reply[self._counted :])))
        self._uncounted, self._counted = "", len(reply)
        outline, guess, chance = self._outline, "", 1.0
        rates: list[float] = []
        trust = min((self._hits + _HOPE) / (self._expected + _HOPE), 1)
        for token in map(chr, after):
            outline = self._outlines.extend(outline, token)
        while len(guess) < count:
            rate, token = self._likeliest(outline)
            if token == BREAK or (chance := chance * rate * trust) < _HOPELESS:
                break
            outline, guess = self._outlines.extend(outline, token), guess + token
            rates.append(rate * trust)
        return guess, rates

    def _count(self, tokens: str) -> None:
        for token in tokens:
            rate, guessed = self._likeliest(self._outline)
            self._hits = _FADING * self._hits + rate * (guessed == token)
            self._expected = _FADING * self._expected + rate * rate
            for context in {self._outline[-length:] for length in _CONTEXTS}:
                (self._followers.get(context) or self._followers.setdefault(context, _Followers())).add(token)
            self._outline = self._outlines.extend(self._outline, token)

    def _likeliest(self, outline: str) -> tuple[float, str]:
        best = 0.0, BREAK
        for length in _CONTEXTS:
            if (followers := self._followers.get(outline[-length:])) is None:
                break
            token = followers.commonest
            count = followers.counts[token] - _LUCK * (self._outlines[token] != token)
            best = max(best, (count / (followers.total + _UNSEEN), token))
        return best
