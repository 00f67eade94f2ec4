"""Making batches ahead of their use, in other processes, so that a GPU is not kept waiting."""

import gc
import multiprocessing
import os
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import torch
from torch.utils.data import DataLoader

from plotllm.errors import DataError
from plotllm.ranks import local_size

T = TypeVar("T")
MOST_WORKERS = 15


def usable_cores() -> int:
    """Return this process's share of the cores, where `torchrun` started several."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // local_size(), 1)


def worker_count(wanted: int | None, device: torch.device) -> int:
    """By default none for the CPU, whose cores are busy already. Workers share the data by forking."""
    if "fork" not in multiprocessing.get_all_start_methods():
        return 0
    if wanted is not None:
        return wanted
    return min(usable_cores() - 1, MOST_WORKERS) if device.type == "cuda" else 0


class Ahead(Generic[T]):
    """`take(i)` is `make(i)`, which must not use a GPU. It is fast while i counts up towards `count`."""

    def __init__(self, make: Callable[[int], T], count: int, workers: int) -> None:
        self._make, self._count, self._workers = make, count, workers
        self._coming: Iterator[T] = iter(())
        self._next = -1

    def take(self, number: int) -> T:
        in_order, self._next = number == self._next, number + 1
        # The first is made here, before forking, so that kernels are compiled only once.
        made = self._receive() if self._workers and in_order else self._make(number)
        if self._next == self._count:
            self._coming = iter(())  # which ends the workers
        elif self._workers and not in_order:
            numbers: Any = range(self._next, self._count)
            loader = DataLoader(
                numbers,
                batch_size=None,
                collate_fn=self._make,  # type: ignore[arg-type]
                num_workers=self._workers,
                multiprocessing_context="fork",
                worker_init_fn=lambda _: gc.freeze(),  # or collecting would copy the shared memory
                generator=torch.Generator(),  # or it would draw from the step's random stream
            )
            self._coming = iter(loader)
        return made

    def _receive(self) -> T:
        try:
            return next(self._coming)
        except RuntimeError as error:
            if "DataLoader worker (pid" not in str(error):
                raise
            raise DataError("a worker was killed, perhaps for lack of memory; run again to resume") from error
