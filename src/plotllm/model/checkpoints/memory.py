"""Choosing a precision that fits, before any weight is read."""

import torch

from plotllm.devices import free_bytes, has_fast_bfloat16
from plotllm.errors import ModelError, SettingError
from plotllm.model.network import Network
from plotllm.model.quantized import Kind, kinds_for, quantizable

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
HEADROOM = 0.05  # activations and an object's key/value cache, as a share of the unquantised weights
SMALL = 500_000_000  # parameters; below this, float32 costs little and is exact
CPU = torch.device("cpu")


def is_large(network: Network) -> bool:
    return _count(network.llm) >= SMALL


def pick_dtype(
    network: Network,
    device: torch.device,
    wanted: str | torch.dtype | None,
    name: str,
    kind: Kind | None = None,
) -> torch.dtype:
    """Return the language model's dtype: `wanted`, or the fastest that fits in the free memory."""
    order = _by_speed(network, device, kind)
    choices = order if wanted is None else [str(wanted).lower().removeprefix("torch.")]
    if choices[0] not in DTYPES:
        raise SettingError(f"dtype must be one of {', '.join(DTYPES)}, not {wanted!r}")
    free = free_bytes(device)
    for choice in choices:
        if (need := _need(network, choice, kind)) <= free:
            return DTYPES[choice]
    others = {f"dtype {each}": _need(network, each, kind) for each in order}
    for other in kinds_for(device):
        others[f"quantize {other.mode}"] = _need(network, order[-1], other)
    fits = [f"{option} ({size / 1e9:.1f} GB)" for option, size in others.items() if size <= free]
    if device.type != "cpu" and _need(network, "bfloat16", kind) <= free_bytes(CPU):
        fits.append("device cpu")
    raise ModelError(
        f"{name} needs {need / 1e9:.1f} GB in {kind.mode if kind else choices[-1]}, but {free / 1e9:.1f} GB "
        f"is free on {device}. What would fit: {', or '.join([*fits, 'the bundled model'])}"
    )


def _by_speed(network: Network, device: torch.device, kind: Kind | None) -> list[str]:
    """The last is the smallest."""
    if not is_large(network):
        return ["float32", "bfloat16"]
    if has_fast_bfloat16(device):
        return ["bfloat16"]
    if device.type != "cpu":
        return ["float16"]
    # Quantised layers do nearly all the work, so float32 would only add memory.
    return ["bfloat16"] if kind else ["float32", "bfloat16"]


def _need(network: Network, dtype: str, kind: Kind | None) -> float:
    language, size = _count(network.llm), DTYPES[dtype].itemsize
    need = language * size * (1 + HEADROOM) + (_count(network) - language) * 4
    if kind is None:
        return need
    return need - sum(map(_count, quantizable(network.llm).values())) * (size - kind.bytes_per_weight)


def _count(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
