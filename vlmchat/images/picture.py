"""One picture: its limits, its digest, crops and thumbnails."""

from __future__ import annotations

import hashlib
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

from PIL import Image

from vlmchat.core.errors import InputError
from vlmchat.core.messages import ImageRef
from vlmchat.core.notices import Notice
from vlmchat.core.validation import check_number
from vlmchat.images.color import normalize
from vlmchat.images.print_size import measure_print
from vlmchat.images.threads import side_by_side
from vlmchat.images.worker import reserve, send_ahead, strip_bytes

MAX_PIXELS = 256_000_000  # a 200-megapixel phone gives 16,320 x 12,240
MAX_SIDE = 65_500  # JPEG's own limit

_UNHASHED_STRIPS = 8  # the most that wait
_UNSUPPORTED = re.compile(
    "unsupported|not supported|cannot handle|no decoding plugin", re.IGNORECASE
)  # decoders' words

if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below what phones produce, and is global
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


@dataclass(frozen=True)
class Picture:
    image: Image.Image = field(repr=False, compare=False)  # upright 8-bit RGB; never changed in place
    ref: ImageRef  # not yet numbered
    notices: tuple[Notice, ...] = ()
    original: bytes | None = field(default=None, repr=False, compare=False)  # a file that decodes to `image`
    page: int | None = None  # from 1: its page in a document, or its place among the frames taken from a video


def picture_of(image: Image.Image, name: str) -> Picture:
    """The current frame of an open image."""
    check_pixels(name, *image.size)
    reserve(image.width * image.height)
    return described(name, *normalize(image, name))


def described(name: str, upright: Image.Image, notices: Iterable[Notice]) -> Picture:
    """An image that is already upright RGB, with its digest and the size of its print."""
    steps = partial(measure_print, upright), partial(digest_of, upright, send=True)
    (print_size, letters), digest = side_by_side(*steps)
    ref = ImageRef(digest, name, *upright.size, print_size=print_size, letters=letters)
    return Picture(upright, ref, tuple(notices))


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises on bad data into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down.") from None
    except MemoryError:
        raise InputError(f"There is not enough memory to decode {name}. Scale it down.") from None
    except ImportError as error:
        raise InputError(f"{name} needs the package {error.name}, which is missing. Install it.") from None
    except Exception as error:
        if _UNSUPPORTED.search(str(error)):
            raise unsupported(name, " ".join(str(error).split())[:100].rstrip(".")) from error
        raise InputError(f"{name} is damaged or cut off, and cannot be decoded. Save or download it again.") from error


def unsupported(name: str, variant: str, instead: str = "PNG or JPEG") -> InputError:
    return InputError(
        f"{name} is in a variant of its format that is not supported ({variant}). Export it as {instead}."
    )


def check_pixels(name: str, width: int, height: int) -> None:
    if width < 1 or height < 1:
        raise InputError(f"{name} has no pixels ({width} x {height}).")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        limits = f"{MAX_PIXELS // 10**6} megapixels and {MAX_SIDE:,} a side"
        raise InputError(f"{name} is {width:,} x {height:,}, over the limit of {limits}. Scale it down.")


def crop(image: Image.Image, box: Sequence[float], name: str) -> Picture:
    """A region of the image. `box` is left, top, right and bottom, as fractions of its sides."""
    if not isinstance(box, Sequence) or len(box) != 4:
        raise InputError("A region needs four numbers: left, top, right and bottom.")
    for value in box:
        check_number("A region's edge", value, -1, 2)
    left, right = sorted(round(min(1, max(0, value)) * image.width) for value in box[::2])
    top, bottom = sorted(round(min(1, max(0, value)) * image.height) for value in box[1::2])
    if left == right or top == bottom:
        raise InputError("The region is empty. Drag over a part of the image.")
    return picture_of(image.crop((left, top, right, bottom)), name)


def part_name(name: str, part: str) -> str:
    return f"{PurePath(name).stem} ({part})"


def thumbnail(image: Image.Image, side: int) -> bytes:
    """A JPEG that fits a square of `side` pixels. It is never enlarged."""
    scale = min(1, side / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    small = image if size == image.size else image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
    encoded = io.BytesIO()
    small.save(encoded, "JPEG", quality=90, subsampling=0)
    return encoded.getvalue()


def digest_of(image: Image.Image, *, send: bool = False) -> str:
    """With `send`, the same bytes go ahead to a worker's parent, since making them holds Python's lock."""
    digest = hashlib.sha256(f"{image.width}x{image.height}".encode())

    def hashed() -> Iterator[bytes]:
        waiting: deque[Future[None]] = deque()
        with ThreadPoolExecutor(1) as hasher:
            for strip in strip_bytes(image):
                waiting.append(hasher.submit(digest.update, strip))
                if len(waiting) > _UNHASHED_STRIPS:
                    waiting.popleft().result()
                yield strip

    rows = hashed()
    if send:
        send_ahead(image, rows)
    deque(rows, maxlen=0)  # whatever was not sent
    return digest.hexdigest()
