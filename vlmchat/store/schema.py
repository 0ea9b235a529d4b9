"""The tables, as ordered migrations. A folder's format is the number of migrations applied to it.

Released migrations are never edited: a change is a new one at the end.
"""

_FIRST = (
    """CREATE TABLE owners (
        name TEXT PRIMARY KEY,
        folder TEXT NOT NULL,  -- under images/; random, so that a new database never claims an old one's files
        seen REAL NOT NULL,
        settings TEXT NOT NULL DEFAULT '{}'
    )""",
    """CREATE TABLE chats (
        id TEXT PRIMARY KEY,
        owner TEXT NOT NULL REFERENCES owners ON DELETE CASCADE,
        title TEXT NOT NULL,
        folded TEXT NOT NULL,  -- the title, as search compares it
        updated REAL NOT NULL
    )""",
    "CREATE INDEX chats_by_owner ON chats (owner, updated)",
    """CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        chat TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
        parent INTEGER,  -- NULL for a first turn; always less than id
        chosen INTEGER NOT NULL,  -- of messages with one parent, the highest is shown
        created REAL NOT NULL,
        writer TEXT,  -- the copy of the app that began this reply and has not finished it
        role TEXT NOT NULL,
        left_out INTEGER NOT NULL,
        folded TEXT NOT NULL,  -- the text and the images' names, as search compares them
        text TEXT NOT NULL,
        images TEXT NOT NULL,  -- JSON: the fields of each ImageRef
        vocabulary TEXT NOT NULL,
        token_ids BLOB NOT NULL,  -- little-endian, 32 bits each
        info TEXT NOT NULL  -- JSON that belongs to the page
    )""",
    "CREATE INDEX messages_by_parent ON messages (chat, parent, chosen)",
    """CREATE TABLE drafts (
        id INTEGER PRIMARY KEY,
        owner TEXT NOT NULL REFERENCES owners ON DELETE CASCADE,
        chat TEXT REFERENCES chats ON DELETE CASCADE,  -- NULL for a chat not yet begun
        data TEXT NOT NULL
    )""",
    "CREATE INDEX drafts_by_owner ON drafts (owner, chat)",
    "CREATE INDEX drafts_by_chat ON drafts (chat)",
    """CREATE TABLE images (
        id INTEGER PRIMARY KEY,
        owner TEXT NOT NULL REFERENCES owners ON DELETE CASCADE,
        digest TEXT NOT NULL,  -- of the pixels; also the file's name
        checksum TEXT NOT NULL,  -- SHA-256 of the file
        width INTEGER NOT NULL,
        height INTEGER NOT NULL,
        bytes INTEGER NOT NULL,
        attached REAL NOT NULL,
        UNIQUE (owner, digest)
    )""",
    """CREATE TABLE uses (
        image INTEGER NOT NULL REFERENCES images ON DELETE CASCADE,
        message INTEGER REFERENCES messages ON DELETE CASCADE,
        draft INTEGER REFERENCES drafts ON DELETE CASCADE
    )""",
    "CREATE INDEX uses_by_image ON uses (image)",
    "CREATE INDEX uses_by_message ON uses (message)",
    "CREATE INDEX uses_by_draft ON uses (draft)",
)

MIGRATIONS: list[tuple[str, ...]] = [_FIRST]
