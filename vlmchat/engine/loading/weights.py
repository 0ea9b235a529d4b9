"""A checkpoint's tensors by name, with an account of which were used: a missing or unexpected one is a refusal."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vlmchat.core.errors import LoadError
from vlmchat.engine.loading import awq
from vlmchat.engine.loading.awq import PackedWeight
from vlmchat.engine.loading.shards import Listing, Shard, find_shards
from vlmchat.models.quantization import read_scheme

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_RECOMPUTED = (".inv_freq", ".original_inv_freq", ".position_ids")  # buffers that older libraries saved
_LAYER = re.compile(r"(?<=\.)\d+(?=\.)")


@dataclass(frozen=True)
class DenseWeight:
    weight: Tensor  # [O, I], in its stored dtype
    bias: Tensor | None = None


class Weights:
    """Reads one tensor at a time and keeps none. `device` is where `linear` puts a layer unless told otherwise.

    The decoder and the tower may be read from it at once.
    """

    def __init__(
        self,
        folder: Path | str,
        quantization: Mapping[str, Any] | None,
        device: torch.device | str = "cpu",
        shards: Sequence[Shard | Listing] = (),
        mapped: bool = False,
    ) -> None:
        self.folder = Path(folder)
        self.device = torch.device(device)
        self.scheme = read_scheme(quantization)
        self._shards: dict[str, Shard | Listing] = {}
        for shard in shards or (Shard(path, mapped) for path in find_shards(self.folder)):
            if twice := self._shards.keys() & shard.shapes.keys():
                raise LoadError(
                    f"{shard.path} and {self._shards[min(twice)].path.name} both hold {min(twice)}. "
                    "Keep only one copy of the weights in that folder."
                )
            self._shards.update(dict.fromkeys(shard.shapes, shard))
        self.names = frozenset(self._shards)
        self._unused = {name for name in self.names if not name.endswith(_RECOMPUTED)}
        self._last: Shard | Listing | None = None
        self._packed = {name.rpartition(".")[0] for name in self.names if name.endswith((".qweight", ".weight_packed"))}
        self._packed_kinds = {_LAYER.sub("N", module) for module in self._packed}
        if self._packed and self.scheme is None:
            raise LoadError(
                f"{min(self._packed)} is quantized, but config.json in {self.folder} has no quantization_config. "
                "Restore the config.json that came with these weights."
            )

    @property
    def fraction_read(self) -> float:
        """The share of tensors dealt with so far, for a progress bar."""
        return 1 - len(self._unused) / max(1, len(self.names))

    def shape(self, name: str) -> tuple[int, ...]:
        self.require([name])
        return self._shards[name].shapes[name]

    def tensor(self, name: str, shape: Sequence[int]) -> Tensor:
        """A floating-point tensor, on the CPU and in its stored dtype."""
        if self.shape(name) != tuple(shape):
            raise LoadError(
                f"{name} has shape {list(self.shape(name))}, but config.json calls for {list(shape)}. "
                f"The weights and config in {self.folder} do not belong together: download the model again."
            )
        tensor = self._read(name)
        if tensor.dtype not in _FLOATS:
            raise LoadError(
                f"{name} is stored as {tensor.dtype}, which the engine cannot run. "
                "Use the model's AWQ or 16-bit release."
            )
        return tensor

    def linear_names(self, module: str, bias: bool = False) -> list[str]:
        """The tensors that `linear` needs. A layer is packed if its tensors say so, whatever the config lists."""
        suffixes = self.scheme.suffixes if self.scheme and self._is_packed(module) else ("weight",)
        return [f"{module}.{suffix}" for suffix in suffixes + ("bias",) * bias]

    def linear(
        self,
        module: str,
        out_features: int,
        in_features: int,
        bias: bool = False,
        device: torch.device | str | None = None,
    ) -> DenseWeight | PackedWeight:
        """One linear layer, on `device`. Packed words are moved there first and unpacked there."""
        device = self.device if device is None else device
        self.require(self.linear_names(module, bias))
        stored = {"bias": self.tensor(f"{module}.bias", (out_features,)).to(device)} if bias else {}
        if not (self.scheme and self._is_packed(module)):
            weight = self.tensor(f"{module}.weight", (out_features, in_features))
            return DenseWeight(weight.to(device), stored.get("bias"))
        for suffix in {*self.scheme.suffixes, "weight_zero_point", "qzeros"}:
            if f"{module}.{suffix}" in self.names:
                stored[suffix] = self._read(f"{module}.{suffix}").to(device)
        self._unused.discard(f"{module}.weight_shape")
        packed = awq.unpack(self.scheme, module, stored, out_features, in_features)
        for name in self.names & {f"{module}.g_idx", f"{module}.weight_g_idx"}:
            groups = self._read(name)
            if not groups.is_meta and not torch.equal(groups.long(), torch.arange(in_features) // packed.group_size):
                raise LoadError(
                    f"This checkpoint has reordered groups ({name}), which the engine cannot run. "
                    "Use the model's AWQ or 16-bit release."
                )
        if not bias and self.scheme.layout.startswith("gptq") and (name := f"{module}.bias") in self.names:
            stray = self._read(name)  # AutoGPTQ gives every layer a bias, of zeros where the model has none
            if not stray.is_meta and stray.any():
                self._unused.add(name)
        return packed

    def require(self, names: Iterable[str]) -> None:
        """Refuse the checkpoint if any of these is absent, naming every one that is."""
        if missing := [name for name in names if name not in self.names]:
            raise LoadError(
                f"The checkpoint in {self.folder} is missing {listing(missing)}. The model would answer wrongly "
                "without them. Download it again, or use a complete release."
            )

    def account_for(self, needed: Iterable[str]) -> None:
        """Without reading them, take these tensors as used, and whatever else belongs to a packed layer among them."""
        used = set(needed)
        modules = self._packed & {name.rpartition(".")[0] for name in used}
        self._unused = {name for name in self._unused - used if name.rpartition(".")[0] not in modules}

    def ignore(self, *prefixes: str) -> None:
        """Accept that tensors whose names start so are not used."""
        self._unused -= {name for name in self.names if name.startswith(prefixes)}

    def finish(self) -> None:
        """Refuse the checkpoint if it has tensors that nothing asked for."""
        if self._last is not None:
            self._last.release()
        if self._unused:
            raise LoadError(
                f"The checkpoint in {self.folder} has {listing(self._unused, 'unexpected ')}. The model may differ "
                "from what config.json describes. Merge any adapter into the weights, or try --backend generic."
            )

    def _is_packed(self, module: str) -> bool:
        """A layer whose weight is absent altogether is taken to be stored as its siblings are."""
        if module in self._packed:
            return True
        return f"{module}.weight" not in self.names and _LAYER.sub("N", module) in self._packed_kinds

    def _read(self, name: str) -> Tensor:
        shard = self._shards[name]
        if self._last is not None and self._last is not shard:
            self._last.release()
        self._last = shard
        self._unused.discard(name)
        return shard.read(name)


def listing(names: Iterable[str], adjective: str = "") -> str:
    """A count and all the names. Many that differ only in their layer are written once, as a.{0,1,2,3}.b."""
    distinct = sorted(set(names))
    kinds: dict[str, list[str]] = {}
    for name in distinct:
        kinds.setdefault(_LAYER.sub("\0", name, count=1), []).append(name)
    parts = []
    for kind, alike in kinds.items():
        if len(alike) < 4:
            parts += alike
        else:
            layers = sorted((_LAYER.findall(name)[0] for name in alike), key=int)
            parts.append(kind.replace("\0", "{" + ",".join(layers) + "}"))
    return f"{len(distinct)} {adjective}tensor{'s' * (len(distinct) > 1)}: {', '.join(parts)}"
