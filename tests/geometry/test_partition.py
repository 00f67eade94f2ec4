import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from miniature import blob
from scipy.sparse.csgraph import connected_components, shortest_path

import plotllm
from plotllm.data.packs import PACK_KS, read_pack, write_pack
from plotllm.geometry.graph import patch_graph, unit_rows
from plotllm.geometry.growth import Level
from plotllm.geometry.released_partition import fine_level

KEPT_CASES = [0, 5, 12, 22, 26, 39]  # those of the 40 that are in the repository
arrays_of = functools.cache(lambda folder: dict(np.load(folder / "partition_cases.npz")))


@pytest.fixture(params=range(40))
def reference(request, reference_folder):
    """One case, its centres and its features."""
    if request.param in KEPT_CASES:
        folder, row = reference_folder, KEPT_CASES.index(request.param)
    else:
        folder, row = request.getfixturevalue("shared") / "reference", request.param
    case = {key: values[row] for key, values in arrays_of(folder).items()}
    return case, case["centers"], case["features"].astype(np.float32)


def pieces(joined, members):
    return connected_components(joined[np.ix_(members, members)])[0]


def test_released_recipe_equals_the_reference_at_every_stage(reference):
    case, centers, features = reference
    graph, gate = patch_graph(centers)
    assert gate == pytest.approx(case["gate"], rel=1e-14)
    assert np.array_equal(graph.matrix(), np.unpackbits(case["graph_bits"], axis=-1))
    fine = fine_level(graph, centers, unit_rows(features))
    assert np.array_equal(fine.superpoints, case["labels_superpoint"])
    assert np.array_equal(fine.grown, case["labels_grown"])
    assert np.array_equal(fine.labels, case["labels_r64"])
    for k in (8, 32, 16):
        regions = plotllm.partition(centers, features, k=k)
        assert np.array_equal(regions.labels, case[f"labels_k{k}"])
    assert np.array_equal(regions.adjacency, case["adjacency_k16"])
    np.testing.assert_allclose(regions.stats, case["stats_k16"], atol=1e-6)


def test_paper_recipe_is_balanced_and_connected(reference):
    case, centers, features = reference
    labels = plotllm.partition(centers, features, recipe="paper").labels
    sizes, joined = np.bincount(labels), np.unpackbits(case["graph_bits"], axis=-1)
    count, component = connected_components(joined)
    assert len(sizes) == 16
    low, high = (16, 48) if count == 1 else (8, 72)
    assert low <= sizes.min() and sizes.max() <= high
    for slot in range(16):
        members = np.flatnonzero(labels == slot)
        # A region is in several pieces only where it takes in separate components.
        assert pieces(joined, members) == len(set(component[members]))
        assert count > 16 or pieces(joined, members) == 1


@given(seed=st.integers(0, 999), patches=st.integers(1, 200))
def test_geodesics_equal_dijkstra(seed, patches):
    centers = blob(seed, patches)[:, :3].astype(np.float32)
    level = Level.of(np.arange(patches), patch_graph(centers)[0], centers, unit_rows(centers), spatial=0.5)
    costs = np.zeros((patches, patches))
    costs[level.graph.tails, level.graph.heads] = level.costs
    np.testing.assert_allclose(level.geodesics(), shortest_path(costs, method="D"), rtol=1e-12)


@pytest.mark.parametrize("name", ["chair_0", "debris_70"])
def test_released_packs_are_read_and_rewritten(shared, tmp_path, name):
    path = shared / f"reference/packs/{name}.pack.npz"
    encoding, stored = read_pack(path, 16), dict(np.load(path))
    for k in PACK_KS:
        regions = plotllm.partition(encoding.centers, encoding.features[1:], k=k)
        assert np.array_equal(regions.labels, read_pack(path, k).regions.labels)
    write_pack(tmp_path / "ours.pack.npz", encoding.centers, encoding.features, "any")
    ours = np.load(tmp_path / "ours.pack.npz")
    for key, value in stored.items():
        assert ours[key].dtype == value.dtype and np.array_equal(ours[key], value), key


@given(
    seed=st.integers(0, 999),
    patches=st.integers(1, 300),
    share=st.floats(0, 1),
    recipe=st.sampled_from(["released", "paper"]),
    layout=st.sampled_from(["surface", "clumps", "repeats", "line"]),
)
def test_any_k_gives_exactly_k_regions(seed, patches, share, recipe, layout):
    rng, centers = np.random.default_rng(seed), blob(seed, patches)[:, :3]
    if layout == "clumps":
        centers = centers * 0.02 + rng.normal(size=(25, 3))[rng.integers(25, size=patches)]
    centers = {"repeats": centers.round(), "line": centers * [1, 0, 0]}.get(layout, centers)
    k, features = max(round(share**3 * patches), 1), rng.normal(size=(patches, 5)) * (seed % 3)
    regions = plotllm.partition(centers, features, k, recipe)
    assert sorted(set(regions.labels)) == list(range(k))
    assert regions.stats[:, 3].sum() == pytest.approx(1, abs=1e-5)
    assert np.array_equal(regions.adjacency, regions.adjacency.T) and not regions.adjacency.diagonal().any()
    assert np.array_equal(regions.labels, plotllm.partition(centers, features, k, recipe).labels)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 101}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"recipe": "best"}, "released, paper"),
        ({"features": np.zeros((99, 4))}, r"\(99, 4\)"),
        ({"features": np.full((100, 4), np.nan)}, "finite"),
        ({"centers": np.zeros((5000, 3)), "features": np.zeros((5000, 1))}, "limit"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(plotllm.PlotLLMError, match=message):
        plotllm.partition(**{"centers": blob(0, 100)[:, :3], "features": np.ones((100, 4)), **changes})
