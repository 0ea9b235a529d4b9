"""The samplers against transformers' logits processors."""

import pytest
import torch
import transformers

from vlmchat.core.sampling import Sampling
from vlmchat.engine.decoding import compiled as compiled_path
from vlmchat.engine.decoding import sampling
from vlmchat.engine.decoding.sampling import NOT_FINITE, Draw, Drawn, History
from vlmchat.engine.kernels import cpu
from vlmchat.structured.masks import pack

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
VOCAB = 1300
PROMPT = torch.arange(0, VOCAB, 3)


def plain(*arguments):
    return sampling.sample(*arguments)


def tuned(*arguments):
    pytest.importorskip("triton")
    from vlmchat.engine.kernels import sampler

    return sampler.sample(*arguments)


def compiled(*arguments):
    if DEVICE.type != "cpu" or not cpu.library():
        pytest.skip("needs the CPU kernels, and tensors on the CPU")
    return compiled_path.sample(*arguments)


def draw(sampler, logits, options, uniforms, history=None):
    """One draw for each random number, each in a slot of its own."""
    draws = [Draw(slot, options, float(uniform)) for slot, uniform in enumerate(uniforms)]
    if history is None:
        history = History(len(draws), VOCAB, DEVICE)
        history.counts[:, PROMPT] = 1
    numbers = torch.tensor([each.numbers(VOCAB) for each in draws], device=DEVICE)
    return sampler(logits.to(DEVICE).repeat(len(draws), 1), draws, numbers, None, history)[:, 0].long().cpu()


def transformers_probabilities(logits, options):
    steps = [transformers.RepetitionPenaltyLogitsProcessor(float(options.repetition_penalty))]
    steps += [transformers.TemperatureLogitsWarper(float(options.temperature))]
    steps += [transformers.TopKLogitsWarper(options.top_k)] if options.top_k else []
    steps += [transformers.TopPLogitsWarper(options.top_p)]
    return transformers.LogitsProcessorList(steps)(PROMPT[None], logits[None].clone())[0].softmax(0)


WITH_TOP_K = [
    Sampling(temperature=0.6, top_p=0.8, top_k=40, repetition_penalty=1.1),
    Sampling(temperature=1.5, top_k=5, repetition_penalty=1.5),
]
WITHOUT = [Sampling(temperature=1.0), Sampling(temperature=0.8, top_p=0.5, repetition_penalty=0.7)]
WITHOUT += [Sampling(temperature=2.0, top_p=0.9)]  # which keeps hundreds of tokens


@pytest.mark.parametrize(
    ("sampler", "options"),
    [(s, o) for s in (plain, compiled) for o in WITH_TOP_K + WITHOUT] + [(tuned, o) for o in WITH_TOP_K],
)
def test_distribution_equals_transformers(sampler, options):
    """With evenly spaced random numbers, each token's share is its probability to within one draw."""
    logits = 2 * torch.randn(VOCAB, generator=torch.Generator().manual_seed(1))
    count = 12 if sampler is tuned and DEVICE.type == "cpu" else 2000
    tokens = draw(sampler, logits, options, (torch.arange(count) + 0.5) / count)
    shares, expected = torch.bincount(tokens, minlength=VOCAB) / count, transformers_probabilities(logits, options)
    assert (shares - expected).abs().max() <= 1.01 / count
    assert not shares[expected == 0].any()


