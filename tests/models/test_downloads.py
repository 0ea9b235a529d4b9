"""What is in the cache, and removing it. The `hub` fixture gives each test a cache of its own."""

import errno
import json
import os
import shutil
import subprocess
import sys

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

from vlmchat.core.errors import InputError, VlmchatError
from vlmchat.models import downloads
from vlmchat.models.checkpoint import Checkpoint
from vlmchat.models.hub import cache_folder, cache_root


@pytest.fixture
def snapshot(hub):
    return Checkpoint("org/model").download()


def test_sizes_are_the_hub_clients_and_a_part_is_told_from_the_whole(hub):
    assert downloads.downloaded() == {}
    checkpoint = Checkpoint("org/model")
    assert not downloads.downloaded()["org/model"].whole
    checkpoint.download()
    (theirs,), ours = scan_cache_dir(cache_root()).repos, downloads.downloaded()["org/model"]
    assert ours.whole and ours.size == pytest.approx(theirs.size_on_disk, abs=2000)


@pytest.mark.parametrize("doomed", ["tmp-of-the-client", "snapshots", ""])
def test_a_folder_that_goes_while_it_is_listed_spoils_nothing_else(snapshot, monkeypatch, doomed):
    shutil.copytree(cache_folder("org/model"), cache_folder("org/busy"), symlinks=True)
    before, folder, scandir = downloads.downloaded(), cache_folder("org/busy") / doomed, os.scandir
    folder.mkdir(exist_ok=True)

    def too_late(path):
        if os.path.normpath(path) == str(folder) and folder.exists():
            folder.rename(cache_root() / "gone")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", too_late)
    after = downloads.downloaded()
    assert not folder.exists() and after["org/model"] == before["org/model"]
    assert after == before or doomed != "tmp-of-the-client"


@pytest.mark.parametrize(
    "config", [{"architectures": ["LlamaForCausalLM"]}, {"architectures": ["CLIPModel"], "vision_config": {}}, []]
)
def test_other_programs_models_are_neither_listed_nor_removed(hub, config):
    hub.files["config.json"] = json.dumps(config).encode()
    hf_hub_download("org/model", "config.json")
    for name in ("org/model", "org/absent", "..", ""):
        with pytest.raises(InputError, match="No vision-language model"):
            downloads.remove(name)
    assert downloads.downloaded() == {} and cache_folder("org/model").is_dir()


@pytest.mark.parametrize("damaged", [False, True])
def test_removal_takes_one_model_even_if_another_has_the_same_commit(snapshot, damaged):
    for twin in ("org/a-copy", "org/z-copy"):
        shutil.copytree(cache_folder("org/model"), cache_folder(twin), symlinks=True)
    if damaged:
        (cache_folder("org/model") / "refs/main").write_text("b" * 40)
    assert downloads.remove("org/model").size > 24_000_000 and not cache_folder("org/model").exists()
    assert [name for name, each in downloads.downloaded().items() if each.whole] == ["org/a-copy", "org/z-copy"]


def test_a_model_stays_until_its_last_user_lets_go(snapshot):
    with downloads.claimed(str(snapshot)):
        with downloads.claimed("org/model"), pytest.raises(InputError, match="is loaded"):
            downloads.remove("org/model")
        with pytest.raises(InputError, match="is loaded"):
            downloads.remove("org/model")
    assert downloads.remove("org/model").whole


def test_another_process_holds_a_model_until_it_dies(snapshot, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(cache_root()))
    code = "from vlmchat.models.downloads import claimed\nwith claimed('org/model'): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(InputError, match="is loaded"):
            downloads.remove("org/model")
        other.kill()
    assert downloads.remove("org/model").whole


def test_a_removal_that_is_not_allowed_says_so(snapshot, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(VlmchatError, match="cannot be removed: Permission denied"):
        patch.setattr(shutil, "rmtree", refuse)
        downloads.remove("org/model")
