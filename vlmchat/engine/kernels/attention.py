"""Writing to the paged KV cache, and attending to it.

A page table holds each page's distance from one anchor tensor, so a captured graph can reach pages that were allocated
after it. The unit is 16 elements, which shows the compiler that pages are aligned.

One kernel serves prefill and decode: a program takes the query heads that share a KV head, for one or more tokens
of one sequence. When that gives too few programs, the keys are split among several.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from vlmchat.engine.cache.kv_cache import PAGE
from vlmchat.engine.kernels import ptx
from vlmchat.engine.kernels.card import Card, await_inputs, launch_next, load_sum
from vlmchat.engine.layers.decoder import Layer
from vlmchat.models.families.spec import DecoderSpec

_MAX_SPLITS = 64


@dataclass(frozen=True)
class Paging:
    anchor: Tensor
    table: Tensor  # [1, pages] for the rows of one sequence, or [rows, pages] for one row of each
    lengths: Tensor  # [rows]: how many tokens each row sees, its own being the last; 0 for a row of padding

    @property
    def stride(self) -> int:
        return self.table.shape[1] if len(self.table) > 1 else 0


@triton.jit(do_not_specialize=["table_stride", "layer"])
def _rotate_and_store(
    qkv_ptr, cos_ptr, sin_ptr, q_norm_ptr, k_norm_ptr, q_ptr, anchor_ptr, table_ptr, lengths_ptr, table_stride, layer,
    eps, heads: tl.constexpr, kv_heads: tl.constexpr, dim: tl.constexpr, page: tl.constexpr, parts: tl.constexpr,
    width: tl.constexpr, block_heads: tl.constexpr, block_half: tl.constexpr, overlap: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0)
    head = (tl.program_id(1) * block_heads + tl.arange(0, block_heads))[:, None]  # q's heads, then k's, then v's
    d = tl.arange(0, block_half)[None, :]
    inside, is_q = d < dim // 2, head < heads
    mask = inside & (head < heads + 2 * kv_heads)
    length = tl.load(lengths_ptr + row)
    token = tl.maximum(length - 1, 0)
    cache = anchor_ptr + tl.load(table_ptr + row * table_stride + token // page) * 16
    await_inputs(overlap)
    launch_next(overlap)
    source = qkv_ptr + row * width + head * dim + d
    low = load_sum(source, mask, tl.num_programs(0) * width, parts)
    high = load_sum(source + dim // 2, mask, tl.num_programs(0) * width, parts)
    a, b = low, high
    if q_norm_ptr is not None:
        gain = tl.rsqrt(tl.sum(low * low + high * high, 1) / dim + eps)[:, None]
        a *= gain * tl.where(is_q, tl.load(q_norm_ptr + d, inside), tl.load(k_norm_ptr + d, inside))
        later = d + dim // 2
        b *= gain * tl.where(is_q, tl.load(q_norm_ptr + later, inside), tl.load(k_norm_ptr + later, inside))
    cos, sin = tl.load(cos_ptr + row * (dim // 2) + d, inside), tl.load(sin_ptr + row * (dim // 2) + d, inside)
    low = tl.where(head < heads + kv_heads, a * cos - b * sin, low)
    high = tl.where(head < heads + kv_heads, b * cos + a * sin, high)
    query = q_ptr + (row * heads + head) * dim + d
    tl.store(query, low, mask & is_q)
    tl.store(query + dim // 2, high, mask & is_q)
    cache += ((layer * 2 * kv_heads + head - heads) * page + token % page) * dim + d
    tl.store(cache, low, mask & (head >= heads) & (length > 0))
    tl.store(cache + dim // 2, high, mask & (head >= heads) & (length > 0))


@triton.jit
def _attend_to_blocks(
    total, mass, peak, q, lengths, keys_ptr, table_ptr, first, end, scale,
    values_offset: tl.constexpr, dim: tl.constexpr, page: tl.constexpr, block_keys: tl.constexpr, masked: tl.constexpr,
):  # fmt: skip
    n, d = tl.arange(0, block_keys), tl.arange(0, q.shape[1])
    inside = (d < dim)[None, :]
    for block in range(first, end):
        start = block * block_keys
        offset = tl.load(table_ptr + start // page) * 16 + start % page * dim
        pointers = keys_ptr + offset + (n[:, None] * dim + d[None, :])
        keys = tl.load(pointers) if dim == q.shape[1] else tl.load(pointers, inside, other=0.0)
        scores = tl.dot(q, tl.trans(keys))
        if masked:
            scores = tl.where(start + n[None, :] < lengths[:, None], scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, fade = tl.exp2(scores * scale - higher[:, None]), tl.exp2(peak - higher)
        pointers += values_offset
        values = tl.load(pointers) if dim == q.shape[1] else tl.load(pointers, inside, other=0.0)
        total = tl.dot(weights.to(values.dtype), values, total * fade[:, None])
        mass, peak = mass * fade + tl.sum(weights, 1), higher
    return total, mass, peak


@triton.jit(do_not_specialize=["rows", "tokens", "table_stride", "layer"])
def _attend(
    q_ptr, anchor_ptr, table_ptr, lengths_ptr, out_ptr, levels_ptr, rows, tokens, table_stride, layer, scale,
    heads: tl.constexpr, kv_heads: tl.constexpr, dim: tl.constexpr, page: tl.constexpr,
    block_queries: tl.constexpr, block_keys: tl.constexpr, block_dim: tl.constexpr, overlap: tl.constexpr,
):  # fmt: skip
    group: tl.constexpr = heads // kv_heads
    kv_head, split, splits = tl.program_id(0), tl.program_id(2), tl.num_programs(2)
    tile = tl.num_programs(1) - 1 - tl.program_id(1)  # the longest first
    r, d = tl.arange(0, block_queries), tl.arange(0, block_dim)
    row = tile * tokens + r // group
    real = (r < tokens * group) & (row < rows)
    query = row * heads + kv_head * group + r % group
    lengths = tl.load(lengths_ptr + row, real, other=0).to(tl.int32)
    blocks = tl.cdiv(tl.max(lengths), block_keys)
    share = tl.cdiv(blocks, splits)
    first, end = split * share, tl.minimum(split * share + share, blocks)
    table_ptr += tile * table_stride
    keys_ptr = anchor_ptr + (layer * 2 * kv_heads + kv_head) * page * dim
    if overlap and levels_ptr is not None:  # the first keys and values; asking for more was slower
        start, kind = first * block_keys, tl.arange(0, 128)
        offset = tl.load(table_ptr + start // page, first < end, other=0) * 16 + start % page * dim
        ptx.prefetch(keys_ptr + offset + kind * kv_heads * page * dim, (first < end) & (kind < 2), block_keys * dim * 2)
    await_inputs(overlap)
    launch_next(overlap)
    mask = real[:, None] & (d < dim)[None, :]
    q = tl.load(q_ptr + query[:, None] * dim + d[None, :], mask, other=0.0)
    total = tl.zeros((block_queries, block_dim), tl.float32)
    mass, peak = tl.zeros((block_queries,), tl.float32), tl.full((block_queries,), -1e30, tl.float32)
    if levels_ptr is None:  # one program sees every key, and most blocks need no mask
        first = tl.load(lengths_ptr + tile * tokens).to(tl.int32) // block_keys
        total, mass, peak = _attend_to_blocks(
            total, mass, peak, q, lengths, keys_ptr, table_ptr, 0, first, scale,
            kv_heads * page * dim, dim, page, block_keys, False,
        )  # fmt: skip
    total, mass, peak = _attend_to_blocks(
        total, mass, peak, q, lengths, keys_ptr, table_ptr, first, end, scale,
        kv_heads * page * dim, dim, page, block_keys, True,
    )  # fmt: skip
    mass = tl.maximum(mass, 1e-30)
    tl.store(out_ptr + (query * splits + split)[:, None] * dim + d[None, :], total / mass[:, None], mask)
    if levels_ptr is not None:
        tl.store(levels_ptr + query * splits + split, peak + tl.log2(mass), real)


@triton.jit(do_not_specialize=["splits"])
def _merge(
    parts_ptr, levels_ptr, out_ptr, splits,
    dim: tl.constexpr, block_splits: tl.constexpr, block_dim: tl.constexpr, overlap: tl.constexpr,
):  # fmt: skip
    query, s, d = tl.program_id(0), tl.arange(0, block_splits), tl.arange(0, block_dim)
    await_inputs(overlap)
    launch_next(overlap)
    levels = tl.load(levels_ptr + query * splits + s, s < splits, other=-float("inf"))
    mask = (s < splits)[:, None] & (d < dim)[None, :]
    parts = tl.load(parts_ptr + (query * splits + s)[:, None] * dim + d[None, :], mask, other=0.0)
    weights = tl.exp2(levels - tl.max(levels))
    tl.store(out_ptr + query * dim + d, tl.sum(parts * weights[:, None], 0) / tl.sum(weights), d < dim)


def rotate_and_store(
    card: Card, spec: DecoderSpec, qkv: Tensor, angles: tuple[Tensor, Tensor], layer: Layer, index: int, paging: Paging
) -> Tensor:
    """From `qkv`, [parts, rows, width], give the rotated queries and put the keys and values in their pages."""
    parts, rows, width = qkv.shape
    q = paging.anchor.new_empty(rows, spec.heads * spec.head_dim)
    block_heads = 4 if parts > 1 else 16
    _rotate_and_store[rows, triton.cdiv(spec.heads + 2 * spec.kv_heads, block_heads)](
        qkv, *angles, layer.q_norm, layer.k_norm, q, paging.anchor, paging.table, paging.lengths, paging.stride,
        index, spec.norm_eps, spec.heads, spec.kv_heads, spec.head_dim, PAGE, parts,
        width, block_heads, triton.next_power_of_2(spec.head_dim // 2), **card.launch,
    )  # fmt: skip
    return q


def attend(card: Card, spec: DecoderSpec, q: Tensor, index: int, paging: Paging, split: bool) -> Tensor:
    """`split` shares the keys among programs, for passes with too few rows to fill the GPU."""
    rows, group = len(q), spec.heads // spec.kv_heads
    one_each = rows == len(paging.table)
    queries = triton.next_power_of_2(max(16, group, 0 if one_each else min(rows * group, 64)))
    stages = 7 if queries < 64 and card.large_shared_memory else 5  # half of the pipeline stages go to page lookups
    tokens = 1 if one_each else queries // group
    tiles = triton.cdiv(rows, tokens)
    splits = min(max(2 * card.processors // (tiles * spec.kv_heads), 1), _MAX_SPLITS) if split else 1
    out, block_dim = torch.empty_like(q), max(triton.next_power_of_2(spec.head_dim), 16)
    parts = q.new_empty(rows * spec.heads, splits, spec.head_dim, dtype=torch.float32) if split else out
    levels = q.new_empty(rows * spec.heads, splits, dtype=torch.float32) if split else None
    wide = 2 if block_dim > 128 else 1  # such heads would not fit in shared memory or in four warps' registers
    block_keys, warps = (64 if card.large_shared_memory else 32) // wide, 4 if one_each else 4 * wide
    _attend[spec.kv_heads, tiles, splits](
        q, paging.anchor, paging.table, paging.lengths, parts, levels, rows, tokens, paging.stride, index,
        math.log2(math.e) / math.sqrt(spec.head_dim), spec.heads, spec.kv_heads, spec.head_dim, PAGE,
        queries, block_keys, block_dim, num_stages=stages, num_warps=warps, **card.launch,
    )  # fmt: skip
    if split:
        block_splits = max(triton.next_power_of_2(splits), 8)
        _merge[(rows * spec.heads,)](parts, levels, out, splits, spec.head_dim, block_splits, block_dim, **card.launch)
    return out
