"""Qwen2-VL, Qwen2.5-VL and the dense Qwen3-VL."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from PIL import Image

from vlmchat.core.errors import InputError
from vlmchat.core.plan import ImageLayout
from vlmchat.images.bands import Resize, resize
from vlmchat.models.checkpoint import Checkpoint
from vlmchat.models.families import boxes
from vlmchat.models.families.base import Family
from vlmchat.models.families.config import Config
from vlmchat.models.families.decoders import name_decoder, read_decoder, rope_settings
from vlmchat.models.families.spec import DecoderNames, DecoderSpec, TowerSpec
from vlmchat.models.families.template import Piece, Slots, chatml
from vlmchat.models.families.tool_calls.hermes import HermesCalls
from vlmchat.prompting.prompter import Box

if TYPE_CHECKING:
    import numpy as np

_TOKENS_A_LEVEL = 256
_THINNEST = 200  # the longest side over the shortest

# What transformers takes a config to mean where it leaves a key out, as published ones do.
_SECOND_TEXT = {
    "vocab_size": 152064,
    "hidden_size": 8192,
    "intermediate_size": 29568,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e6,
}
_THIRD_TEXT = {
    "vocab_size": 151936,
    "hidden_size": 4096,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 128000,
    "rope_theta": 5e5,
}
_VISION = {
    "qwen2_vl": {"depth": 32},
    "qwen2_5_vl": {"depth": 32, "hidden_size": 3584, "intermediate_size": 3420},
    "qwen3_vl": {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304},
}
_VISION["qwen3_5"] = _VISION["qwen3_vl"]


class QwenVL(Family):
    key = "qwen_vl"
    model_types: ClassVar[tuple[str, ...]] = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl")
    details = (1, 2, 4, 8, 12)
    max_detail = 64
    after_image = ""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = Config.of(checkpoint)
        self._type = config.text("model_type")
        third = self._type.startswith("qwen3")
        language = config.section("text_config") if "text_config" in config else config
        super().__init__(
            checkpoint, self._decoder(language, config.flag("tie_word_embeddings")), 262144 if third else 32768
        )
        self.default_system = "" if third else "You are a helpful assistant."
        self.template = chatml(self.tokenizer)
        self.call_format = HermesCalls.of(self.tokenizer.controls)
        self.stop_ids = self.known_ids("<|im_end|>", "<|endoftext|>")
        markers = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")
        self._open, self._slot, self._close = map(self.tokenizer.control, markers)
        vision = config.section("vision_config").with_defaults(_VISION[self._type])
        merged = vision.whole("spatial_merge_size", 2, most=8)
        self._cell = vision.whole("patch_size", 16 if third else 14, most=128) * merged  # pixels a token, each way
        processor = Config.of_preprocessor(checkpoint)
        size = processor.section("size")
        least = size.whole("shortest_edge", size.whole("min_pixels", 65536 if third else 3136))  # an area
        self._min_pixels = processor.whole("min_pixels", least)
        self.tower = self._tower(vision, merged**2)

    def _decoder(self, language: Config, tied: bool) -> DecoderSpec:
        if self._type == "qwen3_vl":
            return with_axes(
                read_decoder(language.with_defaults(_THIRD_TEXT), "qwen3", tied=tied), language, [24, 20, 20], True
            )
        return with_axes(
            read_decoder(language.with_defaults(_SECOND_TEXT), "qwen2", tied=tied), language, [16, 24, 24], False
        )

    def _tower(self, vision: Config, merged: int) -> TowerSpec:
        first = self._type == "qwen2_vl"
        hidden = vision.whole("embed_dim", 1280) if first else vision.whole("hidden_size")
        mlp = int(hidden * vision.number("mlp_ratio", 4)) if first else vision.whole("intermediate_size")
        mergers = 4 if self._type == "qwen3_vl" else 1  # DeepStack has three of its own
        return TowerSpec(
            hidden,
            mlp,
            vision.whole("depth"),
            patches=self.details[-1] * _TOKENS_A_LEVEL * merged,
            gated=self._type == "qwen2_5_vl",
            projector=mergers * hidden * merged * (hidden * merged + self.decoder.hidden),
        )

    def layout(self, width: int, height: int, detail: int) -> ImageLayout:
        most = detail * _TOKENS_A_LEVEL * self._cell**2
        cols, rows = token_grid(width, height, self._cell, min(self._min_pixels, most), most)
        return ImageLayout(detail, 1, 1, 1, cols * self._cell, rows * self._cell, cols * rows, (rows, cols))

    def preprocess(self, image: Image.Image, layout: ImageLayout, resize: Resize = resize) -> np.ndarray:
        import numpy as np

        return np.array(resize(image, (layout.width, layout.height), Image.Resampling.BICUBIC))[None]

    def mention(self, number: int) -> str:
        return f"Picture {number}"

    def image_pieces(self, layout: ImageLayout) -> list[Piece]:
        return [self._open, Slots(self._slot, layout.image_tokens), self._close]

    def boxes(self, reply: str) -> list[Box]:
        """Each generation has its own scale, but any of them may write either way."""
        scale = None if self._type == "qwen2_5_vl" else 1000
        return sorted(boxes.in_pairs(reply, scale) + boxes.in_json(reply, scale), key=lambda box: box.span)

    def decoder_names(self, present: Collection[str]) -> DecoderNames:
        return name_decoder("qwen2", present, ("model.", "model.language_model."), ("",))


def token_grid(width: int, height: int, cell: int, min_pixels: int, max_pixels: int) -> tuple[int, int]:
    """Columns and rows of tokens for an image whose area is brought within the limits."""
    if max(width, height) / min(width, height) > _THINNEST:
        raise InputError(
            f"At {width} x {height} it is over {_THINNEST} times as long as it is wide, which this model cannot take. "
            "Crop or pad it."
        )
    cols, rows = round(width / cell), round(height / cell)
    if cols * rows * cell**2 > max_pixels:
        shrink = math.sqrt(width * height / max_pixels)
        return max(1, math.floor(width / shrink / cell)), max(1, math.floor(height / shrink / cell))
    if cols * rows * cell**2 < min_pixels:
        grow = math.sqrt(min_pixels / (width * height))
        return math.ceil(width * grow / cell), math.ceil(height * grow / cell)
    return cols, rows


def with_axes(decoder: DecoderSpec, language: Config, usual: list[int], interleaved: bool) -> DecoderSpec:
    """Say whether time, the row or the column drives each frequency."""
    rope, frequencies = rope_settings(language).with_defaults({"mrope_section": usual}), decoder.rope.frequencies
    sections = [int(size) for size in rope.numbers("mrope_section", 3)]
    if sum(sections) != (count := sum(map(bool, frequencies))):
        rope.refuse("mrope_section", f"three counts that add up to {count}")
    if interleaved:
        axes = tuple(index % 3 if index < 3 * sections[index % 3] else 0 for index in range(len(frequencies)))
    else:
        axes = tuple(axis for axis, size in enumerate(sections) for _ in range(size))
    return replace(decoder, rope=replace(decoder.rope, axes=axes))
