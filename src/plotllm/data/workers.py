"""Running one object's methods on every core."""

import mmap
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from plotllm.errors import DataError

Map = Callable[..., list[Any]]
_job: Any = None  # in a worker process


def shared_array(shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 memory that later forks share. Unlike /dev/shm, containers do not ration it."""
    return np.ndarray(shape, np.float32, mmap.mmap(-1, 4 * int(np.prod(shape))))


def usable_cores() -> int:
    """Return this process's share of the cores, where `torchrun` started several."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


@contextmanager
def workers(job: Any, fork: bool) -> Iterator[Map]:
    """Yield a function like `map`, for methods of `job`'s class.

    Threads suffice up to a few hundred objects a second, as the kernels release the GIL. Forks inherit
    `job` as it is now, and must leave torch alone.
    """
    if not fork:
        with ThreadPoolExecutor(usable_cores()) as threads:
            yield lambda method, *arguments: list(threads.map(partial(method, job), *arguments))
        return

    def run(method: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
        return list(processes.map(partial(_call, method), *arguments, chunksize=4))

    context = multiprocessing.get_context("fork")
    try:
        with ProcessPoolExecutor(usable_cores(), context, _adopt, (job,)) as processes:
            processes.submit(int).result()  # fork now, before the caller starts threads
            yield run
    except BrokenExecutor as error:
        raise DataError("a worker was killed, perhaps for lack of memory; run again to resume") from error


def _adopt(job: Any) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent winds down
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would wait for work for ever, and keep its parent's GPU memory."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_job, *arguments)
