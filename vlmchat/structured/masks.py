"""A mask says which tokens are allowed. It is int32, with one bit for each token, lowest first."""

from __future__ import annotations

import numpy as np


def pack(allowed: np.ndarray) -> np.ndarray:
    """A mask from one boolean for each token."""
    return np.packbits(np.pad(allowed, (0, -len(allowed) % 32)), bitorder="little").view(np.int32)


def unpack(mask: np.ndarray, size: int) -> np.ndarray:
    return np.unpackbits(mask.view(np.uint8), count=size, bitorder="little").view(bool)


def allows(mask: np.ndarray, token: int) -> bool:
    return bool(int(mask[token // 32]) >> token % 32 & 1)
