import subprocess
import sys

import laspy
import numpy as np
import pytest
import trimesh
from files.made import points, write
from hypothesis import given
from hypothesis import strategies as st
from pypcd4 import Encoding, PointCloud

from plotllm.errors import SettingError, ShapeError
from plotllm.files import point_shape, read_cloud, read_shape
from plotllm.geometry.cloud import Cloud

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

XYZ, RGB = points()
NORMALS = XYZ / np.linalg.norm(XYZ, axis=1, keepdims=True)
MAP = XYZ + np.array([665_000, 5_648_000, 200])


def check(source, xyz=XYZ, rgb=RGB):
    cloud = read_cloud(source)
    assert cloud.xyz.dtype == np.float64
    assert np.allclose(cloud.xyz, xyz, rtol=0, atol=1e-6)
    assert cloud.rgb is None if rgb is None else np.allclose(cloud.rgb * 255, rgb, atol=1e-2)


def rows(*blocks, separator=" "):
    return [separator.join(f"{value:.12g}" for value in row) for row in np.column_stack(blocks)]


@pytest.mark.parametrize("white", [1, 255, 65535])
def test_colour_ranges(white):
    check(np.hstack([XYZ, RGB / 255 * white]))


@pytest.mark.parametrize("extra", [NORMALS, np.abs(NORMALS), 0 * XYZ])
def test_normals_and_zeros_are_not_colour(extra):
    check(np.hstack([XYZ, extra]), rgb=None)


def test_pure_colours_are_not_normals():
    primaries = np.eye(3)[np.arange(len(XYZ)) % 3]
    check(np.hstack([XYZ, primaries]), rgb=primaries * 255)


def test_python_objects():
    import torch

    check(np.hstack([XYZ, RGB]).tolist())
    check(trimesh.PointCloud(XYZ).vertices, rgb=None)
    check(trimesh.PointCloud(XYZ), rgb=None)
    check(Cloud(XYZ, RGB / 255))
    tensor = torch.tensor(XYZ, dtype=torch.bfloat16, requires_grad=True)
    check(tensor, tensor.detach().double().numpy(), None)
    shape = point_shape(XYZ, RGB, name="a.pack.npz")
    assert (shape.name, shape.kind, shape.up) == ("a.pack.npz", "points", "z")
    assert not np.shares_memory(read_cloud(XYZ).xyz, XYZ)


@given(st.sets(st.integers(0, 99), max_size=30), st.sampled_from([np.nan, np.inf]))
def test_non_finite_points_keep_their_rows(broken, value):
    table = np.hstack([XYZ, RGB])
    table[list(broken), 1] = value
    assert np.array_equal(read_shape(table).anchors, table[:, :3], equal_nan=True)
    check(table, np.delete(XYZ, list(broken), axis=0), np.delete(RGB, list(broken), axis=0))


def test_numpy_files(tmp_path):
    np.save(tmp_path / "a.npy", np.hstack([XYZ, NORMALS, RGB]))
    np.save(tmp_path / "b.npy", np.rec.fromarrays([*XYZ.T, *RGB.T], names="x,y,z,r,g,b"))
    np.savez(tmp_path / "c.npz", normals=NORMALS, colors=RGB, points=XYZ)
    np.savez_compressed(tmp_path / "d.npz", np.hstack([XYZ, RGB]), np.arange(100))
    for path in tmp_path.iterdir():
        check(path)


@pytest.mark.parametrize(("suffix", "scale"), [("las", 1), ("laz", 257), ("las", 0)])
def test_las(tmp_path, suffix, scale):
    las = laspy.create(point_format=3)
    las.header.scales, las.header.offsets = np.full(3, 1e-4), MAP[0].round()
    las.x, las.y, las.z = MAP.T
    las.red, las.green, las.blue = RGB.T.astype(np.uint16) * scale
    las.write(tmp_path / f"a.{suffix}")
    check(tmp_path / f"a.{suffix}", MAP, RGB if scale else None)


