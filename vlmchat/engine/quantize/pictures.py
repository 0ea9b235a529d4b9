"""Pictures to calibrate on: a sample of the user's folder, or ones drawn here."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageFont

from vlmchat.errors import InputError
from vlmchat.images import Picture, media_kind, read_picture
from vlmchat.prompter import Prompter

_LONGEST_SIDE = 1024  # pixels kept; calibration runs at the lowest detail
_WORDS = "total north river order paper market garden price window summer ticket coffee report street".split()  # noqa: SIM905

Colour = tuple[int, int, int]


def choose_pictures(
    prompter: Prompter, folder: Path | None, count: int, notify: Callable[[str], None]
) -> list[Picture]:
    """The same folder always gives the same pictures. Drawn ones make up the number."""
    images = [] if folder is None else list(islice(_read_folder(prompter, folder, notify), count))
    if folder is not None and not images:
        raise InputError(f"{folder} holds no image that can be used. Leave out --calibration to use drawn pictures.")
    if 0 < len(images) < count:
        notify(f"{folder} has {len(images)} of the {count} images wanted, so drawn pictures make up the rest.")
    images += map(_draw, range(count - len(images)))
    return [read_picture(image, "calibration") for image in images]


def _read_folder(prompter: Prompter, folder: Path, notify: Callable[[str], None]) -> Iterator[Image.Image]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give --calibration a folder of images.")
    paths = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir"))]
        paths += [Path(parent, name) for name in files if not name.startswith(".")]
    paths.sort()
    random.Random(0).shuffle(paths)  # neighbours by name are often one scene
    for path in filter(Path.is_file, paths):
        try:
            if media_kind(path) != "image":
                continue
            image = read_picture(path).image
            image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            prompter.layout(*image.size, prompter.details[0])
        except InputError as error:
            notify(f"Passed over {path.relative_to(folder)}: {error}")
        else:
            yield image


def _draw(seed: int) -> Image.Image:
    rng = random.Random(seed)
    size = rng.choice([(640, 480), (480, 640), (512, 512), (768, 432)])
    return (_scene, _page, _objects, _chart)[seed % 4](rng, size)


def _scene(rng: random.Random, size: tuple[int, int]) -> Image.Image:
    """Noise with a photograph's spectrum, strong at large scales, under a few shaded things."""
    image = _texture(rng, size)
    for _ in range(5):
        mask = Image.new("L", size)
        ImageDraw.Draw(mask).ellipse(_box(rng, size), fill=255)
        thing = Image.blend(_texture(rng, size), Image.new("RGB", size, _colour(rng)), 0.5)
        image.paste(thing, mask=mask.filter(ImageFilter.GaussianBlur(2)))
    return image


def _texture(rng: random.Random, size: tuple[int, int]) -> Image.Image:
    image = Image.new("RGB", size)
    for octave, side in enumerate((2, 5, 12, 40, 160), 1):
        mode = "RGB" if side < 10 else "L"
        noise = Image.frombytes(mode, (side, side), rng.randbytes(side * side * len(mode)))
        image = Image.blend(image, noise.resize(size, Image.Resampling.BICUBIC).convert("RGB"), octave**-1.2)
    return image


def _page(rng: random.Random, size: tuple[int, int]) -> Image.Image:
    image = Image.new("RGB", size, (250, 248, 242))
    height = rng.choice([22, 32, 56])
    for top in range(20, size[1] - height, height * 3 // 2):
        line = f"{' '.join(rng.sample(_WORDS, 3)).capitalize()} {rng.uniform(1, 999):.2f}"
        ImageDraw.Draw(image).text((24, top), line, "black", ImageFont.load_default(height))
    return image


def _objects(rng: random.Random, size: tuple[int, int]) -> Image.Image:
    image = Image.new("RGB", size, _colour(rng))
    pen = ImageDraw.Draw(image)
    for _ in range(rng.randint(2, 6)):
        rng.choice([pen.ellipse, pen.rectangle])(_box(rng, size), _colour(rng), "black", 3)
    return image


def _chart(rng: random.Random, size: tuple[int, int]) -> Image.Image:
    image = Image.new("RGB", size, "white")
    pen, font, floor = ImageDraw.Draw(image), ImageFont.load_default(20), size[1] - 50
    pen.line([(40, 20), (40, floor), (size[0] - 20, floor)], "black", 2)
    for left in range(60, size[0] - 90, 100):
        value = rng.randint(40, floor - 50)
        pen.rectangle((left, floor - value, left + 70, floor), _colour(rng))
        pen.text((left, floor - value - 26), str(value), "black", font)
        pen.text((left, floor + 8), rng.choice(_WORDS), "black", font)
    return image


def _box(rng: random.Random, size: tuple[int, int]) -> tuple[int, int, int, int]:
    left, top = rng.randrange(size[0] - 120), rng.randrange(size[1] - 120)
    return left, top, left + rng.randint(60, 280), top + rng.randint(60, 280)


def _colour(rng: random.Random) -> Colour:
    return rng.randrange(256), rng.randrange(256), rng.randrange(256)
