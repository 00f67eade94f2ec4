"""What this device can do at best, and from that the least time that some work can take."""

from functools import cache

import torch

from benchmarks.timing import seconds
from plotllm.devices import has_fast_bfloat16, pick_device

RUNS = 5


@cache
def flops(device: torch.device, dtype: torch.dtype = torch.float32) -> float:
    """Return the operations a second of a large matrix product."""
    size = 2048 if device.type == "cpu" else 8192
    left, right = torch.randn(2, size, size, device=device, dtype=dtype)
    return 2 * size**3 / min(seconds(lambda: left @ right.T, 1) for _ in range(RUNS))


@cache
def bandwidth(device: torch.device) -> float:
    """Return the bytes a second of a pass over far more memory than any cache: the best of three kinds."""
    source, target = torch.rand(2, 2**26 if device.type == "cpu" else 2**29, device=device)
    passes = (source.sum, 1), (lambda: source.dot(target), 2), (lambda: target.copy_(source), 2)
    return max(count * source.nbytes / seconds(job, 1) for job, count in passes for _ in range(RUNS))


def least_seconds(
    device: torch.device, operations: float = 0, moved_bytes: float = 0, dtype: torch.dtype = torch.float32
) -> float:
    rate = max(flops(device, dtype), flops(device))  # emulated bfloat16 is no limit: float32 can do its work
    return max(operations / rate, moved_bytes / bandwidth(device))


def run() -> tuple[list[dict[str, object]], float]:
    """The speedup is that of bfloat16 over float32."""
    device = pick_device()
    single, half = flops(device), flops(device, torch.bfloat16)
    native = "native" if has_fast_bfloat16(device) else "emulated"
    return [
        {"peak": "float32 matrix product, GFLOP/s", "value": single / 1e9},
        {"peak": f"bfloat16 matrix product ({native}), GFLOP/s", "value": half / 1e9},
        {"peak": "memory bandwidth, GB/s", "value": bandwidth(device) / 1e9},
    ], half / single
