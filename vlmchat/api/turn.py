"""From a chat request to a priced prompt. Images come only from the request's own bytes."""

from __future__ import annotations

import base64
import re
import threading
from dataclasses import dataclass, fields, replace
from itertools import groupby
from typing import Any
from urllib.parse import unquote

from PIL.Image import Image

from vlmchat.api.failures import ApiError
from vlmchat.api.schema import ChatMessage, ChatRequest, ImagePart, TextPart
from vlmchat.errors import InputError
from vlmchat.images import read_picture
from vlmchat.model import Model
from vlmchat.prompt import MAX_IMAGES
from vlmchat.types import Budget, ImageRef, Message, Notice, PixelSource, Prompt, Sampling

ANY_MODEL = "vlmchat"  # names whichever model is loaded
MAX_REQUEST_TEXT = 1_000_000  # characters in all messages
MAX_REQUEST_PIXELS = 600_000_000  # in all images: fifty 12-megapixel photos
_KEPT_PIXELS = 30_000_000  # images past this are decoded again when the model needs them

_LABEL = re.compile(r"(?:^|\n)(?:Image|Picture)[ -]([0-9]{1,4}): ?\Z")

_decoding = threading.Semaphore(2)  # so that many callers' large images are not all in memory at once


@dataclass(frozen=True)
class Turn:
    budget: Budget
    sampling: Sampling
    pixels: PixelSource


def check_name(model: Model, name: str) -> None:
    if name.casefold() not in {"", ANY_MODEL, model.name.casefold(), model.name.rpartition("/")[2].casefold()}:
        message = f"The model {name[:200]!r} is not served here. Ask for {model.name!r} or {ANY_MODEL!r}."
        raise ApiError(message, "model", "model_not_found", 404)


def prepare(request: ChatRequest, model: Model) -> Turn:
    check_name(model, request.model)
    _check_size(request)
    sampling = _sampling(request)
    images = _Images(model)
    prompt = _prompt(request.messages, images, model)
    budget = model.budget(prompt, sampling.max_tokens)
    room = model.context - budget.prompt_tokens
    if request.max_tokens is None and request.max_completion_tokens is None and 0 < room < sampling.max_tokens:
        sampling = replace(sampling, max_tokens=room)
        budget = model.budget(budget.prompt, room)
    return Turn(replace(budget, notices=images.notices + budget.notices), sampling, images.pixels)


class _Images:
    """One request's images, numbered in the order they come, or by the caller's own rising labels."""

    def __init__(self, model: Model) -> None:
        self.notices: list[Notice] = []
        self._model = model
        self._sources: dict[str, Image | bytes] = {}
        self.last_number = self._area = 0

    def add(self, part: ImagePart, param: str, number: int | None = None) -> ImageRef:
        self.last_number = number or self.last_number + 1
        detail = self._detail(part.image_url.detail, f"{param}.image_url.detail")
        data = _data(part.image_url.url, f"{param}.image_url.url")
        try:
            with _decoding:
                picture = read_picture(data, f"image {self.last_number}")
        except InputError as error:
            raise ApiError(str(error), f"{param}.image_url.url", "invalid_image") from None
        self._area += picture.ref.width * picture.ref.height
        if self._area > MAX_REQUEST_PIXELS:
            message = f"The images have over {MAX_REQUEST_PIXELS:,} pixels in all. Send fewer or smaller ones."
            raise ApiError(message, "messages", "request_too_large", 413)
        self._sources.setdefault(picture.ref.digest, picture.image if self._area <= _KEPT_PIXELS else data)
        self.notices += picture.notices
        return replace(picture.ref, number=self.last_number, detail=detail)

    def pixels(self, digest: str) -> Image:
        source = self._sources[digest]
        return read_picture(source).image if isinstance(source, bytes) else source

    def _detail(self, value: Any, param: str) -> int | None:
        prompter = self._model.prompter
        if value == "auto":
            return None
        if reason := self._model.backend.unsupported.get("detail"):
            raise ApiError(f"detail is not available: {reason}", param, "unsupported_parameter")
        if value in ("low", "high"):
            return prompter.details[0 if value == "low" else -1]
        if type(value) is not int or not 1 <= value <= prompter.max_detail:
            raise ApiError(f'detail must be "auto", "low", "high" or a number from 1 to {prompter.max_detail}.', param)
        return value


