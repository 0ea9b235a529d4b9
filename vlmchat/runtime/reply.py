"""What every backend's stream goes through: thinking, stop strings, loop detection, counting and timing."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from vlmchat.backends.base import Request, Usage
from vlmchat.core.events import Delta, Done, FinishReason, TokenLogprob
from vlmchat.core.messages import Message
from vlmchat.core.notices import Notice
from vlmchat.core.plan import Plan
from vlmchat.core.thinking import ThinkingSplitter, split_thinking, unfinished
from vlmchat.runtime.loops import is_looping, is_repeating
from vlmchat.runtime.tools import CallReader
from vlmchat.structured.data import with_data

_LOOP_CHECK_EVERY = 48  # characters
_REPEATING = Notice(
    "repeating", "The reply reached its limit while repeating itself. If the image really repeats, raise the limit."
)


def stream_reply(
    events: Generator[Delta | Usage, None, None], request: Request, notices: Iterable[Notice], calls: CallReader
) -> Generator[Delta | Done, None, None]:
    """Yield deltas whose texts and thinking add up to those of the `Done` that ends the stream."""
    stops, plan = request.sampling.stop, request.plan
    before = plan.prompt.messages[-1] if plan.prompt.continues else Message("assistant", "")
    splitter = ThinkingSplitter(plan.in_thought, before.thinking, before.text)
    usage = Usage(request.plan.prompt_tokens, 0, notices=tuple(notices))
    reason: FinishReason | None = None
    thinking, text, shown, checked = "", "", 0, 0
    token_ids: list[int] = []
    logprobs: list[TokenLogprob] = []
    held: tuple[TokenLogprob, ...] = ()  # tokens with no text yet, which may turn out to open a thought
    pieces, ids_spell_text = 0, True
    started = first = last = time.perf_counter()
    with closing(events):
        for event in events:
            if isinstance(event, Usage):
                usage = _merged(usage, event)
                continue
            last = time.perf_counter()
            first = first if pieces else last
            pieces += len(event.token_ids) or 1
            token_ids += event.token_ids
            was_thinking = splitter.in_thought
            thought, said = splitter.push(event.text)
            said = calls.push(said, event.token_ids)
            held = () if (was_thinking or splitter.in_thought or calls.begun) and not said else held + event.logprobs
            thinking, text = thinking + thought, text + said
            if cuts := [cut for stop in stops if (cut := text.find(stop, shown)) >= 0]:
                held = held if min(cuts) > len(text) - len(said) else ()
                text, reason, ids_spell_text = text[: min(cuts)], "stop", False
                if thought:
                    yield Delta("", thinking=thought)
                break
            safe = len(text) - unfinished(text[shown:], stops)
            yield Delta(text[shown:safe], event.token_ids, thought, held if said else ())
            if said:
                logprobs += held
                held = ()
            shown = safe
            if request.cancel.is_set():
                reason = "cancelled"
                break
            if len(thinking) + len(text) - checked >= _LOOP_CHECK_EVERY:
                checked = len(thinking) + len(text)
                if not (text and request.sampling.constraint) and is_looping(text or thinking, len(plan.images)):
                    reason = "loop"
                    break
    thought, said = splitter.flush()
    thinking, text = thinking + thought, text + said
    if thought or held or shown < len(text):
        yield Delta(text[shown:], thinking=thought, logprobs=held)
    if not (plan.token_ids or thinking or before.text):  # a server's prompt may have opened a thought unseen
        thinking, text = split_thinking(text)
    if not reason and usage.finish_reason == "length" and is_repeating(text):
        reason = "length" if request.sampling.constraint else "loop"
        usage = _merged(usage, Usage(notices=(_REPEATING,)))
    count = usage.completion_tokens or pieces
    done = Done(
        text=text,
        thinking=thinking,
        finish_reason=reason or usage.finish_reason or "cancelled",
        prompt_tokens=usage.prompt_tokens or 0,
        cached_tokens=usage.cached_tokens or 0,
        completion_tokens=count,
        first_token_s=(first if pieces else time.perf_counter()) - started,
        tokens_per_s=(count - 1) / (last - first) if last > first else 0.0,
        token_ids=tuple(token_ids) if ids_spell_text else (),
        notices=usage.notices,
        logprobs=(*logprobs, *held),
        stop_token=usage.stop_token,
        tool_calls=usage.tool_calls or (),
    )
    if calls.begun or done.tool_calls:
        yield calls.finish(done)
        return
    calls.check_not_required(done)
    done = replace(done, notices=(*done.notices, *_thinking_notices(done, request, before)))
    yield with_data(done, request.sampling.constraint)


def as_message(done: Done, vocabulary: str, before: Message | None = None) -> Message:
    """The reply as it goes into the history. `before` is the cut-off reply that it continues."""
    if before is None or not (before.text or before.thinking):
        return Message("assistant", done.text, token_ids=done.token_ids, vocabulary=vocabulary, thinking=done.thinking)
    whole = before.token_ids and before.vocabulary == vocabulary and (done.token_ids or not done.completion_tokens)
    token_ids = before.token_ids + done.token_ids if whole else ()
    text, thinking = before.text + done.text, before.thinking + done.thinking
    return Message("assistant", text, token_ids=token_ids, vocabulary=vocabulary, thinking=thinking)


def _thinking_notices(done: Done, request: Request, before: Message) -> Iterator[Notice]:
    asked, off = request.sampling.thinking, _thinking_is_off(request.plan)
    if done.thinking and not (done.text or before.text):
        if done.finish_reason == "length":
            count = f"{done.completion_tokens:,}"
            text = f"The model spent all {count} tokens on thinking, and gave no answer. Raise the limit"
            if off:
                yield Notice("only_thinking_while_off", f"{text}.", (count,))
            else:
                yield Notice("only_thinking", f"{text}, or turn thinking off.", (count,))
        elif done.finish_reason == "stop":
            text = "The model thought, and then gave no answer."
            if off:
                yield Notice("no_answer_while_off", f"{text} Ask again, or reword the question.")
            else:
                yield Notice("no_answer", f"{text} Ask again with thinking off.")
    if before.text or before.thinking:
        return
    if asked is False and done.thinking:
        yield Notice("thought_anyway", "Thinking was turned off, but this model thought anyway.")
    elif asked and done.text and not done.thinking:
        yield Notice("did_not_think", "Thinking was turned on, but this model gave none.")


def _thinking_is_off(plan: Plan) -> bool:
    """Whether turning it off would change nothing. A plan without token ids leaves the default to a server."""
    if plan.prompt.thinking is None:
        return bool(plan.token_ids) and not plan.in_thought
    return not plan.prompt.thinking


def _merged(old: Usage, new: Usage) -> Usage:
    known = {name: value for name, value in vars(new).items() if value is not None}
    return replace(replace(old, **known), notices=old.notices + new.notices)
