"""Quantising a language model for torch's kernels, and keeping converted weights for the next load."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor, nn

from plotllm.atomic import atomic_path
from plotllm.errors import ModelError, OutputError
from plotllm.model.checkpoints.locating import Source
from plotllm.model.checkpoints.memory import is_large
from plotllm.model.checkpoints.tensor_files import Stored, open_tensor_file
from plotllm.model.checkpoints.weights import read_finite
from plotllm.model.network import Network
from plotllm.model.quantized import GROUP, Kind, matrix_of, quantizable
from plotllm.progress import bytes_progress, note
from plotllm.records import digest

FORMAT_VERSION = 2
PARTS = ":codes", ":scales"


def kept_path(name: str, source: Source, stored: Mapping[str, Stored], kernels: str, makers: object) -> Path:
    """Return the place for a file like `name`: one for each model and kind of `kernels`.

    It moves when the model's files or `makers` change.
    """
    model = source.name if source.on_hub else str(source.folder.resolve())
    files = {str(each.file.resolve()): each.stamp for each in stored.values()}
    mode, suffix = name.split(".")
    return _folder() / f"{mode}-{digest([model, kernels])}-{digest([files, makers])}.{suffix}"


@contextmanager
def replacing(path: Path, size: int) -> Iterator[Path]:
    """Yield where to write `size` bytes, which then take the place of `path` and its outdated versions."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for earlier in path.parent.glob(f"{path.stem.rpartition('-')[0]}-*{path.suffix}"):
            if earlier != path:  # another process may just have written that one
                earlier.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write in {path.parent}: {error.strerror}") from error
    if size > shutil.disk_usage(path.parent).free:
        raise OutputError(f"{path.parent} has no room for {size / 1e9:.1f} GB")
    with atomic_path(path) as scratch:
        yield scratch


def note_not_kept(error: Exception) -> None:
    note(f"the converted weights are not kept ({error}); PLOTLLM_CACHE can name another folder")


def _folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    # Unlike pathlib's, this `expanduser` does not fail for a user without a home.
    return Path(os.path.expanduser(os.environ.get("PLOTLLM_CACHE") or f"{caches}/plotllm"), "quantized")  # noqa: PTH111


def quantized_layers(network: Network) -> dict[str, nn.Module]:
    """Return the layers that quantising replaces, by their weights' names."""
    return {f"llm.{name}.weight": layer for name, layer in quantizable(network.llm).items()}


def quantize_layers(
    network: Network, kind: Kind, device: torch.device, source: Source, stored: Mapping[str, Stored]
) -> None:
    """Replace the linear layers one at a time, so that the whole model is never held unquantised."""
    layers = quantized_layers(network)
    # The packing depends on the kernels, down to the CPU's vector width.
    kernels = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else device.type
    makers = FORMAT_VERSION, kind.__name__, GROUP, str(torch.__version__), version("torchao"), list(layers)
    file = kept_path(f"{kind.mode}.safetensors", source, stored, kernels, makers)
    if not (packed := _read_kept(file, [name + part for name in layers for part in PARTS], device)):
        if is_large(network):
            note(f"quantising {source.name}; later loads reuse the result")
        with bytes_progress("Quantising", sum(stored[name].nbytes for name in layers)) as advance:
            for name, layer in layers.items():
                codes_and_scales = kind.pack(matrix_of(layer, read_finite(name, stored[name]).to(device)))
                packed.update(zip((name + part for part in PARTS), codes_and_scales, strict=True))
                advance(stored[name].nbytes)
        try:
            with replacing(file, sum(each.nbytes for each in packed.values())) as scratch:
                save_file(packed, scratch)
        except (OutputError, SafetensorError) as error:
            note_not_kept(error)
    for name, layer in layers.items():
        quantized = kind(layer, *(packed[name + part] for part in PARTS))
        network.set_submodule(name.removesuffix(".weight"), quantized)


def _read_kept(file: Path, names: list[str], device: torch.device) -> dict[str, Tensor]:
    """Return nothing if the file is absent or damaged."""
    packed = {}
    try:
        kept = open_tensor_file(file)
        with bytes_progress("Loading quantised weights", sum(kept[name].nbytes for name in names)) as advance:
            for name in names:
                packed[name] = kept[name].read().to(device)
                advance(kept[name].nbytes)
    except (ModelError, KeyError):
        return {}
    return packed
