"""What the kernels need to know of the GPU, and how they overlap where it allows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from vlmchat.engine.kernels import ptx


@dataclass(frozen=True)
class Card:
    capability: int  # 86 for sm_86, and 0 for Triton's interpreter
    processors: int

    @classmethod
    def of(cls, device: torch.device) -> Card:
        if device.type != "cuda":
            return cls(0, 4)
        properties = torch.cuda.get_device_properties(device)
        return cls(10 * properties.major + properties.minor, properties.multi_processor_count)

    @property
    def large_shared_memory(self) -> bool:
        """Data-centre cards have over 160 KB of shared memory for a block. The others have 99 KB."""
        return self.capability in (80, 90, 100, 103)

    def shared_memory(self, wide: bool) -> tuple[int, int]:
        """The least and the most bytes for a program that is meant to be its kernel's only one on a processor.

        Where kernels overlap, two must fit. Wide and narrow products alternate, so a wide one takes over half: two
        programs of one kernel on a processor would take twice as long, and hold up all the others.
        """
        if not self.large_shared_memory:  # on these cards, memory is too slow for two programs to wait for each other
            return 0, (49 if self.overlaps else 99) * 1024
        return (116 * 1024, 130 * 1024) if wide and self.overlaps else (0, 96 * 1024)

    @property
    def fast_bytes(self) -> bool:
        """Whether products of 8-bit integers are worth their rounding. Data-centre Blackwell is made for floats."""
        return not 100 <= self.capability < 120

    @property
    def overlaps(self) -> bool:
        """From sm_90 on, a kernel may start while the one before it runs, and wait for it in `await_inputs`."""
        return self.capability >= 90

    @property
    def launch(self) -> dict[str, Any]:
        return {"overlap": self.overlaps, "launch_pdl": self.overlaps}


@triton.jit
def await_inputs(overlap: tl.constexpr):
    """Before this, a kernel may only read what no kernel of the same pass writes."""
    if overlap:
        ptx.run("griddepcontrol.wait;")  # Triton 3.4's own `gdc_wait` does not compile


@triton.jit
def launch_next(overlap: tl.constexpr):
    """A kernel that fills the GPU calls this late, or the next one's blocks would crowd onto the few free places."""
    if overlap:
        ptx.run("griddepcontrol.launch_dependents;")


@triton.jit
def load_sum(pointers, mask, part_stride, parts: tl.constexpr):
    """A product that was split along its inputs is added up by whichever kernel reads it, in a fixed order."""
    total = tl.load(pointers, mask, other=0.0).to(tl.float32)
    for part in tl.static_range(1, parts):
        total += tl.load(pointers + part * part_stride, mask, other=0.0)
    return total
