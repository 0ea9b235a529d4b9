"""Drafts from Qwen3.5's MTP head, on the GPU's tuned path if there is one.

There a pass's shape changes its rounding, which can turn a random model's near ties. So the predictable model is
the one whose replies must be the same everywhere.
"""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from tests.engine.serving import GPU, PICTURES, PIXELS, relative_error, served
from tests.engine.test_constraints import HOT, priced
from tests.engine.test_speculation import assert_same, extended, partly_wrong, tokens_of
from tests.fixtures.checkpoints import rewrite, tiny_checkpoint
from tests.fixtures.mtp import MtpOracle, make_predictable
from vlmchat.core.messages import Message, Prompt
from vlmchat.core.sampling import Sampling
from vlmchat.engine import engine
from vlmchat.engine.decoding import running
from vlmchat.engine.decoding.drafting import Costs, worth_asking
from vlmchat.engine.decoding.request import End, EngineRequest, Priority
from vlmchat.engine.decoding.runner import ChunkSize, Runner, SampledTokens
from vlmchat.models import hardware, memory
from vlmchat.prompting.prompt import user_turn
from vlmchat.structured import json_constraint

CLOSE = 0.02 if GPU else 1e-4
COSTS = Costs(0.2)  # a GPU is through a tiny model too soon for drafts to pay
GREEDY = {"temperature": 0, "repetition_penalty": 1}
WARM = {"temperature": 1, "top_k": 30, "repetition_penalty": 1.1, "frequency_penalty": 0.3, "seed": 3}
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def endless(model):
    scheduler = model.backend.engine.scheduler()
    scheduler._stop_ids = frozenset()
    return scheduler


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    return MtpOracle(tiny_checkpoint("qwen3_5", tmp_path_factory.mktemp("random")))


@pytest.fixture(scope="module")
def model(head):
    """Its head is random, so nearly always wrong."""
    with served(head.oracle.folder) as model:
        assert type(endless(model).runner.mtp.path).__name__ == ("TunedPath" if GPU else "PlainPath")
        endless(model).runner.path.costs = COSTS
        yield model


@pytest.fixture(scope="module")
def predictable(tmp_path_factory):
    folder = MtpOracle(tiny_checkpoint("qwen3_5", tmp_path_factory.mktemp("predictable"))).oracle.folder
    make_predictable(folder)
    with served(folder) as model:
        model.backend.engine.scheduler().runner.path.costs = COSTS
        yield model


def without_drafts(model, ask):
    scheduler = model.backend.engine.scheduler()
    limits, scheduler.limits = scheduler.limits, replace(scheduler.limits, speculation=False)
    try:
        return ask()
    finally:
        scheduler.wait_until_idle()
        scheduler.limits = limits
        model.backend.clear_caches()


def submit(model, plans, count):
    scheduler = endless(model)
    requests = [EngineRequest(plan, PIXELS, Sampling(count, **GREEDY), Priority.CHAT) for plan in plans]
    scheduler.call(lambda: [scheduler.submit(request) for request in requests])
    replies = [[request.events.get(timeout=120).token for _ in range(count)] for request in requests]
    assert all(request.events.get(timeout=120) == End("length") for request in requests)
    return replies, [request.cached_tokens for request in requests]


def watch(monkeypatch, model, replies=None):
    """Note the head's passes and drafts. With `replies`, by prompt length, it is asked at every step and they are
    checked in place of its drafts, so that some are right.
    """
    mtp, seen = model.backend.engine.scheduler().runner.mtp, SimpleNamespace(logits=[], drafts=[])
    forward, draft = mtp.path._forward, mtp.draft

    def noting_forward(*arguments):
        logits, states = forward(*arguments)
        seen.logits.append(logits)
        return logits, states

    def noting_draft(sequences, count):
        tokens = draft(sequences, count)
        seen.drafts.append(([(len(each.prompt), each.length) for each in sequences], tokens, seen.logits[-count:]))
        if replies is None:
            return tokens
        coming = [replies[len(each.prompt)][len(each.generated) :] + [0] * count for each in sequences]
        return mtp.path.upload([each[:count] for each in coming])

    monkeypatch.setattr(mtp.path, "_forward", noting_forward)
    monkeypatch.setattr(mtp, "draft", noting_draft)
    if replies is not None:
        monkeypatch.setattr(running, "worth_asking", lambda rates, most, *_: (len(rates), min(most, 3)))
        monkeypatch.setattr(running.Running, "draft", lambda *_: [])
    return seen


