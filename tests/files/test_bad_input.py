import contextlib
import os
import struct
import zlib

import laspy
import numpy as np
import pytest
import trimesh
from files.made import QUADRANTS, SQUARE, Gltf, png, points, square_obj, threemf, threemf_square, write
from hypothesis import given
from hypothesis import strategies as st
from pypcd4 import Encoding, PointCloud

from plotllm.errors import ShapeError
from plotllm.files import MIN_POINTS, SUFFIXES, read_cloud
from plotllm.files.isolation import isolated

XYZ, _ = points(300)


def refused(source, cause):
    with pytest.raises(ShapeError, match=cause) as caught:
        read_cloud(source)
    assert str(caught.value).count(getattr(source, "name", ": ")) >= 1
    assert "\n" not in str(caught.value)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The bytes of a good file of each kind that states its own length."""
    folder, mesh = tmp_path_factory.mktemp("whole"), trimesh.creation.icosphere(2)
    for suffix in ("glb", "ply", "stl", "off", "dae", "3mf"):
        mesh.export(folder / f"a.{suffix}")
    mesh.export(folder / "text.stl", "stl_ascii")
    mesh.export(folder / "text.ply", encoding="ascii")
    trimesh.PointCloud(XYZ).export(folder / "points.ply")
    trimesh.PointCloud(XYZ).export(folder / "text-points.ply", encoding="ascii")
    for encoding in (Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED):
        PointCloud.from_xyz_points(XYZ).save(folder / f"{encoding.value}.pcd", encoding)
    las = laspy.create(point_format=0)
    las.x, las.y, las.z = XYZ.T
    las.write(folder / "a.las")
    las.write(folder / "a.laz")
    np.save(folder / "a.npy", XYZ)
    np.savez(folder / "a.npz", XYZ)
    np.savetxt(folder / "a.pts", XYZ, header="300", comments="")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
def test_truncated(tmp_path, whole, share, capfd):
    for name, content in whole.items():
        read_cloud(write(tmp_path / name, content))
        refused(write(tmp_path / name, content[: int(len(content) * share)]), "truncated")
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore")
@given(st.floats(0, 1), st.binary(min_size=1, max_size=8))
def test_damage_is_read_or_refused(tmp_path_factory, whole, where, junk):
    folder = tmp_path_factory.mktemp("damaged")
    for name, content in whole.items():
        start = int(where**3 * len(content))
        with contextlib.suppress(ShapeError):
            cloud = read_cloud(write(folder / name, content[:start] + junk + content[start + len(junk) :]))
            assert np.isfinite(cloud.xyz).all()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_not_a_3d_file(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    refused(path, "no such file")
    refused(write(path, ""), "empty")
    refused(write(path, "\n<!DOCTYPE html><html><body>Not found"), "HTML page")
    refused(write(path, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"), "Git LFS")
    refused(write(path, np.random.default_rng(0).bytes(3000)), "damaged|not|no ")


@pytest.mark.parametrize(("name", "advice"), [("a.BLEND", "GLB"), ("a.iges", "STEP"), ("a", ".ply")])
def test_unsupported_format(tmp_path, name, advice):
    refused(write(tmp_path / name, "data"), f"not supported; convert.*{advice}")


def test_a_file_under_the_wrong_suffix_opens_or_is_named(tmp_path, whole):
    for name, content in whole.items():
        expected = read_cloud(write(tmp_path / name, content)).xyz
        for wrong in ("b.obj", "b.gltf", "download") if name != "a.pts" else ():
            assert np.array_equal(read_cloud(write(tmp_path / wrong, content)).xyz, expected), name
    refused(write(tmp_path / "a.glb", png(QUADRANTS)), "not GLB data but a PNG image")
    for wrong in ("b.obj", "b.las", "download"):
        refused(write(tmp_path / wrong, whole["a.pts"]), "is a table of numbers")
    refused(write(tmp_path / "a.obj", b"Rar!\x1a\x07\0"), "RAR archive; unpack")


@pytest.mark.parametrize(
    ("name", "stated", "fewer"),
    [
        ("a.ply", b"face 320", b"face 300"),
        ("text.ply", b"face 320", b"face 319"),
        ("text.ply", b"vertex 162", b"vertex 161"),
        ("points.ply", b"vertex 300", b"vertex 299"),
        ("text-points.ply", b"vertex 300", b"vertex 100"),
        ("a.off", b"162 320", b"162 300"),
        ("binary.pcd", b"POINTS 300", b"POINTS 200"),
        ("a.las", struct.pack("<HI", 20, 300), struct.pack("<HI", 20, 200)),
    ],
)
def test_a_count_that_understates_the_data(tmp_path, whole, name, stated, fewer):
    refused(write(tmp_path / name, whole[name].replace(stated, fewer, 1)), "more data than|damaged")


@pytest.mark.parametrize("count", [0, 319])
def test_an_stl_is_read_beyond_its_count_but_not_into_a_note(tmp_path, whole, count):
    expected = read_cloud(write(tmp_path / "a.stl", whole["a.stl"])).xyz
    low = whole["a.stl"][:80] + struct.pack("<I", count) + whole["a.stl"][84:]
    with pytest.warns(UserWarning, match="it holds 320"):
        assert np.array_equal(read_cloud(write(tmp_path / "a.stl", low)).xyz, expected)
    for extra in (bytes(100), b"exported by some program. " * 9):
        assert np.array_equal(read_cloud(write(tmp_path / "a.stl", whole["a.stl"] + extra)).xyz, expected)


@pytest.mark.parametrize("name", ["a.pts", "text-points.ply", "ascii.pcd", "a.off", "text.ply"])
def test_a_last_number_cut_short(tmp_path, whole, name):
    content = whole[name].rstrip()
    assert len(read_cloud(write(tmp_path / name, content)).xyz) >= len(XYZ)
    refused(write(tmp_path / name, content[:-1]), "cut short")


def test_a_last_number_that_may_be_cut_is_noted(tmp_path):
    text = "100\n" + "".join(f"{n} {n % 7} {n / 8 + 0.001 * bool(n):g}\n" for n in range(100))
    with pytest.warns(UserWarning, match=r"its last number, 12\.3, may be cut short"):
        read_cloud(write(tmp_path / "a.pts", text[:-3]))


def test_a_decoder_that_crashes_is_one_bad_file(tmp_path, whole):
    with pytest.raises(ShapeError, match="crashed"):
        isolated(os._exit, 1)
    assert len(read_cloud(write(tmp_path / "a.laz", whole["a.laz"])).xyz) == len(XYZ)
    assert isolated(os.getpid) == isolated(os.getpid) != os.getpid()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.ones((5000, 3)), "one spot"),
        (np.tile(XYZ[: MIN_POINTS - 1], (50, 1)), "too few points: 63"),
        (np.full((100, 3), np.nan), "no finite points"),
        (np.zeros((0, 3)), "empty"),
        (XYZ.T, r"not shape \(3, 300\)"),
        (XYZ.astype(str), "not real numbers"),
        (None, "not NoneType"),
        (trimesh.Trimesh(np.outer([0, 0.1, 0.7], [1, 2, 3]), [[0, 1, 2]], process=False), "no area"),
        (trimesh.Trimesh(SQUARE, [[0, 1, -1]], process=False), "does not exist"),
        (trimesh.Scene(), "empty"),
    ],
)
def test_unusable_geometry(source, cause):
    refused(source, cause)


@pytest.mark.parametrize("end", ["vt 1.0 1.0", "v 1.0 0", "f 1/1 2/2"])
def test_truncated_obj(tmp_path, end):
    text = square_obj(tmp_path, "").read_text()
    refused(write(tmp_path / "square.obj", text[: text.index(end) + len(end)]), "truncated")


def test_distinct_points_are_found_late():
    assert len(read_cloud(np.vstack([np.zeros((9000, 3)), XYZ[: MIN_POINTS - 1]])).xyz) == 9063


def test_pickles_are_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], dtype=object))
    np.savez(tmp_path / "a.npz", xyz=np.array([{}], dtype=object))
    for path in tmp_path.iterdir():
        refused(path, "pickled")


def test_limits(tmp_path):
    refused(
        write(tmp_path / "a.ply", "ply\nformat ascii 1.0\nelement vertex 900000000\nend_header\n"), "limit"
    )
    refused(write(tmp_path / "a.off", "OFF\n3 900000000 0\n"), "limit")
    with (tmp_path / "a.stl").open("wb") as sparse:
        sparse.truncate(5 * 2**30)
    refused(tmp_path / "a.stl", "bytes, over the limit")

    file = Gltf()
    position, indices = file.accessor(SQUARE), file.accessor(np.zeros(30_000, dtype=np.uint32))
    mesh = file.place({"attributes": {"POSITION": position}, "indices": indices})
    file.tree["nodes"] += [{"mesh": mesh}] * 2000
    refused(file.save(tmp_path / "a.gltf"), "faces, over the limit")

    twice = '<object id="{0}"><components>' + 2 * '<component objectid="{1}"/>' + "</components></object>"
    nest = threemf_square() + "".join(twice.format(level + 1, level) for level in range(1, 40))
    refused(threemf(tmp_path / "a.3mf", nest, '<item objectid="40"/>'), "instances, over the limit")


def test_las_with_an_impossible_record_count(tmp_path, whole):
    refused(write(tmp_path / "a.las", whole["a.las"][:103] + b"\x7f" + whole["a.las"][104:]), "header")


def test_texture_limit(tmp_path):
    image = png(QUADRANTS)
    header = image[12:16] + struct.pack(">2I", 30_000, 30_000) + image[24:29]
    write(tmp_path / "a.png", image[:12] + header + struct.pack(">I", zlib.crc32(header)) + image[33:])
    refused(square_obj(tmp_path, "map_Kd a.png"), "a.png is 30000 x 30000")


@pytest.mark.parametrize("uri", ["../other.bin", "notes.txt", "gone.bin"])
def test_only_its_own_buffers_are_read(tmp_path, uri):
    file = Gltf()
    file.square()
    write(tmp_path / "other.bin", file.data)
    write(tmp_path / "model/notes.txt", file.data)
    refused(file.save(tmp_path / "model/a.gltf", uri=uri), f"buffer {uri}")
