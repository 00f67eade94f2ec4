"""A GLB keeps what an engine needs, and Khronos's validator accepts it."""

import json
from pathlib import Path

import numpy as np
import pytest
import trimesh
from files.made import QUADRANTS, Gltf, glb_json, points, write, zipped
from files.validator import errors_in, needs_validator

from plotllm.data.part_meshes import named_by_file
from plotllm.files import Part, read_shape, save_parts

pytestmark = pytest.mark.filterwarnings("error")

BEND = [0, 0, 0.5**0.5, 0.5**0.5]


def part(shape, rule, name="part"):
    return Part(name, (), rule(shape.anchors), rule(shape.cloud.xyz))


def accessor(file, values, **more):
    number = file.accessor(values)
    file.tree["accessors"][number] |= {"normalized": False, **more}
    return number


def bounded(file, values):
    low, high = (np.atleast_1d(each).tolist() for each in (values.min(axis=0), values.max(axis=0)))
    return accessor(file, values, min=low, max=high)


def primitive_of(file, mesh, **attributes):
    numbers = {name: accessor(file, values) for name, values in attributes.items()}
    numbers["POSITION"] = bounded(file, np.float32(mesh.vertices))
    return {"attributes": numbers, "indices": accessor(file, np.uint32(mesh.faces).ravel())}


def animation(file, *channels):
    times = bounded(file, np.float32([0, 1]))
    samplers = [{"input": times, "output": accessor(file, np.float32(values))} for _, _, values in channels]
    targets = [{"node": node, "path": path} for node, path, _ in channels]
    listed = [{"sampler": number, "target": target} for number, target in enumerate(targets)]
    file.add("animations", {"name": "wave", "samplers": samplers, "channels": listed})


@pytest.fixture
def arm():
    """A bar from y = 0 to 2 with two joints, a morph target, tangents and a coated material."""
    file, bar = Gltf(), trimesh.creation.box(bounds=[(-0.1, 0, -0.1), (0.1, 2, 0.1)])
    upper, xyz = np.float32(bar.vertices[:, 1:2] / 2), np.float32(bar.vertices)
    normals = xyz * np.float32([1, 0, 1]) / np.float32(0.02**0.5)
    primitive = primitive_of(
        file,
        bar,
        NORMAL=normals,
        TANGENT=np.tile(np.float32([0, 1, 0, -1]), (8, 1)),
        TEXCOORD_0=xyz[:, :2] / 2,
        JOINTS_0=np.uint8(upper * [1, 0, 0, 0]),
        WEIGHTS_0=np.tile(np.float32([1, 0, 0, 0]), (8, 1)),
    )
    coat = {"clearcoatFactor": 0.5, "clearcoatTexture": file.texture(QUADRANTS)}
    material = file.add("materials", {"extensions": {"KHR_materials_clearcoat": coat}, "extras": {"id": 7}})
    primitive |= {
        "material": material,
        "targets": [{"POSITION": bounded(file, upper * np.float32([0, 0, 1]))}],
    }
    mesh = file.add(
        "meshes", {"primitives": [primitive], "weights": [0], "extras": {"targetNames": ["lean"]}}
    )
    file.add("nodes", {"name": "Prop", "translation": [0, 0, 9]})
    file.add("nodes", {"name": "Skin", "mesh": mesh, "skin": 0})
    file.add("nodes", {"name": "Shoulder", "children": [3]})
    file.add("nodes", {"name": "Elbow", "translation": [0, 1, 0]})
    binds = np.float32([np.eye(4), trimesh.transformations.translation_matrix([0, -1, 0]).T]).reshape(2, 16)
    file.add("skins", {"joints": [2, 3], "inverseBindMatrices": accessor(file, binds, type="MAT4")})
    animation(
        file, (3, "rotation", [[0, 0, 0, 1], BEND]), (1, "weights", [0, 1]), (0, "scale", np.ones((2, 3)))
    )
    return file


@pytest.fixture
def van():
    """A body with two wheels that share a mesh, one of them mirrored."""
    file = Gltf()
    body, wheel = trimesh.creation.box((2, 1, 1)), trimesh.creation.cylinder(0.3, 0.2, 12)
    meshes = [file.add("meshes", {"primitives": [primitive_of(file, each)]}) for each in (body, wheel)]
    file.add("nodes", {"name": "Van", "mesh": meshes[0], "translation": [5, 1, 0], "children": [1, 2]})
    file.add("nodes", {"name": "Axle.F", "mesh": meshes[1], "translation": [0.7, -1, 0]})
    file.add(
        "nodes", {"name": "Axle.B", "mesh": meshes[1], "translation": [-0.7, -1, 0], "scale": [1, 1, -1]}
    )
    animation(file, (1, "rotation", [[0, 0, 0, 1], BEND]))
    return file


def wheels_and_nose(shape):
    wheels = part(shape, lambda xyz: xyz[:, 1] < 0.4, "wheels")
    return [wheels, part(shape, lambda xyz: (xyz[:, 0] > 5.6) & (xyz[:, 1] > 0.4), "nose")]


