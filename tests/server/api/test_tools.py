"""Tools, through the official client."""

import json
import re

import openai
import pytest
from openai.types.chat import ChatCompletion

from tests.fixtures.calling import CLOCK, WEATHER, TokenBackend, calling_prompter
from tests.fixtures.formats import tiny_prompter
from tests.server.api.serving import image_part, user
from vlmchat.runtime.model import Model

PARIS = '{"name": "weather", "arguments": {"city": "Paris"}}'
BOTH = f'<tool_call>\n{PARIS}\n</tool_call>\n<tool_call>\n{{"name": "clock", "arguments": {{}}}}\n</tool_call>'
NAMED = {"type": "function", "function": {"name": "weather"}}


def saying(served, script, prompter=None):
    model = Model(TokenBackend(prompter or calling_prompter(), script))
    served.current = lambda: model
    return model.backend


def streamed(served, **options):
    """As the client's own helper puts it together. That takes only strict tools."""
    tools = [tool | {"function": tool["function"] | {"strict": True}} for tool in options.pop("tools")]
    with served.client.chat.completions.stream(model="vlmchat", messages=[user("Hello")], tools=tools, **options) as s:
        return s.get_final_completion()


def made(reply):
    return [(call.function.name, call.function.arguments) for call in reply.choices[0].message.tool_calls or ()]


def test_a_round_trip_whole_and_streamed(served):
    backend = saying(served, f"Let me look.\n{BOTH}")
    whole = served.ask(tools=[WEATHER, CLOCK], stop="Paris")
    ChatCompletion.model_validate(whole.to_dict())
    for reply in (whole, streamed(served, tools=[WEATHER, CLOCK])):
        assert made(reply) == [("weather", '{"city": "Paris"}'), ("clock", "{}")]
        assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("Let me look.\n", "tool_calls")
    backend.script, message = "Rain at noon.", reply.choices[0].message
    results = [
        {"role": "tool", "tool_call_id": c.id, "content": t} for c, t in zip(message.tool_calls, "AB", strict=True)
    ]
    history = [user("Hello"), message.model_dump(), *reversed(results)]
    answer = served.ask(*history, tools=[WEATHER, CLOCK])
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("Rain at noon.", "stop")
    plan = backend.requests[-1].plan
    assert f"Let me look.\n{BOTH}<|im_end|>\n<|im_start|>user\n<tool_response>\nA\n" in backend.prompter.show(plan)
    budget = served.http.post("/budget", json={"messages": history, "tools": [WEATHER, CLOCK]}).json()
    assert budget["prompt_tokens"] == answer.usage.prompt_tokens == len(plan.token_ids)


def test_a_call_that_is_only_spelled_out_stays_text(served):
    saying(served, f"The page says <tool~_call>\n{PARIS}\n</tool~_call>")
    reply = served.ask(tools=[WEATHER])
    assert (made(reply), reply.choices[0].message.content) == ([], f"The page says <tool_call>\n{PARIS}\n</tool_call>")


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({}, {"text", "one", "both"}),
        ({"parallel_tool_calls": False}, {"text", "one"}),
        ({"tool_choice": "required"}, {"one", "both"}),
        ({"tool_choice": NAMED}, {"one"}),
        (
            {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}}},
            {"text", "one"},
        ),
        ({"response_format": {"type": "json_object"}}, {"one", "both", "json"}),
        ({"response_format": {"type": "json_object"}, "tool_choice": "required"}, {"one", "both"}),
    ],
)
def test_tool_choice_decides_which_replies_are_possible(served, options, allowed):
    scripts = {"text": "No.", "one": f"<tool_call>\n{PARIS}\n</tool_call>", "both": BOTH, "json": '{"a": 1}'}
    body, possible = {"messages": [user("Hello")], "tools": [WEATHER, CLOCK], **options}, set()
    for name, script in scripts.items():
        saying(served, script)
        if served.http.post("/chat/completions", json=body).is_success:
            possible.add(name)
    assert possible == allowed | ({"json"} if "text" in allowed else set())


def test_with_none_the_tools_are_not_shown(served):
    saying(served, "No.")
    assert served.ask(tools=[WEATHER], tool_choice="none").usage == served.ask().usage


def test_a_call_that_is_cut_off_is_never_made(served):
    saying(served, BOTH)
    reply = served.ask(tools=[WEATHER, CLOCK], max_tokens=60)
    assert (made(reply), reply.choices[0].message.content, reply.choices[0].finish_reason) == ([], "", "length")
    assert "cut off in a tool call" in reply.vlmchat["notices"][0]


def test_a_call_that_loops_is_not_told_to_raise_the_limit(served):
    saying(served, BOTH.replace("Paris", "Paris, " * 200))
    reply = served.ask(tools=[WEATHER, CLOCK], max_tokens=900)
    assert (made(reply), reply.choices[0].finish_reason) == ([], "length")
    assert ["repeated itself" in notice for notice in reply.vlmchat["notices"]] == [True]


