"""What the default model promises, on our own example objects. None was used in training."""

import json
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from miniature import blob
from processes import ENVIRONMENT

import plotllm
from plotllm import examples
from plotllm.geometry.cloud import z_up_rotation

LEG, SEAT, BACKREST = range(3)


@pytest.fixture(scope="module")
def bicycle(general):
    return general.open(examples.bicycle(), up="y")


def chair_cloud(chair, count):
    """Return +Y-up points with colours, and the part of each."""
    shape = chair.shape
    return np.hstack([shape.cloud.xyz, shape.cloud.rgb])[:count], shape.groups()[1][shape.cloud_rows()][
        :count
    ]


def overlap(mask, truth):
    return (mask & truth).sum() / (mask | truth).sum()


def test_the_command_finds_a_bicycles_wheels_with_no_options(plotllm_command, tmp_path):
    file, out = examples.write_example("bicycle", tmp_path), tmp_path / "wheels.json"
    status, printed, notes = plotllm_command("find", file, "the wheels", "wings", "qzxv wrtpk", "--out", out)
    assert status == 0 and "model: general" in notes and "the wheels: confidence" in notes
    assert "wings: not found" in printed and "qzxv wrtpk: not understood" in printed
    faces = trimesh.load(file, force="mesh", process=False).triangles_center
    off_hub = np.hypot(faces[:, 1] - 0.34, np.minimum(abs(faces[:, 2] + 0.52), abs(faces[:, 2] - 0.54)))
    rims = (off_hub > 0.28) & (off_hub < 0.35) & (abs(faces[:, 0]) < 0.025)
    mask = np.isin(np.arange(len(faces)), json.loads(out.read_text())["parts"][0]["indices"])
    assert mask[rims].mean() > 0.85 and (off_hub[mask] < 0.35).mean() > 0.95


@pytest.mark.parametrize(
    ("phrase", "parts", "meaning"),
    [
        ("the backrest", [BACKREST], "backrest"),
        ("LEGS", [LEG], "leg"),
        ("Where would I sit?", [SEAT], "seat"),
        ("the part you lean against", [BACKREST], "backrest"),
        ("the back of the chair", [BACKREST], "backrest"),
        ("the teal part", [SEAT], "blue part"),
        ("the seat and the legs", [SEAT, LEG], "seat and leg"),
        ("everything except the legs", [SEAT, BACKREST], "everything except leg"),
        ("the part above the seat", [BACKREST], "backrest above seat"),
        ("whatever is under the seat", [LEG], "leg below seat"),
    ],
)
def test_names_descriptions_and_combinations(chair, iou, phrase, parts, meaning):
    found = chair.find(phrase)
    assert iou(found, *parts) > 0.85 and found.slots and found.meaning == meaning
    assert 0.3 < found.confidence <= 1 and found.to_dict()["meaning"] == meaning
    assert found.scores.dtype == np.float32 and np.array_equal(found.mask, found.scores > 0.5)


def test_places_follow_the_objects_own_front(general, chair, bicycle, renamed):
    turned = renamed(examples.chair())
    turned.apply_transform(trimesh.transformations.rotation_matrix(np.pi / 2, [0, 1, 0]))  # now it faces +X
    for whole, forward in ((chair, 2), (general.open(turned, up="y"), 0)):
        back = whole.find("the back legs")
        assert len(back.instances) == 2 and (whole.shape.anchors[back.mask, forward] < 0).all()
    x, _, z = chair.shape.anchors[chair.find("the front left leg").mask].T
    assert len(x) and (x > 0).all() and (z > 0).all()
    assert (bicycle.shape.anchors[bicycle.find("the front wheel").mask, 2] > 0).all()


def test_absent_and_unclear_are_told_apart(chair):
    for phrase in ("the wheels", "a wing", "its propeller", "the purple part"):
        found = chair.find(phrase)
        assert not found.slots and not found.mask.any() and found.meaning and "no such part" in found.text
    for phrase in ("qzxv wrtpk", "everything except", "?!", "what is the capital of France"):
        found = chair.find(phrase)
        assert not found.mask.any() and found.meaning == "" and "not understand" in found.text
    for phrase in ("<part_16>", "leg " * 300, "\udc80"):
        with pytest.raises(plotllm.PlotLLMError):
            chair.find(phrase)


