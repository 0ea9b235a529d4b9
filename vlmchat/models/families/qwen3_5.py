"""The dense Qwen3.5, 3.6 and 3.8: Qwen3-VL's tower, before a decoder whose layers are mostly Gated DeltaNet."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from vlmchat.core.messages import Prompt
from vlmchat.core.plan import Plan
from vlmchat.models.checkpoint import Checkpoint
from vlmchat.models.families.config import Config, NotNativeError
from vlmchat.models.families.decoders import name_decoder, read_decoder
from vlmchat.models.families.qwen_vl import QwenVL, with_axes
from vlmchat.models.families.spec import CONVOLUTION, DecoderNames, DecoderSpec, DeltaSpec, MtpNames
from vlmchat.models.families.thoughts import ThoughtFormat, chat_template
from vlmchat.models.families.tool_calls.qwen_xml import XmlCalls

# What transformers takes a config to mean where it leaves a key out.
_TEXT = {
    "vocab_size": 248320,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 32768,
    "partial_rotary_factor": 0.25,
}
_MTP = MtpNames("mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc", "mtp.layers.{}.", "mtp.norm")
_KEEPS_THOUGHTS = "preserve_thinking is undefined"  # in the template of 3.8
_JSON_ARGUMENTS = "string if args_value is string"  # from 3.6 on; 3.5 writes True, False and None as Python does


class Qwen3_5(QwenVL):
    model_types = ("qwen3_5",)
    default_thinking = False  # it is slow, and lowers these models' scores on images

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        template = chat_template(checkpoint)
        opener, closer = self.tokenizer.control("<think>"), self.tokenizer.control("</think>")
        self.thoughts = ThoughtFormat(opener, closer, in_prompt=True, in_history=_KEEPS_THOUGHTS in template)
        self.thinks = True
        controls = {tag: self.tokenizer.control(tag) for tag in (*XmlCalls.tags, *XmlCalls.result_tags)}
        self.call_format = XmlCalls(controls, as_json=_JSON_ARGUMENTS in template)

    def _decoder(self, language: Config, tied: bool) -> DecoderSpec:
        decoder = read_decoder(language.with_defaults(_TEXT), "qwen3_5", tied=tied)
        return replace(with_axes(decoder, language, [11, 11, 10], True), delta=_delta(language, decoder.layers))

    def plan(self, prompt: Prompt) -> Plan:
        """The template trims each message as a whole, so white space between an image and its text stays."""
        messages = [
            replace(each, text=each.text.rstrip() if each.images else each.text.strip()) for each in prompt.messages
        ]
        if prompt.continues:
            messages[-1] = prompt.messages[-1]
        trimmed = replace(prompt, system=(prompt.system or "").strip(), messages=tuple(messages))
        return replace(super().plan(trimmed), prompt=prompt)

    def decoder_names(self, present: Collection[str]) -> DecoderNames:
        names = name_decoder("qwen3_5", present, ("model.language_model.", "model."), ("",))
        return replace(names, norm_offset=1.0, unused=("mtp.",), mtp=_MTP)


def _delta(language: Config, layers: int) -> DeltaSpec | None:
    every = language.whole("full_attention_interval", 4)
    usual = ["linear_attention" if (index + 1) % every else "full_attention" for index in range(layers)]
    kinds = language.choices("layer_types", ("linear_attention", "full_attention"), usual)
    if language.whole("linear_conv_kernel_dim", CONVOLUTION) != CONVOLUTION or "full_attention" not in kinds:
        raise NotNativeError
    spec = DeltaSpec(
        layers=tuple(index for index, kind in enumerate(kinds) if kind == "linear_attention"),
        key_heads=language.whole("linear_num_key_heads", 16, most=1024),
        value_heads=language.whole("linear_num_value_heads", 32, most=1024),
        key_dim=language.whole("linear_key_head_dim", 128, most=1024),
        value_dim=language.whole("linear_value_head_dim", 128, most=1024),
    )
    if spec.value_heads % spec.key_heads:
        language.refuse("linear_num_key_heads", f"a divisor of the {spec.value_heads} value heads")
    if any(size < 16 or size.bit_count() > 1 for size in (spec.key_dim, spec.value_dim)):
        raise NotNativeError
    return spec if spec.layers else None