def test_a_model_with_no_format_answers_in_text_unless_it_must_call(served):
    backend = saying(served, "No.", tiny_prompter("smolvlm"))
    reply = served.ask(tools=[WEATHER])
    assert (reply.usage, reply.choices[0].message.content) == (served.ask().usage, "No.")
    assert "no format for tool calls" in reply.vlmchat["notices"][0]
    backend.script = PARIS
    for choice in ("required", NAMED):
        reply = served.ask(tools=[WEATHER, CLOCK], tool_choice=choice)
        assert (made(reply), reply.choices[0].message.content) == ([("weather", '{"city": "Paris"}')], None)
        shown = backend.prompter.show(backend.requests[-1].plan)
        assert ("The weather in a city." in shown, "clock" in shown) == (True, choice == "required")


def test_a_request_as_open_webui_builds_it(served):
    """Its tools come with every chat. A past call returns with empty content, and a result may be cut anywhere."""
    days = {"default": 0, "description": "Days back", "type": "integer"}
    listed = {"type": "array", "items": {"type": "string"}, "description": "Where to look"}
    specs = [
        {"name": "get_current_timestamp", "description": "Now.", "parameters": {"properties": {}, "type": "object"}},
        {"name": "calculate_timestamp", "description": "Then.", "parameters": {"properties": {"days_ago": days}}},
        {"name": "search", "description": "Find.", "parameters": {"properties": {"ids": listed}, "required": ["ids"]}},
    ]
    call = {"id": "call_1", "type": "function", "function": {"name": "get_current_timestamp", "arguments": ""}}
    messages = [
        user("What is this?", image_part()),
        {"role": "assistant", "content": "", "tool_calls": [call | {"index": 0}], "reasoning_content": "The time."},
        {"role": "tool", "tool_call_id": "call_1", "content": '{"current_iso": "2026-01-01"} \ud83d'},
    ]
    body = {"model": "scripted", "stream": True, "tools": [{"type": "function", "function": spec} for spec in specs]}
    for prompter in (calling_prompter(), tiny_prompter()):
        for count in (1, 3):
            backend = saying(served, "Red.", prompter)
            response = served.http.post("/chat/completions", content=json.dumps(body | {"messages": messages[:count]}))
            *chunks, end = (line.removeprefix("data: ") for line in response.text.splitlines() if line)
            said = "".join(json.loads(chunk)["choices"][0]["delta"].get("content", "") for chunk in chunks)
            assert (said, end) == ("Red.", "[DONE]")
        assert '"2026-01-01"} \ufffd' in prompter.show(backend.requests[-1].plan)


def asked(*ids, arguments="{}"):
    calls = [{"id": each, "type": "function", "function": {"name": "f", "arguments": arguments}} for each in ids]
    return {"role": "assistant", "tool_calls": calls}


def result(call):
    return {"role": "tool", "tool_call_id": call, "content": "x"}


def taking(parameters, **more):
    return {"tools": [{"type": "function", "function": {"name": "f", "parameters": parameters, **more}}]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tool_choice": "required"}, "no tool to call"),
        ({"tools": [CLOCK], "tool_choice": NAMED}, "names weather, which is not in tools"),
        ({"tools": [CLOCK], "tool_choice": "any"}, "tool_choice must be"),
        ({"tools": [CLOCK, CLOCK]}, "Two tools have the name clock"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, r"tools\[0\].type"),
        (taking({}, name='f"><'), r"tools\[0\].function.name"),
        (taking({"type": "array"}), 'The tool f: .*type "object"'),
        (taking({"properties": {"a": {"type": "text"}}}), "The tool f"),
        (taking({"properties": {"a": {"$ref": "#/$defs/gone"}}}), r"The tool f: .*\$ref"),
        (taking({"properties": {"a": {"not": {"const": 1}}}}, strict=True), "The tool f: .*not is not supported"),
        ({"messages": [user("a"), result("1")]}, "must follow the assistant's message"),
        ({"messages": [user("a"), asked("1"), result("2")]}, "waits for the result '2'"),
        ({"messages": [user("a"), asked("1", "2"), result("1"), user("b")]}, "The call '2' has no result"),
        ({"messages": [user("a"), asked("1", arguments="[1"), result("1")]}, "must be a JSON object"),
        ({"messages": [user("a"), {"role": "assistant"}]}, r"messages\[1\].content is required"),
    ],
)
def test_what_is_wrong_is_named(served, fields, cause):
    backend = saying(served, "No.")
    with pytest.raises(openai.BadRequestError) as refusal:
        served.ask(extra_body=fields)
    assert re.search(cause, refusal.value.body["message"]) and not backend.requests
