"""E57, Draco and compressed splats, written by their own libraries."""

import os
import subprocess
import sys

import DracoPy
import numpy as np
import pye57
import pytest
from files.made import SQUARE, SQUARE_FACES, area, points, write

from plotllm.errors import ShapeError
from plotllm.files import read_shape

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

XYZ, RGB = points(600)
OPACITY = np.linspace(0.01, 0.99, len(XYZ))


def check_splats(path):
    shape = read_shape(path)
    order = np.linalg.norm(shape.anchors[:, None] - XYZ, axis=2).argmin(axis=1)  # writers may sort them
    assert np.allclose(shape.cloud.xyz, XYZ[order], atol=0.01) and len(set(order)) == len(XYZ)
    assert np.allclose(shape.cloud.rgb * 255, RGB[order], atol=1.5)
    assert np.allclose(shape.opacity, OPACITY[order], atol=0.005)
    with pytest.raises(ShapeError, match="truncated"):
        read_shape(write(path, path.read_bytes()[:1001]))


@pytest.mark.parametrize("version", [3, 4])
def test_spz(tmp_path, version):
    import gsply

    arrays = {
        "means": XYZ,
        "scales": -3 + 0 * XYZ,
        "quats": np.tile([1, 0, 0, 0], (len(XYZ), 1)),
        "opacities": np.log(OPACITY / (1 - OPACITY)),
        "sh0": (RGB / 255 - 0.5) / 0.2820948,
        "shN": np.zeros((len(XYZ), 0, 3)),
    }
    splats = gsply.GSData.from_arrays(
        **{name: np.float32(each) for name, each in arrays.items()}, format="ply"
    )
    gsply.write_spz(tmp_path / "a.spz", splats, version=version)
    check_splats(tmp_path / "a.spz")


def test_splat(tmp_path):
    floats = np.hstack([XYZ, 0.01 + 0 * XYZ]).astype("<f4").view(np.uint8)
    rest = np.column_stack([RGB, (255 * OPACITY).round(), np.full((len(XYZ), 4), 128)]).astype(np.uint8)
    check_splats(write(tmp_path / "a.splat", np.hstack([floats, rest]).tobytes()))


def test_e57_scans_are_placed_by_their_poses_and_keep_invalid_rows(tmp_path):
    names = ["cartesianX", "cartesianY", "cartesianZ", "colorRed", "colorGreen", "colorBlue"]
    data = dict(zip(names, [*XYZ.T, *RGB.T], strict=True))
    data["cartesianInvalidState"] = np.int8(np.arange(len(XYZ)) == 7) * 2
    with pye57.E57(str(tmp_path / "a.e57"), mode="w") as file:
        file.write_scan_raw(data, name="hall")
        file.write_scan_raw(
            data, name="yard", rotation=np.array([0, 0, 0, 1.0]), translation=np.array([9.0, 0, 0])
        )
    shape = read_shape(tmp_path / "a.e57")
    valid = np.delete(XYZ, 7, axis=0)
    assert len(shape.anchors) == 2 * len(XYZ)
    assert np.allclose(shape.cloud.xyz, np.vstack([valid, valid * [-1, -1, 1] + [9, 0, 0]]), atol=1e-5)
    assert np.allclose(shape.cloud.rgb[:7] * 255, RGB[:7])
    assert (shape.up, shape.up_declared, shape.groups()[0]) == ("z", True, [("hall",), ("yard",)])


def test_spherical_e57(tmp_path):
    distance = np.linalg.norm(XYZ, axis=1)
    fields = {
        "sphericalRange": distance,
        "sphericalAzimuth": np.arctan2(XYZ[:, 1], XYZ[:, 0]),
        "sphericalElevation": np.arcsin(XYZ[:, 2] / distance),
        **{f"color{name}": 257.0 * each for name, each in zip(("Red", "Green", "Blue"), RGB.T, strict=True)},
    }
    with pye57.E57(str(tmp_path / "a.e57"), mode="w") as file:
        image, library = file.image_file, pye57.libe57
        prototype, scan = library.StructureNode(image), library.StructureNode(image)
        buffers = library.VectorSourceDestBuffer()
        for name, values in fields.items():
            prototype.set(name, library.FloatNode(image, 0.0))
            buffers.append(library.SourceDestBuffer(image, name, values, len(values), True, True))
        stored = library.CompressedVectorNode(image, prototype, library.VectorNode(image, True))
        scan.set("points", stored)
        file.data3d.append(scan)
        writer = stored.writer(buffers)
        writer.write(len(XYZ))
        writer.close()
    cloud = read_shape(tmp_path / "a.e57").cloud
    assert np.allclose(cloud.xyz, XYZ) and np.allclose(cloud.rgb * 255, RGB)


def test_draco_meshes_and_clouds(tmp_path):
    assert area(read_shape(write(tmp_path / "a.drc", DracoPy.encode(SQUARE, SQUARE_FACES)))) == pytest.approx(
        1
    )
    cloud = read_shape(write(tmp_path / "a.drc", DracoPy.encode(XYZ, colors=RGB, preserve_order=True))).cloud
    assert np.allclose(cloud.xyz, XYZ, atol=1e-3) and np.allclose(cloud.rgb * 255, RGB)


def test_without_the_extra_the_message_says_how_to_install_it(tmp_path):
    write(tmp_path / "shadow/pye57.py", "raise ImportError('not installed')")
    code = "import sys, plotllm; plotllm.read_cloud(sys.argv[1])"
    paths = os.pathsep.join([str(tmp_path / "shadow"), *sys.path])
    command = [sys.executable, "-c", code, write(tmp_path / "a.e57", "ASTM-E57")]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert "ShapeError" in result.stderr and "pip install '.[formats]'" in result.stderr
