"""The built package, installed away from the checkout and run from another folder, behind a login."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fixtures.checkpoints import tiny_checkpoint
from tests.hosting.running import ROOT, Server, Visitor
from tests.images.made import encoded, quarters

LOGIN, KEY = ("me", "secret-password"), "secret-key"


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """A folder with the package in `site` and a tiny model in `model`. Dependencies are this environment's."""
    folder = tmp_path_factory.mktemp("elsewhere")
    shutil.copytree(ROOT / "vlmchat", folder / "source/vlmchat", ignore=shutil.ignore_patterns("__pycache__"))
    for path in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(path, folder / "source")
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, folder / "source"], check=True)
    shutil.rmtree(folder / "source")
    tiny_checkpoint("smolvlm", folder / "model")
    return folder


@pytest.fixture(scope="module")
def app(elsewhere):
    env = {"PYTHONPATH": str(elsewhere / "site"), "VLMCHAT_AUTH": ":".join(LOGIN), "VLMCHAT_DATA_DIR": "data"}
    with Server("--model", "model", "--api-key", KEY, cwd=elsewhere, env=env, auth=LOGIN) as server:
        yield server


def test_every_file_is_in_the_package(elsewhere):
    def files(root):
        found = (path for path in (root / "vlmchat").rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(root) for path in found}

    assert files(elsewhere / "site") == files(ROOT)


def test_ask(elsewhere):
    quarters().save(elsewhere / "a.png")
    script = shutil.which("vlmchat", path=os.pathsep.join(map(str, (elsewhere / "site").iterdir())))
    command = [script, "ask", "What?", "-i", "a.png", "--model", "model", "--max-tokens", "3", "--json"]
    env = os.environ | {"PYTHONPATH": str(elsewhere / "site")}
    answer = subprocess.run(command, cwd=elsewhere, env=env, stdout=subprocess.PIPE, check=True)
    assert json.loads(answer.stdout)["completion_tokens"] == 3


def test_the_page_with_its_examples_and_exports_logs_nothing_private(app):
    with Visitor(app) as visitor:
        for path in (app.url, "static/main.js", "style.css", "examples/receipt/0"):
            assert visitor.get(path).status_code == 200
        image = visitor.attach(encoded(quarters(), "PNG"), "secret-name.png")
        chat = visitor.ask("secret-question", [image], max_tokens=3)["chat"]["id"]
        assert "secret-question" in visitor.get(f"chats/{chat}/export/html").text
        assert visitor.get("chats", params={"query": "secret-question", "limit": 9}).json()[0]["id"] == chat
        assert visitor.post("images?name=secret-name.png", content=b"\xff\xd8\xff secret").status_code == 400
    assert "is ready" in app.log and "secret" not in app.log


def test_the_login_guards_every_route(app):
    gradio = ["", "config", "theme.css", "manifest.json", "gradio_api/info", "gradio_api/startup-events"]
    ours = ["ui/state", "ui/export", "ui/static/main.js", "v1/models", "v1/chat/completions"]
    with Visitor(app, auth=None) as stranger:
        for path in gradio + ours:
            method = "POST" if path.endswith("completions") else "GET"
            assert stranger.request(method, f"{app.url}/{path}").status_code == 401, path
        assert stranger.get(f"{app.url}/health").status_code == 200
        key = {"Authorization": f"Bearer {KEY}"}
        assert stranger.get(f"{app.url}/v1/models", headers=key).status_code == 200
        assert stranger.get("state", headers=key).status_code == 401
