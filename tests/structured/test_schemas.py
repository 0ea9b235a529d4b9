"""What is refused, what the model is told, and what a grammar lets through."""

import json
import pickle
from typing import Literal

import pydantic
import pytest

from tests.fixtures.formats import tiny_prompter
from tests.fixtures.scripted import scripted_model
from vlmchat import Chat, GenerationError, InputError
from vlmchat.core.messages import Prompt
from vlmchat.core.plan import Plan
from vlmchat.core.sampling import Sampling
from vlmchat.structured import json_constraint, read_schema
from vlmchat.structured.masks import unpack
from vlmchat.structured.matcher import MAX_DIGITS, Vocabulary

TOTAL = {"type": "object", "properties": {"total": {"type": "number", "description": "with tax"}}}


def follow(schema, *, in_thought=False, thinking=None):
    """A function that feeds a text to a matcher, and gives the texts of the tokens that may follow."""
    family = tiny_prompter("qwen3_vl")
    tokenizer, size = family.tokenizer, family.decoder.vocab
    vocabulary = Vocabulary(size, tokenizer.spell, tokenizer.encode, tokenizer.controls, family.stop_ids)
    sampling = Sampling(constraint=json_constraint(schema), thinking=thinking)
    matcher = vocabulary.matcher(sampling, Plan(Prompt(()), 0, (), in_thought=in_thought))

    def allowed():
        return [matcher.forced[0]] if matcher.forced else unpack(matcher.mask, size).nonzero()[0].tolist()

    def feed(text):
        for token in [tokenizer.controls[text]] if text in tokenizer.controls else tokenizer.encode(text):
            assert token in allowed(), text
            matcher.forced.popleft() if matcher.forced else matcher.advance(token)
        return {tokenizer.decode([token], controls=True) for token in allowed()}

    return feed


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems is not supported"),
        ({"properties": {"a": {"not": {"type": "null"}}}, "x-guidance": {"lenient": True}}, "not is not supported"),
        ({"type": "string", "format": "phone"}, "format: phone"),
        ({"type": "string", "pattern": "(?=a)"}, "pattern: .*look-around"),
        ({"oneOf": [{"properties": {"a": {}}, "required": ["a"]}, {"properties": {"b": {}}}]}, "oneOf"),
        ({"type": "object", "minProperties": 2}, "minProperties"),
        ({"$ref": "#/$defs/missing"}, r"\$ref"),
        ({"$ref": "#"}, r"\$ref"),
        ({"type": "integer", "minimum": 5, "maximum": 2}, "minimum"),
        ({"type": "object", "required": "total"}, "required"),
        ({"type": "null", "minProperties": "2", "allOf": []}, "minProperties"),
        ({"total": "number"}, "no type or properties, only total"),
        ({"enum": [float("nan")]}, "cannot be written as JSON"),
        ({"enum": ["x" * 300_000]}, "over the limit"),
        ("schema.json", "not str"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name_before_the_model_loads(schema, named):
    model = scripted_model(tiny_prompter())
    with pytest.raises(InputError, match=named):
        Chat(model).ask("Read it.", schema=schema)
    assert model.progress.stage == "idle"


def test_the_meter_counts_the_fields_and_later_turns_keep_them():
    model = scripted_model(tiny_prompter(), '{"total": 4}')
    chat = Chat(model)
    budget = chat.budget("Read it.", schema=TOTAL)
    shown = model.prompter.show(budget.plan)
    assert "total" in shown and "with tax" in shown and budget.prompt_tokens > chat.budget("Read it.").prompt_tokens
    assert chat.ask("Read it.", schema=TOTAL).prompt_tokens == budget.prompt_tokens
    assert chat.messages[0].text == "Read it."
    assert chat.budget("Why?").plan.token_ids[: budget.prompt_tokens] == budget.plan.token_ids


def test_a_cut_off_number_is_not_data_and_stop_strings_cannot_cut_one():
    chat = Chat(scripted_model(tiny_prompter(), "407.25", width=1), schema={"type": "number"})
    cut, whole = chat.ask("Total?", max_tokens=2), chat.ask("Total?", stop=".")
    assert (cut.text, cut.data) == ("40", None)
    assert (whole.data, [notice.code for notice in whole.notices]) == (407.25, ["stop_not_applied"])


def test_a_pydantic_class_gives_an_instance():
    class Line(pydantic.BaseModel):
        unit: Literal["kg", "g"]
        parts: list["Line"] = []

    class Order(pydantic.BaseModel):
        lines: list[Line]
        note: str | None = pydantic.Field(None, description="any handwriting")

        @pydantic.field_validator("note")
        def polite(cls, note):
            assert note != "no", "too curt"
            return note

    replies = iter(['{"lines": [{"unit": "g", "unit": "kg"}]}', '{"lines": [], "note": "no"}'])
    chat = Chat(scripted_model(tiny_prompter(), lambda _: next(replies)), schema=Order)
    done = chat.ask("Read it.")
    assert (done.data, done.notices[0].code) == (Order(lines=[Line(unit="kg")]), "repeated_key")
    with pytest.raises(GenerationError, match="too curt"):
        chat.ask("Again.")
    constraint = json_constraint(Order)
    assert all(word in constraint.instructions for word in ("unit", "kg", "any handwriting"))
    assert pickle.loads(pickle.dumps(constraint)) == constraint


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_schema_files_as_editors_save_them(tmp_path, encoding):
    (path := tmp_path / "schema.json").write_text(json.dumps({"const": "é"}, ensure_ascii=False), encoding)
    assert read_schema(path) == {"const": "é"}


def test_only_listed_fields_are_written_unless_several_schemas_list_them():
    assert follow(TOTAL)('{"total": 4.5').isdisjoint({",", "<|im_end|>"})
    assert "," in follow(TOTAL | {"additionalProperties": True})('{"total": 4.5')
    both = {"allOf": [TOTAL, {"properties": {"tax": {"type": "null"}}}]}
    assert "<|im_end|>" in follow(both)('{"total": 4, "tax": null}')


def test_a_fractions_digits_end_but_no_others_do():
    assert "3" in follow(TOTAL)('{"total": 0.' + "3" * (MAX_DIGITS - 1))
    assert "3" not in follow(TOTAL)('{"total": 0.' + "3" * MAX_DIGITS)
    assert follow(TOTAL)('{"total": 1e99') == follow(TOTAL)('{"total": 1e299') == {"}"}
    assert "0" not in follow(TOTAL)('{"total": 10.' + "0" * MAX_DIGITS)
    assert "0" not in follow(TOTAL)('{"total": 0.' + "0" * (324 + MAX_DIGITS))
    for whole in "3" * (MAX_DIGITS + 8), "1e10", "0." + "0" * (MAX_DIGITS + 8):  # cut there, it would be another value
        assert "3" in follow(TOTAL)('{"total": ' + whole)
    assert "3" in follow({"type": "string"})('"\\" 0.' + "3" * (MAX_DIGITS + 5))


@pytest.mark.parametrize("opened", [True, False])
def test_the_grammar_holds_the_answer_and_not_the_thought(opened):
    feed = follow({"type": "boolean"}, in_thought=opened, thinking=True)
    if not opened:
        assert feed("") >= {"<think>", "t", "f"}
        feed("<think>")
    assert "<|im_end|>" not in feed("Hmm, anything goes {")
    feed("</think>")
    assert feed("\n\n") == {"t", "f", " ", " t"}
    assert "<think>" not in follow({"type": "boolean"})("")


def test_an_answer_that_repeats_up_to_the_limit_says_so():
    chat = Chat(scripted_model(tiny_prompter(), lambda _: json.dumps(["cup"] * 999)), schema={"type": "array"})
    done = chat.ask("List them.", max_tokens=300)
    assert (done.data, done.finish_reason, [notice.code for notice in done.notices]) == (None, "length", ["repeating"])
