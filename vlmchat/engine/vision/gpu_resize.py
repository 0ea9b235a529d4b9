"""Large pictures are resized on the GPU. On the host that takes longer than the tower, and slows the worker too."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlmchat.core.plan import ImageLayout
from vlmchat.engine.kernels.resize import resize
from vlmchat.images import bands
from vlmchat.models.families.base import Family

_LEAST_PIXELS, _MOST_PIXELS = 2**20, 2**25  # the host is as quick below, and the card's memory is spared above
_STAGED_PIXELS = 2**22  # sent at a time


class GpuPreprocessor:
    """`Family.preprocess`, with the same bytes. Any thread may call it. Its stream does not wait for the worker's."""

    def __init__(self, family: Family, device: torch.device) -> None:
        self._family, self._device, self._turn = family, device, threading.Lock()
        self._stream = torch.cuda.Stream(priority=-1) if device.type == "cuda" else None
        self._staging = torch.empty(_STAGED_PIXELS, 4, dtype=torch.uint8, pin_memory=device.type == "cuda")

    def __call__(self, image: Image.Image, layout: ImageLayout) -> np.ndarray:
        if _LEAST_PIXELS <= image.width * image.height <= _MOST_PIXELS:
            with self._turn, torch.cuda.stream(self._stream), suppress(torch.OutOfMemoryError):
                return self._family.preprocess(image, layout, _Resizer(self._upload))
        return self._family.preprocess(image, layout)

    def agrees_with_pillow(self) -> bool:
        """A trial, which also compiles the kernel. Another build of Pillow may round in its own way."""
        image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8))
        size, filters = (53, 97), (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)
        with suppress(AttributeError, TypeError, ValueError):  # or lack the call that `_upload` makes
            return all(_Resizer(self._upload)(image, size, each) == image.resize(size, each) for each in filters)
        return False

    def _upload(self, image: Image.Image) -> Tensor:
        """Pillow's core copies its pixels straight into our memory. `tobytes` would hold Python's lock meanwhile."""
        width, height = image.size
        pixels = torch.empty(height, width, 3, dtype=torch.uint8, device=self._device)
        image.load()
        for top in range(0, height, rows := _STAGED_PIXELS // width):
            part = pixels[top : top + rows]
            staged = self._staging[: len(part) * width].view(len(part), width, 4)
            window = Image.frombuffer("RGBX", (width, len(part)), staged.numpy(), "raw", "RGBX", 0, 1)
            window.im.paste(image.im, (0, -top, width, height - top))
            part.copy_(staged.to(self._device)[:, :, :3])
        return pixels


class _Resizer:
    """An image that is resized twice in a row is sent once, and a result that is resized again is not sent at all."""

    def __init__(self, upload: Callable[[Image.Image], Tensor]) -> None:
        self._upload = upload
        self._held: list[tuple[Image.Image, Tensor]] = []

    def __call__(self, image: Image.Image, size: tuple[int, int], resample: Image.Resampling) -> Image.Image:
        if size == image.size or not bands.rows_go_first(image, size):
            return image.resize(size, resample)
        pixels = next((pixels for held, pixels in self._held if held is image), None)
        pixels = self._upload(image) if pixels is None else pixels
        small = resize(pixels, size, resample)
        result = Image.fromarray(small.cpu().numpy())
        self._held = [(image, pixels), (result, small)]
        return result
