"""Reading large files, against the plain library calls that give the same points and colours.

Each reading runs in a process of its own, so that its peak memory is its own. Times are CPU seconds and
include importing the format's library and starting any decoder's process; they are the best of three, taken
in turns, because the first touch of memory is slow in a virtual machine. The speedup is the geometric mean
over the rows.
"""

import io
import multiprocessing
import statistics
import tempfile
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

POINTS, FACES, SAMPLES = 10_000_000, 2_000_000, 2**17
SH_DC = np.float32(0.2820948)
E57_FIELDS = ("cartesianX", "cartesianY", "cartesianZ", "colorRed", "colorGreen", "colorBlue")
# Slow formats get smaller files, to keep the plain libraries within the time that a benchmark may take.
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
    "mesh.dae": FACES // 5,
    "mesh.fbx": FACES // 5,
    "mesh.usdc": FACES // 5,
    "mesh.drc": FACES // 5,
    "mesh.zip": FACES // 5,
    "mesh.urdf": FACES // 5,
    "mesh.mjcf": FACES // 20,
    "mesh.step": FACES // 1000,
    "points.e57": POINTS // 5,
    "points.spz": POINTS // 10,
    "points.compressed.ply": POINTS // 10,
    "points.splat": POINTS // 10,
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
    elif path.suffix == ".e57":
        import pye57

        with pye57.E57(str(path), mode="w") as scans:
            scans.write_scan_raw(dict(zip(E57_FIELDS, [*xyz.T, *rgb.T], strict=True)))
    elif path.name.endswith((".spz", ".splat", ".compressed.ply")):
        write_splats(path, xyz, rgb)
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


def write_splats(path: Path, xyz: np.ndarray, rgb: np.ndarray) -> None:
    ones = np.ones((len(xyz), 4), np.float32)
    if path.suffix == ".splat":
        rest = np.pad(rgb, ((0, 0), (0, 5)), constant_values=255)
        np.hstack([np.hstack([xyz, ones[:, :3]]).view(np.uint8), rest]).tofile(path)
        return
    import gsply

    harmonics = (rgb / np.float32(255) - 0.5) / SH_DC
    splats = gsply.GSData.from_arrays(xyz, -ones[:, :3], ones / 2, ones[:, 0].copy(), harmonics, format="ply")
    (gsply.write_spz if path.suffix == ".spz" else gsply.plywrite)(path, splats)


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
    elif path.suffix != ".dae":  # trimesh does not read back the colours that it writes there
        mesh.visual = trimesh.visual.ColorVisuals(
            vertex_colors=rng.integers(0, 256, (side**2, 3), dtype=np.uint8)
        )
    WRITERS.get(path.suffix, lambda path, mesh: mesh.export(path))(path, mesh)


def write_fbx(path: Path, mesh: Any) -> None:
    arrays = {"Vertices": mesh.vertices, "PolygonVertexIndex": mesh.faces ^ [0, 0, -1]}
    body = "".join(
        f"{name}: *{each.size} {{\na: {','.join(map(str, each.ravel().tolist()))}\n}}\n"
        for name, each in arrays.items()
    )
    path.write_text(
        "; FBX 7.4.0 project file\nFBXHeaderExtension: {\nFBXVersion: 7400\n}\n"
        f'Objects: {{\nGeometry: 1, "Geometry::", "Mesh" {{\n{body}}}\n'
        'Model: 2, "Model::grid", "Mesh" {\nVersion: 232\n}\n}\n'
        'Connections: {\nC: "OO",1,2\nC: "OO",2,0\n}\n'
    )


def write_usd(path: Path, mesh: Any) -> None:
    from pxr import Usd, UsdGeom

    stage = Usd.Stage.CreateNew(str(path))
    grid = UsdGeom.Mesh.Define(stage, "/grid")
    grid.CreatePointsAttr(np.float32(mesh.vertices))
    grid.CreateFaceVertexIndicesAttr(np.int32(mesh.faces).ravel())
    grid.CreateFaceVertexCountsAttr(np.full(len(mesh.faces), 3, np.int32))
    stage.Save()


