"""Rounding a matrix to 4 bits in groups of inputs, and clipping it first where that loses less."""

from __future__ import annotations

import torch
from torch import Tensor

from vlmchat.engine.awq import PackedWeight

_CLIP_LIMITS = tuple(1 - step / 20 for step in range(1, 10))  # shares of a group's largest magnitude


def round_to_int4(weight: Tensor, group_size: int, bias: Tensor | None = None) -> PackedWeight:
    q, zeros, scales = _on_grid(weight.unflatten(1, (-1, group_size)))
    return PackedWeight(q.flatten(1).to(torch.uint8), zeros[..., 0].to(torch.uint8), scales[..., 0], bias)


def rounded(weight: Tensor, group_size: int) -> Tensor:
    """The float32 matrix that `round_to_int4` would stand for."""
    q, zeros, scales = _on_grid(weight.unflatten(1, (-1, group_size)))
    return q.sub_(zeros).mul_(scales).flatten(1)


def clipped(weight: Tensor, inputs: Tensor, group_size: int) -> Tensor:
    """Give each group of each row the limit under which rounding least changes its product with `inputs`.

    That squared change is e G e, for the group's error e and its inputs' Gram matrix G, so every token counts and
    none is visited twice.
    """
    columns = inputs.unflatten(1, (-1, group_size)).transpose(0, 1)  # [groups, tokens, group_size]
    gram = columns.mT @ columns
    groups = weight.unflatten(1, (-1, group_size)).transpose(0, 1).contiguous()  # [groups, rows, group_size]
    largest = groups.abs().amax(-1, keepdim=True)

    def loss(limit: Tensor) -> Tensor:
        q, zeros, scales = _on_grid(groups.clamp(-limit, limit))
        error = q.sub_(zeros).mul_(scales).sub_(groups)
        return (error @ gram).mul_(error).sum(-1, keepdim=True)

    best, least = largest, loss(largest)
    for share in _CLIP_LIMITS:
        tried = loss(largest * share)
        best, least = torch.where(tried < least, largest * share, best), torch.minimum(tried, least)
    return groups.clamp(-best, best).transpose(0, 1).flatten(1)


def _on_grid(groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Steps from 0 to 15, zeros and scales. The grid holds 0, and its step is a float16, as it will be on disk."""
    low, high = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    scales = ((high - low).clamp(min=1e-5) / 15).half().float()
    zeros = (-low / scales).round_().clamp_(0, 15)
    return (groups / scales).round_().add_(zeros).clamp_(0, 15), zeros, scales
