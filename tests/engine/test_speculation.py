"""Drafts change how many passes a reply takes, and nothing else."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from scipy.stats import chisquare

from tests.engine.serving import GPU, PIXELS, served
from tests.engine.test_constraints import HOT, ROUNDING, SCHEMA, priced
from tests.fixtures.checkpoints import KINDS, tiny_checkpoint
from vlmchat.core.messages import Prompt
from vlmchat.core.sampling import Sampling
from vlmchat.engine.decoding.drafting import Costs
from vlmchat.engine.decoding.request import End, EngineRequest, Priority
from vlmchat.engine.decoding.runner import Runner, SampledTokens
from vlmchat.engine.decoding.running import Running
from vlmchat.prompting.prompt import user_turn
from vlmchat.structured import json_constraint


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with served(tiny_checkpoint("smolvlm", tmp_path_factory.mktemp("model")).folder) as model:
        model.backend.engine.scheduler()._stop_ids = frozenset()  # replies run to their limit
        model.backend.engine.scheduler().runner.path.costs = Costs(0.2)  # a GPU's would have it draft less
        yield model


@pytest.fixture
def steps(monkeypatch):
    """The rows of each decode step."""
    steps, step = [], Runner.step
    monkeypatch.setattr(Runner, "step", lambda self, rows: steps.append(rows) or step(self, rows))
    return steps


def drafting(monkeypatch, reply):
    """Draft from this reply, whatever the text suggests. An empty one turns drafts off."""

    def draft(running, most, streams, after=()):
        return list(reply[running.draws + len(list(after)) :][: max(most, 0)])

    monkeypatch.setattr(Running, "draft", draft)


def without_rounding(monkeypatch, model):
    """Logits by position. On a GPU a pass's shape changes their last bits, which turns a hot draw within ten tokens."""
    path = model.backend.engine.scheduler().runner.path
    table = torch.randn(1024, path.decoder.spec.vocab, generator=torch.Generator().manual_seed(0)).to(path.device)
    forward = path._forward

    def by_position(hidden, spans, *others):
        return table[[span.end for span in spans]], forward(hidden, spans, *others)[1]

    monkeypatch.setattr(path, "_forward", by_position)


def partly_wrong(reply):
    return [token ^ 1 if index in (3, 4, 13) else token for index, token in enumerate(reply)]


def assert_same(one, other):
    assert (one.token_ids, one.finish_reason) == (other.token_ids, other.finish_reason)
    assert [t.logprob for t in one.logprobs] == pytest.approx([t.logprob for t in other.logprobs], abs=ROUNDING)


def extended(plan, tokens):
    return replace(plan, token_ids=(*plan.token_ids, *tokens), prompt_tokens=plan.prompt_tokens + len(tokens))


def tokens_of(model, texts, sampling, owner="", priority=Priority.CHAT):
    """The replies to requests that reach the worker together."""
    scheduler = model.backend.engine.scheduler()
    plans = [model.budget(Prompt((user_turn((), text, []),), owner=owner), sampling.max_tokens).plan for text in texts]
    requests = [EngineRequest(plan, PIXELS, sampling, priority) for plan in plans]
    scheduler.call(lambda: [scheduler.submit(request) for request in requests])
    replies = [[request.events.get(timeout=120).token for _ in range(sampling.max_tokens)] for request in requests]
    assert all(request.events.get(timeout=120) == End("length") for request in requests)
    return replies


@pytest.mark.parametrize("kind", KINDS)
def test_a_greedy_reply_and_what_it_leaves_cached_are_the_same_on_every_family(tmp_path, monkeypatch, steps, kind):
    oracle = tiny_checkpoint(kind, tmp_path, awq=True)
    with served(oracle.folder) as model:
        model.backend.engine.scheduler()._stop_ids = frozenset()
        request = priced(model, max_tokens=20, temperature=0, repetition_penalty=1)
        drafting(monkeypatch, [])
        plain = model.answer(request)
        model.backend.clear_caches()
        steps.clear()
        drafting(monkeypatch, partly_wrong(plain.token_ids))
        assert_same(model.answer(request), plain)
        assert len(steps) <= 10
        plan, more = request.budget.plan, (*plain.token_ids, 70)
        ours = model.backend.logits(extended(plan, more), PIXELS)
    expected = oracle.logits(plan, PIXELS, more)[-1].float()
    torch.testing.assert_close(ours.log_softmax(0), expected.log_softmax(0), atol=3 * ROUNDING, rtol=0)


@pytest.mark.parametrize("in_flight", [False, True], ids=["host-in-step", "host-ahead"])
@pytest.mark.parametrize("options", [HOT, HOT | {"constraint": json_constraint(SCHEMA)}], ids=["free", "schema"])
def test_a_seed_gives_the_same_reply_with_penalties_and_schemas(tmp_path, monkeypatch, steps, options, in_flight):
    if in_flight:
        monkeypatch.setattr(SampledTokens, "pending", True)
    with served(tiny_checkpoint("qwen3_5", tmp_path).folder) as model:
        request = priced(model, **options)
        if GPU:
            without_rounding(monkeypatch, model)
        drafting(monkeypatch, [])
        plain, plain_steps = model.answer(request), len(steps)
        steps.clear()
        drafting(monkeypatch, partly_wrong(plain.token_ids))
        assert_same(model.answer(request), plain)
    assert len(steps) < plain_steps and any(row.drafted for rows in steps for row in rows)


