"""Quantising a language model while it loads, and keeping the result for the next time."""

import os
import shutil
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from plotllm.atomic import atomic_path
from plotllm.errors import ModelError, OutputError
from plotllm.model.checkpoints.mapped import MappedTensors
from plotllm.model.checkpoints.source import Source
from plotllm.model.checkpoints.weights import copied
from plotllm.model.network import Network
from plotllm.model.quantized import GROUP, Kind, matrix_of, quantizable
from plotllm.progress import bytes_progress, note
from plotllm.records import digest

FORMAT_VERSION = 1
PARTS = ":codes", ":scales"


class Quantizer:
    """Takes the linear layers' weights one at a time, so the whole model is never held unquantised."""

    def __init__(
        self, network: Network, kind: Kind, device: torch.device, source: Source, stored: MappedTensors
    ) -> None:
        self._network, self._kind, self._device = network, kind, device
        self.layers = {f"llm.{name}.weight": layer for name, layer in quantizable(network.llm).items()}
        # The packing depends on the kernels, down to the CPU's vector width.
        kernels = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else device.type
        model = source.name if source.on_hub else str(source.folder.resolve())
        self._stem = f"{kind.mode}-{digest([model, kernels])}"
        files = {str(file.resolve()): stamp for file, stamp in stored.stamps.items()}
        makers = FORMAT_VERSION, GROUP, str(torch.__version__), version("torchao")
        self._file = _folder() / f"{self._stem}-{digest([files, makers, list(self.layers)])}.safetensors"
        self._packed = self._read()
        self.is_new = not self._packed

    def take(self, name: str, weight: Tensor) -> Tensor:
        """Return a placeholder. After the first time, `weight` is not even read."""
        if self.is_new:
            if not (matrix := matrix_of(self.layers[name], weight.to(self._device))).isfinite().all():
                # Rounding would turn them into ordinary numbers.
                raise ModelError(f"the model's weights are damaged: {name} has values that are not finite")
            self._packed.update(zip((name + part for part in PARTS), self._kind.pack(matrix), strict=True))
        return torch.empty_like(weight, device="meta")

    def finish(self) -> None:
        """Put the quantised layers in place."""
        for name, layer in self.layers.items():
            quantized = self._kind(layer, *(self._packed[name + part] for part in PARTS))
            self._network.set_submodule(name.removesuffix(".weight"), quantized)
        if self.is_new:
            try:
                self._write()
            except (OutputError, OSError, SafetensorError) as error:
                note(f"the quantised weights are not kept ({error}); PLOTLLM_CACHE can name another folder")

    def _read(self) -> dict[str, Tensor]:
        """Return nothing if the file is absent or damaged."""
        packed = {}
        try:
            kept = MappedTensors([self._file])
            with bytes_progress(
                "Loading quantised weights", sum(each.nbytes for each in kept.values())
            ) as advance:
                for name in (name + part for name in self.layers for part in PARTS):
                    packed[name] = copied(kept.pop(name), self._device)
                    advance(packed[name].nbytes)
        except (ModelError, KeyError):
            return {}
        return packed

    def _write(self) -> None:
        folder = self._file.parent
        folder.mkdir(parents=True, exist_ok=True)
        for outdated in folder.glob(f"{self._stem}-*.safetensors"):
            outdated.unlink(missing_ok=True)
        size = sum(each.nbytes for each in self._packed.values())
        if size > shutil.disk_usage(folder).free:
            raise OutputError(f"{folder} has no room for {size / 1e9:.1f} GB")
        with atomic_path(self._file) as scratch:
            save_file(self._packed, scratch)


def _folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    # Unlike pathlib's, this `expanduser` does not fail for a user without a home.
    return Path(os.path.expanduser(os.environ.get("PLOTLLM_CACHE") or f"{caches}/plotllm"), "quantized")  # noqa: PTH111
