"""An image file as the picture that it stands for. The functions that start with `_` run in a worker."""

from __future__ import annotations

import io
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PIL import Image
from PIL.ExifTags import Base as Tag

from vlmchat.core.errors import InputError
from vlmchat.core.notices import Notice
from vlmchat.images.color import normalize
from vlmchat.images.endings import check_whole
from vlmchat.images.files import FileSource, format_of, media_kind, read_file
from vlmchat.images.hdr import tone_map
from vlmchat.images.jpeg import read_short_jpeg
from vlmchat.images.picture import Picture, check_pixels, decoding, described, digest_of, picture_of
from vlmchat.images.pool import in_worker, keep_ready
from vlmchat.images.print_size import measure_print
from vlmchat.images.tiff import check_compression, open_page, tiff_pages
from vlmchat.images.worker import reserve

ImageSource = FileSource | Image.Image | Picture
Decoded = tuple[Image.Image, list[Notice]]

_ASPECTS = (1.02, 4.5)  # a smaller difference is rounding, and a larger one is nonsense; a fax's pixels reach 4.2


def load_image(path: ImageSource) -> Image.Image:
    """The upright RGB image that the model will be shown."""
    return read_picture(path).image


def read_picture(source: ImageSource, name: str | None = None) -> Picture:
    """Decode an image, whatever its name says that it is. Anything wrong with it is an `InputError`."""
    if isinstance(source, Picture):
        return source
    if isinstance(source, Image.Image):
        filename = getattr(source, "filename", "")
        name = name or (Path(filename).name if isinstance(filename, str) else "") or "image"
        with decoding(name):
            return described(name, *as_shown(source, name)) if source.format else picture_of(source, name)
    data, name = read_file(source, name)
    return replace(in_worker(_picture, data, name), original=data)


def read_stored(data: bytes, name: str, digest: str) -> Picture:
    """A file that was kept under `digest`, as it was decoded then."""
    return replace(in_worker(_stored_picture, data, name, digest), original=data)


def stored_pixels(data: bytes, digest: str, size: tuple[int, int]) -> Image.Image:
    """The same without measuring it. `size` decides if a newer decoder rounds differently, so that no digest fits."""
    return in_worker(_stored, data, "A stored image", digest, size)[0]


def stated_size(data: bytes, name: str) -> tuple[int, int]:
    """From the file's header alone."""
    return in_worker(_size, data, name)


def start_workers() -> None:
    """Have workers ready for the first files, without waiting for them."""
    keep_ready(_warm_up)


def open_image(data: bytes, name: str) -> Image.Image:
    """Read the header only, with the one decoder that the content calls for."""
    found, kind = format_of(data), media_kind(data)
    if kind in ("pdf", "video"):
        what, parts = ("a PDF", "pages") if kind == "pdf" else ("a video", "frames")
        raise InputError(f"{name} is {what}, where one image is needed. Save one of its {parts} as an image.")
    if found is None and name.lower().endswith(".pdf"):
        raise InputError(f"{name} is named as a PDF, but holds something else. Save or download it again.")
    if found is None:
        raise InputError(f"{name} is not an image that can be read. Use JPEG, PNG, WebP, HEIC, AVIF, GIF, TIFF or BMP.")
    if found == "RAW":
        raise InputError(f"{name} is a camera's RAW file, which is not supported. Export it as JPEG.")
    if found == "HEIF":
        from pillow_heif import HeifImageFile

        return HeifImageFile(io.BytesIO(data))
    try:
        return Image.open(io.BytesIO(data), formats=[found])
    except Image.UnidentifiedImageError:
        return Image.OPEN[found][0](io.BytesIO(data), "")  # fails again, but with the reason


def as_shown(image: Image.Image, name: str, data: bytes = b"", *, copy: bool = True) -> Decoded:
    """The current frame of an open file: upright, in sRGB and with square pixels. `data` is that file."""
    check_pixels(name, *image.size)
    aspect = _pixel_aspect(image, data)
    stretch = max(aspect, 1 / aspect)
    reserve(round(image.width * image.height * stretch))
    hdr = None if image.info.get("icc_profile") else _hdr_coding(data)
    shown, notices = normalize(image, name, copy=copy)
    if hdr:
        import numpy as np

        shown = tone_map(np.asarray(shown), *hdr)
    if aspect != 1:
        size = (round(shown.width * max(1, aspect)), round(shown.height * max(1, 1 / aspect)))
        check_pixels(name, *size)
        shown = shown.resize(size, Image.Resampling.BICUBIC)
        text = f"{name} has pixels that are not square, so it was stretched to its true shape."
        notices.append(Notice("square_pixels", text, (name,)))
    return shown, notices


