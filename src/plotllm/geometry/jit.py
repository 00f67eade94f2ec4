"""How the geometry's loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use and keep the result on disk.

    No fast-math: the released partition depends on float32 rounding in the written order.
    """
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
