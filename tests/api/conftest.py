import base64
import io
import socket
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import openai
import pytest
import uvicorn
from PIL import Image
from starlette.applications import Starlette

from tests.fixtures.formats import tiny_prompter
from tests.scripted import scripted_model
from vlmchat import api

KEY = "sk-the-test-key"


def image_part(colour="red", size=(64, 48), **options):
    encoded = io.BytesIO()
    Image.new("RGB", size, colour).save(encoded, "PNG")
    url = "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": url, **options}}


def user(*parts):
    return {"role": "user", "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


@contextmanager
def serving(current_model, key=None, **options):
    """The routes on a real socket, so that streaming and disconnects are real."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = Starlette(routes=api.routes(current_model, key, **options))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = True
            thread.join(10)


@pytest.fixture(scope="package")
def running():
    state = SimpleNamespace()
    with serving(lambda: state.current(), KEY) as state.url:
        state.client = openai.OpenAI(base_url=state.url, api_key=KEY, max_retries=0)
        state.http = httpx.Client(base_url=state.url, headers={"Authorization": f"Bearer {KEY}"}, timeout=30)
        with state.client, state.http:
            yield state


@pytest.fixture
def served(running):
    """One server for all tests, with a new scripted model for each."""
    model = scripted_model(tiny_prompter())
    running.model, running.backend, running.current = model, model.backend, lambda: model
    running.ask = lambda *messages, **options: running.client.chat.completions.create(
        **{"model": "scripted", "messages": list(messages) or [user("Hello")], **options}
    )
    return running
