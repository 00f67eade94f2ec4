"""Stray points, transparent splats and floors are set aside, whatever the model."""

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from miniature import tiny_model

import plotllm
from plotllm import examples


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module")
def points():
    """The example chair, +Y up."""
    return plotllm.read_cloud(examples.chair()).xyz[:4000]


def floor(count, seed=0):
    rng = np.random.default_rng(seed)
    return np.column_stack(
        [rng.uniform(-1, 1, count), rng.normal(0, 0.001, count), rng.uniform(-1, 1, count)]
    )


@given(st.integers(0, 2**32), st.integers(1, 30), st.floats(2, 1e5))
def test_far_points_change_no_slot(model, points, seed, count, distance):
    strays = np.random.default_rng(seed).normal(size=(count, 3))
    strays *= distance / np.linalg.norm(strays, axis=1, keepdims=True)
    clean, cluttered = model.open(points, "y"), model.open(np.vstack([points, strays]), "y")
    assert cluttered.set_aside == {"stray": count} and not clean.set_aside
    assert np.array_equal(cluttered.labels, np.append(clean.labels, [-1] * count))


@pytest.mark.parametrize("name", examples.EXAMPLES)
def test_a_clean_object_loses_nothing(model, name):
    scene = examples.EXAMPLES[name]()
    for source in (scene, plotllm.read_cloud(scene).xyz[:800]):
        assert not model.open(source, "y").set_aside


def test_a_floor_is_in_no_part_and_is_reported(plotllm_command, points, tmp_path):
    np.save(tmp_path / "scan.npy", np.vstack([points, floor(12_000), [[3, 3, 3]]]))
    chair = plotllm.load("bundled", "cpu").open(tmp_path / "scan.npy", "y")
    for phrase in ("the legs", "everything except the seat"):
        assert chair.find(phrase).mask[len(points) :].mean() < 0.005
    assert chair.find("the legs").mask[: len(points)][points[:, 1] < 0.4].mean() > 0.9
    notes = plotllm_command("regions", tmp_path / "scan.npy", "--model", "bundled", "--up", "0,1,0")[2]
    assert "stray point" in notes and "floor points" in notes


@pytest.mark.parametrize("roughness", [0, 1])
def test_a_flat_tool_is_told_from_a_floor_that_has_no_more_points(model, roughness):
    blade = trimesh.sample.sample_surface(trimesh.creation.box((1, 0.012, 0.25)), 5000, seed=0)[0]
    grip = trimesh.sample.sample_surface(trimesh.creation.box((0.3, 0.04, 0.1)), 1000, seed=0)[0]
    tool = np.vstack([blade + np.array([0, 0.02, 0]), grip + np.array([0.6, 0.02, 0])])
    aside = model.open(np.vstack([tool, floor(6000) * [1, roughness, 1]]), "y").labels < 0
    assert aside[:6000].mean() < 0.1 and aside[6000:].mean() > 0.95
    assert not model.open(tool, "y").set_aside


def test_a_small_object_is_told_from_a_wide_floor(model, points):
    aside = model.open(np.vstack([points[:1000] / 4, floor(100_000)]), "y").labels < 0
    assert aside[:1000].mean() < 0.1 and aside[1000:].mean() > 0.995


def test_a_slab_under_an_object_goes_but_a_table_keeps_its_top(general):
    def box(size, height):
        return trimesh.creation.box(size).apply_translation((0, height, 0))

    mug = examples.mug()
    mug.add_geometry(box((0.4, 0.015, 0.4), mug.bounds[0, 1] - 0.0075))
    table = box((1, 0.02, 1), 0.71) + box((0.08, 0.68, 0.08), 0.36) + box((0.3, 0.02, 0.3), 0.01)
    found = [general.open(trimesh.sample.sample_surface(table, 8000, seed=0)[0]), general.open(mug, "y")]
    assert [each.set_aside for each in found] == [{}, {"floor": 12}]


def test_a_tilted_floor_says_which_way_is_up(general, points):
    tilt = trimesh.transformations.rotation_matrix(2.6, [1, 0, 0.3])[:3, :3]
    chair = general.open(np.vstack([points, floor(6000)]) @ tilt.T)
    seat = chair.find("the seat").mask[: len(points)]
    assert chair.up == "-y" and abs(np.median(points[seat, 1]) - 0.45) < 0.03


def test_a_ground_plane_under_a_mesh(model):
    scene = examples.mug()
    faces = sum(len(each.faces) for each in scene.geometry.values())
    corners = np.array([[-1, 0, -1], [-1, 0, 1], [1, 0, 1], [1, 0, -1]]) * 0.3
    scene.add_geometry(trimesh.Trimesh(corners, [[0, 1, 2], [0, 2, 3]]))
    mug = model.open(scene, "y")
    assert mug.set_aside == {"floor": 2} and (mug.labels[:faces] >= 0).all()


def test_transparent_splats_go_and_released_clouds_stay_whole(model, shared, points, tmp_path):
    assert model.open(shared / "data/cases/splat_six_floaters.ply").set_aside == {"transparent": 6}
    np.save(tmp_path / "chair_8192.npy", np.vstack([points, [[3, 3, 3]]]))
    assert not model.open(tmp_path / "chair_8192.npy").set_aside
    assert not model.open(np.vstack([points, [[3, 3, 3]]]), first_center=0).set_aside
