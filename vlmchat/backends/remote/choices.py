"""The probability of each choice, from the likeliest tokens that a server reports at each step of a reply."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from vlmchat.backends.remote.client import Json

Step = tuple[bytes, dict[bytes, float]]  # the token that was taken, and the probabilities of the likeliest
Continuer = Callable[[str], list[Step]]
"""Gives the steps of the likeliest reply that starts with this text."""

TOP_LOGPROBS = 20  # the most that every engine gives
MOST_REQUESTS = 6
WORTH_A_REQUEST = 0.02

# Byte-level vocabularies spell a byte as itself if that is printable, and otherwise as a letter from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


def weigh(choices: Sequence[str], steps_after: Continuer, can_continue: bool) -> list[float]:
    """One request follows the likeliest reply. A side branch that starts a choice gets a request of its own.

    A branch too unlikely for that, or that the server cannot continue, is taken to finish what it started.
    """
    spelled: dict[bytes, int] = {}  # a choice counts with or without a capital
    for spell in (str, lambda text: text[:1].upper() + text[1:], lambda text: text[:1].lower() + text[1:]):
        for index, choice in enumerate(choices):
            spelled.setdefault(spell(choice).encode(), index)
    weights = [0.0] * len(choices)
    branches = [(1.0, b"")]
    requests = 0

    def begun(text: bytes) -> set[int]:
        text = text.lstrip()
        return {index for choice, index in spelled.items() if choice.startswith(text) and choice != text}

    def said(text: bytes) -> int | None:
        """The longest choice that the text starts with as a whole word."""
        text = text.lstrip()
        whole = [choice for choice in spelled if text.startswith(choice) and not text[len(choice) :][:1].isalnum()]
        return spelled[max(whole, key=len)] if whole else None

    def settle(text: bytes, chance: float) -> None:
        whole = said(text)
        sharing = {whole} if whole is not None else begun(text) if text.strip() else set()
        for index in sharing:
            weights[index] += chance / len(sharing)

    while branches:
        branches.sort()
        chance, text = branches.pop()
        start = _as_text(text)
        affordable = can_continue and chance >= WORTH_A_REQUEST and requests < MOST_REQUESTS
        if requests and not (affordable and start.strip()):
            settle(text, chance)
            continue
        requests += 1
        for taken, chances in steps_after(start):
            going_on = {token: p for token, p in chances.items() if token and begun(text + token)}
            ending = {
                t: p for t, p in chances.items() if t not in going_on and said(text + t) not in (None, said(text))
            }
            for token, p in ending.items():
                settle(text + token, chance * p)
            if said(text) is not None:  # "red" is the answer unless it goes on to "red panda"
                settle(text, chance * max(0.0, 1 - sum(going_on.values()) - sum(ending.values())))
            branches += [(chance * p, text + token) for token, p in going_on.items() if token != taken]
            chance, text = chance * going_on.get(taken, 0.0), text + taken
            if not chance:
                break
        if said(text) is not None:
            settle(text, chance)
    return weights


def read_step(entry: Json, raw_tokens: bool) -> Step:
    """From an entry of OpenAI's `logprobs.content`. Some servers leave the token taken out of the likeliest."""
    taken = _bytes(entry, raw_tokens)
    chances: dict[bytes, float] = {}
    for item in entry.get("top_logprobs") or ():
        token = _bytes(item, raw_tokens)
        chances[token] = chances.get(token, 0.0) + math.exp(min(0.0, item["logprob"] or 0.0))
    chances.setdefault(taken, math.exp(min(0.0, entry["logprob"] or 0.0)))
    return taken, chances


def _bytes(item: Json, raw_tokens: bool) -> bytes:
    token = item.get("token") or ""
    if not raw_tokens:
        return bytes(item.get("bytes") or token.encode())
    if single := re.fullmatch("<0x([0-9A-F]{2})>", token):
        return bytes.fromhex(single[1])
    with suppress(KeyError):
        return bytes(_BYTE_OF[letter] for letter in token)
    return token.replace("▁", " ").encode()


def _as_text(data: bytes) -> str:
    """Empty if it ends inside a character, from where no server can be asked to go on."""
    with suppress(UnicodeDecodeError):
        return data.decode()
    return ""
