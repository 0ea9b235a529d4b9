"""Reading fields: one short question for each, and what to believe when there are several readings.

All of a row's questions start with the same images, which the model reads once. Asked for all fields as one JSON
object, a small model is unsure even of the values that it has right, and so its confidence says little.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace

from vlmchat.batches.fields import Cell, Field
from vlmchat.batches.formats import as_text
from vlmchat.batches.rows import LITTLE_WEIGHT
from vlmchat.batches.values import comparable, normalize
from vlmchat.core.errors import GenerationError
from vlmchat.core.events import Done
from vlmchat.runtime.model import Model
from vlmchat.runtime.request import PricedRequest

SURE = 0.9  # a value with less confidence is doubtful
PLAUSIBLE = 0.5  # one with less is a guess, which does not count against a reading from another part of a document
# The model's probability that a field is not in the image: from the first it is left empty, from the second unmarked.
ABSENT, CLEARLY_ABSENT = 0.6, 0.75
LABELLED = 0.4  # its probability that a field's name is printed, below which the value is marked

UNSURE = "the model is unsure"


def field_question(field: Field) -> str:
    """A hint that ends in a question mark is the question itself."""
    if field.hint.endswith(("?", "？")):
        question = field.hint
    else:
        question = f"{_subject(field)}?" if field.type == "yesno" else f"What is the {_subject(field)}?"
    if field.type == "yesno":
        return f"{question} Answer yes or no."
    if field.type == "choice":
        return f"{question} Answer with one of: {', '.join(field.options)}."
    exactly = "" if field.type == "text" else " exactly as printed,"
    return f"{question} Give a very brief answer,{exactly} or none if it is not shown."


def _subject(field: Field) -> str:
    return field.name.replace("_", " ") + (f" ({field.hint})" if field.hint and field.hint[-1] not in "?？" else "")


class FieldReader:
    """Reads fields from a request's images. Each question follows the user's own `text`."""

    def __init__(self, model: Model, request: PricedRequest, text: str, cancel: threading.Event) -> None:
        self._model, self._request, self._text, self._cancel = model, request, text, cancel
        self._can_choose = "choices" not in model.capabilities.unsupported and not request.sampling.thinking

    def read(self, field: Field) -> Cell:
        request = self._price(field_question(field))
        if self._can_choose and field.type in ("choice", "yesno"):
            cell = self._choose(field, request)
        else:
            cell = self._write(field, request)
            if self._can_choose and (field.type != "text" or cell.value is None or is_unsure(cell)):
                cell = self._if_present(field, cell)
            if self._can_choose and not cell.doubt and self._may_be_another(field, cell):
                return replace(cell, doubt="no such label seems to be printed, so this may be another value")
        if not cell.doubt and any(image.print == "too_small" for image in request.budget.images):
            return replace(cell, doubt="the print is too small at this detail")
        return cell

    def _price(self, question: str) -> PricedRequest:
        request, prompt = self._request, self._request.budget.prompt
        asked = replace(prompt, messages=(replace(prompt.messages[0], text=f"{self._text}\n{question}"),))
        return self._model.price.conversation(asked, request.sampling, request.pixels)

    def _write(self, field: Field, request: PricedRequest) -> Cell:
        done = self._model.answer(request, self._cancel, background=True)
        if done.finish_reason == "cancelled":
            raise GenerationError(" ".join(notice.text for notice in done.notices) or "The reply was interrupted.")
        printed = done.text.strip().removesuffix(".").removesuffix("。").strip("*` ")
        value, doubt = normalize(field, printed)
        confidence = reply_confidence(done)
        if done.finish_reason != "stop":
            doubt = "the reply was cut off"
        elif confidence is None:
            doubt = doubt or "this server gives no confidence"
        elif confidence < SURE:
            doubt = doubt or UNSURE
        return Cell(value, confidence and round(confidence, 4), printed, doubt)

    def _choose(self, field: Field, request: PricedRequest) -> Cell:
        options = field.options or ("yes", "no")
        options += tuple(word for word in ("none", "unanswerable") if word not in map(str.casefold, options))
        weights = self._model.score(request, options, self._cancel, background=True)
        confidence = max(weights)
        printed = options[weights.index(confidence)] if confidence else ""
        return Cell(normalize(field, printed).value, round(confidence, 4), printed, UNSURE * (confidence < SURE))

    def _may_be_another(self, field: Field, cell: Cell) -> bool:
        """Asked for a due date, a model gives any date, and says that a due date is shown. It knows which words are.

        Only a name of several words singles out one of a page's numbers. A vendor has no label, nor has a photo.
        """
        name, in_print = (
            field.name.replace("_", " "),
            any(image.print != "none" for image in self._request.budget.images),
        )
        if cell.value is None or not (in_print and " " in name and any(map(str.isdigit, cell.printed))):
            return False
        if field.hint.endswith(("?", "？")):  # the name is then only the column's
            return False
        request = self._price(f'Does the text "{name}" appear in the image? Answer yes or no.')
        yes, no = self._model.score(request, ("yes", "no"), self._cancel, background=True)
        return yes + no >= LITTLE_WEIGHT and yes / (yes + no) < LABELLED

    def _if_present(self, field: Field, cell: Cell) -> Cell:
        """A model that is asked for a value gives one, so whether the image has it is a question of its own."""
        request = self._price(f"Is the {_subject(field)} shown? Answer yes or no.")
        yes, no = self._model.score(request, ("yes", "no"), self._cancel, background=True)
        absent = no / (yes + no) if yes + no >= LITTLE_WEIGHT else 0.0
        if absent < ABSENT:
            missed = "the model found no value, but thinks that there is one" * (cell.value is None)
            return replace(cell, doubt=cell.doubt or missed)
        if cell.value is not None and (cell.confidence or 0) >= PLAUSIBLE:  # perhaps the tax, for a discount
            return replace(cell, doubt=cell.doubt or "the model read a value, but thinks that there is none")
        if absent >= CLEARLY_ABSENT or normalize(field, cell.printed) == (None, ""):
            return Cell(None, round(absent, 4), cell.printed)
        return Cell(None, round(absent, 4), cell.printed, f"it seems not to be there; the guess was “{cell.printed}”")


def reply_confidence(done: Done) -> float | None:
    """The probability of its least likely token. Its end counts too: an amount may stop a digit early."""
    if not done.logprobs:
        return None
    chances, written = [], b""
    for token in (*done.logprobs, *filter(None, [done.stop_token])):
        chance = token.probability
        if written.strip() == done.text.strip().removesuffix(".").encode(errors="replace") or token is done.stop_token:
            # Ending with a full stop or without is the same, unless it might have been a decimal point.
            endings = (b"",) if token.utf8 != b"." and written[-1:].isdigit() else (b"", b".")
            others = (other for other in token.top if other.text != token.text and other.utf8.strip() in endings)
            chance += sum(other.probability for other in others)
        chances.append(chance)
        written += token.utf8
    return min(1.0, *chances)


def is_unsure(cell: Cell) -> bool:
    """Whether a closer look may settle its doubt. None settles a date that is printed ambiguously."""
    return bool(cell.doubt) and (cell.value is None or (cell.confidence is not None and cell.confidence < SURE))


def of_two_readings(first: Cell, second: Cell) -> Cell:
    """`second` was read at a higher detail."""
    best = max(second, first, key=_merit)
    if comparable(first.value) == comparable(second.value):
        return best
    return replace(best, doubt=f"read as {_quoted(first)}, and at a higher detail as {_quoted(second)}")


def of_parts(cells: Sequence[Cell]) -> Cell:
    """From the readings of a document's parts, most of which do not have the field."""
    found = [cell for cell in cells if cell.value is not None]
    if not found:
        return max(cells, key=lambda cell: bool(cell.doubt))
    best = max(found, key=_merit)
    rivals = [cell for cell in found if cell.confidence is None or cell.confidence >= PLAUSIBLE]
    differing = {comparable(cell.value): _quoted(cell) for cell in (best, *rivals)}
    return best if len(differing) == 1 else replace(best, doubt=f"its parts give {' and '.join(differing.values())}")


def _merit(cell: Cell) -> tuple[bool, float]:
    return cell.value is not None or not cell.doubt, cell.confidence or 0.0


def _quoted(cell: Cell) -> str:
    return "nothing" if cell.value is None else f"“{cell.printed or as_text(cell.value)}”"
