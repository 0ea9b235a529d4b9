"""How much memory a model takes on its device, worked out from its configuration before anything is downloaded."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from vlmchat.core.errors import LoadError
from vlmchat.core.settings import Settings
from vlmchat.models import catalog, numerics
from vlmchat.models.checkpoint import Checkpoint
from vlmchat.models.families.spec import DecoderSpec, TowerSpec
from vlmchat.models.hardware import GIB, Machine

if TYPE_CHECKING:
    from vlmchat.models.families.base import Family

PAGE = 256  # tokens; the cache grows by this many
GPU_CHUNK, CPU_CHUNK = 3584, 512  # tokens that are prefilled at a time
SNAPSHOTS = 8  # of a recurrent state, kept for later requests; more where memory allows
STATES_A_REQUEST = 5  # its own, and the copies that it takes on the way
_FIXED = 64 * 2**20  # graphs, the sampler and the libraries' workspaces
_MTP_GRAPHS = 40 * 2**20  # mostly their logits
_NF4_BYTES = 0.5 + 4 / 64  # a parameter: 4 bits, and a float32 for each 64
_USEFUL_CONTEXT = 2048  # with less room than this, a model is not worth loading


@dataclass(frozen=True)
class Estimate:
    """Bytes on the model's device."""

    weights: int
    cache: int
    working: int

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.working


