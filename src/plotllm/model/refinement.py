"""Structural refinement (§3.3): MSR on the markers, and the same on part embeddings (Appendix I)."""

import torch
from torch import Tensor, nn

STATS = 7
INITIAL_SCALE = 0.05


class Refinement(nn.Module):
    """Two residual steps on one vector per region: from its statistics, then from its neighbours.

    The "fused" form has only the second step, which then reads the statistics too.
    """

    def __init__(self, branches: str, width: int, hidden: int) -> None:
        super().__init__()
        self.stats = self.graph = None
        if branches in ("stats", "both"):
            self.stats = nn.Sequential(
                nn.Linear(STATS, hidden, bias=False), nn.GELU(), nn.Linear(hidden, width, bias=False)
            )
            self.stats_scale = nn.Parameter(torch.tensor([INITIAL_SCALE]))  # FSDP cannot shard a scalar
        if branches in ("graph", "both", "fused"):
            self.graph = MessagePassing(width, hidden, reads_stats=branches == "fused")
            self.graph_scale = nn.Parameter(torch.tensor([INITIAL_SCALE]))

    def forward(self, vectors: Tensor, stats: Tensor, adjacency: Tensor) -> Tensor:
        if self.stats is not None:  # Eq. 1
            vectors = vectors + self.stats_scale * self.stats(stats)
        if self.graph is not None:  # Eq. 2
            vectors = vectors + self.graph_scale * self.graph(vectors, stats, adjacency)
        return vectors


class MessagePassing(nn.Module):
    """Eq. 3. The update has biases, as in the release; Appendix B says it has none."""

    def __init__(self, width: int, hidden: int, reads_stats: bool) -> None:
        super().__init__()
        self.W_s = nn.Linear(width, hidden, bias=False)
        self.W_n = nn.Linear(width, hidden, bias=False)
        self.W_g = nn.Linear(STATS, hidden, bias=False) if reads_stats else None
        self.mlp = nn.Sequential(nn.Linear(hidden, hidden), nn.GELU(), nn.Linear(hidden, width))
        start_at_zero(self.mlp[-1])

    def forward(self, vectors: Tensor, stats: Tensor, adjacency: Tensor) -> Tensor:
        neighbours = adjacency @ self.W_n(vectors) / adjacency.sum(dim=2, keepdim=True).clamp(min=1)
        message = self.W_s(vectors) + neighbours
        return self.mlp(message if self.W_g is None else message + self.W_g(stats))


def start_at_zero(layer: nn.Module) -> None:
    """Make a residual branch begin as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
