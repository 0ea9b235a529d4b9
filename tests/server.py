"""The app in a process of its own on loopback, and a client that uses it as the page does."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).parents[1]
PATIENCE = 180  # seconds
APP = (sys.executable, ROOT / "app.py")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """Starting returns once the model has reached the stage `until`, or with None as soon as the page is up."""

    def __init__(
        self, *options, command=(sys.executable, "-m", "vlmchat", "serve"), cwd=ROOT, env=None, auth=None, until="ready"
    ):
        port = free_port()
        self.url, self.auth, self._until = f"http://127.0.0.1:{port}", auth, until
        self._command = [*map(str, (*command, *options))]
        address = {"VLMCHAT_HOST": "127.0.0.1", "VLMCHAT_PORT": str(port)}
        self._where = {"cwd": cwd, "env": os.environ | (env or {}) | address}
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed on exit)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self._log.close()

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=self._log, stderr=self._log, **self._where)
        deadline, stage = time.monotonic() + PATIENCE, None
        with Visitor(self) as visitor:
            while stage != "failed" and self.process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    stage = visitor.get("model").json().get("stage")
                    if self._until in (None, stage):
                        return
                time.sleep(0.1)
        self.kill()
        raise RuntimeError(f"The app did not start:\n{self.log}")

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for process in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
                process.kill()
        self.process.wait()


class Visitor(httpx.Client):
    def __init__(self, server, **options):
        usual = {"base_url": f"{server.url}/ui/", "auth": server.auth, "timeout": PATIENCE}
        super().__init__(trust_env=False, verify=False, **usual | options)  # no time goes on loading certificates

    def attach(self, data, name="picture.png", number=1):
        answer = self.post("images", params={"name": name}, content=data).raise_for_status().json()
        return answer["image"] | {"number": number, "detail": 1}

    def messages(self, chat):
        return self.get("chat", params={"id": chat}).raise_for_status().json()["chat"]["messages"]

    def say(self, text, images=(), chat=None, editing=None, **settings):
        """Yield the events of a reply. A refusal is one event with an `error`. Closing this disconnects."""
        after = self.messages(chat)[-1]["id"] if chat else None
        draft = {"text": text, "images": list(images), "editing": editing}
        body = {"chat": chat, "after": after, "draft": draft, "settings": settings}
        with self.stream("POST", "send", json=body) as sent:
            yield from (json.loads(line) for line in sent.iter_lines() if line)

    def ask(self, *arguments, **options):
        """The last event of a reply."""
        return list(self.say(*arguments, **options))[-1]
