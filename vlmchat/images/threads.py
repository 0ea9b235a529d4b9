"""Work on one picture, spread over the processor's cores. Pillow, OpenCV and hashlib let other threads run."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1

_MOST_THREADS = 16


def side_by_side(*jobs: Callable[[], Any]) -> list[Any]:
    """The results in order. Each call has its own threads, so nobody queues behind another's picture."""
    waiting = deque(enumerate(jobs))
    results: list[Any] = [None] * len(jobs)
    errors: list[BaseException] = []

    def work() -> None:
        with suppress(IndexError):  # no job is left
            while not errors:
                at, job = waiting.popleft()
                try:
                    results[at] = job()
                except BaseException as error:
                    errors.append(error)

    helpers = [threading.Thread(target=work) for _ in range(min(len(jobs), CORES, _MOST_THREADS) - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors.pop(0)
    return results
