"""Rows decoded together have the logits that they have alone, for every family, on the CPU and the GPU."""

from collections import defaultdict

import pytest
import torch

from tests.engine.serving import GPU, PICTURES, PIXELS, priced, relative_error, served
from tests.fixtures.checkpoints import KINDS, tiny_checkpoint
from vlmchat.core.sampling import Sampling
from vlmchat.engine.decoding.request import End, EngineRequest, Priority
from vlmchat.engine.decoding.runner import SampledTokens
from vlmchat.models import numerics


def decode(scheduler, plans, tokens):
    """Each plan's logits at every step, and the most rows in one step. All are fed `tokens`, whatever they draw."""
    logits, widths, path = defaultdict(list), [], scheduler.runner.path

    def record(rows, draws, history):
        widths.append(len(draws))
        forced = []
        for row, draw in zip(rows, draws, strict=True):
            forced.append(tokens[len(logits[draw.sampling.seed])])
            logits[draw.sampling.seed].append(row.clone())
        history.newest[[draw.slot for draw in draws]] = path.upload(forced)
        return path.upload([[token, 0] for token in forced], torch.float32)

    path.sample = record
    requests = [
        EngineRequest(plan, PIXELS, Sampling(len(tokens), seed=seed), Priority.CHAT) for seed, plan in enumerate(plans)
    ]
    for request in requests:
        scheduler.runner.features.prepare(request.plan.images[0], PIXELS)
    scheduler.call(lambda: [scheduler.submit(request) for request in requests])
    for request in requests:
        assert [request.events.get(timeout=120).token for _ in tokens] == list(tokens)
        assert request.events.get(timeout=120) == End("length")
    return [torch.stack(logits[seed]) for seed in range(len(plans))], max(widths)


@pytest.mark.parametrize("kind", KINDS)
def test_eight_different_images_decoded_together(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(SampledTokens, "pending", True)  # as on a GPU, where a draft's tokens are drawn in one call
    oracle = tiny_checkpoint(kind, tmp_path, awq=True)
    tokens = [70 + step % 20 for step in range(48)]
    with served(oracle.folder) as model:
        scheduler = model.backend.engine.scheduler()
        plans = [priced(model, "Why? " * index, picture).plan for index, picture in enumerate(PICTURES)]
        together, width = decode(scheduler, plans, tokens)
        assert width == 8
        for plan, rows in zip(plans, together, strict=True):
            model.backend.clear_caches()
            [alone], _ = decode(scheduler, [plan], tokens if GPU else tokens[:36])
            assert relative_error(rows[: len(alone)], alone) < (1e-2 if GPU else 1e-4)
    assert relative_error(together[0], together[1]) > 0.05


@pytest.mark.gpu
@pytest.mark.parametrize("awq", [None, "gemm"], ids=["16-bit", "awq"])
@pytest.mark.parametrize("kind", KINDS)
def test_tuned_path_equals_plain_path_and_transformers(tmp_path, kind, awq):
    oracle = tiny_checkpoint(kind, tmp_path, awq, outliers=True, ragged=True)
    tokens, results = [70, 71, 72, 73], []
    for kernels in ("auto", "plain"):
        with served(oracle.folder, kernels=kernels) as model:
            assert bool(model.backend.engine.why_plain) == (kernels == "plain"), model.backend.engine.why_plain
            plan = priced(model, "How do they differ?", PICTURES[3], PICTURES[2], detail=4).plan
            [logits], _ = decode(model.backend.engine.scheduler(), [plan], tokens)
            results.append(logits)
    assert relative_error(*results) < 2e-2
    assert relative_error(results[0], oracle.logits(plan, PIXELS, tokens)[:-1]) < 2e-2


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_a_card_without_triton_equals_transformers(tmp_path, monkeypatch, kind):
    pytest.importorskip("bitsandbytes.functional")
    monkeypatch.setattr(numerics, "find_spec", lambda _: None)
    oracle, tokens = tiny_checkpoint(kind, tmp_path, awq=True, outliers=True, ragged=True), [70, 71, 72, 73]
    with served(oracle.folder) as model:
        assert model.backend.describe()["kernels"].startswith("bitsandbytes")
        plans = [priced(model, "What is this?", picture).plan for picture in PICTURES[:3]]
        logits, _ = decode(model.backend.engine.scheduler(), plans, tokens)
    for plan, rows in zip(plans, logits, strict=True):
        assert relative_error(rows, oracle.logits(plan, PIXELS, tokens)[:-1]) < 2e-2
