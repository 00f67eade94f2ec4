"""Sampling, grouping and the partition, on one core."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree
from torch import Tensor

import plotllm
from benchmarks.models import random_cloud, random_encoding
from benchmarks.timing import row, seconds
from plotllm.geometry.patches import make_patches

# The authors' partition cannot be run here. It was measured to take this many times the yardstick.
YARDSTICKS_PER_PARTITION = 9.7


def plain_groups(xyz: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows of 512 centres and of their 32 neighbours, by a torch loop and a dense top-k."""
    picks, gaps = [xyz.new_zeros((), dtype=torch.long)], torch.full_like(xyz[:, 0], torch.inf)
    for _ in range(511):
        gaps = torch.minimum(gaps, (xyz - xyz[picks[-1]]).square().sum(dim=1))
        picks.append(gaps.argmax())
    centers = torch.stack(picks)
    return centers, torch.cdist(xyz[centers], xyz).topk(32, largest=False).indices


def authors_partition_seconds(centers: np.ndarray) -> float:
    lengths, heads = KDTree(centers).query(centers, range(2, 14))
    graph = csr_array((lengths.ravel(), (np.repeat(np.arange(len(centers)), 12), heads.ravel())))
    return YARDSTICKS_PER_PARTITION * seconds(lambda: shortest_path(graph, method="D", directed=False))


def run() -> tuple[list[dict[str, object]], float]:
    torch.set_num_threads(1)
    clouds, encodings = (
        [random_cloud(seed) for seed in range(5)],
        [random_encoding(seed) for seed in range(5)],
    )
    patches = [make_patches(cloud, first_center=0) for cloud in clouds]
    points = [torch.from_numpy(each.xyz) for each in patches]
    for ours, xyz in zip(patches, points, strict=True):
        assert plain_groups(xyz)[0].tolist() == ours.center_rows.tolist()

    baseline = sum(authors_partition_seconds(each.centers) for each in encodings) / 5
    times = {
        recipe: seconds(
            lambda r=recipe: [plotllm.partition(e.centers, e.features[1:], 16, r) for e in encodings], 9
        )
        / 5
        for recipe in ("released", "paper")
    }
    rows = [row(f"partition, {recipe}", baseline, time) for recipe, time in times.items()]
    plain = seconds(lambda: [plain_groups(xyz) for xyz in points]) / 5
    ours = seconds(lambda: [make_patches(cloud).groups() for cloud in clouds], 9) / 5
    return [*rows, row("sampling and grouping", plain, ours)], baseline / times["released"]
