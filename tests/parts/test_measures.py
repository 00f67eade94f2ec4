import json
import tracemalloc

import numpy as np
import pytest
import trimesh
from files.made import glb_json
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import plotllm
from plotllm import examples
from plotllm.files import read_shape
from plotllm.parts.measures import oriented_box


@pytest.fixture(scope="module")
def bundled():
    return plotllm.load("bundled", device="cpu")


@given(st.integers(0, 10_000), st.sampled_from([(3, 2, 1), (1, 1, 1), (2, 2, 0.1), (4, 1, 0), (5, 0.1, 0.1)]))
def test_a_turned_box_is_found_again(seed, size):
    turn = Rotation.random(random_state=seed).as_matrix()
    xyz = trimesh.creation.box().vertices * size @ turn + [600_000, 5, -7]
    centre, found, axes = oriented_box(xyz)
    assert found == pytest.approx(size, abs=0.02 * max(size)) and centre == pytest.approx(
        [600_000, 5, -7], abs=0.01
    )
    assert (
        np.linalg.det(axes) == pytest.approx(1)
        and (np.abs((xyz - centre) @ axes.T) <= found / 2 + 1e-6).all()
    )


def test_a_transparent_face_is_no_share_of_the_surface(bundled, tmp_path):
    (tmp_path / "a.mtl").write_text("newmtl paint\nKd 1 0 0\nnewmtl clear\nd 0\n")
    corners = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nv 3 0 1\nv 0 3 1\n"
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{corners}usemtl paint\nf 1 2 3\nusemtl clear\nf 4 5 6\n")
    assert bundled.open(tmp_path / "a.obj").mark([True, False]).share == pytest.approx(1)


def test_a_scanned_part_is_measured_without_its_strays(bundled):
    mug, rng = examples.mug(), np.random.default_rng(0)
    handle, whole = mug.geometry["handle"], mug.to_mesh()
    xyz, faces = trimesh.sample.sample_surface(whole, 40_000, seed=0)
    mask = (whole.triangles_center[faces] > [0.0445, -1, -1]).all(axis=1)
    mask[rng.choice(len(xyz), 40)] = True
    mask |= np.linalg.norm(xyz - [-0.04, 0.05, 0], axis=1) < 0.007
    turn = Rotation.random(random_state=0).as_matrix()
    found = bundled.open(1000 * (xyz + rng.normal(0, 2e-4, xyz.shape)) @ turn).mark(mask)
    assert found.size == pytest.approx([75, 33.5, 13], abs=2.5) and abs(found.axes[0] @ turn[1]) > 0.99
    assert found.centre @ turn.T == pytest.approx([61.2, 55, 0], abs=1.5)
    assert found.area == pytest.approx(1e6 * whole.area * mask.mean(), rel=0.1)
    assert found.share == pytest.approx(handle.area / whole.area, rel=0.15)


def test_a_mesh_part_and_its_instances_measure_what_is_saved(chair, tmp_path):
    legs, truth = chair.find("the legs"), examples.chair().geometry["leg"]
    assert legs.area == pytest.approx(truth.area, rel=0.1) and legs.centre == pytest.approx(
        [0, 0.215, 0], abs=0.02
    )
    assert sum(each.area for each in legs.instances) == pytest.approx(legs.area, rel=0.01)
    assert trimesh.load(legs.save(tmp_path / "a.stl")[0]).area == pytest.approx(legs.area, rel=1e-5)
    for leg in legs.instances:
        assert leg.size == pytest.approx([0.43, 0.042, 0.042], abs=0.02) and abs(leg.axes[0, 1]) > 0.98
        assert (
            leg.place
            == f"{'front' if leg.centre[2] > 0 else 'back'} {'left' if leg.centre[0] > 0 else 'right'}"
        )
    nodes = {node.get("name") for node in glb_json(legs.instances.save(tmp_path / "a.glb")[0])["nodes"]}
    assert {f"{leg.name} ({leg.place})" for leg in legs.instances} <= nodes

    report = json.loads(legs.instances.save(tmp_path / "a.json")[0].read_text())
    for leg, entry, summary in zip(legs.instances, report["parts"], report["info"]["results"], strict=True):
        assert entry["size"] == summary["size"] == leg.size.tolist() and entry["place"] == leg.place


