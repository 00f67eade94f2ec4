import json

import numpy as np
import pytest
import trimesh
from files.made import area
from scipy.spatial import KDTree

from plotllm.files import read_cloud, read_shape
from plotllm.geometry.patches import make_patches

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_files_agree_with_other_readers(shared):
    folder = shared / "data/files"
    for name, expected in json.loads((folder / "expected.json").read_text(encoding="utf-8")).items():
        shape = read_shape(folder / name)
        assert (shape.kind, len(shape.anchors)) == (
            expected["kind"],
            expected.get("points") or expected["triangles"],
        )
        box = np.array([expected["bbox_min"], expected["bbox_max"]])
        slack = 1e-5 if shape.kind == "points" else 0.01 * np.ptp(box, axis=0).max()
        assert np.allclose(
            [shape.cloud.xyz.min(axis=0), shape.cloud.xyz.max(axis=0)], box, rtol=0, atol=slack
        ), name
        if expected["coloured"]:
            mean = shape.cloud.rgb.mean(axis=0, dtype=float) * 255
            assert np.allclose(mean, expected["mean_colour"], atol=1), name
        else:
            assert shape.cloud.rgb is None, name


def test_meshes_open_with_colour_in_trimesh_order(shared):
    folder = shared / "data/meshes"
    for entry in json.loads((folder / "index.json").read_text(encoding="utf-8")):
        shape = read_shape(folder / entry["file"])
        merged = trimesh.load(shape.path, force="mesh", process=False, skip_materials=True)
        assert shape.cloud.rgb is not None
        # Only concave polygons, which trimesh fills in, are split in another way.
        same = np.isclose(shape.anchors, merged.triangles_center).all(axis=1)
        assert same.all() or (same.mean() > 0.5 and area(shape) <= merged.area * 1.0001), entry["file"]


def test_meshes_become_the_clouds_that_pointllm_ships(shared):
    for path in sorted((shared / "data/objaverse").glob("*.glb")):
        shape, shipped = read_shape(path), read_cloud(path.with_name(f"{path.stem}_8192.npy"))
        patches = make_patches(shape.cloud, up=shape.up)
        low, high = patches.xyz.min(axis=0), patches.xyz.max(axis=0)
        ours = (patches.xyz - (low + high) / 2) / (high - low).max()
        distance, nearest = KDTree(ours).query(shipped.xyz)
        difference = np.abs(patches.rgb[nearest] - shipped.rgb).mean() * 255
        print(f"{path.stem[:8]}: distance {distance.mean():.2%} of the size, colour {difference:.1f} of 255")
        assert distance.mean() < 0.01
