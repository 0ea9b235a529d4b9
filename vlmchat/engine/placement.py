"""Where the engine runs: the device, the precision, and whether the tuned kernels can be used."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from vlmchat.core.errors import LoadError
from vlmchat.core.settings import Settings
from vlmchat.engine import trials
from vlmchat.models import numerics
from vlmchat.models.hardware import Machine


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype
    why_plain: str  # empty where the tuned CUDA path runs
    cpu_kernels: bool = False  # short passes multiply by 16-bit or 4-bit weights without widening them
    gemv: bool = False  # the same for 4-bit weights on a card that cannot run the tuned path
    metal: bool = False  # and on Apple silicon
    nf4: bool = False
    speculation: bool = True
    room_for_mtp: bool = False
    deferred: bool = False  # ZeroGPU: there is no real device until a request runs

    @property
    def tuned(self) -> bool:
        return not self.why_plain

    @property
    def staging(self) -> torch.device:
        """Where weights are rearranged while they load."""
        return self.device if self.device.type in ("cuda", "meta") and not self.deferred else torch.device("cpu")


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device without waiting for the work that is queued there."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def place(machine: Machine, settings: Settings) -> Placement:
    if machine.kind == "cuda" and not machine.zero_gpu and not torch.cuda.is_available():
        raise LoadError(
            f"{machine.name} was found, but PyTorch {torch.__version__} cannot use it. "
            "Install a CUDA build of PyTorch that suits your driver, or pass --device cpu."
        )
    device, dtype = torch.device(machine.kind), getattr(torch, numerics.dtype_name(machine, settings))
    why_plain, fault = numerics.why_plain(machine, settings), ""
    if not why_plain and numerics.triton_is_on_trial() and (fault := trials.triton_fault(dtype, device)):
        why_plain = f"Triton failed its trial ({fault})"
    return Placement(
        device=device,
        dtype=dtype,
        why_plain=why_plain,
        cpu_kernels=machine.kind == "cpu" and settings.kernels != "plain",
        gemv=numerics.uses_gemv(machine, settings) or bool(fault),
        metal=machine.kind == "mps" and settings.kernels != "plain",
        nf4=settings.quantize == "nf4",
        speculation=settings.speculation == "on",
        deferred=machine.zero_gpu,
    )
