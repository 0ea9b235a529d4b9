"""Whether a batch's answers can be believed."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from PIL import Image, ImageDraw

from vlmchat.batches.answerer import Answerer, Reader
from vlmchat.batches.rows import LITTLE_WEIGHT, Row, Target
from vlmchat.batches.values import yes_or_no
from vlmchat.core.errors import VlmchatError
from vlmchat.core.notices import Notice
from vlmchat.images import Picture, read_picture

NEARLY_ALL = 0.9
FEWEST_ROWS = 4  # for their agreement to mean anything

_CUT_OFF = ("length", "loop")
_DISTRUST = "do not trust the other answers either. Reword the question or try a larger model."


def review(
    answerer: Answerer, targets: Sequence[Target], rows: Mapping[str, Row], read: Reader, cancel: threading.Event
) -> list[Notice]:
    """Warnings about a finished batch. It may put one or two control questions to the model, and load it for them."""
    asked = [target for target in targets if target.key in rows and not rows[target.key].error]
    answered = [rows[target.key] for target in asked]
    total = f"{len(answered):,}"
    notices = []
    if unsure := sum(row.weight is not None and row.weight < LITTLE_WEIGHT for row in answered):
        text = (
            f"In {unsure:,} of {total} rows the model put little weight (under {LITTLE_WEIGHT:.0%}) on any of the "
            "choices, so their probabilities say little. Name the choices in the question."
        )
        notices.append(Notice("little_weight", text, (f"{unsure:,}", total)))
    if empty := sum(map(_cut_off_empty, answered)):
        notices.append(_no_answers(f"{empty:,}", total, bool(answerer.question.sampling.thinking)))
    if cut := sum(row.finish_reason in _CUT_OFF for row in answered) - empty:
        text = f"{cut:,} of {total} answers were cut off at the reply limit or in a loop. See finish_reason."
        notices.append(Notice("cut_off", text, (f"{cut:,}", total)))
    answered = [row for row in answered if not _cut_off_empty(row)]
    if len(answered) >= FEWEST_ROWS:
        total = f"{len(answered):,}"
        ((usual, count),) = Counter(map(_normalized, answered)).most_common(1)
        if count >= NEARLY_ALL * len(answered):
            example = next(target for target in asked if _normalized(rows[target.key]) == usual)
            said = _short(rows[example.key])
            text = f"{count:,} of {total} rows got the same answer, “{said}”."
            notices.append(Notice("same_answer", text, (f"{count:,}", total, said)))
            notices += _controls(answerer, example, rows[example.key], read, cancel)
    return notices


def _cut_off_empty(row: Row) -> bool:
    return row.finish_reason in _CUT_OFF and not row.answer


def _no_answers(count: str, total: str, thinking: bool) -> Notice:
    opening = f"{count} of {total} rows have no answer"
    if thinking:
        text = f"{opening}: the model was cut off while thinking. Raise the reply limit, or turn thinking off."
        return Notice("cut_off_thinking", text, (count, total))
    text = f"{opening}: they were cut off before it began, as when thinking uses up the reply limit. Raise the limit."
    return Notice("cut_off_empty", text, (count, total))


def _controls(answerer: Answerer, target: Target, usual: Row, read: Reader, cancel: threading.Event) -> list[Notice]:
    """A right "No" is also right for an unrelated picture, so then the reference itself is the telling control."""

    def ask(picture: Picture) -> Row:
        """It takes the place of the target's last file."""
        return answerer.answer(target, lambda _: [*others, picture], cancel)

    others: list[Picture] = []
    if len(target.files) > 1:
        with suppress(VlmchatError):  # the control's row then says what is wrong with its mentions
            others += read(replace(target, files=target.files[:-1]))
    unrelated = ask(_unrelated_picture())
    said = _short(unrelated)
    if _cut_off_empty(unrelated):  # which is no answer, rather than a different one
        return [Notice("control_cut_off", "A control with an unrelated picture was cut off before its answer.")]
    if unrelated.error or cancel.is_set():
        return [Notice("control_failed", f"A control with an unrelated picture could not run: {said}", (said,))]
    opening = f"As a control, an unrelated picture got “{said}”"
    if _verdict(unrelated) is True and _verdict(usual) is False:
        text = f"{opening}, although it shows only a chequerboard. If that is wrong, {_DISTRUST}"
        return [Notice("control_wrong", text, (said,))]
    if not _alike(unrelated, usual):
        return [Notice("control_differs", f"{opening}, so the answers do depend on the picture.", (said,))]
    if first := [*answerer.question.references, *others][:1]:
        itself = ask(first[0])
        if itself.answer and not itself.error and not _alike(itself, usual):
            opening, values = f"{opening} too, but image 1 itself got “{_short(itself)}”", (said, _short(itself))
            if _verdict(itself) is False and _verdict(usual) is True:
                return [Notice("control_reversed", f"{opening}. If that is wrong, {_DISTRUST}", values)]
            return [Notice("control_reference", f"{opening}, so the answers do depend on the picture.", values)]
    text = f"{opening} too, so the model may say that whatever it is shown. Reword the question or try a larger model."
    return [Notice("control_same", text, (said,))]


def _verdict(row: Row) -> bool | None:
    """Whether the answer opens with a yes or a no."""
    return yes_or_no(re.split(r"\W", row.answer or "")[0])


def _alike(one: Row, other: Row) -> bool:
    return _normalized(one) == _normalized(other) or (_verdict(one) is not None and _verdict(one) == _verdict(other))


def _unrelated_picture() -> Picture:
    """A black and white chequerboard: no object, text or colour that a question could be about."""
    image = Image.new("RGB", (448, 448), "white")
    for square in range(64):
        row, column = divmod(square, 8)
        if (row + column) % 2:
            ImageDraw.Draw(image).rectangle((56 * column, 56 * row, 56 * column + 55, 56 * row + 55), "black")
    return read_picture(image, "control")


def _normalized(row: Row) -> str:
    return (row.answer or "").casefold().strip(" .!。！")


def _short(row: Row) -> str:
    text = " ".join((row.answer or row.error or "").split())
    return text if len(text) <= 80 or row.error else text[:79] + "…"
