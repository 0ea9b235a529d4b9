"""The published models that the benchmarks imitate: their sizes, their configs, and a made-up tokenizer for each."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from vlmchat.models.families.spec import DecoderNames, MtpNames

Json = dict[str, Any]
_FIRST_BYTE = 3  # ids below are <unk>, <s> and </s>
_CLIP_COLOURS = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}


@dataclass(frozen=True)
class Shape:
    hidden: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int
    vocab: int
    names: DecoderNames
    control: dict[int, str]  # control tokens, at their real ids
    configs: Callable[[Shape, Json, Json, int | None], tuple[Json, Json]]  # config and preprocessor config
    qkv_bias: bool = False
    value_heads: int = 0  # of Qwen3.5's DeltaNet layers
    tied: bool = False
    group: int = 128  # of its usual 4-bit upload
    tower: tuple[int, int, int] = (27, 1152, 4304)  # Qwen3.5's depth, width and MLP

    def silent_ids(self) -> list[int]:
        """The tokens that are not words: control tokens, and single bytes, which may be part of a character."""
        return [*range(_FIRST_BYTE + 256), *self.control]


def write_description(model: Shape, folder: Path, quantization: Json | None, layers: int | None) -> None:
    """Everything in a checkpoint but its weights."""
    decoder = {
        "hidden_size": model.hidden,
        "intermediate_size": model.mlp,
        "num_hidden_layers": layers or model.layers,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "vocab_size": model.vocab,
        "hidden_act": "silu",
        "tie_word_embeddings": model.tied,
        "torch_dtype": "float16" if quantization else "bfloat16",
    }
    config, preprocessor = model.configs(
        model, decoder, {"quantization_config": quantization} if quantization else {}, layers
    )
    added = {str(number): {"content": text, "special": True} for number, text in model.control.items()}
    tokenizer = {"added_tokens_decoder": added}
    for name, content in ("config", config), ("preprocessor_config", preprocessor), ("tokenizer_config", tokenizer):
        (folder / f"{name}.json").write_text(json.dumps(content, indent=2), encoding="utf-8")
    _tokenizer(model).save(str(folder / "tokenizer.json"))


def _tokenizer(model: Shape) -> Tokenizer:
    """Byte-level, so any text encodes at a token a byte. Every other id is a different made-up word."""
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    words = ("Ġ" + "".join(parts) for parts in itertools.product(syllables, repeat=3))
    fixed = dict(enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()), _FIRST_BYTE)) | model.control
    tokenizer = Tokenizer(models.BPE({fixed.get(number) or next(words): number for number in range(model.vocab)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(model.control.values()))
    if model.control.get(1) == "<s>":
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def _internvl2(model: Shape, decoder: Json, quantization: Json, layers: int | None) -> tuple[Json, Json]:
    llm = {
        **decoder,
        **quantization,
        "architectures": ["InternLM2ForCausalLM"],
        "model_type": "internlm2",
        "bias": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        "rope_scaling": {"type": "dynamic", "factor": 2.0},
    }
    vision = {
        "model_type": "intern_vit_6b",
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_hidden_layers": layers or 24,
        "num_attention_heads": 16,
        "image_size": 448,
        "patch_size": 14,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-6,
        "norm_type": "layer_norm",
        "qk_normalization": False,
        "qkv_bias": True,
    }
    config = {
        "architectures": ["InternVLChatModel"],
        "model_type": "internvl_chat",
        "template": "internlm2-chat",
        "llm_config": llm,
        "vision_config": vision,
        "force_image_size": 448,
        "downsample_ratio": 0.5,
        "dynamic_image_size": True,
        "min_dynamic_patch": 1,
        "max_dynamic_patch": 12,
        "use_thumbnail": True,
        "ps_version": "v2",
        "select_layer": -1,
    }
    return config, {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def _qwen2_5_vl(model: Shape, decoder: Json, quantization: Json, layers: int | None) -> tuple[Json, Json]:
    vision = {
        "depth": layers or 32,
        "hidden_size": 1280,
        "intermediate_size": 3420,
        "num_heads": 16,
        "out_hidden_size": decoder["hidden_size"],
        "hidden_act": "silu",
        "patch_size": 14,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
        "window_size": 112,
        "fullatt_block_indexes": [layers - 1] if layers else [7, 15, 23, 31],
    }
    config = {
        **decoder,
        **quantization,
        "architectures": ["Qwen2_5_VLForConditionalGeneration"],
        "model_type": "qwen2_5_vl",
        "vision_config": vision,
        "eos_token_id": 151645,
        "vision_start_token_id": 151652,
        "vision_end_token_id": 151653,
        "image_token_id": 151655,
        "max_position_embeddings": 128000,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
    }
    return config, {**_CLIP_COLOURS, "min_pixels": 3136, "max_pixels": 12845056, "patch_size": 14, "merge_size": 2}


def _qwen3_5(model: Shape, decoder: Json, quantization: Json, layers: int | None) -> tuple[Json, Json]:
    depth, width, mlp = model.tower
    rope = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10]}
    text = {"head_dim": 256, "linear_num_value_heads": model.value_heads, "max_position_embeddings": 262144}
    vision = {"depth": layers or depth, "hidden_size": width, "intermediate_size": mlp, "out_hidden_size": model.hidden}
    config = {
        **quantization,
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "tie_word_embeddings": model.tied,
        "text_config": decoder | text | {"rope_parameters": rope, "mtp_num_hidden_layers": 1},
        "vision_config": vision | {"deepstack_visual_indexes": []},
    }
    return config, {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "patch_size": 16, "merge_size": 2}


def _phi3_5_vision(model: Shape, decoder: Json, quantization: Json, layers: int | None) -> tuple[Json, Json]:
    factors = {"short_factor": [1 + i / 6 for i in range(48)], "long_factor": [1 + i * 4 / 3 for i in range(48)]}
    config = {
        **decoder,
        **quantization,
        "architectures": ["Phi3VForCausalLM"],
        "model_type": "phi3_v",
        "embd_layer": {"hd_transform_order": "sub_glb", "projection_cls": "mlp", "use_hd_transform": True},
        "img_processor": {"image_dim_out": 1024, "name": "clip_vision_model", "num_img_tokens": 144},
        "bos_token_id": 1,
        "eos_token_id": 2,
        "max_position_embeddings": 131072,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e4,
        "rope_scaling": {"type": "su", **factors},  # made up, over the real ones' range
    }
    return config, {**_CLIP_COLOURS, "num_crops": 4}


def _numbered(first: int, tokens: str) -> dict[int, str]:
    return dict(enumerate(tokens.split(), first))


_INTERNLM2 = DecoderNames(
    "language_model.model.tok_embeddings",
    "language_model.model.norm",
    "language_model.output",
    "language_model.model.layers.{}.",
    attention_norm="attention_norm",
    qkv=("attention.wqkv",),
    out="attention.wo",
    mlp_norm="ffn_norm",
    gate_up=("feed_forward.w1", "feed_forward.w3"),
    down="feed_forward.w2",
)
_LLAMA = ("model.embed_tokens", "model.norm", "lm_head", "model.layers.{}.")
_PHI3 = DecoderNames(*_LLAMA, qkv=("self_attn.qkv_proj",), gate_up=("mlp.gate_up_proj",))
_SENTENCEPIECE = _numbered(0, "<unk> <s> </s>")
_INTERNLM2_CONTROL = _SENTENCEPIECE | _numbered(
    92542, "<|im_end|> <|im_start|> <img> </img> <IMG_CONTEXT> <quad> </quad> <ref> </ref> <box> </box>"
)
_QWEN_CONTROL = _numbered(
    151643,
    "<|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|> <|box_end|> "
    "<|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|> <|image_pad|> <|video_pad|>",
)
_QWEN3_5 = DecoderNames(
    "model.language_model.embed_tokens",
    "model.language_model.norm",
    "lm_head",
    "model.language_model.layers.{}.",
    mtp=MtpNames("mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc", "mtp.layers.{}.", "mtp.norm"),
)
_QWEN3_5_CONTROL = {number + 96401: text for number, text in _QWEN_CONTROL.items()} | {
    **_numbered(248058, "<tool_call> </tool_call>"),
    **_numbered(248066, "<tool_response> </tool_response> <think> </think>"),
}
_HYBRID = 248320, _QWEN3_5, _QWEN3_5_CONTROL, _qwen3_5
_PHI3_CONTROL = {
    **_SENTENCEPIECE,
    **_numbered(32000, "<|endoftext|> <|assistant|>"),
    **_numbered(32006, "<|system|> <|end|>"),
    32010: "<|user|>",
    32044: "<|image|>",
}

SHAPES = {
    "internvl2-8b": Shape(4096, 14336, 32, 32, 8, 92553, _INTERNLM2, _INTERNLM2_CONTROL, _internvl2),
    "qwen2.5-vl-7b": Shape(3584, 18944, 28, 28, 4, 152064, DecoderNames(*_LLAMA), _QWEN_CONTROL, _qwen2_5_vl, True),
    "qwen3.5-4b": Shape(2560, 9216, 32, 16, 4, *_HYBRID, group=32, value_heads=32, tied=True, tower=(24, 1024, 4096)),
    "qwen3.5-9b": Shape(4096, 12288, 32, 16, 4, *_HYBRID, group=32, value_heads=32),
    "qwen3.5-27b": Shape(5120, 17408, 64, 24, 4, *_HYBRID, group=32, value_heads=48),
    "phi-3.5-vision": Shape(3072, 8192, 32, 32, 32, 32064, _PHI3, _PHI3_CONTROL, _phi3_5_vision),
}