def estimate(
    checkpoint: Checkpoint,
    family: Family | None,
    machine: Machine,
    settings: Settings,
    tokens: int,
    weights: int | None = None,
    mtp: bool = False,
) -> Estimate:
    """The peak for one request of `tokens`, prompt and reply together.

    `weights` is their size once loaded, if the caller knows it. Without a family the figures are rough.
    `mtp` adds an MTP head, unquantized, as the configuration does not tell how it is stored.
    """
    width = _number_bytes(machine, settings)
    if family is None:
        return _rough(checkpoint, settings, width, tokens, weights)
    spec, tower = family.decoder, family.tower
    pages = -(-tokens // PAGE)
    rows = min(tokens, CPU_CHUNK if machine.kind == "cpu" else GPU_CHUNK)
    packed = bool(checkpoint.quantization or settings.quantize)
    features = tokens * spec.hidden  # of the prompt's images, which may be nearly all of it
    working = max(_prefill_numbers(spec, rows, tokens, packed), _tower_numbers(tower)) + features
    states = (SNAPSHOTS + STATES_A_REQUEST) * spec.state_bytes
    weights = _weight_bytes(checkpoint, family, machine, settings) if weights is None else weights
    return Estimate(
        weights=weights + mtp * (_mtp_parameters(spec) * width + _MTP_GRAPHS),
        cache=pages * PAGE * (spec.attention_layers + mtp) * 2 * spec.kv_heads * spec.head_dim * width + states,
        working=working * width + _FIXED,
    )


def has_room_for_mtp(
    checkpoint: Checkpoint, family: Family, machine: Machine, settings: Settings, context: int
) -> bool:
    """The head may take half of what the whole context leaves free. The rest is for other replies and the caches."""
    bare, whole = (estimate(checkpoint, family, machine, settings, context, mtp=mtp).total for mtp in (False, True))
    return 2 * (whole - bare) <= machine.free_memory - bare


def check(
    checkpoint: Checkpoint,
    family: Family | None,
    machine: Machine,
    settings: Settings,
    context: int,
    weights: int | None = None,
) -> int:
    """The longest context up to `context` that fits in free memory, or a `LoadError` that says what would fit.

    The cache grows on demand, so the whole context has to fit only if the user asked for it.
    """

    def needs(tokens: int) -> Estimate:
        return estimate(checkpoint, family, machine, settings, tokens, weights)

    lengths = range(PAGE, context + PAGE, PAGE)
    fitting = bisect_right(lengths, machine.free_memory, key=lambda tokens: needs(tokens).total)
    longest = min(context, fitting * PAGE)
    least = context if settings.context else min(context, _USEFUL_CONTEXT)
    if longest >= least:
        return longest
    need = needs(least)
    remedies = [f"A shorter context: --context {longest}"] if longest >= 2 * PAGE else []
    remedies += _remedies(checkpoint, family, machine, settings, least, need)
    raise LoadError(
        f"{checkpoint.name} needs about {_gib(need.total)} for a context of {least:,} (weights {_gib(need.weights)}, "
        f"cache {_gib(need.cache)}, working memory {_gib(need.working)}), and {machine.name} has "
        f"{_gib(machine.free_memory)} free. What would fit:\n" + "\n".join(f"- {remedy}" for remedy in remedies)
    )


def _remedies(
    checkpoint: Checkpoint, family: Family | None, machine: Machine, settings: Settings, context: int, need: Estimate
) -> Iterator[str]:
    if not checkpoint.quantization and not settings.quantize:
        smaller = estimate(checkpoint, family, machine, replace(settings, quantize="nf4"), context)
        if smaller.weights and smaller.total <= machine.free_memory:
            yield f"4-bit weights: --quantize nf4 (about {_gib(smaller.total)})"
    others = [e for e in catalog.entries(machine) if e.memory <= machine.free_memory and e.size < need.weights]
    if others := [entry for entry in others if entry.id != checkpoint.name]:
        yield f"A smaller model: --model {others[0].id} (about {_gib(others[0].memory)})"
    if need.total <= 0.9 * machine.total_memory:
        yield f"Closing the programs that hold {_gib(machine.total_memory - machine.free_memory)} of its memory"
    yield "A remote engine on another machine: --remote URL"


def _number_bytes(machine: Machine, settings: Settings) -> int:
    """The size of an activation, a cached value or an unquantized weight."""
    return 4 if numerics.dtype_name(machine, settings) == "float32" else 2


def _weight_bytes(checkpoint: Checkpoint, family: Family, machine: Machine, settings: Settings) -> int:
    spec, tower = family.decoder, family.tower
    width = _number_bytes(machine, settings)
    linears = spec.attention_layers * _attention_parameters(spec) + spec.layers * 3 * spec.hidden * spec.mlp
    if spec.delta:
        linears += len(spec.delta.layers) * spec.hidden * (spec.delta.channels + 2 * spec.delta.values)
    if checkpoint.quantization:
        group = _group_size(checkpoint.quantization)
        of_a_group = 4 + width if numerics.uses_gemv(machine, settings) else 4  # its scale and zero
        each = 0.5 + of_a_group / group
    else:
        each = _NF4_BYTES if settings.quantize else width
    head = spec.vocab * spec.hidden * width
    if machine.kind == "cpu" and checkpoint.quantization and not spec.delta:
        head += spec.vocab * spec.hidden * 9 // 16  # its 4-bit copy
    # An embedding of its own stays 16-bit, and the tuned path keeps it in main memory.
    off_device = not numerics.why_plain(machine, settings) and not machine.zero_gpu
    embedding = 0 if spec.tied or off_device else spec.vocab * spec.hidden * 2
    vision = tower.layers * tower.hidden * (4 * tower.hidden + (3 if tower.gated else 2) * tower.mlp) + tower.projector
    if checkpoint.quantization:
        # Some uploads leave attention in 16 bits. What the files hold beyond a wholly packed model tells how much.
        others = 2 * (vision + spec.vocab * spec.hidden * (1 if spec.tied else 2))
        surplus = (checkpoint.weight_bytes() or 0) - others - linears * each
        mtp = 2 * _mtp_parameters(spec) if family.decoder_names(()).mtp else 0  # it may be all of the surplus
        unpacked = min(surplus / (2 - each), linears) if surplus - mtp > linears * each / 10 else 0
        each += (width - each) * unpacked / linears
    return int(linears * each) + head + embedding + vision * width


def _attention_parameters(spec: DecoderSpec) -> int:
    return spec.hidden * ((2 + spec.output_gate) * spec.heads + 2 * spec.kv_heads) * spec.head_dim


def _mtp_parameters(spec: DecoderSpec) -> int:
    return _attention_parameters(spec) + spec.hidden * (3 * spec.mlp + 2 * spec.hidden)


def _group_size(block: dict[str, Any]) -> int:
    """compressed-tensors keeps it inside `config_groups`. A block that cannot be read is refused at the load."""
    sizes = [block.get("group_size"), block.get("q_group_size")]
    with suppress(AttributeError, KeyError, TypeError):
        sizes += [group["weights"]["group_size"] for group in block["config_groups"].values()]
    return min((size for size in sizes if isinstance(size, int) and size > 0), default=128)


def _prefill_numbers(spec: DecoderSpec, rows: int, tokens: int, packed: bool) -> int:
    """One layer at its fullest: in the MLP with gate and up unpacked, or in attention with its pages gathered."""
    mlp = rows * 3 * spec.mlp + (2 * spec.mlp * spec.hidden if packed else 0)
    attention = 2 * (rows * spec.heads + tokens * spec.kv_heads) * spec.head_dim
    recurrence = 9 * rows * spec.delta.channels if spec.delta else 0  # mostly in float32
    return 3 * rows * spec.hidden + max(mlp, attention, recurrence)


def _tower_numbers(tower: TowerSpec) -> int:
    """One block inside its MLP."""
    return tower.patches * (4 * tower.hidden + (3 if tower.gated else 2) * tower.mlp)


def _rough(checkpoint: Checkpoint, settings: Settings, width: int, tokens: int, weights: int | None) -> Estimate:
    """From the files' size. Current models cache about a 100,000th of their parameter count for each token."""
    stored = checkpoint.weight_bytes() or 0
    parameters = stored * 1.5 if checkpoint.quantization else stored / 2
    if weights is None and checkpoint.quantization:
        weights = stored
    elif weights is None:
        weights = int(parameters * (0.8 * _NF4_BYTES + 0.2 * width if settings.quantize else width))
    return Estimate(weights, int(tokens * parameters * width / 100_000), int(parameters * width / 20) + _FIXED)


def _gib(size: int) -> str:
    return f"{size / GIB:.1f} GiB"
