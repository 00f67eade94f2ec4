import json
import sys

import numpy as np
import pytest
import torch
import trimesh
from files.made import (
    BLUE,
    QUADRANTS,
    RED,
    SQUARE,
    SQUARE_FACES,
    SQUARE_UV,
    Gltf,
    colour_at,
    glb_json,
    png,
    points,
    square_obj,
    write,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from plotllm.errors import OutputError
from plotllm.examples import write_example
from plotllm.files import PALETTE, Part, check_output, draw, part_colour, read_shape, save_parts

pytestmark = pytest.mark.filterwarnings("error")

XYZ, RGB = points(200)


def part(shape, name="right", rule=lambda xyz: xyz[:, 0] > xyz[:, 1], slots=(1, 4)):
    return Part(name, slots, rule(shape.anchors), rule(shape.cloud.xyz))


def nothing(xyz):
    return np.zeros(len(xyz), dtype=bool)


def ply_rows(path, element):
    return trimesh.load(path, process=False).metadata["_ply_raw"][element]["data"]


def test_glb_keeps_coordinates_materials_and_images(tmp_path):
    file = Gltf()
    texture = file.texture(QUADRANTS) | {"extensions": {"KHR_texture_transform": {"offset": [0.5, 0]}}}
    material = file.material(baseColorTexture=texture, baseColorFactor=[0.3, 1, 1, 1], roughnessFactor=0.25)
    file.square(material, TEXCOORD_0=SQUARE_UV, COLOR_0=np.full((4, 3), 0.4, dtype=np.float32))
    file.square(None, {"translation": [5, 0, 0], "scale": [-1, 1, 1]}, NORMAL=np.float32([[0, 0, 1]] * 4))
    shape = read_shape(file.save(tmp_path / "in.gltf"))
    out = tmp_path / "out.GLB"
    assert save_parts(shape, [part(shape), part(shape, "none", nothing)], out, up="y") == [out]

    tree = glb_json(out)
    assert {node["name"] for node in tree["nodes"] if "mesh" in node} == {"right", "rest"}
    assert tree["materials"] == file.tree["materials"]
    assert tree["extensionsUsed"] == ["KHR_texture_transform"]
    assert out.read_bytes().count(png(QUADRANTS)) == 1
    again = read_shape(out).cloud
    for spot in [(0.2, 0.3), (0.7, 0.3), (0.2, 0.7), (4.5, 0.5)]:
        assert colour_at(again, *spot) == colour_at(shape.cloud, *spot)
    mesh = trimesh.load(out, force="mesh")
    assert np.allclose(mesh.face_normals, [0, 0, 1])
    assert mesh.area == pytest.approx(2)


@pytest.mark.parametrize("suffix", [".glb", ".ply"])
def test_colours_survive(tmp_path, suffix):
    Image.new("RGB", (2, 2), BLUE).save(tmp_path / "a.bmp")
    by_face = trimesh.Trimesh(SQUARE, SQUARE_FACES, face_colors=[(200, 90, 30), RED])
    sources = [by_face, square_obj(tmp_path, "map_Kd a.bmp"), square_obj(tmp_path / "b", "Kd .2 .4 .6")]
    for shape in map(read_shape, [*sources, trimesh.load(sources[1])]):
        (out,) = save_parts(shape, [part(shape)], tmp_path / f"out{suffix}", up="z")
        assert colour_at(read_shape(out).cloud, 0.8, 0.2) == colour_at(shape.cloud, 0.8, 0.2)


def test_map_coordinates_keep_their_precision(tmp_path):
    xyz = XYZ + np.array([665_000, 5_648_000, 0])
    shape = read_shape(np.hstack([xyz, RGB]))
    for name in ("a.glb", "a.ply"):
        again = read_shape(save_parts(shape, [], tmp_path / name, up="z")[0])
        assert np.allclose(again.anchors, xyz, rtol=0, atol=1e-6)
        assert np.allclose(again.cloud.rgb * 255, RGB)


def test_ply_labels_line_up_and_keep_overlaps(tmp_path):
    shape = read_shape(np.vstack([[np.nan] * 3, XYZ]))
    wide, narrow = part(shape, "a", lambda xyz: xyz[:, 0] > 0), part(shape, "b", lambda xyz: xyz[:, 0] > 1)
    rows = ply_rows(save_parts(shape, [wide, narrow], tmp_path / "a.ply", up="z")[0], "vertex")
    assert np.array_equal(rows["label"], np.where(narrow.mask, 1, np.where(wide.mask, 0, -1)))
    assert np.array_equal(rows["in_part_0"], wide.mask)


def test_mesh_ply_and_json(tmp_path):
    box = trimesh.creation.box()
    shape = read_shape(box)
    top = part(shape, "top", lambda xyz: xyz[:, 2] == 0.5, (np.int64(3),))
    (out,) = save_parts(shape, [top], tmp_path / "a.ply", up="z")
    assert np.array_equal(ply_rows(out, "face")["label"] == 0, top.mask)
    assert np.array_equal(ply_rows(out, "face")["vertex_indices"]["f1"], box.faces)

    parts = [top, part(shape, "wing", nothing, ())]
    (out,) = save_parts(shape, parts, tmp_path / "a.json", up="+Y", info={"question": "¿top?"})
    report = json.loads(out.read_text())
    assert (report["format_version"], report["up"], report["info"]) == (1, "y", {"question": "¿top?"})
    box = {"min": [-0.5, -0.5, 0.5], "max": [0.5, 0.5, 0.5]}
    faces = np.flatnonzero(top.mask).tolist()
    whole, none = {"faces": faces, "shares": [1, 1]}, {"faces": [], "shares": []}
    assert report["parts"] == [
        {"name": "top", "slots": [3], "bbox": box, "indices": faces, "coverage": whole},
        {"name": "wing", "slots": [], "bbox": None, "indices": [], "coverage": none},
    ]


@given(
    st.text()
    | st.sampled_from(["../up", "x\nend_header\n", "a end_header b", "TextureFile a", "rest", "é" * 300])
)
def test_names_stay_text(tmp_path_factory, name):
    folder, shape = tmp_path_factory.mktemp("names"), read_shape(XYZ)
    parts = [part(shape, name), part(shape, name.upper()), part(shape, "empty", nothing)]
    for suffix in (".ply", ".glb"):
        written = save_parts(shape, parts, folder / f"a{suffix}", up="z", separate=True)
        assert sorted(written) == sorted(folder.glob(f"*{suffix}")) and len(written) == 3
        assert np.allclose(read_shape(written[1]).anchors, XYZ[parts[0].mask], atol=1e-6)
    assert len({node["name"] for node in glb_json(folder / "a.glb")["nodes"]}) == 3
    assert len(ply_rows(folder / "a.ply", "vertex")) == len(XYZ)
    draw(shape, parts, up="z", title=name)


def test_inputs_are_never_overwritten(tmp_path):
    texture = write(tmp_path / "a-right.png", png(QUADRANTS))
    shape = read_shape(square_obj(tmp_path, "map_Kd a-right.png"))
    (tmp_path / "soft.glb").symlink_to(shape.path)
    (tmp_path / "hard.json").hardlink_to(tmp_path / "square.mtl")
    before = sorted(tmp_path.iterdir())
    for name in ("a-right.png", "new/../a-right.png", "soft.glb", "hard.json", "a.png"):
        with pytest.raises(OutputError, match="overwrite"):
            save_parts(shape, [part(shape)], tmp_path / name, up="y", separate=True)
    with pytest.raises(OutputError, match="overwrite"):
        check_output(texture, read_shape(trimesh.load(shape.path)))
    assert sorted(tmp_path.iterdir()) == before
    assert texture.read_bytes() == png(QUADRANTS)


def test_separate_parts_replace_only_the_last_ones(tmp_path):
    shape = read_shape(XYZ)

    def save(*names, **options):
        parts = [part(shape, name) for name in names]
        save_parts(shape, parts, tmp_path / "a.json", up="z", separate=True, **options)
        return {path.stem: path.read_bytes() for path in tmp_path.glob("*.json")}

    write(tmp_path / "a-final.json", "the user's own")
    save("lid", "foot", "edited")
    write(tmp_path / "a-edited.json", "the user's now")
    before = save("lid", "knob", info={"run": 2})
    assert before.keys() == {"a", "a-lid", "a-knob", "a-final", "a-edited"} and b"run" in before["a-lid"]
    for name in ("final", "edited"):
        with pytest.raises(OutputError, match=f"a-{name}.json: it exists"):
            save("lid", name)
    assert {path.stem: path.read_bytes() for path in tmp_path.glob("*.json")} == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix permissions")
def test_a_replaced_file_keeps_its_permissions(tmp_path):
    shape, path = read_shape(XYZ), write(tmp_path / "a.ply", "private")
    path.chmod(0o600)
    save_parts(shape, [part(shape)], path, up="z")
    assert path.stat().st_mode & 0o777 == 0o600 and len(read_shape(path).anchors) == len(XYZ)


def test_examples_replace_no_other_file(tmp_path):
    assert write_example("mug", tmp_path) == write_example("mug", tmp_path)
    mine = write(tmp_path / "mug.glb", "my own mug")
    with pytest.raises(OutputError, match="is not this example"):
        write_example("mug", tmp_path)
    assert mine.read_text() == "my own mug"


def test_unusable_outputs(tmp_path):
    (tmp_path / "folder.glb").mkdir()
    write(tmp_path / "file", "")
    for name, cause in {"a.fbx": r"\.glb", "folder.glb": "a folder", "file/a.glb": "not a folder"}.items():
        with pytest.raises(OutputError, match=cause):
            check_output(tmp_path / name)


def like(image, colour):
    """Return the rows of the pixels that are a shade of `colour`."""
    pixels = np.asarray(image) + 1e-3
    cosine = pixels @ colour / np.linalg.norm(pixels, axis=2) / np.linalg.norm(colour)
    return np.nonzero(cosine > 0.998)[0]


@pytest.mark.parametrize("source", [trimesh.creation.icosphere(), points(3000)[0]])
def test_picture_highlights_parts_the_right_way_up(source):
    shape = read_shape(source)
    parts = [
        part(shape, "top", lambda xyz: xyz[:, 1] > 0.5),
        part(shape, "base", lambda xyz: xyz[:, 1] < -0.5),
    ]
    image = draw(shape, parts, up="y")
    top, base = (like(image, part_colour(number)) for number in (0, 1))
    assert min(len(top), len(base)) > 3000
    assert top.mean() < base.mean() - 30


def test_picture_shows_real_colours_and_grows_with_its_text(tmp_path):
    shape = read_shape(trimesh.Trimesh(SQUARE, SQUARE_FACES, face_colors=[(60, 200, 60)] * 2))
    plain = draw(shape, [], up="z")
    assert len(like(plain, (73, 194, 73))) > 20_000
    regions = [part(shape, f"part_{slot}", slots=(slot,)) for slot in range(16)]
    (out,) = save_parts(shape, regions, tmp_path / "a.png", up="z", title="word " * 500)
    with Image.open(out) as image:
        assert plain.height < image.height < plain.height + 350
    assert len({part_colour(number) for number in range(32)}) == 2 * len(PALETTE)


def test_picture_of_a_flat_side_where_denormal_numbers_are_flushed():
    xyz = np.random.default_rng(0).random((8000, 3)) * [2, 1, 1]
    xyz[:6000, 0] = 0
    shape = read_shape(xyz)
    torch.set_flush_denormal(True)
    try:
        flushed = draw(shape, [], up="z")
    finally:
        torch.set_flush_denormal(False)
    assert flushed == draw(shape, [], up="z")


@pytest.mark.parametrize("inside_out", [False, True])
def test_picture_of_faces_that_coincide_is_not_speckled(inside_out):
    red, blue = trimesh.creation.box(), trimesh.creation.box()
    red.visual.face_colors, blue.visual.face_colors = [200, 30, 30, 255], [30, 30, 200, 255]
    if inside_out:  # the front of a face beats the back of one that came first
        blue.invert()
    shape = read_shape(trimesh.util.concatenate([blue, red] if inside_out else [red, blue]))
    reds, _, blues = np.asarray(draw(shape, [], up="z"), int).T
    assert (blues > reds + 40).sum() < 0.02 * (reds > blues + 40).sum()


def test_picture_of_points_on_a_line():
    shape = read_shape(np.outer(np.arange(100), [0, 0, 1]))
    parts = [part(shape, "top", lambda xyz: xyz[:, 2] > 50), part(shape, "base", lambda xyz: xyz[:, 2] < 50)]
    top, base = (like(draw(shape, parts, up="z"), part_colour(number)) for number in (0, 1))
    assert min(len(top), len(base)) > 300 and top.mean() < base.mean() - 30
