"""Whether a picture has print in it, and how small that print is.

Print is taken to be rows of small marks that are alike in height, stand on one line, and have clear ground above and
below. Fur, gravel and foliage make such rows too, but not the clear ground.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from PIL import Image

from vlmchat.images.threads import CORES, side_by_side

if TYPE_CHECKING:
    import numpy as np

FEWEST_LETTERS = 20  # with fewer, a picture counts as having no print
_FEWEST_ALONE = 5  # or this many, if they are most of its marks, as in a screenshot of one line

_LEAST_PIXELS, _LEAST_SIDE = 2_700_000, 900  # a picture is reduced by a whole factor, but not below these
_MOST_PIXELS = 9_000_000  # of a longer picture, evenly spaced bands are looked at
_BANDS = 12
_RUN_PIXELS = 2**20  # searched for runs at once, which bounds the memory that a dithered scan takes
_STROKE = 15  # pixels; a wider mark is not a letter's stroke
_LEAST_CONTRAST = 26  # grey levels between ink and ground
_HEIGHTS = (4, 7, 12, 20, 34)  # letters are grouped by height: from each of these to 2.6 times it
_MOST_MARKS = 1000  # from which a tilt is told
_LEAST_AGREEMENT = 0.4  # of their directions, where 1 is all the same
_LEVEL = 7  # degrees of tilt that need no turning
_SMALL_PRINT = 25  # the size is this percentile of the words' heights


def measure_print(image: Image.Image) -> tuple[float, int]:
    """The height in pixels of the smaller print's capitals and digits, and roughly how many letters there are."""
    import cv2
    import numpy as np

    factor = max(1, min(math.isqrt(image.width * image.height // _LEAST_PIXELS), min(image.size) // _LEAST_SIDE))
    grey = _sampled(np.asarray(image.convert("L").reduce(factor)))
    polarities = (cv2.MORPH_BLACKHAT, cv2.MORPH_TOPHAT)  # dark on light, and light on dark
    jobs = [partial(_look, grey, polarity) for polarity in polarities]
    # Hashing and sending already fill a second core, so on two this would only take more memory.
    looks = side_by_side(*jobs) if CORES > 2 else [job() for job in jobs]
    inks, marks, found = map(list, zip(*looks, strict=True))
    for at, (ink, boxes) in enumerate(zip(inks, marks, strict=True)):
        if 2 * max(map(len, found)) < len(boxes) and (degrees := _tilt(boxes)):
            level = np.asarray(Image.fromarray(ink).rotate(degrees, Image.Resampling.BILINEAR, expand=True))
            found[at] = max(found[at], _words(level, _marks(level)), key=len)
    fewer, more = sorted(found, key=len)
    alone = any(len(letters) >= max(_FEWEST_ALONE, len(boxes) / 2) for letters, boxes in zip(found, marks, strict=True))
    if len(more) < FEWEST_LETTERS and not alone:
        return 0.0, 0
    heights = np.concatenate(found) if 3 * len(fewer) > len(more) else more  # or else they are the gaps in letters
    return round(float(np.percentile(heights, _SMALL_PRINT)) * factor, 1), len(heights)


def _look(grey: np.ndarray, polarity: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ink, its marks, and the heights of the letters among them."""
    import cv2
    import numpy as np

    ink = cv2.morphologyEx(grey, polarity, np.ones((_STROKE, _STROKE), np.uint8))
    boxes = _marks(ink)
    return ink, boxes, _words(ink, boxes)


def _marks(ink: np.ndarray) -> np.ndarray:
    """The left, top, width, height and area of each."""
    import cv2
    import numpy as np

    dark = ink > np.maximum(cv2.dilate(ink, np.ones((_STROKE, _STROKE), np.uint8)) // 2, _LEAST_CONTRAST)
    return _boxes(dark)


def _boxes(dark: np.ndarray) -> np.ndarray:
    """What `connectedComponentsWithStats` gives, but faster: from each row's runs of ink, skipping the ground."""
    import cv2
    import numpy as np

    count, labels = cv2.connectedComponents(dark.view(np.uint8))
    left, top, right, bottom, area = boxes = np.zeros((5, count), np.int32)
    boxes[:2] = max(dark.shape)
    rows = math.ceil(_RUN_PIXELS / dark.shape[1])
    for first in range(0, len(dark), rows):
        edges = np.flatnonzero(np.diff(dark[first : first + rows], prepend=False, append=False)).astype(np.int32)
        y, x = np.divmod(edges[::2], dark.shape[1] + 1)
        y += first
        mark, length = labels[y, x].astype(np.intp), edges[1::2] - edges[::2]
        np.minimum.at(left, mark, x)
        np.minimum.at(top, mark, y)
        np.maximum.at(right, mark, x + length)
        np.maximum.at(bottom, mark, y + 1)
        np.add.at(area, mark, length)
    boxes[2:4] -= boxes[:2]
    return boxes.T[1:]


def _words(ink: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The heights of the letters that stand in words, upright or sideways."""
    import cv2

    sums = cv2.integral(ink)
    return max(_letter_heights(boxes, sums), _letter_heights(boxes[:, [1, 0, 3, 2, 4]], sums.T), key=len)


def _tilt(boxes: np.ndarray) -> float:
    """The degrees by which lines fall, if they do. A letter's nearest neighbour is in its line, unlike a pebble's."""
    import cv2
    import numpy as np

    boxes = boxes[boxes[:, 2:4].min(1) >= _HEIGHTS[0]][:_MOST_MARKS]
    if len(boxes) < FEWEST_LETTERS:
        return 0
    centres = (boxes[:, :2] + boxes[:, 2:4] / 2).astype(np.float32)
    nearest = cv2.batchDistance(centres, centres, cv2.CV_32F, K=2)[1][:, 1]
    directions = np.angle((centres[nearest] - centres) @ (1, 1j))
    mean = np.exp(2j * directions).mean()  # doubled, since left and right are one line
    degrees = math.degrees(np.angle(mean) / 2)
    return degrees if abs(mean) > _LEAST_AGREEMENT and _LEVEL < abs(degrees) < 90 - _LEVEL else 0


def _sampled(grey: np.ndarray) -> np.ndarray:
    import numpy as np

    if grey.size <= _MOST_PIXELS:
        return grey
    axis = int(grey.shape[1] > grey.shape[0])
    kept = _MOST_PIXELS // grey.shape[1 - axis] // _BANDS
    return np.concatenate([band.take(range(kept), axis) for band in np.array_split(grey, _BANDS, axis)], axis)


def _letter_heights(boxes: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """For each mark that is part of a word, the height of that word's tallest letter."""
    import numpy as np

    heights = np.zeros(len(boxes))
    x, y, wide, high, area = boxes.T
    for members, starts in _rows(boxes, (wide <= 5 * high) & (area >= 0.12 * wide * high)):
        counts = np.diff(starts, append=len(members))
        left, top = (np.minimum.reduceat(edge[members], starts) for edge in (x, y))
        right, bottom = (np.maximum.reduceat(edge[members], starts) for edge in (x + wide, y + high))
        tallest = np.maximum.reduceat(high[members], starts)
        margin = np.maximum(2, tallest // 4)
        inside = _mean(sums, left, top, right, bottom)
        above = _mean(sums, left, top - 1 - margin, right, top - 1)
        below = _mean(sums, left, bottom + 1, right, bottom + 1 + margin)
        is_word = (counts >= 3) & (right - left >= 2.2 * tallest) & (np.maximum(above, below) < 0.3 * inside)
        heights[members] = np.maximum(heights[members], np.repeat(tallest * is_word, counts))
    return heights[heights > 0]


def _rows(boxes: np.ndarray, shaped: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Marks in reading order, and where each run of neighbours begins. A mark may be in several such orders."""
    import numpy as np

    for least in _HEIGHTS:
        chosen = np.flatnonzero(shaped & (boxes[:, 3] >= least) & (boxes[:, 3] <= 2.6 * least))
        for offset in (0, 0.5) if len(chosen) else ():  # so that no line lies on the edge of a band both times
            band = ((boxes[chosen, 1] + boxes[chosen, 3] / 2) / (1.6 * least) + offset).astype(int)
            members = chosen[np.lexsort((boxes[chosen, 0], band))]
            x, y, wide, high, _ = boxes[members].T
            taller, shorter = np.maximum(high[1:], high[:-1]), np.minimum(high[1:], high[:-1])
            gap = x[1:] - (x + wide)[:-1]
            step = np.minimum(abs(np.diff(y)), abs(np.diff(y + high)))
            joined = (gap > -0.2 * taller) & (gap < taller) & (taller < 1.8 * shorter) & (step <= 0.18 * taller)
            yield members, np.flatnonzero(np.concatenate([[True], ~joined]))


def _mean(sums: np.ndarray, left: np.ndarray, top: np.ndarray, right: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Of each box, from a summed-area table."""
    top, bottom = top.clip(0, len(sums) - 1), bottom.clip(0, len(sums) - 1)
    total = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return total / ((bottom - top) * (right - left)).clip(1)
