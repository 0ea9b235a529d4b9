"""Linear layers: 16-bit, AWQ (which stays 4-bit in memory) and NF4."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from vlmchat.engine.awq import PackedWeight
from vlmchat.engine.placement import Placement
from vlmchat.engine.weights import DenseWeight
from vlmchat.errors import LoadError

TILE = 128
_CPU_BLOCKS = 64, 32  # outputs that torch packs together, with AVX-512 and with AVX2


class Linear(ABC):
    out_features: int
    in_features: int
    bias: Tensor | None

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """[rows, in_features] -> [rows, out_features]"""


class Dense(Linear):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.out_features, self.in_features = weight.shape
        self.weight, self.bias = weight, bias

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Int4(Linear):
    """4-bit weights in tiles of 128 outputs by 128 inputs, padded with zeros, which a GPU reads in one piece.

    `words` is int16 [out tiles, in tiles, 128, 32]: nibble j of word c is the tile's input 32 j + c.
    `groups` is float16 [out tiles, groups, 128, 2]: a scale, and the zero.
    """

    def __init__(self, packed: PackedWeight, bias: Tensor | None, device: torch.device) -> None:
        self.out_features, self.in_features = packed.q.shape
        self.group_size = math.gcd(packed.group_size, TILE)
        self.bias = bias
        more_out, more_in = -self.out_features % TILE, -self.in_features % TILE
        q = functional.pad(packed.q, (0, more_in, 0, more_out))
        q = q.view(len(q) // TILE, TILE, -1, 4, 32).transpose(1, 2)
        halves = torch.stack((q[..., 0, :] | q[..., 1, :] << 4, q[..., 2, :] | q[..., 3, :] << 4), -1)
        self.words = halves.view(torch.int16).squeeze(-1).contiguous().to(device)
        groups = functional.pad(_regrouped(packed, self.group_size), (0, 0, 0, more_in // self.group_size, 0, more_out))
        self.groups = groups.half().view(len(q), TILE, -1, 2).transpose(1, 2).contiguous().to(device)

    def unpacked(self, dtype: torch.dtype) -> Tensor:
        words = self.words.transpose(1, 2)
        q = torch.stack([((words >> shift) & 15).to(dtype) for shift in (0, 4, 8, 12)], -2)
        scales, zeros = self.groups.transpose(1, 2).flatten(0, 1).to(dtype).split(1, -1)
        weight = q.reshape(len(scales), -1, self.group_size).sub_(zeros).mul_(scales)
        return weight.flatten(1)[: self.out_features, : self.in_features]

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.unpacked(x.dtype), self.bias)


class CpuInt4(Linear):
    """4-bit weights for torch's CPU kernel, which is fast only for a few rows of bfloat16."""

    KERNEL_ROWS = 48  # above this, unpacking first is quicker

    def __init__(self, packed: PackedWeight, bias: Tensor | None) -> None:
        self.out_features, self.in_features = packed.q.shape
        self.group_size = math.gcd(packed.group_size, 256)
        self.bias = bias
        more_out = -self.out_features % _CPU_BLOCKS[0]
        self.packed = _pack_for_cpu(functional.pad(packed.q, (0, 0, 0, more_out)))
        groups = functional.pad(_regrouped(packed, self.group_size), (0, 0, 0, 0, 0, more_out)).transpose(0, 1)
        scales, zeros = groups.unbind(-1)
        self.scales, self.zeros = scales.contiguous(), zeros.to(torch.uint8).contiguous()
        # The kernel computes (q - 8) * a + b, and silently misreads a tensor that is not contiguous.
        self.affine = torch.stack((scales, (8 - zeros) * scales), -1).bfloat16().contiguous()

    def __call__(self, x: Tensor) -> Tensor:
        if len(x) <= self.KERNEL_ROWS:
            y = torch._weight_int4pack_mm_for_cpu(x.bfloat16().contiguous(), self.packed, self.group_size, self.affine)
        else:
            q = _unpack_for_cpu(self.packed, _cpu_block()).view(len(self.scales), self.group_size, -1)
            steps = q.view(torch.int8).sub_(self.zeros.view(torch.int8)[:, None])
            y = x @ steps.to(x.dtype).mul_(self.scales[:, None].to(x.dtype)).flatten(0, 1)
        y = y[:, : self.out_features].to(x.dtype)
        return y if self.bias is None else y + self.bias


class NF4(Linear):
    """bitsandbytes' 4-bit floats, made from one 16-bit matrix at a time."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        try:
            import bitsandbytes
        except ImportError as error:
            raise LoadError("NF4 needs bitsandbytes. Install it with: pip install bitsandbytes") from error
        self.out_features, self.in_features = weight.shape
        self.bias = bias
        self._bnb = bitsandbytes
        self.packed, self.state = bitsandbytes.functional.quantize_4bit(weight, quant_type="nf4")

    def __call__(self, x: Tensor) -> Tensor:
        return self._bnb.matmul_4bit(x.contiguous(), self.packed.t(), self.state, bias=self.bias)


def make_linear(weight: DenseWeight | PackedWeight, where: Placement) -> Linear:
    bias = None if weight.bias is None else weight.bias.to(where.dtype).to(where.device)
    if isinstance(weight, DenseWeight):
        matrix = weight.weight.to(where.dtype).to(where.device)
        return NF4(matrix, bias) if where.nf4 else Dense(matrix, bias)
    if where.cpu_int4 and weight.group_size % 32 == 0 and _cpu_block():
        return CpuInt4(weight, bias)
    return Int4(weight, bias, where.device)


def _regrouped(packed: PackedWeight, group_size: int) -> Tensor:
    """Scales and zeros as float32 [outputs, groups, 2], for groups no larger than the checkpoint's."""
    groups = torch.stack((packed.scales.float(), packed.zeros.float()), -1)
    return groups.repeat_interleave(packed.group_size // group_size, 1)


def _pack_for_cpu(q: Tensor) -> Tensor:
    return torch._convert_weight_to_int4pack_for_cpu(q.int().contiguous(), 1)


def _unpack_for_cpu(packed: Tensor, block: int) -> Tensor:
    """uint8 [inputs, outputs]. In each block of outputs, a byte holds one from each half."""
    outputs, inputs = len(packed), packed.shape[1] * 2
    pairs = packed.view(outputs // block, inputs, block // 2).transpose(0, 1)
    return torch.stack((pairs & 15, pairs >> 4), 2).reshape(inputs, outputs)


@cache
def _cpu_block() -> int:
    """The block size that torch packs by on this processor, found by trial, or 0 without a vector kernel."""
    q = torch.randint(16, (128, 32), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    packed = _pack_for_cpu(q)
    return next((block for block in _CPU_BLOCKS if torch.equal(_unpack_for_cpu(packed, block), q.T)), 0)
