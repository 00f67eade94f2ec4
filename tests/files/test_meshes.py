import re
import struct

import numpy as np
import pytest
import trimesh
from files.made import SQUARE, SQUARE_FACES, threemf, threemf_square, write
from hypothesis import given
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
    vertices = [" ".join(map(str, row)) for row in rng.random((12, 3))]
    faces = [rng.permutation(12)[:size] for size, *_ in polygons]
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
