"""SmolVLM and SmolVLM2."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

from PIL import Image

from vlmchat.core.plan import ImageLayout
from vlmchat.images.bands import Resize, resize
from vlmchat.models.checkpoint import Checkpoint
from vlmchat.models.families.base import Family, split_tiles
from vlmchat.models.families.config import Config, NotNativeError
from vlmchat.models.families.decoders import name_decoder, read_decoder
from vlmchat.models.families.spec import DecoderNames, TowerSpec
from vlmchat.models.families.template import Piece, Slots, Template

if TYPE_CHECKING:
    import numpy as np


class SmolVLM(Family):
    key = "smolvlm"
    model_types = ("idefics3", "smolvlm")
    details = (1, 4, 9, 16)
    max_detail = 36  # there are tokens for six rows and columns
    reply_prefix = " "

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = Config.of(checkpoint)
        language, vision = config.section("text_config"), config.section("vision_config")
        decoder = read_decoder(language, language.text("model_type", "llama"), tied=config.flag("tie_word_embeddings"))
        super().__init__(checkpoint, decoder, decoder.max_positions)
        if "<|begin_of_text|>" in self.tokenizer.controls:  # Idefics3 shares the model type, but not the format
            raise NotNativeError
        control = self.tokenizer.control
        headers = {"system": ("System: ",), "user": ("User: ",), "assistant": ("Assistant:",)}
        self.template = Template((control("<|im_start|>"),), headers, control("<end_of_utterance>"), "\n")
        self.stop_ids = self.known_ids("<end_of_utterance>", "<|endoftext|>")
        self._fence, self._slot = control("<fake_token_around_image>"), control("<image>")
        self._side = vision.whole("image_size", 224, most=4096)
        across = self._side // vision.whole("patch_size", 32, most=self._side)
        joined = config.whole("scale_factor", 2, most=across)
        self._tile_tokens = (across // joined) ** 2
        hidden = vision.whole("hidden_size", 1152)
        self.tower = TowerSpec(
            hidden,
            vision.whole("intermediate_size", 3072),
            vision.whole("num_hidden_layers", 12),
            patches=13 * across**2,
            projector=hidden * joined**2 * decoder.hidden,
        )

    def layout(self, width: int, height: int, detail: int) -> ImageLayout:
        cols, rows = (math.ceil(length / self._side) for length in self._scaled(width, height, detail))
        tiles = cols * rows + (cols * rows > 1)
        return ImageLayout(detail, cols, rows, tiles, cols * self._side, rows * self._side, tiles * self._tile_tokens)

    def preprocess(self, image: Image.Image, layout: ImageLayout, resize: Resize = resize) -> np.ndarray:
        lanczos = Image.Resampling.LANCZOS
        scaled = resize(image, self._scaled(image.width, image.height, layout.detail), lanczos)
        stretched = resize(scaled, (layout.width, layout.height), lanczos)
        overview = resize(stretched, (self._side,) * 2, lanczos) if layout.tiles > 1 else None
        return split_tiles(stretched, self._side, overview)

    def image_pieces(self, layout: ImageLayout) -> list[Piece]:
        def tile(tag: str) -> list[Piece]:
            # In the first 2B model the tags are ordinary text.
            return [self._fence, self.tokenizer.controls.get(tag, tag), Slots(self._slot, self._tile_tokens)]

        pieces: list[Piece] = []
        if layout.tiles > 1:
            for row in range(1, layout.rows + 1):
                for col in range(1, layout.cols + 1):
                    pieces += tile(f"<row_{row}_col_{col}>")
                pieces.append("\n")
            pieces.append("\n")
        return [*pieces, *tile("<global-img>"), self._fence]

    def decoder_names(self, present: Collection[str]) -> DecoderNames:
        return name_decoder("llama", present, ("model.text_model.",), ("",))

    def _scaled(self, width: int, height: int, detail: int) -> tuple[int, int]:
        """The size with the long side at the detail's edge, and the short side even."""
        edge, ratio = self._side * math.isqrt(detail), width / height
        short = int(edge / ratio) if width >= height else int(edge * ratio)
        short = max(1, short + short % 2)
        return (edge, short) if width >= height else (short, edge)
