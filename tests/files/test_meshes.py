import re
import struct

import numpy as np
import pytest
import trimesh
from files.made import (
    DAE_INPUT,
    SQUARE,
    SQUARE_FACES,
    area,
    box,
    chains,
    dae,
    fbx_mesh,
    fbx_text,
    threemf,
    threemf_square,
    triangles,
    usd_mesh,
    write,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from plotllm.files import read_cloud, read_shape

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def centres(path):
    return trimesh.load(path, force="mesh", process=False).triangles_center


@pytest.mark.parametrize("suffix", ["glb", "OBJ", "ply", "Stl", "off", "dae", "3mf"])
def test_faces_line_up_with_trimesh(tmp_path, suffix):
    scene = trimesh.Scene()
    for step, mesh in enumerate(
        [trimesh.creation.box(), trimesh.creation.icosphere(1), trimesh.creation.cone(1, 2)]
    ):
        scene.add_geometry(mesh, transform=trimesh.transformations.translation_matrix([3 * step, 0, 0]))
    path = tmp_path / f"a.{suffix}"
    (scene if suffix in ("glb", "3mf") else scene.to_mesh()).export(path, suffix.lower())
    shape = read_shape(path)
    assert (shape.name, shape.path, shape.kind) == (path.name, path, "mesh")
    assert (
        shape.up
        == read_shape(trimesh.load(path, force=None if suffix in ("OBJ", "dae") else "mesh")).up
        == ("y" if suffix in ("glb", "OBJ", "dae") else "z")
    )
    assert shape.up_declared == (suffix in ("glb", "dae", "3mf"))
    assert np.allclose(shape.anchors, centres(path))


@given(st.lists(st.tuples(st.integers(3, 6), st.sampled_from("abc"), st.booleans()), min_size=1, max_size=9))
def test_polygons_line_up_with_trimesh(tmp_path_factory, polygons):
    folder, rng = tmp_path_factory.mktemp("polygons"), np.random.default_rng(0)
    vertices = [f"{np.cos(angle)} {np.sin(angle)} 0" for angle in np.sort(rng.uniform(0, 6, 12))]
    faces = [np.sort(rng.permutation(12)[:size]) for size, *_ in polygons]  # so they are convex
    rows = "\n".join(vertices + [" ".join(map(str, [len(face), *face])) for face in faces]) + "\n"
    header = (
        "ply\nformat ascii 1.0\nelement vertex 12\nproperty float x\nproperty float y\nproperty float z\n"
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    obj = [f"v {vertex}" for vertex in vertices] + ["vn 0 0 1"]
    for face, (size, material, normals) in zip(faces, polygons, strict=True):
        form = "{}//1" if normals and size > 3 else "{}"
        obj += [f"usemtl {material}", "f " + " ".join(map(form.format, face + 1))]
    for name, text in {
        "a.ply": header + rows,
        "a.off": f"OFF\n12 {len(faces)} 0\n{rows}",
        "a.obj": "\n".join(obj),
    }.items():
        reference = folder / name.replace(".off", ".ply")  # trimesh fails on an OFF with pentagons
        assert np.allclose(read_shape(write(folder / name, text)).anchors, centres(reference))


def polygon_files(corners):
    count, flat = len(corners), " ".join(map(str, corners.ravel()))
    rows, ring = "".join(f"{x} {y} {z}\n" for x, y, z in corners), " ".join(map(str, range(count)))
    ply = "property double x\nproperty double y\nproperty double z\nelement face 1\n"
    ply += "property list uchar int vertex_indices\nend_header\n"
    return {
        "a.obj": "".join(f"v {row}\n" for row in rows.splitlines())
        + "f "
        + " ".join(map(str, range(-count, 0))),
        "a.off": f"OFF\n{count} 1 0\n{rows}{count} {ring}\n",
        "a.ply": f"ply\nformat ascii 1.0\nelement vertex {count}\n{ply}{rows}{count} {ring}\n",
        "a.dae": dae(flat, f"<polylist>{DAE_INPUT}<vcount>{count}</vcount><p>{ring}</p></polylist>"),
        "a.fbx": fbx_text(fbx_mesh(corners, [*range(count - 1), -count]), [(1, 2), (2, 0)]),
        "a.usda": f'#usda 1.0\ndef Mesh "a" {{\n{usd_mesh(corners, [count], range(count))}}}\n',
    }


@settings(max_examples=8)
@given(st.integers(4, 14), st.integers(0, 99))
def test_concave_polygons_keep_their_area_and_their_side(tmp_path_factory, count, seed):
    folder, rng = tmp_path_factory.mktemp("concave"), np.random.default_rng(seed)
    angles = (np.arange(count) + rng.uniform(0, 0.9, count)) * 2 * np.pi / count
    star = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) * rng.choice([0.1, 1], (count, 1))
    corners = star @ trimesh.transformations.random_rotation_matrix(rng.random(3))[:3, :3]
    whole = np.cross(corners, np.roll(corners, -1, axis=0)).sum(axis=0) / 2
    for name, text in polygon_files(corners).items():
        shape = read_shape(write(folder / name, text))
        a, b, c = triangles(shape).swapaxes(0, 1)
        assert len(shape.anchors) == count - 2
        assert area(shape) == pytest.approx(np.linalg.norm(whole), rel=1e-4), name
        assert np.allclose(np.cross(b - a, c - a).sum(axis=0) / 2, whole, atol=1e-5), name


def test_dae_polygon_with_a_hole_and_a_missing_material(tmp_path):
    corners = " ".join(map(str, np.vstack([3 * SQUARE, SQUARE + np.array([1, 1, 0])]).ravel()))
    holed = f'<polygons material="gone">{DAE_INPUT}<ph><p>0 1 2 3</p><h>7 6 5 4</h></ph></polygons>'
    binding = '<bind_material><instance_material symbol="gone" target="#gone"/></bind_material>'
    scene = f'<node><instance_geometry url="#mesh">{binding}</instance_geometry></node>'
    assert area(read_shape(write(tmp_path / "a.dae", dae(corners, holed, scene)))) == pytest.approx(8)


def test_rigged_dae_is_posed_by_its_joints(tmp_path):
    def moved(x):
        return f"1 0 0 {x} 0 1 0 0 0 0 1 0 0 0 0 1"

    skin = f"""<controller id="rig"><skin source="#mesh"><bind_shape_matrix>{moved(1)}</bind_shape_matrix>
        <source id="names"><Name_array>a b</Name_array></source>
        <source id="binds"><float_array>{moved(-1)} {moved(-1)}</float_array><accessor stride="16"/></source>
        <source id="weights"><float_array>1</float_array></source>
        <joints><input semantic="JOINT" source="#names"/>
        <input semantic="INV_BIND_MATRIX" source="#binds"/></joints>
        <vertex_weights><input semantic="JOINT" source="#names" offset="0"/>
        <input semantic="WEIGHT" source="#weights" offset="1"/>
        <vcount>1 1 1 1</vcount><v>0 0 1 0 1 0 0 0</v></vertex_weights></skin></controller>"""
    scene = """<node name="arm" sid="a" type="JOINT"><translate>0 0 5</translate>
        <node name="hand" sid="b" type="JOINT"><translate>2 0 0</translate></node></node>
        <node><scale>9 9 9</scale><instance_controller url="#rig"/></node>"""
    square = f"<triangles>{DAE_INPUT}<p>0 1 2 0 2 3</p></triangles>"
    shape = read_shape(
        write(tmp_path / "a.dae", dae(" ".join(map(str, SQUARE.ravel())), square, scene, skin))
    )
    assert np.allclose(box(shape), [[0, 0, 5], [3, 1, 5]])
    assert chains(shape.namings()[-1]) == [("hand", "arm"), ("arm",)]


@pytest.mark.parametrize(
    ("comment", "encoding"),
    [
        ("表", "shift_jis"),
        ("Größe …", "cp1252"),
        ("модель", "cp1251"),
        ("C:\\models\\", "utf-16"),
        ("a \\", "utf-8"),
        ("\u2028f 1 1 1", "utf-8"),
    ],
)
def test_comments_never_change_a_mesh(tmp_path, comment, encoding):
    files = polygon_files(SQUARE)
    texts = {
        "a.obj": files["a.obj"].replace("v ", f"# {comment}\nv "),
        "a.off": files["a.off"].replace("OFF\n", f"OFF\n# {comment}\n"),
        "a.dae": files["a.dae"].replace("<scene>", f"<!-- {comment} --><scene>"),
    }
    for name, text in texts.items():
        path = write(tmp_path / name, text.encode(encoding))
        assert np.allclose(read_shape(path).anchors, SQUARE[SQUARE_FACES].mean(axis=1))


@pytest.mark.parametrize("header_end", ["\r", "\r\n"])
def test_ply_with_carriage_returns(tmp_path, header_end):
    text = polygon_files(SQUARE)["a.ply"].replace("\n", "\r")
    corners = SQUARE.astype("<f8")
    corners.view(np.uint8)[0, 0] = ord("\n")  # the data starts as a line end would
    header = text.partition("end_header")[0].replace("ascii", "binary_little_endian")
    binary = (
        f"{header}end_header{header_end}".encode() + corners.tobytes() + struct.pack("<B4i", 4, 0, 1, 2, 3)
    )
    for content in (text, binary):
        assert area(read_shape(write(tmp_path / "a.ply", content))) == pytest.approx(1)


def test_3mf_volumes_that_a_slicer_does_not_print(tmp_path):
    volume = '<volume firstid="{0}" lastid="{0}"><metadata key="name" value="{1}"/>'
    volume += '<metadata key="volume_type" value="{2}"/></volume>'
    volumes = volume.format(0, "infill", "ParameterModifier") + volume.format(1, "lid", "ModelPart")
    settings = {"Metadata/Slic3r_PE_model.config": f'<config><object id="1">{volumes}</object></config>'}
    shape = read_shape(threemf(tmp_path / "a.3mf", threemf_square(), '<item objectid="1"/>', settings))
    assert np.allclose(shape.anchors, SQUARE[SQUARE_FACES[1:]].mean(axis=1))
    assert chains(shape.namings()[0]) == [("lid",)]


@pytest.mark.parametrize(("name", "order"), [("little", "<"), ("big", ">")])
def test_binary_ply_with_triangles_and_quads(tmp_path, name, order):
    header = (
        f"ply\nformat binary_{name}_endian 1.0\nelement vertex 4\nproperty float x\nproperty float y\n"
        "property float z\nelement face 2\nproperty list uchar int vertex_indices\nend_header\n"
    )
    body = SQUARE.astype(f"{order}f4").tobytes() + struct.pack(f"{order}B4iB3i", 4, 0, 1, 2, 3, 3, 0, 1, 3)
    shape = read_shape(write(tmp_path / "a.ply", header.encode() + body))
    assert np.allclose(shape.anchors, SQUARE[[[0, 1, 3], [0, 1, 2], [2, 3, 0]]].mean(axis=1))


def test_obj_with_relative_indices_tabs_and_a_byte_order_mark(tmp_path):
    text = "\ufeffv 0 0 0\r\n  v\t3 0 0\r\nv 0 3 \\\r\n0\r\nf -3 -2 -1 # one\r\n"
    text += "v 0 0 3\nv 3 0 3\nv 0 3 3\nf\t-3 -2 -1"
    assert read_shape(write(tmp_path / "a.obj", text)).anchors.tolist() == [[1, 1, 0], [1, 1, 3]]


def test_an_obj_may_end_with_a_loose_edge(tmp_path):
    assert area(read_shape(write(tmp_path / "a.obj", "v 0 0 0\nv 2 0 0\nv 0 2 0\nf 1 2 3\nf 1 2\n"))) == 2


def test_stl_as_text_and_as_padded_binary_that_starts_with_solid(tmp_path):
    box = trimesh.creation.box()
    for content in (
        box.export(file_type="stl_ascii").upper(),
        b"solid" + box.export(file_type="stl")[5:] + b"\0\0",
    ):
        assert np.allclose(read_shape(write(tmp_path / "a.stl", content)).anchors, box.triangles_center)


def test_dae_instances(tmp_path):
    path = tmp_path / "a.dae"
    trimesh.creation.box().export(path)
    text = path.read_text()
    node = re.search(r'<node id="([^"]+)"', text)[1]
    copy = f'<node id="copy"><translate>5 0 0</translate><instance_node url="#{node}"/></node>'
    shape = read_shape(write(path, text.replace("</visual_scene>", f"{copy}</visual_scene>")))
    assert len(shape.anchors) == 24
    assert np.allclose(shape.anchors, centres(path))


def test_3mf_components(tmp_path):
    moved = 'transform="1 0 0 0 1 0 0 0 1 0 0 {}"'.format
    parts = "".join(f'<component objectid="1" {moved(z)}/>' for z in (1, 2, 3))
    resources = f'{threemf_square()}<object id="2"><components>{parts}</components></object>'
    path = threemf(tmp_path / "a.3mf", resources, f'<item objectid="2" {moved(10)}/><item objectid="1"/>')
    assert np.allclose(read_shape(path).anchors, centres(path))


@pytest.mark.parametrize("gap", ["", "\r\n\t "])
def test_3mf_elements_in_long_runs_among_others(tmp_path, gap):
    ball = trimesh.creation.icosphere(5)  # more than one block of XML
    vertices = [f'<vertex x="{x}" y="{y:e}" z="{z}"/>' for x, y, z in ball.vertices]
    triangles = [f'<triangle v1="{a}" v2="{b}" v3="{c}" />' for a, b, c in ball.faces]
    vertices[50] = '<vertex z="{2}" y="{1}" x="{0}"/>'.format(*ball.vertices[50])
    vertices[99] += f"<!--{gap.join(vertices[:40])}-->"
    triangles[70] = triangles[70].replace("/>", 'pid="2" p1="0"/>')
    mesh = f"<vertices>{gap.join(vertices)}</vertices><triangles>{gap.join(triangles)}</triangles>"
    red = '<m:colorgroup id="2"><m:color color="#FF0000"/></m:colorgroup>'
    resources = f'{red}<object id="1"><mesh>{mesh}</mesh></object>'
    shape = read_shape(threemf(tmp_path / "a.3mf", resources, '<item objectid="1"/>'))
    np.testing.assert_allclose(shape.anchors, ball.triangles_center, atol=1e-6)
    assert np.flatnonzero(shape.pieces[0].face_rgb[:, 1] == 0).tolist() == [70]


@given(st.integers(0, 2**16))
def test_sample_is_uniform_on_the_surface_whatever_the_face_order(seed):
    rng = np.random.default_rng(seed)
    box = trimesh.creation.box(rng.uniform(0.2, 2, 3))
    cloud = read_cloud(box)
    on_side = np.isclose(np.abs(cloud.xyz), box.extents / 2, rtol=0, atol=1e-12)
    assert on_side.any(axis=1).all()
    assert np.allclose(on_side.mean(axis=0), 1 / box.extents / (1 / box.extents).sum(), atol=1e-3)
    shuffled = read_cloud(trimesh.Trimesh(box.vertices, rng.permutation(box.faces), process=False))
    assert np.array_equal(np.sort(cloud.xyz, axis=0), np.sort(shuffled.xyz, axis=0))


def test_broken_faces_keep_their_rows_and_the_mesh_is_copied():
    vertices = np.vstack([SQUARE, [np.nan, 0, 0]])
    mesh = trimesh.Trimesh(vertices, [[0, 1, 4], [1, 1, 2], *SQUARE_FACES], process=False)
    shape = read_shape(mesh)
    assert np.isfinite(shape.anchors).all(axis=1).tolist() == [False, True, True, True]
    assert np.isfinite(shape.cloud.xyz).all()
    assert np.array_equal(mesh.vertices, vertices, equal_nan=True)
    assert not np.shares_memory(mesh.vertices, shape.pieces[0].vertices)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_an_obj_from_a_german_system(tmp_path, encoding):
    text = "o Rückenlehne\nv 0 0 0\nv 1,5 0 0\nv 0 2,0 0\nf 1 2 3\n"
    shape = read_shape(write(tmp_path / "a.obj", text.encode(encoding)))
    assert area(shape) == 1.5 and shape.namings()[0][0] == [("Rückenlehne",)]
