"""Drafts for speculative decoding: which guesses are worth a row, and when an MTP head's are worth asking for."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from vlmchat.engine.decoding.guesses import PROMPT_END, Guesser, as_text
from vlmchat.engine.decoding.outlines import OutlineGuesser, Outlines

DRAFT_ROWS = 8  # the most in a pass that checks drafts
_MTP_HOPE, _MTP_HOPE_WEIGHT = 0.9, 3  # the hit rate that the head starts with: high, so that it gets a try
_MTP_FADING = 0.97
_SHORTEST_REST, _LONGEST_REST = 16, 512  # tokens


class Costs(NamedTuple):
    """What drafting adds to a step, as shares of a pass of one row."""

    row: float
    wait: float = 0.0  # for a token to reach the host, after which the device is idle until the next pass is queued
    most_rows: int = DRAFT_ROWS  # in a pass; any more would cost far more than `row`


class Drafter:
    """Guesses at every step, by the words and by their outline, and offers whichever should save more time."""

    def __init__(self, earlier: str, prompt: np.ndarray, costs: Costs, outlines: Outlines) -> None:
        text = as_text(prompt)
        self._guessers = Guesser(earlier + text), OutlineGuesser(earlier + text[-PROMPT_END:], outlines)
        self._costs = costs

    def draft(
        self, reply: list[int], most: int, streams: int = 1, after: Iterable[int] = (), in_flight: int = 0
    ) -> list[int]:
        """The tokens after `reply` and `after` that are expected to raise the speed of all `streams` together.

        Tokens that are `in_flight` come first. They are guessed too, and not waited for.
        """
        draft, most_gain, after = "", self._costs.wait, tuple(after)
        for guesser in self._guessers:
            guess, rates = guesser.guess(reply, after, in_flight + most)
            count, gain = self._best(rates[in_flight:], prod(rates[:in_flight]), streams, len(after))
            if gain > most_gain:
                draft, most_gain = guess[in_flight : in_flight + count], gain
        return list(map(ord, draft))

    def _best(self, rates: list[float], chance: float, streams: int, forced: int) -> tuple[int, float]:
        """How many of the guessed tokens are worth a row, and the time that they should save, in passes."""
        row, count = self._costs.row, 0
        tokens, cost = float(streams), 1 + (streams - 1) * row
        for rate in rates[: max(self._costs.most_rows // streams - 1 - forced, 0)]:
            chance *= rate
            if chance / row <= tokens / cost:
                break
            count, tokens, cost = count + 1, tokens + chance, cost + row
        return count, (tokens - streams) * (1 + (streams - 1) * row) / streams - count * row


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


def worth_asking(rates: list[float], most: int, streams: int, costs: Costs, head_cost: float) -> tuple[int, int]:
    """For how many of the replies with these hit rates, best first, the head should draft, and how many tokens.

    One pass of the head serves them all. The costs are shares of a decoder's pass of one row.
    """

    def speed(choice: tuple[int, int]) -> float:
        replies, count = choice
        tokens = streams + sum(rate**ahead for rate in rates[:replies] for ahead in range(1, count + 1))
        return tokens / (1 + (streams - 1 + replies * count) * costs.row + count * head_cost + bool(count) * costs.wait)

    return max([(0, 0), *product(range(1, len(rates) + 1), range(1, most + 1))], key=speed)
