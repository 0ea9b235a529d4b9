"""Small files of every kind, made on the spot."""

import io
import random

import av
import pillow_heif
from PIL import Image

COLORS = [(220, 30, 30), (30, 220, 30), (30, 30, 220), (220, 220, 30)]


def encoded(image, kind, **options):
    file = io.BytesIO()
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, kind, **options)
    return file.getvalue()


def quarters(width=64, height=48):
    """Red, green, blue and yellow, in reading order."""
    image = Image.new("RGB", (2, 2))
    image.putdata(COLORS)
    return image.resize((width, height), Image.Resampling.NEAREST)


def noise(seed, size=(48, 32)):
    return Image.frombytes("RGB", size, random.Random(seed).randbytes(size[0] * size[1] * 3))


def sheets(kind, size=(60, 80)):
    """A page or frame in each of the four colours."""
    first, *rest = [Image.new("RGB", size, color) for color in COLORS]
    return encoded(first, kind, save_all=True, append_images=rest)


def video(frames, container="mp4", codec="libx264", rate=10, rotation=0, aspect=None, options=None):
    file = io.BytesIO()
    with av.open(file, "w", container, options) as output:
        stream = output.add_stream(codec, rate=rate, width=frames[0].width, height=frames[0].height, pix_fmt="yuv420p")
        if rotation:
            stream.set_display_rotation(rotation)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_image(frame)))
        output.mux(stream.encode())
    return file.getvalue()


def mutated(data, seed):
    """Cut off, or with a few bytes changed, most of them near the ends, where the structure is."""
    draw = random.Random(seed)
    if seed % 3 == 0:
        return data[: draw.randrange(len(data))]
    changed = bytearray(data)
    for _ in range(draw.randint(1, 4)):
        reach = min(len(data), draw.choice([64, 400, len(data)]))
        changed[draw.choice([1, 1, -1]) * draw.randrange(reach)] = draw.choice([0, 255, draw.randrange(256)])
    return bytes(changed)


def near(pixel, color, tolerance=3):
    return all(abs(got - wanted) <= tolerance for got, wanted in zip(pixel, color, strict=True))
