"""Requests on the real engine: caches, seeds, Stop, priorities and failures."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.serving import GPU, PICTURES, PIXELS, priced, relative_error, served
from tests.fixtures.checkpoints import rewrite, tiny_checkpoint
from tests.fixtures.choices import chance_of_answer
from tests.fixtures.turns import texts
from vlmchat import Chat, GenerationError, OutOfMemoryError
from vlmchat.core.sampling import Sampling
from vlmchat.engine.decoding.request import End, EngineRequest, Priority
from vlmchat.runtime.request import PricedRequest


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    with served(tiny_checkpoint("qwen3_vl", tmp_path_factory.mktemp("model"), awq=True).folder) as model:
        model.backend.engine.scheduler()._stop_ids = frozenset()  # replies run to their limit
        yield model


@pytest.fixture
def model(loaded):
    loaded.backend.engine.scheduler().wait_until_idle()
    loaded.backend.clear_caches()
    return loaded


@pytest.fixture
def scheduler(model):
    return model.backend.engine.scheduler()


@pytest.fixture
def passes(scheduler, monkeypatch):
    """How many rows each pass through the decoder had."""
    counts, forward = [], scheduler.runner.path.forward
    monkeypatch.setattr(scheduler.runner.path, "forward", lambda x, *rest: counts.append(len(x)) or forward(x, *rest))
    return counts


def chat(model, **options):
    return Chat(model, **{"detail": 1, "max_tokens": 6} | options)


@pytest.mark.parametrize("fails", [False, True])
def test_a_quick_reply_is_gathered_whole_and_its_end_does_not_wait(model, scheduler, monkeypatch, fails):
    submit, step, woken = scheduler.submit, scheduler.runner.step, []
    reading = threading.Event()

    def watched(request):
        wait = request.ended.wait
        request.ended.wait = lambda _: reading.set() or woken.append(wait(60))
        submit(request)

    def after_the_first_token(rows):
        assert reading.wait(60)
        if fails:
            raise GenerationError("Broken.")
        return step(rows)

    alone = chat(model, temperature=0).ask("Hi")
    model.backend.clear_caches()
    monkeypatch.setattr(scheduler, "submit", watched)
    monkeypatch.setattr(scheduler.runner, "step", after_the_first_token)
    with pytest.raises(GenerationError, match="Broken") if fails else nullcontext():
        assert chat(model, temperature=0).ask("Hi").token_ids == alone.token_ids
    assert woken == [True]


def test_the_meter_equals_what_the_engine_ran(model, passes):
    @given(st.lists(st.tuples(texts, st.lists(st.sampled_from(PICTURES[:2]), max_size=2)), min_size=1, max_size=3))
    def check(turns):
        conversation = chat(model, max_tokens=1)
        for text, images in turns:
            text = text.replace("@", "") + "?"
            budget = conversation.budget(text, images)
            passes.clear()
            done = conversation.ask(text, images)
            assert budget.prompt_tokens == done.prompt_tokens == done.cached_tokens + sum(passes)

    check()


def test_follow_up_retry_edit_and_switching_chats_reuse_the_cache(model):
    one, other = chat(model), chat(model)
    first = one.ask("What is this?", [PICTURES[0]])
    assert first.cached_tokens == 0
    other.ask("And this?", [PICTURES[2]])
    second = one.ask("Why?")
    assert second.cached_tokens >= first.prompt_tokens + first.completion_tokens - 1
    one.undo()
    assert one.ask("Why?").cached_tokens == second.prompt_tokens - 1
    one.undo()
    assert second.cached_tokens < one.ask("Why not?").cached_tokens < second.prompt_tokens


def test_one_owners_prefix_is_never_anothers(model):
    def cached(owner):
        budget = model.budget(replace(priced(model, "My secret.").prompt, owner=owner), 1)
        return list(model.stream(PricedRequest(budget, Sampling(1), PIXELS)))[-1].cached_tokens

    assert [bool(cached(owner)) for owner in ("ann", "bob", "", "ann")] == [False, False, False, True]


def test_features_outlive_a_changed_prefix(model, scheduler, monkeypatch):
    chat(model).ask("Hm?", [PICTURES[0]])
    monkeypatch.setattr(model.backend.engine.tower, "encode", None)
    assert chat(model, system="Be brief.").ask("Hm?", [PICTURES[0]]).completion_tokens == 6


def test_reading_ahead_changes_no_result_and_leaves_only_the_question(model, scheduler):
    budget = priced(model, "What differs?", *PICTURES[2:4])
    cold = model.backend.logits(budget.plan, PIXELS)
    model.backend.clear_caches()
    conversation = chat(model)
    conversation.read_ahead(PICTURES[2:4])
    scheduler.wait_until_idle()
    assert conversation.ask("What differs?", PICTURES[2:4]).cached_tokens == sum(budget.plan.images[1].slots[-1])
    assert relative_error(model.backend.logits(budget.plan, PIXELS), cold) < (1e-2 if GPU else 1e-4)


def finishing_order(scheduler, requests):
    order = []
    for name, request in requests.items():
        request.probe = lambda *_, name=name: order.append(name)
    scheduler.call(lambda: [scheduler.submit(request) for request in requests.values()])
    for request in requests.values():
        assert request.events.get(timeout=60) == End(None)
    return order


def test_chats_go_before_batches_before_reading_ahead_and_short_before_long(model, scheduler):
    def request(text, priority):
        return EngineRequest(priced(model, text).plan, PIXELS, Sampling(1), priority)

    requests = {"ahead": request("a", Priority.IDLE), "batch": request("b", Priority.BACKGROUND)}
    requests |= {"long": request("c" * 1500, Priority.CHAT), "short": request("d", Priority.CHAT)}
    assert finishing_order(scheduler, requests) == ["short", "long", "batch", "ahead"]


def test_each_request_has_its_own_seed_and_sampling(model):
    def ask(seed):
        return chat(model, seed=seed, temperature=1 + seed % 2, top_k=20, max_tokens=8).ask("Go on.").token_ids

    alone = [ask(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == alone
    assert len(set(alone)) == 4


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_stopping_one_reply_frees_the_model_and_spares_another(model, scheduler, passes, how):
    cancel, wild = threading.Event(), Sampling(3500, temperature=2, seed=1)
    stopped = model.stream(PricedRequest(priced(model, "Long.", max_tokens=3500), wild, PIXELS), cancel)
    spared = model.stream(PricedRequest(priced(model, "Short."), replace(wild, max_tokens=20), PIXELS))
    next(stopped), next(spared)
    if how == "cancel":
        cancel.set()
        assert list(stopped)[-1].finish_reason == "cancelled"
    stopped.close()
    assert list(spared)[-1].completion_tokens == 20
    scheduler.wait_until_idle()
    assert len(passes) < 3000


def test_requests_wait_for_memory_and_caches_stay_bounded(model, scheduler, passes, monkeypatch):
    monkeypatch.setattr(scheduler, "limits", replace(scheduler.limits, speculation=False))  # a row is a request
    monkeypatch.setattr(scheduler, "limits", replace(scheduler.limits, pages=3, cached_pages=2))
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda letter: chat(model).ask(letter * 300), "abcd"))
    scheduler.wait_until_idle()
    assert [reply.completion_tokens for reply in replies] == [6] * 4
    assert not {2, 3, 4} & set(passes)  # two pages each, so never two in a step
    assert scheduler.runner.prefixes.pages == 2


@pytest.mark.parametrize("failing_pass", [1, 3])
def test_out_of_memory_gives_a_remedy_and_the_next_request_works(model, scheduler, monkeypatch, failing_pass):
    conversation, forward, count = chat(model), scheduler.runner.path.forward, iter(range(1, 99))

    def starved(*arguments):
        if next(count) == failing_pass:
            torch.empty(2**50, device=scheduler.runner.path.device)
        return forward(*arguments)

    monkeypatch.setattr(scheduler.runner.path, "forward", starved)
    with pytest.raises(OutOfMemoryError, match="Lower the images' detail"):
        conversation.ask("Hm?")
    assert conversation.messages == ()
    assert conversation.ask("Hm?").completion_tokens == 6


def test_an_image_that_cannot_be_read_fails_only_its_own_request(model):
    budget = priced(model, "Hm?", PICTURES[6])
    with pytest.raises(GenerationError, match="KeyError"):
        list(model.stream(PricedRequest(budget, Sampling(2), {}.__getitem__)))
    assert list(model.stream(PricedRequest(budget, Sampling(2), PIXELS)))[-1].completion_tokens == 2


def test_scores_equal_the_probabilities_of_the_spelt_out_choices(model):
    budget, tokenizer = priced(model, "Which?", PICTURES[1]), model.prompter.tokenizer

    @cache
    def after(ids):
        return model.backend.logits(replace(budget.plan, token_ids=budget.plan.token_ids + ids), PIXELS).softmax(0)

    def probabilities(ids):
        return torch.stack([after(tuple(ids[:count])) for count in range(len(ids) + 1)]).double()

    reference = (tokenizer.encode, tokenizer.decode, model.prompter.stop_ids, probabilities)
    expected = [chance_of_answer(choice, *reference) for choice in ("1", "12", "是")]
    assert model.score(PricedRequest(budget, Sampling(), PIXELS), ["1", "12", "是"]) == pytest.approx(
        expected, rel=0.05 if GPU else 1e-3, abs=2e-4 * sum(expected)
    )


def test_logits_that_are_not_finite_are_an_error(tmp_path):
    tiny_checkpoint("smolvlm", tmp_path)
    rewrite(tmp_path, lambda tensors: tensors["model.text_model.norm.weight"].fill_(float("inf")))
    with served(tmp_path) as model, pytest.raises(GenerationError, match="not finite"):
        chat(model).ask("Hm?")


def test_unloading_ends_a_reply_with_a_reason(tmp_path):
    with served(tiny_checkpoint("smolvlm", tmp_path).folder) as model:
        model.backend.engine.scheduler()._stop_ids = frozenset()
        events = chat(model, max_tokens=3500, temperature=2).stream("Go on.")
        next(events)
    with pytest.raises(GenerationError, match="unloaded"):
        list(events)


@pytest.mark.gpu
def test_nothing_compiles_or_is_captured_after_loading(tmp_path, monkeypatch):
    from triton.runtime.jit import JITFunction

    def compiled():
        kernels = [each for each in gc.get_objects() if type(each) is JITFunction]
        return sum(len(caches[0]) for kernel in kernels for caches in kernel.device_caches.values())

    with served(tiny_checkpoint("qwen3_vl", tmp_path, awq=True, num_key_value_heads=1).folder) as model:
        before = compiled()
        monkeypatch.setattr(torch.cuda, "CUDAGraph", None)

        def talk(index):
            conversation = chat(model, temperature=index % 2, top_k=5 * (index % 4), max_tokens=20)
            for text, images in [("a", [PICTURES[index % 8]]), ("b" * 7 * index, []), ("c", [PICTURES[1]])]:
                conversation.ask(text + "?", images)

        with ThreadPoolExecutor(24) as pool:
            list(pool.map(talk, range(24)))
        assert compiled() == before > 0
