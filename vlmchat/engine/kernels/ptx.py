"""Instructions that Triton has no words for. Each takes tensors with one element for each thread, in their order."""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl

_TRITONS_OWN = tl.constexpr(2048)  # bytes of shared memory that are left to the compiler, for its reductions
_DECLARED, _ALIGNING = 16, 144
SPARE_BYTES = _TRITONS_OWN.value + _DECLARED + _ALIGNING


def _mma(kind: str) -> Any:
    operands = "{$0, $1, $2, $3}, {$8, $9, $10, $11}, {$12, $13}, {$4, $5, $6, $7}"
    return tl.constexpr(f"mma.sync.aligned.m16n8k16.row.col.f32.{kind}.{kind}.f32 {operands};")


_BFLOAT16_MMA, _FLOAT16_MMA = _mma("bf16"), _mma("f16")


def launch_with_shared_memory(kernel: Any, programs: int, size: int, *arguments: Any, **options: Any) -> None:
    """Triton asks only for the shared memory that it uses itself, and PTX can declare no more than 48 KB."""
    compiled, total = kernel.warmup(*arguments, grid=(programs,), **options), size + SPARE_BYTES - _DECLARED
    if compiled is not None and compiled.metadata.shared != total:  # the interpreter compiles nothing
        if compiled.metadata.shared > _TRITONS_OWN.value or compiled.packed_metadata[2] != compiled.metadata.shared:
            raise RuntimeError(f"Triton {triton.__version__} lays out shared memory in an unknown way")
        compiled.metadata = compiled.metadata._replace(shared=total)
        compiled.packed_metadata = (*compiled.packed_metadata[:2], total, *compiled.packed_metadata[3:])
    kernel[(programs,)](*arguments, **options)


@triton.jit
def shared_memory():
    """The address of what `launch_with_shared_memory` added. Memory given at launch follows what is declared."""
    return (run("{.shared .align 16 .b8 declared[16]; mov.u32 $0, declared;}") + (16 + 127) & -128) + _TRITONS_OWN


@triton.jit
def run(instructions: tl.constexpr, number: tl.constexpr = 0):
    return tl.inline_asm_elementwise(instructions, "=r,n", [tl.full((), number, tl.int32)], tl.int32, False, 1)


@triton.jit
def copy(target, source, wanted, inside):
    """Where `wanted`, start copying 16 bytes to shared memory, or zeros if the source is not `inside`."""
    tl.inline_asm_elementwise(
        "{.reg .pred p; setp.ne.b32 p, $3, 0; @p cp.async.cg.shared.global [$1], [$2], 16, $4;}", "=r,r,l,r,r",
        [target, source, tl.where(wanted, 1, 0), tl.where(inside, 16, 0)], tl.int32, False, 1,
    )  # fmt: skip


@triton.jit
def prefetch(source, wanted, size: tl.constexpr):
    """Where `wanted`, ask for `size` bytes to be brought into the L2 cache. From sm_90 on."""
    tl.inline_asm_elementwise(
        "{.reg .pred p; setp.ne.b32 p, $2, 0; @p cp.async.bulk.prefetch.L2.global [$1], $3;}", "=r,l,r,r",
        [source, tl.where(wanted, 1, 0), tl.full((), size, tl.int32)], tl.int32, False, 1,
    )  # fmt: skip


@triton.jit
def read(source):
    return tl.inline_asm_elementwise("ld.shared.b32 $0, [$1];", "=r,r", [source], tl.int32, False, 1)


@triton.jit
def read_four(source):
    words: tl.constexpr = "ld.shared.v4.b32 {$0, $1, $2, $3}, [$4];"
    return tl.inline_asm_elementwise(words, "=r,=r,=r,=r,r", [source], (tl.int32,) * 4, False, 1)


@triton.jit
def write(target, number):
    tl.inline_asm_elementwise("st.shared.f32 [$1], $2;", "=r,r,f", [target, number], tl.int32, False, 1)


@triton.jit
def times(pair, bits: tl.constexpr, bfloat16: tl.constexpr):
    """Two 16-bit floats, times the one with these bits."""
    return tl.inline_asm_elementwise(
        "fma.rn.bf16x2 $0, $1, $2, $3;" if bfloat16 else "fma.rn.f16x2 $0, $1, $2, $3;", "=r,r,r,r",
        [pair, tl.full((), bits * 0x10001, tl.int32), tl.full((), 0, tl.int32)], tl.int32, False, 1,
    )  # fmt: skip


@triton.jit
def mma(sums, a, b0, b1, bfloat16: tl.constexpr):
    """A warp's [16, 16] by [16, 8]."""
    return tl.inline_asm_elementwise(
        _BFLOAT16_MMA if bfloat16 else _FLOAT16_MMA, "=f,=f,=f,=f,f,f,f,f,r,r,r,r,r,r",
        [sums[0], sums[1], sums[2], sums[3], a[0], a[1], a[2], a[3], b0, b1], (tl.float32,) * 4, False, 1,
    )  # fmt: skip
