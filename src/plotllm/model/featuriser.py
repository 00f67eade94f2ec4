"""An object after the frozen encoder and the partition: all that the language model's side needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from plotllm.errors import ShapeError
from plotllm.geometry.cloud import Cloud, Up
from plotllm.geometry.partition import Regions, partition
from plotllm.geometry.patches import Patches, make_patches
from plotllm.model.config import EncoderConfig
from plotllm.model.encoder import PointEncoder


@dataclass(frozen=True, eq=False)
class Encoding:
    features: np.ndarray  # (1 + P, D), CLS first
    centers: np.ndarray  # float32 (P, 3)
    regions: Regions
    # Region k is labelled <part_{labels[k]}>. Only the permutation probe (Appendix H) sets this.
    token_labels: np.ndarray | None = None
    unsure: bool = False  # the object is unlike the training data


class PointBatch(NamedTuple):
    features: Tensor  # (B, 1 + P, D)
    labels: Tensor  # (B, P)
    stats: Tensor  # (B, K, 7)
    adjacency: Tensor  # (B, K, K)
    token_labels: Tensor  # (B, K)
    unsure: Tensor  # (B,)

    @classmethod
    def of(cls, encodings: Sequence[Encoding], device: torch.device) -> "PointBatch":
        def row(encoding: Encoding) -> tuple[np.ndarray, ...]:
            regions, tokens = encoding.regions, encoding.token_labels
            tokens = np.arange(len(regions.stats)) if tokens is None else tokens
            return (
                encoding.features,
                regions.labels,
                regions.stats,
                regions.adjacency,
                tokens,
                np.array(encoding.unsure),
            )

        columns = zip(*map(row, encodings), strict=True)
        return cls(*(torch.from_numpy(np.stack(column)) for column in columns)).to(device)

    def to(self, device: torch.device) -> "PointBatch":
        features, *rest = (each.to(device) for each in self)
        return PointBatch(features.float(), *rest)

    def pool(self, values: Tensor) -> Tensor:
        """Return each region's mean (B, K, ·) of per-patch `values` (B, P, ·)."""
        slots = torch.arange(self.stats.shape[1], device=values.device)
        members = (self.labels[:, None] == slots[:, None]).float()
        return (members / members.sum(dim=2, keepdim=True)).to(values.dtype) @ values


def patches_for(
    config: EncoderConfig,
    cloud: Cloud,
    up: Up = "z",
    first_center: int | None = None,
    kept: np.ndarray | None = None,
) -> Patches:
    return make_patches(
        cloud,
        up=up,
        first_center=first_center,
        kept=kept,
        points=config.points,
        patches=config.patches,
        group_size=config.group_size,
    )


@dataclass(frozen=True, eq=False)
class Featuriser:
    """The frozen half of a model, from patches to an encoding. It needs no language model."""

    encoder: PointEncoder
    k: int
    recipe: str

    def features(self, objects: Sequence[Patches]) -> np.ndarray:
        """Return float32 (B, 1 + P, D) for objects with equally many patches."""
        return self.group_features([each.groups() for each in objects], [each.centers for each in objects])

    @torch.no_grad()
    def group_features(self, groups: Sequence[np.ndarray], centers: Sequence[np.ndarray]) -> np.ndarray:
        """The same, from each object's gathered groups and its centres."""
        inputs = (torch.from_numpy(np.stack(each)).to(self.encoder.cls_token) for each in (groups, centers))
        return self.encoder(*inputs).float().cpu().numpy()

    def partitioned(self, centers: np.ndarray, features: np.ndarray) -> Encoding:
        if len(centers) < self.k:
            raise ShapeError(f"too few distinct points for {self.k} regions")
        return Encoding(features, centers, partition(centers, features[1:], self.k, self.recipe))

    def encode(self, patches: Patches) -> Encoding:
        return self.partitioned(patches.centers, self.features([patches])[0])

    @cached_property
    def signature(self) -> dict[str, str | int]:
        """Stored features are good only for a model with the same signature."""
        return {"encoder": self.encoder.fingerprint(), "k": self.k, "partition": self.recipe}
