"""4-bit products of a few rows, each with the small operation that follows it.

An RMS norm needs a whole row, which no program has. So it is split: the product before it multiplies by the norm's
weights and leaves sums of squares, and the product after it divides its result by their root.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from vlmchat.engine.cache.kv_cache import PAGE
from vlmchat.engine.kernels import matvec
from vlmchat.engine.kernels.attention import Paging
from vlmchat.engine.kernels.card import Card, await_inputs, launch_next
from vlmchat.engine.kernels.matvec import COLUMNS, begin, multiply_block, outputs_of
from vlmchat.engine.layers.linear import Int4
from vlmchat.models.families.spec import DecoderSpec

_HEADROOM = tl.constexpr(16.0)  # so that a residual near float16's limit still fits, after the norm's weights


class Input(NamedTuple):
    values: Tensor
    squares: Tensor | None = None  # [rows, blocks], adding up to the square of what `values` must be divided by


@triton.jit
def _gain(squares_ptr, rows, width: tl.constexpr, padded: tl.constexpr):
    if squares_ptr is None:
        return 1.0
    else:
        blocks: tl.constexpr = (width + 31) // 32
        m, b = tl.arange(0, COLUMNS)[:, None], tl.arange(0, padded)[None, :]
        squares = tl.load(squares_ptr + tl.minimum(m, rows - 1) * blocks + b, b < blocks, other=0.0)
        return tl.rsqrt(tl.sum(squares, 1))[None, :]


@triton.jit
def _bias(matrix, n):
    if matrix.bias is None:
        return 0.0
    else:
        return tl.load(matrix.bias + n, n < matrix.outputs, other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=["rows"])
def _product(matrix, rows, x_ptr, squares_ptr, out_ptr, padded: tl.constexpr, gated: tl.constexpr):
    cursor, m = begin(matrix, x_ptr, rows), tl.arange(0, COLUMNS)[None, :]
    gain = _gain(squares_ptr, rows, matrix.inputs, padded)
    for block in range(tl.program_id(0), tl.cdiv(matrix.outputs, 32), tl.num_programs(0)):
        n = outputs_of(matrix, block)[:, None]
        bias = _bias(matrix, n)
        total, cursor = multiply_block(matrix, x_ptr, rows, block, cursor)
        total = total * gain + bias
        if gated:
            gate, up = tl.split(total.reshape(16, 2, COLUMNS).permute(0, 2, 1))
            half = block * 16 + tl.arange(0, 16)[:, None]
            mask = (m < rows) & (half < matrix.outputs // 2)
            tl.store(out_ptr + m * (matrix.outputs // 2) + half, gate * tl.sigmoid(gate) * up, mask)
        else:
            tl.store(out_ptr + m * matrix.outputs + n, total, (m < rows) & (n < matrix.outputs))


@triton.jit(do_not_specialize=["rows"])
def _add_product(matrix, rows, x_ptr, residual_ptr, weight_ptr, out_ptr, squares_ptr, eps):
    blocks: tl.constexpr = (matrix.outputs + 31) // 32
    cursor, m = begin(matrix, x_ptr, rows), tl.arange(0, COLUMNS)
    for block in range(tl.program_id(0), tl.cdiv(matrix.outputs, 32), tl.num_programs(0)):
        n = outputs_of(matrix, block)[:, None]
        at, mask = m[None, :] * matrix.outputs + n, (m[None, :] < rows) & (n < matrix.outputs)
        residual, bias = tl.load(residual_ptr + at, mask, other=0.0), _bias(matrix, n)
        weight = tl.load(weight_ptr + n, n < matrix.outputs, other=0.0)
        total, cursor = multiply_block(matrix, x_ptr, rows, block, cursor)
        residual += total + bias
        tl.store(residual_ptr + at, residual, mask)
        tl.store(out_ptr + at, residual * weight / _HEADROOM, mask)
        share = tl.sum(residual * residual, 0) / matrix.outputs + eps / blocks
        tl.store(squares_ptr + m * blocks + block, share / (_HEADROOM * _HEADROOM), m < rows)


@triton.jit(do_not_specialize=["rows", "table_stride", "layer"])
def _rotated_product(
    matrix, rows, x_ptr, squares_ptr, cos_ptr, sin_ptr, q_ptr, anchor_ptr, table_ptr, lengths_ptr, table_stride, layer,
    padded: tl.constexpr, heads: tl.constexpr, kv_heads: tl.constexpr, page: tl.constexpr,
):  # fmt: skip
    """A block holds 16 numbers from the first half of a head, and their partners from the second."""
    half: tl.constexpr = matrix.apart
    m = tl.arange(0, COLUMNS)[None, :]
    length = tl.load(lengths_ptr + m, m < rows, other=0)
    token = tl.maximum(length - 1, 0)
    cache = anchor_ptr + tl.load(table_ptr + m * table_stride + token // page, m < rows) * 16 + token % page * 2 * half
    cursor = begin(matrix, x_ptr, rows)
    gain = _gain(squares_ptr, rows, matrix.inputs, padded)
    for block in range(tl.program_id(0), tl.cdiv(matrix.outputs, 32), tl.num_programs(0)):
        head = tl.cast(block * 16, tl.int32) // half
        d = tl.arange(0, 16)[:, None] + block * 16 - head * half
        turns = (m < rows) & (head < heads + kv_heads)
        cos, sin = tl.load(cos_ptr + m * half + d, turns, other=1.0), tl.load(sin_ptr + m * half + d, turns, other=0.0)
        bias = _bias(matrix, outputs_of(matrix, block)[:, None])
        total, cursor = multiply_block(matrix, x_ptr, rows, block, cursor)
        low, high = tl.split((total * gain + bias).reshape(2, 16, COLUMNS).permute(1, 2, 0))
        query, stored = (
            q_ptr + (m * heads + head) * 2 * half,
            cache + (layer * 2 * kv_heads + head - heads) * page * 2 * half,
        )
        target, mask = tl.where(head < heads, query, stored) + d, tl.where(head < heads, m < rows, length > 0)
        tl.store(target, low * cos - high * sin, mask)
        tl.store(target + half, high * cos + low * sin, mask)


@triton.jit
def _divide(x_ptr, squares_ptr, out_ptr, width: tl.constexpr, padded: tl.constexpr, overlap: tl.constexpr):
    blocks: tl.constexpr = (width + 31) // 32
    row, b, columns = tl.program_id(0), tl.arange(0, padded), tl.arange(0, 32 * padded)
    await_inputs(overlap)
    launch_next(overlap)
    gain = tl.rsqrt(tl.sum(tl.load(squares_ptr + row * blocks + b, b < blocks, other=0.0)))
    tl.store(
        out_ptr + row * width + columns, tl.load(x_ptr + row * width + columns, columns < width) * gain, columns < width
    )


def product(card: Card, x: Input, linear: Int4) -> Tensor:
    """float32 [1, rows, outputs], as `int4.multiply` would give it in one part."""
    out = x.values.new_empty(1, len(x.values), linear.out_features, dtype=torch.float32)
    matvec.launch(_product, card, linear, len(x.values), *x, out, _padded(x), False)
    return out


def gated(card: Card, x: Input, gate_up: Int4) -> Tensor:
    out = x.values.new_empty(len(x.values), gate_up.out_features // 2)
    matvec.launch(_product, card, gate_up, len(out), *x, out, _padded(x), True)
    return out


def add_norm(card: Card, residual: Tensor, x: Tensor, linear: Int4, weight: Tensor, eps: float) -> Input:
    """Add the product to the residual in place, and begin its norm."""
    squares = residual.new_empty(len(x), triton.cdiv(linear.out_features, matvec.BLOCK))
    normed = Input(torch.empty_like(residual, dtype=x.dtype), squares)
    matvec.launch(_add_product, card, linear, len(x), x, residual, weight, *normed, eps)
    return normed


def can_rotate(spec: DecoderSpec) -> bool:
    """A norm of q and k needs a whole head, and a block has to lie in one tile of the weights."""
    return not (spec.qk_norm or spec.output_gate) and spec.head_dim in (32, 64, 128)


def rotate_and_store(
    card: Card, spec: DecoderSpec, x: Input, qkv: Int4, angles: tuple[Tensor, Tensor], index: int, paging: Paging
) -> Tensor:
    """The product, then what `attention.rotate_and_store` does."""
    q = x.values.new_empty(len(x.values), spec.heads * spec.head_dim)
    matvec.launch(
        _rotated_product, card, qkv, len(q), *x, *angles, q, paging.anchor, paging.table, paging.lengths, paging.stride,
        index, _padded(x), spec.heads, spec.kv_heads, PAGE, apart=spec.head_dim // 2,
    )  # fmt: skip
    return q


def whole(card: Card, x: Input) -> Tensor:
    """Finish a norm, for a layer that cannot do it itself."""
    if x.squares is None:
        return x.values
    out = torch.empty_like(x.values)
    _divide[(len(out),)](*x, out, out.shape[1], _padded(x), num_warps=8, **card.launch)
    return out


def _padded(x: Input) -> int:
    return triton.next_power_of_2(triton.cdiv(x.values.shape[1], matvec.BLOCK))
