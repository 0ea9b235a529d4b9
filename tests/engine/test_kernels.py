"""Each Triton kernel against its plain twin: on the GPU if there is one, and otherwise in Triton's interpreter."""

import numpy as np
import pytest
import torch
from scipy.linalg import hadamard

pytest.importorskip("triton")

from tests.engine import random_decoder
from tests.engine.random_decoder import run
from tests.engine.serving import GPU, relative_error
from vlmchat.engine.cache.sequence import Sequence
from vlmchat.engine.decoding.plain import PlainPath
from vlmchat.engine.decoding.runner import Row, Runner
from vlmchat.engine.decoding.tuned import TunedPath
from vlmchat.engine.kernels import fused, int4, int8
from vlmchat.engine.kernels.card import Card
from vlmchat.engine.layers.linear import Int4
from vlmchat.models.families.spec import DeltaSpec

DEVICE = torch.device("cuda" if GPU else "cpu")
TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2}
DTYPES = [torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)]  # the interpreter has no bfloat16


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("rows", "outputs", "inputs", "group"),
    [(1, 128, 1024, 128), (3, 200, 576, 64), (17, 72, 160, 32), (64, 64, 768, 256), (8, 136, 384, 384)],
)
def test_int4_product_equals_dequantize_then_multiply(rows, outputs, inputs, group, dtype):
    torch.manual_seed(rows)
    weight = random_decoder.packed(outputs, inputs, group, DEVICE)
    bias, x = torch.randn(outputs, device=DEVICE).to(dtype), torch.randn(rows, inputs, device=DEVICE).to(dtype)
    x[:, 5] *= 100
    linear, card = Int4(weight, bias, DEVICE), Card.of(DEVICE)
    expected = x.double() @ weight.dequantize().double().T + bias
    gated = torch.nn.functional.silu(expected[:, 0::2]) * expected[:, 1::2]
    assert relative_error(int4.multiply(card, x, linear).sum(0), expected) < TOLERANCE[dtype] / 4
    assert relative_error(int4.multiply(card, x, linear, gated=True), gated) < TOLERANCE[dtype]
    assert torch.equal(int4.unpack(linear, dtype), weight.dequantize().to(dtype))
    assert torch.equal(linear.unpacked(torch.float32), weight.dequantize())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("rows", "outputs", "inputs", "group"),
    [
        *[(1, 200, 576, 64), (3, 72, 160, 32), (8, 136, 1408, 128)],
        *(  # enough blocks for a program to take several, with its inputs kept and with them fetched again
            pytest.param(*sizes, marks=pytest.mark.gpu)
            for sizes in [(1, 9000, 4096, 128), (8, 9000, 4096, 32), (5, 4500, 2560, 64), (2, 5120, 17408, 128)]
        ),
    ],
)
def test_fused_products_equal_a_norm_between_two_plain_products(rows, outputs, inputs, group, dtype):
    """The residual's largest number, times the norm's weight, is more than float16 can hold."""
    torch.manual_seed(rows)
    first, second = (random_decoder.packed(*sizes, DEVICE) for sizes in ((inputs, 256, 128), (outputs, inputs, group)))
    x, bias = torch.randn(rows, 256, device=DEVICE).to(dtype), torch.randn(outputs, device=DEVICE).to(dtype)
    residual, weight = torch.randn(rows, inputs, device=DEVICE), torch.rand(inputs, device=DEVICE) + 2
    residual[-1, 5] = 50_000
    added = residual + x.double() @ first.dequantize().double().T
    normed = torch.nn.functional.rms_norm(added, (inputs,), weight.double(), 0.01)
    expected = normed @ second.dequantize().double().T + bias
    card, linear = Card.of(DEVICE), Int4(second, bias, DEVICE)
    begun = fused.add_norm(card, residual, x, Int4(first, None, DEVICE), weight, 0.01)
    assert relative_error(residual, added) < 1e-4
    assert relative_error(fused.whole(card, begun), normed) < TOLERANCE[dtype] / 4
    assert relative_error(fused.product(card, begun, linear)[0], expected) < TOLERANCE[dtype] / 4
    gated = torch.nn.functional.silu(expected[:, 0::2]) * expected[:, 1::2]
    assert relative_error(fused.gated(card, begun, linear), gated) < TOLERANCE[dtype]


