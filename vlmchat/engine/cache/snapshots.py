"""Copies of the recurrent layers' state. Unlike keys and values it cannot be cut back, so a later request can resume
only at a length where a copy was taken.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from vlmchat.core.plan import Plan

_WORTH_A_COPY = 64  # tokens that it would save


@dataclass(frozen=True, eq=False)
class Snapshot:
    keys: np.ndarray  # of the tokens that the state has taken in
    state: Tensor
    namespace: Hashable
    background: bool
    unread: Mapping[int, Tensor] = field(default_factory=dict)  # see `MtpCache.unread`


class SnapshotCache:
    """The most recently used snapshots, newest last."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._snapshots: list[Snapshot] = []

    def __len__(self) -> int:
        return len(self._snapshots)

    def longest(self, keys: np.ndarray, namespace: Hashable) -> Snapshot | None:
        """The snapshot that has taken in the most of these tokens, and no others."""
        own = (each for each in self._snapshots if each.namespace == namespace)
        fitting = (each for each in own if np.array_equal(each.keys, keys[: len(each.keys)]))
        if best := max(fitting, key=lambda each: len(each.keys), default=None):
            self._snapshots.remove(best)
            self._snapshots.append(best)
        return best

    def store(self, new: Snapshot) -> None:
        """A batch cannot push out more than half of the chats' snapshots."""
        self._snapshots = [
            each
            for each in self._snapshots
            if each.namespace != new.namespace or not np.array_equal(each.keys, new.keys)
        ]
        self._snapshots.append(new)
        if len(self._snapshots) > self._most:
            batches = [each for each in self._snapshots if each.background]
            self._snapshots.remove((batches if 2 * len(batches) > self._most else self._snapshots)[0])

    def clear(self) -> None:
        self._snapshots.clear()


def lengths_to_copy(plan: Plan, resumed: int, shared: int) -> set[int]:
    """Where later prompts are likely to part from this one, of which `shared` tokens were in an earlier prompt too.

    A follow-up or a retry parts at the reply's header, an edited question after the last image, and a batch's next
    row after the image before that. For the rest, a place where two prompts have parted is a likely one for a third.
    """
    lengths = {len(plan.token_ids) - plan.opening, *(sum(image.slots[-1]) for image in plan.images[-2:])}
    if all(abs(shared - length) >= _WORTH_A_COPY for length in (resumed, *lengths)):
        lengths.add(shared)
    return {length for length in lengths if length > resumed}
