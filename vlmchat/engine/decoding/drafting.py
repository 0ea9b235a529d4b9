"""Drafts for speculative decoding: guesses copied from earlier text, and when an MTP head's are worth asking for."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import cycle, islice, product
from typing import NamedTuple

import numpy as np

from vlmchat.engine.cache.sequence import Sequence

DRAFT_ROWS = 8  # the most in a pass that checks drafts
# How often a copied token is right at first, by the number of tokens before it that match. A reply's own record
# soon outweighs this.
_USUAL_HIT_RATES = (0, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9)
_LONGEST_MATCH = len(_USUAL_HIT_RATES) - 1
_USUAL_WEIGHT = 2  # in guesses
_FADING = 0.9  # of the record at each guess, so that drafting stops and starts with the text
_EARLIER_ROWS, _EARLIER_TOKENS = 32, 1024  # replies kept, and the tokens of each
_BREAK = chr(0x10FFFF)  # between texts, and for an image's slots; it is never drafted
_MTP_HOPE, _MTP_HOPE_WEIGHT = 0.9, 3  # the hit rate that the head starts with: high, so that it gets a try
_MTP_FADING = 0.97
_SHORTEST_REST, _LONGEST_REST = 16, 512  # tokens


class Costs(NamedTuple):
    """What drafting adds to a step, as shares of a pass of one row."""

    row: float
    wait: float = 0.0  # for a token to reach the host, after which the device is idle until the next pass is queued


class EarlierRows:
    """The newest replies to batch rows, each after the end of its prompt."""

    def __init__(self) -> None:
        self._rows: deque[tuple[str, str]] = deque(maxlen=_EARLIER_ROWS)

    def add(self, sequence: Sequence) -> None:
        start = max(len(sequence.prompt) - _LONGEST_MATCH, 0)
        self._rows.append((sequence.owner, _as_text(sequence.keys[start : start + _EARLIER_TOKENS]) + _BREAK))

    def of(self, owner: str) -> str:
        """Never another owner's: how fast a reply comes would tell what it has in common with theirs."""
        return "".join(tokens for whose, tokens in self._rows if whose == owner)

    def clear(self) -> None:
        self._rows.clear()


class Drafter:
    """Guesses at every step, and keeps a record of its guesses whether or not they were worth a row in the pass."""

    def __init__(self, earlier: str, prompt: np.ndarray, costs: Costs) -> None:
        self._text, self._costs = earlier + _as_text(prompt), costs
        self._reply_start = len(self._text)
        self._hits, self._tries = [0.0] * len(_USUAL_HIT_RATES), [0.0] * len(_USUAL_HIT_RATES)
        self._guess = 0, "", 0  # where it starts, its tokens, and its match's length

    def draft(self, reply: list[int], most: int, streams: int = 1, after: Iterable[int] = ()) -> list[int]:
        """The tokens after `reply` and `after` that are expected to raise the speed of all `streams` together."""
        guess, rates = self._guess_after(reply, after, most)
        count, gain = self._best(rates, streams)
        return list(map(ord, guess[:count])) if gain > self._costs.wait else []

    def promises(self, reply: list[int], most: int, streams: int = 1) -> bool:
        """Whether to wait for the token in flight: if it is the guessed one, a draft will follow."""
        _, rates = self._guess_after(reply, (), most + 1)
        return len(rates) > 1 and rates[0] * (self._best(rates[1:], streams)[1] - self._costs.wait) > self._costs.wait

    def _guess_after(self, reply: list[int], after: Iterable[int], count: int) -> tuple[str, list[float]]:
        """The guess, and each token's chance if those before it are right."""
        self._text += "".join(map(chr, reply[len(self._text) - self._reply_start :]))
        text = self._text + "".join(map(chr, after))
        self._score(text)
        guess, matched = _continuation(text, count)
        self._guess = len(text), guess, matched
        lengths = (min(matched + ahead, _LONGEST_MATCH) for ahead in range(len(guess)))
        usual, hits, tries = _USUAL_HIT_RATES, self._hits, self._tries
        return guess, [(hits[n] + _USUAL_WEIGHT * usual[n]) / (tries[n] + _USUAL_WEIGHT) for n in lengths]

    def _best(self, rates: list[float], streams: int) -> tuple[int, float]:
        """How many of the guessed tokens are worth a row, and the time that they should save, in passes."""
        row, count = self._costs.row, 0
        chance, tokens, cost = 1.0, float(streams), 1 + (streams - 1) * row
        for rate in rates:
            chance *= rate
            if chance / row <= tokens / cost:
                break
            count, tokens, cost = count + 1, tokens + chance, cost + row
        return count, (tokens - streams) * (1 + (streams - 1) * row) / streams - count * row

    def _score(self, text: str) -> None:
        start, guess, matched = self._guess
        for count, (guessed, actual) in enumerate(zip(guess, text[start:], strict=False)):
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


def worth_asking(rates: list[float], most: int, streams: int, costs: Costs, head_cost: float) -> tuple[int, int]:
    """For how many of the replies with these hit rates, best first, the head should draft, and how many tokens.

    One pass of the head serves them all. The costs are shares of a decoder's pass of one row.
    """

    def speed(choice: tuple[int, int]) -> float:
        replies, count = choice
        tokens = streams + sum(rate**ahead for rate in rates[:replies] for ahead in range(1, count + 1))
        return tokens / (1 + (streams - 1 + replies * count) * costs.row + count * head_cost + bool(count) * costs.wait)

    return max([(0, 0), *product(range(1, len(rates) + 1), range(1, most + 1))], key=speed)


def _as_text(keys: np.ndarray) -> str:
    """A character for each token. A search runs at every step, and that of `str` takes microseconds."""
    return np.where(keys < 0, ord(_BREAK), keys).astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")


def _continuation(text: str, count: int) -> tuple[str, int]:
    """What followed the latest of the longest earlier matches of the text's end, and that match's length."""
    start, matched = len(text) - 1, 0
    while matched < min(_LONGEST_MATCH, len(text)) and text[-matched - 1] != _BREAK:
        ending = text[-matched - 1 :]
        found = text.rfind(ending, 0, start)
        while found >= 0 and text[found + len(ending)] == _BREAK:
            found = text.rfind(ending, 0, found + matched)
        if found < 0:
            break
        start, matched = found + len(ending), len(ending)
    following = islice(cycle(text[start : start + count]), count if matched else 0)  # a match near the end repeats
    return "".join(following).partition(_BREAK)[0], matched
