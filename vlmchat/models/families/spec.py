"""A decoder's shape and its tensors' names on disk, as a family describes them to the engine."""

from __future__ import annotations

from dataclasses import dataclass

CONVOLUTION = 4  # the tokens that a DeltaNet layer's convolution spans


@dataclass(frozen=True)
class RopeSpec:
    """Rotary positions. Each tuple has one entry for each of the head_dim / 2 frequencies."""

    frequencies: tuple[float, ...]  # radians a position, with any fixed scaling applied; 0 for a pair that never turns
    gain: float = 1.0  # multiplies cos and sin
    axes: tuple[int, ...] | None = None  # M-RoPE: whether time (0), row (1) or column (2) drives the frequency
    switch: int | None = None  # longrope: a longer sequence uses `long_frequencies` at every position
    long_frequencies: tuple[float, ...] | None = None


@dataclass(frozen=True)
class DeltaSpec:
    """Gated DeltaNet layers, which carry a state of fixed size in place of keys and values."""

    layers: tuple[int, ...]
    key_heads: int  # each serves consecutive value heads
    value_heads: int
    key_dim: int
    value_dim: int

    @property
    def values(self) -> int:
        return self.value_heads * self.value_dim

    @property
    def channels(self) -> int:
        """Of the convolution: all of q, then k, then v."""
        return 2 * self.key_heads * self.key_dim + self.values

    @property
    def state_size(self) -> int:
        """A layer's float32 numbers: [value heads, value_dim, key_dim], then the convolution's last inputs."""
        return self.values * self.key_dim + (CONVOLUTION - 1) * self.channels


@dataclass(frozen=True)
class DecoderSpec:
    hidden: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    norm_eps: float
    rope: RopeSpec
    max_positions: int  # the longest context for which `rope` is right
    qkv_bias: bool = False
    out_bias: bool = False
    qk_norm: bool = False  # an RMS norm over each head of q and k
    tied: bool = False  # the head is the embedding
    output_gate: bool = False  # a sigmoid gate scales what attention gives
    delta: DeltaSpec | None = None

    def recurs(self, layer: int) -> bool:
        return self.delta is not None and layer in self.delta.layers

    @property
    def attention_layers(self) -> int:
        return self.layers - (len(self.delta.layers) if self.delta else 0)

    @property
    def state_bytes(self) -> int:
        """What one sequence's recurrent layers carry."""
        return 4 * len(self.delta.layers) * self.delta.state_size if self.delta else 0


@dataclass(frozen=True)
class MtpNames:
    """The modules of a multi-token prediction head. Its one layer's are named as the decoder's are."""

    embedding_norm: str
    state_norm: str
    join: str
    layer: str
    norm: str


@dataclass(frozen=True)
class DecoderNames:
    """Module names on disk, without `.weight`. Those after `layer` follow `layer.format(index)`."""

    embed: str
    norm: str
    head: str
    layer: str  # such as "model.layers.{}."
    attention_norm: str = "input_layernorm"
    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")  # or one fused name
    qkv_interleaved: bool = False  # fused for each KV head: its query heads, its key, its value
    q_norm: str = "self_attn.q_norm"
    k_norm: str = "self_attn.k_norm"
    out: str = "self_attn.o_proj"
    mlp_norm: str = "post_attention_layernorm"
    gate_up: tuple[str, ...] = ("mlp.gate_proj", "mlp.up_proj")  # or one fused name: gate, then up
    down: str = "mlp.down_proj"
    delta: str = "linear_attn."
    norm_offset: float = 0.0  # a norm multiplies by this plus its stored weight
    unused: tuple[str, ...] = ()  # prefixes of tensors that play no part in the logits
    mtp: MtpNames | None = None


@dataclass(frozen=True)
class TowerSpec:
    """Enough of a vision tower's shape to estimate its memory."""

    hidden: int
    mlp: int
    layers: int
    patches: int  # the most that it works on at a time
    gated: bool = False  # three matrices in each MLP
    projector: int = 0  # parameters between the tower and the decoder
