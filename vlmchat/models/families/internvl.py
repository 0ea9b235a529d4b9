"""InternVL 2, 2.5, 3 and 3.5, in the original layout and in transformers' `-hf` layout."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache
from typing import TYPE_CHECKING

from PIL import Image

from vlmchat.core.plan import ImageLayout
from vlmchat.images.bands import Resize, resize
from vlmchat.models.checkpoint import Checkpoint
from vlmchat.models.families import boxes
from vlmchat.models.families.base import Family, split_tiles
from vlmchat.models.families.config import Config
from vlmchat.models.families.decoders import name_decoder, read_decoder
from vlmchat.models.families.spec import DecoderNames, TowerSpec
from vlmchat.models.families.template import Piece, Slots, Template, chatml, role_tags
from vlmchat.models.families.tool_calls.hermes import HermesCalls
from vlmchat.prompting.prompter import Box

if TYPE_CHECKING:
    import numpy as np

_SYSTEM_2 = (
    "你是由上海人工智能实验室联合商汤科技开发的书生多模态大模型，英文名叫InternVL, 是一个有用无害的人工智能助手。"
)
_SYSTEM_2_5 = (
    "你是书生·万象，英文名是InternVL，是由上海人工智能实验室、清华大学及多家合作单位联合开发的多模态大语言模型。"
)
_SERIES_2 = ("Hermes-2", "internlm2-chat", "phi3-chat")


class InternVL(Family):
    key = "internvl"
    model_types = ("internvl_chat", "internvl")
    details: tuple[int, ...] = (1, 4, 6, 12)
    max_detail = 40

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = Config.of(checkpoint)
        original = config.text("model_type") == "internvl_chat"
        language = config.section("llm_config" if original else "text_config")
        self._kind = language.text("model_type")
        decoder = read_decoder(language, self._kind, tied=not original and config.flag("tie_word_embeddings"))
        style = config.text("template", "internvl2_5")
        if style not in (*_SERIES_2, "internvl2_5"):
            config.refuse("template", f"{', '.join(_SERIES_2)} or internvl2_5")
        # max_position_embeddings is the base model's, and overstates what was trained with images.
        super().__init__(checkpoint, decoder, 8192 if style in _SERIES_2 else 32768 if self._kind == "qwen3" else 16384)
        if original:  # the template published with the -hf layout has no default
            self.default_system = _SYSTEM_2 if style in _SERIES_2 else _SYSTEM_2_5
        self.template = self._template(style)
        self.call_format = HermesCalls.of(self.tokenizer.controls)
        self.stop_ids = self.known_ids("<|im_start|>", "<|endoftext|>", "</s>", "<|end_of_text|>") | {self.template.end}
        self._open, self._slot, self._close = map(self.tokenizer.control, ("<img>", "<IMG_CONTEXT>", "</img>"))
        self._read_vision(config)

    def _template(self, style: str) -> Template:
        if style != "phi3-chat":
            return chatml(self.tokenizer, "" if style in _SERIES_2 else "\n")
        # The original tokenizer puts a space at the very start, even before a control token.
        start = (self.tokenizer.control("<s>"), tuple(self.tokenizer.encode(" ")))
        return Template(start, role_tags(self.tokenizer), self.tokenizer.control("<|end|>"), "")

    def _read_vision(self, config: Config) -> None:
        vision = config.section("vision_config")
        self._side = config.whole("force_image_size", vision.whole("image_size", 448, most=4096), most=4096)
        across = self._side // vision.whole("patch_size", 14, most=self._side)
        kept = across * config.number("downsample_ratio", 0.5)
        if not 1 <= kept <= across or kept % 1:
            config.refuse("downsample_ratio", f"a fraction that divides the {across} patches of a side")
        self._tile_tokens = int(kept) ** 2
        self._thumbnail = config.flag("use_thumbnail", True)
        if not config.flag("dynamic_image_size", True):
            self.details, self.max_detail = (1,), 1
        hidden, width = vision.whole("hidden_size", 1024), self.decoder.hidden
        self.tower = TowerSpec(
            hidden,
            vision.whole("intermediate_size", 4096),
            vision.whole("num_hidden_layers", 24),
            patches=13 * (across**2 + 1),
            projector=(hidden * across**2 // self._tile_tokens + width) * width,
        )

    def layout(self, width: int, height: int, detail: int) -> ImageLayout:
        cols, rows = _closest_grid(width, height, detail, self._side)
        tiles = cols * rows + (self._thumbnail and cols * rows > 1)
        return ImageLayout(detail, cols, rows, tiles, cols * self._side, rows * self._side, tiles * self._tile_tokens)

    def preprocess(self, image: Image.Image, layout: ImageLayout, resize: Resize = resize) -> np.ndarray:
        bicubic = Image.Resampling.BICUBIC
        thumbnail = resize(image, (self._side,) * 2, bicubic) if layout.tiles > layout.cols * layout.rows else None
        return split_tiles(resize(image, (layout.width, layout.height), bicubic), self._side, thumbnail)

    def mention(self, number: int) -> str:
        return f"Image-{number}"

    def image_pieces(self, layout: ImageLayout) -> list[Piece]:
        return [self._open, Slots(self._slot, layout.image_tokens), self._close]

    def boxes(self, reply: str) -> list[Box]:
        return boxes.in_lists(reply, 1000)

    def decoder_names(self, present: Collection[str]) -> DecoderNames:
        bodies = ("language_model.model.", "model.language_model.")
        return name_decoder(self._kind, present, bodies, ("language_model.", ""))


@lru_cache(maxsize=4096)
def _closest_grid(width: int, height: int, most: int, side: int) -> tuple[int, int]:
    """Ratios are compared as floats, as the original does: exact fractions choose other grids."""
    grids = [(cols, rows) for cols in range(1, most + 1) for rows in range(1, most // cols + 1)]
    best, least = (1, 1), float("inf")
    for cols, rows in sorted(grids, key=lambda grid: grid[0] * grid[1]):
        gap = abs(width / height - cols / rows)
        if gap < least or (gap == least and 2 * width * height > side * side * cols * rows):
            best, least = (cols, rows), gap
    return best
