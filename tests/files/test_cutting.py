"""Files and pictures have the borders of the parts, wherever the faces end."""

import json

import numpy as np
import pytest
import trimesh
from files.made import QUADRANTS, SQUARE, colour_at, png, square_obj, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from plotllm.errors import OutputError
from plotllm.files import Part, read_shape, save_parts
from plotllm.files.cutting import Cut
from plotllm.files.picture.views import render_views

pytestmark = pytest.mark.filterwarnings("error")

SOLIDS = {
    "box": trimesh.creation.box((1, 0.6, 2)),
    "ball": trimesh.creation.icosphere(2),
    "fine ball": trimesh.creation.icosphere(5),
    "rod": trimesh.creation.cylinder(0.05, 2, 64),
    "pipe": trimesh.creation.annulus(0.3, 0.4, 2),
    "ring": trimesh.creation.torus(1, 0.3),
}


@pytest.fixture(scope="module")
def shapes():
    return {name: read_shape(mesh) for name, mesh in SOLIDS.items()}


def part(shape, rule, name="part", **more):
    return Part(name, (), rule(shape.anchors), rule(shape.cloud.xyz), **more)


def top(xyz):
    return xyz[:, 2] > 0.2


def nearest_to(seeds, number):
    return lambda xyz: np.square(xyz[:, None] - seeds).sum(axis=2).argmin(axis=1) == number


def joined(path):
    """Return a file's surface, with vertices joined only where they are exactly equal."""
    xyz, faces = read_shape(path).triangles()
    vertices, places = np.unique(xyz + 0.0, axis=0, return_inverse=True)
    return trimesh.Trimesh(vertices, places.ravel()[faces], process=False)


def saved_areas(path):
    shape = read_shape(path)
    return {
        name: shape.welded.areas[mask[: shape.face_count]].sum() for name, mask in shape.saved_parts().items()
    }


@settings(max_examples=8)
@given(st.sampled_from(list(SOLIDS)), st.integers(0, 10_000))
def test_parts_are_the_whole_surface_and_each_can_be_closed(shapes, tmp_path_factory, solid, seed):
    shape, mesh, folder = shapes[solid], SOLIDS[solid], tmp_path_factory.mktemp("cut")
    seeds = shape.cloud.xyz[seed : seed + 4]
    parts = [part(shape, nearest_to(seeds, number), f"part {number}") for number in range(3)]
    (out,) = save_parts(shape, parts, folder / "all.glb", up="z")
    whole = joined(out)
    assert whole.is_watertight and whole.is_winding_consistent
    assert (whole.area, whole.volume) == pytest.approx((mesh.area, mesh.volume), rel=1e-5)
    shown = {each.name: each.cloud_mask.mean() * mesh.area for each in parts}
    assert saved_areas(out) == pytest.approx(shown, rel=0.03)
    for file in save_parts(shape, parts, folder / "capped.glb", up="z", cap=True, separate=True)[1:]:
        closed = joined(file)
        assert closed.is_watertight and closed.is_winding_consistent


@pytest.mark.parametrize("suffix", [".glb", ".obj", ".stl"])
@pytest.mark.parametrize("solid", ["box", "rod", "pipe"])
def test_a_capped_part_has_its_volume(shapes, tmp_path, solid, suffix):
    shape = shapes[solid]
    (out,) = save_parts(shape, [part(shape, top)], tmp_path / f"a{suffix}", up="z", rest=False, cap=True)
    closed = joined(out)
    assert closed.is_watertight and closed.volume == pytest.approx(0.4 * SOLIDS[solid].volume, rel=0.01)
    assert closed.bounds[:, 2] == pytest.approx([0.2, 1], abs=0.02)
    assert len(closed.faces) < 3000


def test_narrow_bands_on_long_slivers_keep_their_area(shapes):
    shape = shapes["rod"]
    bands = [
        part(shape, lambda xyz, n=n: np.floor(xyz[:, 2] * 20 + xyz[:, 0] * 9) % 5 == n) for n in range(5)
    ]
    cut, shown = Cut.of(shape, bands), [each.cloud_mask.mean() * SOLIDS["rod"].area for each in bands]
    assert [cut.area(cut.rows(number)) for number in range(5)] == pytest.approx(shown, rel=0.02)


def test_strips_along_creases_keep_their_area():
    shape = read_shape(trimesh.creation.cylinder(0.5, 0.1, 8))
    rims = part(shape, lambda xyz: np.abs(np.abs(xyz[:, 2]) - 0.047) < 0.0029)
    cut = Cut.of(shape, [rims])
    assert cut.area(cut.rows(0)) == pytest.approx(rims.cloud_mask.mean() * shape.welded.areas.sum(), rel=0.03)


