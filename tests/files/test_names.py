"""What a file says about its parts and its axes."""

import numpy as np
import pytest
import trimesh
from files.made import SQUARE, Gltf, chains, points, threemf, threemf_square, write

from plotllm.files import read_shape

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_nodes_with_equal_names_stay_apart_and_materials_are_another_naming(tmp_path):
    file = Gltf()
    mesh = file.square(file.material(), {"name": "wheel"})
    file.tree["nodes"] += [{"mesh": mesh, "name": "wheel", "translation": [x, 0, 0]} for x in (2, 4, 6)]
    file.add(
        "nodes", {"name": "car", "children": [file.add("nodes", {"name": "axles", "children": [0, 1, 2, 3]})]}
    )
    file.square(node={"translation": [0, 0, 1]})
    nodes, materials = read_shape(file.save(tmp_path / "a.gltf")).namings()
    assert nodes[0] == [("wheel", "axles", "car")] * 4
    assert nodes[1].tolist() == [-1, -1, 0, 0, 1, 1, 2, 2, 3, 3]
    assert chains(materials) == [None] * 2 + [("paint",)] * 8


def test_each_face_has_its_strongest_bone(tmp_path):
    file = Gltf()
    joints = np.tile(np.uint8([0, 1, 0, 0]), (4, 1))
    weights = np.float32([[0.6, 0.4, 0, 0], [1, 0, 0, 0], [0.4, 0.6, 0, 0], [0, 1, 0, 0]])
    file.square(node={"skin": 0}, JOINTS_0=joints, WEIGHTS_0=weights)
    file.tree["accessors"][1]["normalized"] = False
    hand = file.add("nodes", {"name": "hand"})
    arm = file.add("nodes", {"name": "arm", "children": [hand]})
    file.add("nodes", {"name": "Armature", "children": [arm]})
    file.add("skins", {"joints": [arm, hand]})
    (bones,) = read_shape(file.save(tmp_path / "a.gltf")).namings()
    assert chains(bones) == [("arm",), ("hand", "arm")]


def test_obj_groups_and_material_names_without_a_library(tmp_path):
    corners = "".join(f"v {x} {y} {z}\n" for x, y, z in SQUARE)
    wheel = corners + "g wheel\nusemtl rubber\nf -4 -3 -2\ng wheel\nf -4 -2 -1\n"
    nodes, materials = read_shape(write(tmp_path / "a.obj", "o car\n" + wheel * 2)).namings()
    assert (nodes[0], nodes[1].tolist()) == ([("wheel", "car")] * 2, [0, 0, 1, 1])
    assert chains(materials) == [("rubber",)] * 4


def test_3mf_and_trimesh_instances(tmp_path):
    path = threemf(tmp_path / "a.3mf", threemf_square('name="tile"'), '<item objectid="1"/>' * 2)
    assert read_shape(path).namings()[0][0] == [("tile",)] * 2
    scene = trimesh.Scene()
    scene.graph.update("car")
    scene.graph.update("axle", "car")
    scene.add_geometry(trimesh.creation.box(), "wheel", "tyre", parent_node_name="axle")
    assert read_shape(scene).namings()[0][0] == [("wheel", "tyre", "axle", "car")]
    assert read_shape(points()[0]).namings() == []


@pytest.mark.parametrize(("stated", "up"), [("X_UP", "x"), ("Y_UP", "y"), ("Z_UP", "z"), (None, "y")])
def test_dae_up_axis_leaves_the_coordinates(tmp_path, stated, up):
    box = trimesh.creation.box([1, 2, 3])
    element = f"<up_axis>{stated}</up_axis>" if stated else ""
    text = box.export(file_type="dae").decode().replace("<up_axis>Y_UP</up_axis>", element)
    shape = read_shape(write(tmp_path / "a.dae", text))
    assert (shape.up, shape.up_declared) == (up, bool(stated))
    assert np.allclose(shape.anchors, box.triangles_center)


def test_splat_opacity_lines_up_with_the_cloud(tmp_path):
    xyz, _ = points()
    xyz[3] = np.nan
    logits = np.linspace(-9, 9, len(xyz))
    names = ["x", "y", "z", "f_dc_0", "f_dc_1", "f_dc_2", "opacity"]
    header = ["ply", "format ascii 1.0", "element vertex 100", *(f"property float {name}" for name in names)]
    path = tmp_path / "a.ply"
    np.savetxt(path, np.c_[xyz, 0 * xyz, logits], header="\n".join([*header, "end_header"]), comments="")
    shape = read_shape(path)
    assert (shape.opacity.dtype, len(shape.anchors), shape.up_declared) == (np.float32, 100, False)
    assert np.allclose(shape.opacity, np.delete(1 / (1 + np.exp(-logits)), 3))
    assert read_shape(xyz).opacity is None
