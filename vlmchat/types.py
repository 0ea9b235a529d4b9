"""The frozen values that pass between layers. All of them can be pickled."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from vlmchat.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

Role = Literal["user", "assistant"]
FinishReason = Literal["stop", "length", "loop", "cancelled"]
PixelSource = Callable[[str], "Image"]
"""Gives the upright RGB image for a digest. Called from any thread, and only when no cache has the image."""


@dataclass(frozen=True)
class ImageRef:
    """An image's place in a conversation. The pixels live elsewhere, under `digest`."""

    digest: str  # hash of the upright RGB pixels and their size
    name: str
    width: int
    height: int
    number: int = 0  # from 1, across the whole conversation; 0 until it is numbered
    detail: int | None = None  # None asks for auto detail; sending fixes it
    left_out: bool = False  # keeps its number, but the model no longer sees it


@dataclass(frozen=True)
class Message:
    """One turn. `text` is as it was typed or generated; a user's images come before the text."""

    role: Role
    text: str
    images: tuple[ImageRef, ...] = ()
    token_ids: tuple[int, ...] = ()  # a reply as it was generated, without its stop token
    vocabulary: str = ""  # the `Prompter.vocabulary` that `token_ids` belong to
    left_out: bool = False


@dataclass(frozen=True)
class Prompt:
    """A conversation to be answered. If it ends with a reply, that reply is continued."""

    messages: tuple[Message, ...]
    system: str | None = None  # None takes the model's default
    mentions: bool = True  # whether `@N` in users' text refers to an image
    owner: str = ""  # prefixes are cached for each apart, or cached counts would tell what someone else has asked

    @property
    def images(self) -> tuple[ImageRef, ...]:
        return tuple(image for message in self.messages for image in message.images)

    @property
    def continues(self) -> bool:
        return bool(self.messages) and self.messages[-1].role == "assistant"


@dataclass(frozen=True)
class ImageLayout:
    """How one image is cut up for the model."""

    detail: int
    cols: int
    rows: int
    tiles: int  # with the overview
    width: int  # of the picture that the model is given, in pixels
    height: int
    image_tokens: int  # slots that receive features
    token_grid: tuple[int, int] | None = None  # (rows, columns) of slots, where positions are two-dimensional


@dataclass(frozen=True)
class PlacedImage:
    """Where an image sits in a plan."""

    ref: ImageRef
    layout: ImageLayout
    total_tokens: int  # with its label and wrappers
    slots: tuple[tuple[int, int], ...] = ()  # (start, length) runs that receive its features, in order


@dataclass(frozen=True)
class Plan:
    """Exactly what the model is given. The meter sums it and the backend runs it."""

    prompt: Prompt  # as the model reads it: mentions written out, details fixed, left-out parts gone
    prompt_tokens: int
    images: tuple[PlacedImage, ...]
    token_ids: tuple[int, ...] = ()  # empty where the backend tokenizes for itself
    exact: bool = True


@dataclass(frozen=True)
class ImageCost:
    """One image's line on the meter."""

    number: int
    name: str
    width: int
    height: int
    detail: int
    tiles: int
    image_tokens: int
    total_tokens: int


@dataclass(frozen=True)
class Fix:
    """One way to make a request smaller. `budget.apply_fix` carries it out."""

    kind: Literal["detail", "leave_out", "oldest_turns", "max_tokens"]
    text: str
    saves: int
    enough: bool  # whether the request fits after this fix alone
    numbers: tuple[int, ...] = ()  # the images it concerns
    value: int = 0  # the new detail, how many leading messages are left out, or the new reply limit


@dataclass(frozen=True)
class Notice:
    """Something the user should know. `code` and `values` let the page say it in another language."""

    code: str
    text: str
    values: tuple[str, ...] = ()
    blocks: bool = False  # the request is refused until it is mended


@dataclass(frozen=True)
class Budget:
    """What a request costs, and whether it fits."""

    prompt_tokens: int
    reply_tokens: int
    context: int
    exact: bool
    images: list[ImageCost]  # those the model sees
    fixes: list[Fix]
    notices: list[Notice]
    prompt: Prompt = field(repr=False)  # as given, with auto details fixed: store this one when sending
    plan: Plan = field(repr=False)

    @property
    def excess(self) -> int:
        return max(0, self.prompt_tokens + self.reply_tokens - self.context)

    @property
    def fits(self) -> bool:
        return self.excess == 0


@dataclass(frozen=True)
class Sampling:
    """How a reply is drawn. A checkpoint's own generation settings are never inherited."""

    max_tokens: int = 1024
    temperature: float = 0.0  # 0 always takes the likeliest token
    top_p: float = 1.0
    top_k: int = 0  # 0 is off
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    seed: int | None = None
    stop: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_number("max_tokens", self.max_tokens, 1, 2**24, whole=True)
        check_number("temperature", self.temperature, 0, 5)
        check_number("top_p", self.top_p, 0, 1)
        check_number("top_k", self.top_k, 0, 2**24, whole=True)
        check_number("repetition_penalty", self.repetition_penalty, 0.1, 5)
        check_number("presence_penalty", self.presence_penalty, -2, 2)
        check_number("frequency_penalty", self.frequency_penalty, -2, 2)
        if self.seed is not None:
            check_number("seed", self.seed, -(2**63), 2**64 - 1, whole=True)
        stop = (self.stop,) if isinstance(self.stop, str) else self.stop or ()
        if not isinstance(stop, tuple | list) or not all(isinstance(text, str) and text for text in stop):
            raise InputError(f"stop must be a list of non-empty strings, not {self.stop!r}.")
        object.__setattr__(self, "stop", tuple(stop))


@dataclass(frozen=True)
class Delta:
    """The next piece of a reply. `text` never holds part of a character, and may be empty."""

    text: str
    token_ids: tuple[int, ...] = ()


@dataclass(frozen=True)
class Done:
    """A finished reply. For a continued reply, the text and counts cover the new part only."""

    text: str
    finish_reason: FinishReason
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    first_token_s: float
    tokens_per_s: float
    token_ids: tuple[int, ...] = field(default=(), repr=False)  # empty where they do not spell `text`
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Progress:
    """How far a model is from answering."""

    stage: Literal["idle", "downloading", "loading", "ready", "failed"]
    detail: str = ""
    fraction: float | None = None


OnProgress = Callable[[Progress], None]


def check_number(name: str, value: Any, low: float, high: float, *, whole: bool = False) -> None:
    """Refuse an option that is not a number from `low` to `high`."""
    kinds = int if whole else int | float
    if isinstance(value, bool) or not isinstance(value, kinds) or not low <= value <= high or math.isnan(value):
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{name} must be {kind} from {low:,} to {high:,}, not {value!r}.")