def posed(path, **changes):
    """Read a GLB with some nodes, or else every morph target, set otherwise."""
    tree, data = glb_json(path), path.read_bytes()
    for node in tree["nodes"]:
        node |= changes.get(node.get("name"), {}) | (
            {"weights": [1]} if "mesh" in node and not changes else {}
        )
    tree["buffers"][0]["uri"] = "posed.bin"
    write(path.with_name("posed.bin"), data[-tree["buffers"][0]["byteLength"] :])
    return read_shape(write(path.with_name("posed.gltf"), json.dumps(tree)))


@pytest.mark.parametrize("rest", [True, False])
def test_a_cut_skin_still_bends_and_morphs(arm, tmp_path, rest):
    shape = read_shape(arm.save(tmp_path / "arm.gltf"))
    hand = part(shape, lambda xyz: xyz[:, 1] > 1.5, "hand")
    (out,) = save_parts(shape, [hand], tmp_path / "a.glb", up="y", rest=rest, cap=True)
    tree = glb_json(out)
    names = [node["name"] for node in tree["nodes"]]
    kept = ["Skin", "Shoulder", "Elbow", "hand"]
    assert names == (["Prop", *kept, "rest"] if rest else kept)
    assert [names[joint] for joint in tree["skins"][0]["joints"]] == ["Shoulder", "Elbow"]
    targets = [
        (names[each["target"]["node"]], each["target"]["path"]) for each in tree["animations"][0]["channels"]
    ]
    assert targets == [
        ("Elbow", "rotation"),
        ("hand", "weights"),
        *[("rest", "weights"), ("Prop", "scale")] * rest,
    ]
    assert tree["meshes"][0]["extras"] == {"targetNames": ["lean"]}
    assert "TANGENT" in tree["meshes"][0]["primitives"][0]["attributes"]
    assert tree["materials"][0] == arm.tree["materials"][0]

    # Each point, on the caps too, moves as its height says: the weights and the target grow evenly with it.
    still = read_shape(out).triangles()[0]
    x, y, z = still.T
    turned = np.column_stack([1 - y, 1 + x, z])
    bent = still + (turned - still) * y[:, None] / 2
    assert np.abs(posed(out, Elbow={"rotation": BEND}).triangles()[0] - bent).max() < 0.01
    assert np.abs(posed(out).triangles()[0] - still - np.outer(y / 2, [0, 0, 1])).max() < 0.01


def test_pivots_and_instances_are_kept_and_a_new_piece_has_its_own(van, tmp_path):
    shape = read_shape(van.save(tmp_path / "van.gltf"))
    (out,) = save_parts(shape, wheels_and_nose(shape), tmp_path / "a.glb", up="y")
    nodes = glb_json(out)["nodes"]
    for old, new in zip(van.tree["nodes"], nodes, strict=False):
        assert all(new.get(key) == old.get(key) for key in ("name", "translation", "scale"))
    front, back = (nodes[node["children"][0]] for node in nodes[1:3])
    assert front["name"] == "wheels" and front == back and "translation" not in front
    nose, rest = (nodes[child] for child in nodes[0]["children"][2:])
    assert nose["name"] == "nose" and nose["translation"] == pytest.approx([0.8, 0, 0], abs=0.01)
    assert rest["name"] == "rest" and "translation" not in rest
    assert trimesh.load(out, force="mesh").volume == pytest.approx(2 + 2 * 0.054)


def test_an_export_gives_its_parts_back_and_can_be_saved_again(van, tmp_path):
    shape = read_shape(van.save(tmp_path / "van.gltf"))
    assert shape.saved_parts() == {}
    again = read_shape(save_parts(shape, wheels_and_nose(shape), tmp_path / "a.glb", up="y")[0])
    saved = again.saved_parts()
    assert list(saved) == ["wheels", "nose"] and named_by_file(again).names == ("nose", "wheels")
    assert np.array_equal(saved["wheels"], again.anchors[:, 1] < 0.4)
    assert {names[0] for names in again.namings()[0][0]} == {"wheels", "nose", "rest"}

    bonnet = Part("bonnet", (), saved["nose"], saved["nose"][again.cloud_rows()])
    (out,) = save_parts(again, [bonnet], tmp_path / "b.glb", up="y")
    assert list(read_shape(out).saved_parts()) == ["bonnet"]
    names = sorted(node["name"] for node in glb_json(out)["nodes"])
    assert names == ["Axle.B", "Axle.F", "Van", "bonnet", "rest", "rest", "rest"]


