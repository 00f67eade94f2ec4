"""Example objects of our own making. None was used in training.

`python -m plotllm.examples FOLDER` writes them as GLB files, and replaces no other file.
"""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import trimesh
from trimesh import Scene, Trimesh, creation, transformations

from plotllm.atomic import atomic_path, writing
from plotllm.errors import OutputError

OAK, WALNUT, TEAL, CREAM, SLATE = (
    (196, 148, 94),
    (112, 76, 50),
    (52, 128, 134),
    (232, 226, 212),
    (96, 108, 124),
)
STEEL, RUBBER = (185, 190, 196), (40, 40, 44)
Y_UP = transformations.rotation_matrix(-np.pi / 2, [1, 0, 0])


def chair() -> Scene:
    corners = [(x, z) for x in (-1, 1) for z in (-1, 1)]
    legs = [_rod((0.22 * x, 0, 0.22 * z), (0.19 * x, 0.43, 0.19 * z), 0.021) for x, z in corners]
    posts = [_rod((0.2 * x, 0.46, -0.21), (0.2 * x, 0.9, -0.27), 0.018) for x in (-1, 1)]
    panel = _box((0.46, 0.3, 0.028), (0, 0, 0))
    panel.apply_transform(transformations.compose_matrix(angles=(-0.135, 0, 0), translate=(0, 0.79, -0.24)))
    seat = _box((0.48, 0.05, 0.48), (0, 0.45, 0))
    return _scene(leg=(legs, WALNUT), seat=([seat], TEAL), backrest=([*posts, panel], OAK))


def mug() -> Scene:
    profile = [(0, 0), (0.034, 0), (0.042, 0.012), (0.044, 0.1), (0.04, 0.1), (0.038, 0.014), (0, 0.008)]
    body = _refined(creation.revolve(profile, sections=48, transform=Y_UP), 0.012)
    ring = [(0.031 + 0.0065 * np.cos(a), 0.0065 * np.sin(a)) for a in np.linspace(0, 2 * np.pi, 17)]
    placed = transformations.compose_matrix(angles=(0, 0, -np.pi / 2), translate=(0.0405, 0.055, 0))
    handle = creation.revolve(ring, angle=np.pi, sections=24, transform=placed)
    return _scene(body=([body], CREAM), handle=([handle], TEAL))


def airplane() -> Scene:
    along = np.linspace(0, 1, 41)
    radii = 0.075 * np.sqrt(np.clip(along / 0.45, 0, 1) * (1 - np.clip((along - 0.8) / 0.2, 0, 1) ** 2))
    fuselage = creation.revolve(np.column_stack([radii.round(6), 1.3 * along - 0.65]), sections=32)
    wings = [_fin((0.05 * x, -0.02, 0.1), (0.68 * x, 0.02, -0.14), 0.3, 0.09) for x in (-1, 1)]
    tails = [_fin((0, 0.01, -0.53), (0.25 * x, 0.02, -0.63), 0.15, 0.06) for x in (-1, 1)]
    rudder = _fin((0, 0.02, -0.51), (0, 0.27, -0.64), 0.2, 0.07)
    return _scene(
        fuselage=([fuselage], CREAM), wing=(wings, SLATE), stabilizer=(tails, SLATE), rudder=([rudder], TEAL)
    )