@pytest.mark.parametrize("sampler", [plain, compiled])
@pytest.mark.parametrize("allowed", [5, 400])
def test_without_top_k_every_allowed_token_of_equal_score_is_drawn_and_no_other(sampler, allowed):
    tokens = torch.arange(VOCAB)[-3 * allowed :: 3]
    uniforms = [(index + 0.5) / allowed for index in range(allowed)] + [0.0, 1.0]
    draws = [Draw(slot, Sampling(temperature=1), uniform) for slot, uniform in enumerate(uniforms)]
    numbers = torch.tensor([each.numbers(VOCAB) for each in draws], device=DEVICE)
    masks = torch.from_numpy(pack(torch.isin(torch.arange(VOCAB), tokens).numpy())).repeat(len(draws), 1).to(DEVICE)
    logits = torch.zeros(len(draws), VOCAB, device=DEVICE)
    drawn = sampler(logits, draws, numbers, masks, History(len(draws), VOCAB, DEVICE))[:, 0].long().tolist()
    assert sorted(drawn[:allowed]) == tokens.tolist() and set(drawn[allowed:]) <= set(drawn[:allowed])


@pytest.mark.parametrize("sampler", [plain, tuned, compiled])
def test_presence_and_frequency_count_drawn_tokens_only(sampler):
    logits = torch.full((VOCAB,), -9.0)
    logits[[3, 700]] = torch.tensor([3.0, 1.4])
    history = History(1, VOCAB, DEVICE)
    history.start(0, PROMPT.to(DEVICE))
    options = Sampling(presence_penalty=0.5, frequency_penalty=0.4)
    assert [int(draw(sampler, logits, options, [0.9], history)) for _ in range(5)] == [3, 3, 3, 700, 3]
    assert int(history.newest[0]) == 3


@pytest.mark.parametrize("sampler", [plain, tuned, compiled])
def test_equal_scores_are_all_reachable(sampler):
    logits = torch.zeros(VOCAB)
    logits[[1, 2, 601, 1299]] = 30.0
    tokens = draw(sampler, logits, Sampling(temperature=1, top_k=6), [0.1, 0.3, 0.6, 0.9])
    assert sorted(tokens.tolist()) == [1, 2, 601, 1299]


@pytest.mark.parametrize("sampler", [plain, tuned, compiled])
@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -float("inf")])
def test_logits_that_are_not_finite_give_no_token(sampler, bad):
    logits = torch.zeros(VOCAB)
    logits[1000] = bad
    assert draw(sampler, logits, Sampling(temperature=1, top_k=3), [0.5]).tolist() == [NOT_FINITE]


@pytest.mark.parametrize("sampler", [plain, tuned, compiled])
def test_logprobs_are_the_models_own_whatever_is_masked_forced_or_penalized(sampler):
    logits = 3 * torch.randn(3, VOCAB, generator=torch.Generator().manual_seed(2))
    allowed = torch.ones(3, VOCAB, dtype=torch.bool)
    allowed[0] = False
    allowed[0, [31, 1299]] = True
    draws = [
        Draw(0, Sampling(temperature=2, top_k=50, repetition_penalty=3, top_logprobs=20), 0.999999),
        Draw(1, Sampling(top_logprobs=0), 0.0, forced=77),
        Draw(1, Sampling(), 0.5),
    ]
    history = History(2, VOCAB, DEVICE)
    history.start(0, PROMPT.to(DEVICE))
    numbers = torch.tensor([each.numbers(VOCAB) for each in draws], device=DEVICE)
    masks = torch.stack([torch.from_numpy(pack(row.numpy())) for row in allowed]).to(DEVICE)
    rows = sampler(logits.to(DEVICE), draws, numbers, masks, history).tolist()
    tokens = [min([31, 1299], key=lambda token: logits[0, token]), 77, int(logits[2].argmax())]
    for row, each, token, expected in zip(rows, draws, tokens, logits.log_softmax(1), strict=True):
        drawn, top = Drawn.of(row, each.sampling.top_logprobs), expected.topk(each.sampling.top_logprobs)
        assert (drawn.token, drawn.top_ids) == (token, top.indices.tolist())
        assert [drawn.logprob, *drawn.top_logprobs] == pytest.approx(
            [expected[token].item(), *top.values.tolist()], abs=1e-5
        )
    assert history.newest.tolist() == [tokens[0], tokens[2]]
    assert history.counts[1].nonzero().tolist() == [[tokens[2]]]
