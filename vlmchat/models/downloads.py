"""The vision-language models in the Hugging Face cache: their sizes, whether any is in use, and removing one."""

from __future__ import annotations

import glob
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from vlmchat.core.errors import InputError, VlmchatError
from vlmchat.models import catalog
from vlmchat.models.hub import cache_folder, cache_root, cached_snapshot
from vlmchat.models.weight_files import is_whole

_WRITES_TEXT = re.compile("ConditionalGeneration|CausalLM|Chat")  # in an architecture's name; CLIP's has none of them


@dataclass(frozen=True)
class Download:
    id: str
    size: int  # bytes on disk, of all its versions and unfinished files
    whole: bool  # it can be loaded without the network


def downloaded() -> dict[str, Download]:
    """By Hub id. Other programs share the cache, so models of other kinds are left out."""
    found = {}
    for folder in sorted(cache_root().glob("models--*--*")):
        name = folder.name.removeprefix("models--").replace("--", "/")
        configs = (folder / path for path in glob.iglob("snapshots/*/config.json", root_dir=folder))
        if folder.is_dir() and (name in catalog.NAMES or any(map(_sees, configs))):
            snapshot = cached_snapshot(folder)
            found[name] = Download(name, size_of(name), snapshot is not None and is_whole(snapshot))
    return found


def removable(name: str) -> Download:
    """What `remove` would delete, or an error that says why it would not."""
    here = downloaded()
    if (download := here.get(name)) is None:
        advice = catalog.suggestion(name, here) or " See `vlmchat models`."
        raise InputError(f"No vision-language model called {name} is downloaded.{advice}")
    with _explained(name):
        for path in _locks(cache_folder(name)).glob("*.lock"):  # the Hub's client holds one there while it downloads
            try:
                with FileLock(path, timeout=0):
                    pass
            except Timeout:
                raise InputError(
                    f"{name} is loaded or being downloaded. Switch to another model, or stop the program that uses it."
                ) from None
    return download


def remove(name: str) -> Download:
    from huggingface_hub import scan_cache_dir

    download, folder = removable(name), cache_folder(name)
    with _explained(name):
        # The client also frees files that it keeps outside the model's folder. It deletes by commit, which a
        # duplicated repository may share, so it is told of this one alone.
        cache = scan_cache_dir(cache_root())
        ours = frozenset(repo for repo in cache.repos if repo.repo_path.name == folder.name)
        commits = [revision.commit_hash for repo in ours for revision in repo.revisions]
        replace(cache, repos=ours).delete_revisions(*commits).execute()
        if folder.exists():  # it skips a damaged folder, and only logs what it may not delete
            shutil.rmtree(folder)
    return download


@contextmanager
def claimed(model: str) -> Iterator[None]:
    """Keeps every process from removing this Hub id, or this folder of the cache."""
    root, path = cache_root().resolve(), Path(os.path.expanduser(model))
    with ExitStack() as held:
        with suppress(OSError, ValueError, IndexError):  # it is outside the cache, or that is read-only
            folder = root / path.resolve().relative_to(root).parts[0] if path.is_dir() else cache_folder(model)
            for number in count() if folder.is_dir() else ():  # each user of the model takes a lock of its own
                with suppress(Timeout):
                    lock = FileLock(_locks(folder) / f"vlmchat-{number}.lock", timeout=0, thread_local=False)
                    held.enter_context(lock)
                    break
        yield


def size_of(name: str) -> int:
    """A snapshot's files are links to blobs, so each file is counted once."""
    sizes = {}
    for parent, _, files in os.walk(cache_folder(name)):  # unlike `rglob`, it passes over a folder that has just gone
        for path in (Path(parent, file) for file in files):
            with suppress(OSError):  # a download may rename it meanwhile
                sizes[path.resolve()] = path.stat().st_size
    return sum(sizes.values())


def _locks(folder: Path) -> Path:
    return folder.parent / ".locks" / folder.name


def _sees(config: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        values = json.loads(config.read_bytes())
        has_tower = bool({"vision_config", "img_processor"} & values.keys())
        return has_tower and bool(_WRITES_TEXT.search(str(values.get("architectures"))))
    return False


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VlmchatError(
            f"{name} cannot be removed: {error.strerror or error}. Delete {cache_folder(name)} by hand."
        ) from error
