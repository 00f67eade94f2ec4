"""How the geometry's loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.cpython.unsafe.numbers import trailing_zeros

Function = TypeVar("Function", bound=Callable[..., Any])

lowest_bit = cast(Callable[[Any], int], trailing_zeros)  # for use in kernels only


def kernel(function: Function) -> Function:
    """Compile on first use and keep the result on disk.

    No fast-math: the released partition depends on float32 rounding in the written order.
    """
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Function, any_order: bool = False) -> Function:
    """Compile into the kernels that call it. With `any_order`, sums may be reordered to suit SIMD."""
    fastmath = {"reassoc", "contract"} if any_order else False
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", fastmath=fastmath, **options)(function))
