"""What the page keeps between visits: unsent messages and settings. Their shape is the page's own."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable
from typing import Any

from vlmchat.store.chats import Chats
from vlmchat.store.columns import storable, to_json
from vlmchat.store.database import Database
from vlmchat.store.owners import Owners


class Drafts:
    """One for each chat, and one under None for a chat not yet begun."""

    def __init__(self, database: Database, owners: Owners, chats: Chats) -> None:
        self._database = database
        self._owners = owners
        self._chats = chats

    def get(self, owner: str, chat: str | None) -> dict[str, Any]:
        with self._database.reading() as db:
            query = "SELECT data FROM drafts WHERE owner = ? AND chat IS ?"
            return _parsed(self._database, db.execute(query, (owner, chat and storable(chat))).fetchone())

    def digests(self, owner: str, chat: str | None) -> list[str]:
        """The images that the draft keeps."""
        query = """SELECT digest FROM drafts JOIN uses ON draft = drafts.id JOIN images ON images.id = image
            WHERE drafts.owner = ? AND chat IS ?"""
        with self._database.reading() as db:
            return [digest for (digest,) in db.execute(query, (owner, chat))]

    def set(self, owner: str, chat: str | None, data: dict[str, Any], digests: Iterable[str] = ()) -> None:
        """Replace the draft, and keep these images for as long as it stands. An empty one is removed."""
        text = to_json(data, "The draft")
        with self._database.writing(durable=False) as db:
            if chat is not None:
                self._chats.get(owner, chat)
            db.execute("DELETE FROM drafts WHERE owner = ? AND chat IS ?", (owner, chat))
            if not data:
                return
            self._owners.enter(owner)
            self._owners.require_room(owner, len(text))
            draft = db.execute("INSERT INTO drafts (owner, chat, data) VALUES (?, ?, ?)", (owner, chat, text)).lastrowid
            db.executemany(
                "INSERT INTO uses (image, draft) SELECT id, ? FROM images WHERE owner = ? AND digest = ?",
                [(draft, owner, storable(digest)) for digest in dict.fromkeys(digests)],
            )


class OwnerSettings:
    def __init__(self, database: Database, owners: Owners) -> None:
        self._database = database
        self._owners = owners

    def get(self, owner: str) -> dict[str, Any]:
        with self._database.reading() as db:
            row = db.execute("SELECT settings FROM owners WHERE name = ?", (owner,)).fetchone()
        return _parsed(self._database, row)

    def set(self, owner: str, settings: dict[str, Any]) -> None:
        text = to_json(settings, "The settings")
        with self._database.writing(durable=False) as db:
            self._owners.enter(owner)
            db.execute("UPDATE owners SET settings = ? WHERE name = ?", (text, owner))


def _parsed(database: Database, row: sqlite3.Row | None) -> dict[str, Any]:
    try:
        return json.loads(row[0]) if row else {}
    except ValueError as error:
        raise database.damaged() from error
