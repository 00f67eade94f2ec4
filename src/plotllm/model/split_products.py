"""Linear layers as precise as float32, on a GPU's 16-bit matrix units. For inference with frozen weights.

A float32 number is the sum of two float16 numbers to 22 bits, so three of their four products give
the whole. The matrix units' peak is far more than three times that of float32 arithmetic.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from torch.overrides import TorchFunctionMode

TILE = {"ROWS": 128, "COLUMNS": 128, "STEP": 32, "num_warps": 8, "num_stages": 3}


class SplitProducts(TorchFunctionMode):
    """Within this context, `F.linear` takes that route. Its inputs must be within float16's range."""

    def __init__(self) -> None:
        super().__init__()
        self._weights: dict[tuple[int, torch.Size], tuple[Tensor, Tensor, float]] = {}

    @classmethod
    def tried_on(cls, device: torch.device) -> Self:
        """Raises unless the kernel compiles, launches and gives the right result on this device."""
        values = torch.randn(328, 256, generator=torch.Generator().manual_seed(0)).to(device)
        arguments = values[:200], values[200:], values[0, :128]
        exact = F.linear(*(each.double() for each in arguments))
        if not (cls()._linear(*arguments) - exact).norm() < 2e-6 * exact.norm():
            raise RuntimeError("its products are not precise on this device")
        return cls()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear and args[0].dtype == torch.float32 and args[0].shape[-1] % TILE["STEP"] == 0:
            return self._linear(*args, **kwargs or {})
        return func(*args, **kwargs or {})

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if (key := (weight.data_ptr(), weight.shape)) not in self._weights:
            self._weights[key] = _split(weight)
        (width, depth), rows = weight.shape, input.shape[:-1].numel()
        output = input.new_empty(*input.shape[:-1], width)
        grid = (triton.cdiv(rows, TILE["ROWS"]) * triton.cdiv(width, TILE["COLUMNS"]),)
        with torch.cuda.device_of(input):
            _product[grid](input.contiguous(), *self._weights[key], bias, output, rows, width, depth, **TILE)
        return output


def _split(weight: Tensor) -> tuple[Tensor, Tensor, float]:
    """Scaled by a power of two to the top of float16's range, or the low halves would underflow."""
    scale = 2.0 ** (14 - math.frexp(weight.abs().max().item())[1])
    scaled = weight.contiguous() * scale
    high = scaled.half()
    return high, (scaled - high).half(), 1 / scale


@triton.jit(do_not_specialize=["rows"])
def _product(
    inputs: tl.tensor,
    high_weights: tl.tensor,
    low_weights: tl.tensor,
    scale: tl.tensor,
    biases: tl.tensor,
    outputs: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    depth: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    across = tl.cdiv(width, COLUMNS)
    row = (tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    column = (tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    # Tiles that overhang read the last row or column again, and write nothing there.
    left = inputs + tl.minimum(row, rows - 1) * depth + tl.arange(0, STEP)[None, :]
    right = tl.minimum(column, width - 1) * depth + tl.arange(0, STEP)[:, None]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, depth, STEP):
        values = tl.load(left + start)
        high = values.to(tl.float16)
        low = (values - high.to(tl.float32)).to(tl.float16)
        high_weight = tl.load(high_weights + right + start)
        # The matrix units round their sums towards zero, so each step starts a sum of its own.
        part = tl.dot(high, tl.load(low_weights + right + start), tl.dot(low, high_weight))
        total += tl.dot(high, high_weight, part)
    total *= scale
    if biases is not None:
        total += tl.load(biases + tl.minimum(column, width - 1))
    tl.store(outputs + row * width + column, total, (row < rows) & (column < width))
