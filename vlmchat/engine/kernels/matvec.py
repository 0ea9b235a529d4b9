"""The inner loop of a 4-bit product with up to eight rows, for the kernels in `fused.py`.

A program takes blocks of 32 outputs in turn, each over all the inputs, so that no other kernel has to finish its sums.
In a step, each of its warps takes a tile of 128 inputs. A warp copies its tiles several steps ahead into a ring of its
own in shared memory, and the first weights arrive while the kernel before is still running.

Triton cannot start a loop's copies before the wait for that kernel, so the loop is in PTX. As `mma` wants it, lane
4 g + t has outputs g and g + 8, row g of the input, and eight of each 32 inputs from 8 t. Triton's interpreter cannot
run PTX, and takes `_plain_block` instead.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from vlmchat.engine.kernels import ptx
from vlmchat.engine.kernels.card import Card, await_inputs, launch_next
from vlmchat.engine.kernels.int4 import scale_and_zero
from vlmchat.engine.layers.linear import Int4

MAX_ROWS = 8
BLOCK = 32  # outputs
COLUMNS = tl.constexpr(MAX_ROWS)  # of a block's result: one for each row of input
_SUMS_ROW = tl.constexpr(144)  # bytes for a warp's 32 sums of one row, with padding against bank conflicts
_MOST_WARPS, _MOST_SLOTS = 8, 4


class Matrix(NamedTuple):
    """A kernel's view of a layer. All but the tensors are known when it is compiled."""

    words: Tensor
    groups: Tensor
    bias: Tensor | None
    outputs: Any
    inputs: Any
    tiles: Any  # of the inputs
    tile_groups: Any
    apart: Any  # from a block's first 16 outputs to its other 16
    rows: Any  # of input that there is room for
    warps: Any
    slots: Any  # of weights, in a warp's ring
    slot_bytes: Any  # 2,048 of words, then 128 for each group
    input_slots: Any  # after them, of 256 bytes a row
    resident: Any  # whether those hold all of the warp's inputs, and are filled only once
    on_gpu: Any
    overlap: Any


