import json
import random
from fractions import Fraction

import pytest
import torch
from safetensors.torch import save_file

from tests.fixtures.packing import pack, quantization_config, round_to_grid
from vlmchat.core.errors import LoadError
from vlmchat.engine.loading import shards
from vlmchat.engine.loading.weights import Weights

TENSORS = {f"layers.{i}.weight": torch.arange(600.0).view(20, 30).bfloat16() + i for i in range(6)}
FORMATS = pytest.mark.parametrize("pickled", [False, True], ids=["safetensors", "pickle"])


def write(folder, tensors=TENSORS, pickled=False, count=3, index=True):
    stem, suffix = ("pytorch_model", "bin") if pickled else ("model", "safetensors")
    files = [f"{stem}-{n + 1:05}-of-{count:05}.{suffix}" for n in range(count)] if count > 1 else [f"{stem}.{suffix}"]
    homes = {name: files[n % count] for n, name in enumerate(tensors)}
    for file in files:
        (torch.save if pickled else save_file)({n: t for n, t in tensors.items() if homes[n] == file}, folder / file)
    if index:
        (folder / f"{stem}.{suffix}.index.json").write_text(json.dumps({"weight_map": homes}))
    return [folder / file for file in files]


def assert_reads_everything(folder):
    weights = Weights(folder, None)
    assert weights.names == set(TENSORS)
    for name, tensor in TENSORS.items():
        read = weights.tensor(name, (20, 30))
        assert read.dtype == torch.bfloat16 and torch.equal(read, tensor)
    assert weights.fraction_read == 1
    weights.finish()


@FORMATS
@pytest.mark.parametrize(("count", "index"), [(1, False), (3, False), (3, True)])
def test_shards_are_read_with_or_without_an_index_among_stray_files(tmp_path, pickled, count, index):
    folder = tmp_path / "模型 1"
    folder.mkdir()
    write(folder, pickled=pickled, count=count, index=index)
    for stray in ("inputs_stats.pth", "training_args.bin", "._model.safetensors", "adapter_model.safetensors"):
        (folder / stray).write_bytes(b"not weights")
    assert_reads_everything(folder)


def test_an_index_of_safetensors_that_were_not_downloaded_gives_way_to_pickles(tmp_path):
    for path in write(tmp_path):
        path.unlink()
    write(tmp_path, pickled=True)
    assert_reads_everything(tmp_path)


def test_a_pickle_from_before_the_zip_format_is_read(tmp_path):
    torch.save(TENSORS, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    assert_reads_everything(tmp_path)


@FORMATS
@pytest.mark.parametrize("mapped", [False, True])
def test_a_tensor_is_the_callers_own(tmp_path, monkeypatch, pickled, mapped):
    monkeypatch.setattr(shards, "_REMAP_BYTES", 2000)
    (path,) = write(tmp_path, pickled=pickled, count=1)
    weights = Weights(tmp_path, None, mapped=mapped)
    weights.tensor("layers.0.weight", (20, 30)).zero_()
    read = {name: weights.tensor(name, (20, 30)) for name in TENSORS}
    weights.finish()
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert all(torch.equal(read[name], tensor) for name, tensor in TENSORS.items())


@FORMATS
def test_a_shard_cut_anywhere_is_refused_by_name(tmp_path, pickled):
    path = write(tmp_path, pickled=pickled)[1]
    whole = path.read_bytes()
    for length in [0, 1, 7, 8, 50, len(whole) - 1, *random.Random(0).sample(range(len(whole)), 20)]:
        path.write_bytes(whole[:length])
        with pytest.raises(LoadError, match=f"{path.name} is (truncated or )?damaged.*[Dd]ownload"):
            Weights(tmp_path, None)


@FORMATS
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_damaged_shard_raises_nothing_but_a_load_error(tmp_path, pickled):
    (path,) = write(tmp_path, pickled=pickled, count=1)
    whole, chance, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[chance.randrange(600)] = chance.randrange(256)
        path.write_bytes(damaged)
        try:
            weights = Weights(tmp_path, None)
            for name in TENSORS:
                weights.tensor(name, (20, 30))
        except LoadError:
            refused += 1
    assert refused > 50


@FORMATS
@pytest.mark.parametrize("index", [True, False])
def test_an_absent_shard_is_refused_by_name(tmp_path, pickled, index):
    path = write(tmp_path, pickled=pickled, index=index)[0]
    path.unlink()
    with pytest.raises(LoadError, match=f"{path.name} is missing. Download"):
        Weights(tmp_path, None)


@FORMATS
def test_a_git_lfs_pointer_is_recognized(tmp_path, pickled):
    write(tmp_path, pickled=pickled)[2].write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    )
    with pytest.raises(LoadError, match="git lfs pull"):
        Weights(tmp_path, None)


