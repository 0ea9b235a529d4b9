"""One decoding process, seen from outside: giving it a job, and ending it when the job passes a limit.

It is a fresh interpreter. `multiprocessing` would run the user's script again, or fork a process that has threads and
CUDA, and cannot start from ZeroGPU's daemon process at all.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vlmchat.core.errors import InputError
from vlmchat.images.worker import receive

_CHECK_SECONDS = 0.02
_PATIENCE = 10  # a job that uses no processor time is ended after this many times its limit, by the clock
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    # A picture's memory comes in huge pages, which are quicker to fill, and no thread keeps it after the job.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{setting}"
        for setting in ("hugetlb=1", "arena_max=1", f"mmap_threshold={2**22}", f"trim_threshold={2**24}")
    ),
}
# The bare package stands in for `vlmchat/__init__.py`, which imports the whole runtime.
_START = """
import sys
_, parent, package, *sys.path = sys.argv
sys.modules["vlmchat"] = type(sys)("vlmchat")
sys.modules["vlmchat"].__path__ = [package]
from vlmchat.images.worker import serve
serve(int(parent))
"""


class Process:
    def __init__(self) -> None:
        import psutil

        self._child = subprocess.Popen(
            [sys.executable, "-c", _START, str(os.getpid()), str(Path(__file__).parents[1]), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ENVIRONMENT,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        assert self._child.stdin and self._child.stdout
        self._jobs, self._results = self._child.stdin, self._child.stdout
        try:
            self._usage = psutil.Process(receive(self._results))  # on Windows the child is only a launcher
        except EOFError:
            self._close()
            raise OSError(f"{sys.executable} could not be started to decode files") from None

    def is_reusable(self, memory: int) -> bool:
        """Whether it is alive, and holds no more than `memory` bytes."""
        return self._child.poll() is None and self._used()[0] <= memory

    def call(self, job: object, name: str, memory: int, seconds: float, check: Callable[[], None]) -> Any:
        """The job's result. If this raises, as `check` may, the process has been ended."""
        result: list[Any] = []

        def exchange() -> None:
            with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):  # the process has ended
                pickle.dump(job, self._jobs, pickle.HIGHEST_PROTOCOL)
                self._jobs.flush()
                result.append(receive(self._results))

        thread = threading.Thread(target=exchange, daemon=True)
        most_seconds, deadline = self._used()[1] + seconds, time.monotonic() + _PATIENCE * seconds
        thread.start()
        try:
            while thread.is_alive():
                check()
                held, spent = self._used()
                if held > memory:
                    limit = f"{memory // 2**20:,} MiB of memory"
                    raise InputError(f"{name} needs over {limit} to decode. Save a smaller or simpler copy.")
                if spent > most_seconds or time.monotonic() > deadline:
                    raise InputError(
                        f"{name} takes over {seconds:g} seconds to decode. Save a smaller or simpler copy."
                    )
                thread.join(_CHECK_SECONDS)
            if not result:
                raise InputError(f"{name} crashed its decoder, and may be damaged. Save or download it again.")
        except BaseException:
            self.end(thread)
            raise
        return result.pop()

    def end(self, reader: threading.Thread | None = None) -> None:
        import psutil

        with suppress(psutil.Error):
            self._usage.kill()
        if reader:
            reader.join()
        self._close()

    def _close(self) -> None:
        with suppress(OSError):  # a job that was not sent whole
            self._jobs.close()
        self._results.close()
        self._child.wait()

    def _used(self) -> tuple[int, float]:
        """Resident bytes, and seconds of processor time."""
        import psutil

        try:
            return self._usage.memory_info().rss, sum(self._usage.cpu_times()[:2])
        except psutil.NoSuchProcess:
            return 0, 0
