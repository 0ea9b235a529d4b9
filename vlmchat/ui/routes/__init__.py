"""The routes under `/ui` that the page's scripts call. They are no public interface."""

from __future__ import annotations

from starlette.routing import BaseRoute

from vlmchat.ui.routes import assets, chats, compare, files, setup, writing
from vlmchat.ui.services import Services


def routes(services: Services) -> list[BaseRoute]:
    return [
        *assets.routes(),
        *(route for part in (setup, chats, writing, files, compare) for route in part.routes(services)),
    ]
