"""What a family of models tells the meter and the engine. Nothing here imports torch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection
from typing import TYPE_CHECKING

from vlmchat.families.spec import DecoderNames, DecoderSpec
from vlmchat.prompter import Prompter
from vlmchat.types import ImageLayout

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image

    from vlmchat.checkpoint import Checkpoint
    from vlmchat.tokenizer import Tokenizer


class Family(Prompter):
    key: str  # the name of its file here and in `engine/vision/`
    checkpoint: Checkpoint
    tokenizer: Tokenizer
    decoder: DecoderSpec
    stop_ids: frozenset[int]
    reply_prefix: str = ""  # what a reply starts with that is not shown

    @abstractmethod
    def decoder_names(self, present: Collection[str]) -> DecoderNames:
        """Where the decoder's tensors are, given the names in the checkpoint."""

    @abstractmethod
    def cut(self, image: Image, layout: ImageLayout) -> np.ndarray:
        """What the tower is shown: uint8 [pictures, height, width, 3], in the model's order, not normalized."""
