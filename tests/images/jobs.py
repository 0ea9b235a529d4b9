"""What the tests run in a decoding worker, in a module that is quick to import."""

import ctypes
import os
import sys
import time
from pathlib import Path

import psutil
from PIL import Image

from vlmchat.core.errors import InputError
from vlmchat.images import pool, worker


def describe(data, name):
    return os.getpid(), set(sys.modules)


def colours(data, name):
    images = [Image.new("RGB", (3, 2), (red, 0, 0)) for red in range(4)]
    worker.send_ahead(images[3], worker.strip_bytes(images[3]))
    worker.send_ahead(images[1], worker.strip_bytes(images[1]))
    if name == "bad.png":
        raise InputError(f"{name} is refused.")
    return [images[at] for at in (0, 1, 2, 1)]


def crash(data, name):
    ctypes.string_at(1)


def spin(data, name):
    while True:
        pass


def sleep(data, name, folder=None):
    """Leaves its process id in `folder`."""
    if folder:
        Path(folder, str(os.getpid())).touch()
    time.sleep(120)


def allowance(data, name, pixels):
    worker.reserve(pixels)
    return worker._allowance


def sleep_in_worker(folder):
    pool.in_worker(sleep, b"", "a", folder)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
