"""Files from cameras and other projects, against values measured independently."""

import io

import pytest
from PIL import Image, ImageChops, ImageStat

from tests.images.made import near
from vlmchat.images import load_image, read_picture, thumbnail

EXPECTED = {  # size, mean colour, notice
    "alpha.webp": ((200, 150), (211, 203, 204), None),
    "animated.gif": ((320, 240), None, "frame"),
    "animated.webp": ((245, 245), (135, 137, 90), "frame"),
    "chart_two_bars.png": ((1388, 764), None, None),
    "cmyk.jpg": ((100, 100), None, None),
    "doc_formula.png": ((533, 94), None, None),
    "doc_page.png": ((384, 191), None, None),
    "doc_paragraph.png": ((516, 333), None, None),
    "drawing_horse.png": ((400, 328), None, None),
    "gray16_bigendian.tif": ((64, 64), None, "stretched"),
    "gray16_narrow.tif": ((64, 64), None, "stretched"),
    "gray16_ramp.png": ((128, 128), (128, 128, 128), None),
    "gray_alpha.png": ((128, 128), (191, 191, 191), None),
    "gray_trns.png": ((64, 64), (124, 124, 124), None),
    "icc_large.jpg": ((425, 250), (60, 122, 176), None),
    "palette_alpha.png": ((162, 150), (190, 189, 172), None),
    "palette_trns.gif": ((200, 150), (211, 203, 204), None),
    "phone_arrow.heic": ((3024, 4032), None, None),
    "photo_cat.png": ((451, 300), None, None),
    "photo_coffee.png": ((600, 400), None, None),
    "photo_coins.png": ((384, 303), None, None),
    "photo_giant_panda.jpg": ((1000, 1000), None, None),
    "photo_red_panda.jpg": ((1000, 747), None, None),
    "photo_rocket.jpg": ((640, 427), (41, 58, 82), None),
    "rgb10.heif": ((128, 128), (127, 128, 127), None),
    "rgb16.tiff": ((100, 40), (42, 29, 22), None),
    "rgba.png": ((162, 150), (190, 189, 172), None),
    "rotated_mirrored.avif": ((640, 427), None, None),
    "three_images.heic": ((64, 64), None, "frame"),
    "three_pages.tiff": ((10, 10), (0, 128, 0), "page"),
    "two_frames.mpo": ((640, 480), (121, 109, 99), None),
    "white_text_on_clear.png": ((300, 100), None, "dark_ground"),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_size_colour_notice_and_thumbnail(shared, name):
    size, mean, notice = EXPECTED[name]
    picture = read_picture(shared / "images" / name)
    assert (picture.image.mode, picture.image.size, picture.ref.name) == ("RGB", size, name)
    assert mean is None or near(ImageStat.Stat(picture.image).mean, mean)
    assert [found.code for found in picture.notices] == [notice] * bool(notice)
    small = Image.open(io.BytesIO(thumbnail(picture.image, 128)))
    assert (small.format, max(small.size)) == ("JPEG", min(128, max(size)))
    assert small.width / small.height == pytest.approx(size[0] / size[1], rel=0.03)


@pytest.mark.parametrize(("pattern", "size", "count"), [("landscape", (1800, 1200), 6), ("portrait", (1200, 1800), 2)])
def test_every_orientation_gives_the_same_view(shared, pattern, size, count):
    images = [load_image(path) for path in sorted((shared / "images").glob(f"exif_*_{pattern}.jpg"))]
    assert [image.size for image in images] == [size] * count
    for image in images[1:]:
        assert max(ImageStat.Stat(ImageChops.difference(images[0].reduce(8), image.reduce(8))).mean) < 2


def test_pixels_that_plain_conversion_gets_wrong(shared):
    def load(name):
        return load_image(shared / "images" / name)

    assert near(load("cmyk.jpg").getpixel((3, 3)), (254, 14, 23))
    assert load("rgba.png").getpixel((0, 0)) == load("alpha.webp").getpixel((0, 0)) == (255, 255, 255)
    assert load("white_text_on_clear.png").convert("L").getextrema() == (64, 255)
    assert len(load("gray16_ramp.png").getcolors()) >= 128
    assert load("gray16_narrow.tif") == load("gray16_bigendian.tif")
    assert load("gray16_narrow.tif").convert("L").getextrema() == (0, 255)


def test_the_notice_names_the_frame(shared):
    assert read_picture(shared / "images/animated.gif").notices[0].values == ("animated.gif", "1", "31")
    assert read_picture(shared / "images/three_images.heic").notices[0].values == ("three_images.heic", "2", "3")
