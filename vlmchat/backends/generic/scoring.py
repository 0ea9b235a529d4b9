"""The probability that a reply is each of some choices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from vlmchat.backends.generic.decoding import run

Ids = tuple[int, ...]
_NEGLIGIBLE = 1e-4  # a spelling that can add no more than this share to its choice is not worth a pass


def score_choices(
    model: Any, inputs: dict[str, Any], choices: Sequence[str], reply_ids: Callable[[str], Ids]
) -> list[float]:
    """A choice counts with or without a leading space or capital, less any longer choice that it begins.

    Not every cache can be cut back, so each spelling of several tokens takes a pass over the prompt. Those of one
    token share the first.
    """
    owners: dict[Ids, int] = {}
    for case in (str, str.upper, str.lower):
        for index, choice in enumerate(choices):
            for space in ("", " "):
                owners.setdefault(reply_ids(space + case(choice[:1]) + choice[1:]), index)
    owners.pop((), None)
    begins: dict[Ids, float] = {(): 1.0}  # the probability that the reply begins so

    def ceiling(ids: Ids) -> float:
        return begins[ids] if ids in begins else ceiling(ids[:-1])

    def follow(ids: Ids) -> None:
        depths = iter(range(len(ids)))

        def step(logits: torch.Tensor) -> int:
            depth, probabilities = next(depths), logits.double().softmax(-1)
            for other in owners:
                if len(other) > depth and other[:depth] == ids[:depth]:
                    begins[other[: depth + 1]] = begins[ids[:depth]] * float(probabilities[other[depth]])
            return ids[depth]

        run(model, inputs, len(ids), step)

    while unknown := [ids for ids in owners if ids not in begins]:
        ids = max(unknown, key=ceiling)
        known = sum(begins.get(other, 0.0) for other, index in owners.items() if index == owners[ids])
        if ceiling(ids) < _NEGLIGIBLE * known:
            del owners[ids]
        else:
            follow(ids)
    own: dict[Ids, float] = {}
    for ids in sorted(owners, key=len, reverse=True):
        own[ids] = max(0.0, begins[ids] - sum(share for other, share in own.items() if other[: len(ids)] == ids))
    return [sum(own[ids] for ids, owner in owners.items() if owner == index) for index in range(len(choices))]
