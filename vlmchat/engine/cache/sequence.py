"""The decoder's state for one request: cache keys, positions and KV pages."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from vlmchat.core.plan import PlacedImage, Plan
from vlmchat.engine.cache.kv_cache import Span
from vlmchat.engine.cache.mtp_cache import MtpCache


def image_key(image: PlacedImage) -> int:
    """A 56-bit hash of an image's pixels and layout. Details that give one layout give one key."""
    layout = image.layout
    identity = f"{image.ref.digest} {layout.width} {layout.height} {layout.tiles} {layout.image_tokens}"
    return int.from_bytes(hashlib.blake2b(identity.encode(), digest_size=7).digest())


@dataclass
class Sequence:
    prompt: np.ndarray  # token ids, with negative keys in the image slots
    positions: np.ndarray  # [prompt tokens, 3]: time, row, column
    owner: str
    generated: list[int] = field(default_factory=list)
    pages: list[Tensor] = field(default_factory=list)
    state: Tensor | None = None  # of the recurrent layers, if the model has any
    copies: dict[int, Tensor] = field(default_factory=dict)  # of the state, by length
    length: int = 0  # tokens whose keys and values are in the pages, or queued to be
    long: bool = False  # longer than `RopeSpec.switch`, so longrope's long frequencies apply
    free: bool = False  # see `Span.free`
    mtp: MtpCache = field(default_factory=MtpCache)

    @classmethod
    def of(cls, plan: Plan) -> Sequence:
        prompt, end = np.empty(len(plan.token_ids), np.int64), 0
        positions = np.tile(np.arange(len(prompt)), (3, 1)).T
        for image in plan.images:
            key = -1 - image_key(image)
            for start, length in image.slots:  # most of a prompt is slots, and converting Python's numbers is slow
                prompt[end:start] = plan.token_ids[end:start]
                end = start + length
                prompt[start:end] = np.arange(key, key := key - length, -1)
            if grid := image.layout.token_grid:  # whose slots are one run
                positions[start:end] = positions[start, 0] + np.indices((1, *grid)).reshape(3, -1).T
                positions[end:] -= length - max(grid)
        prompt[end:] = plan.token_ids[end:]
        return cls(prompt, positions, plan.prompt.owner)

    @property
    def keys(self) -> np.ndarray:
        return np.concatenate((self.prompt, np.array(self.generated, dtype=np.int64)))

    @property
    def namespace(self) -> tuple[str, bool]:
        """Sequences share pages only within one owner, and on one side of longrope's switch."""
        return self.owner, self.long

    def key(self, index: int) -> int:
        return int(self.prompt[index]) if index < len(self.prompt) else self.generated[index - len(self.prompt)]

    def positions_at(self, index: np.ndarray) -> np.ndarray:
        """As `Span.positions`. Tokens after the prompt run on from its last position."""
        known = np.minimum(index, len(self.prompt) - 1)
        positions = np.full((len(index), 4), int(self.long))
        positions[:, :3] = self.positions[known] + (index - known)[:, None]
        return positions

    def advance(self, count: int, copy_at: Collection[int] = ()) -> Span:
        """Take the next `count` tokens. The state is copied at those of the lengths `copy_at` that they reach."""
        if count == 1 and (past := self.length + 1 - len(self.prompt)) >= 0:  # a decode step, without numpy's calls
            time, row, column = self.positions[-1].tolist()
            positions = np.array([[time + past, row + past, column + past, self.long]], np.int64)
        else:
            positions = self.positions_at(np.arange(self.length, self.length + count))
        start, self.length = self.length, self.length + count
        if self.state is None:
            return Span(self.pages, start, positions, free=self.free)
        copies = {length: torch.empty_like(self.state) for length in copy_at if start < length <= self.length}
        self.copies |= copies
        return Span(self.pages, start, positions, self.state, copies)

    def take_back(self, count: int) -> list[Tensor | None]:
        """Forget the last tokens, before each of which the state was copied. Gives the state after each, for `keep`."""
        self.length -= count
        if self.state is None:
            return [None] * count
        self.state, *later = *(self.copies.pop(self.length + index) for index in range(count)), self.state
        return list(later)

    def keep(self, state: Tensor | None) -> None:
        """Have the first of the tokens taken back again. Its keys and values are still in the pages."""
        self.length, self.state = self.length + 1, state

    def release(self) -> None:
        self.pages, self.state, self.copies, self.mtp = [], None, {}, MtpCache()
