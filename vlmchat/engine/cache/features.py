"""From pixels to the features that fill an image's slots, with both stages cached by content and layout."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import numpy as np
import torch
from cachetools import LRUCache
from PIL import Image
from torch import Tensor

from vlmchat.core.messages import PixelSource
from vlmchat.core.plan import ImageLayout, PlacedImage
from vlmchat.engine.cache.sequence import image_key
from vlmchat.engine.vision import Tower

CACHED_PREPROCESSED = 16  # images
Preprocess = Callable[[Image.Image, ImageLayout], np.ndarray]
Resumable = Generator["Future[np.ndarray] | None", None, Tensor]
"""A computation that yields None after each short unit of work, or a future that it has to wait for."""


@dataclass
class _Encoding:
    """One image's pass through the tower. It is cached while unfinished, so a request resumes a read-ahead's work."""

    tokens: int
    rest: Iterator[Tensor] | None
    done: list[Tensor] = field(default_factory=list)
    error: Exception | None = None


class FeatureCache:
    def __init__(self, preprocess: Preprocess, tower: Tower, max_tokens: int) -> None:
        self._to_tiles, self._tower = preprocess, tower
        self._pool = ThreadPoolExecutor(4, "vlmchat-preprocess")
        self._preprocessed: LRUCache[int, Future[np.ndarray]] = LRUCache(CACHED_PREPROCESSED)
        self._newest: WeakValueDictionary[int, Future[np.ndarray]] = WeakValueDictionary()  # by a pixel source's id
        self._preprocessed_lock = threading.Lock()
        # An image larger than the whole cache is kept too, as its only entry.
        self._encodings: LRUCache[int, _Encoding] = LRUCache(max_tokens, lambda each: min(each.tokens, max_tokens))

    def prepare(self, image: PlacedImage, pixels: PixelSource) -> Future[np.ndarray] | None:
        """Start resizing an image, unless it has features already. Any thread may call this."""
        return None if image_key(image) in self._encodings else self._preprocess(image, pixels)

    def encode(self, image: PlacedImage, pixels: PixelSource, tiles_at_once: int) -> Resumable:
        """The image's features, [levels, image_tokens, hidden]."""
        key = image_key(image)
        if key not in self._encodings:
            tiles = self._preprocess(image, pixels)
            while not tiles.done():
                yield tiles
            slices = self._tower.encode(tiles.result(), image.layout, tiles_at_once)
            self._encodings.setdefault(key, _Encoding(image.layout.image_tokens, slices))
        encoding = self._encodings[key]
        while encoding.rest is not None:
            try:
                encoding.done.append(next(encoding.rest))
                if sum(part.shape[1] for part in encoding.done) == encoding.tokens:
                    encoding.done, encoding.rest = [torch.cat(encoding.done, 1)], None
            except Exception as error:
                encoding.error, encoding.rest = error, None
                self._encodings.pop(key, None)
            yield None
        if encoding.error:
            raise encoding.error
        return encoding.done[0]

    def clear(self) -> None:
        """Free what is on the device."""
        self._encodings.clear()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _preprocess(self, image: PlacedImage, pixels: PixelSource) -> Future[np.ndarray]:
        key = image_key(image)
        with self._preprocessed_lock:
            tiles = self._preprocessed.get(key)
            if tiles is None or (tiles.done() and tiles.exception()):
                tiles = self._pool.submit(self._tiles, image, pixels, self._newest.get(id(pixels)))
                self._preprocessed[key] = self._newest[id(pixels)] = tiles
            return tiles

    def _tiles(self, image: PlacedImage, pixels: PixelSource, before: Future[np.ndarray] | None) -> np.ndarray:
        """A request's images get the cores in turn, so that the tower reads one while the next is resized."""
        picture = pixels(image.ref.digest)
        if before:
            wait([before])
        return self._to_tiles(picture, image.layout)
