"""The probability that a reply is each of some choices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from vlmchat.backends.generic.decoding import run
from vlmchat.backends.spellings import Ids, shares, spelled_ids

_NEGLIGIBLE = 1e-4  # a spelling that can add no more than this share to its choice is not worth a pass


def score_choices(
    model: Any, inputs: dict[str, Any], choices: Sequence[str], reply_ids: Callable[[str], Ids]
) -> list[float]:
    """Not every cache can be cut back, so each spelling of several tokens takes a pass over the prompt.

    Those of one token share the first.
    """
    owners = spelled_ids(choices, reply_ids)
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
    return shares(owners, begins, len(choices))
