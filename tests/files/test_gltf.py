"""The ways in which glTF places and stores its geometry."""

import numpy as np
import pytest
from files.made import SQUARE, Gltf, area, box

from plotllm.errors import ShapeError
from plotllm.files import read_shape

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def sparse(file, rows, values, **base):
    indices = {"bufferView": file.view(np.uint16(rows).tobytes()), "componentType": 5123}
    changes = {
        "count": len(rows),
        "indices": indices,
        "values": {"bufferView": file.view(np.float32(values).tobytes())},
    }
    return file.add(
        "accessors", {"componentType": 5126, "type": "VEC3", "count": 4, "sparse": changes, **base}
    )


def test_sparse_positions_in_a_fan_under_a_camera_beside_a_primitive_without_any(tmp_path):
    file = Gltf()
    position = sparse(file, [2, 3], [[1, 2, 0], [0, 2, 0]], bufferView=file.view(SQUARE.tobytes()))
    mesh = file.place({"attributes": {"POSITION": position}, "mode": 6})
    file.tree["meshes"][mesh]["primitives"].append({"attributes": {}})
    camera = file.add("cameras", {"type": "perspective", "perspective": {"yfov": 1, "znear": 0.1}})
    file.add("nodes", {"camera": camera, "children": [0], "translation": [0, 0, 3]})
    shape = read_shape(file.save(tmp_path / "a.gltf"))
    assert area(shape) == 2 and box(shape).tolist() == [[0, 0, 3], [1, 2, 3]]


@pytest.mark.parametrize(("node", "top"), [({}, 2), ({"weights": [1]}, 4), ({"weights": [0]}, 0)])
def test_default_morph_weights(tmp_path, node, top):
    file = Gltf()
    mesh = file.tree["meshes"][file.square(node=node)]
    mesh["weights"], mesh["primitives"][0]["targets"] = [0.5], [{"POSITION": sparse(file, [2], [[0, 0, 4]])}]
    assert box(read_shape(file.save(tmp_path / "a.gltf")))[1, 2] == top


def test_gpu_instances_are_nodes_of_their_own(tmp_path):
    file = Gltf()
    attributes = {
        "TRANSLATION": file.accessor(np.float32([[0, 0, 0], [0, 0, 1]])),
        "ROTATION": file.accessor(np.float32([[0, 0, 0, 1], [0, 0, 1, 0]])),
    }
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    file.square(node={"name": "tile", "scale": [2, 2, 2], "extensions": instancing})
    shape = read_shape(file.save(tmp_path / "a.gltf"))
    assert np.allclose(box(shape), [[-2, -2, 0], [2, 2, 2]])
    assert shape.namings()[0][0] == [("tile",)] * 2


def test_a_skin_blends_its_joints_and_ignores_its_own_node(tmp_path):
    file = Gltf()
    joints, weights = np.tile(np.uint8([0, 1, 0, 0]), (4, 1)), np.tile(np.float32([0.75, 0.25, 0, 0]), (4, 1))
    file.square(node={"skin": 0, "scale": [0.01] * 3}, JOINTS_0=joints, WEIGHTS_0=weights)
    file.tree["accessors"][1]["normalized"] = False
    file.add("skins", {"joints": [file.add("nodes", {}), file.add("nodes", {"translation": [0, 0, 4]})]})
    assert np.allclose(box(read_shape(file.save(tmp_path / "a.gltf"))), [[0, 0, 1], [1, 1, 1]])


def test_shared_nodes_are_counted_before_they_are_placed_and_loops_are_refused(tmp_path):
    file = Gltf()
    top = file.square()
    for _ in range(30):
        top = file.add("nodes", {"children": [file.add("nodes", {"children": [top]}) for _ in range(2)]})
    with pytest.raises(ShapeError, match="over the limit"):
        read_shape(file.save(tmp_path / "a.gltf"))
    file.tree["nodes"][0]["children"] = [1]
    with pytest.raises(ShapeError, match="own parent"):
        read_shape(file.save(tmp_path / "a.gltf"))
