"""How far a file's references reach, in folders and in archives."""

import tempfile
import zipfile

import pytest
import trimesh
from files.made import FROM_BOTTOM, QUADRANTS, png, quadrants, square_obj, write, zipped

from plotllm.errors import ShapeError
from plotllm.files import read_cloud, read_shape

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def has_no_texture(path, **options):
    with pytest.warns(UserWarning, match="texture .* is missing"):
        return read_shape(path, **options).cloud.rgb is None


@pytest.mark.parametrize(
    "reference", ["../maps/a.png", "..\\Maps\\A.png", "D:/old/maps/a.png", "{}/maps/a.png"]
)
def test_textures_in_a_sibling_folder(tmp_path, reference):
    write(tmp_path / "maps/a.png", png(QUADRANTS))
    path = square_obj(tmp_path / "model", f"map_Kd {reference.format(tmp_path)}")
    assert quadrants(path) == FROM_BOTTOM
    assert has_no_texture(path, root=path.parent)


@pytest.mark.parametrize(
    "reference", ["../../far.png", "{}/far.png", "file://{}/far.png", "link.png", "../notes.txt"]
)
def test_nothing_above_the_parent_and_only_images_in_it(tmp_path, reference):
    path = square_obj(tmp_path / "asset/model", f"map_Kd {reference.format(tmp_path)}")
    path.with_name("link.png").symlink_to(write(tmp_path / "far.png", png(QUADRANTS)))
    write(tmp_path / "asset/notes.txt", png(QUADRANTS))
    assert has_no_texture(path)


def test_a_home_folder_is_out_of_reach(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    write(tmp_path / "Pictures/me.png", png(QUADRANTS))
    assert has_no_texture(square_obj(tmp_path / "Downloads", "map_Kd ../Pictures/me.png"))


@pytest.fixture
def model(tmp_path):
    square_obj(tmp_path / "plain", "map_Kd C:\\art\\old wood.tga")
    return {path.name: path.read_bytes() for path in (tmp_path / "plain").iterdir()}


def test_archives_as_sites_deliver_them(tmp_path, model, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(write(tmp_path / "scratch/.keep", "").parent))
    texture, stl = png(QUADRANTS), trimesh.creation.box().export(file_type="stl")
    layouts = [
        {"source/original.zip": zipped(model), "textures/old_wood.tga.png": texture, "license.txt": "CC0"},
        {
            **model,
            "Maps.zip": zipped({"old wood.png": texture}),
            "__MACOSX/._square.obj": "x",
            "sizes.csv": "a",
        },
        {
            **{f"OBJ\\{name}": data for name, data in model.items()},
            "Square_STL.stl": stl,
            "old wood.tga": texture,
        },
        {**{f"../../{name}": data for name, data in model.items()}, "/old wood.tga": texture},
    ]
    for members in layouts:
        path = write(tmp_path / "a.zip", zipped(members))
        assert quadrants(path) == FROM_BOTTOM
    assert (read_shape(path).up, read_shape(path).inputs) == ("y", {path})
    assert [each.name for each in (tmp_path / "scratch").iterdir()] == [".keep"]
    assert not (tmp_path / "square.obj").exists()


@pytest.mark.parametrize(
    ("stored", "used"), [("ba\u0308r".encode(), "bär".encode()), ("木材".encode("gbk"), "木材".encode("gbk"))]
)
def test_names_in_an_archive_that_states_no_encoding(tmp_path, model, stored, used):
    blank = "x" * len(stored)
    members = model | {"square.mtl": b"newmtl paint\nmap_Kd %b.png" % used, f"{blank}.png": png(QUADRANTS)}
    assert (
        quadrants(write(tmp_path / "a.zip", zipped(members).replace(blank.encode(), stored))) == FROM_BOTTOM
    )


def test_an_archive_reaches_only_itself(tmp_path, model):
    outside = write(tmp_path / "wood.png", png(QUADRANTS))
    for reference in ("wood.png", outside):
        members = model | {"square.mtl": f"newmtl paint\nmap_Kd {reference}"}
        assert has_no_texture(write(tmp_path / "a.zip", zipped(members)))


def test_a_zae_names_its_model(tmp_path):
    meshes = {"a.dae": trimesh.creation.box(), "in/b c.dae": trimesh.creation.icosahedron()}
    members = {name: mesh.export(file_type="dae") for name, mesh in meshes.items()}
    members["manifest.xml"] = "<dae_root>./in/b%20c.dae#scene</dae_root>"
    shape = read_shape(write(tmp_path / "a.zae", zipped(members)))
    assert (len(shape.anchors), shape.up_declared) == (20, True)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"lid.stl": "x", "jar.stl": "x"}, r"several 3D files \(lid.stl, jar.stl\)"),
        ({"a.blend": "x", "a.png": "x"}, "no 3D file .* only a.blend, a.png"),
        ({"in/a.ply": "ply\n"}, "a.zip: in/a.ply: is truncated"),
    ],
)
def test_an_archive_without_one_good_model(tmp_path, members, cause):
    with pytest.raises(ShapeError, match=cause):
        read_cloud(write(tmp_path / "a.zip", zipped(members)))


@pytest.mark.parametrize("name", ["a.zip", "a.usdz"])
def test_the_size_limit_covers_what_archives_unpack_to(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "inner.zip", "w") as archive:
        archive.writestr("a.usda", "x")
        archive.filelist[0].file_size = 5 * 2**30
    inner = (tmp_path / "inner.zip").read_bytes()
    for content in (inner, zipped({"inner.zip": inner})):
        with pytest.raises(ShapeError, match="bytes, over the limit"):
            read_cloud(write(tmp_path / name, content))
