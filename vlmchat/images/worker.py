"""The inside of a decoding process, and how values travel to and from it."""

from __future__ import annotations

import io
import math
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from PIL import Image

from vlmchat.core.errors import InputError
from vlmchat.images.threads import side_by_side

_RESTING_BYTES = 256 * 2**20  # a worker with every decoder imported, and room for their own tables
_PIXEL_BYTES = 20  # at the peak of decoding a transparent image and laying it on a ground
_READERS = 3  # of one image, which together keep up with its sender

_allowance = math.inf  # bytes that the running job may use, besides its file; no limit outside a worker
_results: Sender | None = None  # the way to the parent; None outside a worker


class NeedsMemory(BaseException):
    """The job must start again with `args[0]` bytes. Not an `Exception`, which would be taken for a damaged file."""


def reserve(pixels: int) -> None:
    """Call before decoding a picture of this size."""
    if (needed := _RESTING_BYTES + _PIXEL_BYTES * pixels) > _allowance:
        raise NeedsMemory(needed)


class Sender:
    """Values as pickles. Their RGB images go before them in strips, so that neither side holds a second copy of one."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._sent: list[Image.Image] = []

    def send_image(self, image: Image.Image, rows: Iterable[bytes] | None = None) -> int:
        """Its place among the images of the next value. It is sent once, and must not change afterwards."""
        for at, sent in enumerate(self._sent):
            if sent is image:
                return at
        pickle.dump(image.size, self._pipe)
        self._pipe.writelines(rows or strip_bytes(image))
        self._sent.append(image)
        return len(self._sent) - 1

    def send(self, value: Any) -> None:
        send_image, pickled = self.send_image, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, item: Any) -> int | None:
                return send_image(item) if isinstance(item, Image.Image) else None

        Pickler(pickled, pickle.HIGHEST_PROTOCOL).dump(value)
        self._sent.clear()
        pickle.dump(pickled.getvalue(), self._pipe)
        self._pipe.flush()


def send_ahead(image: Image.Image, rows: Iterable[bytes]) -> None:
    """In a worker, send an image that the job is going to return, as these `strip_bytes`, while the job goes on."""
    if _results:
        _results.send_image(image, rows)


def receive(pipe: IO[bytes]) -> Any:
    images: list[Image.Image] = []

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, at: int) -> Image.Image:
            return images[at]

    try:
        while not isinstance(message := pickle.load(pipe), bytes):  # an image's size, until the value comes
            images.append(_receive_image(pipe, message))
        return Unpickler(io.BytesIO(message)).load()
    finally:
        images.clear()  # the class above keeps the list until the next garbage collection


def _receive_image(pipe: IO[bytes], size: tuple[int, int]) -> Image.Image:
    """Threads take turns at the pipe, since writing a strip to fresh memory takes longer than reading it."""
    image = Image.new("RGB", size, None)
    boxes, reading = deque(strips(image)), threading.Lock()

    def fill() -> None:
        while True:
            with reading:
                if not boxes:
                    return
                _, top, width, bottom = box = boxes.popleft()
                data = pipe.read(3 * width * (bottom - top))
            image.paste(Image.frombytes("RGB", (width, bottom - top), data), box)

    side_by_side(*[fill] * min(_READERS, len(boxes)))
    return image


def strips(image: Image.Image) -> Iterator[tuple[int, int, int, int]]:
    """Boxes that cover an image, each small enough to stay in the processor's cache."""
    rows = math.ceil(2**18 / image.width)
    return ((0, top, image.width, min(top + rows, image.height)) for top in range(0, image.height, rows))


def strip_bytes(image: Image.Image) -> Iterator[bytes]:
    return (image.crop(box).tobytes() for box in strips(image))


def serve(parent: int) -> None:
    """Answer jobs from standard input until it ends."""
    global _results
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on
    jobs, results = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a decoder prints stays out of the results
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # each read costs the parent a wait for its interpreter's lock
            fcntl.fcntl(results, fcntl.F_SETPIPE_SZ, 2**20)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    _results = Sender(results)
    _results.send(os.getpid())
    while True:
        _results.send(_answer(jobs))


def _answer(jobs: IO[bytes]) -> Any:
    global _allowance
    try:
        _allowance, function, arguments = pickle.load(jobs)
    except EOFError:
        os._exit(0)
    try:
        return function(*arguments)
    except (InputError, NeedsMemory) as error:
        return type(error)(*error.args)  # without its traceback, which holds the pixels


def _end_with(parent: int) -> None:
    """A parent that is killed can no longer enforce the limits."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)
