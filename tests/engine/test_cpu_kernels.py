"""The CPU's products against widening the weights and multiplying."""

import functools
import shutil
import subprocess
import sys

import pytest
import torch

from tests.engine import random_decoder
from tests.engine.serving import relative_error, served
from tests.fixtures.checkpoints import tiny_checkpoint
from vlmchat.engine import trials
from vlmchat.engine.kernels import cpu
from vlmchat.engine.layers import cpu_head
from vlmchat.engine.layers.cpu_linear import Cpu4, Cpu16, CpuBfloat16, Torch4
from vlmchat.engine.vision.cpu_linear import Int16Linear

ROWS = [*range(1, 10), Torch4.MAX_ROWS, Cpu16.MAX_ROWS + 1]


@pytest.fixture
def compiled():
    if sys.platform != "linux" or "AVX" not in torch.backends.cpu.get_cpu_capability() or not shutil.which("gcc"):
        pytest.skip("needs Linux, AVX2 and gcc")
    assert cpu.library()


def in_8_bits(x):
    blocks = x.unflatten(1, (-1, 32))
    scales = blocks.abs().amax(2, keepdim=True) / 127
    return ((blocks / scales).round() * scales).flatten(1)


def error(linear, weight, rows, rounded=torch.clone):
    x = torch.randn(rows, weight.shape[1])
    x[:, 5] *= 100
    return relative_error(linear(x), rounded(x).double() @ weight.double().T + linear.bias)


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_weights_give_float32_results(compiled, rows, dtype):
    torch.manual_seed(rows)
    weight = torch.randn(72, 200).to(dtype)
    assert Cpu16.suits(weight) and not Cpu16.suits(weight[:, :199])
    assert error(Cpu16(weight, torch.randn(72)), weight, rows) < 1e-6


@pytest.mark.parametrize("rows", [1, CpuBfloat16.MAX_ROWS, CpuBfloat16.MAX_ROWS + 1])
def test_bfloat16_results_differ_by_their_own_rounding_only(compiled, rows):
    torch.manual_seed(rows)
    weight, bias, x = (torch.randn(shape).bfloat16() for shape in ((72, 200), (72,), (rows, 200)))
    found = CpuBfloat16(weight, bias)(x)
    assert found.dtype == torch.bfloat16
    assert relative_error(found, x.double() @ weight.double().T + bias) < 4e-3


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(("outputs", "inputs", "group"), [(128, 256, 128), (72, 576, 576), (200, 160, 32)])
@pytest.mark.parametrize(("kind", "rounded", "tolerance"), [(Cpu4, in_8_bits, 1e-5), (Torch4, torch.clone, 2e-2)])
def test_4_bit_product_equals_the_dequantized_one(compiled, kind, rounded, tolerance, rows, outputs, inputs, group):
    torch.manual_seed(rows)
    weight = random_decoder.packed(outputs, inputs, group)
    assert kind.suits(weight)
    assert error(kind(weight, torch.randn(outputs)), weight.dequantize(), rows, rounded) < tolerance


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_integer_sums_do_not_overflow(compiled, sign):
    weight, x = random_decoder.packed(16, 4096, 128), torch.full((5, 4096), 3.0 * sign)
    weight.q.fill_(15)
    assert relative_error(Cpu4(weight, None)(x), x @ weight.dequantize().T) < 1e-5
    linear = torch.nn.Linear(4096, 16).requires_grad_(False)
    linear.weight.fill_(0.5)
    assert relative_error(Int16Linear(linear)(x), linear(x)) < 2e-3


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_an_input_that_is_not_finite_is_not_hidden_by_rounding(compiled, bad):
    x = torch.zeros(2, 64)
    x[1, 40] = bad
    for linear in Cpu4(random_decoder.packed(16, 64, 32), None), Int16Linear(torch.nn.Linear(64, 16)):
        assert linear(x).isfinite().sum(1).tolist() == [16, 0]


@pytest.mark.parametrize("shape", [(1,), (2, 50), (103,)], ids=str)
def test_a_towers_integer_product_is_finer_than_bfloat16(compiled, shape):
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(776, 48).requires_grad_(False), torch.randn(*shape, 776)
    x[..., 5] *= 100
    assert relative_error(Int16Linear(linear)(x), linear(x)) < 1e-3 < relative_error(x.bfloat16(), x)
    expected = torch.nn.functional.gelu(Int16Linear(linear)(x), approximate="tanh")
    torch.testing.assert_close(Int16Linear(linear)(x, gelu=True), expected)


@pytest.mark.parametrize("shift", [0, -50])
def test_the_rough_head_is_exact_for_the_likeliest_tokens(compiled, shift):
    torch.manual_seed(0)
    weight, x, vocab = torch.randn(8000, 128) / 4, torch.randn(3, 128), 7990
    weight[:, 0], x[:, 0], weight[vocab:] = -1, -shift, 0
    head = Cpu16(weight.bfloat16())
    rough, exact = cpu_head.RoughHead(head, vocab).multiply(x)[:, :vocab], head(x)[:, :vocab]
    likeliest = exact.topk(20).indices
    torch.testing.assert_close(rough.gather(1, likeliest), exact.gather(1, likeliest), atol=1e-4, rtol=0)
    assert ((rough - exact).abs() < 1e-4).sum(1).max() < 2 * cpu_head.EXACT


def test_a_kernel_that_fails_its_trial_is_not_used(compiled, tmp_path, monkeypatch):
    assert not trials.cpu_fault()
    monkeypatch.setattr(trials, "cpu_fault", trials.cpu_fault.__wrapped__)
    monkeypatch.setattr(Cpu4, "__call__", lambda self, x: -self.multiply(x))
    folder = tiny_checkpoint("smolvlm", tmp_path, awq=True).folder
    with served(folder, device="cpu", dtype="float32", kernels="auto") as model:
        assert isinstance(model.backend.engine.decoder.layers[0].qkv, Torch4)


def test_the_build_is_kept_for_the_next_start(compiled, monkeypatch):
    monkeypatch.setattr(cpu.subprocess, "run", None)
    assert cpu._built.__wrapped__().multiply


def test_a_kept_build_that_was_cut_short_is_made_again(compiled, tmp_path, monkeypatch):
    """In a process of its own, since loading such a file ends in a bus error."""
    kept = list(cpu.platformdirs.user_cache_path("vlmchat").glob("cpu-*.so"))
    (tmp_path / "vlmchat").mkdir()
    assert kept
    for file in kept:
        (tmp_path / "vlmchat" / file.name).write_bytes(file.read_bytes()[:20_000])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    subprocess.run([sys.executable, "-c", "from vlmchat.engine.kernels import cpu; cpu.library().multiply"], check=True)
    monkeypatch.setattr(cpu.subprocess, "run", None)
    assert cpu._built.__wrapped__().multiply


@pytest.mark.parametrize(
    ("compiler", "cause"), [("no-such-compiler", "no-such-compiler"), ("gcc -include absent.h", "absent.h: No such")]
)
def test_without_a_compiler_torchs_kernel_takes_over_and_says_why(compiled, tmp_path, monkeypatch, compiler, cause):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(cpu, "_built", functools.cache(cpu._built.__wrapped__))
    with served(
        tiny_checkpoint("smolvlm", tmp_path, awq=True).folder, device="cpu", dtype="float32", kernels="auto"
    ) as model:
        assert isinstance(model.backend.engine.decoder.layers[0].qkv, Torch4)
        for said in (model.backend.describe()["kernels"], model.capabilities.notes[-1]):
            assert cause in said
            assert "Install gcc" in said