def assert_head_agrees(head, seen, plans, replies, close=CLOSE, skipped=()):
    """The first token's logits are a row of the pass that read all that was unread."""
    references = {
        len(plan.token_ids): head.follow(plan, PIXELS, reply) for plan, reply in zip(plans, replies, strict=True)
    }
    assert seen.drafts
    for sequences, tokens, (first, *later) in seen.drafts:
        for row, (prompt, length) in enumerate(sequences):
            expected = references[prompt](length, tokens[row].tolist(), skipped)
            ours = min(first, key=lambda logits: relative_error(logits, expected[0]))
            ours = torch.stack([ours, *(logits[row] for logits in later)])
            assert relative_error(ours, expected) < close
            assert torch.equal(tokens[row], ours.argmax(1))
    seen.drafts.clear()


def planned(model, *messages):
    return model.budget(Prompt(messages), 20).plan


def asking(history, text, *pictures):
    return (*history, user_turn(history, text, [replace(each.ref, detail=1) for each in pictures]))


@pytest.mark.parametrize(
    ("decoder", "layout", "turns"),
    [(None, None, 4), ("gptq", "gptq", 2), ("gemm", None, 2)],
    ids=["16-bit", "packed", "16-bit beside packed"],
)
def test_the_heads_logits_over_images_follow_ups_and_rejected_drafts(tmp_path, monkeypatch, decoder, layout, turns):
    """After the first prompt come its reply continued, a follow-up with another image, and the question edited."""
    head = MtpOracle(tiny_checkpoint("qwen3_5", tmp_path, decoder), layout)
    with served(tmp_path) as model:
        assert model.describe()["drafts"] == "n-grams and the MTP head"
        scheduler, chunk = endless(model), ChunkSize(100, 1)  # chunks end inside images
        scheduler.limits = replace(scheduler.limits, large_chunk=chunk, small_chunk=chunk)
        asked = asking((), "What are these?", PICTURES[3], PICTURES[2])
        first = planned(model, *asked)
        (reply,), _ = without_drafts(model, lambda: submit(model, [first], 16))
        plans = [
            first,
            extended(first, (*reply, 70)),
            planned(model, *asking((*asked, Message("assistant", "Maps.")), "And this?", PICTURES[0])),
            planned(model, *asking((), "Which is older, do you think?", PICTURES[3], PICTURES[2])),
        ][:turns]
        replies = [reply, *without_drafts(model, lambda: [submit(model, [plan], 8)[0][0] for plan in plans[1:]])]
        resumed = [0, len(first.token_ids) + 15, len(first.token_ids) - first.opening, sum(first.images[-1].slots[-1])]
        checked = {len(plan.token_ids): partly_wrong(each) for plan, each in zip(plans, replies, strict=True)}
        seen = watch(monkeypatch, model, checked)
        for plan, reply, cached in zip(plans, replies, resumed, strict=False):
            ours, found = submit(model, [plan], len(reply))
            assert ((ours, found) == ([reply], [cached]) and 1 < len(seen.drafts) < len(reply) - 2) or GPU
            assert_head_agrees(head, seen, [plan], ours)
    assert len(first.token_ids) > memory.PAGE


def test_replies_share_the_heads_passes(head, model, monkeypatch):
    plans = [planned(model, *asking((), "Go on." * count, PICTURES[count])) for count in (1, 4)]
    replies, _ = without_drafts(model, lambda: submit(model, plans, 20))
    checked = {len(plan.token_ids): partly_wrong(each) for plan, each in zip(plans, replies, strict=True)}
    seen = watch(monkeypatch, model, checked)
    ours, _ = submit(model, plans, 20)
    assert ours == replies or GPU
    assert any(len(sequences) == 2 for sequences, *_ in seen.drafts)
    assert_head_agrees(head, seen, plans, ours)


