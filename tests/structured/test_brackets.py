"""A lone bracket is offered only where the model could go on from it as it has learnt to."""

import pytest
from PIL import Image
from skimage import data

from vlmchat import Chat
from vlmchat.core.messages import Prompt
from vlmchat.core.plan import Plan
from vlmchat.core.sampling import Sampling
from vlmchat.structured import json_constraint
from vlmchat.structured.masks import unpack
from vlmchat.structured.matcher import Vocabulary

JOINED = [b'["', b"[]", b"[{", b'[{"', b'{"']
TOKENS = [*(bytes([byte]) for byte in range(256)), *JOINED, b""]


def offered(schema, text=b""):
    vocabulary = Vocabulary(len(TOKENS), TOKENS.__getitem__, lambda text: list(text.encode()), {"<end>": 261}, [261])
    matcher = vocabulary.matcher(Sampling(constraint=json_constraint(schema)), Plan(Prompt(()), 0, ()))
    for byte in text:
        matcher.forced.popleft() if matcher.forced else matcher.advance(byte)
    return {TOKENS[token] for token in unpack(matcher.mask, len(TOKENS)).nonzero()[0]} - {b" "}


def array_of(items):
    return {"type": "array", "items": items}


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (array_of({"type": "string"}), {b'["', b"[]"}),
        (array_of({"type": "object", "required": ["a"]}), {b'[{"', b"[]"}),
        (array_of({"type": "integer", "minimum": 7, "maximum": 8}), {b"[", b"[]"}),
        (array_of({"type": ["string", "null"]}), {b"[", b'["', b"[]"}),
        ({"type": "object", "required": ["a"]}, {b'{"'}),
        ({"type": "object"}, {b"{", b'{"'}),  # or it could not be empty
    ],
)
def test_a_bracket_that_a_longer_token_always_replaces_is_not_offered(schema, expected):
    assert offered(schema) == expected


def test_a_bracket_in_a_string_is_text():
    assert b"[" in offered({"type": "string", "pattern": r"^(a|\[b)$"}, b'"')


@pytest.mark.weights
def test_a_real_model_fills_a_list_of_strings(smolvlm_500m):
    schema = {"type": "object", "properties": {"items": array_of({"type": "string"}) | {"maxItems": 2}}}
    done = Chat(smolvlm_500m).ask("List the objects.", Image.fromarray(data.coffee()), schema=schema, max_tokens=40)
    assert any("cup" in item or "coffee" in item for item in done.data["items"]), done.text