def test_parts_share_out_every_face_once(chair, bicycle, iou):
    given = chair.parts(["the legs", "seat", "backrest"])
    assert [each.name for each in given] == ["the legs", "seat", "backrest"]
    assert all(iou(each, number) > 0.9 for number, each in enumerate(given))
    assert {"leg", "seat", "backrest"} <= {each.name for each in chair.parts()}
    for parts in (
        given,
        bicycle.parts(),
        bicycle.parts(["wheel"]),
        bicycle.parts(["frame", "wing", "wheel"]),
    ):
        assert (sum(each.mask.astype(int) for each in parts) == 1).all()


def test_descriptions_agree_with_the_masks(bicycle, chair):
    caption = bicycle.describe()
    assert "bicycle" in caption[:30] and all(each.name in caption for each in bicycle.parts())
    both = chair.describe(chair.find("the seat and the backrest"))
    assert "seat" in both and "backrest" in both


def test_the_up_axis_is_estimated_and_row_order_changes_nothing(general, chair):
    points, parts = chair_cloud(chair, 6000)
    points[:, :3] = points[:, :3] @ z_up_rotation("y").T @ z_up_rotation("-x")
    order = np.random.default_rng(0).permutation(len(points))
    first, second = general.open(points), general.open(points[order])
    assert first.up == "-x" and overlap(first.find("the backrest").mask, parts == BACKREST) > 0.8
    assert np.array_equal(first.labels[order], second.labels) and len(set(first.labels)) == 16
    assert np.array_equal(first.find("legs").scores[order], second.find("legs").scores)


def test_a_sparse_colourless_cloud_with_a_vector_for_up(general, chair):
    points, parts = chair_cloud(chair, 1500)
    tilt = trimesh.transformations.rotation_matrix(0.6, [1, 0, 1])[:3, :3]
    tilted = general.open(points[:, :3] @ tilt.T, up=tilt[:, 1])
    assert tilted.up == "y" and overlap(tilted.find("the seat").mask, parts == SEAT) > 0.7


def test_a_saved_copy_is_the_same_model_and_packs_stay_with_bundled(general, tmp_path):
    general.save(tmp_path / "copy")
    assert plotllm.load(tmp_path / "copy", "cpu", "float32").fingerprint() == general.fingerprint()
    with pytest.raises(plotllm.PlotLLMError, match="never overwritten"):
        general.save(tmp_path / "copy")
    assert general.open(blob(), first_center=0).model_name == "bundled"
    with pytest.raises(plotllm.PlotLLMError, match="point encoder"):
        plotllm.load("general").open(blob(), first_center=0)


def test_views_give_a_model_without_a_head_fine_masks(tiny_folder, renamed, iou):
    scene = renamed(examples.chair())
    plain, viewed = (
        plotllm.load(tiny_folder, "cpu", finder=each).open(scene, up="y") for each in (None, "views")
    )
    assert iou(viewed.find("the legs"), LEG) > 0.9 and np.array_equal(plain.labels, viewed.labels)
    assert viewed.ask("What?", 6).token_ids == plain.ask("What?", 6).token_ids


