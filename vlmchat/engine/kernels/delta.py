"""The recurrent layers. A program holds its part of a state in registers, and takes it through one sequence's rows.

A step's rows are taken one by one, and a prompt's in chunks, on the tensor cores. States are reached as pages are, by
their distance from the anchor in units of 16 numbers. These kernels wait for the one before them to end.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from vlmchat.engine.kernels.card import load_sum
from vlmchat.engine.layers.decoder import DeltaNet
from vlmchat.engine.layers.delta import L2_EPS
from vlmchat.models.families.spec import DeltaSpec

_CHANNELS = 128  # for each program of the convolution
_PIECE = 8  # rows of a sequence for each program of the convolution
_CHUNK = 16
_VALUES = 16  # rows of a head's matrix for each program of the recurrence


@dataclass(frozen=True)
class Runs:
    """The consecutive rows of each sequence."""

    anchor: Tensor  # float32
    table: Tensor  # [rows, 3]: at a run's first row its length and its state; at any row, a copy to make, or 0
    sequences: int  # only this many of the first rows can begin a run


@triton.jit(do_not_specialize=["rows", "layer"])
def _convolve(
    qkv_ptr, weights_ptr, out_ptr, anchor_ptr, table_ptr, rows, layer,
    width: tl.constexpr, channels: tl.constexpr, state_size: tl.constexpr, parts: tl.constexpr, block: tl.constexpr,
    piece: tl.constexpr,
):  # fmt: skip
    """The first piece's program reads the state's three earlier inputs, so it is the one to replace them."""
    first, c = tl.program_id(0), tl.program_id(1) * block + tl.arange(0, block)
    count = tl.load(table_ptr + 3 * first).to(tl.int32)
    start = tl.program_id(2) * piece
    if start < count:
        inside = c < channels
        tails = anchor_ptr + (layer + 1) * state_size - 3 * channels + c
        own = tails + tl.load(table_ptr + 3 * first + 1) * 16
        w0, w1 = tl.load(weights_ptr + c, inside), tl.load(weights_ptr + channels + c, inside)
        w2, w3 = tl.load(weights_ptr + 2 * channels + c, inside), tl.load(weights_ptr + 3 * channels + c, inside)
        if start == 0:
            x0, x1, x2 = tl.load(own, inside), tl.load(own + channels, inside), tl.load(own + 2 * channels, inside)
        else:
            x0, x1, x2 = _rows_before(qkv_ptr + c, first + start, inside, rows, width, parts)
        for row in range(first + start, first + tl.minimum(start + piece, count)):
            x3 = load_sum(qkv_ptr + row * width + c, inside, rows * width, parts)
            mixed = w0 * x0 + w1 * x1 + w2 * x2 + w3 * x3
            tl.store(out_ptr + row * channels + c, mixed * tl.sigmoid(mixed), inside)
            x0, x1, x2 = x1, x2, x3
            copy = tl.load(table_ptr + 3 * row + 2) * 16
            if copy != 0:
                _store_tail(tails + copy, x0, x1, x2, inside, channels)
        if start == 0:
            if count > piece:
                x0, x1, x2 = _rows_before(qkv_ptr + c, first + count, inside, rows, width, parts)
            _store_tail(own, x0, x1, x2, inside, channels)


@triton.jit
def _rows_before(pointers, row, inside, rows, width: tl.constexpr, parts: tl.constexpr):
    x0 = load_sum(pointers + (row - 3) * width, inside, rows * width, parts)
    x1 = load_sum(pointers + (row - 2) * width, inside, rows * width, parts)
    return x0, x1, load_sum(pointers + (row - 1) * width, inside, rows * width, parts)


@triton.jit
def _store_tail(pointers, x0, x1, x2, inside, channels: tl.constexpr):
    tl.store(pointers, x0, inside)
    tl.store(pointers + channels, x1, inside)
    tl.store(pointers + 2 * channels, x2, inside)


@triton.jit(do_not_specialize=["rows", "layer"])
def _recur(
    mixed_ptr, rates_ptr, decay_ptr, bias_ptr, out_ptr, anchor_ptr, table_ptr, rows, layer, eps, scale,
    key_heads: tl.constexpr, heads: tl.constexpr, key_dim: tl.constexpr, value_dim: tl.constexpr,
    state_size: tl.constexpr, parts: tl.constexpr, block: tl.constexpr,
):  # fmt: skip
    keys: tl.constexpr = key_heads * key_dim
    values: tl.constexpr = heads * value_dim
    first, head = tl.program_id(0), tl.program_id(1) * block // value_dim
    count = tl.load(table_ptr + 3 * first).to(tl.int32)
    if count > 0:
        v, d = tl.program_id(1) * block + tl.arange(0, block), tl.arange(0, key_dim)
        places = anchor_ptr + layer * state_size + v[:, None] * key_dim + d[None, :]
        own = tl.load(table_ptr + 3 * first + 1) * 16
        matrix = tl.load(places + own)
        decay, bias = tl.load(decay_ptr + head), tl.load(bias_ptr + head)
        query = head // (heads // key_heads) * key_dim + d
        for row in range(first, first + count):
            source, rates = mixed_ptr + row * (2 * keys + values), rates_ptr + row * 2 * heads + head
            q, k, value = tl.load(source + query), tl.load(source + keys + query), tl.load(source + 2 * keys + v)
            strength = tl.sigmoid(load_sum(rates, count > 0, rows * 2 * heads, parts))
            fading = load_sum(rates + heads, count > 0, rows * 2 * heads, parts) + bias
            k *= tl.rsqrt(tl.sum(k * k) + eps)
            matrix *= tl.exp(decay * _softplus(fading))
            matrix += (strength * (value - tl.sum(matrix * k[None, :], 1)))[:, None] * k[None, :]
            read = tl.sum(matrix * q[None, :], 1) * (tl.rsqrt(tl.sum(q * q) + eps) * scale)
            tl.store(out_ptr + row * values + v, read)
            copy = tl.load(table_ptr + 3 * row + 2) * 16
            if copy != 0:
                tl.store(places + copy, matrix)
        tl.store(places + own, matrix)


@triton.jit(do_not_specialize=["rows", "layer"])
def _recur_in_chunks(
    mixed_ptr, rates_ptr, decay_ptr, bias_ptr, out_ptr, anchor_ptr, table_ptr, rows, layer, eps, scale,
    key_heads: tl.constexpr, heads: tl.constexpr, key_dim: tl.constexpr, value_dim: tl.constexpr,
    state_size: tl.constexpr, parts: tl.constexpr, block: tl.constexpr, chunk: tl.constexpr,
):  # fmt: skip
    """`_recur` for a single sequence, as `layers.delta._chunk` does it. A chunk ends early where a copy is due."""
    keys: tl.constexpr = key_heads * key_dim
    values: tl.constexpr = heads * value_dim
    head, count = tl.program_id(1) * block // value_dim, tl.load(table_ptr).to(tl.int32)
    v, d, i = tl.program_id(1) * block + tl.arange(0, block), tl.arange(0, key_dim), tl.arange(0, chunk)
    places = anchor_ptr + layer * state_size + v[None, :] * key_dim + d[:, None]
    own = tl.load(table_ptr + 1) * 16
    matrix = tl.load(places + own, count > 0)
    decay, bias = tl.load(decay_ptr + head), tl.load(bias_ptr + head)
    query, first = head // (heads // key_heads) * key_dim + d[None, :], 0
    while first < count:
        row = tl.minimum(first + i, count - 1)
        source, rates = mixed_ptr + row[:, None] * (2 * keys + values), rates_ptr + row * 2 * heads + head
        q, k, value = tl.load(source + query), tl.load(source + keys + query), tl.load(source + 2 * keys + v[None, :])
        strength = tl.sigmoid(load_sum(rates, row >= 0, rows * 2 * heads, parts))
        fading = decay * _softplus(load_sum(rates + heads, row >= 0, rows * 2 * heads, parts) + bias)
        copies = tl.load(table_ptr + 3 * row + 2)
        last = tl.min(tl.where((copies != 0) | (row == count - 1), i, chunk - 1))
        strength, fading = tl.where(i <= last, strength, 0.0)[:, None], tl.where(i <= last, fading, 0.0)
        faded, whole = tl.cumsum(fading, 0), tl.sum(fading)
        q *= tl.rsqrt(tl.sum(q * q, 1) + eps)[:, None] * scale
        k *= tl.rsqrt(tl.sum(k * k, 1) + eps)[:, None]
        between = tl.where(i[:, None] >= i[None, :], tl.exp(tl.minimum(faded[:, None] - faded[None, :], 0.0)), 0.0)
        left = tl.exp(faded)[:, None]
        solver = _inverse(strength * tl.dot(k, k.T) * between, chunk)
        corrections = tl.dot(solver, strength * (value - left * tl.dot(k, matrix)))
        read = tl.dot(tl.dot(q, k.T) * between, corrections, left * tl.dot(q, matrix))
        tl.store(out_ptr + row[:, None] * values + v[None, :], read, (i <= last)[:, None])
        matrix = tl.dot(k.T, corrections * tl.exp(whole - faded)[:, None], matrix * tl.exp(whole))
        copy = tl.sum(tl.where(i == last, copies, 0)) * 16
        if copy != 0:
            tl.store(places + copy, matrix)
        first += last + 1
    tl.store(places + own, matrix, count > 0)


@triton.jit
def _inverse(overlap, size: tl.constexpr):
    """Of the identity plus what is below the diagonal, from that of diagonal blocks that double in size."""
    i, j = tl.arange(0, size)[:, None], tl.arange(0, size)[None, :]
    inverse = tl.where(i == j, 1.0, tl.where((i > j) & (i ^ j == 1), -overlap, 0.0))
    for level in tl.static_range(1, 6):
        if 1 << level < size:
            corner = tl.where((i > j) & ((i ^ j) >> level == 1), overlap, 0.0)
            inverse -= tl.dot(tl.dot(inverse, corner), inverse)
    return inverse


@triton.jit
def _softplus(x):
    """Near 0, log(1 + t) would round away the slow fading that a long memory depends on."""
    t = tl.exp(-tl.abs(x))
    return tl.maximum(x, 0.0) + tl.where(t < 1e-3, t - t * t / 2, tl.log(1 + t))


@triton.jit
def _gate_norm(
    read_ptr, qkv_ptr, weight_ptr, out_ptr, eps,
    width: tl.constexpr, heads: tl.constexpr, dim: tl.constexpr, parts: tl.constexpr, block: tl.constexpr,
):  # fmt: skip
    row, head, d = tl.program_id(0), tl.program_id(1) * block + tl.arange(0, block)[:, None], tl.arange(0, dim)[None, :]
    at, inside = head * dim + d, (head < heads) & (d < dim)
    read = tl.load(read_ptr + row * heads * dim + at, inside, other=0.0)
    gate = load_sum(qkv_ptr + (row + 1) * width - heads * dim + at, inside, tl.num_programs(0) * width, parts)
    read *= tl.rsqrt(tl.sum(read * read, 1) / dim + eps)[:, None] * tl.load(weight_ptr + d)
    tl.store(out_ptr + row * heads * dim + at, read * gate * tl.sigmoid(gate), inside)


def recur(
    spec: DeltaSpec, delta: DeltaNet, qkv: Tensor, rates: Tensor, index: int, runs: Runs, eps: float, dtype: torch.dtype
) -> Tensor:
    """`qkv` and `rates` are [parts, rows, width]. Rows of padding give zeros."""
    parts, rows, width = qkv.shape
    mixed = qkv.new_empty(rows, spec.channels, dtype=torch.float32)
    read, out = mixed.new_zeros(rows, spec.values), mixed.new_empty(rows, spec.values, dtype=dtype)
    pieces = triton.cdiv(rows, _PIECE)
    _convolve[runs.sequences, triton.cdiv(spec.channels, _CHANNELS), pieces](
        qkv, delta.convolution, mixed, runs.anchor, runs.table, rows, index,
        width, spec.channels, spec.state_size, parts, _CHANNELS, _PIECE, num_warps=1,
    )  # fmt: skip
    arguments = (
        mixed, rates, delta.decay, delta.decay_bias, read, runs.anchor, runs.table, rows, index, L2_EPS,
        spec.key_dim**-0.5, spec.key_heads, spec.value_heads, spec.key_dim, spec.value_dim,
        spec.state_size, len(rates),
    )  # fmt: skip
    if runs.sequences == 1 and rows > _PIECE:
        block = min(2 * _VALUES, spec.value_dim)
        _recur_in_chunks[1, spec.values // block](*arguments, block, _CHUNK)
    else:
        _recur[runs.sequences, spec.values // _VALUES](*arguments, _VALUES, num_warps=1)
    _gate_norm[rows, triton.cdiv(spec.value_heads, 8)](
        read, qkv, delta.norm, out, eps, width, spec.value_heads, spec.value_dim, parts, 8
    )
    return out