def test_a_folder_without_weights_is_refused(tmp_path):
    with pytest.raises(LoadError, match="has no weights"):
        Weights(tmp_path, None)


@pytest.mark.parametrize("text", ["", "[]", '{"weight_map": 3}', '{"weight_map": {"a": "../other.safetensors"}}'])
def test_a_damaged_index_is_refused(tmp_path, text):
    write(tmp_path)
    (tmp_path / "model.safetensors.index.json").write_text(text)
    with pytest.raises(LoadError, match=r"index\.json is damaged"):
        Weights(tmp_path, None)


def test_a_pickle_that_holds_objects_is_not_unpickled(tmp_path):
    torch.save({**TENSORS, "ratio": Fraction(1, 2)}, tmp_path / "pytorch_model.bin")
    with pytest.raises(LoadError, match="more than tensors"):
        Weights(tmp_path, None)


def test_two_copies_of_a_tensor_are_refused(tmp_path):
    save_file(TENSORS, tmp_path / "a.safetensors")
    save_file(TENSORS, tmp_path / "b.safetensors")
    with pytest.raises(LoadError, match=r"both hold layers\.0\.weight"):
        Weights(tmp_path, None)


def test_a_wrong_shape_or_dtype_is_refused(tmp_path):
    write(tmp_path, TENSORS | {"fp8.weight": torch.zeros(2, 2, dtype=torch.float8_e4m3fn)})
    weights = Weights(tmp_path, None)
    with pytest.raises(LoadError, match=r"layers.0.weight has shape \[20, 30\].*\[30, 20\]"):
        weights.linear("layers.0", 30, 20)
    with pytest.raises(LoadError, match=r"fp8\.weight is stored as torch\.float8"):
        weights.linear("fp8", 2, 2)


def test_every_missing_tensor_is_named_as_it_would_be_on_disk(tmp_path):
    packed = pack("gemm", *round_to_grid(torch.randn(8, 64), 32)[:3])
    write(tmp_path, {"layers.0.up.qweight": packed["qweight"], "layers.0.up.scales": packed["scales"]}, count=1)
    weights = Weights(tmp_path, quantization_config("gemm", 32))
    names = [name for module in ("layers.0.up", "layers.1.up") for name in weights.linear_names(module, False)]
    with pytest.raises(LoadError) as refusal:
        weights.require(names + weights.linear_names("head", True) + [f"layers.{i}.norm.weight" for i in (1, 2, 3, 10)])
    assert (
        "10 tensors: head.bias, head.weight, layers.0.up.qzeros, layers.1.up.qzeros, layers.{1,2,3,10}.norm.weight, "
        "layers.1.up.qweight, layers.1.up.scales."
    ) in str(refusal.value)


def test_leftovers_are_refused_unless_ignored_or_recomputed(tmp_path):
    write(tmp_path, TENSORS | {"layers.0.lora_A.weight": torch.ones(2), "layers.0.rotary_emb.inv_freq": torch.ones(2)})
    weights = Weights(tmp_path, None)
    weights.ignore("layers.4.", "layers.5.")
    for index in range(4):
        weights.linear(f"layers.{index}", 20, 30)
    with pytest.raises(LoadError, match=r"1 unexpected tensor: layers\.0\.lora_A\.weight\."):
        weights.finish()
    weights.ignore("layers.0.lora_A")
    weights.finish()