def write_draco(path: Path, mesh: Any) -> None:
    import DracoPy

    path.write_bytes(DracoPy.encode(np.array(mesh.vertices), np.array(mesh.faces)))


def write_zip(path: Path, mesh: Any) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("grid.ply", mesh.export(file_type="ply"))


def write_robot(path: Path, mesh: Any) -> None:
    mesh.export(path.with_suffix(".stl"))
    visual = '<visual><geometry><mesh filename="mesh.stl"/></geometry></visual>'
    urdf = f'<robot><link name="a">{visual}</link></robot>'
    geom = '<worldbody><geom type="mesh" mesh="mesh" contype="0" conaffinity="0"/></worldbody>'
    mjcf = f'<mujoco><asset><mesh file="mesh.stl" inertia="shell"/></asset>{geom}</mujoco>'
    path.write_text(urdf if path.suffix == ".urdf" else mjcf)


def write_step(path: Path, mesh: Any) -> None:
    """Write each triangle as a flat face, in metres."""
    lines: list[str] = []

    def add(entity: str) -> str:
        lines.append(f"#{len(lines) + 1}={entity};")
        return f"#{len(lines)}"

    points = [add("CARTESIAN_POINT('',({:f},{:f},{:f}))".format(*each)) for each in mesh.vertices]
    faces = []
    for corners, normal in zip(mesh.faces, mesh.face_normals, strict=True):
        direction = add("DIRECTION('',({:f},{:f},{:f}))".format(*normal))
        axes = add(f"AXIS2_PLACEMENT_3D('',{points[corners[0]]},{direction},$)")
        loop = add(f"POLY_LOOP('',({','.join(points[each] for each in corners)}))")
        bound, plane = add(f"FACE_OUTER_BOUND('',{loop},.T.)"), add(f"PLANE('',{axes})")
        faces.append(add(f"FACE_SURFACE('',({bound}),{plane},.T.)"))
    shell = add(f"OPEN_SHELL('',({','.join(faces)}))")
    surface = add(f"SHELL_BASED_SURFACE_MODEL('',({shell}))")
    unit = add("(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT($,.METRE.))")
    space = add(
        f"(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT(({unit}))"
        "REPRESENTATION_CONTEXT('',''))"
    )
    shape = add(f"MANIFOLD_SURFACE_SHAPE_REPRESENTATION('',({surface}),{space})")
    context = add("APPLICATION_CONTEXT('')")
    kind, use = add(f"PRODUCT_CONTEXT('',{context},'')"), add(f"PRODUCT_DEFINITION_CONTEXT('',{context},'')")
    product = add(f"PRODUCT('grid','grid','',({kind}))")
    formation = add(f"PRODUCT_DEFINITION_FORMATION('','',{product})")
    definition = add(f"PRODUCT_DEFINITION('','',{formation},{use})")
    owner = add(f"PRODUCT_DEFINITION_SHAPE('','',{definition})")
    add(f"SHAPE_DEFINITION_REPRESENTATION({owner},{shape})")
    header = "ISO-10303-21;HEADER;FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));ENDSEC;DATA;"
    path.write_text("\n".join([header, *lines, "ENDSEC;END-ISO-10303-21;"]))


WRITERS = {
    ".fbx": write_fbx,
    ".usdc": write_usd,
    ".drc": write_draco,
    ".zip": write_zip,
    ".urdf": write_robot,
    ".mjcf": write_robot,
    ".step": write_step,
}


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
    if path.suffix == ".e57":
        import pye57

        scan = pye57.E57(str(path)).read_scan(0, colors=True, ignore_missing_fields=True)
        table = np.column_stack([scan[name] for name in E57_FIELDS])
        return table[:, :3], table[:, 3:] / 255
    if path.suffix == ".splat":
        rows = np.fromfile(path, np.uint8).reshape(-1, 32)
        return rows[:, :12].copy().view(np.float32).astype(np.float64), rows[:, 24:27] / 255
    if path.name.endswith((".spz", ".compressed.ply")):
        import gsply

        splats = (gsply.read_spz if path.suffix == ".spz" else gsply.plyread)(path)
        return splats.means.astype(np.float64), np.clip(0.5 + SH_DC * splats.sh0, 0, 1)
    import trimesh

    if path.stem.startswith("points"):
        points: Any = trimesh.load(path)
        return points.vertices, points.colors[:, :3] / 255
    arrays = _plain_arrays(path)
    mesh: Any = trimesh.Trimesh(*arrays, process=False) if arrays else _plain_mesh(path)
    if path.suffix == ".glb":  # the sampler takes simple materials only
        mesh.visual.material = mesh.visual.material.to_simple()
    if path.suffix == ".dae":  # one colour, which the sampler cannot take from its material
        return mesh.sample(SAMPLES), np.tile(mesh.visual.material.main_color[:3] / 255, (SAMPLES, 1))
    xyz, _, *rgb = trimesh.sample.sample_surface(mesh, SAMPLES, sample_color=mesh.visual.defined, seed=0)
    return xyz, rgb[0][:, :3] / 255 if rgb else None


