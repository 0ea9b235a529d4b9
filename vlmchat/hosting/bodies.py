"""Limits on request bodies, singly and together. Bytes are counted as they come: a stated length may be false."""

from __future__ import annotations

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlmchat.hosting.refusal import refusal
from vlmchat.images.files import MAX_FILE_BYTES
from vlmchat.store.archive import MAX_ARCHIVE_BYTES

MAX_JSON_BYTES = 8 * 2**20  # from the page
MAX_BYTES_IN_FLIGHT = MAX_ARCHIVE_BYTES + 2 * MAX_FILE_BYTES  # in all requests at once

_SMALL = 2**16  # such bodies are let in however busy the server is, so that Stop always works


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        limit = _limit(scope["path"], headers.get("content-type", ""))
        too_large = (413, f"The request is larger than the limit of {limit // 2**20:,} MiB. Send a smaller one.")
        stated = headers.get("content-length", "")
        if stated.isdecimal() and float(stated) > limit:
            return await refusal(scope, *too_large)(scope, receive, send)
        received, answered, refused = 0, False, False

        async def counted_receive() -> Message:
            nonlocal received, refused
            if refused:
                return {"type": "http.disconnect"}
            message = await receive()
            size = len(message.get("body", b""))
            received += size
            self._in_flight += size
            busy = size and received > _SMALL and self._in_flight > MAX_BYTES_IN_FLIGHT
            if received <= limit and not busy:
                return message
            refused = True
            if not answered:
                reason = too_large if received > limit else (503, "Too many uploads are under way. Try again shortly.")
                await refusal(scope, *reason)(scope, receive, send)
            return {"type": "http.disconnect"}

        async def send_unless_refused(message: Message) -> None:
            nonlocal answered
            if not refused:
                answered = True
                await send(message)

        try:
            await self._app(scope, counted_receive, send_unless_refused)
        except Exception:
            if not refused:  # otherwise it is the app's reaction to the disconnect that it was told of
                raise
        finally:
            self._in_flight -= received


def _limit(path: str, content_type: str) -> int:
    if path.startswith("/v1/"):
        return MAX_FILE_BYTES  # the API has a lower limit of its own, which it reports in its own terms
    if content_type.startswith("application/json") or not path.startswith("/ui/"):
        return MAX_JSON_BYTES
    return MAX_ARCHIVE_BYTES if path.endswith("/import") else MAX_FILE_BYTES
