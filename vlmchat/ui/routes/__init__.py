"""The routes under `/ui` that the page's scripts call. They are no public interface."""

from __future__ import annotations

from starlette.routing import BaseRoute

from vlmchat.ui.routes import assets, chats, compare, examples, exports, files, setup, writing
from vlmchat.ui.services import Services


def routes(services: Services) -> list[BaseRoute]:
    parts = (setup, chats, exports, writing, files, examples, compare)
    return [*assets.routes(), *(route for part in parts for route in part.routes(services))]
