"""Resizing in Triton gives Pillow's bytes: on the GPU if there is one, and otherwise in Triton's interpreter."""

import numpy as np
import pytest
import torch
from PIL import Image

pytest.importorskip("triton")

from tests.engine.serving import GPU, served
from tests.fixtures.checkpoints import tiny_checkpoint
from vlmchat.engine.kernels import resize
from vlmchat.engine.vision import gpu_resize
from vlmchat.engine.vision.gpu_resize import GpuPreprocessor
from vlmchat.models import families
from vlmchat.models.checkpoint import Checkpoint

DEVICE = torch.device("cuda" if GPU else "cpu")
FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)


def noise(seed, size):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


@pytest.fixture(autouse=True)
def few_programs_and_many_strips(monkeypatch):
    if not GPU:
        monkeypatch.setattr(resize, "_BLOCK", 2**15)
        monkeypatch.setattr(gpu_resize, "_STAGED_PIXELS", 5000)


@pytest.mark.parametrize("resample", FILTERS)
def test_any_shape_is_resized_to_pillows_bytes(resample):
    sides, random = (1, 2, 7, 56, 97, 150, *(1001, 4032) * GPU), np.random.default_rng(resample)
    upload = GpuPreprocessor(None, DEVICE)._upload
    for seed in range(60 if GPU else 6):
        width, height, *size = random.choice(sides, 4).tolist()
        image = noise(seed, (width, height))
        assert gpu_resize._Resizer(upload)(image, tuple(size), resample) == image.resize(size, resample), (seed, size)


@pytest.mark.parametrize("resample", FILTERS)
@pytest.mark.parametrize(("before", "after"), [(4032, 1344), (4032, 448), (3024, 1531), (1200, 2048), (5711, 336)])
def test_a_photos_weights_are_pillows(before, after, resample):
    image, table = noise(0, (before, 16)), resize._table(before, after, resample)
    inputs = (table[:, :1] + np.arange(table.shape[1] - 1)).clip(max=before - 1)
    sums = np.einsum("yxtc,xt->yxc", np.asarray(image)[:, inputs].astype(int), table[:, 1:])
    assert np.array_equal(((sums + 2**21) >> 22).clip(0, 255), image.resize((after, 16), resample))


@pytest.mark.parametrize("kind", ["internvl", "phi3v", "qwen2_5_vl", "smolvlm"])
def test_each_familys_tiles_are_the_hosts_also_without_memory(tmp_path, monkeypatch, kind):
    family = families.find(Checkpoint(str(tiny_checkpoint(kind, tmp_path).folder)))
    image, sent, upload = noise(0, (3024, 4032) if GPU else (150, 200)), [], GpuPreprocessor._upload
    layout, on_gpu = family.layout(*image.size, family.details[1]), GpuPreprocessor(family, DEVICE)
    monkeypatch.setattr(gpu_resize, "_LEAST_PIXELS", 0)
    monkeypatch.setattr(GpuPreprocessor, "_upload", lambda *args: sent.append(1) or upload(*args))
    assert np.array_equal(on_gpu(image, layout), family.preprocess(image, layout)) and sent == [1]

    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(gpu_resize, "resize", full)
    assert np.array_equal(on_gpu(image, layout), family.preprocess(image, layout))


def test_the_trial_notices_a_pillow_that_rounds_otherwise(monkeypatch):
    assert GpuPreprocessor(None, DEVICE).agrees_with_pillow()
    real = Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda *args: real(*args).point(lambda level: level | 1))
    assert not GpuPreprocessor(None, DEVICE).agrees_with_pillow()


@pytest.mark.gpu
def test_the_tuned_path_resizes_on_the_gpu(tmp_path):
    with served(tiny_checkpoint("smolvlm", tmp_path).folder) as model:
        assert isinstance(model.backend.engine.scheduler().runner.features._to_tiles, GpuPreprocessor)
