"""A reply that may call tools: the constraint that it is held to, and taking the calls out of its stream."""

from __future__ import annotations

from dataclasses import replace

from vlmchat.core.constraint import Constraint
from vlmchat.core.errors import GenerationError, InputError
from vlmchat.core.events import Done
from vlmchat.core.messages import Prompt
from vlmchat.core.notices import Notice
from vlmchat.core.sampling import Sampling
from vlmchat.core.tools import Tools
from vlmchat.prompting.prompter import Prompter
from vlmchat.prompting.tools import PLAIN_CALL, CallFormat
from vlmchat.runtime.loops import is_repeating

_CALL_CUT_OFF = Notice("call_cut_off", "The reply was cut off in a tool call, so it makes none. Raise the limit.")
_CALL_LOOPED = Notice(
    "call_looped",
    "A tool call repeated itself up to the limit, so none is made. Give its lists a maxItems, or use a larger model.",
)


def with_tools(prompter: Prompter, prompt: Prompt, sampling: Sampling) -> tuple[Sampling, list[Notice]]:
    """A schema for the answer still applies where the model answers and calls nothing."""
    tools, answer = prompt.tools, sampling.constraint
    if tools is None:
        return sampling, []
    if tools.required and prompt.continues:
        raise InputError("A required tool call is a whole reply, so it cannot continue one. End with a user's message.")
    if prompter.passes_tools:
        return sampling, []
    if (call_format := _format(prompter, tools)) is None:
        text = "This model has no format for tool calls, so it was not shown the tools, and answers in text."
        return sampling, [Notice("no_tool_format", f'{text} With tool_choice "required", any model makes a call.')]
    grammar, notices = call_format.grammar(tools, answer.schema if answer else None)
    constraint = replace(answer, grammar=grammar, calls=True) if answer else Constraint(grammar, calls=True)
    return replace(sampling, constraint=constraint), notices


class CallReader:
    """Keeps the text of calls out of the answer. Only the model's own control token begins one, never its spelling."""

    def __init__(self, prompter: Prompter, tools: Tools | None) -> None:
        self._tools, self._format = tools, _format(prompter, tools)
        self._text = ""
        self.begun = self._format is not None and self._format.opening is None

    def push(self, text: str, token_ids: tuple[int, ...]) -> str:
        """The part of a piece that is not a call."""
        if self.begun:
            self._text += text
            return ""
        if self._format and self._format.opening and self._format.opening[0] in token_ids:
            text, mark, rest = text.partition(self._format.opening[1])
            self._text, self.begun = mark + rest, bool(mark)  # inside a thought, it is not part of `text`
        return text

    def finish(self, done: Done) -> Done:
        """For a reply that began a call. One that was cut off makes none, since the rest may have been the point."""
        if done.finish_reason != "stop":
            notice = _CALL_LOOPED if is_repeating(self._text) else _CALL_CUT_OFF
            return replace(done, tool_calls=(), notices=(*done.notices, notice))
        if self._tools is None or self._format is None:  # a server has read them
            return done
        try:
            return replace(done, tool_calls=self._format.read(self._text, self._tools))
        except (ValueError, RecursionError) as error:
            raise GenerationError(f"The model's tool call cannot be read: {error}. Ask again.") from None

    def check_not_required(self, done: Done) -> None:
        """For a reply that began no call."""
        if self._tools and self._tools.required and done.finish_reason == "stop":
            raise GenerationError("A tool call was required, but the server answered in text. Turn on its tool calls.")


def _format(prompter: Prompter, tools: Tools | None) -> CallFormat | None:
    if tools is None or prompter.passes_tools:
        return None
    return prompter.call_format or (PLAIN_CALL if tools.required else None)
