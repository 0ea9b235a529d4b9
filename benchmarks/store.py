"""How the store's time and memory grow at ten times the usual size. Growth near 10 is in step with the job."""

from __future__ import annotations

import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from PIL import Image

from vlmchat.images import read_picture, thumbnail
from vlmchat.store import Store
from vlmchat.store.archive import export_archive, import_archive
from vlmchat.store.exports import export_html
from vlmchat.types import ImageRef, Message

OWNER = "local"
REPLY = "Image 1 shows **a red coat**, 第二张是蓝色的。 " * 12
Jobs = dict[str, Callable[[], Any]]


def fill(store: Store, turns: int, images: tuple[ImageRef, ...] = ()) -> tuple[str, int | None]:
    chat, last = store.chats.create(OWNER), None
    for turn in range(turns):
        last = store.messages.add(OWNER, chat, last, Message("user", f"Question {turn}", () if turn else images))
        last = store.messages.add(OWNER, chat, last, Message("assistant", REPLY, token_ids=tuple(range(150))))
    return chat, last


def many_chats(store: Store, count: int) -> Jobs:
    with store.transaction():
        chats = [fill(store, 3)[0] for _ in range(count)]
    return {
        "open the folder": lambda: Store(store.folder).close(),
        "list": lambda: store.chats.find(OWNER),
        "search, no match": lambda: store.chats.find(OWNER, "口红"),
        "delete one": lambda: store.chats.delete(OWNER, chats.pop()),
        "archive all": lambda: export_archive(store, OWNER),
    }


def long_chat(store: Store, turns: int) -> Jobs:
    with store.transaction():
        chat, last = fill(store, turns)
    assert last is not None
    return {
        "read": lambda: store.messages.path(OWNER, chat),
        "save a streaming reply": lambda: store.messages.update(OWNER, chat, last, Message("assistant", REPLY)),
        "add a turn": lambda: store.messages.add(OWNER, chat, last, Message("user", "More")),
        "export as HTML": lambda: export_html(store, OWNER, chat),
    }


def many_images(store: Store, count: int) -> Jobs:
    files = [photo(1024, 768) for _ in range(count)]
    refs = [replace(store.images.put(OWNER, read_picture(file)), number=n) for n, file in enumerate(files, 1)]
    chat, _ = fill(store, 1, tuple(refs))
    archive = export_archive(store, OWNER)
    return {
        "read, with thumbnails": lambda: [
            store.images.preview(OWNER, image.digest, "thumb")
            for image in store.messages.path(OWNER, chat)[0].message.images
        ],
        "export as HTML": lambda: export_html(store, OWNER, chat),
        "import": lambda: import_archive(store, OWNER, archive),
    }


def photo(width: int, height: int) -> bytes:
    bands = [Image.effect_noise((width // 8, height // 8), 60) for _ in range(3)]
    return thumbnail(Image.merge("RGB", bands).resize((width, height)), max(width, height))


def measure(job: Callable[[], Any]) -> tuple[float, float]:
    """Median milliseconds, and peak MiB of Python's own objects."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        job()
        times.append(1000 * (time.perf_counter() - started))
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return statistics.median(times), peak / 2**20


def main() -> None:
    print("| Size | Job | ms | Growth | MiB |\n|---|---|---|---|---|")
    for unit, usual, prepare in (("chats", 500, many_chats), ("turns", 30, long_chat), ("images", 10, many_images)):
        results = []
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder, Store(folder) as store:
                results.append({name: measure(job) for name, job in prepare(store, size).items()})
        for name, (small, small_memory) in results[0].items():
            large, large_memory = results[1][name]
            figures = f"{small:.1f} / {large:.1f} | {large / small:.1f} | {small_memory:.1f} / {large_memory:.1f}"
            print(f"| {usual:,} / {10 * usual:,} {unit} | {name} | {figures} |", flush=True)
    large_photo = photo(4032, 3024)
    print(f"\nDecoding and hashing a 12-megapixel JPEG: {measure(lambda: read_picture(large_photo))[0]:.0f} ms")


if __name__ == "__main__":
    main()
