"""Keys and values in pages, and the prefixes kept for later requests.

A page is a tensor [attention layers, 2, kv_heads, PAGE, head_dim] of its own. So the cache takes memory only as it
grows, sequences share pages by holding the same tensors, and a page is freed when its last holder lets go.
A sequence writes only to pages that it made, past its own length, so what others hold never changes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from vlmchat.engine.cache.mtp_cache import MtpCache
from vlmchat.models.memory import PAGE

MAX_PREFIXES = 32


@dataclass(frozen=True)
class Span:
    """Rows of one sequence that a pass adds to its pages."""

    pages: list[Tensor]
    start: int
    positions: np.ndarray  # [rows, 4], as `Rope.angles` takes them
    state: Tensor | None = None  # of the recurrent layers, [layers, DeltaSpec.state_size]; the pass advances it
    copies: Mapping[int, Tensor] = field(default_factory=dict)  # where to copy the state when the length is the key
    free: bool = False  # its next token is drawn from the whole vocabulary, so unlikely tokens' logits may be rough

    @property
    def end(self) -> int:
        return self.start + len(self.positions)


@dataclass(frozen=True, eq=False)
class Prefix:
    keys: np.ndarray  # for each token, its id, or for an image slot a negative hash of pixels, layout and place
    pages: list[Tensor]
    namespace: Hashable  # only a request of the same namespace may use it
    background: bool
    mtp: MtpCache


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


def writable(pages: list[Tensor], length: int) -> list[Tensor]:
    """The pages of the first `length` tokens, with a copy of the last unless it is full."""
    whole, rest = divmod(length, PAGE)
    return pages[:whole] + ([pages[whole].clone()] if rest else [])


class PrefixCache:
    """The most recently used prefixes, newest last."""

    def __init__(self) -> None:
        self._prefixes: list[Prefix] = []

    @property
    def pages(self) -> int:
        return len(self._page_ids())

    def match(self, keys: np.ndarray, namespace: Hashable) -> tuple[int, list[Tensor], MtpCache]:
        """How many of these tokens are cached, pages with them that the caller may append to, and the head's rows."""
        shared = {prefix: _common(prefix.keys, keys) for prefix in self._prefixes if prefix.namespace == namespace}
        if not any(shared.values()):
            return 0, [], MtpCache()
        best = max(shared, key=shared.__getitem__)
        if 2 * shared[best] > len(best.keys):  # it counts as used only if most of it matched, not just a system prompt
            self._prefixes.remove(best)
            self._prefixes.append(best)
        return shared[best], writable(best.pages, shared[best]), best.mtp

    def store(
        self, keys: np.ndarray, pages: list[Tensor], namespace: Hashable, background: bool, mtp: MtpCache
    ) -> None:
        alike = [(prefix, _common(prefix.keys, keys)) for prefix in self._prefixes if prefix.namespace == namespace]
        if not len(keys) or any(shared == len(keys) < len(prefix.keys) for prefix, shared in alike):
            return
        covered = [prefix for prefix, shared in alike if shared == len(prefix.keys)]
        self._prefixes = [prefix for prefix in self._prefixes if prefix not in covered]
        self._prefixes.append(
            Prefix(keys, pages[: pages_for(len(keys))], namespace, background, mtp.before(len(keys) - 1))
        )
        if len(self._prefixes) > MAX_PREFIXES:
            self._evict()

    def trim(self, limit: int, live: Iterable[Tensor]) -> None:
        """Forget prefixes until at most `limit` pages are held by nothing but this cache."""
        in_use = set(map(id, live))
        while len(self._page_ids() - in_use) > max(limit, 0):
            self._evict()

    def clear(self) -> None:
        self._prefixes.clear()

    def _page_ids(self) -> set[int]:
        return {id(page) for prefix in self._prefixes[:] for page in prefix.pages}

    def _evict(self) -> None:
        """Batch rows go first, so that a batch cannot push chats out. The newest holds the batch's references."""
        older = self._prefixes[:-1]
        self._prefixes.remove(next((prefix for prefix in older if prefix.background), self._prefixes[0]))


def _common(a: np.ndarray, b: np.ndarray) -> int:
    length = min(len(a), len(b))
    differ = np.flatnonzero(a[:length] != b[:length])
    return int(differ[0]) if len(differ) else length
