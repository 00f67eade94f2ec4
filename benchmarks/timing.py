"""The clock that the benchmarks share."""

import time
from collections.abc import Callable
from statistics import median

import torch


def seconds(job: Callable[[], object], repeats: int = 3, warm: bool = True) -> float:
    """Return the median time of `job`, by default after one run that compiles and fills caches."""
    times = []
    for _ in range(warm + repeats):
        start = time.perf_counter()
        job()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return median(times[warm:])


def row(path: str, baseline: float, ours: float) -> dict[str, object]:
    return {"path": path, "baseline ms": baseline * 1e3, "ours ms": ours * 1e3, "speedup": baseline / ours}
