"""Storing matrices in eight bits, to keep a model file small. They are expanded again on loading."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

SCALE = ":scale"
SMALLEST = 16384  # elements; smaller tensors save little and tend to matter more


def compacted(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replace each large matrix by int8 values and one float32 scale for each row."""
    stored = dict(state)
    for name, value in state.items():
        if value.ndim == 2 and value.is_floating_point() and value.numel() >= SMALLEST:
            scale = value.float().abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / 127
            stored[name], stored[name + SCALE] = (value / scale).round().to(torch.int8), scale
    return stored


def expanded(stored: dict[str, Any]) -> dict[str, Any]:
    for name in [name for name in stored if name + SCALE in stored]:
        stored[name] = stored[name] * stored.pop(name + SCALE)
    return stored
