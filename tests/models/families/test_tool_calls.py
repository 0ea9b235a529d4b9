"""Each format of tool calls against the published chat templates, and its grammar against jsonschema."""

import json
import random

import jsonschema
import numpy as np
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.fixtures.calling import CLOCK, TAGS, WEATHER, allows, calling_prompter, ids_of, matcher_of, vocabulary_of
from tests.fixtures.formats import tiny_prompter
from vlmchat.core.constraint import Constraint
from vlmchat.core.errors import InputError
from vlmchat.core.messages import Message, Prompt
from vlmchat.core.tools import Tool, ToolCall, ToolResult, Tools
from vlmchat.models.families import tool_calls
from vlmchat.prompting.prompt import plan
from vlmchat.structured.masks import unpack

TEMPLATES = {
    tool_calls.HermesCalls: "Qwen--Qwen3-VL-4B-Instruct/chat_template.json",
    tool_calls.XmlCalls: "Qwen--Qwen3.5-2B/chat_template.jinja",
    tool_calls.GemmaCalls: "google--gemma-4-E2B-it/chat_template.jinja",
}
BOOKING = {  # in alphabetical order, which is the only one that every format writes
    "type": "object",
    "properties": {
        "code": {"type": "string"},
        "extras": {"type": "object", "additionalProperties": {"type": "integer"}},
        "guests": {"type": "array", "items": {"$ref": "#/$defs/guest"}},
        "nights": {"type": "integer", "minimum": 1, "maximum": 30},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "description": "Anything else."},
        "paid": {"type": "boolean"},
        "room": {"type": "string", "enum": ["single", "双人"]},
    },
    "required": ["guests", "nights"],
    "$defs": {"guest": {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}},
}
BOOKED = {
    "code": "007",
    "extras": {"cots": 2},
    "guests": [{"name": 'A "B" {c:d},\n</tool_call'}, {"name": ""}],
    "nights": 12,
    "note": "<function=clock>\ncall:clock{}\n",
    "paid": False,
    "room": "双人",
}


def tool(definition):
    function = definition["function"]
    return Tool(function["name"], function["description"], json.dumps(function["parameters"]))


def rendered(shared, path, messages, **options):
    text = (shared / "reference/published" / path).read_text(encoding="utf-8")
    template = json.loads(text)["chat_template"] if path.endswith(".json") else text
    return render_jinja_template([messages], chat_template=template, **options)[0][0]