@pytest.mark.parametrize("penalty", [1, 1.5])
def test_draws_made_ahead_under_a_schema_are_waited_for_once_and_change_nothing(tmp_path, monkeypatch, steps, penalty):
    monkeypatch.setattr(SampledTokens, "pending", True)
    samples, sample = [], Runner.sample
    monkeypatch.setattr(Runner, "sample", lambda *args: samples.append(1) or sample(*args))
    with served(tiny_checkpoint("smolvlm", tmp_path).folder) as model:
        without_rounding(monkeypatch, model)
        options = {"repetition_penalty": penalty, "presence_penalty": 0, "frequency_penalty": 2 * (penalty - 1)}
        for seed in range(4):
            request = priced(model, **HOT | options | {"seed": seed}, constraint=json_constraint(SCHEMA))
            drafting(monkeypatch, [])
            plain = model.answer(request)
            for draft in plain.token_ids, partly_wrong(plain.token_ids), [*model.backend.stop_ids] * 99:
                drafting(monkeypatch, draft)
                steps.clear()
                samples.clear()
                assert_same(model.answer(request), plain)
                assert len(samples) <= 1 + 2 * len(steps)


def test_sampling_keeps_the_models_distribution_when_the_likeliest_reply_is_drafted(model, monkeypatch):
    """The third token of a reply is drawn from a drafted row, if the second is the drafted one."""
    sampling, count = Sampling(3, temperature=1, top_k=2, top_p=1, repetition_penalty=1), 240
    plan = model.budget(Prompt((user_turn((), "Hi", []),)), 3).plan
    chances = {(): 1.0}
    for _ in range(3):
        for start in list(chances):
            chance, top = chances.pop(start), model.backend.logits(extended(plan, start), PIXELS).double().topk(2)
            for token, share in zip(top.indices.tolist(), top.values.softmax(0).tolist(), strict=True):
                chances[*start, token] = chance * share
    drafting(monkeypatch, max(chances, key=chances.get))
    seen = Counter(tuple(tokens_of(model, ["Hi"], replace(sampling, seed=seed))[0]) for seed in range(count))
    assert set(seen) <= set(chances) and len(seen) >= 6
    assert chisquare([seen[reply] for reply in chances], [count * chance for chance in chances.values()]).pvalue > 0.01


def test_a_reply_may_stop_at_a_token_in_flight_after_which_there_is_a_draft(tmp_path, monkeypatch, steps):
    monkeypatch.setattr(SampledTokens, "pending", True)
    oracle, last = tiny_checkpoint("qwen3_5", tmp_path), 3
    with served(oracle.folder) as model:
        scheduler, request = model.backend.engine.scheduler(), priced(model, **HOT, max_tokens=12)
        scheduler._stop_ids = frozenset()
        drafting(monkeypatch, [])
        reply = model.answer(request).token_ids
        scheduler._stop_ids = frozenset([reply[last]])
        monkeypatch.setattr(Running, "draft", lambda running, *_: [70, 71] * (running.draws == last + 1))
        model.backend.clear_caches()
        assert model.answer(request).token_ids == reply[:last]
        assert [row.drafted for row in steps[-1]] == [False, True, True]
        plan, more = request.budget.plan, (*reply[: last + 1], 72)
        ours = model.backend.logits(extended(plan, more), PIXELS)
    expected = oracle.logits(plan, PIXELS, more)[-1].float()
    torch.testing.assert_close(ours.log_softmax(0), expected.log_softmax(0), atol=3 * ROUNDING, rtol=0)


def test_a_batch_row_drafts_from_its_owners_earlier_rows_only(model, steps):
    def passes(owner, priority=Priority.BACKGROUND):
        steps.clear()
        tokens_of(model, ["Caption this."], Sampling(40, **HOT), owner, priority)
        return len(steps)

    first = passes("one")
    assert passes("one") < first / 2
    assert passes("other") == first == passes("one", Priority.CHAT)


def test_replies_that_share_a_pass_keep_their_tokens_and_a_full_batch_has_no_drafts(model, steps):
    sampling, texts = Sampling(40, **HOT), [f"Row {index}" for index in range(5)]
    alone = [tokens_of(model, [text], sampling, "shared", Priority.BACKGROUND)[0] for text in texts]
    for size, drafts in (2, True), (5, False):
        steps.clear()
        assert tokens_of(model, texts[:size], sampling, "shared", Priority.BACKGROUND) == alone[:size] or GPU
        shared = [rows for rows in steps if len({row.slot for row in rows}) == size]
        assert shared and any(row.drafted for rows in shared for row in rows) == drafts


def test_drafts_can_be_turned_off(tmp_path, steps):
    with served(tiny_checkpoint("smolvlm", tmp_path).folder, speculation="off") as model:
        model.backend.engine.scheduler()._stop_ids = frozenset()
        for _ in range(2):
            tokens_of(model, ["Caption this."], Sampling(20, **HOT), "one", Priority.BACKGROUND)
    assert {len(rows) for rows in steps} == {1}
