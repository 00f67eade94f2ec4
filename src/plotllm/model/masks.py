"""The mask head: a segmenter that names points, and a reader that says which names a phrase means.

A mask is the chance that a point bears one of those names. So every phrase shares one pass over the
points, and costs only one pass of the language model over its own tokens.
"""

from typing import NamedTuple

from torch import Tensor, nn

from plotllm.geometry.colours import COLOURS
from plotllm.geometry.surface import PLACES
from plotllm.model.config import MaskConfig
from plotllm.model.segmenter import Segmenter


class Readings(NamedTuple):
    """Logits for n phrases, or their targets. Class 0 of places and colours is "none"."""

    names: Tensor  # (n, names)
    flags: Tensor  # (n, 2): it names no part, as in "the red part"; it asks for a half
    places: Tensor  # (n, 1 + PLACES)
    colours: Tensor  # (n, 1 + COLOURS)


class MaskHead(nn.Module):
    def __init__(self, point_width: int, text_width: int, config: MaskConfig) -> None:
        super().__init__()
        self.segmenter = Segmenter(point_width, config)
        self._sizes = [len(config.names), 2, 1 + len(PLACES), 1 + len(COLOURS)]
        self.norm = nn.LayerNorm(text_width, elementwise_affine=False)
        self.reader = nn.Sequential(
            nn.Linear(text_width, config.width), nn.GELU(), nn.Linear(config.width, sum(self._sizes))
        )
        # Of many names, a phrase means few.
        self.reader.get_parameter("2.bias").data[: len(config.names)] = -4

    def read(self, hidden: Tensor, spans: Tensor) -> Readings:
        """Read the prompts that the rows of `spans` (..., n, T) mark among the states (..., T, H)."""
        last = spans & (spans.cumsum(dim=-1) == spans.sum(dim=-1, keepdim=True))
        weights = last + 2 * spans / spans.sum(dim=-1, keepdim=True).clamp(min=1)
        pooled = (weights @ self.norm(hidden.float()))[spans.any(dim=-1)]
        return Readings(*self.reader(pooled).float().split(self._sizes, dim=1))
