"""How a model writes tool calls, and the plain wording for a model that has no way of its own."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from dataclasses import replace

from vlmchat.core.errors import InputError
from vlmchat.core.messages import Message, Prompt
from vlmchat.core.notices import Notice
from vlmchat.core.tools import Tool, ToolCall, Tools
from vlmchat.prompting.grammar import Arguments, Grammar, either, enforceable, literal
from vlmchat.structured import json_rule
from vlmchat.structured.instructions import describe

_JSON_CALL = re.compile(r'\{"name": "([^"]+)", "arguments": ')


class CallFormat(ABC):
    """Holds a reply to the syntax of calls, and reads the calls that it then wrote."""

    opening: tuple[int, str] | None = None  # the token that begins a call, and its text; None if calls have no mark
    between = "\n"  # two calls

    @abstractmethod
    def rule(self, name: str, arguments: Arguments) -> str:
        """One call of a tool, in the grammar."""

    @abstractmethod
    def read(self, text: str, tools: Tools) -> tuple[ToolCall, ...]:
        """The calls in a text that the grammar allowed to end."""

    def grammar(self, tools: Tools, answer: str | None = None) -> tuple[str, list[Notice]]:
        """Unless a call is required, the reply may instead be text, or JSON that fits the schema `answer`."""
        grammar, rules, notices = Grammar(), [], []
        for tool in tools.offered:
            try:
                rules.append(self.rule(tool.name, arguments := Arguments(grammar, tool)))
                keywords = ", ".join(sorted(arguments.unenforced))
                if keywords and tool.strict:
                    raise InputError(f"This model's format of calls cannot enforce {keywords}. Remove that, or strict.")
            except InputError as error:
                raise InputError(f"The tool {tool.name}: {error}") from None
            if keywords:
                text = f"In the arguments of {tool.name}, {keywords} cannot be enforced. Check that yourself."
                notices.append(Notice("not_enforced", text, (tool.name, keywords)))
        calls = call = grammar.rule(either(rules))
        if self.opening is None:  # one call only: a model that was not trained on them would repeat it for ever
            return grammar.text(f'" "? {call}'), notices
        if tools.parallel:
            calls = f"{call} ({literal(self.between)} {call})* {literal(self.between)}?"
        if tools.required:
            return grammar.text(calls), notices
        if answer:
            return grammar.text(f"{grammar.rule(json_rule(json.loads(answer)))} | {calls}"), notices
        return grammar.text(f"<[^{self.opening[0]}]>* ({calls})?"), notices


class JsonCall(CallFormat):
    """`{"name": ..., "arguments": ...}`. Any model can be held to it."""

    def rule(self, name: str, arguments: Arguments) -> str:
        return f'{literal(self.head(name))} {arguments.as_json()} "}}"'

    def read(self, text: str, tools: Tools) -> tuple[ToolCall, ...]:
        calls, end = [], 0
        while head := _JSON_CALL.search(text, end):
            _, end = json.JSONDecoder().raw_decode(text, head.end())
            calls.append(ToolCall(head[1], text[head.end() : end]))
        return tuple(calls)

    def head(self, name: str) -> str:
        return f'{{"name": "{name}", "arguments": '

    def write(self, call: ToolCall) -> str:
        return f"{self.head(call.name)}{call.arguments}}}"


PLAIN_CALL = JsonCall()


def without_tools(prompt: Prompt) -> Prompt:
    """The conversation in ordinary turns. The tools are described only if one must be called."""
    messages, question = [], ""
    for message in prompt.messages:
        question = message.text if message.role == "user" and message.text else question
        messages.append(_as_text(message, question))
    if prompt.tools and prompt.tools.required:
        listed = map(_described, prompt.tools.offered)
        # If they come after the question, a small model copies their placeholders as its arguments.
        messages[-1] = replace(messages[-1], text="\n".join([*listed, messages[-1].text]).rstrip("\n"))
    return replace(prompt, messages=tuple(messages), tools=None)


def _described(tool: Tool) -> str:
    call = describe(enforceable(tool)[0], f"Call it in JSON: {PLAIN_CALL.head(tool.name)}", "}")
    return f"Function {tool.name}: {tool.description}\n{call}"


def _as_text(message: Message, question: str) -> Message:
    """Shown a call as JSON, or a result without the question, a small model says it again instead of answering."""
    if not (message.tool_calls or message.tool_results):
        return message
    results = [f"{result.call.name} returned: {result.text}" for result in message.tool_results]
    calls = [f"I looked it up with {call.name} ({call.arguments.strip()[1:-1]})." for call in message.tool_calls]
    again = f"With that, answer: {question}" if results and question else ""
    lines = [*results, message.text or again, *calls]
    return replace(message, text="\n".join(filter(None, lines)), tool_calls=(), tool_results=())