@pytest.mark.parametrize("encoding", [Encoding.BINARY, Encoding.BINARY_COMPRESSED])
def test_binary_pcd(tmp_path, encoding):
    table = np.column_stack([XYZ.astype(np.float32), PointCloud.encode_rgb(RGB)])
    PointCloud.from_xyzrgb_points(table).save(tmp_path / "a.pcd", encoding)
    check(tmp_path / "a.pcd")


@pytest.mark.parametrize("as_float", [False, True])
def test_text_pcd_with_an_old_header(tmp_path, as_float):
    packed = (RGB @ [2**16, 2**8, 1]).astype(np.uint32)
    header = ["VERSION .5", "FIELDS x y z rgb", "SIZE 4 4 4 4", "TYPE F F F F", "POINTS 100", "DATA ascii"]
    body = rows(XYZ, packed.view(np.float32) if as_float else packed + 0xFF000000)
    check(write(tmp_path / "a.pcd", "\n".join(header + body)))


def test_text_ply_keeps_its_digits_and_reads_splats(tmp_path):
    names = [f"property float {name}" for name in ("x", "y", "z", "f_dc_0", "f_dc_1", "f_dc_2")]
    lines = ["ply", "format ascii 1.0", "element vertex 100", *names, "end_header"]
    check(write(tmp_path / "a.ply", "\r\n".join(lines + rows(MAP, (RGB / 255 - 0.5) / 0.2820948))), MAP)


@given(
    separator=st.sampled_from([" ", "   ", "\t", ",", ", ", ";"]),
    comma=st.booleans(),
    top=st.sampled_from([[], ["100"], ["Scan 12 of 2024, hall 3", ""], ["# x y z r g b"], ["// Größe"]]),
    header=st.sampled_from(
        [None, "x y z red green blue", "//X Y Z R G B", '"X(m)" "Y(m)" "Z(m)" "R" "G" "B"']
    ),
    interruption=st.sampled_from([[], [""], ["# second half", "  "]]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_text_as_people_save_it(
    tmp_path_factory, separator, comma, top, header, interruption, newline, encoding
):
    body = rows(MAP, RGB, separator=separator)
    if comma and "," not in separator:
        body = [line.replace(".", ",") for line in body]
    lines = top + ([header.replace(" ", separator)] if header else []) + body[:50] + interruption + body[50:]
    check(write(tmp_path_factory.mktemp("text") / "a.csv", newline.join(lines).encode(encoding)), MAP)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.pts", ["50", *rows(XYZ, RGB[::-1, 0], RGB)[:50], "50", *rows(XYZ, RGB[::-1, 0], RGB)[50:]]),
        ("a.xyz", rows(XYZ, XYZ[:, 0] * 900, RGB)),
        ("a.xyz", rows(XYZ, RGB, np.full(100, 255))),
        ("a.xyz", rows(XYZ, RGB / 255, NORMALS)),
        ("a.csv", [",b,g,r,z,y,x", *rows(np.arange(100), RGB[:, ::-1], XYZ[:, ::-1], separator=",")]),
        ("a.txt", rows(np.arange(100), XYZ, RGB)),
        ("a.txt", ["Points:0 Points:1 Points:2 RGB:0 RGB:1 RGB:2", *rows(XYZ, RGB)]),
        ("a.txt", ["x y z rgb", *rows(XYZ, RGB @ [2**16, 2**8, 1])]),
        ("a.txt", ["x y z f_dc_0 f_dc_1 f_dc_2", *rows(XYZ, (RGB / 255 - 0.5) / 0.2820948)]),
        ("a.csv", ["0,1,2,3,4,5", *rows(XYZ, RGB, separator=",")]),
        ("a.csv", ["name,x,y,z,r,g,b", *(f"pole #1,{line}" for line in rows(XYZ, RGB, separator=","))]),
    ],
)
def test_colour_among_other_columns(tmp_path, name, lines):
    check(write(tmp_path / name, "\n".join(lines)))


IDS = np.delete(np.arange(101), 40)
SHUFFLED = np.random.default_rng(0).permutation(IDS)
TIMES = np.cumsum(np.abs(XYZ[:, 0]) + 0.001)


