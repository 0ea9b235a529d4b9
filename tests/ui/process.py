"""`python app.py` in a process of its own."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

APP = Path(__file__).parents[2] / "app.py"
_START_S = 120


@contextmanager
def running(folder, port, *arguments, **variables):
    """Yields the process once it answers. `log` is the file with its output."""
    log = folder / f"{time.monotonic_ns()}.log"
    variables = os.environ | {"VLMCHAT_PORT": str(port), "VLMCHAT_DATA_DIR": str(folder / "data")} | variables
    if sys.dont_write_bytecode:  # most of a start is then compiling, which a second start need not repeat
        variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, APP, *arguments], env=variables, stdout=output, stderr=output, cwd=folder
        )
    process.log, process.url = log, f"http://127.0.0.1:{port}/"
    try:
        deadline = time.monotonic() + _START_S
        while "vlmchat is at" not in log.read_text(encoding="utf-8"):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text(encoding="utf-8")
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()


def model_status(process, **options):
    with suppress(httpx.TransportError):
        return httpx.get(f"{process.url}ui/model", trust_env=False, **options).json()
    return {}
