"""Routes for the examples that an empty chat offers."""

from __future__ import annotations

from functools import cache
from typing import Any

from starlette.responses import Response
from starlette.routing import Route

from vlmchat.examples import EXAMPLES
from vlmchat.images import Picture, thumbnail
from vlmchat.store import NotFoundError
from vlmchat.ui.drafts import keep_images
from vlmchat.ui.routes.files import PREVIEW_SIDE
from vlmchat.ui.services import Services
from vlmchat.ui.web import Call, jpeg, route


def routes(services: Services) -> list[Route]:
    def attach(call: Call) -> list[dict[str, Any]]:
        return keep_images(services.store, call.owner, _pictures(call.params["key"]))

    def preview(call: Call) -> Response:
        previews = _previews(call.params["key"])
        return jpeg(previews[min(call.count("index"), len(previews) - 1)])

    return [route("POST", "/ui/examples/{key}", attach), route("GET", "/ui/examples/{key}/{index}", preview)]


def listing() -> list[dict[str, Any]]:
    return [
        {"key": one.key, "title": one.title, "question": one.question, "pictures": len(_previews(one.key))}
        for one in EXAMPLES
    ]


@cache
def _previews(key: str) -> list[bytes]:
    return [thumbnail(picture.image, PREVIEW_SIDE) for picture in _pictures(key)]


def _pictures(key: str) -> list[Picture]:
    for example in EXAMPLES:
        if example.key == key:
            return example.pictures()
    raise NotFoundError("There is no such example.")
