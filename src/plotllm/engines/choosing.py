"""Choosing the engine and the device for a model, and loading it there."""

import torch

from plotllm.devices import pick_device
from plotllm.engines.engine import Engine
from plotllm.engines.pytorch import TorchEngine
from plotllm.errors import SettingError
from plotllm.model.checkpoints.loading import load_network
from plotllm.model.checkpoints.source import Source


def load_engine(
    source: Source,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    quantize: str | None = None,
    engine: str | None = None,
    group_patches: bool = False,
) -> Engine:
    """The options are those of `plotllm.load`."""
    if engine not in (None, TorchEngine.name):
        raise SettingError(f"engine must be torch, not {engine!r}")
    return TorchEngine(load_network(source, pick_device(device), dtype, group_patches, quantize))
