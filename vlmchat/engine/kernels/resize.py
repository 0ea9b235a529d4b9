"""Resizing 8-bit pixels in Pillow's fixed-point arithmetic, so that the bytes are Pillow's."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import torch
import triton
import triton.language as tl
from PIL.Image import Resampling
from torch import Tensor

_FRACTION = 22  # bits of a weight
_BITS, _HALF = tl.constexpr(_FRACTION), tl.constexpr(2**_FRACTION // 2)
_BLOCK = 512
_FILTERS = {  # how far each reaches, and its weight at a distance within that
    Resampling.BILINEAR: (1, lambda x: 1 - x),
    Resampling.BICUBIC: (2, lambda x: np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, 2 - ((x - 5) * x + 8) * x / 2)),
    Resampling.LANCZOS: (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}


@triton.jit(do_not_specialize=["total", "before", "after", "inner", "taps"])
def _resample(x_ptr, table_ptr, out_ptr, total, before, after, inner, taps, block: tl.constexpr):
    """From [outer, before, inner] to [outer, after, inner]."""
    at = tl.program_id(0) * block + tl.arange(0, block)
    inside, line = at < total, at // inner
    table_ptr += line % after * (1 + taps)
    x_ptr += (line // after * before + tl.load(table_ptr, inside, other=0)) * inner + at % inner
    sums = tl.full((block,), _HALF, tl.int32)
    for tap in range(taps):
        weights = tl.load(table_ptr + 1 + tap, inside, other=0)
        sums += weights * tl.load(x_ptr + tap * inner, weights != 0, other=0).to(tl.int32)
    tl.store(out_ptr + at, tl.minimum(tl.maximum(sums >> _BITS, 0), 255).to(tl.uint8), inside)


def resize(pixels: Tensor, size: tuple[int, int], resample: Resampling) -> Tensor:
    """uint8 [height, width, 3] to `size`, which is a width and a height: first each row, then each column."""
    for axis, after in zip((1, 0), size, strict=True):
        before, inner = pixels.shape[axis], pixels.stride(axis)
        if before != after:
            table = torch.from_numpy(_table(before, after, resample)).to(pixels.device)
            out = pixels.new_empty(*pixels.shape[:axis], after, *pixels.shape[axis + 1 :])
            grid = (triton.cdiv(out.numel(), _BLOCK),)
            _resample[grid](pixels, table, out, out.numel(), before, after, inner, table.shape[1] - 1, _BLOCK)
            pixels = out
    return pixels


@lru_cache(16)
def _table(before: int, after: int, resample: Resampling) -> np.ndarray:
    """For each output: the first input that it reads, then a weight for each input from there."""
    radius, weigh = _FILTERS[resample]
    stretch = max(before / after, 1)
    centres, reach = (np.arange(after)[:, None] + 0.5) * (before / after), radius * stretch
    first, end = ((centres + side + 0.5).astype(int).clip(0, before) for side in (-reach, reach))
    inputs = first + np.arange(2 * math.ceil(reach) + 1)
    distances = abs((inputs - centres + 0.5) * (1 / stretch))
    weights = np.where((inputs < end) & (distances < radius), weigh(distances), 0)
    shares = weights / weights.cumsum(1)[:, -1:] * 2**_FRACTION  # `sum` would add in another order
    return np.hstack((first, shares + np.copysign(0.5, shares))).astype(np.int32)
