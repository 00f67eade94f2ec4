"""The pointer head, which the paper does not have.

The logit of `<part_k>` gains the match between the hidden state and region k's features. Without it a
model must find the patches, trace them to their label and copy it, which small models do not learn.
It works in reverse too: where the text cites `<part_k>`, the embedding gains those features.
"""

from torch import Tensor, nn

from plotllm.model.featuriser import PointBatch
from plotllm.model.refinement import start_at_zero


class Pointer(nn.Module):
    def __init__(self, point_width: int, text_width: int, width: int) -> None:
        super().__init__()
        self.key = nn.Sequential(nn.Linear(point_width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.query = nn.Linear(text_width, width)
        self.value = nn.Linear(width, text_width, bias=False)
        start_at_zero(self.value)

    def keys(self, points: PointBatch) -> Tensor:
        """Return (B, K, width), in the order of the part tokens."""
        keys = self.key(points.pool(points.features[:, 1:]))
        return keys.gather(1, points.token_labels.argsort(dim=1)[..., None].expand_as(keys))

    def read(self, cites: Tensor, keys: Tensor) -> Tensor:
        """Return (B, T, H) for tokens that are one-hot (B, T, K) in the slot they cite, or all zero."""
        return cites.to(keys.dtype) @ self.value(keys)

    def forward(self, hidden: Tensor, keys: Tensor) -> Tensor:
        """Return scores (n, K) of hidden states (n, H) against their objects' keys (n or 1, K, width)."""
        return (self.query(hidden.float())[:, None] * keys).sum(dim=2) * keys.shape[2] ** -0.5