def tiff_page(data: bytes, name: str, number: int) -> tuple[Decoded, int]:
    """A page, counted from 1, and how many there are."""
    pages = tiff_pages(data, name)
    with open_page(data, name, pages[number - 1]) as image:
        try:
            return as_shown(image, name), len(pages)
        except OSError:
            check_compression(name, pages[number - 1])
            raise


def _picture(data: bytes, name: str) -> Picture:
    with decoding(name):
        return described(name, *_decode(data, name))


def _warm_up(data: bytes, name: str) -> None:
    """Load what a picture needs."""
    Image.preinit()
    measure_print(Image.new("RGB", (64, 64)))


def _size(data: bytes, name: str) -> tuple[int, int]:
    with decoding(name):
        if format_of(data) == "TIFF":
            tags = tiff_pages(data, name)[0]
            return tags[Tag.ImageWidth], tags[Tag.ImageLength]
        return open_image(data, name).size


def _decode(data: bytes, name: str) -> Decoded:
    if format_of(data) == "TIFF":
        (shown, notices), count = tiff_page(data, name, 1)
        return shown, _one_of_several(name, "page", 1, count) + notices
    if media_kind(data) == "image":
        check_whole(data, name)
    with open_image(data, name) as image:
        try:
            shown, notices = as_shown(image, name, data, copy=format_of(data) != "JPEG")  # others seek to count frames
        except OSError as error:
            if format_of(data) != "JPEG" or "truncated" not in str(error):
                raise
            mended, missing = read_short_jpeg(data, name)
            shown, notices = as_shown(mended, name)
            return shown, missing + notices
        if image.format != "MPO":  # a camera's further frames are previews and depth maps
            with suppress(Exception):  # damage after the frame that was used
                notices[:0] = _one_of_several(name, "frame", image.tell() + 1, getattr(image, "n_frames", 1))
        return shown, notices


def _stored_picture(data: bytes, name: str, digest: str) -> Picture:
    with decoding(name):
        return described(name, *_stored(data, name, digest, None))


def _stored(data: bytes, name: str, digest: str, size: tuple[int, int] | None) -> Decoded:
    """Format 1 took a file's first picture as its decoder gave it. Token counts and boxes in its chats rest on that."""
    today, refusal = None, None
    try:
        with decoding(name):
            today = _decode(data, name)
        if digest_of(today[0]) == digest:
            return today
    except InputError as error:
        refusal = InputError(*error.args)
    ending = b"\0" * 64 + b"\xff\xd9" if format_of(data) == "JPEG" else b""
    with suppress(InputError), decoding(name), open_image(data + ending, name) as image:
        check_pixels(name, *image.size)
        reserve(image.width * image.height)
        first = normalize(image, name)
        if digest_of(first[0]) == digest or (first[0].size == size and (today is None or today[0].size != size)):
            return first
    if today is None:
        assert refusal
        raise refusal
    return today


def _one_of_several(name: str, code: str, used: int, count: int) -> list[Notice]:
    text = f"{name} has {count} {code}s. {code.title()} {used} is used."
    return [Notice(code, text, (name, str(used), str(count)))] if count > 1 else []


def _pixel_aspect(image: Image.Image, data: bytes) -> float:
    """A pixel's width over its height, once the image is upright."""
    with suppress(Exception):  # damaged metadata is no reason to refuse sound pixels
        info = image.info
        across, down = info.get("jfif_density") or info.get("aspect") or info.get("dpi") or (1, 1)  # pixels per unit
        if image.format == "TIFF":
            across, down = (image.getexif()[tag] for tag in (Tag.XResolution, Tag.YResolution))
        elif image.format == "GIF" and data[12]:
            across, down = 64, data[12] + 15
        aspect = float(down) / float(across)
        if _ASPECTS[0] < max(aspect, 1 / aspect) < _ASPECTS[1]:
            return 1 / aspect if image.getexif().get(Tag.Orientation, 1) in (5, 6, 7, 8) else aspect
    return 1


def _hdr_coding(data: bytes) -> tuple[int, int] | None:
    """The transfer and primaries of a PQ or HLG still, which Pillow does not report. A gain map's base is not one."""
    found, head = format_of(data), data[: 2**16]
    if found == "PNG":
        codes = re.findall(rb"\0\0\0\x04cICP(.)(.)", head.partition(b"IDAT")[0], re.DOTALL)
    else:
        codes = re.findall(rb"colrnclx\0(.)\0(.)", head, re.DOTALL) if found in ("HEIF", "AVIF") else []
    if codes and codes[0][1] in b"\x10\x12" and b"tmap" not in head[:64]:
        return codes[0][1][0], codes[0][0][0]
    return None