def _prompt(sent: list[ChatMessage], images: _Images, model: Model) -> Prompt:
    system: list[str] = []
    messages: list[Message] = []
    for index, message in enumerate(sent):
        parts: list[str | ImageRef] = []
        for place, part in enumerate(message.content):
            param = f"messages[{index}].content[{place}]"
            if isinstance(part, ImagePart) and message.role != "user":
                raise ApiError("Only a user message can hold images.", param)
            if isinstance(part, ImagePart):
                parts.append(images.add(part, param, _take_label(parts, images.last_number)))
            else:
                parts.append(part.text.removeprefix("\n") if parts and isinstance(parts[-1], ImageRef) else part.text)
        text = _text([part for part in parts if part != ""], model)
        if message.role == "user" or message.role == "assistant":
            messages.append(Message(message.role, text, tuple(p for p in parts if isinstance(p, ImageRef))))
        elif messages:
            raise ApiError(f"A {message.role} message must come before the others.", f"messages[{index}].role")
        else:
            system.append(text)
    if not any(message.role == "user" for message in messages):
        raise ApiError("messages must hold at least one user message.", "messages")
    return Prompt(tuple(messages), "\n\n".join(system) if system else None, mentions=False)


def _take_label(parts: list[str | ImageRef], last_number: int) -> int | None:
    """Remove a label that the caller put before the next image, which would otherwise be labelled twice."""
    label = _LABEL.search(parts[-1]) if parts and isinstance(parts[-1], str) else None
    if label is None or int(label[1]) <= last_number:
        return None
    parts[-1] = label.string[: label.start()]
    return int(label[1])


def _text(parts: list[str | ImageRef], model: Model) -> str:
    """The model is shown a message's images first. Those set among the text leave their names where they stood."""
    if len(list(groupby(parts, type))) <= 2:
        return "\n".join(part for part in parts if isinstance(part, str))
    return "\n".join(part if isinstance(part, str) else f"({model.prompter.mention(part.number)})" for part in parts)


def _data(url: str, param: str) -> bytes:
    head, comma, encoded = url.partition(",")
    if not (comma and head.lower().startswith("data:") and head.lower().endswith(";base64")):
        message = "Send the image as a data URL (data:image/png;base64,...). This server reads no path and no URL."
        raise ApiError(message, param, "invalid_image_url")
    encoded = "".join(unquote(encoded).split()).rstrip("=")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise ApiError("The data URL is not valid base64. Encode the file again.", param, "invalid_image_url") from None


def _sampling(request: ChatRequest) -> Sampling:
    if len({request.max_tokens, request.max_completion_tokens} - {None}) > 1:
        raise ApiError("max_tokens and max_completion_tokens differ. Send one of them.", "max_tokens")
    sampling = Sampling()
    for param in (*(field.name for field in fields(Sampling)), "max_completion_tokens"):
        if (value := getattr(request, param)) is not None:
            try:
                sampling = replace(sampling, **{param.replace("_completion", ""): value})
            except InputError as error:
                raise ApiError(str(error), param) from None
    return sampling


def _check_size(request: ChatRequest) -> None:
    """Refuse what is too large before any image is decoded or any text tokenized."""
    parts = [part for message in request.messages for part in message.content]
    texts = [len(part.text) for part in parts if isinstance(part, TextPart)]
    for what, size, limit in (
        ("images", len(parts) - len(texts), MAX_IMAGES),
        ("characters of text", sum(texts), MAX_REQUEST_TEXT),
    ):
        if size > limit:
            message = f"{size:,} {what} are over the limit of {limit:,}. Send fewer."
            raise ApiError(message, "messages", "request_too_large", 413)
