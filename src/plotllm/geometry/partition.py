"""Geometric region partition (§3.1)."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from plotllm.errors import SettingError, ShapeError
from plotllm.geometry.graph import patch_graph, unit_rows
from plotllm.geometry.paper import paper_labels
from plotllm.geometry.regions import Regions
from plotllm.geometry.released import released_labels

RECIPES = {"released": released_labels, "paper": paper_labels}
MAX_PATCHES = 4096  # shortest paths take cubic time


def partition(centers: ArrayLike, features: ArrayLike, k: int = 16, recipe: str = "released") -> Regions:
    """Group patches into `k` non-empty regions, from their centres (P, 3) and features (P, D).

    "released" is what the released checkpoints were trained on; "paper" is Appendix A.
    """
    if recipe not in RECIPES:
        raise SettingError(f"recipe must be one of {', '.join(RECIPES)}, not {recipe!r}")
    centers = np.ascontiguousarray(centers, dtype=np.float32)
    features = np.ascontiguousarray(features, dtype=np.float32)
    if centers.shape[1:] != (3,) or features.ndim != 2 or len(features) != len(centers):
        raise ShapeError(
            f"expected centers (P, 3) and features (P, D), got {centers.shape} and {features.shape}"
        )
    if len(centers) > MAX_PATCHES:
        raise ShapeError(f"{len(centers)} patches are more than the limit of {MAX_PATCHES}")
    if not (np.isfinite(centers).all() and np.isfinite(features).all()):
        raise ShapeError("centers and features must be finite")
    if not isinstance(k, Integral) or not 1 <= k <= len(centers):
        raise SettingError(f"k must be a whole number from 1 to the {len(centers)} patches, not {k!r}")
    graph, _ = patch_graph(centers)
    return Regions.of(RECIPES[recipe](graph, centers, unit_rows(features), int(k)), centers, graph)
