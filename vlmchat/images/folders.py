"""A folder's files, without those that operating systems and file servers leave in it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def visible_files(folder: Path, tell: Callable[[str], None]) -> Iterator[Path]:
    """Subfolders are searched. `tell` hears of one that cannot be read."""

    def unreadable(error: OSError) -> None:
        tell(f"{error.filename} cannot be read: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=unreadable):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _SYSTEM_FOLDERS]
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))
