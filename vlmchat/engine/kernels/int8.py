"""Products of a prompt's rows with 4-bit weights, in 8-bit integers, which tensor cores multiply twice as fast or more.

Each row of the input and of the weights has one scale. Trained models have a few channels far larger than the rest,
which would leave the others no digits. So each 128 inputs are first mixed by a Hadamard matrix, on both sides: that
spreads the large ones, and leaves the product as it was (Ashkboos and others, arXiv 2404.00456).
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from vlmchat.engine.kernels.card import Card
from vlmchat.engine.kernels.int4 import scale_and_zero, steps_from_zero
from vlmchat.engine.layers.linear import Int4

LEAST_WORK = 2**34  # multiplications; with fewer, the two further launches cost more than is saved
_BLOCK = 128  # rows, outputs and inputs of a program's product
_BAND = 16  # blocks of rows
_MIXED_OUTPUTS, _MIXED_TILES = 64, 8  # of the weights, for a program
_UNIT = tl.constexpr(1 / 127**2 / 128)  # of a product of bytes, against the two peaks; mixing enlarges it 128 times
_peaks: WeakKeyDictionary[Int4, Tensor] = WeakKeyDictionary()


@triton.jit
def _mix(quarters):
    """Four blocks of 32 columns, times the Hadamard matrix of order 128. That of 32 has the parity of i & j."""
    bits = tl.arange(0, 32)[:, None] & tl.arange(0, 32)[None, :]
    hadamard = tl.where(0x69969669 >> bits & 1 == 1, 1.0, -1.0).to(quarters[0].dtype)
    a, b = tl.dot(quarters[0], hadamard), tl.dot(quarters[1], hadamard)
    c, d = tl.dot(quarters[2], hadamard), tl.dot(quarters[3], hadamard)
    a, b, c, d = a + b, a - b, c + d, c - d
    return a + c, b + d, a - c, b - d


@triton.jit
def _largest(mixed):
    return tl.maximum(tl.maximum(tl.abs(mixed[0]), tl.abs(mixed[1])), tl.maximum(tl.abs(mixed[2]), tl.abs(mixed[3])))


@triton.jit
def _store_bytes(pointers, mixed, gain, mask):
    """Each column's four numbers go into one word. The order of the inputs is free, as it is the same on both sides."""
    words = tl.zeros(mixed[0].shape, tl.int32)
    for j in tl.static_range(4):  # adding 1.5 * 2**23 leaves the nearest integer in the low bits
        words |= ((mixed[j] * gain + 12582912.0).to(tl.int32, bitcast=True) & 255) << 8 * j
    tl.store(pointers, words, mask)


@triton.jit
def _mix_inputs(x_ptr, out_ptr, peaks_ptr, inputs: tl.constexpr, block_tiles: tl.constexpr):
    tiles: tl.constexpr = (inputs + 127) // 128
    row, tile, c = tl.program_id(0), tl.arange(0, block_tiles)[:, None], tl.arange(0, 32)[None, :]
    quarters = ()  # type: tuple[tl.tensor, ...]
    for j in tl.static_range(4):
        k = tile * 128 + j * 32
        quarters += (tl.load(x_ptr + row * inputs + k + c, k < inputs, other=0.0),)
    mixed = _mix(quarters)
    largest = _largest(mixed)
    peak = tl.max(tl.where(largest < float("inf"), largest, float("inf")))  # a NaN must not be lost
    _store_bytes(out_ptr + (row * tiles + tile) * 32 + c, mixed, 127 / tl.maximum(peak, 1e-30), tile < tiles)
    tl.store(peaks_ptr + row, peak)


