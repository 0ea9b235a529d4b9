"""Products with 4-bit weights: fused for up to 64 rows, and unpacked for cuBLAS when there are more.

In the fused kernel the weights are the tensor cores' left operand, so the input's rows are padded to 16 and
not to 64. Nibbles become 16-bit floats in registers, two an instruction, and each group is scaled after its product.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from vlmchat.engine.kernels.card import Card, await_inputs, launch_next
from vlmchat.engine.layers.linear import Int4

MAX_ROWS = 64


@triton.jit
def steps_from_zero(words, zero, shift: tl.constexpr, dtype: tl.constexpr, on_gpu: tl.constexpr):
    """nibble - zero, exactly. Put in the low bits of 128 in bfloat16, or 1024 in float16, a nibble is added to it."""
    base: tl.constexpr = 128 if dtype == tl.bfloat16 else 1024
    bits: tl.constexpr = 0x4300 if dtype == tl.bfloat16 else 0x6400
    if on_gpu:  # the line below, for two words at once
        raised = tl.inline_asm_elementwise(
            "shr.b32 $0, $1, $2; lop3.b32 $0, $0, 0x000f000f, $4, 0xea;", "=&r,r,r,r,r,r",
            [words, tl.full((), shift, tl.int32), tl.full((), bits * 0x10001, tl.int32)], tl.int16, True, 2,
        )  # fmt: skip
    else:
        raised = ((words >> shift) & 15) | bits
    return raised.to(dtype, bitcast=True) - (zero + base).to(dtype)


@triton.jit
def scale_and_zero(both):
    """Read as one word, they are wide enough to be fetched ahead."""
    scale, zero = both.to(tl.int16).to(tl.float16, bitcast=True), (both >> 16).to(tl.int16).to(tl.float16, bitcast=True)
    return scale.to(tl.float32), zero.to(tl.float32)


@triton.jit(do_not_specialize=["rows", "in_tiles", "share"])
def _multiply(
    x_ptr, words_ptr, groups_ptr, bias_ptr, out_ptr, rows, outputs, inputs, in_tiles, share,
    group_size: tl.constexpr, ragged: tl.constexpr, block_rows: tl.constexpr, gated: tl.constexpr,
    stages: tl.constexpr, on_gpu: tl.constexpr, overlap: tl.constexpr,
):  # fmt: skip
    """A program takes 128 outputs and `share` tiles of the inputs."""
    groups: tl.constexpr = 128 // group_size  # in a tile
    strip, part = tl.program_id(0), tl.program_id(1)
    n, m, c = tl.arange(0, 128), tl.arange(0, block_rows), tl.arange(0, 32)
    words_ptr += strip * in_tiles * 4096 + n[:, None] * 32 + c[None, :]
    groups_ptr += strip * in_tiles * groups * 128 + n
    x_ptr += m[None, :] * inputs + c[:, None]
    await_inputs(overlap)
    total = tl.zeros((128, block_rows), tl.float32)
    for tile in tl.range(part * share, tl.minimum(part * share + share, in_tiles), num_stages=stages):
        words = tl.load(words_ptr + tile * 4096)
        for j in tl.static_range(4):
            if j * 32 % group_size == 0:
                scale, zero = scale_and_zero(
                    tl.load(groups_ptr + (tile * groups + j * 32 // group_size) * 128)[:, None]
                )
                partial = tl.zeros((128, block_rows), tl.float32)
            k = tile * 128 + j * 32
            x = tl.load(x_ptr + k, (m[None, :] < rows) & (k < inputs) if ragged else m[None, :] < rows, other=0.0)
            partial = tl.dot(steps_from_zero(words, zero, 4 * j, x.dtype, on_gpu), x, partial)
            if (j + 1) * 32 % group_size == 0:
                total += partial * scale
    launch_next(overlap)
    n += strip * 128
    if bias_ptr is not None:
        total += tl.load(bias_ptr + n, (n < outputs) & (part == 0), other=0.0).to(tl.float32)[:, None]
    if gated:
        gate, up = tl.split(tl.reshape(tl.trans(total), (block_rows, 64, 2)))
        half = strip * 64 + tl.arange(0, 64)
        mask = (m[:, None] < rows) & (half[None, :] < outputs // 2)
        tl.store(out_ptr + m[:, None] * (outputs // 2) + half[None, :], gate * tl.sigmoid(gate) * up, mask)
    else:
        mask = (m[None, :] < rows) & (n[:, None] < outputs)
        tl.store(out_ptr + (part * rows + m[None, :]) * outputs + n[:, None], total, mask)


@triton.jit
def _unpack(words_ptr, groups_ptr, out_ptr, outputs, inputs, group_size: tl.constexpr):
    tile = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    n, c = tl.arange(0, 128), tl.arange(0, 32)
    words = tl.load(words_ptr + tile * 4096 + n[:, None] * 32 + c[None, :])
    row = (tl.program_id(1) * 128 + n)[:, None]
    for j in tl.static_range(4):
        group = tile * (128 // group_size) + j * 32 // group_size
        scale, zero = scale_and_zero(tl.load(groups_ptr + group * 128 + n)[:, None])
        weight = (((words >> 4 * j) & 15).to(tl.float32) - zero) * scale
        column = (tl.program_id(0) * 128 + j * 32 + c)[None, :]
        tl.store(out_ptr + row * inputs + column, weight, (row < outputs) & (column < inputs))


def multiply(card: Card, x: Tensor, linear: Int4, gated: bool = False) -> Tensor:
    """float32 [parts, rows, outputs], split along the inputs to fill the GPU. `gated` gives silu(gate) * up, whole."""
    rows, (strips, in_tiles) = len(x), linear.words.shape[:2]
    # With a stated register limit, ptxas uses more registers than it otherwise would, and the loop is shorter.
    tuning = {"stages": 4, "maxnreg": 128} if rows <= 16 else {"stages": 3}
    wanted = 1 if gated else min(2 * card.processors // strips, in_tiles // 4, 16)
    share = triton.cdiv(in_tiles, max(wanted, 1))
    parts = triton.cdiv(in_tiles, share)
    if gated:
        out = x.new_empty(rows, linear.out_features // 2)
    else:
        out = x.new_empty(parts, rows, linear.out_features, dtype=torch.float32)
    _multiply[strips, parts](
        x, linear.words, linear.groups.view(torch.int32), linear.bias, out,
        rows, linear.out_features, linear.in_features, in_tiles, share,
        linear.group_size, linear.in_features % 128 > 0, max(16, triton.next_power_of_2(rows)), gated,
        on_gpu=card.capability > 0, **tuning, **card.launch,
    )  # fmt: skip
    return out


def unpack(linear: Int4, dtype: torch.dtype) -> Tensor:
    out = linear.words.new_empty(linear.out_features, linear.in_features, dtype=dtype)
    grid = linear.words.shape[1], linear.words.shape[0]
    _unpack[grid](linear.words, linear.groups.view(torch.int32), out, *out.shape, linear.group_size, num_warps=8)
    return out