def bicycle() -> Scene:
    """Its nodes say nothing about its parts, so a model has only its looks to go by."""
    rear, front, crank = (0, 0.34, -0.52), (0, 0.34, 0.54), (0, 0.29, -0.1)
    seat, head, crown, stem = (0, 0.8, -0.24), (0, 0.84, 0.36), (0, 0.71, 0.4), (0, 0.98, 0.32)
    tubes = [_rod(*ends, 0.018) for ends in ((crank, seat), (seat, head), (crank, crown), (crown, head))]
    steel = [
        _rod(seat, (0, 0.93, -0.275), 0.012),
        _rod(head, stem, 0.012),
        _ring(0.08, 0.008, (0.05, *crank[1:])),
    ]
    steel.append(_rod((-0.27, *stem[1:]), (0.27, *stem[1:]), 0.012))
    rubber, wheels = [], []
    for side in (-1, 1):
        tubes += [_rod(start, (0.05 * side, *rear[1:]), 0.009) for start in (seat, crank)]
        tubes.append(_rod((0.035 * side, *crown[1:]), (0.05 * side, *front[1:]), 0.012))
        pedal = (0.07 * side, crank[1] + 0.11 * side, crank[2] + 0.11 * side)
        steel.append(_rod((0.07 * side, *crank[1:]), pedal, 0.009))
        rubber.append(_box((0.09, 0.02, 0.07), (0.125 * side, *pedal[1:])))
        rubber.append(_rod((0.18 * side, *stem[1:]), (0.29 * side, *stem[1:]), 0.018))
    for hub in (rear, front):
        rubber.append(_ring(0.32, 0.022, hub))
        wheels += [_ring(0.295, 0.011, hub), _rod((-0.045, *hub[1:]), (0.045, *hub[1:]), 0.018)]
        for angle in np.linspace(0, 2 * np.pi, 16, endpoint=False):
            end = (0, hub[1] + 0.29 * np.cos(angle), hub[2] + 0.29 * np.sin(angle))
            wheels.append(creation.cylinder(0.002, segment=[hub, end], sections=6))
    saddle = creation.icosphere(3)
    x, y, z = saddle.vertices.T
    saddle.vertices = np.column_stack([x * (0.065 - 0.04 * z), 0.95 + 0.028 * y, 0.14 * z - 0.27])
    return _scene(
        mesh_0=(tubes, TEAL),
        mesh_1=(steel + wheels, STEEL),
        mesh_2=(rubber, RUBBER),
        mesh_3=([saddle], WALNUT),
    )


EXAMPLES: dict[str, Callable[[], Scene]] = {
    "chair": chair,
    "mug": mug,
    "airplane": airplane,
    "bicycle": bicycle,
}


def write_example(name: str, folder: Path) -> Path:
    """Write `<name>.glb`, which is +Y up and, but for the bicycle, has one named node for each part."""
    path, content = folder / f"{name}.glb", EXAMPLES[name]().export(file_type="glb")
    with writing(path):
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == content):
            raise OutputError(f"{path} exists and is not this example; move it, or name another folder")
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
    return path


def _refined(mesh: Trimesh, longest_edge: float) -> Trimesh:
    """Parts are made of whole faces, so small faces give them better boundaries."""
    return cast(Trimesh, mesh.subdivide_to_size(longest_edge))


def _box(size: Sequence[float], middle: Sequence[float]) -> Trimesh:
    return _refined(creation.box(size, transformations.translation_matrix(middle)), 0.04)


def _rod(start: Sequence[float], end: Sequence[float], radius: float) -> Trimesh:
    return _refined(creation.cylinder(radius, segment=[start, end], sections=16), 0.06)


def _ring(radius: float, thickness: float, middle: Sequence[float]) -> Trimesh:
    """A torus about the X axis."""
    placed = transformations.compose_matrix(angles=(0, np.pi / 2, 0), translate=middle)
    return creation.torus(radius, thickness, 64, 12, transform=placed)


def _fin(root: Sequence[float], tip: Sequence[float], root_chord: float, tip_chord: float) -> Trimesh:
    """A tapered slab from `root` to `tip`, with its chord along Z."""
    fin, span = _box((0.5, 0.02, 0.25), (0.25, 0, 0)), np.subtract(tip, root)
    out, thick, chord = (fin.vertices / [0.5, 1, 0.25]).T[:, :, None]
    normal = np.cross([0, 0, 1], span) / np.linalg.norm(span[:2])
    fin.vertices = (
        root + out * span + thick * normal + chord * (root_chord + out * (tip_chord - root_chord)) * [0, 0, 1]
    )
    return fin


def _scene(**parts: tuple[Sequence[Trimesh], tuple[int, int, int]]) -> Scene:
    scene = Scene()
    for name, (meshes, colour) in parts.items():
        mesh = cast(Trimesh, trimesh.util.concatenate(meshes))
        linear = [*(np.array(colour) / 255) ** 2.2, 1.0]  # glTF stores linear light
        material = trimesh.visual.material.PBRMaterial(name, baseColorFactor=linear, metallicFactor=0)
        mesh.visual = trimesh.visual.TextureVisuals(material=material)
        scene.add_geometry(mesh, node_name=name, geom_name=name)
    return scene


if __name__ == "__main__":
    try:
        for example in EXAMPLES:
            print(write_example(example, Path(sys.argv[1] if len(sys.argv) > 1 else ".")))
    except OutputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
