"""Drafts for speculative decoding: guesses copied from earlier text, and when an MTP head's are worth asking for."""

from __future__ import annotations

from collections import deque
from itertools import product

import numpy as np

from vlmchat.engine.cache.sequence import Sequence

DRAFT_ROWS = 8  # the most in a pass that checks drafts
# How often a copied token is right at first, by the number of tokens before it that match. A reply's own record
# soon outweighs this.
_USUAL_HIT_RATES = np.array([0, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9])
_LONGEST_MATCH = len(_USUAL_HIT_RATES) - 1
_USUAL_WEIGHT = 2  # in guesses
_FADING = 0.9  # of the record at each guess, so that drafting stops and starts with the text
_EARLIER_ROWS, _EARLIER_TOKENS = 32, 1024  # replies kept, and the tokens of each
_BREAK = -1  # between texts; like an image's slots, it is never drafted
_MTP_HOPE, _MTP_HOPE_WEIGHT = 0.9, 3  # the hit rate that the head starts with: high, so that it gets a try
_MTP_FADING = 0.97
_SHORTEST_REST, _LONGEST_REST = 16, 512  # tokens


class EarlierRows:
    """The newest replies to batch rows, each after the end of its prompt."""

    def __init__(self) -> None:
        self._rows: deque[tuple[str, np.ndarray]] = deque(maxlen=_EARLIER_ROWS)

    def add(self, sequence: Sequence) -> None:
        start = max(len(sequence.prompt) - _LONGEST_MATCH, 0)
        self._rows.append((sequence.owner, np.append(sequence.keys[start : start + _EARLIER_TOKENS], _BREAK)))

    def of(self, owner: str) -> list[np.ndarray]:
        """Never another owner's: how fast a reply comes would tell what it has in common with theirs."""
        return [tokens for whose, tokens in self._rows if whose == owner]

    def clear(self) -> None:
        self._rows.clear()


class Drafter:
    """Guesses at every step, and keeps a record of its guesses whether or not they were worth a row in the pass."""

    def __init__(self, earlier: list[np.ndarray], row_cost: float) -> None:
        """`row_cost` is what one more row adds to a pass, as a share of a pass of one row."""
        self._earlier = np.concatenate([np.full(_LONGEST_MATCH, _BREAK), *earlier])
        self._row_cost = row_cost
        self._hits, self._tries = _USUAL_HIT_RATES * 0, _USUAL_HIT_RATES * 0
        self._guess: tuple[int, list[int], int] = 0, [], 0  # where it starts, its tokens, and its match's length

    def draft(self, keys: np.ndarray, most: int, streams: int = 1) -> list[int]:
        """The tokens after `keys` that are expected to raise the tokens per second of all `streams` together."""
        self._score(keys)
        guess, matched = _continuation(np.concatenate((self._earlier, keys)), max(most, 1))
        self._guess = len(keys), guess, matched
        rates = (self._hits + _USUAL_WEIGHT * _USUAL_HIT_RATES) / (self._tries + _USUAL_WEIGHT)
        chance, tokens, cost = 1.0, float(streams), 1 + (streams - 1) * self._row_cost
        for count in range(len(guess)):
            chance *= rates[min(matched + count, _LONGEST_MATCH)]
            if chance / self._row_cost <= tokens / cost:
                return guess[: min(count, most)]
            tokens, cost = tokens + chance, cost + self._row_cost
        return guess[:most]

    def _score(self, keys: np.ndarray) -> None:
        start, guess, matched = self._guess
        for count, (guessed, actual) in enumerate(zip(guess, keys[start:], strict=False)):
            length = min(matched + count, _LONGEST_MATCH)
            self._hits[length] = _FADING * self._hits[length] + (guessed == actual)
            self._tries[length] = _FADING * self._tries[length] + 1
            if guessed != actual:
                return


class MtpRecord:
    """How often the head is right in one reply. It rests where that is too seldom, for twice as long each time."""

    def __init__(self) -> None:
        self.rests_until = 0  # in tokens of the reply
        self._hits = self._tries = 0.0
        self._rest = _SHORTEST_REST

    @property
    def hit_rate(self) -> float:
        return (self._hits + _MTP_HOPE_WEIGHT * _MTP_HOPE) / (self._tries + _MTP_HOPE_WEIGHT)

    def score(self, hit: bool) -> None:
        self._hits, self._tries = _MTP_FADING * self._hits + hit, _MTP_FADING * self._tries + 1
        if self._hits > _SHORTEST_REST:  # a long run of use
            self._rest = _SHORTEST_REST

    def rest(self, now: int) -> None:
        self.rests_until, self._rest = now + self._rest, min(2 * self._rest, _LONGEST_REST)
        self._hits = self._tries = 0.0


def worth_asking(rates: list[float], most: int, streams: int, row_cost: float, head_cost: float) -> tuple[int, int]:
    """For how many of the replies with these hit rates, best first, the head should draft, and how many tokens.

    One pass of the head serves them all. The costs are shares of a decoder's pass of one row.
    """

    def speed(choice: tuple[int, int]) -> float:
        replies, count = choice
        tokens = streams + sum(rate**ahead for rate in rates[:replies] for ahead in range(1, count + 1))
        return tokens / (1 + (streams - 1 + replies * count) * row_cost + count * head_cost)

    return max([(0, 0), *product(range(1, len(rates) + 1), range(1, most + 1))], key=speed)


def _continuation(text: np.ndarray, count: int) -> tuple[list[int], int]:
    """What followed the latest of the longest earlier matches of the text's end, and that match's length."""
    ends = np.flatnonzero((text[:-1] == text[-1]) & (text[1:] >= 0))
    if not len(ends):
        return [], 0
    back = np.arange(_LONGEST_MATCH)
    lengths = (text[ends[:, None] - back] == text[-1 - back]).cumprod(1).sum(1)
    start = ends[lengths == lengths.max()][-1] + 1
    following = np.resize(text[start : start + count], count)  # a match near the end repeats
    return following[(following >= 0).cumprod() > 0].tolist(), int(lengths.max())