@pytest.mark.parametrize("clear", ["d 0", "map_Kd clear.png\nmap_d clear.png"])
def test_faces_that_no_picture_shows_stay_with_the_rest_unless_marked(tmp_path, clear):
    Image.new("RGBA", (2, 2)).save(tmp_path / "clear.png")
    write(tmp_path / "a.mtl", f"newmtl paint\nKd 1 0 0\nnewmtl clear\nKd 1 1 1\n{clear}\n")
    corners = "".join(f"v {x} {y} {z}\n" for z in (0, 1) for x, y, _ in SQUARE * (1 + z))
    faces = "usemtl paint\nf 1 2 3 4\nusemtl clear\nf 5/1 6/1 7/1 8/1\n"
    shape = read_shape(write(tmp_path / "a.obj", f"mtllib a.mtl\n{corners}vt 0 0\n{faces}"))
    for by_hand, area in (False, 1), (True, 5):
        everything = part(shape, lambda xyz: xyz[:, 0] >= 0, by_hand=by_hand)
        (out,) = save_parts(shape, [everything], tmp_path / "a.glb", up="z")
        assert saved_areas(out) == {"part": area} and joined(out).area == 5


def test_openings_that_the_mesh_had_stay_open(tmp_path):
    shape = read_shape(trimesh.creation.revolve([(0.3, -1), (0.3, 1)], sections=24))
    (out,) = save_parts(shape, [part(shape, top)], tmp_path / "a.stl", up="z", cap=True)
    cup = joined(out)
    rim = cup.edges[trimesh.grouping.group_rows(cup.edges_sorted, require_count=1)]
    assert len(rim) == 24 and np.allclose(cup.vertices[rim][..., 2], 1)


@pytest.mark.parametrize("solid", ["box", "fine ball"])
def test_a_ragged_border_is_smoothed_and_specks_go(shapes, tmp_path, solid):
    shape, rng = shapes[solid], np.random.default_rng(0)
    specks = shape.cloud.xyz[np.flatnonzero(np.abs(shape.cloud.xyz[:, 2] - 0.2) > 0.2)[:6]]

    def ragged(xyz):
        is_speck = np.linalg.norm(xyz[:, None] - specks, axis=2).min(axis=1) < 0.03
        return (xyz[:, 2] + rng.normal(0, 0.004, len(xyz)) > 0.2) != is_speck

    (out,) = save_parts(shape, [part(shape, ragged)], tmp_path / "a.stl", up="z")
    border = joined(out).outline()
    assert len(border.entities) == 1
    assert border.length < 1.12 * (3.2 if solid == "box" else 2 * np.pi * np.sqrt(0.96))


def test_a_border_beside_a_crease_goes_along_it(shapes, tmp_path):
    shape = read_shape(trimesh.creation.box((1, 1, 0.2)))
    spilt = part(shape, lambda xyz: (xyz[:, 2] > 0.0999) | ((xyz[:, 2] > 0.092) & (xyz[:, 0] > 0.4999)))
    lid = joined(save_parts(shape, [spilt], tmp_path / "a.stl", up="z")[0])
    assert len(lid.faces) == 2 and lid.area == pytest.approx(1)


def test_whole_faces_are_saved_as_they_are_beside_a_cut_part(shapes):
    shape = shapes["ball"]
    faces = np.random.default_rng(0).random(len(shape.anchors)) < 0.2
    exact, other = Part("exact", (), faces, faces[shape.cloud_rows()]), part(shape, top)
    other = Part("other", (), other.mask & ~faces, other.cloud_mask & ~exact.cloud_mask)
    assert not len(Cut.of(shape, [exact]).shards.faces)
    assert np.array_equal(Cut.of(shape, [exact, other]).coverage.of(0), faces)


@pytest.mark.parametrize("radius", [0.2, 0.006])
def test_a_part_within_one_face_is_in_every_output(shapes, tmp_path, radius):
    shape = shapes["box"]
    spot = part(shape, lambda xyz: np.linalg.norm(xyz - [0.5, 0.05, -0.75], axis=1) < radius)
    assert spot.cloud_mask.any() and not spot.mask.any()
    ply, report, *meshes = (
        save_parts(shape, [spot], tmp_path / f"a.{suffix}", up="z", rest=suffix == "ply")[0]
        for suffix in ("ply", "json", "glb", "obj", "stl")
    )
    areas = [joined(each).area for each in meshes]
    (entry,) = json.loads(report.read_text())["parts"]
    faces = trimesh.load(ply, process=False).metadata["_ply_raw"]["face"]["data"]
    sizes = SOLIDS["box"].area_faces
    covered = [faces["coverage_0"] @ sizes, sizes[entry["coverage"]["faces"]] @ entry["coverage"]["shares"]]
    assert entry["indices"] and (faces["label"] == 0).any() and len(faces) == 12
    assert areas[0] > 0 and [*areas, *covered] == pytest.approx([areas[0]] * 5, rel=1e-3)


