"""`vlmchat serve` and `python app.py`."""

import importlib.machinery
import signal
import socket
import sys
import types
from contextlib import ExitStack

import httpx
import pytest

from tests.ui.process import model_status, running
from tests.ui.serving import free_port, wait_until
from vlmchat.cli import main
from vlmchat.ui.server import launch


@pytest.fixture
def serve(tmp_path):
    """Runs the command in this process, on a model that does not exist."""
    before = signal.getsignal(signal.SIGTERM)
    folders = ["--data-dir", str(tmp_path / "data"), "--model", str(tmp_path / "absent")]
    yield lambda *arguments: main(["serve", "--port", str(free_port()), *folders, *arguments])
    signal.signal(signal.SIGTERM, before)


def test_a_busy_port_gets_a_plain_message(serve, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert serve("--port", str(port)) == 1
    assert capsys.readouterr().err.startswith(f"vlmchat: Port {port} is in use.")


def test_a_port_taken_during_the_start_gets_the_same_message(serve, monkeypatch, capsys):
    def launch_second(services, access, port, api_key):
        others.enter_context(socket.create_server(("127.0.0.1", port)))
        return launch(services, access, port, api_key)

    monkeypatch.setattr("vlmchat.ui.server.launch", launch_second)
    port = free_port()
    with ExitStack() as others:
        assert serve("--port", str(port)) == 1
    assert capsys.readouterr().err.startswith(f"vlmchat: Port {port} is in use.")


@pytest.mark.parametrize(("option", "value"), [("--port", "70000"), ("--auth", "nopassword"), ("--max-tokens", "0")])
def test_a_bad_option_is_refused_before_anything_starts(serve, tmp_path, option, value):
    assert serve(option, value) == 2 and not (tmp_path / "data").exists()


def test_the_window_shows_the_running_page_and_closing_it_ends_the_app(serve, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "webview", None)
    assert serve("--window") == 2 and "pip install pywebview" in capsys.readouterr().err

    addresses, answers = [], []
    webview = types.ModuleType("webview")
    webview.__spec__, webview.settings = importlib.machinery.ModuleSpec("webview", None), {}
    webview.create_window = lambda title, address, **options: addresses.append(address)
    webview.start = lambda: answers.append(httpx.get(f"{addresses[0]}ui/state", trust_env=False).json())
    monkeypatch.setitem(sys.modules, "webview", webview)
    assert serve("--window", "--temperature", "0.3") == 0
    assert answers[0]["settings"]["temperature"] == 0.3
    with pytest.raises(httpx.ConnectError):
        httpx.get(addresses[0], trust_env=False)


def test_open_starts_a_browser_and_a_public_app_without_a_login_warns(serve, monkeypatch, capsys):
    def open_browser(address):
        assert httpx.get(address, trust_env=False).status_code == 200
        raise KeyboardInterrupt

    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.setattr("webbrowser.open", open_browser)
    assert serve("--open") == 0 and "Warning" not in capsys.readouterr().err
    assert serve("--open", "--allow-host", "chat.example.org") == 0 and "Add --auth" in capsys.readouterr().err


def test_app_py_takes_variables_guards_every_route_and_outlives_a_missing_model(tmp_path):
    variables = {"VLMCHAT_AUTH": "ann:secret bob:other", "VLMCHAT_API_KEY": "key", "VLMCHAT_MODEL": "./absent"}
    with running(tmp_path, free_port(), **variables) as app, httpx.Client(base_url=app.url, trust_env=False) as client:
        for path in ("", "config", "ui/state", "ui/static/main.js", "v1/models"):
            assert client.get(path).status_code == 401
        assert client.get("", auth=("bob", "other")).status_code == 200
        assert client.get("v1/models", headers={"Authorization": "Bearer key"}).status_code == 503
        wait_until(lambda: "There is no folder './absent'" in model_status(app, auth=("ann", "secret"))["detail"])
        app.terminate()
        assert app.wait() == 0 or sys.platform == "win32"
    log = app.log.read_text(encoding="utf-8")
    assert "The model did not load: There is no folder" in log and "Traceback" not in log and "secret" not in log
    assert (tmp_path / "data").is_dir()
