"""Large pictures are resized on the GPU. On the host that takes longer than the tower, and slows the worker too."""

from __future__ import annotations

import threading
from contextlib import suppress

import numpy as np
import torch
from PIL import Image

from vlmchat.core.plan import ImageLayout
from vlmchat.engine.kernels.resize import resize
from vlmchat.images import bands
from vlmchat.images.worker import strips
from vlmchat.models.families.base import Family

_LEAST_PIXELS, _MOST_PIXELS = 2**20, 2**25  # the host is as quick below, and the card's memory is spared above


class GpuPreprocessor:
    """`Family.preprocess`, with the same bytes. Any thread may call it. Its stream does not wait for the worker's."""

    def __init__(self, family: Family, device: torch.device) -> None:
        self._family, self._device, self._turn = family, device, threading.Lock()
        self._stream = torch.cuda.Stream(priority=-1) if device.type == "cuda" else None

    def __call__(self, image: Image.Image, layout: ImageLayout) -> np.ndarray:
        if _LEAST_PIXELS <= image.width * image.height <= _MOST_PIXELS:
            with self._turn, torch.cuda.stream(self._stream), suppress(torch.OutOfMemoryError):
                return self._family.preprocess(image, layout, _Resizer(self._device))
        return self._family.preprocess(image, layout)

    def agrees_with_pillow(self) -> bool:
        """A trial, which also compiles the kernel. Another build of Pillow may round in its own way."""
        image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8))
        size, filters = (53, 97), (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)
        return all(_Resizer(self._device)(image, size, each) == image.resize(size, each) for each in filters)


class _Resizer:
    """An image that is resized twice in a row is sent once, and a result that is resized again is not sent at all."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._held: list[tuple[Image.Image, torch.Tensor]] = []

    def __call__(self, image: Image.Image, size: tuple[int, int], resample: Image.Resampling) -> Image.Image:
        if size == image.size or not bands.rows_go_first(image, size):
            return image.resize(size, resample)
        pixels = next((pixels for held, pixels in self._held if held is image), None)
        pixels = self._upload(image) if pixels is None else pixels
        small = resize(pixels, size, resample)
        result = Image.fromarray(small.cpu().numpy())
        self._held = [(image, pixels), (result, small)]
        return result

    def _upload(self, image: Image.Image) -> torch.Tensor:
        pixels = torch.empty(image.height, image.width, 3, dtype=torch.uint8, device=self._device)
        for box in strips(image):
            pixels[box[1] : box[3]].copy_(torch.from_numpy(np.array(image.crop(box))))
        return pixels