def test_the_picture_shows_the_cut(shapes):
    shape = shapes["box"]
    cut = Cut.of(shape, [part(shape, lambda xyz: xyz[:, 2] > 0.5)])
    view = render_views(cut, "z", 1200, 400)[0]
    column = np.asarray(view.image)[:, view.image.width // 2].min(axis=1) < 250
    marked = view.labels[:, view.image.width // 2] == 0
    lid = 0.6 / np.cos(np.radians(35)) * np.tan(np.radians(20))  # the top, as the camera foreshortens it
    assert marked.sum() / column.sum() == pytest.approx((0.5 + lid) / (2 + lid), abs=0.015)


def test_overlapping_parts_are_saved_once_unless_one_would_vanish(shapes, tmp_path):
    shape, area = shapes["rod"], SOLIDS["rod"].area
    parts = [part(shape, top, "top"), part(shape, lambda xyz: xyz[:, 2] > 0.6, "tip")]
    out, alone, _ = save_parts(shape, parts, tmp_path / "a.glb", up="z", separate=True)
    assert joined(out).area == pytest.approx(area) and joined(alone).bounds[:, 2] == pytest.approx(
        [0.2, 1], 0.05
    )
    assert saved_areas(out)["top"] == pytest.approx(0.4 * 0.1 * np.pi, rel=0.02)
    twins = saved_areas(save_parts(shape, [parts[0], part(shape, top, "same")], out, up="z")[0])
    assert twins["top"] == pytest.approx(twins["same"])


@pytest.mark.parametrize("suffix", [".glb", ".obj"])
def test_a_texture_stays_in_place_across_a_cut(tmp_path, suffix):
    write(tmp_path / "skin.png", png(QUADRANTS))
    shape = read_shape(square_obj(tmp_path, "map_Kd skin.png"))
    disc = part(shape, lambda xyz: np.linalg.norm(xyz - [0.5, 0.5, 0], axis=1) < 0.3, "a disc")
    again = read_shape(save_parts(shape, [disc], tmp_path / f"out/my parts{suffix}", up="y")[0])
    assert {names[0].replace("_", " ") for names in again.namings()[0][0]} == {"a disc", "rest"}
    for x, y in np.random.default_rng(0).choice([0.1, 0.3, 0.45, 0.55, 0.7, 0.9], (20, 2)):
        assert colour_at(again.cloud, x, y) == colour_at(shape.cloud, x, y)


@pytest.mark.parametrize(("suffix", "axis"), [(".glb", 1), (".obj", 1), (".stl", 2)])
def test_upright_turns_to_the_formats_axis(shapes, tmp_path, suffix, axis):
    shape = shapes["box"]
    end = part(shape, lambda xyz: xyz[:, 0] < -0.3)
    (out,) = save_parts(shape, [end], tmp_path / f"a{suffix}", up="-x", upright=True, rest=False, cap=True)
    assert joined(out).bounds[:, axis] == pytest.approx([0.3, 0.5], abs=0.02) and joined(out).volume > 0


def test_obj_keeps_map_coordinates_and_stl_refuses_points(tmp_path):
    xyz = np.random.default_rng(0).normal(size=(100, 3)) + np.array([665_000, -5_648_000, 0])
    shape = read_shape(xyz)
    assert np.abs(read_shape(save_parts(shape, [], tmp_path / "a.obj", up="z")[0]).anchors - xyz).max() < 1e-6
    with pytest.raises(OutputError, match="only points"):
        save_parts(shape, [], tmp_path / "a.stl", up="z")


@pytest.mark.parametrize("seed", range(4))
def test_an_untidy_scene_is_cut_whole(tmp_path, seed):
    """Faces are repeated, flipped, collapsed and not finite, and loose points lie beside them."""
    rng, folder = np.random.default_rng(seed), tmp_path
    xyz = np.vstack([rng.integers(-2, 3, (20, 3)), [[np.nan, 0, np.inf]]])
    faces = rng.integers(0, len(xyz), (40, 3))
    mesh = trimesh.Trimesh(xyz, np.vstack([faces, faces[:5], faces[5:10, ::-1]]), process=False)
    shape = read_shape(trimesh.Scene([mesh, trimesh.PointCloud(rng.normal(size=(50, 3)))]))
    parts = [part(shape, top, "top"), part(shape, lambda xyz: xyz[:, 0] > 0.7, "side")]
    for suffix in ("ply", "json", "stl"):
        save_parts(shape, parts, folder / f"a.{suffix}", up="z", cap=True)
    for suffix in ("glb", "obj"):
        again = read_shape(save_parts(shape, parts, folder / f"a.{suffix}", up="z")[0])
        assert again.welded.areas.sum() == pytest.approx(shape.welded.areas.sum())
    assert sum(saved_areas(folder / "a.glb").values()) == pytest.approx(
        shape.welded.areas.sum() * (parts[0].cloud_mask | parts[1].cloud_mask).mean(), rel=0.03
    )
