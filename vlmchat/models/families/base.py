"""What a family of models tells the meter and the engine, and the planning they share. Nothing here imports torch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, ClassVar

from vlmchat.core.errors import LoadError
from vlmchat.core.messages import Message, Prompt
from vlmchat.core.plan import ImageLayout, PlacedImage, Plan
from vlmchat.images.bands import Resize, resize
from vlmchat.models.checkpoint import Checkpoint
from vlmchat.models.families.spec import DecoderNames, DecoderSpec, TowerSpec
from vlmchat.models.families.template import Piece, Slots, Template, tokenize
from vlmchat.models.families.thoughts import ThoughtFormat
from vlmchat.models.families.tool_calls.hermes import HermesCalls
from vlmchat.models.families.tool_calls.qwen_xml import XmlCalls
from vlmchat.models.tokenizer import Tokenizer
from vlmchat.prompting.prompter import Prompter

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image


class Family(Prompter):
    key: ClassVar[str]  # the name of its file here and in `engine/vision/`
    model_types: ClassVar[tuple[str, ...]]  # as config.json has them
    template: Template
    tower: TowerSpec
    stop_ids: frozenset[int]
    reply_prefix: str = ""  # what a reply starts with that is not shown
    after_image: str = "\n"
    call_format: HermesCalls | XmlCalls | None = None

    def __init__(self, checkpoint: Checkpoint, decoder: DecoderSpec, trained_context: int) -> None:
        self.checkpoint = checkpoint
        self.decoder = decoder
        self.context = min(trained_context, decoder.max_positions)
        self.tokenizer = Tokenizer(checkpoint)
        self.vocabulary = self.tokenizer.vocabulary
        # A published tokenizer may end in tokens that the model lacks. Only those that a prompt uses must exist.
        known = {text: token for text, token in self.tokenizer.controls.items() if 0 <= token < decoder.vocab}
        if self.tokenizer.controls and not known:
            raise LoadError(
                f"The tokenizer of {checkpoint.name} has ids beyond the model's vocab_size of {decoder.vocab:,}. "
                "Use the model's own tokenizer files."
            )
        self.tokenizer.controls = known
        self.thoughts = ThoughtFormat.of(checkpoint, self.tokenizer)
        self.thinks = self.thoughts.in_prompt

    @abstractmethod
    def decoder_names(self, present: Collection[str]) -> DecoderNames:
        """Where the decoder's tensors are, given the names in the checkpoint."""

    @abstractmethod
    def preprocess(self, image: Image, layout: ImageLayout, resize: Resize = resize) -> np.ndarray:
        """What the tower is shown: uint8 [pictures, height, width, 3], in the model's order, not normalized."""

    @abstractmethod
    def image_pieces(self, layout: ImageLayout) -> list[Piece]:
        """An image in the prompt, without its label: the slots and their wrappers."""

    def label(self, number: int) -> tuple[str, str]:
        """The text before and after an image. A lone image has it too, so that a second changes no earlier token."""
        return f"{self.mention(number)}: ", self.after_image

    def plan(self, prompt: Prompt) -> Plan:
        template = self.template
        pieces = list(template.start)
        lead = ""
        calls = self.call_format
        system = calls.system_pieces(prompt.system, prompt.tools) if calls and prompt.tools else [prompt.system or ""]
        if any(system):
            pieces += (*template.headers["system"], *system, template.end)
            lead = template.between
        images = []
        messages = prompt.messages
        continues = prompt.continues and any((messages[-1].text, messages[-1].thinking, messages[-1].token_ids))
        asked = max(
            (at for at, each in enumerate(messages) if each.role == "user" and not each.tool_results), default=0
        )
        for at, message in enumerate(messages[:-1] if prompt.continues and not continues else messages):
            header, content = (lead, *template.headers[message.role]), self._content(message)
            layouts = [self.layout(ref.width, ref.height, ref.detail or self.details[0]) for ref in message.images]
            blocks = [self._block(ref.number, layout) for ref, layout in zip(message.images, layouts, strict=True)]
            for index, block in enumerate(blocks):
                # Text merges across the edges of a block, so its cost depends on its neighbours.
                before = blocks[index - 1][-2:] if index else header
                after = blocks[index + 1][:1] if index + 1 < len(blocks) else [content]
                cost = self._count([*before, *block, *after]) - self._count([*before, *after])
                images.append((message.images[index], layouts[index], cost, sum(type(p) is Slots for p in block)))
            reply = self.thoughts.earlier_reply if at < asked else self.thoughts.reply
            said = [content] if message.role == "user" else reply(message, content)
            said = calls.message_pieces(message, said) if calls else said
            pieces += (*header, *(piece for block in blocks for piece in block), *said, template.end)
            lead = template.between
        opening: list[Piece] = []
        if continues:
            pieces, in_thought = pieces[:-1], self.thoughts.is_open(messages[-1], self._content(messages[-1]))
        else:
            in_thought = self.thoughts.in_prompt and prompt.thinking is not False
            opening = self.thoughts.opening(in_thought)
            pieces += (lead, *template.headers["assistant"], *opening)
        ids, runs = tokenize(pieces, self.tokenizer, template.leading_space)
        unplaced = iter(runs)
        placed = tuple(PlacedImage(ref, layout, cost, tuple(islice(unplaced, n))) for ref, layout, cost, n in images)
        return Plan(prompt, len(ids), placed, tuple(ids), in_thought=in_thought, opening=self._count(opening))

    def as_history(self, plan: Plan, reply: Sequence[int]) -> Plan | None:
        """How the next prompt will begin, if the template rewrites this reply there by dropping its thought."""
        if self.thoughts.in_history or not plan.opening:
            return None
        if (closer := self.thoughts.closer) in reply:
            reply = self.tokenizer.encode(self.tokenizer.decode(reply[reply.index(closer) + 1 :]).strip())
        elif plan.in_thought:
            return None
        ids = (*plan.token_ids[: -plan.opening], *reply, self.template.end)
        return replace(plan, token_ids=ids, prompt_tokens=len(ids), opening=0)

    def show(self, plan: Plan) -> str:
        parts: list[str] = []
        position = 0
        for start, length in (run for image in plan.images for run in image.slots):
            parts += self.tokenizer.decode(plan.token_ids[position : start + 1], controls=True), f"×{length}"
            position = start + length
        return "".join([*parts, self.tokenizer.decode(plan.token_ids[position:], controls=True)])

    def known_ids(self, *texts: str) -> frozenset[int]:
        """The ids of those control tokens that this tokenizer has."""
        return frozenset(self.tokenizer.controls[text] for text in texts if text in self.tokenizer.controls)

    def _block(self, number: int, layout: ImageLayout) -> list[Piece]:
        before, after = self.label(number)
        return [before, *self.image_pieces(layout), after]

    def _content(self, message: Message) -> Piece:
        if message.role == "user":
            return message.text
        kept = message.token_ids
        if kept and min(kept) >= 0 and max(kept) < self.decoder.vocab:  # an imported chat can hold any numbers
            return tuple(kept)
        return message.text and self.reply_prefix + message.text.removeprefix(self.reply_prefix)

    def _count(self, pieces: Sequence[Piece]) -> int:
        return len(tokenize(pieces, self.tokenizer, self.template.leading_space)[0])


def split_tiles(picture: Image, side: int, overview: Image | None) -> np.ndarray:
    """A picture's square tiles row by row, then the overview if there is one."""
    import numpy as np

    corners = [(left, top) for top in range(0, picture.height, side) for left in range(0, picture.width, side)]
    tiles = np.empty((len(corners) + (overview is not None), side, side, 3), np.uint8)
    for at, (left, top) in enumerate(corners):
        tiles[at] = np.asarray(picture.crop((left, top, left + side, top + side)))
    if overview is not None:
        tiles[-1] = np.asarray(overview)
    return tiles