def test_nothing_found_has_no_box_and_saving_it_says_so(chair, tmp_path):
    wings = chair.find("the wings")
    assert wings.measures() == {"area": 0, "share": 0, "centre": None, "size": None, "axes": None}
    with pytest.warns(UserWarning, match="no part was found, so a.glb has no parts"):
        assert wings.save(tmp_path / "a.glb") == [tmp_path / "a.glb"]
    with pytest.warns(UserWarning, match="b.stl was not written"):
        assert wings.save(tmp_path / "b.stl") == [] and not (tmp_path / "b.stl").exists()


def test_a_low_poly_chair_is_cut_where_its_parts_meet(general, tmp_path):
    posts = [(x, -0.24, 0.95) for x in (-0.22, 0.18)] + [(x, 0.18, 0.43) for x in (-0.22, 0.18)]
    boxes = [[(x, 0, z), (x + 0.04, top, z + 0.04)] for x, z, top in posts]
    boxes += [[(-0.23, 0.425, -0.23), (0.23, 0.475, 0.23)], [(-0.2, 0.63, -0.233), (0.2, 0.93, -0.207)]]
    whole = general.open(
        trimesh.util.concatenate([trimesh.creation.box(bounds=each) for each in boxes]), up="y"
    )
    low, high = trimesh.load(whole.find("legs").save(tmp_path / "legs.stl")[0]).bounds[:, 1]
    assert low == 0 and 0.42 < high < 0.48
    low, high = trimesh.load(whole.find("backrest").save(tmp_path / "back.stl")[0]).bounds[:, 1]
    assert 0.42 < low < 0.48 and high == pytest.approx(0.95)
    assert {each.name: len(each.instances) for each in whole.parts()} == {"seat": 1, "backrest": 1, "leg": 4}

    again = read_shape(whole.save(tmp_path / "regions.glb")[0])
    saved = [again.welded.areas[again.saved_parts()[f"part_{slot}"]].sum() for slot in range(whole.k)]
    assert saved / np.sum(saved) == pytest.approx(np.bincount(whole.cloud_labels) / 2**17, rel=0.03)


def test_instances_take_no_memory_for_each_point(bundled, tmp_path):
    rng = np.random.default_rng(0)
    middles = np.stack(np.meshgrid(*[np.arange(5)] * 3), axis=-1).reshape(-1, 3)
    xyz = middles[rng.integers(len(middles), size=200_000)] + rng.uniform(-0.1, 0.1, (200_000, 3))
    everything = bundled.open(xyz, first_center=0).mark(np.ones(len(xyz), bool))
    assert everything.area > 0 and len(everything.instances) == len(middles)
    tracemalloc.start()
    try:
        counts = [np.count_nonzero(each.mask & (each.scores > 0)) for each in everything.instances]
        for suffix in ("glb", "ply"):
            everything.instances.save(tmp_path / f"a.{suffix}")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(counts) == len(xyz) and peak < 100 * len(xyz)


def test_a_part_that_is_the_most_of_no_face_has_a_mask(bundled):
    whole = bundled.open(trimesh.creation.box())
    near = np.linalg.norm(whole.lifting.xyz - whole.lifting.xyz[0], axis=1) < 0.2
    lifted = whole.lifting.scores(near.astype(np.float32))
    assert (lifted.cloud > 0.5).mean() < 0.02 and 0 < (lifted.anchors > 0.5).sum() <= 4


def test_the_parts_of_a_split_add_up_and_a_changed_list_saves_as_it_is(chair, tmp_path):
    parts = chair.parts(["leg", "seat", "backrest"])
    assert sum(each.share for each in parts) == pytest.approx(1, abs=1e-6)
    for change in (parts.pop, parts.reverse):
        change()
        saved = read_shape(parts.save(tmp_path / "parts.glb")[0]).saved_parts()
        assert list(saved) == [each.name for each in parts]
