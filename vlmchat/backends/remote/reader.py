"""From a server's chunks to a reply's text."""

from __future__ import annotations

from vlmchat.backends.remote.client import Json, first_choice


class ReplyReader:
    """Thinking comes in a field of its own, and is put between the tags that local models write."""

    def __init__(self, continued: str) -> None:
        self.usage: Json = {}
        self.reason: str | None = None
        self.begun = False
        self._thinking = False
        self._continued = continued.strip()

    def read(self, chunk: Json) -> str:
        choice = first_choice(chunk)
        self.usage = chunk.get("usage") or self.usage
        self.reason = choice.get("finish_reason") or self.reason
        delta = choice.get("delta") or {}
        thought, said = delta.get("reasoning") or delta.get("reasoning_content") or "", delta.get("content") or ""
        if not self.begun and self._continued and said.lstrip().startswith(self._continued):
            said = said.lstrip().removeprefix(self._continued)  # some servers start by repeating it
        text = ""
        if thought:
            text, self._thinking = ("" if self._thinking else "<think>") + thought, True
        if said:
            text, self._thinking = text + ("</think>" if self._thinking else "") + said, False
        self.begun = self.begun or bool(text)
        return text