def test_the_head_keeps_up_with_copied_drafts_and_skips_what_came_while_it_rested(head, model, monkeypatch):
    plan = planned(model, *asking((), "Copy it.", PICTURES[1]))
    (reply,), _ = without_drafts(model, lambda: submit(model, [plan], 80))
    seen, start = watch(monkeypatch, model, {len(plan.token_ids): [0] * 80}), len(plan.token_ids)

    def copy(self, most, *_):
        return reply[len(self.sequence.generated) : 46][:most]

    choices = iter([(1, 1), (1, 1), (0, 0)])  # the third time, it rests
    monkeypatch.setattr(running.Running, "draft", copy)
    monkeypatch.setattr(running, "worth_asking", lambda *_: next(choices, (1, 1)))
    ours, _ = submit(model, [plan], 80)
    assert ours == [reply] or GPU
    before, after = (seen.drafts[index][0][0][1] for index in (1, 2))
    assert before > start + 40 and after == before + 18
    assert_head_agrees(head, seen, [plan], ours, skipped=range(before, after - 1))


@pytest.mark.skipif(GPU, reason="every test here runs the tuned path")
def test_the_head_on_the_tuned_path_in_the_interpreter(tmp_path, monkeypatch):
    tuned = pytest.importorskip("vlmchat.engine.decoding.tuned")
    small = {"num_attention_heads": 1, "num_key_value_heads": 1, "intermediate_size": 32, "num_hidden_layers": 2}
    small |= {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 1}
    oracle = tiny_checkpoint("qwen3_5", tmp_path, "ct_sym", linear_num_value_heads=1, **small)
    head = MtpOracle(oracle, "ct_sym", ("mtp.fc",))
    monkeypatch.setattr(engine, "PlainPath", lambda decoder: tuned.TunedPath(decoder, 512, 8))
    with served(tmp_path, dtype="float16") as model:
        plan = replace(planned(model, *asking((), "Hi")), token_ids=(70, 71, 72), prompt_tokens=3, opening=0)
        reply = []
        for _ in range(6):
            reply.append(int(oracle.logits(plan, PIXELS, reply).view(-1, model.prompter.decoder.vocab)[-1].argmax()))
        seen = watch(monkeypatch, model, {3: [*reply[:2], reply[2] ^ 1, *reply[3:]]})
        assert submit(model, [plan], 6)[0] == [reply]
        assert len(seen.drafts) == 2
        assert_head_agrees(head, seen, [plan], [reply], 0.02)


@pytest.mark.parametrize("in_flight", [False, True], ids=["host-in-step", "host-ahead"])
@pytest.mark.parametrize(
    "options",
    [GREEDY, WARM | {"top_logprobs": 3}, WARM | {"constraint": json_constraint(SCHEMA)}],
    ids=["greedy", "seeded", "schema"],
)
def test_a_head_that_is_mostly_right_saves_passes_and_changes_no_token(predictable, monkeypatch, options, in_flight):
    if in_flight:
        monkeypatch.setattr(SampledTokens, "pending", True)
    monkeypatch.setattr(running.Running, "draft", lambda *_: [])
    request, steps, step = priced(predictable, **options), [], Runner.step
    monkeypatch.setattr(Runner, "step", lambda self, rows: steps.append(rows) or step(self, rows))
    plain = without_drafts(predictable, lambda: predictable.answer(request))
    plain_steps, seen = len(steps), watch(monkeypatch, predictable)
    steps.clear()
    assert_same(predictable.answer(request), plain)
    assert seen.drafts and sum(map(len, steps)) > plain_steps  # some drafts were wrong
    assert len(steps) < 0.7 * plain_steps