def _plain_mesh(path: Path) -> Any:
    import trimesh

    if path.suffix == ".step":
        import cascadio

        return trimesh.load_mesh(io.BytesIO(cascadio.load(path.read_bytes())), "glb")
    return trimesh.load_mesh(path.with_suffix(".stl") if path.suffix == ".urdf" else path)


def _plain_arrays(path: Path) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the vertices and faces of the formats that trimesh lacks."""
    if path.suffix == ".fbx":
        import assimp_py

        (mesh,) = assimp_py.import_file(str(path), assimp_py.Process_Triangulate).meshes
        return np.array(mesh.vertices).reshape(-1, 3), np.array(mesh.indices).reshape(-1, 3)
    if path.suffix == ".usdc":
        from pxr import Usd, UsdGeom

        stage = Usd.Stage.Open(str(path))
        grid = UsdGeom.Mesh(stage.GetPrimAtPath("/grid"))
        return np.array(grid.GetPointsAttr().Get()), np.reshape(
            grid.GetFaceVertexIndicesAttr().Get(), (-1, 3)
        )
    if path.suffix == ".drc":
        import DracoPy

        decoded = DracoPy.decode(path.read_bytes())
        return decoded.points, decoded.faces
    if path.suffix == ".mjcf":
        import mujoco

        model = mujoco.MjModel.from_xml_string(
            path.read_text(), {"mesh.stl": path.with_suffix(".stl").read_bytes()}
        )
        mujoco.mj_kinematics(model, data := mujoco.MjData(model))
        return model.mesh_vert @ data.geom_xmat.reshape(3, 3).T + data.geom_xpos, model.mesh_face
    return None


def _measure(read: Callable[[Path], Any], path: Path) -> tuple[float, float, list[float]]:
    """Return seconds, peak GiB, and the means of the positions and colours."""
    start = time.process_time()
    arrays = read(path)
    seconds, workers = time.process_time() - start, psutil.Process().children()
    seconds += sum(sum(worker.cpu_times()[:2]) for worker in workers)
    peak = sum(map(_peak_bytes, [psutil.Process(), *workers])) / 2**30
    return (
        seconds,
        peak,
        [mean for each in arrays if each is not None for mean in each.mean(axis=0, dtype=float)],
    )


def _peak_bytes(process: psutil.Process) -> int:
    """Linux's high-water mark, which unlike getrusage's starts afresh in a new program; else the current."""
    status = Path(f"/proc/{process.pid}/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return int(process.memory_info().rss)


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run(only: str = "") -> tuple[list[dict[str, object]], float]:
    rows: list[dict[str, object]] = []
    speedups = []
    for name, count in CASES.items():
        if only and name not in only.split(","):
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / name
            _apart(write_points if name.startswith("points") else write_mesh, path, count)
            turns = [[_apart(_measure, read, path) for read in (read_ours, read_plain)] for _ in range(3)]
            size = path.stat().st_size
        (seconds, memory, means), (plain_seconds, plain_memory, plain_means) = map(
            min, zip(*turns, strict=True)
        )
        np.testing.assert_allclose(means, plain_means, atol=1e-4 if name.startswith("points") else 0.01)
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
