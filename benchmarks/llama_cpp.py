"""llama.cpp as a peer: its `llama-bench`, on a GGUF file of our model's shape with random Q4_0 weights."""

from __future__ import annotations

import json
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from vlmchat.models.families.spec import CONVOLUTION, DecoderSpec

Shapes = dict[str, tuple[int, ...]]

_DISTINCT_BLOCKS = 100_003  # a matrix repeats these, which is quick to write and no quicker to run

ON_GPU = ("-ngl", "999", "-fa", "1")  # every layer, with flash attention


@dataclass(frozen=True)
class Peer:
    program: Path
    gguf: Path
    options: tuple[str, ...] = ()

    def decode(self, depth: int, tokens: int, repeats: int = 1) -> float:
        """Tokens a second after a prompt of `depth`. It does no sampling."""
        return self._speed("-p", 0, "-n", tokens, "-d", depth, "-r", repeats)

    def prefill_s(self, tokens: int, depth: int = 0, repeats: int = 1) -> float:
        return tokens / self._speed("-p", tokens, "-n", 0, "-d", depth, "-r", repeats)

    def _speed(self, *options: object) -> float:
        command = [self.program, "-m", self.gguf, "-o", "json", *self.options, *options]
        [result] = json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)
        return float(np.median(result["samples_ts"]))


def write_gguf(spec: DecoderSpec, path: Path) -> Path:
    """With the types that `llama-quantize` gives under Q4_0. The head is Q6_K, or Q8_0 where its rows are too short."""
    import gguf

    writer = gguf.GGUFWriter(path, "qwen35" if spec.delta else "llama")
    random, types = np.random.default_rng(0), gguf.GGMLQuantizationType

    @cache
    def matrix(kind: gguf.GGMLQuantizationType, outputs: int, inputs: int) -> np.ndarray:
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (_DISTINCT_BLOCKS, size), np.uint8)
        scales = blocks.view(np.float16)[:, -1 if kind == types.Q6_K else 0]
        scales[:] = random.choice([-1, 1], scales.shape) * (2e-3 if kind == types.Q4_0 else 1e-4)
        return np.resize(blocks, (outputs, inputs // weights * size))

    _describe(writer, spec)
    head = "token_embd.weight" if spec.tied else "output.weight"
    shapes: Shapes = dict.fromkeys(("token_embd.weight", head), (spec.vocab, spec.hidden))
    shapes["output_norm.weight"] = (spec.hidden,)
    for index in range(spec.layers):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in _layer(spec, index).items()}
    for name, shape in shapes.items():
        if len(shape) == 1 or "ssm_conv1d" in name:  # ssm_a is the logarithm of a decay
            writer.add_tensor(name, np.full(shape, -1 if name.endswith("ssm_a") else 1, np.float32))
        else:
            kind = types.Q4_0 if name != head else types.Q8_0 if spec.hidden % 256 else types.Q6_K
            writer.add_tensor(name, matrix(kind, *shape), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _describe(writer: Any, spec: DecoderSpec) -> None:
    writer.add_context_length(spec.max_positions)
    writer.add_embedding_length(spec.hidden)
    writer.add_feed_forward_length(spec.mlp)
    writer.add_block_count(spec.layers)
    writer.add_head_count(spec.heads)
    writer.add_head_count_kv(spec.kv_heads)
    writer.add_key_length(spec.head_dim)
    writer.add_value_length(spec.head_dim)
    writer.add_layer_norm_rms_eps(spec.norm_eps)
    writer.add_vocab_size(spec.vocab)
    writer.add_tokenizer_model("none")
    if delta := spec.delta:
        assert spec.rope.axes
        turning = [axis for axis, frequency in zip(spec.rope.axes, spec.rope.frequencies, strict=True) if frequency]
        writer.add_rope_dimension_count(2 * len(turning))
        writer.add_rope_dimension_sections([turning.count(axis) for axis in range(4)])
        writer.add_array("qwen35.attention.recurrent_layers", [spec.recurs(index) for index in range(spec.layers)])
        writer.add_ssm_conv_kernel(CONVOLUTION)
        writer.add_ssm_state_size(delta.key_dim)
        writer.add_ssm_group_count(delta.key_heads)
        writer.add_ssm_time_step_rank(delta.value_heads)
        writer.add_ssm_inner_size(delta.values)


def _layer(spec: DecoderSpec, index: int) -> Shapes:
    """A matrix is [outputs, inputs]."""
    hidden, delta = spec.hidden, spec.delta
    shapes: Shapes = {
        "attn_norm.weight": (hidden,),
        "post_attention_norm.weight" if delta else "ffn_norm.weight": (hidden,),
        "ffn_gate.weight": (spec.mlp, hidden),
        "ffn_up.weight": (spec.mlp, hidden),
        "ffn_down.weight": (hidden, spec.mlp),
    }
    if delta and spec.recurs(index):
        return shapes | {  # llama.cpp's converter joins the projections in these two pairs
            "attn_qkv_gate.weight": (delta.channels + delta.values, hidden),
            "ssm_beta_alpha.weight": (2 * delta.value_heads, hidden),
            "ssm_conv1d.weight": (delta.channels, CONVOLUTION),
            "ssm_dt.bias": (delta.value_heads,),
            "ssm_a": (delta.value_heads,),
            "ssm_norm.weight": (delta.value_dim,),
            "ssm_out.weight": (hidden, delta.values),
        }
    if delta:
        shapes |= dict.fromkeys(("attn_q_norm.weight", "attn_k_norm.weight"), (spec.head_dim,))
    q, kv = spec.heads * spec.head_dim, spec.kv_heads * spec.head_dim
    return shapes | {
        "attn_q.weight": (2 * q if spec.output_gate else q, hidden),
        "attn_k.weight": (kv, hidden),
        "attn_v.weight": (kv, hidden),
        "attn_output.weight": (hidden, q),
    }
