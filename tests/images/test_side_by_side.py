"""Work that is spread over cores gives what the plain way gives."""

import hashlib
import io
import threading

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms
from skimage import data

from tests.images.made import encoded, noise
from vlmchat.images import bands, print_size, read_picture, threads
from vlmchat.images.color import normalize
from vlmchat.images.threads import side_by_side

FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(threads, "CORES", 4)
    monkeypatch.setattr(print_size, "CORES", 4)


def opencvs_boxes(dark):
    return cv2.connectedComponentsWithStats(dark.view(np.uint8))[2][1:]


def test_jobs_run_at_once_and_keep_their_order():
    all_there = threading.Barrier(4, timeout=30)
    assert side_by_side(*(lambda at=at: (all_there.wait(), at)[1] for at in range(8))) == list(range(8))


def test_a_jobs_error_is_the_callers():
    with pytest.raises(IndexError):
        side_by_side(list, [].pop, list)


@pytest.mark.parametrize("resample", FILTERS)
def test_any_shape_is_resized_to_pillows_bytes(monkeypatch, resample):
    monkeypatch.setattr(bands, "_BAND_PIXELS", 2000)
    sides, random = (1, 2, 7, 56, 97, 150, 301, 420), np.random.default_rng(resample)
    for seed in range(150):
        width, height, *size = random.choice(sides, 4).tolist()
        image = noise(seed, (width, height))
        assert bands.resize(image, tuple(size), resample) == image.resize(size, resample), (image.size, size)


@pytest.mark.parametrize("size", [(1792, 1344), (448, 448)])
def test_a_photo_is_resized_to_pillows_bytes(size):
    image = noise(0, (4032, 3024))
    assert bands.resize(image, size, Image.Resampling.BICUBIC) == image.resize(size, Image.Resampling.BICUBIC)


def test_a_colour_profile_is_applied_as_in_one_piece():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")
    image = noise(0, (1100, 900))
    image.info["icc_profile"] = profile = swapped.replace("sRGB".encode("utf-16-be"), "sGRB".encode("utf-16-be"))
    plain = ImageCms.profileToProfile(image, io.BytesIO(profile), io.BytesIO(srgb))
    assert normalize(image, "a")[0].tobytes() == plain.tobytes() != image.tobytes()


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 1), (301, 403)])
@pytest.mark.parametrize("share", [0, 0.1, 0.4, 1])
def test_marks_are_opencvs(monkeypatch, shape, share):
    monkeypatch.setattr(print_size, "_RUN_PIXELS", 5000)
    dark = np.random.default_rng(0).random(shape) < share
    assert np.array_equal(print_size._boxes(dark), opencvs_boxes(dark))


@pytest.mark.parametrize("degrees", [0, 20])
def test_a_worker_gives_the_plain_pixels_digest_and_print_size(monkeypatch, degrees):
    page = Image.fromarray(np.tile(data.page(), (5, 3))).rotate(degrees, Image.Resampling.BICUBIC, fillcolor=200)
    file = encoded(page.convert("RGB"), "JPEG")
    picture, plain = read_picture(file), Image.open(io.BytesIO(file))
    assert (picture.ref.print_size, picture.ref.letters) == print_size.measure_print(plain)
    monkeypatch.setattr(threads, "CORES", 1)
    monkeypatch.setattr(print_size, "_boxes", opencvs_boxes)
    assert picture.image.tobytes() == plain.tobytes()
    assert picture.ref.digest == hashlib.sha256(b"1152x955" + plain.tobytes()).hexdigest()
    assert (picture.ref.print_size, picture.ref.letters) == print_size.measure_print(plain) != (0, 0)