def test_draws_after_a_wrong_draft_leave_no_trace_in_the_penalties(model, monkeypatch):
    monkeypatch.setattr(SampledTokens, "pending", True)
    monkeypatch.setattr(running, "worth_asking", lambda rates, most, *_: (len(rates), most))
    texts, sampling = ["One", "Another"], Sampling(30, **HOT | {"presence_penalty": 2})
    plain = without_drafts(model, lambda: tokens_of(model, texts, sampling))
    replies, history = tokens_of(model, texts, sampling), endless(model).runner.history
    assert replies == plain or GPU
    for reply, counts in zip(replies, history.counts.cpu(), strict=False):
        assert torch.equal(counts // 2, torch.tensor(reply).bincount(minlength=len(counts)).int())


def test_a_head_that_misses_hardly_runs_and_a_full_batch_never_runs_it(model, monkeypatch):
    path, sampling = endless(model).runner.path, Sampling(200, **HOT)
    seen, kept, forward = watch(monkeypatch, model), [], path.forward_with_states
    monkeypatch.setattr(path, "forward_with_states", lambda *given: kept.append(None) or forward(*given))
    tokens_of(model, ["Hi"], sampling)
    assert 0 < len(seen.logits) < 20 and len(kept) < 20
    seen.logits.clear()
    tokens_of(model, [f"Row {index}" for index in range(6)], Sampling(8, **HOT), priority=Priority.BACKGROUND)
    assert not seen.logits


def test_the_head_is_asked_for_as_much_as_pays():
    assert worth_asking([0.95], 4, 1, Costs(0.1), 0.1) == (1, 4)
    assert worth_asking([0.7], 4, 1, Costs(0.2), 0.4) == (1, 1)
    assert worth_asking([0.7], 4, 1, Costs(0.2, 0.3), 0.4) == (0, 0)
    assert worth_asking([0.5], 4, 1, Costs(0.2), 0.4) == (0, 0)
    assert worth_asking([0.9, 0.9, 0.1], 1, 3, Costs(0.2), 0.4) == (2, 1)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda tensors: [tensors.pop(name) for name in list(tensors) if "mtp" in name], "the checkpoint has none"),
        (lambda tensors: tensors.pop("mtp.fc.weight"), "lacks 1 tensor: mtp.fc.weight"),
        (lambda tensors: tensors.update({"mtp.fc.weight": torch.zeros(3, 3)}), "mtp.fc.weight has shape [3, 3]"),
    ],
    ids=["none", "part", "misshapen"],
)
def test_a_checkpoint_without_a_whole_head_gives_the_same_reply_and_says_why(tmp_path, model, change, said):
    MtpOracle(tiny_checkpoint("qwen3_5", tmp_path))
    rewrite(tmp_path, change)
    with served(tmp_path) as other:
        assert endless(other).runner.mtp is None
        assert other.describe()["drafts"].startswith("n-grams, but no MTP head") and said in other.describe()["drafts"]
        sampling = Sampling(12, **HOT)
        assert tokens_of(other, ["Hi"], sampling) == tokens_of(model, ["Hi"], sampling) or GPU


def test_the_head_is_in_the_estimate_and_is_left_out_when_memory_is_short_or_speculation_off(head, model, monkeypatch):
    folder, loaded = head.oracle.folder, model.backend.engine
    with served(folder, speculation="off") as bare:
        assert bare.backend.engine.decoder.mtp is None and "speculation is off" in bare.describe()["drafts"]
        least, page = bare.backend._estimate(4096), bare.backend.engine.page_bytes
    whole, path = model.backend._estimate(4096), loaded.scheduler().runner.path
    assert loaded.page_bytes - page == path.mtp.new_page().nbytes == (whole.cache - least.cache) * memory.PAGE / 4096
    matrices = sum(weight.numel() for weight in head.model.parameters() if weight.ndim == 2)
    assert whole.weights - least.weights - memory._MTP_GRAPHS == matrices * path.dtype.itemsize
    machine = replace(hardware.detect(path.device.type), free_memory=least.total)
    monkeypatch.setattr(hardware, "detect", lambda *_: machine)
    with served(folder) as short:
        assert short.context == 4096 and short.backend.engine.decoder.mtp is None
        assert "memory is short" in short.describe()["drafts"]
