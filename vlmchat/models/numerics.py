"""The precision and kernels that a model runs with. Decided without torch, for the engine and the memory estimate."""

from __future__ import annotations

import os
import shutil
import sys
from importlib.util import find_spec

from vlmchat.core.settings import Settings
from vlmchat.models.hardware import Machine

KERNEL_TOLERANCE = 0.25  # of logits: rounding in 16 and 8 bits has given 2 to 9%; a wrong kernel gives about 100%
_AMPERE = (8, 0)  # the first with bfloat16, and the oldest that Triton has tensor-core code for


def dtype_name(machine: Machine, settings: Settings) -> str:
    """bfloat16 wherever it is native: it cannot overflow as float16 does, but emulated it is 7 times slower."""
    if settings.dtype != "auto":
        return settings.dtype
    if machine.kind == "cuda":
        return "float16" if _before_ampere(machine) else "bfloat16"
    return "bfloat16" if machine.native_bfloat16 else "float32"


def why_plain(machine: Machine, settings: Settings) -> str:
    """Why the tuned CUDA path cannot run, or "" if it can."""
    if settings.kernels == "plain":
        return "plain kernels were asked for"
    if machine.kind != "cuda":
        return "the tuned kernels need an NVIDIA GPU"
    if _before_ampere(machine):
        return f"the tuned kernels need an Ampere GPU or newer, and {machine.name} is older"
    if dtype_name(machine, settings) == "float32":
        return "the tuned kernels need a 16-bit dtype"
    if find_spec("triton") is None:
        return "Triton is not installed"
    if sys.platform == "linux" and not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton needs a C compiler, and neither gcc nor clang is installed"
    return ""


def triton_is_on_trial() -> bool:
    """Windows has a port of Triton, which the kernels have not been run on. It is checked before the weights load."""
    return sys.platform == "win32"


def uses_gemv(machine: Machine, settings: Settings) -> bool:
    """Whether AWQ's short passes go through bitsandbytes, as on a card that cannot run the tuned path."""
    denied = settings.kernels != "plain" and bool(why_plain(machine, settings))
    return denied and machine.kind == "cuda" and not machine.zero_gpu


def _before_ampere(machine: Machine) -> bool:
    return machine.capability is not None and machine.capability < _AMPERE
