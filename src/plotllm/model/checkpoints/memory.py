"""Choosing a precision that fits, before any weight is read."""

import torch

from plotllm.devices import free_bytes
from plotllm.errors import ModelError, SettingError
from plotllm.model.network import Network

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
HEADROOM = 1.05  # activations and an object's key/value cache
SMALL = 500_000_000  # parameters; below this, float32 costs a GPU little and is exact


def pick_dtype(
    network: Network, device: torch.device, wanted: str | torch.dtype | None, name: str
) -> torch.dtype:
    """Return the language model's dtype: `wanted`, or the fastest that fits in the free memory."""
    language = sum(parameter.numel() for parameter in network.llm.parameters())
    rest = sum(parameter.numel() for parameter in network.parameters()) - language
    needs = {key: (language * dtype.itemsize + rest * 4) * HEADROOM for key, dtype in DTYPES.items()}
    order = _by_speed(device, language)
    choices = order if wanted is None else [str(wanted).lower().removeprefix("torch.")]
    if choices[0] not in DTYPES:
        raise SettingError(f"dtype must be one of {', '.join(DTYPES)}, not {wanted!r}")
    free = free_bytes(device)
    for choice in choices:
        if needs[choice] <= free:
            return DTYPES[choice]
    smallest = min(choices, key=needs.__getitem__)
    fits = [f"dtype {key} ({needs[key] / 1e9:.1f} GB)" for key in order if needs[key] <= free]
    if device.type != "cpu" and needs["bfloat16"] <= free_bytes(torch.device("cpu")):
        fits.append("device cpu")
    raise ModelError(
        f"{name} needs {needs[smallest] / 1e9:.1f} GB in {smallest}, but {free / 1e9:.1f} GB is free "
        f"on {device}. What would fit: {', or '.join([*fits, 'the bundled model'])}"
    )


def _by_speed(device: torch.device, parameters: int) -> list[str]:
    if device.type == "cpu" or parameters < SMALL:
        return ["float32", "bfloat16"]
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return ["bfloat16" if native else "float16"]