def test_without_network_or_cache_the_command_names_the_other_model(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "plotllm", "find", examples.write_example("mug", tmp_path), "handle"]
    done = subprocess.run(command, env=ENVIRONMENT | offline, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and "downloading google/siglip2" in done.stderr
    assert "--model bundled" in done.stderr and "non-commercial" in done.stderr


@pytest.mark.parametrize(
    ("phrase", "low", "high", "count"),
    [
        ("the tips of the legs", 0, 0.12, 4),
        ("leg ends", 0, 0.12, 4),
        ("the bottom of the front legs", 0, 0.15, 2),
        ("the middle of the legs", 0.12, 0.32, 4),
        ("the top of the backrest", 0.78, 1, 1),
    ],
)
def test_a_stretch_is_measured_out_along_its_part(chair, phrase, low, high, count):
    found = chair.find(phrase)
    heights = chair.shape.cloud.xyz[found.as_part().cloud_mask, 1]
    assert low <= heights.min() + 0.01 and heights.max() <= high and len(found.instances) == count


def test_only_a_creatures_legs_have_knees(general, chair):
    assert not chair.find("the knees").slots
    figure = trimesh.Scene()
    for name, size, centre in [
        ("head", (0.2, 0.25, 0.2), (0, 1.63, 0)),
        ("torso", (0.4, 0.6, 0.2), (0, 1.2, 0)),
        *((f"leg.{at}", (0.14, 0.9, 0.14), (side * 0.12, 0.45, 0)) for at, side in enumerate((-1, 1))),
        *((f"arm.{at}", (0.6, 0.1, 0.1), (side * 0.5, 1.43, 0)) for at, side in enumerate((-1, 1))),
    ]:
        limb = trimesh.creation.icosphere() if name == "head" else trimesh.creation.box((2, 2, 2))
        figure.add_geometry(limb.apply_scale(np.divide(size, 2)).apply_translation(centre), node_name=name)
    knees, elbows = general.open(figure, up="y").find(["the knees", "the elbows"])
    assert [each.centre[1] for each in knees.instances] == pytest.approx([0.45] * 2, abs=0.06)
    assert sorted(each.centre[0] for each in elbows.instances) == pytest.approx([-0.5, 0.5], abs=0.06)


def test_a_part_of_a_part_is_the_one_that_touches_it(general):
    cabinet = trimesh.Scene({"body": trimesh.creation.box((0.6, 0.9, 0.5))})
    for at, height in enumerate((-0.29, 0, 0.29)):
        for name, size, front in [("drawer", (0.54, 0.26, 0.03), 0.26), ("handle", (0.2, 0.03, 0.04), 0.29)]:
            box = trimesh.creation.box(size).apply_translation((0, height, front))
            cabinet.add_geometry(box, node_name=f"{name}.{at}")
    opened = general.open(cabinet, up="y")
    assert len(opened.find("the handles of the cabinet").instances) == 3
    (handle,) = opened.find("the handle of the top drawer").instances
    assert handle.centre[1] == pytest.approx(0.29, abs=0.02)


def test_copies_that_touch_are_counted_only_if_they_come_in_numbers(general):
    def row(size, places):
        return trimesh.util.concatenate(
            [trimesh.creation.box(size).apply_translation(each) for each in places]
        )

    across = (-0.501, 0, 0.501)
    sofa = trimesh.Scene()
    sofa.add_geometry(row((1.5, 0.25, 0.7), [(0, 0.125, 0)]), node_name="base")
    sofa.add_geometry(row((0.5, 0.15, 0.55), [(x, 0.33, 0.07) for x in across]), node_name="cushions")
    sofa.add_geometry(row((0.5, 0.55, 0.14), [(x, 0.53, -0.28) for x in across]), node_name="backrest")
    opened = general.open(sofa, up="y")
    counts = {each.name: len(each.instances) for each in opened.parts()}
    assert counts["cushion"] == len(opened.find("the cushions").instances) == 3 and counts["backrest"] == 1


def test_legs_that_stretchers_join_are_still_four(general):
    corners = [(x, z) for x in (-0.2, 0.2) for z in (-0.2, 0.2)]
    bars = [((0.04, 0.6, 0.04), (x, 0.3, z)) for x, z in corners]
    bars += [((0.4, 0.03, 0.02), (0, 0.25, z)) for z in (-0.2, 0.2)]
    bars += [((0.02, 0.03, 0.4), (x, 0.25, 0)) for x in (-0.2, 0.2)]
    under = trimesh.util.concatenate([trimesh.creation.box(size).apply_translation(at) for size, at in bars])
    stool = trimesh.Scene()
    stool.add_geometry(under, node_name="legs")
    stool.add_geometry(
        trimesh.creation.box((0.5, 0.05, 0.5)).apply_translation((0, 0.62, 0)), node_name="seat"
    )
    legs = general.open(stool, up="y").find("the legs")
    assert len(legs.instances) == 4 and sum(each.mask.sum() for each in legs.instances) == legs.mask.sum()


def test_a_small_piece_is_an_instance_unless_it_is_faint_too(general):
    xyz = np.random.default_rng(0).normal(size=(5000, 3))
    xyz /= np.linalg.norm(xyz, axis=1, keepdims=True)
    ball, large, small = general.open(xyz, up="z"), xyz[:, 2] > 0.5, xyz[:, 2] < -0.88
    sure, faint = (ball.mark(large + score * small).instances for score in (1, 0.7))
    assert (len(sure), len(faint)) == (2, 1) and np.array_equal(faint[0].mask, large | small)


def test_a_dense_cloud_gets_the_same_mask_in_any_order(general, chair):
    rng = np.random.default_rng(0)
    cloud, parts = (np.concatenate([each] * 3) for each in chair_cloud(chair, 100_000))
    cloud[:, :3] += rng.normal(0, 3e-4, (len(cloud), 3))
    cloud[0, 1], order = np.nan, rng.permutation(len(cloud))
    seat, shuffled = (general.open(each, up="y").find("the seat").mask for each in (cloud, cloud[order]))
    assert overlap(seat, parts == SEAT) > 0.85 and not seat[0]
    assert np.array_equal(seat[order], shuffled)
