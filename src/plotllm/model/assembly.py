"""Token assembly (§3.2): the point block that stands in for an object in the prompt."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from plotllm.model.config import ModelConfig
from plotllm.model.featuriser import PointBatch
from plotllm.model.refinement import Refinement, start_at_zero


class PointBlock(nn.Module):
    def __init__(self, config: ModelConfig, text_width: int) -> None:
        super().__init__()
        self.layout = config.block
        width = config.encoder.width
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((width, *config.projector_widths, text_width)):
            layers += [nn.Linear(inputs, outputs), nn.GELU()]
        self.projector = nn.Sequential(*layers[:-1])
        self.markers = nn.Parameter(torch.zeros(config.k, width)) if config.markers else None
        self.doubt = nn.Parameter(torch.zeros(text_width)) if config.doubts else None
        self.marker_refinement = Refinement(config.marker_refinement, width, width)
        self.vocab_refinement = Refinement(config.vocab_refinement, text_width, config.vocab_refinement_width)
        if self.vocab_refinement.stats is not None:
            start_at_zero(self.vocab_refinement.stats[-1])

    def forward(self, points: PointBatch, part_embeddings: Tensor | None) -> Tensor:
        """Return (B, L, H): CLS, then for each region its `<part_k>` (B, K, H), marker and patches."""
        if self.layout == "flat":
            return self.projector(points.features)
        patches = points.features[:, 1:]
        slots = torch.arange(points.stats.shape[1], device=patches.device).expand(len(patches), -1)
        # Each piece carries its region, and a stable sort then interleaves them in this order.
        pieces = [(self.projector(points.features[:, :1]), slots[:, :1] - 1)]
        if part_embeddings is not None:
            pieces.append(
                (self.vocab_refinement(part_embeddings.float(), points.stats, points.adjacency), slots)
            )
        if self.markers is not None:
            markers = self.markers.expand(len(patches), -1, -1)
            if self.layout == "short":
                markers = markers + points.pool(patches)
            pieces.append(
                (self.projector(self.marker_refinement(markers, points.stats, points.adjacency)), slots)
            )
        if self.layout == "grouped":
            pieces.append((self.projector(patches), points.labels))
        tokens = torch.cat([piece.float() for piece, _ in pieces], dim=1)
        if self.doubt is not None:  # tells the language model that the object is unfamiliar
            tokens = tokens + points.unsure[:, None, None] * self.doubt
        order = torch.cat([regions for _, regions in pieces], dim=1).argsort(dim=1, stable=True)
        return tokens.gather(1, order[..., None].expand_as(tokens))
