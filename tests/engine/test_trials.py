"""The 4-bit paths for Apple silicon and Windows, and the trials that stand before them.

Neither system is at hand. Metal's kernel has a stand-in that reads its arguments as torch's Quantized.metal does, and
Triton runs in its interpreter.
"""

from dataclasses import replace

import pytest
import torch

from tests.engine import random_decoder
from tests.engine.serving import GPU, PICTURES, PIXELS, priced, relative_error, served
from tests.fixtures.checkpoints import tiny_checkpoint
from vlmchat.core.settings import Settings
from vlmchat.engine import placement, trials
from vlmchat.engine.decoding.plain import PlainPath
from vlmchat.engine.layers.mps_linear import Mps4
from vlmchat.models import numerics
from vlmchat.models.hardware import Machine

CPU = torch.device("cpu")
DEVICE = torch.device("cuda" if GPU else "cpu")


def metal(x, words, group, affine, shifts=(0, 4, 8, 12)):
    assert x.is_contiguous() and words.is_contiguous() and affine.is_contiguous() and affine.dtype == x.dtype
    assert group in (32, 64, 128, 256) and words.dtype == torch.int32 and words.dim() == 4
    outputs, inputs = 8 * len(words), x.shape[1]
    assert affine.shape == (inputs // group, outputs, 2)
    shorts = words.flatten().view(torch.int16).view(outputs, inputs // 4)
    q = torch.stack([shorts >> shift & 15 for shift in shifts], -1).flatten(1)
    scale, zero = affine.repeat_interleave(group, 0).permute(2, 1, 0)
    return (x.float() @ (q * scale.float() + (zero - 8 * scale).float()).T).to(x.dtype)


def swapped(*arguments):
    return metal(*arguments, shifts=(4, 0, 12, 8))


@pytest.fixture(autouse=True)
def untried(monkeypatch):
    for trial in ("metal_fault", "triton_fault"):
        monkeypatch.setattr(trials, trial, getattr(trials, trial).__wrapped__)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)], ids=str)
@pytest.mark.parametrize("rows", [1, 3, Mps4.MAX_ROWS + 1])
@pytest.mark.parametrize(("outputs", "inputs", "group"), [(128, 1024, 128), (73, 576, 576), (200, 160, 32)])
def test_metals_product_equals_dequantize_then_multiply(monkeypatch, outputs, inputs, group, rows, dtype, tolerance):
    monkeypatch.setattr(torch, "_weight_int4pack_mm", metal)
    torch.manual_seed(rows)
    weight = random_decoder.packed(outputs, inputs, group)
    weight.zeros.random_(16)
    bias, x = torch.randn(outputs).to(dtype), torch.randn(rows, inputs).to(dtype)
    expected = x.double() @ weight.dequantize().double().T + bias
    assert relative_error(Mps4(weight, bias, dtype, CPU)(x), expected) < tolerance


def test_the_words_have_the_shape_that_torch_packs_to():
    linear = Mps4(random_decoder.packed(24, 160, 32), None, torch.float32, CPU)
    assert linear._words.shape == torch._convert_weight_to_int4pack(linear.pairs.to("meta"), 2).shape


@pytest.mark.parametrize("kernel", [metal, swapped, None], ids=["sound", "wrong", "absent"])
def test_the_engine_takes_metals_kernel_only_if_it_passes(tmp_path, monkeypatch, kernel):
    place = placement.place
    monkeypatch.setattr(placement, "place", lambda *arguments: replace(place(*arguments), metal=True))
    monkeypatch.setattr(torch, "_weight_int4pack_mm", kernel)
    oracle = tiny_checkpoint("smolvlm", tmp_path, "gemm")
    with served(tmp_path, device="cpu", dtype="float32", kernels="plain") as model:
        plan = priced(model, "What is this?", PICTURES[1]).plan
        for _ in ("a long pass", "then one row, after the cache"):
            assert relative_error(model.backend.logits(plan, PIXELS), oracle.logits(plan, PIXELS)) < 1e-3
        said = [model.describe()["kernels"], *model.capabilities.notes]
    assert sum("failed its trial" in text for text in said) == (0 if kernel is metal else 2)
    assert said[0].startswith("torch's Metal kernel") == (kernel is metal)


def test_tritons_trial_tells_a_sound_product_from_a_wrong_one(monkeypatch):
    int4 = pytest.importorskip("vlmchat.engine.kernels.int4")
    assert trials.triton_fault(torch.float16, DEVICE) == ""
    multiply = int4.multiply
    for fault, said in ((1.2, "20% off"), (float("nan"), "nan% off"), (None, "TypeError")):
        monkeypatch.setattr(int4, "multiply", lambda *arguments, by=fault: multiply(*arguments) * by)
        assert said in trials.triton_fault(torch.float16, DEVICE)


@pytest.mark.parametrize("fault", ["", "ImportError: DLL load failed"])
def test_on_windows_a_failed_trial_leaves_bitsandbytes_kernel(monkeypatch, fault):
    monkeypatch.setattr(numerics, "triton_is_on_trial", lambda: True)
    monkeypatch.setattr(numerics, "why_plain", lambda *_: "")
    monkeypatch.setattr(trials, "triton_fault", lambda *_: fault)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    where = placement.place(Machine("cuda", "Card", 2**34, 2**34, (8, 6)), Settings())
    assert (where.tuned, where.gemv) == (not fault, bool(fault)) and fault in where.why_plain


@pytest.mark.parametrize("sign", [1, -1])
def test_the_whole_tuned_path_is_tried_at_load(tmp_path, monkeypatch, sign):
    class Tuned(PlainPath):
        def __init__(self, decoder, *_):
            super().__init__(decoder)

        def forward(self, *arguments):
            return super().forward(*arguments) * sign

    monkeypatch.setattr(pytest.importorskip("vlmchat.engine.decoding.tuned"), "TunedPath", Tuned)
    tiny_checkpoint("smolvlm", tmp_path)
    with served(tmp_path, device="cpu", dtype="float32", kernels="plain") as model:
        engine = model.backend.engine
        engine.why_plain = ""
        assert (engine._tuned_path() is None) == ("200% off" in engine.why_plain) == (sign < 0)
