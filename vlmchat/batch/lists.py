"""Lists of images as people and spreadsheets save them.

Nothing in such a file says which encoding, separator or column it uses. Each reading is tried, and the one that
names the most files that exist is right.
"""

from __future__ import annotations

import codecs
import csv
import io
import locale
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote

from vlmchat.errors import InputError

MAX_LIST_BYTES = 32 * 2**20

Finder = Callable[[str], str | None]
"""Gives the file that a name in the list means, if there is one. Its folders are parted by forward slashes."""

_IMAGE_NAME = re.compile(r"\.(?:jpe?g|jfif|mpo|png|webp|gif|tiff?|bmp|avif|hei[cf]|hif)$", re.IGNORECASE)
_HEADING = re.compile(
    r"(?:file|image|img|photo|picture|path|target|candidate)s?(?:[\s_-]*(?:file|name|path)s?)*|文件名?|图片|照片|路径",
    re.IGNORECASE,
)
_SEPARATORS = ",;\t|\n"  # the last reads each line whole, for names with commas in a plain list
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LEGACY = ("cp1252", "gb18030", "cp950", "cp932", "cp949", "cp1250", "cp1251", "cp850", "mac_roman")
_MAX_COLUMNS = 256


@dataclass(frozen=True)
class Listed:
    files: list[str]  # in the list's order; those that were not found are as it spells them
    passed_over: list[str]  # other cells below the first of them


@dataclass(frozen=True)
class _Column:
    heading: str
    cells: list[str]
    found: int
    named: int  # cells that at least look like an image's name


def has_image_suffix(name: str) -> bool:
    return _IMAGE_NAME.search(name) is not None


def read_list(data: bytes, name: str, find: Finder) -> Listed:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name} is a workbook or an archive. Save the list as CSV, or unpack the images.")
    if len(data) > MAX_LIST_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_LIST_BYTES // 2**20} MiB for a list. Split it.")
    find = cache(find)
    tables = (_columns(text, separator, find) for text in _texts(data) for separator in _SEPARATORS)
    columns = max(tables, key=lambda table: max(((c.found, c.named) for c in table), default=(0, 0)))
    if not columns:
        raise InputError(f"{name} names no images. A list needs a column of image paths, such as photos/1.jpg.")
    files: list[str] = []
    passed_over = []
    column = _choose(columns, name)
    for cell in column.cells:
        if (file := find(cell)) or has_image_suffix(cell):
            files.append(file or cell)
        elif files and cell != column.heading:
            passed_over.append(cell)
    return Listed(files, passed_over)


def _texts(data: bytes) -> Iterator[str]:
    """The text, or each text that it could be."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            yield data.decode(encoding, "replace")
            return
    if b"\0" in data[:1024]:
        yield from (data.decode(encoding, "replace") for encoding in ("utf-16-le", "utf-16-be"))
    try:
        yield data.decode()
    except UnicodeDecodeError:
        encodings = (locale.getpreferredencoding(), "utf-8", *_LEGACY)
        yield from (data.decode(encoding, "replace") for encoding in dict.fromkeys(encodings))


def _columns(text: str, separator: str, find: Finder) -> list[_Column]:
    """The columns that name images, when the text is read with this separator."""
    records: list[list[str]] = []
    if separator == "\n":
        records = [[line] for line in re.split(r"[\r\n]+", text)]
    elif separator in text:
        with suppress(csv.Error):
            lines = io.StringIO(text.replace("\ufeff", ""), newline="")
            records = [
                record[:_MAX_COLUMNS] for record in csv.reader(lines, delimiter=separator, skipinitialspace=True)
            ]
    by_place: defaultdict[int, list[str]] = defaultdict(list)
    for record in records:
        for place, cell in enumerate(map(_tidy, record)):
            if cell:
                by_place[place].append(cell)
    columns = []
    for _, cells in sorted(by_place.items()):
        first = next((index for index, cell in enumerate(cells) if find(cell)), len(cells))
        headings = [index for index, cell in enumerate(cells[:first]) if _HEADING.fullmatch(cell)]
        start = headings[0] + 1 if headings else next((i for i, c in enumerate(cells) if has_image_suffix(c)), first)
        start = min(start, first)
        heading, cells = cells[start - 1] if start else "", cells[start:]
        found = [file for cell in cells if (file := find(cell))]
        if (named := sum(map(has_image_suffix, cells))) or found:
            columns.append(_Column(heading, cells, len(found), named))
    return columns


def _tidy(cell: str) -> str:
    """A name without what copying and spreadsheets put around it."""
    cell = re.sub("[\ufeff\u200b\u200e\u202a\u202c\x1a\0]", "", cell).strip()
    if quoted := re.fullmatch(r"""=?"(.*)"|“(.*)”|'(.*)'|'([=+\-@].*)""", cell):
        cell = quoted[quoted.lastindex or 0].strip()
    if address := re.fullmatch(r"file://(?:localhost)?(?:/(?=[A-Za-z]:))?(.*)", cell, re.IGNORECASE):
        cell = unquote(address[1])
    return cell.replace("\\", "/")


def _choose(columns: list[_Column], name: str) -> _Column:
    """Where several columns name files, only a heading can say which holds the targets."""
    rivals = [column for column in columns if column.named] or columns
    most = max((column.found, column.named) for column in rivals)
    rivals = [c for c in rivals if (2 * c.found > most[0] if most[0] else 2 * c.named > most[1])]
    headed = [column for column in rivals if _HEADING.fullmatch(column.heading)]
    for candidates in (rivals, headed):
        if len({tuple(column.cells) for column in candidates}) == 1:
            return candidates[0]
    names = " and ".join(repr(column.heading or column.cells[0]) for column in rivals)
    raise InputError(
        f"{name} has several columns of images: {names}. Give only the targets' column the heading 'file'."
    )
