"""Reading large files, against the plain library calls that give the same points and colours.

Each reading runs in a process of its own, so that its peak memory is its own. Times are CPU seconds and
include importing the format's library; they are the best of three, taken in turns, because the first touch
of memory is slow in a virtual machine. The speedup is the geometric mean over the rows.
"""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

POINTS, FACES, SAMPLES = 10_000_000, 2_000_000, 2**17
# Text gets a fifth of the size, to keep the plain libraries within the time that a benchmark may take.
CASES = {
    "points.ply": POINTS,
    "points.las": POINTS,
    "points.pcd": POINTS,
    "points.xyz": POINTS // 5,
    "points-text.ply": POINTS // 5,
    "mesh.glb": FACES,
    "mesh.ply": FACES,
    "mesh.stl": FACES,
    "mesh.obj": FACES // 5,
    "mesh.off": FACES // 5,
    "mesh.3mf": FACES // 5,
}


def write_points(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    xyz, rgb = (
        rng.random((count, 3), dtype=np.float32) * 100,
        rng.integers(0, 256, (count, 3), dtype=np.uint8),
    )
    if path.suffix == ".las":
        import laspy

        las = laspy.create(point_format=2)
        las.x, las.y, las.z = xyz.T
        las.red, las.green, las.blue = rgb.T.astype(np.uint16) * 257
        las.write(path)
    elif path.suffix == ".pcd":
        from pypcd4 import Encoding, PointCloud

        packed = PointCloud.encode_rgb(rgb).reshape(-1, 1)
        PointCloud.from_xyzrgb_points(np.hstack([xyz, packed])).save(path, Encoding.BINARY)
    elif path.stem.endswith("text") or path.suffix == ".xyz":
        fields = [f"float {axis}" for axis in "xyz"] + [f"uchar {each}" for each in ("red", "green", "blue")]
        header = [
            "ply",
            "format ascii 1.0",
            f"element vertex {count}",
            *(f"property {each}" for each in fields),
        ]
        text = "\n".join([*header, "end_header"]) if path.suffix == ".ply" else ""
        np.savetxt(path, np.hstack([xyz, rgb]), "%.4f %.4f %.4f %d %d %d", header=text, comments="")
    else:
        import trimesh

        trimesh.PointCloud(xyz, rgb).export(path)


def write_mesh(path: Path, count: int) -> None:
    """Write a rolling grid, with a texture where the format usually has one and else vertex colours."""
    import trimesh
    from PIL import Image

    side, rng = round((count / 2) ** 0.5) + 1, np.random.default_rng(0)
    uv = np.indices((side, side)).reshape(2, -1).T / (side - 1)
    cells = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = (cells + np.array([0, side, 1, 1, side, side + 1])).reshape(-1, 3)
    mesh = trimesh.Trimesh(np.column_stack([uv, np.sin(9 * uv).prod(axis=1) / 9]), faces, process=False)
    if path.suffix in (".glb", ".obj"):
        image = Image.fromarray(rng.integers(0, 256, (64, 64, 3), dtype=np.uint8)).resize((2048, 2048))
        # White, because trimesh's sampler ignores the material's own colour.
        material = trimesh.visual.material.SimpleMaterial(image, diffuse=[255] * 4)
        mesh.visual = trimesh.visual.TextureVisuals(uv=uv, material=material)
    else:
        mesh.visual = trimesh.visual.ColorVisuals(
            vertex_colors=rng.integers(0, 256, (side**2, 3), dtype=np.uint8)
        )
    mesh.export(path)


def read_ours(path: Path) -> Any:
    from plotllm.files import read_cloud

    cloud = read_cloud(path)
    return cloud.xyz, cloud.rgb


def read_plain(path: Path) -> Any:
    if path.suffix == ".las":
        import laspy

        las = laspy.read(path)
        return las.xyz, np.column_stack([las.red, las.green, las.blue]) / 65535
    if path.suffix == ".pcd":
        from pypcd4 import PointCloud

        cloud = PointCloud.from_path(path)
        return cloud.numpy(("x", "y", "z")).astype(np.float64), cloud.decode_rgb(cloud.pc_data["rgb"]) / 255
    import trimesh

    if path.stem.startswith("points"):
        points: Any = trimesh.load(path)
        return points.vertices, points.colors[:, :3] / 255
    mesh: Any = trimesh.load_mesh(path)
    if path.suffix == ".glb":  # the sampler takes simple materials only
        mesh.visual.material = mesh.visual.material.to_simple()
    xyz, _, *rgb = trimesh.sample.sample_surface(mesh, SAMPLES, sample_color=mesh.visual.defined, seed=0)
    return xyz, rgb[0][:, :3] / 255 if rgb else None


def _measure(read: Callable[[Path], Any], path: Path) -> tuple[float, float, list[float]]:
    """Return seconds, peak GiB, and the means of the positions and colours."""
    start = time.process_time()
    arrays = read(path)
    seconds, peak = time.process_time() - start, _peak_bytes() / 2**30
    return (
        seconds,
        peak,
        [mean for each in arrays if each is not None for mean in each.mean(axis=0, dtype=float)],
    )


def _peak_bytes() -> int:
    """Linux's high-water mark, which unlike getrusage's starts afresh in a new program; else the current."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return int(psutil.Process().memory_info().rss)


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run() -> tuple[list[dict[str, object]], float]:
    rows: list[dict[str, object]] = []
    speedups = []
    for name, count in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / name
            _apart(write_points if name.startswith("points") else write_mesh, path, count)
            turns = [[_apart(_measure, read, path) for read in (read_ours, read_plain)] for _ in range(3)]
            size = path.stat().st_size
        (seconds, memory, means), (plain_seconds, plain_memory, plain_means) = map(
            min, zip(*turns, strict=True)
        )
        np.testing.assert_allclose(means, plain_means, atol=1e-6 if name.startswith("points") else 0.01)
        speedups.append(plain_seconds / seconds)
        rows.append(
            {
                "file": name,
                "points or faces": count,
                "MB": round(size / 1e6),
                "seconds": round(seconds, 2),
                "peak GiB": round(memory, 2),
                "plain seconds": round(plain_seconds, 2),
                "plain peak GiB": round(plain_memory, 2),
                "speedup": round(speedups[-1], 2),
            }
        )
    return rows, statistics.geometric_mean(speedups)
