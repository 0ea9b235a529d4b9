"""A reply in OpenAI's shapes, whole or in chunks."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from typing import Any

from vlmchat.core.events import Delta, Done, TokenLogprob
from vlmchat.core.tools import ToolCall
from vlmchat.server.api.schema import ChatRequest

Json = dict[str, Any]

_IMPOSSIBLE = -9999.0  # as OpenAI writes a log-probability of minus infinity, which JSON lacks


class Completion:
    """Takes the events of a request's choices, in any order between choices."""

    def __init__(self, model: str, asked: ChatRequest) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._asked = asked
        self._begun = 0  # choices whose first chunk has been sent
        self._done: dict[int, Done] = {}

    def add(self, index: int, event: Delta | Done) -> None:
        if isinstance(event, Done):
            self._done[index] = event

    def whole(self) -> Json:
        replies = [done for _, done in sorted(self._done.items())]
        choices = [
            _choice(index, done, message=_message(done), **self._logprobs(done)) for index, done in enumerate(replies)
        ]
        if len(replies) > 1:
            choices = [choice | self._extension(done) for choice, done in zip(choices, replies, strict=True)]
        body = {"object": "chat.completion", "choices": choices, "usage": self._usage()}
        return self._head | body | self._extension(*replies)

    def chunks(self, index: int, event: Delta | Done) -> Iterator[Json]:
        """Add an event, and give the chunks that tell of it. A tool call comes whole, once it is known to be."""
        while self._begun <= index:  # in order, because OpenAI's client finds a choice by its place in a list
            yield self._chunk(_choice(self._begun, None, delta={"role": "assistant", "content": ""}))
            self._begun += 1
        self.add(index, event)
        if isinstance(event, Delta):
            if event.thinking:
                yield self._chunk(_choice(index, None, delta={"reasoning_content": event.thinking}))
            if event.text or (event.logprobs and self._asked.logprobs):
                yield self._chunk(_choice(index, None, delta={"content": event.text}, **self._logprobs(event)))
            return
        for place, call in enumerate(event.tool_calls):
            yield self._chunk(_choice(index, None, delta={"tool_calls": [{"index": place} | _call(call)]}))
        yield self._chunk(_choice(index, event, delta={})) | self._extension(event)
        if len(self._done) == self._asked.n and self._asked.stream_options.include_usage:
            yield self._chunk() | {"usage": self._usage()}

    def _logprobs(self, event: Delta | Done) -> Json:
        if not self._asked.logprobs:
            return {}
        return {"logprobs": {"content": list(map(self._entry, event.logprobs)), "refusal": None}}

    def _entry(self, token: TokenLogprob) -> Json:
        return _token(token) | {"top_logprobs": list(map(_token, token.top[: self._asked.top_logprobs]))}

    def _extension(self, first: Done, *others: Done) -> Json:
        """What OpenAI's shapes have no place for: of the first choice, but with the notices of all."""
        notices = [notice.text for done in (first, *others) for notice in done.notices]
        if self._asked.logprobs and first.text and not first.logprobs:
            notices.append("logprobs is not applied: the server behind this one gives none.")
        facts: Json = {"finish_reason": first.finish_reason, "notices": list(dict.fromkeys(notices))}
        if first.confidence:
            facts["confidence"] = first.confidence
        if self._asked.logprobs and first.stop_token:
            facts["stop_token"] = self._entry(first.stop_token)
        return {"vlmchat": facts}

    def _chunk(self, *choices: Json) -> Json:
        return self._head | {"object": "chat.completion.chunk", "choices": list(choices)}

    def _usage(self) -> Json:
        """The prompt counts once, however many choices there are."""
        prompt, completion = self._done[0].prompt_tokens, sum(done.completion_tokens for done in self._done.values())
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": self._done[0].cached_tokens},
        }


def _message(done: Done) -> Json:
    message: Json = {"role": "assistant", "content": done.text, "refusal": None}
    if done.thinking:
        message["reasoning_content"] = done.thinking
    if done.tool_calls:
        message |= {"content": done.text or None, "tool_calls": list(map(_call, done.tool_calls))}
    return message


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id or f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}


def _token(token: TokenLogprob) -> Json:
    """A control token has a name, but no bytes."""
    return {"token": token.text, "logprob": max(token.logprob, _IMPOSSIBLE), "bytes": list(token.utf8) or None}


def _choice(index: int, done: Done | None, **content: Any) -> Json:
    """OpenAI has no word for a loop. "length" tells its clients that the reply was cut off."""
    reason = done and ("tool_calls" if done.tool_calls else "stop" if done.finish_reason == "stop" else "length")
    return {"index": index, "logprobs": None, **content, "finish_reason": reason}
