"""Labelled meshes as the head sees them. The image models run once for each, and the result is kept."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
from numpy.random import Generator
from safetensors.torch import load_file, save_file
from scipy.spatial.transform import Rotation
from torch import Tensor

from plotllm.atomic import atomic_path
from plotllm.data.part_meshes import PartMesh, Specimen
from plotllm.errors import DataError
from plotllm.geometry.cloud import AXES, Cloud
from plotllm.geometry.patches import make_patches
from plotllm.parts.cells import Cells, Marks, point_areas
from plotllm.parts.head import Sight
from plotllm.parts.looking import PICTURE_SIZE, Look, Towers
from plotllm.parts.rendering import Scene, standard_cameras
from plotllm.parts.shells import Shells
from plotllm.parts.upright import TURNS, Glance, second_look, turned_pictures
from plotllm.progress import progress
from plotllm.records import read_json

LABELS = Path(__file__).with_name("labels")
Form = Literal["mesh", "colourless", "cloud", "scan", "turned"]
EXTRA_FORMS: dict[Form, float] = {
    "mesh": 0.72,
    "colourless": 0.06,
    "cloud": 0.13,
    "scan": 0.05,
    "turned": 0.04,
}
CLOUD_SIZES = (1024, 2048, 4096, 8192, 8192, 8192, 30_000)
# Half the views cost half as much, and teach nearly as well: two opposite sides, above and below.
HALVES = ((0, 2, 5, 6), (1, 3, 4, 7), (0, 2, 4, 7), (1, 3, 5, 6))


class Wanted(NamedTuple):
    mesh: PartMesh
    form: Form = "mesh"
    all_views: bool = True
    is_main: bool = True

    @property
    def key(self) -> str:
        return f"{zlib.crc32(self.mesh.id.encode()):08x}-{self.form}-{'all' if self.all_views else 'half'}"


@dataclass(frozen=True, eq=False)
class Example:
    wanted: Wanted
    names: tuple[str, ...]
    sights: list[Sight]  # as the file gives it and, for a mesh, as one surface without borders
    truths: list[Tensor]  # for each sight (C, names): each part's share of each cell
    summary: Tensor
    glance: Glance | None
    up: int  # in the glance, as a place in AXES
    second_look: Tensor | None  # of the glance's pictures

    @classmethod
    def load(cls, wanted: Wanted, folder: Path) -> "Example":
        stored = load_file(folder / f"{wanted.key}.safetensors")
        count = sum(name.startswith("truth") for name in stored)
        sights = [
            Sight(*(stored[f"{each.name}{number}"] for each in fields(Sight))) for number in range(count)
        ]
        truths = [stored[f"truth{number}"] for number in range(count)]
        glance = Glance(stored["glance"].float(), stored["stances"]) if "glance" in stored else None
        names = tuple(stored["names"].numpy().tobytes().decode().split("\n"))
        return cls(
            wanted,
            names,
            sights,
            truths,
            stored["summary"],
            glance,
            int(stored["up"]),
            stored.get("second look"),
        )


def plan(meshes: Sequence[PartMesh], extra: Sequence[PartMesh]) -> list[Wanted]:
    """The main meshes are shown in three forms, and each of the many `extra` in one."""
    rng = np.random.default_rng(0)
    wanted = [
        each
        for mesh in meshes
        for each in (Wanted(mesh), Wanted(mesh, "cloud", False), Wanted(mesh, "scan", False))
    ]
    forms = rng.choice(len(EXTRA_FORMS), len(extra), p=list(EXTRA_FORMS.values()))
    return wanted + [
        Wanted(mesh, list(EXTRA_FORMS)[form], False, False) for mesh, form in zip(extra, forms, strict=True)
    ]


def examples_of(wanted: Sequence[Wanted], towers: Towers, folder: Path) -> list[Example]:
    with progress("Objects", len(wanted)) as advance:
        for each in wanted:
            keep_example(each, towers, folder)
            advance(1)
    return [Example.load(each, folder) for each in wanted]


@torch.no_grad()
def keep_example(wanted: Wanted, towers: Towers, folder: Path, up: str | None = None) -> None:
    """Write an example, unless it is there."""
    if (path := folder / f"{wanted.key}.safetensors").exists():
        return
    rng = np.random.default_rng(zlib.crc32(wanted.key.encode()))
    specimen = _formed(wanted.mesh.read(), wanted.form, rng)
    shape = specimen.shape
    patches = make_patches(shape.cloud, up=rng.choice(AXES) if wanted.form == "turned" else up or shape.up)
    scene = Scene.of(shape, patches)
    # Most files face along an axis, but not all.
    facing = rng.uniform(0, 360) if rng.random() < 0.2 else 90 * rng.integers(4)
    yaw = Rotation.from_euler("z", 0 if wanted.all_views else facing, degrees=True).as_matrix()
    pictures = scene.pictures([each @ yaw for each in standard_cameras()], PICTURE_SIZE)
    shown = pictures if wanted.all_views else [pictures[each] for each in HALVES[rng.integers(len(HALVES))]]
    look, areas = Look.at(towers, patches.xyz, shown), point_areas(shape, patches)

    parts = specimen.parts[shape.cloud_rows()[patches.source_rows]]
    truth = (parts[:, None] == np.arange(len(specimen.names))).astype(np.float32)
    stored = {
        "summary": look.summary,
        "names": torch.tensor(list("\n".join(specimen.names).encode()), dtype=torch.uint8),
    }
    for number, shells in enumerate([Shells.of(shape), None] if shape.kind == "mesh" else [None]):
        cells = Cells.of(
            Marks.of(shape, shells, patches), areas, scene.normals, np.stack([each.seen for each in pictures])
        )
        sight = replace(look.sight(cells).to("cpu", torch.float16), areas=torch.from_numpy(cells.areas))
        stored |= {f"{each.name}{number}": getattr(sight, each.name) for each in fields(Sight)}
        stored[f"truth{number}"] = torch.from_numpy(cells.members @ truth)
    stored["up"] = torch.tensor(turn := rng.integers(len(AXES)))
    if wanted.mesh.upright and wanted.form != "turned":
        pictures = turned_pictures(scene, turned := TURNS[turn].T @ yaw)
        glance = Glance.at(towers.dino, scene, pictures, turned)
        stored |= {"glance": glance.looks.half(), "stances": glance.stances}
        if wanted.is_main:
            stored["second look"] = second_look(towers.siglip, pictures)
    with atomic_path(path) as scratch:
        save_file({name: each.cpu().contiguous() for name, each in stored.items()}, scratch)


def model_labelled(library: Path, furniture: Path, scratch: Path) -> Sequence[PartMesh]:
    """Pair the labels in this package with their meshes. Sweet Home 3D's are unpacked into `scratch`."""
    entries, faces = read_json(LABELS / "index.json"), np.load(LABELS / "faces.npz")
    archives = {each["file"].partition("/")[0] for each in entries if each["source"] == "sweethome3d"}
    for name in (name for name in sorted(archives) if not (scratch / name).exists()):
        try:
            with ZipFile(furniture / name) as archive, atomic_path(scratch / name) as unpacked:
                archive.extractall(unpacked)
        except (OSError, BadZipFile) as error:
            raise DataError(
                f"cannot read {furniture / name}; Debian's sweethome3d-furniture has it"
            ) from error
    folders = {"library": library, "sweethome3d": scratch}
    return [
        PartMesh(
            each["id"],
            folders[each["source"]] / each["file"],
            each["category"],
            tuple(each["parts"]),
            faces[each["id"]],
            "a model",
            each["upright"],
        )
        for each in entries
    ]


def _formed(specimen: Specimen, form: Form, rng: Generator) -> Specimen:
    if form == "colourless":
        return replace(specimen, shape=replace(specimen.shape, cloud=Cloud(specimen.shape.cloud.xyz)))
    if form == "cloud":
        return specimen.sampled(slice(rng.choice(CLOUD_SIZES)), coloured=rng.random() < 0.5)
    return specimen.scanned(rng, coloured=rng.random() < 0.7) if form == "scan" else specimen
