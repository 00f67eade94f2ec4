"""Reading tensor files, one tensor at a time. No code in them is run.

They are not mapped: the libraries map a whole file copy-on-write, which Linux refuses above RAM plus swap.
"""

import pickle
import struct
import zipfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from plotllm.errors import ModelError

SAFETENSORS_TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
DAMAGE = OSError, RuntimeError, ValueError, EOFError, SafetensorError, zipfile.BadZipFile, struct.error
ZIP_HEADER = struct.Struct("<26xHH")  # of a member; it ends with the lengths of two fields that follow it


@dataclass(frozen=True)
class Stored:
    """A tensor that has not been read yet."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    file: Path
    stamp: tuple[int, ...]  # of the file, when it was opened
    fetch: Callable[[], Tensor]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def read(self) -> Tensor:
        """Return the values, in memory of their own."""
        with _reading(self.file):
            try:
                return self.fetch()
            finally:
                if _stamp(self.file) != self.stamp:
                    raise ModelError(f"{self.file} changed while it was being read; load it again")


def open_tensor_file(path: Path, within: str | None = None) -> dict[str, Stored]:
    """List a file's tensors, or those of a pickle's entry `within`. Whatever else it holds is left out."""
    with _reading(path):
        return _open_safetensors(path) if path.suffix == ".safetensors" else _open_pickle(path, within)


def _open_safetensors(path: Path) -> dict[str, Stored]:
    stamp, file = _stamp(path), safe_open(path, "pt", backend="pread")
    tensors = {}
    for name in file.offset_keys():
        header = file.get_slice(name)
        if dtype := SAFETENSORS_TYPES.get(header.get_dtype()):
            # The kernels are slower on the library's own buffers, which are not aligned.
            fetch = partial(lambda name: file.get_tensor(name).clone(), name)
            tensors[name] = Stored(tuple(header.get_shape()), dtype, path, stamp, fetch)
    return tensors


def _open_pickle(path: Path, within: str | None) -> dict[str, Stored]:
    stamp, starts = _stamp(path), _member_starts(path)
    tensors = _unpickle(path, within, "meta") if starts else {}
    if starts and all(_storage_start(each) in starts for each in tensors.values()):
        fetches = {name: partial(_read_view, path, each) for name, each in tensors.items()}
    else:  # torch's format from before 1.6, or an archive that has been packed again, is read whole
        tensors = _unpickle(path, within, "cpu")
        fetches = {name: partial(torch.clone, each) for name, each in tensors.items()}
    return {
        name: Stored(tuple(each.shape), each.dtype, path, stamp, fetches[name])
        for name, each in tensors.items()
    }


def _unpickle(path: Path, within: str | None, device: str) -> dict[str, Tensor]:
    # Training scripts often save their arguments beside the weights, and this type only holds values.
    with torch.serialization.safe_globals([Namespace]):
        content = torch.load(path, map_location=device, weights_only=True)
    if within is not None and isinstance(content, dict):
        content = content.get(within)
    if not isinstance(content, dict):
        raise ModelError(f"{path} does not hold named tensors")
    return {
        name: each.detach()
        for name, each in content.items()
        if isinstance(name, str) and isinstance(each, Tensor) and each.layout == torch.strided
    }


def _member_starts(path: Path) -> set[int]:
    """Return where the uncompressed members of a zip archive start; nothing for any other file."""
    if not zipfile.is_zipfile(path):
        return set()
    starts = set()
    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        for member in archive.infolist():
            if member.compress_type == zipfile.ZIP_STORED:
                file.seek(member.header_offset)
                fields = ZIP_HEADER.unpack(file.read(ZIP_HEADER.size))
                starts.add(file.tell() + sum(fields))
    return starts


def _storage_start(header: Tensor) -> Any:
    """torch notes this on the storages that it loads without their values."""
    return header.untyped_storage()._checkpoint_offset


def _read_view(path: Path, header: Tensor) -> Tensor:
    """Read only what the tensor spans: DeepSpeed saves a whole model as views of one storage."""
    last = sum((size - 1) * step for size, step in zip(header.shape, header.stride(), strict=True))
    span = torch.empty(last + 1 if header.numel() else 0, dtype=header.dtype, device="cpu")
    with path.open("rb") as file:
        file.seek(_storage_start(header) + header.storage_offset() * header.itemsize)
        if file.readinto(span.view(torch.uint8).numpy().data) != span.nbytes:
            raise EOFError("it ends within a tensor")
    return span.as_strided(header.shape, header.stride()).contiguous()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path} is damaged or holds more than tensors; code in a pickle is never run"
        ) from error
    except (FileNotFoundError, PermissionError) as error:
        raise ModelError(f"cannot read weights from {path}: {error.strerror or error}") from error
    except DAMAGE as error:
        reason = str(error).split(". ")[0]
        raise ModelError(f"cannot read weights from {path}, which may be incomplete: {reason}") from error


def _stamp(file: Path) -> tuple[int, ...]:
    """Changes whenever the file does. A copy can keep the modification time, but not the other two."""
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
