"""The processes that decode files: one budget of memory for all, shared fairly between callers."""

from __future__ import annotations

import atexit
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from vlmchat.core.errors import InputError
from vlmchat.images.process import Process
from vlmchat.images.threads import CORES
from vlmchat.images.worker import NeedsMemory

MAX_WORKERS = 4
MAX_MEMORY = 4 * 2**30  # promised to all running jobs together
MAX_JOB_MEMORY = 3 * 2**30  # so that the largest job leaves room for an ordinary one
JOB_MEMORY = 512 * 2**20  # unless its pixels need more; the file's own bytes come on top
MAX_SECONDS = 60  # of processor time, so that a busy machine refuses nothing

_FILE_COPIES = 2  # the bytes that were sent, and a decoder's own
_IDLE_MEMORY = 256 * 2**20  # a worker that holds more after its job is not kept
_CHECK_SECONDS = 0.05
_CORES_A_READY_WORKER = 4  # so that a small machine spends no memory on workers before it needs them

T = TypeVar("T")


class AbandonedError(InputError):
    """Nobody is waiting for the result any more."""


@dataclass(frozen=True)
class _Caller:
    name: str | None = None  # None is the program itself, which may use the whole pool
    gone: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        if self.gone.is_set():
            raise AbandonedError("The request was cancelled.")


@dataclass(eq=False)
class _Job:
    caller: _Caller
    memory: int


_caller = ContextVar("caller", default=_Caller())  # noqa: B039 (frozen, and its event is never set)


@contextmanager
def decoding_for(name: str | None, gone: threading.Event | None = None) -> Iterator[None]:
    """Decoding in this context comes out of `name`'s share, and stops when `gone` is set."""
    token = _caller.set(_Caller(name, gone or threading.Event()))
    try:
        yield
    finally:
        _caller.reset(token)


def in_worker(
    function: Callable[..., T],
    data: bytes,
    name: str,
    *arguments: Any,
    memory: int | None = None,
    seconds: float | None = None,
) -> T:
    """`function(data, name, *arguments)` in a worker. It may raise only `InputError`, and return only RGB images."""
    pool, caller = _pools.setdefault(os.getpid(), _Pool()), _caller.get()
    wanted = memory or JOB_MEMORY
    while True:
        granted = min(wanted + _FILE_COPIES * len(data), MAX_JOB_MEMORY)
        job = (wanted if granted < MAX_JOB_MEMORY else math.inf, function, (data, name, *arguments))
        with pool.turn(_Job(caller, granted)):
            process = pool.take()
            result = process.call(job, name, granted, seconds or MAX_SECONDS, caller.check)
            pool.keep(process)
        if isinstance(result, InputError):
            raise InputError(*result.args)
        if not isinstance(result, NeedsMemory):
            return result
        wanted = result.args[0]


def in_parallel(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """The results of the program's own jobs, in order. An error, or Ctrl-C, stops those that are still decoding."""
    ended = threading.Event()

    def run(job: Callable[[], T]) -> T:
        with decoding_for(None, ended):
            return job()

    with ThreadPoolExecutor(min(MAX_WORKERS, CORES)) as threads:
        try:
            return list(threads.map(run, jobs))
        finally:
            ended.set()


def keep_ready(warm_up: Callable[[bytes, str], None]) -> None:
    """Start idle workers in the background, each with this job behind it."""
    pool = _pools.setdefault(os.getpid(), _Pool())
    count = min(MAX_WORKERS, CORES // _CORES_A_READY_WORKER)
    threading.Thread(target=pool.fill, args=(count, warm_up), name="vlmchat-start-workers", daemon=True).start()


class _Pool:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._filling = threading.Lock()
        self._waiting: list[_Job] = []
        self._running: list[_Job] = []
        self._idle: list[Process] = []

    @contextmanager
    def turn(self, job: _Job) -> Iterator[None]:
        try:
            with self._changed:
                self._waiting.append(job)
                job.caller.check()
                while self._next() is not job:
                    self._changed.wait(_CHECK_SECONDS)
                    job.caller.check()
                self._waiting.remove(job)
                self._running.append(job)
                self._changed.notify_all()
            yield
        finally:
            with self._changed:
                (self._running if job in self._running else self._waiting).remove(job)
                self._changed.notify_all()

    def take(self) -> Process:
        with self._changed:
            while self._idle:
                if (process := self._idle.pop()).is_reusable(_IDLE_MEMORY):
                    return process
                process.end()
        return Process()

    def keep(self, process: Process) -> None:
        if not process.is_reusable(_IDLE_MEMORY):
            return process.end()
        with self._changed:
            self._idle.append(process)

    def fill(self, count: int, warm_up: Callable[[bytes, str], None]) -> None:
        """Start workers until there are `count`. They take no turn, so no file waits for them."""
        with self._filling, suppress(OSError, InputError):  # the first file meets the same fault, and reports it
            for _ in range(count - len(self._idle) - len(self._running)):
                process = Process()
                process.call((JOB_MEMORY, warm_up, (b"", "")), "", JOB_MEMORY, MAX_SECONDS, _Caller().check)
                with self._changed:
                    if len(self._idle) + len(self._running) >= count:  # files have started their own meanwhile
                        return process.end()
                    self._idle.insert(0, process)

    def close(self) -> None:
        with self._changed:
            while self._idle:
                self._idle.pop().end()

    def _next(self) -> _Job | None:
        """The job that may start now: the oldest of whoever has the fewest running."""
        job = min(filter(self._within_share, self._waiting), key=lambda job: len(self._beside(job)), default=None)
        if job is None or len(self._running) >= MAX_WORKERS:
            return None
        return job if job.memory + sum(other.memory for other in self._running) <= MAX_MEMORY else None

    def _within_share(self, job: _Job) -> bool:
        """A caller gets one job of any size, or up to half of the workers and of the memory."""
        beside = self._beside(job)
        if job.caller.name is None or not beside:
            return True
        return len(beside) < MAX_WORKERS // 2 and job.memory + sum(other.memory for other in beside) <= MAX_MEMORY // 2

    def _beside(self, job: _Job) -> list[_Job]:
        return [other for other in self._running if other.caller.name == job.caller.name]


_pools: dict[int, _Pool] = {}  # by process id: a forked child must not touch its parent's pipes or locks


@atexit.register
def end_idle_workers() -> None:
    if pool := _pools.get(os.getpid()):
        pool.close()
