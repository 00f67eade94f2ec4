"""Tensor files, mapped into memory. No code in them is run."""

import pickle
from collections.abc import Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from plotllm.errors import ModelError
from plotllm.model.checkpoints.compact import expanded

REMAP_BYTES = 200_000_000


def read_tensor_file(path: Path) -> dict[str, Any]:
    """Map the file into memory; tensors are read when first used."""
    try:
        if path.suffix == ".safetensors":
            return expanded(load_file(path))
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path} is damaged or holds more than tensors; code in a pickle is never run"
        ) from error
    except (OSError, RuntimeError, ValueError, EOFError, SafetensorError) as error:
        reason = str(error).split(". ")[0]
        raise ModelError(f"cannot read weights from {path}, which may be incomplete: {reason}") from error
    if not isinstance(stored, dict):
        raise ModelError(f"{path} does not hold named tensors")
    return stored


class MappedTensors(MutableMapping[str, Any]):
    """The tensors of some files. Taking them out one by one never holds much of a file in memory.

    What has been read stays resident while any tensor of its mapping lives, so the files are mapped afresh
    every so often.
    """

    def __init__(self, files: Sequence[Path]) -> None:
        self.stamps = {file: _stamp(file) for file in files}
        self._tensors: dict[str, Any] = {}
        self._homes: dict[str, Path] = {}
        for file in files:
            tensors = read_tensor_file(file)
            self._tensors |= tensors
            self._homes |= dict.fromkeys(tensors, file)
        self._taken_from: set[Path] = set()
        self._taken_bytes = 0

    def __getitem__(self, name: str) -> Any:
        return self._tensors[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._tensors[name] = value
        self._homes.pop(name, None)

    def __delitem__(self, name: str) -> None:
        tensor = self._tensors.pop(name)
        if home := self._homes.pop(name, None):
            self._taken_from.add(home)
            self._taken_bytes += getattr(tensor, "nbytes", 0)
        if self._taken_bytes > REMAP_BYTES:
            self._remap()

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def _remap(self) -> None:
        for file in self._taken_from:
            fresh = read_tensor_file(file)
            if _stamp(file) != self.stamps[file]:
                raise ModelError(f"{file} changed while it was being read; load it again")
            self._tensors |= {name: fresh[name] for name, home in self._homes.items() if home == file}
        self._taken_from, self._taken_bytes = set(), 0


def _stamp(file: Path) -> tuple[int, ...]:
    """Changes whenever the file does. A copy can keep the modification time, but not the other two."""
    try:
        status = file.stat()
    except OSError as error:
        raise ModelError(f"cannot read weights from {file}: {error.strerror}") from error
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
