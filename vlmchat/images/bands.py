"""Changing a large RGB image in bands, side by side, with the very bytes that one call to Pillow gives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from PIL import Image

from vlmchat.images.threads import side_by_side

_BAND_PIXELS = 2**18  # a band stays in the processor's cache
_THINNEST = 100  # height over width

Resize = Callable[[Image.Image, tuple[int, int], Image.Resampling], Image.Image]


def resize(image: Image.Image, size: tuple[int, int], resample: Image.Resampling) -> Image.Image:
    """Pillow resizes each row, rounds to bytes, and then resizes each column. So each pass can be cut into bands."""
    width, height = size
    if not rows_go_first(image, size):
        return image.resize(size, resample)
    if width != image.width:
        image = by_rows(image, width, lambda band: band.resize((width, band.height), resample))
    if height != image.height:
        image = _by_columns(image, height, lambda band: band.resize((band.width, height), resample))
    return image


def rows_go_first(image: Image.Image, size: tuple[int, int]) -> bool:
    """In every release of Pillow. They differ on the other shapes, which are left to it."""
    return image.height - size[1] <= max(0, 2 * (image.width - size[0])) and image.height <= _THINNEST * image.width


def by_rows(image: Image.Image, width: int, change: Callable[[Image.Image], Image.Image]) -> Image.Image:
    """`change(image)`, where each row of the result, which is `width` long, depends on the same row alone."""
    rows = math.ceil(_BAND_PIXELS / max(width, image.width))
    boxes = [(0, top, image.width, min(top + rows, image.height)) for top in range(0, image.height, rows)]
    return _joined(image, boxes, (width, image.height), change)


def _by_columns(image: Image.Image, height: int, change: Callable[[Image.Image], Image.Image]) -> Image.Image:
    columns = math.ceil(_BAND_PIXELS / max(height, image.height))
    boxes = [(left, 0, min(left + columns, image.width), image.height) for left in range(0, image.width, columns)]
    return _joined(image, boxes, (image.width, height), change)


def _joined(
    image: Image.Image,
    boxes: list[tuple[int, int, int, int]],
    size: tuple[int, int],
    change: Callable[[Image.Image], Image.Image],
) -> Image.Image:
    def fill(box: tuple[int, int, int, int]) -> None:
        whole.paste(change(image.crop(box)), box[:2])

    image.load()  # a file that was only opened cannot be decoded by several threads at once
    whole = Image.new("RGB", size, None)
    side_by_side(*(partial(fill, box) for box in boxes))
    return whole