@triton.jit
def _mix_weights(
    words_ptr, groups_ptr, peaks_ptr, out_ptr, tiles, share,
    group_size: tl.constexpr, block: tl.constexpr, on_gpu: tl.constexpr,
):  # fmt: skip
    """Without `out_ptr`, it finds the peaks."""
    n, c = tl.program_id(1) * block + tl.arange(0, block)[:, None], tl.arange(0, 32)[None, :]
    peaks = tl.load(peaks_ptr + n)
    for tile in range(tl.program_id(0) * share, tl.minimum(tl.program_id(0) * share + share, tiles)):
        index = n // 128 * tiles + tile
        words = tl.load(words_ptr + index * 4096 + n % 128 * 32 + c)
        quarters = ()  # type: tuple[tl.tensor, ...]
        for j in tl.static_range(4):
            group = index * (128 // group_size) + j * 32 // group_size
            scale, zero = scale_and_zero(tl.load(groups_ptr + group * 128 + n % 128))
            quarters += (steps_from_zero(words, zero, 4 * j, tl.float16, on_gpu) * scale.to(tl.float16),)
        mixed = _mix(quarters)
        if out_ptr is None:
            peaks = tl.maximum(peaks, tl.max(_largest(mixed), 1, keep_dims=True))
        else:
            _store_bytes(out_ptr + (n * tiles + tile) * 32 + c, mixed, 127 / peaks, None)
    if out_ptr is None:
        tl.store(peaks_ptr + n, peaks)


@triton.jit
def _block(matrix, row, column, width, size: tl.constexpr, described: tl.constexpr):
    if described:
        block = matrix.load([row, column])
    else:
        block = tl.load(matrix + (row + tl.arange(0, size))[:, None] * width + column + tl.arange(0, size)[None, :])
    return block


@triton.jit(do_not_specialize=["rows"])
def _multiply_bytes(
    x, x_peaks_ptr, weights, peaks_ptr, bias_ptr, out_ptr, rows, outputs, inputs,
    gated: tl.constexpr, block: tl.constexpr, band: tl.constexpr, described: tl.constexpr,
):  # fmt: skip
    """Programs that run together take a band of rows, and so share what they read."""
    in_band = band * tl.cdiv(outputs, block)
    first, place = tl.program_id(0) // in_band * band, tl.program_id(0) % in_band
    height = tl.minimum(tl.cdiv(rows, block) - first, band)
    top, left = (first + place % height) * block, place // height * block
    total = tl.zeros((block, block), tl.int32)
    for start in range(0, inputs, block):
        a, b = _block(x, top, start, inputs, block, described), _block(weights, left, start, inputs, block, described)
        total = tl.dot(a, b.T, total, out_dtype=tl.int32)
    m, n = top + tl.arange(0, block)[:, None], left + tl.arange(0, block)[None, :]
    y = total.to(tl.float32) * (tl.load(x_peaks_ptr + m, m < rows) * _UNIT) * tl.load(peaks_ptr + n)
    if bias_ptr is not None:
        y += tl.load(bias_ptr + n, n < outputs).to(tl.float32)
    if gated:
        gate, up = tl.split(y.reshape(block, block // 2, 2))
        half = left // 2 + tl.arange(0, block // 2)[None, :]
        tl.store(out_ptr + m * (outputs // 2) + half, gate * tl.sigmoid(gate) * up, (m < rows) & (half < outputs // 2))
    else:
        tl.store(out_ptr + m * outputs + n, y, (m < rows) & (n < outputs))


def pays(card: Card, linear: Int4, rows: int) -> bool:
    return card.fast_bytes and rows * linear.in_features * linear.out_features >= LEAST_WORK


def multiply(card: Card, x: Tensor, linear: Int4, gated: bool = False) -> Tensor:
    """`gated` gives silu(gate) * up."""
    rows, (strips, tiles) = len(x), linear.words.shape[:2]
    row_blocks, x_peaks = triton.cdiv(rows, _BLOCK), x.new_empty(rows, dtype=torch.float32)
    rounded = x.new_empty(row_blocks * _BLOCK, tiles * 128, dtype=torch.int8)
    block_tiles = max(16, triton.next_power_of_2(tiles))
    warps = min(block_tiles // 16, 8)
    _mix_inputs[(rows,)](x, rounded.view(torch.int32), x_peaks, linear.in_features, block_tiles, num_warps=warps)
    weights, peaks = _round_weights(card, linear)
    out = x.new_empty(rows, linear.out_features // 2 if gated else linear.out_features)
    described = card.capability >= 90  # to the copy engine
    left, right = (TensorDescriptor.from_tensor(t, [_BLOCK, _BLOCK]) if described else t for t in (rounded, weights))
    _multiply_bytes[(row_blocks * strips,)](
        left, x_peaks, right, peaks, linear.bias, out, rows, linear.out_features, tiles * 128, gated, _BLOCK, _BAND,
        described, num_stages=3, num_warps=4 if card.capability == 90 else 8,
    )  # fmt: skip
    return out


def _round_weights(card: Card, linear: Int4) -> tuple[Tensor, Tensor]:
    """The bytes are made anew for each chunk of a prompt, as they would double the model's size. The peaks are kept."""
    strips, tiles = linear.words.shape[:2]
    packed, blocks = (linear.words, linear.groups.view(torch.int32)), strips * 128 // _MIXED_OUTPUTS
    known = linear.group_size, _MIXED_OUTPUTS, card.capability > 0
    if (peaks := _peaks.get(linear)) is None:
        peaks = linear.words.new_full((strips * 128,), 1e-30, dtype=torch.float32)
        _mix_weights[1, blocks](*packed, peaks, None, tiles, tiles, *known)
        _peaks[linear] = peaks
    weights = linear.words.new_empty(strips * 128, tiles * 128, dtype=torch.int8)
    grid = triton.cdiv(tiles, _MIXED_TILES), blocks
    _mix_weights[grid](*packed, peaks, weights.view(torch.int32), tiles, _MIXED_TILES, *known)
    return weights, peaks
