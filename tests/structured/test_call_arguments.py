"""The rules that go beyond a grammar hold in a tool call's arguments as in an answer, but never in text."""

import json
import re
from types import SimpleNamespace

import pytest

from tests.fixtures.calling import TAGS
from vlmchat.core.messages import Message, Prompt
from vlmchat.core.plan import Plan
from vlmchat.core.sampling import Sampling
from vlmchat.core.tools import Tool, Tools
from vlmchat.models.families.tool_calls import GemmaCalls, HermesCalls, XmlCalls
from vlmchat.runtime.tools import with_tools
from vlmchat.structured import json_constraint
from vlmchat.structured.masks import unpack
from vlmchat.structured.matcher import MAX_DIGITS, Vocabulary

TOKENS = [*(bytes([byte]) for byte in range(256)), b'["', b"[]", b"[<", *map(str.encode, (*TAGS, "<end>"))]
CONTROLS = {tag: TOKENS.index(tag.encode()) for tag in (*TAGS, "<end>")}
DIGITS = "3" * MAX_DIGITS
BEFORE_A_VALUE = {  # each after a text with a lone quote, where the format allows that
    None: '{"name": "f", "arguments": {"a": "\\"", "b": ',
    HermesCalls: 'A 5" disk.<tool_call>\n{"name": "f", "arguments": {"a": "\\"", "b": ',
    XmlCalls: '<tool_call>\n<function=f>\n<parameter=a>\n5"\n</parameter>\n<parameter=b>\n',
    GemmaCalls: '<|tool_call>call:f{a:<|"|>5<|"|>,b:',
}


def offered(kind, value, text, answer=None):
    vocabulary = Vocabulary(
        len(TOKENS), TOKENS.__getitem__, lambda text: list(text.encode()), CONTROLS, [CONTROLS["<end>"]]
    )
    schema = {"type": "object", "properties": {"a": {"type": "string"}, "b": value}, "required": ["a", "b"]}
    prompt = Prompt((), tools=Tools((Tool("f", "", json.dumps(schema)),), required=kind is None))
    prompter = SimpleNamespace(passes_tools=False, call_format=kind and kind(CONTROLS))
    matcher = vocabulary.matcher(with_tools(prompter, prompt, Sampling(constraint=answer))[0], Plan(prompt, 0, ()))
    for piece in re.findall("|".join([*map(re.escape, TAGS), "(?s:.)"]), text):
        token = TOKENS.index(piece.encode())
        if matcher.forced:
            assert matcher.forced.popleft() == token
        else:
            assert unpack(matcher.mask, len(TOKENS))[token]
            matcher.advance(token)
    return {TOKENS[token] for token in list(matcher.forced)[:1] or unpack(matcher.mask, len(TOKENS)).nonzero()[0]}


@pytest.mark.parametrize("kind", BEFORE_A_VALUE)
def test_a_list_of_strings_opens_as_the_model_has_learnt_to(kind):
    expected = {b"[", b"[]"} if kind is GemmaCalls else {b'["', b"[]"}  # there a control token follows the bracket
    assert offered(kind, {"type": "array", "items": {"type": "string"}}, BEFORE_A_VALUE[kind]) == expected


@pytest.mark.parametrize("kind", BEFORE_A_VALUE)
def test_a_fractions_digits_end(kind):
    assert b"3" in offered(kind, {"type": "number"}, BEFORE_A_VALUE[kind] + "0." + DIGITS[1:])
    assert b"3" not in offered(kind, {"type": "number"}, BEFORE_A_VALUE[kind] + "0." + DIGITS)


@pytest.mark.parametrize(
    ("kind", "value", "text", "answer"),
    [
        (HermesCalls, {}, "It is ", None),
        (HermesCalls, {"type": "string", "pattern": "^[0-9. ]+$"}, BEFORE_A_VALUE[HermesCalls] + '"1 ', None),
        (XmlCalls, {"type": "string"}, BEFORE_A_VALUE[XmlCalls], None),
        (XmlCalls, {"type": "string"}, BEFORE_A_VALUE[XmlCalls], json_constraint()),
        (GemmaCalls, {"type": "string"}, BEFORE_A_VALUE[GemmaCalls] + '<|"|>', None),
    ],
)
def test_digits_in_text_do_not_end(kind, value, text, answer):
    assert b"3" in offered(kind, value, text + "0." + DIGITS + "3", answer)


@pytest.mark.weights
def test_a_real_model_passes_the_users_words_and_not_the_placeholders(smolvlm_500m):
    schema = {"type": "object", "properties": {"tags": {"type": "array", "items": {"type": "string"}}}}
    tools = Tools((Tool("save_tags", "Save tags.", json.dumps(schema | {"required": ["tags"]})),), required=True)
    prompt = Prompt((Message("user", "Save the tags red, green, blue."),), tools=tools)
    [call] = smolvlm_500m.answer(smolvlm_500m.price.conversation(prompt, Sampling(60), {}.get)).tool_calls
    assert json.loads(call.arguments) == {"tags": ["red", "green", "blue"]}


def test_a_bare_word_may_begin_with_a_bracket():
    assert b"[" in offered(XmlCalls, {"enum": ["[none]", "[]", "low"]}, BEFORE_A_VALUE[XmlCalls])