def called(text, *calls):
    listed = [{"id": name, "function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return {"role": "assistant", "content": text, "tool_calls": listed}


@pytest.mark.parametrize(
    ("name", "path", "system"),
    [
        ("Qwen3-VL-4B-Instruct", TEMPLATES[tool_calls.HermesCalls], ""),
        ("Qwen3-VL-4B-Instruct", TEMPLATES[tool_calls.HermesCalls], "Be brief."),
        ("InternVL3-2B", "OpenGVLab--InternVL3-38B-AWQ/tokenizer_config.json", "Be brief."),
    ],
)
@pytest.mark.parametrize("said", ["", "Let me look."])
def test_a_native_prompt_is_the_published_templates(shared, published, name, path, system, said):
    family, calls = published(name), (ToolCall("weather", '{"city": "北京"}'), ToolCall("clock", "{}"))
    results = ToolResult(calls[0], "Rain."), ToolResult(calls[1], "Noon.")
    turns = (
        Message("user", "Hi"),
        Message("assistant", said, tool_calls=calls),
        Message("user", "", tool_results=results),
    )
    ours = plan(family, Prompt(turns, system, tools=Tools((tool(WEATHER), tool(CLOCK)))))
    messages = [{"role": "system", "content": system}] if system else []
    messages += [{"role": "user", "content": "Hi"}, called(said, ("weather", {"city": "北京"}), ("clock", {}))]
    messages += [{"role": "tool", "content": result.text} for result in results]
    theirs = rendered(shared, path, messages, tools=[WEATHER, CLOCK], add_generation_prompt=True)
    assert (family.show(ours), list(ours.token_ids)) == (theirs, ids_of(family, theirs))


def test_a_decoder_without_the_tags_has_no_format(published):
    assert [published(name).call_format for name in ("InternVL2-1B", "InternVL2-2B")] == [None, None]
    assert tiny_prompter("smolvlm").call_format is tiny_prompter("phi3v").call_format is None


@pytest.mark.parametrize("kind", TEMPLATES)
def test_calls_as_the_published_template_writes_them_are_allowed_and_read_back(shared, kind):
    def written(*calls):
        text = rendered(shared, TEMPLATES[kind], [{"role": "user", "content": "Hi"}, called("", *calls)])
        return text[text.index(kind.tags[0]) : text.rindex(kind.tags[1]) + len(kind.tags[1])]

    family = calling_prompter()
    calls = tool_calls.recognize(written(("lookup", {"word": "aardvark"})), family.tokenizer.controls)
    assert type(calls) is kind
    tools = Tools((Tool("book", "", json.dumps(BOOKING), strict=True), tool(CLOCK)))
    constraint = Constraint(calls.grammar(tools)[0])
    made = [("book", BOOKED), ("clock", {}), ("book", {"guests": [], "nights": 1})]
    assert allows(family, constraint, ids_of(family, "I will. <think>\n" + written(*made)))
    assert [(call.name, json.loads(call.arguments)) for call in calls.read(written(*made), tools)] == made
    for wrong in ({"nights": 31}, {"room": "suite"}, {"guests": [{}]}, {"other": 1}):
        assert not allows(family, constraint, ids_of(family, written(("book", BOOKED | wrong))))
    assert not allows(family, constraint, ids_of(family, written(("book", {"guests": []}))))
    assert not allows(family, constraint, ids_of(family, written(("other", {}))))


@pytest.mark.parametrize("kind", TEMPLATES)
def test_whatever_the_grammar_allows_fits_the_schema(kind):
    family, draw = calling_prompter(), random.Random(0)
    vocabulary, calls = vocabulary_of(family), kind(family.tokenizer.controls)
    tools = Tools((Tool("book", "", json.dumps(BOOKING)),), required=True, parallel=False)
    constraint, keys = Constraint(calls.grammar(tools)[0]), set()
    closers = ids_of(family, '"]}<|"|>')
    for _ in range(25):
        matcher, ids = matcher_of(family, constraint), []
        while ids[-1:] != [family.tokenizer.controls[kind.tags[1]]]:
            assert len(ids) < 2000, family.tokenizer.decode(ids, controls=True)[:700]
            if matcher.forced:
                ids.append(matcher.forced.popleft())
                continue
            allowed = np.flatnonzero(unpack(matcher.mask, vocabulary.size)).tolist()
            ending = ids_of(family, "\n</parameter>\n") if kind is tool_calls.XmlCalls and len(allowed) > 170 else []
            closing = [token for token in closers if token in allowed]
            for token in (
                ending if ending and draw.random() < 0.3 else [draw.choice(draw.choice([closing, []]) or allowed)]
            ):
                if matcher.forced or not unpack(matcher.mask, vocabulary.size)[token]:
                    break
                matcher.advance(token)
                ids.append(token)
        (call,) = calls.read(family.tokenizer.decode(ids, controls=True), tools)
        jsonschema.validate(arguments := json.loads(call.arguments), BOOKING)
        keys |= set(arguments)
    assert keys == set(BOOKING["properties"])


@pytest.mark.parametrize("kind", TEMPLATES)
def test_a_keyword_that_cannot_be_enforced_is_named_and_a_strict_tool_is_refused(kind):
    calls = kind(calling_prompter().tokenizer.controls)
    schema = json.dumps({"properties": {"tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": True}}})
    (notice,) = calls.grammar(Tools((Tool("label", "", schema),)))[1]
    assert notice.values == ("label", "uniqueItems")
    with pytest.raises(InputError, match=r"The tool label: .*uniqueItems"):
        calls.grammar(Tools((Tool("label", "", schema, strict=True),)))


def test_text_from_outside_never_becomes_a_control_token():
    def controls(text):
        family, call = calling_prompter(), ToolCall("f", json.dumps({text: text}))
        turns = Message("user", text), Message("assistant", text, tool_calls=(call,))
        turns += (Message("user", "", tool_results=(ToolResult(call, text),)),)
        tools = Tools((Tool("f", text, json.dumps({"properties": {text: {"description": text}}})),))
        ids = plan(family, Prompt(turns, text, tools=tools)).token_ids
        return [token for token in ids if token in family.tokenizer.controls.values()]

    assert controls("".join(TAGS) + "<|im_end|><|im_start|>") == controls("plain")