def in_bytes(matrix):
    """Mixed by scipy's Hadamard matrix, then rounded to 8 bits with a scale for each row."""
    blocks = torch.nn.functional.pad(matrix.double(), (0, -matrix.shape[1] % 128)).unflatten(1, (-1, 128))
    mixed = (blocks @ torch.tensor(hadamard(128) / 128**0.5, device=DEVICE)).flatten(1)
    step = mixed.abs().amax(1, keepdim=True) / 127
    return (mixed / step).round() * step


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("rows", "outputs", "inputs", "group"),
    [(3, 200, 320, 64), pytest.param(2200, 1000, 4128, 32, marks=pytest.mark.gpu)],
)
def test_int8_product_equals_its_rounding_in_pytorch_and_survives_outliers(rows, outputs, inputs, group, dtype):
    torch.manual_seed(rows)
    weight = random_decoder.packed(outputs, inputs, group, DEVICE)
    bias, x = torch.randn(outputs, device=DEVICE).to(dtype), torch.randn(rows, inputs, device=DEVICE).to(dtype)
    x[:, 5] = 60
    linear, card = Int4(weight, bias, DEVICE), Card.of(DEVICE)
    ours, twin = int8.multiply(card, x, linear), in_bytes(x) @ in_bytes(weight.dequantize().half()).T + bias
    assert relative_error(ours, twin) < TOLERANCE[dtype] / 4
    exact, step = x.double() @ weight.dequantize().double().T + bias, 60 / 127
    unmixed = (x.double() / step).round() * step @ weight.dequantize().double().T + bias
    assert relative_error(ours, exact) < relative_error(unmixed, exact) / 2
    gated = torch.nn.functional.silu(twin[:, 0::2]) * twin[:, 1::2]
    assert relative_error(int8.multiply(card, x, linear, gated=True), gated) < TOLERANCE[dtype]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, on arithmetic with them
def test_int8_product_keeps_zeros_and_numbers_that_are_not_finite():
    x = torch.zeros(3, 128, dtype=torch.float16, device=DEVICE)
    x[1, 7], x[2, 7] = torch.nan, torch.inf
    ours = int8.multiply(Card.of(DEVICE), x, Int4(random_decoder.packed(64, 128, 128, DEVICE), None, DEVICE))
    assert not ours[0].any() and not ours[1:].isfinite().any()


SHAPES = {
    "grouped heads, biases": (random_decoder.spec(heads=3, kv_heads=1, qkv_bias=True), 64),
    "QK norm, 16-bit": (random_decoder.spec(heads=2, kv_heads=1, head_dim=64, qk_norm=True, layers=1), None),
    "head size 96": (random_decoder.spec(hidden=160, heads=1, kv_heads=1, head_dim=96, layers=1), 32),
    "DeltaNet": (
        random_decoder.spec(heads=2, kv_heads=1, qk_norm=True, output_gate=True, delta=DeltaSpec((0,), 1, 2, 16, 32)),
        32,
    ),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", SHAPES)
def test_tuned_path_equals_plain_path_with_outliers_and_ragged_sizes(name, dtype):
    shape, group = SHAPES[name]
    decoder = random_decoder.decoder(shape, DEVICE, dtype, group, outliers=True)
    lengths = [(700, 300, 64, 33, 17, 2), (255,), (1, 5), (1500,), (65, 1)] if GPU else [(70, 5), (3,)]
    lengths += [(260, 2)] if group is None else []  # across a page's end; the interpreter is slow, so only once
    lengths += [(19,)] if shape.delta else []  # the state is copied in the middle of a chunk
    with torch.inference_mode():
        ours, plain = run(TunedPath(decoder, 2048, 8), lengths), run(PlainPath(decoder), lengths)
    assert relative_error(ours, plain) < TOLERANCE[dtype]


@pytest.mark.gpu
def test_a_prompt_in_8_bits_stays_near_the_plain_path(monkeypatch):
    shape, group = SHAPES["grouped heads, biases"]
    decoder, lengths = random_decoder.decoder(shape, DEVICE, torch.float16, group, outliers=True), [(700, 300)]
    with torch.inference_mode():
        path, plain = TunedPath(decoder, 2048, 1), run(PlainPath(decoder), lengths)
        monkeypatch.setattr(int8, "LEAST_WORK", 0)
        assert TOLERANCE[torch.float16] / 4 < relative_error(run(path, lengths), plain) < 0.03


@pytest.mark.parametrize("name", ["grouped heads, biases", "DeltaNet"])
def test_a_pass_that_checks_drafts_equals_single_steps_and_can_be_taken_back(name):
    shape, group = SHAPES[name]
    decoder = random_decoder.decoder(shape, DEVICE, torch.float16, group)

    def start(path):
        sequence = Sequence(np.arange(2), np.repeat(np.arange(2)[:, None], 3, 1), "", state=path.new_state())
        return Runner(path, None, 1, 0), sequence

    with torch.inference_mode():
        runner, sequence = start(PlainPath(decoder))
        plain = torch.cat([runner.feed(sequence, token) for token in (5, 6, 9)])
        runner, sequence = start(TunedPath(decoder, 512, 8))
        checked = runner.step([Row(sequence, 0, token, drafted=token > 5) for token in (5, 6, 7)])
        sequence.keep(sequence.take_back(2)[0])
        ours = torch.cat((checked[:2], runner.feed(sequence, 9)))
    assert relative_error(ours, plain) < TOLERANCE[torch.float16]


@pytest.mark.gpu
def test_graph_equals_eager():
    decoder = random_decoder.decoder(random_decoder.spec(qkv_bias=True), DEVICE, torch.bfloat16, 64)
    lengths = [(600, 64, 20, 3), (255,), (7,)]
    with torch.inference_mode():
        path = TunedPath(decoder, 2048, 4)
        assert path.graphs
        replayed = run(path, lengths)
        path.graphs.clear()
        assert torch.equal(replayed, run(path, lengths))
