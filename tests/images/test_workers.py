"""What a file can cost: limits, crashes, shares and abandoned work."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from tests.images import jobs
from tests.images.made import encoded, nested_forms, noise, quarters
from vlmchat.core.errors import InputError
from vlmchat.images import pool, read_inputs, read_picture, start_workers
from vlmchat.images.pool import decoding_for, in_worker

MIB = 2**20
SCRIPT = """
import multiprocessing, sys
import vlmchat

print("started", flush=True)
def show():
    print(vlmchat.load_image(sys.argv[1]).size, flush=True)
show()
child = multiprocessing.get_context("fork").Process(target=show, daemon=True)  # as ZeroGPU starts its worker
child.start()
child.join()
show()
"""


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def test_a_worker_is_reused_imports_little_and_gives_what_this_process_would():
    image = noise(0, (700, 900))
    picture = read_picture(encoded(image, "PNG"))
    assert (picture.ref, picture.image) == (read_picture(image).ref, image)
    (first, modules), (second, _) = (in_worker(jobs.describe, b"", "a") for _ in range(2))
    assert first == second != os.getpid()
    assert not modules & {"torch", "gradio", "vlmchat.runtime"}


def test_images_that_were_sent_ahead_take_their_places_and_an_error_after_them_costs_no_worker():
    worker, _ = in_worker(jobs.describe, b"", "a")
    with pytest.raises(InputError, match=r"bad\.png is refused"):
        in_worker(jobs.colours, b"", "bad.png")
    images = in_worker(jobs.colours, b"", "a")
    assert [image.getcolors() for image in images] == [[(6, (red, 0, 0))] for red in (0, 1, 2, 1)]
    assert in_worker(jobs.describe, b"", "a")[0] == worker


@pytest.mark.parametrize(("cores", "ready"), [(2, 0), (8, 2)])
def test_a_large_machine_has_workers_ready_and_a_small_one_has_none(monkeypatch, cores, ready):
    monkeypatch.setattr(pool, "CORES", cores)
    monkeypatch.setattr(pool, "_pools", {})
    start_workers()
    start_workers()
    until(lambda: all(thread.name != "vlmchat-start-workers" for thread in threading.enumerate()))
    assert len(pool._pools[os.getpid()]._idle) == ready
    assert ("cv2" in in_worker(jobs.describe, b"", "a")[1]) == bool(ready)
    pool.end_idle_workers()


@pytest.mark.parametrize(
    ("job", "cause"), [(jobs.crash, "crashed its decoder"), (jobs.spin, "takes over 0.2"), (jobs.sleep, "takes over")]
)
def test_a_crash_or_a_hang_costs_only_that_file(job, cause):
    worker, _ = in_worker(jobs.describe, b"", "a")
    with pytest.raises(InputError, match=f"bad.png {cause}"):
        in_worker(job, b"", "bad.png", seconds=0.03 if job is jobs.sleep else 0.2 if job is jobs.spin else None)
    assert not psutil.pid_exists(worker)
    assert in_worker(jobs.describe, b"", "a")[0] != worker


def test_a_small_pdf_that_unfolds_without_end_is_refused(monkeypatch):
    monkeypatch.setattr("vlmchat.images.pages.PAGE_MEMORY", 400 * MIB)
    with pytest.raises(InputError, match="Page 1 of image needs over 400 MiB of memory"):
        read_inputs([nested_forms()])


def test_a_large_picture_is_given_the_memory_that_its_pixels_need():
    assert in_worker(jobs.allowance, b"", "a", 12_000_000) == pool.JOB_MEMORY
    assert in_worker(jobs.allowance, b"", "a", 49_000_000) == 256 * MIB + 980_000_000


def test_abandoned_work_stops_whether_it_runs_or_waits(tmp_path):
    gone = threading.Event()

    def ask():
        with decoding_for("leaver", gone):
            in_worker(jobs.sleep, b"", "a", tmp_path, memory=2048 * MIB)

    with ThreadPoolExecutor(3) as threads:
        asked = [threads.submit(ask) for _ in range(3)]
        until(lambda: list(tmp_path.iterdir()))
        gone.set()
    assert [str(one.exception()) for one in asked] == ["The request was cancelled."] * 3
    assert [psutil.pid_exists(int(path.name)) for path in tmp_path.iterdir()] == [False]


@pytest.mark.parametrize(
    ("running", "waiting", "first"),
    [
        ([("a", 512)] * 2, [("a", 512), ("b", 512)], 1),  # half of the workers
        ([("a", 512)] * 2, [("a", 512)], None),
        ([("a", 1200)], [("a", 1200)], None),  # half of the memory
        ([("a", 512)], [("a", 512), ("b", 512)], 1),  # whoever has the fewest
        ([("a", 3072)], [("a", 3072), ("b", 768)], 1),  # the largest job leaves room
        ([("a", 1200), ("b", 1200), ("c", 1200)], [("d", 1200)], None),  # one budget for all
        ([(None, 512)] * 3, [(None, 512)], 0),
        ([(None, 512)] * 4, [("a", 512)], None),
    ],
)
def test_whose_turn_it_is(running, waiting, first):
    shared = pool._Pool()
    with ExitStack() as stack:
        for name, memory in running:
            stack.enter_context(shared.turn(pool._Job(pool._Caller(name), memory * MIB)))
        shared._waiting = [pool._Job(pool._Caller(name), memory * MIB) for name, memory in waiting]
        assert shared._next() is (None if first is None else shared._waiting[first])
    assert shared._running == []


def test_a_script_needs_no_main_guard_and_may_fork(tmp_path):
    quarters().save(tmp_path / "a.png")
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-W", "error::ResourceWarning", tmp_path / "script.py", tmp_path / "a.png"]
    environment = os.environ | {"PYTHONPATH": os.getcwd()}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert (done.stdout, done.stderr) == ("started\n" + "(64, 48)\n" * 3, "")


def test_a_busy_worker_ends_when_its_parent_is_killed(tmp_path):
    script = f"from tests.images import jobs; jobs.sleep_in_worker({str(tmp_path)!r})"
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        until(lambda: list(tmp_path.iterdir()))
        worker = psutil.Process(int(next(tmp_path.iterdir()).name))
        parent.kill()
    until(lambda: jobs.has_ended(worker))
