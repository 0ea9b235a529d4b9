"""The script that shows an address in a native window, until it is closed or standard input ends.

It imports nothing of vlmchat: see `desktop.show_window`.
"""

from __future__ import annotations

import os
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def main(address: str) -> None:
    import webview

    qt = sys.platform == "linux" and find_spec("qtpy") is not None
    webview.settings["ALLOW_DOWNLOADS"] = not qt
    window: Any = webview.create_window(
        "vlmchat", address, width=1360, height=880, min_size=(390, 560), text_select=True
    )
    if qt:
        window.events.before_show += _equip_qt
    threading.Thread(target=_end_with_the_app, daemon=True).start()
    webview.start(gui="qt" if qt else None)


def _equip_qt(window: Any) -> None:
    """pywebview's own handlers for downloads and for the clipboard fail under Qt 6."""
    from qtpy.QtCore import QStandardPaths
    from qtpy.QtWidgets import QFileDialog

    def save(download: Any) -> None:
        folder = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DownloadLocation)
        chosen, _ = QFileDialog.getSaveFileName(window.native, "", str(Path(folder, download.downloadFileName())))
        if chosen:
            download.setDownloadDirectory(str(Path(chosen).parent))
            download.setDownloadFileName(Path(chosen).name)
            download.accept()

    profile = window.native.webview.page().profile()
    profile.downloadRequested.connect(save)
    settings = profile.settings()
    settings.setAttribute(settings.WebAttribute.JavascriptCanAccessClipboard, True)


def _end_with_the_app() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
