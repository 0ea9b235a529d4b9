"""What real clients send beside the question."""

import threading

import openai
import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from tests.server.api.serving import image_part, user
from vlmchat.core.errors import GenerationError
from vlmchat.server.api.completion import Completion
from vlmchat.server.api.schema import ChatRequest

HARMLESS = {
    "metadata": {"run": "7"},
    "modalities": ["text"],
    "prediction": {"type": "content", "content": "A reply."},
    "prompt_cache_key": "invoices",
    "prompt_cache_options": {"mode": "explicit", "ttl": "30m"},
    "prompt_cache_retention": "24h",
    "safety_identifier": "someone",
    "service_tier": "flex",
    "user": "someone",
    "verbosity": "medium",
}
REFUSED = {
    "audio": {"format": "wav", "voice": "ash"},
    "function_call": {"name": "f"},
    "functions": [{"name": "f"}],
    "logit_bias": {"5": 1},
    "moderation": {"model": "omni-moderation-latest"},
    "web_search_options": {},
}


def test_every_field_that_the_official_client_knows_is_applied_harmless_or_refused(served):
    known = {*ChatRequest.model_fields, *HARMLESS, *REFUSED}
    assert set(CompletionCreateParamsStreaming.__annotations__) <= known
    for name, value in REFUSED.items():
        with pytest.raises(openai.BadRequestError) as refusal:
            served.ask(**{name: value})
        assert (refusal.value.param, refusal.value.code) == (name, "unsupported_parameter")


def test_harmless_fields_change_nothing(served):
    served.ask(user("a", image_part(detail="high")), {"role": "assistant", "content": "No."}, user("b"))
    mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    first = user({"type": "text", "text": "a"} | mark, image_part(detail="original") | mark) | {"name": "ann"}
    for said in (
        {"content": "No.", "reasoning_content": "Hm.", "annotations": [{"type": "url_citation"}], "parsed": {}},
        {"content": None, "refusal": "No."},
        {"content": [{"type": "refusal", "refusal": "No."}]},
    ):
        reply = served.ask(first, {"role": "assistant", **said}, user("b"), **HARMLESS)
        assert reply.vlmchat["notices"] == []
    assert len({(request.plan.token_ids, request.sampling) for request in served.backend.requests}) == 1
    assert "keeps no requests" in served.ask(store=True).vlmchat["notices"][0]


def test_a_limit_beyond_the_context_is_a_ceiling_and_costs_no_detail(served):
    message = user(image_part(size=(1600, 1200)), "What is this?")
    usual, reply = served.ask(message), served.ask(message, max_tokens=32768)
    room = 8192 - usual.usage.prompt_tokens
    assert (reply.usage.prompt_tokens, served.backend.requests[1].sampling.max_tokens) == (8192 - room, room)
    assert f"{room:,} tokens, so that is the limit, not 32,768" in reply.vlmchat["notices"][-1]
    assert served.ask(message, max_tokens=room).vlmchat["notices"] == usual.vlmchat["notices"]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_each_of_several_choices_has_its_own_seed(served, concurrency):
    served.backend.concurrency, served.backend.script = concurrency, lambda request: f"Seed {request.sampling.seed}."
    options = {"model": "vlmchat", "messages": [user("Hello")], "n": 3, "seed": 5, "temperature": 1}
    with served.client.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    for reply in (served.ask(**options), streamed):
        assert [(c.index, c.message.content) for c in reply.choices] == [(0, "Seed 5."), (1, "Seed 6."), (2, "Seed 7.")]
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (served.ask().usage.prompt_tokens, 6)
    assert "the choices are alike" in served.ask(n=2).vlmchat["notices"][0]


def test_a_later_choice_may_be_streamed_first(served, monkeypatch):
    sent, chunks = threading.Event(), Completion.chunks
    monkeypatch.setattr(Completion, "chunks", lambda *args: sent.set() or chunks(*args))
    served.backend.concurrency = 4
    served.backend.script = lambda request: "Second." if request.background else sent.wait(30) and "First."
    with served.client.chat.completions.stream(model="vlmchat", messages=[user("Hello")], n=2) as stream:
        assert [choice.message.content for choice in stream.get_final_completion().choices] == ["First.", "Second."]


def test_a_choice_that_fails_fails_the_request(served):
    served.backend.script = lambda request: GenerationError("The device failed.") if request.background else "Fine."
    with pytest.raises(openai.InternalServerError, match="The device failed"):
        served.ask(n=2)


def test_an_effort_that_the_model_cannot_make_gets_a_notice(served):
    assert "reasoning_effort is not applied" in served.ask(reasoning_effort="max").vlmchat["notices"][0]
    assert served.ask(reasoning_effort="none").vlmchat["notices"] == []
