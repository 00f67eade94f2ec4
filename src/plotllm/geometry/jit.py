"""How the geometry's loops are compiled, and where the results are kept."""

import os
import stat
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.cpython.unsafe.numbers import trailing_zeros

Function = TypeVar("Function", bound=Callable[..., Any])

config: Any = numba.config  # its settings are made at run time
lowest_bit = cast(Callable[[Any], int], trailing_zeros)  # for use in kernels only


def kernel(function: Function) -> Function:
    """Compile on first use and keep the result on disk.

    No fast-math: the released partition depends on float32 rounding in the written order.
    """
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    if not config.DISABLE_JIT:
        _ANNOUNCER.kept[compiled] = _keep(compiled)
    return compiled


def inlined(function: Function, any_order: bool = False) -> Function:
    """Compile into the kernels that call it. With `any_order`, sums may be reordered to suit SIMD."""
    fastmath = {"reassoc", "contract"} if any_order else False
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", fastmath=fastmath, **options)(function))


def _keep(compiled: Any) -> bool:
    """Numba tries NUMBA_CACHE_DIR, the package's folder and the user's cache. Then we try one more."""
    with suppress(RuntimeError):
        compiled.enable_caching()
        return True
    chosen = config.CACHE_DIR
    try:
        config.CACHE_DIR = _private_temporary_folder()
        compiled.enable_caching()
    except (RuntimeError, OSError):
        return False
    finally:
        config.CACHE_DIR = chosen
    return True


def _private_temporary_folder() -> str:
    """What is kept there gets run, so nobody else may be able to write to it."""
    user = os.getuid() if hasattr(os, "getuid") else None  # on Windows each user has their own already
    folder = Path(tempfile.gettempdir()) / f"plotllm-kernels-{user}"
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if user is not None and (status.st_uid, status.st_mode) != (user, stat.S_IFDIR | 0o700):
        raise PermissionError(folder)
    return str(folder)


class _Announcer(event.Listener):
    """Explains the wait, once. Numba sends this event only for what it does not find on disk."""

    def __init__(self) -> None:
        self.kept: dict[Any, bool] = {}
        self._first = threading.Lock()

    def on_start(self, started: event.Event) -> None:
        kept = self.kept.get(started.data["dispatcher"])
        if kept is None or not self._first.acquire(blocking=False):
            return
        from plotllm.progress import note

        sequel = "later runs reuse them" if kept else "set NUMBA_CACHE_DIR to a writable folder to keep them"
        note(f"compiling the geometry's kernels for this machine, which takes some seconds; {sequel}")

    def on_end(self, ended: event.Event) -> None:
        pass


_ANNOUNCER = _Announcer()
event.register("numba:compile", _ANNOUNCER)
