"""Storing matrices in eight bits, to keep a model file small. They are expanded again on loading."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from plotllm.model.checkpoints.tensor_files import Stored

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


def expanded(stored: Mapping[str, Stored]) -> dict[str, Stored]:
    def product(values: Stored, scale: Stored) -> Stored:
        return replace(values, dtype=scale.dtype, fetch=lambda: values.fetch() * scale.fetch())

    return {
        name: product(each, stored[name + SCALE]) if name + SCALE in stored else each
        for name, each in stored.items()
        if not name.endswith(SCALE)
    }
