"""Writing a batch's files so that a crash leaves each of them usable."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vlmchat.core.errors import InputError, VlmchatError

_REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some space",
    errno.EACCES: "Close it in other programs, or choose a folder that you may write to",
}


@contextmanager
def held(path: Path) -> Iterator[None]:
    """No other batch writes the file meanwhile."""
    lock = FileLock(Path(tempfile.gettempdir(), f"vlmchat-batch-{digest(os.fsencode(path.resolve()))}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another batch is writing {path}. Wait for it, or choose another output file.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno, "Choose another place for it")
        raise VlmchatError(f"{path} cannot be written: {error.strerror}. {remedy}, then run this again.") from None


def whole_lines(path: Path) -> str:
    """A crash can leave part of a line, or of a character."""
    data = path.read_bytes()
    return data[: data.rfind(b"\n") + 1].decode("utf-8-sig")


def append(path: Path, line: str) -> None:
    with path.open("ab") as file:
        file.write(line.encode(errors="backslashreplace"))


def replace_file(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{digest(os.fsencode(path.name))}.part")
    try:
        with draft.open("wb") as file:
            with suppress(OSError):  # it is new, or its drive keeps no permissions
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def json_line(value: Mapping[str, Any]) -> str:
    return json.dumps(value) + "\n"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def size_and_date(file: str) -> list[int]:
    with suppress(OSError, ValueError):
        found = os.stat(file)
        return [found.st_size, found.st_mtime_ns]
    return []
