"""Finding a checkpoint's weight files and reading single tensors from them."""

from __future__ import annotations

import json
import pickle
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from vlmchat.core.errors import LoadError
from vlmchat.models.weight_files import Headers, weight_files

_REMAP_BYTES = 64 * 2**20
_DTYPES = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_DTYPES |= {"F8_E4M3": torch.float8_e4m3fn, "I64": torch.int64, "I32": torch.int32, "I8": torch.int8}
_AGAIN = "Delete that file and download the model again."


class Shard:
    """One weight file. Tensors read from it own their memory, so the file's pages never pile up in ours."""

    shapes: dict[str, tuple[int, ...]]

    def __init__(self, path: Path, mapped: bool = False) -> None:
        """A `mapped` safetensors file is copied by all cores, but the system may refuse one larger than its memory."""
        self.path, self._plainly_read = path, path.suffix == ".safetensors" and not mapped
        self._mapped: Callable[[str], Tensor] | None = None
        self._bytes_read = 0
        try:
            with path.open("rb") as file:
                start = file.read(32)
            if start.startswith(b"version https://git-lfs"):
                raise LoadError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.")
            self._mappable = path.suffix == ".safetensors" or start.startswith(b"PK")
            if path.suffix == ".safetensors":
                self._file = safe_open(path, "pt", backend="pread")
                self.shapes = {name: tuple(self._file.get_slice(name).get_shape()) for name in self._file.keys()}  # noqa: SIM118
            else:
                self.shapes = {name: tuple(tensor.shape) for name, tensor in self._unpickle().items()}
        except FileNotFoundError:
            raise LoadError(f"The weight file {path} is missing. Download the model again to fetch it.") from None
        except PermissionError:
            raise LoadError(f"There is no permission to read {path}. Change the file's owner or mode.") from None
        except (SafetensorError, OSError, RuntimeError, EOFError, ValueError, LookupError) as error:
            raise self._damaged(error) from error

    def read(self, name: str) -> Tensor:
        """Several threads may call it."""
        try:
            if self._plainly_read:
                return self._file.get_tensor(name)
            if (get := self._mapped) is None or (self._mappable and self._bytes_read > _REMAP_BYTES):
                safe = self.path.suffix == ".safetensors"
                get = safe_open(self.path, "pt").get_tensor if safe else self._unpickle().__getitem__
                self._mapped, self._bytes_read = get, 0
            tensor = get(name)
            self._bytes_read += tensor.nbytes
            return tensor.detach().clone(memory_format=torch.contiguous_format)
        except (SafetensorError, OSError) as error:
            raise self._damaged(error) from error

    def release(self) -> None:
        """Let go of the pages read so far."""
        self._mapped = None

    def _unpickle(self) -> dict[str, Tensor]:
        try:
            tensors = torch.load(self.path, map_location="cpu", weights_only=True, mmap=self._mappable)
        except pickle.UnpicklingError as error:
            raise LoadError(
                f"{self.path} is damaged or holds more than tensors, and code in a checkpoint is never run. "
                "Download it again, or use a safetensors release of the model."
            ) from error
        if not isinstance(tensors, dict) or not all(isinstance(tensor, Tensor) for tensor in tensors.values()):
            raise LoadError(f"{self.path} is not a table of tensors. Save the model with save_pretrained.")
        return tensors

    def _damaged(self, error: Exception) -> LoadError:
        reason = str(error).split(". ")[0] or type(error).__name__
        return LoadError(f"The weight file {self.path} is truncated or damaged ({reason}). {_AGAIN}")


class Listing:
    """Stands in for weight files that are not here yet. Its tensors have a shape and a dtype, but no data."""

    path = Path()

    def __init__(self, headers: Headers) -> None:
        self._dtypes = {name: header[0] for name, header in headers.items() if header}
        self.shapes = {name: header[1] if header else () for name, header in headers.items()}

    def read(self, name: str) -> Tensor:
        return torch.empty(self.shapes[name], dtype=_DTYPES.get(self._dtypes[name], torch.uint8), device="meta")

    def release(self) -> None:
        pass


def find_shards(folder: Path) -> list[Path]:
    """The files that should hold the weights, whether or not all of them are there. An index outranks their names."""
    names = weight_files([path.name for path in folder.iterdir()])
    if not names:
        raise LoadError(f"{folder} has no weights (*.safetensors or pytorch_model*.bin). Download the whole model.")
    whole = "model.safetensors" if names[0].endswith(".safetensors") else "pytorch_model.bin"
    index = folder / f"{whole}.index.json"
    return _indexed(index) if names != [whole] and index.exists() else [folder / name for name in names]


def _indexed(index: Path) -> list[Path]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if any(Path(name).name != name for name in names):
            raise ValueError("it names a file in another folder")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise LoadError(f"The weight index {index} is damaged ({error}). {_AGAIN}") from error
    return [index.parent / name for name in names]
