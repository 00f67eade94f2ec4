import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from miniature import blob
from scipy.spatial.transform import Rotation

from plotllm import Cloud
from plotllm.geometry.alignment import align
from plotllm.geometry.cloud import z_up_rotation
from plotllm.geometry.patches import claiming_patches, make_patches
from plotllm.geometry.search import PointIndex


def cloud_of(points):
    return Cloud(points[:, :3].astype(np.float64), points[:, 3:].astype(np.float32))


@pytest.mark.parametrize("number", [0, 1])
def test_centres_and_lifting_equal_the_released_packs(shared, number):
    case = {key: values[number] for key, values in np.load(shared / "reference/partition_points.npz").items()}
    centers = np.load(shared / f"reference/packs/{case['names']}.pack.npz")["patch_xyz"]
    cloud = cloud_of(case["points"])
    patches = make_patches(cloud, first_center=case["first_centre"])
    assert np.array_equal(patches.centers, centers)
    assert np.array_equal(patches.patch_of(cloud.xyz), case["point_patch"])
    assert np.array_equal(claiming_patches(patches.frame.apply(cloud.xyz), centers), case["point_patch"])


@given(seed=st.integers(0, 999), size=st.integers(1, 400), lattice=st.booleans())
def test_searches_equal_brute_force_even_with_ties(seed, size, lattice):
    xyz = blob(seed, size)[:, :3].astype(np.float32)
    xyz = (xyz * 3).round() if lattice else xyz
    squares = np.square(xyz[:, None] - xyz)
    distances = (squares[..., 0] + squares[..., 1]) + squares[..., 2]
    index, picks = PointIndex(xyz), [seed % size]
    while len(picks) < 50 and (gaps := distances[picks].min(axis=0)).max() > 0:
        picks.append(gaps.argmax())
    assert index.farthest_points(50, picks[0]).tolist() == picks
    assert np.array_equal(index.nearest(xyz, 9)[0], distances.argsort(axis=1, kind="stable")[:, :9])


@pytest.mark.parametrize("count", [1, 3, 40])
def test_searches_are_exact_among_clumps_of_every_scale_and_from_far_away(count):
    rng = np.random.default_rng(count)
    clump = rng.integers(9, size=40_000)  # enough for more than one group of clusters
    xyz = rng.normal(size=(9, 3))[clump] + rng.normal(size=(40_000, 3)) * 0.2 ** clump[:, None]
    queries = xyz[:60] + rng.normal(size=(60, 3)) * rng.choice([0, 1e-4, 1, 1e4], (60, 1))
    index = PointIndex(xyz)

    def distances_from(points):
        squares = np.square(points.astype(np.float32)[:, None] - index.xyz)
        return (squares[..., 0] + squares[..., 1]) + squares[..., 2]

    rows, found = index.nearest(queries, count)
    distances = distances_from(queries)
    assert np.array_equal(rows, distances.argsort(axis=1, kind="stable")[:, :count])
    assert np.array_equal(found, np.take_along_axis(distances, rows, axis=1))
    picks = index.farthest_points(60, count)
    assert np.array_equal(np.minimum.accumulate(distances_from(xyz[picks])).argmax(axis=1)[:-1], picks[1:])


def test_a_query_that_is_not_finite_gets_real_rows_and_spoils_no_other():
    index = PointIndex(blob(0, 100)[:, :3])
    rows, distances = index.nearest(np.array([[np.nan, 0, 0], [0, np.inf, 0], index.xyz[7]]), 2)
    assert rows.max() < 100 and np.isinf(distances[:2]).all() and rows[2, 0] == 7


@given(
    seed=st.integers(0, 999), size=st.sampled_from([70, 500, 3000, 9000]), decimals=st.sampled_from([1, 9])
)
def test_patches_do_not_depend_on_the_order_of_points(seed, size, decimals):
    points = blob(seed, size).round(decimals)
    order = np.random.default_rng(seed).permutation(size)
    first, second = (make_patches(cloud_of(each), points=500, patches=64) for each in (points, points[order]))
    assert np.array_equal(first.groups(), second.groups())
    assert np.array_equal(first.patch_of(points[:, :3])[order], second.patch_of(points[order, :3]))


@pytest.mark.parametrize("up", ["x", "+Y", "-x", "-y", "-z"])
def test_an_object_is_the_same_whichever_way_up_it_was_saved(up):
    xyz, rotation = blob()[:, :3], z_up_rotation(up)
    assert np.linalg.det(rotation) == pytest.approx(1)
    assert np.array_equal(
        make_patches(Cloud(xyz @ rotation), up=up).source_rows, make_patches(Cloud(xyz)).source_rows
    )
    axis = np.eye(3)["xyz".index(up[-1].lower())] * (-1 if "-" in up else 1)
    assert (rotation @ axis).tolist() == [0, 0, 1]


def test_map_coordinates_keep_their_detail():
    xyz = blob()[:, :3]
    far = make_patches(Cloud(xyz + np.array([665_000, 5_648_000, 240])))
    np.testing.assert_allclose(far.xyz, make_patches(Cloud(xyz)).xyz, atol=1e-6)


def test_thinning_spaces_points_evenly_despite_a_pile_of_repeats():
    xyz = np.vstack([blob(points=20_000)[:, :3], np.zeros((200_000, 3))])
    patches = make_patches(Cloud(xyz), points=1000)
    gaps = np.sqrt(PointIndex(patches.xyz).nearest(patches.xyz, 2)[1][:, 1])
    assert len(gaps) == 1000 and gaps.min() > 0.6 * np.median(gaps)


def test_points_that_are_not_finite_have_no_patch():
    patches = make_patches(cloud_of(blob()))
    found = patches.patch_of(np.array([[np.nan, 0, 0], [0, np.inf, 0], [9, 9, 9]]))
    assert found[:2].tolist() == [-1, -1] and found[2] >= 0


def test_alignment_undoes_rotation_scale_and_shift():
    cloud = blob(3)[:, :3]
    turn = Rotation.from_rotvec(np.radians(10) * np.array([0.6, 0, 0.8])).as_matrix()
    fit = align(1.05 * cloud @ turn.T + 0.03, cloud, rounds=40)
    assert fit.rmse < 1e-6
    np.testing.assert_allclose(fit.similarity.rotation, turn.T, atol=1e-6)
