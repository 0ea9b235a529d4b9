"""Any decoded image as 8-bit sRGB, upright and opaque."""

from __future__ import annotations

import io
from contextlib import suppress

from PIL import ExifTags, Image, ImageCms

from vlmchat.core.notices import Notice
from vlmchat.images.bands import by_rows

DARK_GROUND = (64, 64, 64)  # not black, so that dark outlines stay visible
_LIGHT = 230  # grey levels from here up vanish on white
_NARROW = 4  # 16-bit values that span less than one part in this many are stretched

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def normalize(image: Image.Image, name: str, *, copy: bool = True) -> tuple[Image.Image, list[Notice]]:
    """An image without metadata, and what the user should know about how it was made. It is new if `copy` is set."""
    image.load()
    source, profile, turn = image, image.info.get("icc_profile"), _orientation(image)
    notices = []
    if image.mode.startswith("I") or image.mode == "F":
        image, stretched = _eight_bit(image)
        if stretched:
            text = f"{name} uses a narrow or unusual range of grey levels, so its contrast was stretched."
            notices.append(Notice("stretched", text, (name,)))
    alpha = None
    if image.has_transparency_data:
        image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        alpha = image.getchannel("A")
        image = image.convert("RGB")
    image = _srgb(image, profile)
    if alpha is not None and any(alpha.histogram()[:255]):
        dark = _vanishes_on_white(image, alpha)
        ground = Image.new("RGB", image.size, DARK_GROUND if dark else "white")
        ground.paste(image, mask=alpha)
        image = ground
        if dark:
            text = f"{name} is light on a transparent ground, so it was laid on dark grey."
            notices.append(Notice("dark_ground", text, (name,)))
    if turn is not None:
        image = image.transpose(turn)
    if copy and image is source:
        image = image.copy()
    image.info = {}
    return image, notices


def _orientation(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # damaged metadata is no reason to refuse sound pixels
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _eight_bit(image: Image.Image) -> tuple[Image.Image, bool]:
    """Deep grey as 8 bits, and whether its contrast had to be stretched."""
    import numpy as np

    values = np.asarray(image)
    clear = values == image.info["transparency"] if "transparency" in image.info else None
    values = values.astype(np.float32)
    if image.mode == "F":
        finite = np.isfinite(values)
        values[~finite] = values[finite].min() if finite.any() else 0
    low, high = float(values.min()), float(values.max())
    scales = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    full = next((scale for scale in scales if high <= scale), high)
    stretched = high > low and (low < 0 or full not in scales or (high - low) * _NARROW < full)
    start, end = (low, high) if stretched else (0, full)
    values *= 255 / (end - start)
    values -= start * 255 / (end - start)
    grey = Image.fromarray(values.clip(0, 255, out=values).round(out=values).astype(np.uint8))
    if clear is not None:
        grey.putalpha(Image.fromarray(~clear).convert("L"))
    return grey, stretched


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.mode == "P":
        image = image.convert("RGB")
    if profile and image.mode in ("RGB", "CMYK"):
        with suppress(ImageCms.PyCMSError, OSError, ValueError, TypeError):  # a damaged or mismatched profile
            given = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if not (given.profile.profile_description or "").startswith("sRGB"):
                transform = ImageCms.buildTransform(given, ImageCms.createProfile("sRGB"), image.mode, "RGB")
                return by_rows(image, image.width, transform.apply)
    return image if image.mode == "RGB" else image.convert("RGB")


def _vanishes_on_white(image: Image.Image, alpha: Image.Image) -> bool:
    """Whether what is drawn is nearly all light, or is mostly light marks on a mostly clear ground."""
    levels = image.convert("L").histogram(alpha.point(lambda value: 255 * (value > 32)))
    drawn = sum(levels)
    if drawn in (0, image.width * image.height):
        return False
    light = sum(levels[_LIGHT:]) / drawn
    return light > 0.995 or (light > 0.5 and drawn < 0.5 * image.width * image.height)
