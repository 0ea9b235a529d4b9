"""Which copies of the app are alive. Each holds a file lock, which the system drops when it dies."""

from __future__ import annotations

import secrets
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout


class Writers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._name = secrets.token_hex(8)
        self._lock: FileLock | None = None
        self._replies: set[int] = set()  # ours; one whose last save failed still has our name in its row

    def begin(self, reply: int) -> str:
        """The name to put in the row of a reply that this copy starts to write."""
        if self._lock is None:
            self._folder.mkdir(exist_ok=True)
            lock = FileLock(self._folder / self._name, thread_local=False)
            lock.acquire()
            self._lock = lock
        self._replies.add(reply)
        return self._name

    def end(self, reply: int) -> None:
        self._replies.discard(reply)

    def is_writing(self, name: str, reply: int) -> bool:
        return reply in self._replies if name == self._name else self.is_another_live_copy(name)

    def is_another_live_copy(self, name: str) -> bool:
        path = self._folder / name
        if name == self._name or not path.exists():
            return False
        try:
            with FileLock(path, blocking=False):
                return False
        except Timeout:
            return True

    def sweep(self) -> None:
        for path in self._folder.glob("*"):
            with suppress(OSError):
                settled = path.stat().st_mtime < time.time() - 60  # a new file may be about to be locked
                if settled and path.name != self._name and not self.is_another_live_copy(path.name):
                    path.unlink()

    def close(self) -> None:
        if self._lock:
            self._lock.release()
            with suppress(OSError):
                (self._folder / self._name).unlink()