def launch(kernel: Any, card: Card, linear: Int4, rows: int, *arguments: Any, apart: int = BLOCK // 2) -> None:
    """A processor gets one program, which leaves it the registers and shared memory for one of the next kernel's."""
    tiles, groups = linear.words.shape[1], 128 // linear.group_size
    room = 2 if rows <= 2 else MAX_ROWS  # more sizes would each be compiled at the first start
    warps = min(_MOST_WARPS, triton.next_power_of_2(tiles))
    steps, slot, input_slot, sums = (
        triton.cdiv(tiles, warps),
        2048 + 128 * groups,
        256 * room,
        MAX_ROWS * _SUMS_ROW.value,
    )
    wide = linear.out_features > linear.in_features
    least, most = card.shared_memory(wide)
    free = (most - ptx.SPARE_BYTES) // warps - sums
    resident = wide and steps * input_slot + 2 * slot <= free
    slots = min(_MOST_SLOTS, (free - steps * input_slot) // slot if resident else free // (slot + input_slot))
    input_slots = steps if resident else slots
    sizes = linear.out_features, linear.in_features, tiles, groups, apart, room, warps
    known = (*sizes, slots, slot, input_slots, resident, card.capability > 0, card.overlaps)
    matrix = Matrix(
        linear.words.view(torch.int32), linear.groups.view(torch.int32), linear.bias, *map(tl.constexpr, known)
    )
    blocks = triton.cdiv(linear.out_features, BLOCK)
    size = max(least, warps * (sums + slots * slot + input_slots * input_slot))
    ptx.launch_with_shared_memory(
        kernel, min(blocks, card.processors), size, matrix, rows, *arguments,
        num_warps=warps, maxnreg=128, launch_pdl=card.overlaps,
    )  # fmt: skip


@triton.jit
def begin(matrix, x_ptr, rows):
    """Fill the rings, and wait for the inputs. Gives a cursor for `multiply_block`."""
    shared, block, tile = tl.zeros((), tl.int32), tl.program_id(0), tl.zeros((), tl.int32)
    if matrix.on_gpu:
        shared = ptx.shared_memory()
        for slot in tl.static_range(matrix.slots):
            _fetch_weights(matrix, _weights_slot(matrix, shared, slot), block, tile)
            block, tile = _step_after(matrix, block, tile)
        await_inputs(matrix.overlap)
        launch_next(matrix.overlap)
        for slot in tl.static_range(matrix.input_slots):
            first = slot % ((matrix.tiles - 1) // matrix.warps + 1) * matrix.warps
            _fetch_inputs(matrix, _inputs_slot(matrix, shared, slot), x_ptr, rows, first, True)
            if not matrix.resident:
                ptx.run("cp.async.commit_group;")
        for _ in tl.static_range(matrix.slots if matrix.resident else 0):
            ptx.run("cp.async.commit_group;")
        tl.debug_barrier()  # or the compiler makes those copies wait for the caller's own loads
    return shared, tl.zeros((), tl.int32), block, tile


@triton.jit
def multiply_block(matrix, x_ptr, rows, block, cursor):
    """The block's product [32, COLUMNS], of which the columns past `rows` hold anything, and the next cursor."""
    shared, slot, coming_block, coming_tile = cursor  # the next slot, and the step to refill it with
    if matrix.on_gpu:
        bfloat16: tl.constexpr = x_ptr.dtype.element_ty == tl.bfloat16
        totals = (tl.zeros((32 * matrix.warps,), tl.float32),) * 8
        for step in range(tl.cdiv(matrix.tiles, matrix.warps)):
            of_weights = _weights_slot(matrix, shared, slot)
            of_inputs = _inputs_slot(matrix, shared, step if matrix.resident else slot)
            words, groups, inputs = _take(matrix, of_weights, of_inputs)
            _fetch_weights(matrix, of_weights, coming_block, coming_tile)
            if not matrix.resident:
                _fetch_inputs(matrix, of_inputs, x_ptr, rows, coming_tile, coming_block < tl.cdiv(matrix.outputs, 32))
            ptx.run("cp.async.commit_group;")
            totals = _accumulate(matrix, totals, words, groups, inputs, bfloat16)
            coming_block, coming_tile = _step_after(matrix, coming_block, coming_tile)
            slot = tl.where(slot == matrix.slots - 1, 0, slot + 1)
        total = _add_up(totals, shared, matrix.warps) * (2.0**69 if bfloat16 else 2.0**24)
    else:
        total = _plain_block(matrix, x_ptr, rows, block)
    return total, (shared, slot, coming_block, coming_tile)


@triton.jit
def outputs_of(matrix, block):
    i = tl.arange(0, 32)
    return i % 16 + i // 16 * matrix.apart + _first_output(matrix, block)


@triton.jit
def _first_output(matrix, block):
    return block * 16 + (tl.cast(block * 16, tl.int32) & -matrix.apart)


@triton.jit
def _weights_slot(matrix, shared, slot):
    """Shared memory holds every warp's sums, then each warp's slots."""
    size: tl.constexpr = matrix.slots * matrix.slot_bytes + matrix.input_slots * matrix.rows * 256
    ring = tl.arange(0, 32 * matrix.warps) // 32 * size + (shared + matrix.warps * COLUMNS * _SUMS_ROW)
    return ring + slot * matrix.slot_bytes


@triton.jit
def _inputs_slot(matrix, shared, slot):
    return _weights_slot(matrix, shared, matrix.slots) + slot * (matrix.rows * 256)


@triton.jit
def _step_after(matrix, block, tile):
    """A step is known by its block and its first warp's tile."""
    ends = tile >= matrix.tiles - matrix.warps
    return tl.where(ends, block + tl.num_programs(0), block), tl.where(ends, 0, tile + matrix.warps)


@triton.jit
def _fetch_weights(matrix, slot, block, tile):
    thread, first = tl.arange(0, 32 * matrix.warps), _first_output(matrix, block)
    warp, lane, wanted = thread // 32, thread % 32, block < tl.cdiv(matrix.outputs, 32)
    inside = True if matrix.tiles % matrix.warps == 0 else warp < matrix.tiles - tile
    tile += (first >> 7) * matrix.tiles
    words_ptr = matrix.words + (warp * 2048 + lane * 4) + (tile * 128 + (first & 127)) * 16
    for i in tl.static_range(4):
        ptx.copy(slot + lane * 16 + i * 512, words_ptr + (i % 2 * 8 + i // 2 * matrix.apart) * 16, wanted, inside)
    own = (warp * matrix.tile_groups + lane // 8) * 128 + lane % 4 * 4 + lane // 4 % 2 * matrix.apart
    groups_ptr = matrix.groups + own + (tile * matrix.tile_groups * 128 + (first & 127))
    ptx.copy(slot + lane * 16 + 2048, groups_ptr, wanted & (lane // 8 < matrix.tile_groups), inside)


@triton.jit
def _fetch_inputs(matrix, slot, x_ptr, rows, tile, wanted):
    """An odd row's quarters are swapped in pairs, so that two rows are read from different banks."""
    thread = tl.arange(0, 32 * matrix.warps)
    row, k = thread // 16 % 2, thread // 32 * 128 + thread % 16 * 8
    inside = True if matrix.inputs % (128 * matrix.warps) == 0 else k < matrix.inputs - tile * 128
    target = slot + (thread % 32 ^ row * 4) * 16
    source = x_ptr + (row * matrix.inputs + k) + tile * 128
    for first in tl.static_range(0, matrix.rows, 2):
        ptx.copy(target + first * 256, source + first * matrix.inputs, (first + row < rows) & wanted, inside)


@triton.jit
def _take(matrix, slot, of_inputs):
    """A thread's part of a step: four words and the groups of each of its outputs, and four pairs of each quarter."""
    lane = tl.arange(0, 32 * matrix.warps) % 32
    words, groups, inputs, row = (), (), (), lane // 4 % matrix.rows
    ptx.run("cp.async.wait_group $1; bar.warp.sync 0xffffffff;", matrix.slots - 1)
    for i in tl.static_range(4):
        words += (ptx.read_four(slot + lane * 16 + i * 512),)
        own = row * 256 + (row % 2 ^ i % 2) * 64 + lane % 4 * 16
        inputs += (ptx.read_four(of_inputs + own + i // 2 * 128),)
    for i in tl.static_range(4 * matrix.tile_groups):
        groups += (ptx.read(slot + lane // 4 * 4 + (2048 + i * 32)),)
    ptx.run("bar.warp.sync 0xffffffff;")
    return words, groups, inputs


@triton.jit
def _accumulate(matrix, totals, words, groups, inputs, bfloat16: tl.constexpr):
    """Add a tile. `totals` has rows 2 t and 2 t + 1 of each of a thread's four outputs.

    This loop is bound by its count of instructions, so a nibble is only masked. In either half of a low byte it is
    then a subnormal float, in proportion to its value: units of 2**-133 in bfloat16, or 2**-24 in float16. The input is
    scaled so that both halves count alike and nothing underflows. The zero comes off afterwards, times the inputs' sum.
    """
    zeros = (tl.zeros_like(totals[0]),) * 4
    for j in tl.static_range(4):
        if j * matrix.tile_groups % 4 == 0:
            upper, lower, summed = zeros, zeros, zeros
        one = tl.full((), 0x10001 << j % 2 * 4, tl.int32)
        for p in tl.static_range(0, 4, 2):
            b0, b1 = _scaled(inputs[j][p], j, bfloat16), _scaled(inputs[j][p + 1], j, bfloat16)
            upper = ptx.mma(upper, _nibbles(words[0], words[1], p, j), b0, b1, bfloat16)
            lower = ptx.mma(lower, _nibbles(words[2], words[3], p, j), b0, b1, bfloat16)
            summed = ptx.mma(summed, (one, one, one, one), b0, b1, bfloat16)
        if (j + 1) * matrix.tile_groups % 4 == 0:
            sums = upper + lower
            added = ()  # type: tuple[tl.tensor, ...]
            for i in tl.static_range(8):
                scale, zero = scale_and_zero(groups[j * matrix.tile_groups // 4 * 4 + i // 2])
                added += (totals[i] + (sums[i] - zero * summed[i % 2]) * scale,)
            totals = added
    return totals


@triton.jit
def _nibbles(first, second, p: tl.constexpr, quarter: tl.constexpr):
    """Of two outputs' words `p` and `p` + 1."""
    shift: tl.constexpr = quarter // 2 * 8
    mask: tl.constexpr = 0xF000F << quarter % 2 * 4
    return (
        first[p] >> shift & mask,
        second[p] >> shift & mask,
        first[p + 1] >> shift & mask,
        second[p + 1] >> shift & mask,
    )


@triton.jit
def _scaled(pair, quarter: tl.constexpr, bfloat16: tl.constexpr):
    """By 2**64 in bfloat16, and by 1/16 more in an odd quarter."""
    if bfloat16:
        pair = ptx.times(pair, (127 + 64 - quarter % 2 * 4) << 7, True)
    elif quarter % 2 == 1:
        pair = ptx.times(pair, (15 - 4) << 10, False)
    return pair


@triton.jit
def _add_up(totals, shared, warps: tl.constexpr):
    """From each thread's totals to [32, COLUMNS], over the warps."""
    thread, place = tl.arange(0, 32 * warps), tl.arange(0, 32 * COLUMNS)
    own = shared + (thread // 32 * COLUMNS + thread % 4 * 2) * _SUMS_ROW + thread // 4 % 8 * 4
    tl.debug_barrier()
    for i in tl.static_range(8):
        ptx.write(own + (_SUMS_ROW * (i % 2) + i // 2 * 32), totals[i])
    tl.debug_barrier()
    source, result = shared + place // 32 * _SUMS_ROW + place % 32 * 4, tl.zeros((32 * COLUMNS,), tl.float32)
    for warp in tl.static_range(warps):
        result += ptx.read(source + warp * COLUMNS * _SUMS_ROW).to(tl.float32, bitcast=True)
    return result.reshape(COLUMNS, 32).T


@triton.jit
def _plain_block(matrix, x_ptr, rows, block):
    n, m = outputs_of(matrix, block)[:, None], tl.arange(0, COLUMNS)[:, None]
    k = tl.arange(0, triton.next_power_of_2(matrix.inputs))[None, :]
    tile = n // 128 * matrix.tiles + k // 128
    words = tl.load(matrix.words + tile * 2048 + n % 128 * 16 + k % 32 // 2, k < matrix.inputs, other=0)
    group = (tile * 128 + k % 128) * matrix.tile_groups // 128
    scale, zero = scale_and_zero(tl.load(matrix.groups + group * 128 + n % 128, k < matrix.inputs, other=0))
    weights = ((words >> (k % 2 * 16 + k % 128 // 32 * 4) & 15) - zero) * scale
    x = tl.load(x_ptr + m * matrix.inputs + k, (m < rows) & (k < matrix.inputs), other=0.0)
    return tl.dot(weights, x.to(tl.float32).T)
