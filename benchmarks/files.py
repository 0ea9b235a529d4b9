"""From the paths of 12-megapixel JPEGs to their tiles: `python -m benchmarks.files`. It needs no GPU and no weights."""

from __future__ import annotations

import argparse
import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, cast

from PIL import Image

from benchmarks.shapes import SHAPES, write_description
from benchmarks.workload import photo, print_table
from vlmchat.core.plan import PlacedImage
from vlmchat.engine.cache.features import FeatureCache
from vlmchat.engine.vision import Tower
from vlmchat.images import read_inputs, read_picture
from vlmchat.images.files import read_file
from vlmchat.images.picture import described, digest_of
from vlmchat.images.print_size import measure_print
from vlmchat.images.threads import CORES
from vlmchat.images.worker import Sender, receive
from vlmchat.models import families
from vlmchat.models.checkpoint import Checkpoint
from vlmchat.models.families.base import Family

SIZE = (4032, 3024)
REPEATS = 3


def timed(work: Callable[[], Any]) -> list[str]:
    """The median milliseconds by the clock, and of this process's processor time."""
    runs = []
    for _ in range(REPEATS):
        clock, processor = time.perf_counter(), time.process_time()
        work()
        runs.append((time.perf_counter() - clock, time.process_time() - processor))
    return medians(runs)


def medians(runs: list[Any]) -> list[str]:
    return [f"{statistics.median(seconds) * 1e3:.0f}" for seconds in zip(*runs, strict=True)]


def stages(path: Path, family: Family, detail: int) -> dict[str, Callable[[], Any]]:
    data, image, sent = path.read_bytes(), read_picture(path).image, io.BytesIO()
    Sender(sent).send(image)
    pixels = sent.getvalue()

    def send() -> None:
        with open(os.devnull, "wb") as nowhere:
            Sender(nowhere).send(image)

    return {
        "Read the file": lambda: read_file(path),
        "Decode": lambda: Image.open(io.BytesIO(data)).load(),
        "Digest": lambda: digest_of(image),
        "Measure the print": lambda: measure_print(image),
        "Those two side by side": lambda: described("", image, ()),
        "Send, without the pipe": send,
        "Receive, without the pipe": lambda: receive(io.BytesIO(pixels)),
        "All of the above, through a worker": lambda: read_picture(path),
        "Resize and cut into tiles": lambda: family.preprocess(image, family.layout(*SIZE, detail)),
    }


def to_tiles(paths: list[Path], family: Family, detail: int) -> list[float]:
    """Seconds until the pictures, the first one's tiles and all tiles, by the steps that a chat's turn takes."""
    with closing(FeatureCache(family.preprocess, cast(Tower, None), 1)) as cache:  # the tower is never reached
        started = time.perf_counter()
        pictures = read_inputs(paths)
        times = [time.perf_counter()]
        pixels = {picture.ref.digest: picture.image for picture in pictures}.__getitem__
        images = [PlacedImage(picture.ref, family.layout(*SIZE, detail), 0, ()) for picture in pictures]
        for tiles in [cache.prepare(image, pixels) for image in images]:
            assert tiles
            tiles.result()
            times.append(time.perf_counter())
    return [times[at] - started for at in (0, 1, -1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="internvl2-8b")
    parser.add_argument("--detail", type=int, default=12)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_description(SHAPES[options.shape], Path(folder), None, None)
        family = families.find(Checkpoint(folder))
        assert family
        paths = [Path(folder, f"{seed}.jpg") for seed in range(3)]
        for seed, path in enumerate(paths):
            photo(seed, SIZE).image.save(path, quality=90)
        read_inputs(paths)  # starts the workers, as loading a model does
        print(f"{options.shape} at detail {options.detail}, on {CORES} cores. Medians of {REPEATS}.\n")
        rows = [(name, *timed(work)) for name, work in stages(paths[0], family, options.detail).items()]
        print_table(("One photo", "ms", "Processor ms, without workers"), rows)
        runs = [to_tiles(paths, family, options.detail) for _ in range(REPEATS)]
        ends = ("Three pictures", "The first one's tiles", "All tiles")
        print_table(("From three paths to", "ms"), list(zip(ends, medians(runs), strict=True)))


if __name__ == "__main__":
    main()
