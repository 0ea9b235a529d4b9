"""Handing freed memory back to the system."""

from __future__ import annotations

import ctypes
import gc
import sys

import torch


def trim_heap() -> None:
    """glibc keeps much of what is freed, above all in other threads' arenas."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def release_memory() -> None:
    gc.collect()
    trim_heap()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()
