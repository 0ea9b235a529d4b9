"""Where the engine runs: the device, the precision, and whether the tuned kernels can be used."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.util import find_spec

import torch

from vlmchat.errors import LoadError
from vlmchat.hardware import Machine
from vlmchat.settings import Settings

OLDEST_TUNED_GPU = (8, 0)  # Triton has no tensor-core code for older cards


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype
    why_plain: str  # empty where the tuned CUDA path runs
    cpu_kernels: bool = False  # short passes multiply by 16-bit or 4-bit weights without widening them
    nf4: bool = False
    deferred: bool = False  # ZeroGPU: there is no real device until a request runs

    @property
    def tuned(self) -> bool:
        return not self.why_plain

    @property
    def staging(self) -> torch.device:
        """Where weights are rearranged while they load."""
        return self.device if self.device.type == "cuda" and not self.deferred else torch.device("cpu")


def place(machine: Machine, settings: Settings) -> Placement:
    if machine.kind == "cuda" and not machine.zero_gpu and not torch.cuda.is_available():
        raise LoadError(
            f"{machine.name} was found, but PyTorch {torch.__version__} cannot use it. "
            "Install a CUDA build of PyTorch that suits your driver, or pass --device cpu."
        )
    dtype = _natural_dtype(machine) if settings.dtype == "auto" else getattr(torch, settings.dtype)
    return Placement(
        device=torch.device(machine.kind),
        dtype=dtype,
        why_plain=_why_plain(machine, settings, dtype),
        cpu_kernels=machine.kind == "cpu" and settings.kernels != "plain",
        nf4=settings.quantize == "nf4",
        deferred=machine.zero_gpu,
    )


def _natural_dtype(machine: Machine) -> torch.dtype:
    """bfloat16 wherever it is native: it cannot overflow as float16 does, but emulated it is 7 times slower."""
    if machine.kind == "cuda":
        return torch.bfloat16 if (machine.capability or OLDEST_TUNED_GPU) >= (8, 0) else torch.float16
    return torch.bfloat16 if machine.native_bfloat16 else torch.float32


def _why_plain(machine: Machine, settings: Settings, dtype: torch.dtype) -> str:
    if settings.kernels == "plain":
        return "plain kernels were asked for"
    if machine.kind != "cuda" or torch.version.hip:
        return "the tuned kernels need an NVIDIA GPU"
    if (machine.capability or OLDEST_TUNED_GPU) < OLDEST_TUNED_GPU:
        return f"the tuned kernels need an Ampere GPU or newer, and {machine.name} is older"
    if dtype == torch.float32:
        return "the tuned kernels need a 16-bit dtype"
    if find_spec("triton") is None:
        return "Triton is not installed"
    return ""