@pytest.mark.parametrize(
    ("header", "blocks"),
    [
        ("id,x_m,y_m,z_m", (IDS, XYZ)),
        ("P,E,N,Z", (IDS, XYZ)),
        ("P,N,E,Z", (IDS, XYZ[:, [1, 0, 2]])),
        ("Nr,Hochwert,Rechtswert,Höhe", (IDS, XYZ[:, [1, 0, 2]])),
        ("time,px,py,pz", (TIMES, XYZ)),
        ("step,pos[0],pos[1],pos[2]", (IDS, XYZ)),
        ("t,vx,vy,vz,pose.position.x,pose.position.y,pose.position.z,nx,ny,nz", (TIMES, MAP, XYZ, NORMALS)),
        ("timestamp,a,b,c", (TIMES, XYZ)),
        (",0,1,2", (SHUFFLED, XYZ)),
        (",Unnamed: 0,0,1,2", (np.arange(100), SHUFFLED, XYZ)),
        ('"","V1","V2","V3"', (SHUFFLED, XYZ)),
        ('"x","y","z"', (SHUFFLED, XYZ)),
        ("Point,cloud,of,hall", (XYZ, MAP[:, 0])),
        ("", (IDS, XYZ)),
        ("", (SHUFFLED, XYZ)),
        ("", (TIMES + 1.7e9, XYZ)),
    ],
)
def test_ids_and_times_are_not_x(tmp_path, header, blocks):
    check(write(tmp_path / "a.csv", "\n".join([header, *rows(*blocks, separator=",")])), rgb=None)


@pytest.mark.parametrize("extra", [RGB, RGB[:, 0], NORMALS])
def test_a_cloud_sorted_along_x_keeps_it(tmp_path, extra):
    xyz = XYZ[np.argsort(XYZ[:, 0])]
    check(write(tmp_path / "a.xyz", "\n".join(rows(xyz, extra))), xyz, RGB if extra is RGB else None)


@pytest.mark.parametrize(
    ("header", "blocks", "named", "columns"),
    [
        ("", (TIMES, XYZ, RGB), "1,2,3 or in 2,3,4", "2,3,4,5,6,7"),
        ("", (XYZ, RGB, RGB[::-1, 0]), "4,5,6 or in 5,6,7", [1, 2, 3, 4, 5, 6]),
        ("x1 y1 z1 x2 y2 z2 r g b", (MAP, XYZ, RGB), "x1, y1, z1 or in x2, y2, z2", "X2, Y2, Z2"),
    ],
)
def test_two_readings_are_refused_until_one_is_chosen(tmp_path, header, blocks, named, columns):
    path = write(tmp_path / "a.txt", "\n".join([header, *rows(*blocks)]))
    with pytest.raises(ShapeError, match=f"{named}.*--columns"):
        read_cloud(path)
    cloud = read_cloud(path, columns=columns)
    assert np.allclose(cloud.xyz, XYZ) and np.allclose(cloud.rgb * 255, RGB)
    with pytest.raises(ShapeError, match="no column q; its columns are 1 to"):
        read_cloud(path, columns="1,2,q")
    with pytest.raises(SettingError, match="x, y and z"):
        read_cloud(path, columns="1,2")


@pytest.mark.parametrize(
    "blocks",
    [(np.repeat(TIMES[:10], 10), XYZ), (np.ones(100), XYZ), (SHUFFLED, (XYZ * 1000).round())],
    ids=["a time for each frame", "one id for all", "ids before whole coordinates"],
)
def test_a_first_column_that_may_be_no_coordinate_is_refused(tmp_path, blocks):
    with pytest.raises(ShapeError, match="1,2,3 or in 2,3,4"):
        read_cloud(write(tmp_path / "a.txt", "\n".join(rows(*blocks))))


def test_a_grid_with_values_keeps_its_x(tmp_path):
    grid = np.column_stack([np.indices((10, 10)).reshape(2, -1).T * 0.25, XYZ[:, 2]])
    check(write(tmp_path / "a.xyz", "\n".join(rows(grid, TIMES))), grid, None)


