"""Saving a part that is cut out of a mesh, against saving whole faces with trimesh and with plotllm."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh

from benchmarks.timing import row, seconds
from plotllm import examples
from plotllm.files import Part, Shape, read_shape, save_parts
from plotllm.files.cutting import Cut
from plotllm.files.export.saving import save_cut


def above(xyz: np.ndarray) -> np.ndarray:
    return xyz @ [0.3, 1, 0.1] > 0.44


def with_trimesh(mesh: trimesh.Trimesh, mask: np.ndarray, path: Path) -> None:
    """It cannot cut, so it gets the easier job."""
    part, rest = mesh.submesh([np.flatnonzero(mask), np.flatnonzero(~mask)], repair=False)
    (part if path.suffix == ".stl" else trimesh.Scene({"part": part, "rest": rest})).export(path)


def rows_of(name: str, mesh: trimesh.Trimesh, shape: Shape, folder: Path) -> list[dict[str, object]]:
    cut = Part("part", (), above(shape.anchors), above(shape.cloud.xyz))
    whole, rows = replace(cut, cloud_mask=cut.mask[shape.cloud_rows()]), []
    is_small = len(mesh.faces) < 100_000
    repeats = 9 if is_small else 5
    welding = seconds(lambda: replace(shape).welded, repeats)
    cutting = seconds(lambda: Cut.of(shape, [cut]), repeats)
    for path in (folder / f"out.{suffix}" for suffix in ("glb", "obj", "stl")):
        baseline = seconds(
            lambda path=path: with_trimesh(mesh, cut.mask, path), repeats if is_small else 1, is_small
        )
        uncut = seconds(lambda path=path: save_parts(shape, [whole], path, up="y"), repeats)
        done = Cut.of(shape, [cut])
        ours = cutting + seconds(lambda path=path, done=done: save_cut(done, path, up="y"), repeats)
        more = {"uncut ms": uncut * 1e3, "cut / uncut": ours / uncut, "welding once ms": welding * 1e3}
        rows.append(row(f"{name}, {len(mesh.faces):,} faces, {path.suffix}", baseline, ours) | more)
    return rows


def run() -> tuple[list[dict[str, object]], float]:
    chair = examples.chair().to_mesh()
    small = trimesh.Trimesh(chair.vertices, chair.faces, process=False)
    large, rows = trimesh.creation.torus(1, 0.4, 1414, 707), []
    with tempfile.TemporaryDirectory() as folder:
        for name, mesh in (("chair", small), ("ring", large)):
            rows += rows_of(name, mesh, read_shape(mesh), Path(folder))
    return rows, rows[3]["speedup"]