def test_other_formats_keep_their_nodes_and_instances(tmp_path):
    wheel = '<visual><geometry><mesh filename="wheel.stl"/></geometry></visual>'
    joint = '<joint name="j{0}"><parent link="base"/><child link="{0}"/>'
    joint += '<origin xyz="{1} 0 0" rpy="1 0 0"/></joint>'
    links = "".join(
        f'<link name="{name}">{wheel}</link>{joint.format(name, x)}' for name, x in [("a", 1), ("b", 3)]
    )
    trimesh.creation.cylinder(0.3, 0.2, 12).export(tmp_path / "wheel.stl")
    shape = read_shape(
        write(tmp_path / "cart.urdf", f'<robot name="cart"><link name="base"/>{links}</robot>')
    )
    (out,) = save_parts(shape, [part(shape, lambda xyz: xyz[:, 0] > 2, "wheel")], tmp_path / "a.glb", up="z")
    graph = trimesh.load(out).graph
    assert [graph.transforms.parents[name] for name in ("wheel", "rest", "a", "b")] == [
        "b",
        "a",
        "base",
        "base",
    ]
    assert graph["wheel"][0] == pytest.approx(shape.pieces[1].transform) and len(glb_json(out)["meshes"]) == 1


def test_an_objs_groups_become_nodes_whose_parts_still_meet(tmp_path):
    solid = trimesh.creation.box()
    lines = [f"v {x} {y} {z}" for x, y, z in solid.vertices * 0.7] + ["o Crate"]
    for (a, b, c), is_lid in zip(solid.faces + 1, solid.face_normals[:, 1] > 0.5, strict=True):
        lines += [f"g {'Lid' if is_lid else 'Walls'}", f"f {a} {b} {c}"]
    shape = read_shape(write(tmp_path / "a.obj", "\n".join([*lines, ""])))
    end = part(shape, lambda xyz: xyz[:, 0] > 0.1, "end")
    out, alone = save_parts(shape, [end], tmp_path / "a.glb", up="y", separate=True, cap=True)
    chains = {(name, group, "Crate") for name in ("end", "rest") for group in ("Lid", "Walls")}
    assert set(read_shape(out).namings()[0][0]) == chains
    xyz, faces = read_shape(alone).triangles()
    vertices, places = np.unique(xyz, axis=0, return_inverse=True)
    assert trimesh.Trimesh(vertices, places.ravel()[faces], process=False).is_watertight


def test_what_cannot_be_kept_is_named(van, tmp_path):
    van.tree["extensions"] = {"VRMC_vrm": {"humanoid": {}}}
    shape = read_shape(van.save(tmp_path / "van.gltf"))
    with pytest.warns(UserWarning, match="a.glb lacks some of van.gltf: the extension VRMC_vrm"):
        save_parts(shape, [], tmp_path / "a.glb", up="y")


def test_an_archives_animations_outlive_its_unpacking(van, tmp_path):
    text = van.save(tmp_path / "van.gltf", "van.bin").read_text()
    shape = read_shape(write(tmp_path / "van.zip", zipped({"van.gltf": text, "van.bin": van.data})))
    assert glb_json(save_parts(shape, [], tmp_path / "a.glb", up="y")[0])["animations"][0]["name"] == "wave"


def test_vertex_colours_are_linear(tmp_path):
    shape = read_shape(np.column_stack([points()[0], np.full((100, 3), 128)]))
    (out,) = save_parts(shape, [], tmp_path / "a.glb", up="z")
    tree = glb_json(out)
    stored = tree["accessors"][tree["meshes"][0]["primitives"][0]["attributes"]["COLOR_0"]]
    start = tree["bufferViews"][stored["bufferView"]]["byteOffset"] - tree["buffers"][0]["byteLength"]
    assert np.frombuffer(out.read_bytes()[start:], "<f4", 3) == pytest.approx([0.2159] * 3, abs=1e-4)


@needs_validator
def test_the_validator_finds_no_error(arm, van, tmp_path):
    cases, painted = Path(__file__).parent / "cases", trimesh.creation.icosphere(1)
    painted.visual.face_colors = points(80)[1]
    van.add("nodes", {"children": [0]})  # a parent that is in no scene, as some programs write
    tree = json.loads(van.save(tmp_path / "van.gltf").read_text()) | {"scenes": [{"nodes": [0]}]}
    sources = [
        arm.save(tmp_path / "arm.gltf"),
        write(tmp_path / "van.gltf", json.dumps(tree)),
        painted,
        np.hstack(points()),
    ]
    names = "skinned_armature.glb shared_child.glb triangle_fan.glb meshopt.glb ktx2_texture.glb y_up.dae"
    sources += [cases / name for name in [*names.split(), "obj_with_texture.zip"]]
    files = []
    for number, shape in enumerate(map(read_shape, sources)):
        middle = np.median(shape.cloud.xyz @ [1, 1, 0])
        parts = [part(shape, lambda xyz, middle=middle: xyz @ [1, 1, 0] > middle)]
        files += save_parts(shape, parts, tmp_path / f"{number}.glb", up="y")
        files += save_parts(
            shape, parts, tmp_path / f"{number}b.glb", up="z", rest=False, cap=True, upright=True
        )
    assert errors_in(files) == []
