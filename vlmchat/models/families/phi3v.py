"""Phi-3-vision and Phi-3.5-vision."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

from PIL import Image

from vlmchat.core.plan import ImageLayout
from vlmchat.images.bands import Resize, resize
from vlmchat.models.checkpoint import Checkpoint
from vlmchat.models.families.base import Family
from vlmchat.models.families.config import Config
from vlmchat.models.families.decoders import name_decoder, read_decoder
from vlmchat.models.families.spec import DecoderNames, TowerSpec
from vlmchat.models.families.template import Piece, Slots, Template, role_tags

if TYPE_CHECKING:
    import numpy as np

_CROP = 336  # pixels
_ACROSS = 12  # tokens along a crop's side


class Phi3V(Family):
    key = "phi3v"
    model_types = ("phi3_v",)
    details = (1, 4, 16)
    max_detail = 36

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = Config.of(checkpoint)
        decoder = read_decoder(config, "phi3")
        super().__init__(checkpoint, decoder, decoder.max_positions)
        control = self.tokenizer.control
        self._bos, self._slot = control("<s>"), control("<|image|>")
        self.template = Template((self._bos,), role_tags(self.tokenizer), control("<|end|>"), "\n", leading_space=True)
        self.stop_ids = self.known_ids("<|end|>", "<|endoftext|>", "</s>")
        hidden = config.section("img_processor").whole("image_dim_out", 1024)
        projector = (4 * hidden + decoder.hidden) * decoder.hidden
        self.tower = TowerSpec(hidden, 4 * hidden, 23, patches=13 * 577, projector=projector)  # CLIP, less a layer

    def layout(self, width: int, height: int, detail: int) -> ImageLayout:
        along, across = (math.ceil(length / _CROP) for length in _scaled(width, height, detail))
        cols, rows = (along, across) if width >= height else (across, along)
        # The crops and the global view, a separator after each row of tokens, and one between the two.
        tokens = _ACROSS**2 * (cols * rows + 1) + _ACROSS * (rows + 1) + 1
        return ImageLayout(detail, cols, rows, cols * rows + 1, cols * _CROP, rows * _CROP, tokens)

    def preprocess(self, image: Image.Image, layout: ImageLayout, resize: Resize = resize) -> np.ndarray:
        """The whole padded picture. The tower cuts it, because the global view is made after normalizing."""
        import numpy as np

        portrait = image.width < image.height
        lying = image.transpose(Image.Transpose.TRANSPOSE) if portrait else image
        scaled = resize(lying, _scaled(*image.size, layout.detail), Image.Resampling.BILINEAR)
        spare = -scaled.height % _CROP
        padded = Image.new("RGB", (scaled.width, scaled.height + spare), "white")
        padded.paste(scaled, (0, spare // 2))
        return np.array(padded.transpose(Image.Transpose.TRANSPOSE) if portrait else padded)[None]

    def image_pieces(self, layout: ImageLayout) -> list[Piece]:
        # The original tokenizes the text after each image on its own, which gives it a BOS.
        return [Slots(self._slot, layout.image_tokens), self._bos]

    def decoder_names(self, present: Collection[str]) -> DecoderNames:
        return name_decoder("phi3", present, ("model.",), ("",))


def _scaled(width: int, height: int, crops: int) -> tuple[int, int]:
    """The long and short side before padding. A very thin image keeps one pixel, where the original fails."""
    ratio = max(width, height) / min(width, height)
    along = max(count for count in range(1, crops + 1) if count * math.ceil(count / ratio) <= crops)
    return along * _CROP, max(1, int(along * _CROP / ratio))
