"""Full-size checkpoints with random weights, in the published on-disk layouts.

They cost what the real models cost and say nothing of sense. Each layer adds a little to the residual stream, as
trained layers do, so that activations stay finite and rounding is not amplified. A reply never ends by itself.

    python -m benchmarks.checkpoints internvl2-8b FOLDER
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from benchmarks.shapes import SHAPES, Shape, write_description

Tensors = Iterator[tuple[str, Tensor]]

SHARD_BYTES = 2 * 10**9
BRANCH = 0.25  # what a layer's attention or MLP adds to a residual stream of size 1
LOGITS = 2.0  # their standard deviation
AWQ = {"quant_method": "awq", "version": "gemm", "bits": 4, "zero_point": True}


def write_random(
    shape: str, folder: Path | str, awq: bool = True, device: str = "cuda", layers: int | None = None
) -> Path:
    """Write one of `SHAPES`. `layers` cuts the decoder short, and the tower where the config gives its depth."""
    folder, model = Path(folder), SHAPES[shape]
    folder.mkdir(parents=True, exist_ok=True)
    write_description(model, folder, AWQ | {"group_size": model.group} if awq else None, layers)
    draw = Draw(device, awq, model.group)
    tower = {"internvl2-8b": _internvit, "qwen2.5-vl-7b": _qwen_tower, "phi-3.5-vision": _clip}.get(shape, _qwen3_tower)
    tensors = (
        item for part in (tower, _hybrid if model.value_heads else _decoder) for item in part(draw, model, layers)
    )
    _save(tensors, folder, pickled=awq and shape == "internvl2-8b")  # as lmdeploy wrote it
    return folder


class Draw:
    """Seeded tensors, made on the device. A layer of gain g turns inputs of size 1 into outputs of size g."""

    def __init__(self, device: str, awq: bool, group: int) -> None:
        self.awq, self.group, self.dtype = awq, group, torch.float16 if awq else torch.bfloat16
        self.where: dict[str, Any] = {"device": device, "generator": torch.Generator(device).manual_seed(0)}

    def normal(self, *shape: int, std: float, mean: float = 0.0) -> Tensor:
        return torch.randn(shape, **self.where).mul_(std).add_(mean).to(self.dtype)

    def norm(self, name: str, width: int, bias: bool = False) -> Tensors:
        yield f"{name}.weight", self.normal(width, std=0.05, mean=1)
        if bias:
            yield f"{name}.bias", self.normal(width, std=0.05)

    def dense(self, name: str, outputs: int, inputs: int, gain: float = 1.0, bias: bool = True) -> Tensors:
        yield f"{name}.weight", self.normal(outputs, inputs, std=gain / inputs**0.5)
        if bias:
            yield f"{name}.bias", self.normal(outputs, std=0.05 * gain)

    def linear(self, name: str, outputs: int, inputs: int, gain: float = 1.0, bias: bool = False) -> Tensors:
        """A decoder's linear layer, packed if the checkpoint is."""
        if not self.awq:
            yield from self.dense(name, outputs, inputs, gain, bias)
            return
        words = torch.randint(256, (inputs, outputs // 2), dtype=torch.uint8, **self.where)
        low, high = torch.randint(6, 10, (2, inputs // self.group, outputs // 2), dtype=torch.uint8, **self.where)
        step = gain / inputs**0.5 / 4.74  # the standard deviation of a nibble less its zero
        yield f"{name}.qweight", words.view(torch.int32)
        yield f"{name}.qzeros", (low | high << 4).view(torch.int32)
        yield f"{name}.scales", self.normal(inputs // self.group, outputs, std=0.1 * step, mean=step)
        if bias:
            yield f"{name}.bias", self.normal(outputs, std=0.05 * gain)


def _decoder(draw: Draw, model: Shape, layers: int | None) -> Tensors:
    hidden, names = model.hidden, model.names
    kv = hidden // model.heads * model.kv_heads
    yield f"{names.embed}.weight", draw.normal(model.vocab, hidden, std=1)
    for layer in map(names.layer.format, range(layers or model.layers)):
        yield from draw.norm(layer + names.attention_norm, hidden)
        for name, outputs in zip(names.qkv, (hidden, kv, kv) if names.qkv[1:] else [hidden + 2 * kv], strict=True):
            yield from draw.linear(layer + name, outputs, hidden, 1.5, model.qkv_bias)  # sharp enough to pick tokens
        yield from draw.linear(layer + names.out, hidden, hidden, BRANCH)
        yield from draw.norm(layer + names.mlp_norm, hidden)
        for name in names.gate_up:
            yield from draw.linear(layer + name, 2 * model.mlp // len(names.gate_up), hidden)
        yield from draw.linear(layer + names.down, hidden, model.mlp, BRANCH)
    yield from draw.norm(names.norm, hidden)
    head = draw.normal(model.vocab, hidden, std=LOGITS / hidden**0.5)
    head[model.silent_ids()] = 0  # far below the likeliest forty, so never drawn
    yield f"{names.head}.weight", head


def _hybrid(draw: Draw, model: Shape, layers: int | None) -> Tensors:
    """Qwen3.5: every fourth layer attends, as does the MTP head's, and the norms store their weight less 1."""
    hidden, names, values, queries = model.hidden, model.names, 128 * model.value_heads, 256 * model.heads
    head = draw.normal(model.vocab, hidden, std=LOGITS / hidden**0.5)
    head[model.silent_ids()] = 0
    yield f"{names.embed}.weight", head if model.tied else draw.normal(model.vocab, hidden, std=1)
    if not model.tied:
        yield f"{names.head}.weight", head
    assert names.mtp is not None
    for name in (names.norm, names.mtp.embedding_norm, names.mtp.state_norm, names.mtp.norm):
        yield f"{name}.weight", draw.normal(hidden, std=0.05)
    yield from draw.dense(names.mtp.join, hidden, 2 * hidden, bias=False)
    attends = {names.layer.format(index): index % 4 == 3 for index in range(layers or model.layers)}
    for layer, attention in (attends | {names.mtp.layer.format(0): True}).items():
        norms, delta = {names.attention_norm: hidden, names.mlp_norm: hidden}, layer + names.delta
        if attention:
            norms |= {names.q_norm: 256, names.k_norm: 256}
            for name, heads in zip(names.qkv, (2 * model.heads, model.kv_heads, model.kv_heads), strict=True):
                yield from draw.linear(layer + name, 256 * heads, hidden)
            yield from draw.linear(layer + names.out, hidden, queries, BRANCH)
        else:
            yield from draw.linear(delta + "in_proj_qkv", 4096 + values, hidden)
            yield from draw.linear(delta + "in_proj_z", values, hidden)
            yield from draw.linear(delta + "out_proj", hidden, values, BRANCH)
            for name in ("in_proj_a", "in_proj_b"):
                yield from draw.dense(delta + name, model.value_heads, hidden, bias=False)
            yield delta + "conv1d.weight", draw.normal(4096 + values, 1, 4, std=0.5)
            yield delta + "A_log", draw.normal(model.value_heads, std=1.5, mean=-3)
            yield delta + "dt_bias", draw.normal(model.value_heads, std=0.3)
            yield from draw.norm(delta + "norm", 128)
        for name, width in norms.items():
            yield f"{layer}{name}.weight", draw.normal(width, std=0.05)
        for name in names.gate_up:
            yield from draw.linear(layer + name, model.mlp, hidden)
        yield from draw.linear(layer + names.down, hidden, model.mlp, BRANCH)


def _qwen3_tower(draw: Draw, model: Shape, layers: int | None) -> Tensors:
    depth, width, mlp = model.tower
    yield "model.visual.patch_embed.proj.weight", draw.normal(width, 3, 2, 16, 16, std=0.03)
    yield "model.visual.patch_embed.proj.bias", draw.normal(width, std=0.05)
    yield "model.visual.pos_embed.weight", draw.normal(2304, width, std=0.5)
    for index in range(layers or depth):
        block = f"model.visual.blocks.{index}."
        yield from draw.norm(block + "norm1", width, bias=True)
        yield from draw.norm(block + "norm2", width, bias=True)
        yield from draw.dense(block + "attn.qkv", 3 * width, width)
        yield from draw.dense(block + "attn.proj", width, width, BRANCH)
        yield from draw.dense(block + "mlp.linear_fc1", mlp, width)
        yield from draw.dense(block + "mlp.linear_fc2", width, mlp, BRANCH)
    yield from draw.norm("model.visual.merger.norm", width, bias=True)
    yield from draw.dense("model.visual.merger.linear_fc1", 4 * width, 4 * width)
    yield from draw.dense("model.visual.merger.linear_fc2", model.hidden, 4 * width, 1.5)


def _internvit(draw: Draw, model: Shape, layers: int | None) -> Tensors:
    yield "vision_model.embeddings.class_embedding", draw.normal(1, 1, 1024, std=1)
    yield "vision_model.embeddings.position_embedding", draw.normal(1, 1025, 1024, std=0.5)
    yield "vision_model.embeddings.patch_embedding.weight", draw.normal(1024, 3, 14, 14, std=0.04)
    yield "vision_model.embeddings.patch_embedding.bias", draw.normal(1024, std=0.05)
    for index in range(layers or 24):
        layer = f"vision_model.encoder.layers.{index}."
        for number in (1, 2):
            yield from draw.norm(f"{layer}norm{number}", 1024, bias=True)
            yield f"{layer}ls{number}", draw.normal(1024, std=0.02, mean=BRANCH)
        yield from draw.dense(layer + "attn.qkv", 3072, 1024)
        yield from draw.dense(layer + "attn.proj", 1024, 1024)
        yield from draw.dense(layer + "mlp.fc1", 4096, 1024)
        yield from draw.dense(layer + "mlp.fc2", 1024, 4096)
    yield from draw.norm("mlp1.0", 4096, bias=True)
    yield from draw.dense("mlp1.1", model.hidden, 4096)
    yield from draw.dense("mlp1.3", model.hidden, model.hidden, 1.5)


def _qwen_tower(draw: Draw, model: Shape, layers: int | None) -> Tensors:
    yield "visual.patch_embed.proj.weight", draw.normal(1280, 3, 2, 14, 14, std=0.03)
    for index in range(layers or 32):
        block = f"visual.blocks.{index}."
        yield from draw.norm(block + "norm1", 1280)
        yield from draw.norm(block + "norm2", 1280)
        yield from draw.dense(block + "attn.qkv", 3840, 1280)
        yield from draw.dense(block + "attn.proj", 1280, 1280, BRANCH)
        yield from draw.dense(block + "mlp.gate_proj", 3420, 1280)
        yield from draw.dense(block + "mlp.up_proj", 3420, 1280)
        yield from draw.dense(block + "mlp.down_proj", 1280, 3420, BRANCH)
    yield from draw.norm("visual.merger.ln_q", 1280)
    yield from draw.dense("visual.merger.mlp.0", 5120, 5120)
    yield from draw.dense("visual.merger.mlp.2", model.hidden, 5120, 1.5)


def _clip(draw: Draw, model: Shape, layers: int | None) -> Tensors:
    glue = "model.vision_embed_tokens."
    clip = glue + "img_processor.vision_model."
    yield clip + "embeddings.class_embedding", draw.normal(1024, std=1)
    yield clip + "embeddings.position_embedding.weight", draw.normal(577, 1024, std=0.5)
    yield clip + "embeddings.patch_embedding.weight", draw.normal(1024, 3, 14, 14, std=0.04)
    yield from draw.norm(clip + "pre_layrnorm", 1024, bias=True)
    yield from draw.norm(clip + "post_layernorm", 1024, bias=True)
    for index in range(24):
        layer = f"{clip}encoder.layers.{index}."
        yield from draw.norm(layer + "layer_norm1", 1024, bias=True)
        yield from draw.norm(layer + "layer_norm2", 1024, bias=True)
        for part in "qkv":
            yield from draw.dense(f"{layer}self_attn.{part}_proj", 1024, 1024)
        yield from draw.dense(layer + "self_attn.out_proj", 1024, 1024, BRANCH)
        yield from draw.dense(layer + "mlp.fc1", 4096, 1024)
        yield from draw.dense(layer + "mlp.fc2", 1024, 4096, BRANCH)
    yield glue + "sub_GN", draw.normal(1, 1, 1, 4096, std=1)
    yield glue + "glb_GN", draw.normal(1, 1, 4096, std=1)
    yield from draw.dense(glue + "img_projection.0", model.hidden, 4096)
    yield from draw.dense(glue + "img_projection.2", model.hidden, model.hidden)


def _save(tensors: Tensors, folder: Path, pickled: bool) -> None:
    shards: list[dict[str, Tensor]] = [{}]
    filled = 0
    for name, tensor in tensors:
        if filled + tensor.nbytes > SHARD_BYTES:
            shards.append({})
            filled = 0
        shards[-1][name] = tensor.cpu()
        filled += tensor.nbytes
    stem, suffix = ("pytorch_model", "bin") if pickled else ("model", "safetensors")
    files = {f"{stem}-{number:05}-of-{len(shards):05}.{suffix}": shard for number, shard in enumerate(shards, 1)}
    with ThreadPoolExecutor() as writers:
        list(writers.map(torch.save if pickled else save_file, shards, [folder / file for file in files]))
    index = {
        "metadata": {"total_size": sum(tensor.nbytes for shard in shards for tensor in shard.values())},
        "weight_map": {name: file for file, shard in files.items() for name in shard},
    }
    (folder / f"{stem}.{suffix}.index.json").write_text(json.dumps(index), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a full-size checkpoint with random weights.")
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dense", action="store_true", help="bfloat16 instead of AWQ")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--layers", type=int, help="fewer layers, for a quick check")
    args = parser.parse_args()
    write_random(args.shape, args.folder, not args.dense, args.device, args.layers)
