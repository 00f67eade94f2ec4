"""Sampling, grouping and the partition, on one core."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree
from torch import Tensor

import plotllm
from benchmarks.models import random_cloud
from benchmarks.timing import row, seconds
from plotllm.geometry.cloud import Cloud
from plotllm.geometry.patches import make_patches
from plotllm.geometry.search import PointIndex

# The authors' partition cannot be run here. It was measured to take this many times the yardstick.
YARDSTICKS_PER_PARTITION = 9.7
KINDS = ("surface", "flat", "clustered")
CLOUDS = 5


def plain_groups(xyz: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows of 512 centres and of their 32 neighbours, by a torch loop and a dense top-k."""
    picks, gaps = [xyz.new_zeros((), dtype=torch.long)], torch.full_like(xyz[:, 0], torch.inf)
    for _ in range(511):
        gaps = torch.minimum(gaps, (xyz - xyz[picks[-1]]).square().sum(dim=1))
        picks.append(gaps.argmax())
    centers = torch.stack(picks)
    return centers, torch.cdist(xyz[centers], xyz).topk(32, largest=False).indices


def stand_in_seconds(centers: np.ndarray) -> float:
    lengths, heads = KDTree(centers).query(centers, range(2, 14))
    graph = csr_array((lengths.ravel(), (np.repeat(np.arange(len(centers)), 12), heads.ravel())))
    return YARDSTICKS_PER_PARTITION * seconds(lambda: shortest_path(graph, method="D", directed=False))


def library_groups(xyz: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray]:
    """The same by fpsample's fastest exact method and SciPy's k-d tree."""
    import fpsample  # only here, so that `prepare`'s benchmark runs without it

    centers = fpsample.bucket_fps_kdline_sampling(xyz, 512, height, start_idx=0)
    return centers, KDTree(xyz, balanced_tree=False).query(xyz[centers], 32)[1]


def our_groups(xyz: np.ndarray, first: int = 0) -> tuple[np.ndarray, np.ndarray]:
    index = PointIndex(xyz)
    centers = index.farthest_points(512, first)
    return centers, index.nearest(xyz[centers], 32)[0]


def clouds_of(kind: str, points: int) -> list[Cloud]:
    def make(seed: int) -> Cloud:
        rng, cloud = np.random.default_rng(seed), random_cloud(seed, points)
        if kind == "flat":
            return Cloud(rng.random((points, 3)) * [1, 0.6, 0], cloud.rgb)
        if kind == "clustered":
            clump = rng.integers(20, size=points)
            return Cloud(rng.normal(size=(20, 3))[clump] + cloud.xyz * 0.8 ** clump[:, None] / 3, cloud.rgb)
        return cloud

    return [make(seed) for seed in range(CLOUDS)]


def each_seconds(job: Callable[[Any], object], inputs: Sequence[Any], repeats: int = 9) -> float:
    return seconds(lambda: [job(each) for each in inputs], repeats) / len(inputs)


def check_groups(xyz: np.ndarray, centers: np.ndarray, groups: np.ndarray) -> None:
    ours = our_groups(xyz, int(centers[0]))  # fpsample counts its start in its tree's order
    assert np.array_equal(centers, ours[0])
    # `cdist` rounds near ties for 32nd place its own way.
    assert (np.sort(groups) == np.sort(ours[1])).all(axis=1).mean() > 0.9


def sampling_row(kind: str, points: int) -> dict[str, object]:
    """Only our side sorts, normalises and gathers, except against the libraries, where neither does."""
    clouds = clouds_of(kind, points)
    arrays = [make_patches(cloud, points=points).xyz for cloud in clouds]
    tensors = [torch.from_numpy(xyz) for xyz in arrays]
    check_groups(arrays[0], *(each.numpy() for each in plain_groups(tensors[0])))
    check_groups(arrays[0], *library_groups(arrays[0], 5))
    plain = each_seconds(plain_groups, tensors[: 2**16 // points or 1], 3)
    ours = each_seconds(lambda cloud: make_patches(cloud, points=points).groups(), clouds)
    library = min(each_seconds(partial(library_groups, height=height), arrays, 3) for height in (3, 5, 7))
    search = each_seconds(our_groups, arrays)
    rivals = {"fpsample + SciPy ms": library * 1e3, "our search ms": search * 1e3, "ahead": library / search}
    return row(f"sampling and grouping, {kind}, {points}", plain, ours) | rivals


def partition_row(recipe: str, kind: str, patches: int) -> dict[str, object]:
    rng = np.random.default_rng(0)
    centers = [make_patches(cloud, patches=patches).centers for cloud in clouds_of(kind, 8192)]
    features = [
        np.sin(each @ rng.normal(0, 2, (3, 384)) + rng.uniform(0, 7, 384), dtype="f4") for each in centers
    ]
    pairs = list(zip(centers, features, strict=True))
    ours = each_seconds(lambda pair: plotllm.partition(*pair, 16, recipe), pairs)
    return row(
        f"partition against a stand-in, {recipe}, {kind}, {patches}",
        fmean(map(stand_in_seconds, centers)),
        ours,
    )


def run() -> tuple[list[dict[str, object]], float]:
    torch.set_num_threads(1)
    rows = [partition_row("released", kind, 512) for kind in KINDS]
    rows += [partition_row("released", "surface", patches) for patches in (128, 2048)]
    rows += [partition_row("paper", "surface", 512)]
    rows += [sampling_row(kind, 8192) for kind in KINDS]
    rows += [sampling_row("surface", points) for points in (2048, 65536)]
    return rows, cast(float, rows[0]["speedup"])