@pytest.mark.parametrize("header", ["name,x,y,z", ""])
@pytest.mark.parametrize("xyz", [MAP, XYZ - XYZ.mean(axis=0)], ids=["map", "centred"])
@pytest.mark.parametrize(
    "summaries",
    [{"Total": np.sum}, {'"Average:"': np.mean}, {"合計": np.sum}, {"Moyenne": np.mean, "Écart": np.std}],
)
def test_summary_rows_are_no_points(tmp_path, header, xyz, summaries):
    body = [f"P{number},{line}" for number, line in enumerate(rows(xyz, separator=","))]
    last = [",".join([label, *map(str, summary(xyz, axis=0))]) for label, summary in summaries.items()]
    check(write(tmp_path / "a.csv", "\n".join([header, *body, *last])), xyz, None)


def test_a_last_point_at_the_centre_is_kept(tmp_path):
    xyz = np.vstack([XYZ, XYZ.mean(axis=0)])
    check(write(tmp_path / "a.xyz", "\n".join(rows(xyz))), xyz, None)


@pytest.mark.parametrize("colour", [(147, 147, 147), (204, 153, 2)])
def test_nearly_uniform_colours_are_not_normals(colour):
    rgb = np.array(colour) + np.random.default_rng(0).integers(-2, 3, XYZ.shape)
    check(np.hstack([XYZ, rgb / 255]), rgb=rgb)


@pytest.mark.parametrize("encoding", [Encoding.BINARY, Encoding.BINARY_COMPRESSED])
def test_pcd_whose_packed_floats_are_whole_numbers(tmp_path, encoding):
    packed = (RGB @ [2**16, 2**8, 1] + 0x4B000000).astype(np.uint32).view(np.float32)
    PointCloud.from_xyzrgb_points(np.column_stack([XYZ.astype(np.float32), packed])).save(
        tmp_path / "a.pcd", encoding
    )
    check(tmp_path / "a.pcd")


@pytest.mark.parametrize("prefix", ["scalar_", "scalar_Scalar_field_", ""])
@pytest.mark.parametrize("fields", ["f_dc_0 f_dc_1 f_dc_2", "f_dc_r f_dc_g f_dc_b", "sh0_0 sh0_1 sh0_2"])
def test_splat_fields_as_other_tools_name_them(tmp_path, prefix, fields):
    names = ["x", "y", "z", *(prefix + name for name in (*fields.split(), "opacity"))]
    lines = ["ply", "format ascii 1.0", "element vertex 100", *(f"property float {name}" for name in names)]
    body = rows(XYZ, (RGB / 255 - 0.5) / 0.2820948, np.zeros(100))
    check(write(tmp_path / "a.ply", "\n".join([*lines, "end_header", *body])))
    assert (read_shape(tmp_path / "a.ply").opacity == 0.5).all()


@pytest.mark.parametrize("cell", ["", "NaN", "Infinity", "n/a", "#DIV/0!"])
def test_a_missing_value_keeps_its_row(tmp_path, cell):
    shape = read_shape(write(tmp_path / "a.csv", "\n".join([f"{cell},1,2", *rows(XYZ, separator=",")])))
    assert (len(shape.anchors), len(shape.cloud.xyz)) == (101, 100)


@pytest.mark.parametrize("line", ["1;2", "1;two;3", "1.234,5;2;3", "1;2;3;4"])
def test_a_broken_line_is_named(tmp_path, line):
    with pytest.raises(ShapeError, match="line 101"):
        read_cloud(write(tmp_path / "a.csv", "\n".join([*rows(XYZ, separator=";"), line])))


def test_opening_an_array_imports_no_heavy_library(tmp_path):
    np.save(tmp_path / "a.npy", XYZ)
    code = (
        "import sys, plotllm.files as files; files.read_cloud(sys.argv[1]);"
        "assert not {'torch', 'trimesh', 'numba', 'scipy', 'laspy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.npy"], check=True)
