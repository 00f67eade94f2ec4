"""From a path or a Python object to a shape, with one clear message when that fails."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.errors import PlotLLMError, ShapeError
from plotllm.files.formats.arrays import array_piece
from plotllm.files.limits import check_limits
from plotllm.files.shape import Shape, assemble, point_piece
from plotllm.files.source import Source, file_stamp
from plotllm.geometry.cloud import Cloud

# Each module has `read(source) -> list[Piece]` and is imported on first use, with its libraries.
_READERS = {
    "arrays": (".npy", ".npz"),
    "dae": (".dae",),
    "gltf": (".glb", ".gltf"),
    "las": (".las", ".laz"),
    "obj": (".obj",),
    "off": (".off", ".coff"),
    "pcd": (".pcd",),
    "ply": (".ply",),
    "stl": (".stl",),
    "text": (".xyz", ".pts", ".csv", ".tsv", ".txt", ".asc", ".xyzn", ".xyzrgb"),
    "threemf": (".3mf",),
}
_MODULES = {suffix: module for module, suffixes in _READERS.items() for suffix in suffixes}
# A folder's text files are more often licences and notes, so these open only when named.
SUFFIXES = tuple(sorted(_MODULES.keys() - {".txt", ".asc"}))
_Y_UP = (".glb", ".gltf", ".obj", ".dae")

_CONVERSIONS = {
    "convert it to GLB, for example with Blender": ".fbx .usd .usda .usdc .usdz .blend .3ds .max .skp .abc",
    "convert it to STL or GLB, for example with FreeCAD": ".step .stp .iges .igs .sldprt .ifc .3dm .dxf",
    "convert it to PLY or LAS, for example with CloudCompare": ".e57 .ptx .rcp",
    "unpack it first": ".zip .gz .tar .7z .rar",
}

# A logger without a handler prints its warnings.
for _library in ("trimesh", "laspy"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def read_cloud(source: Any) -> Cloud:
    """Return every finite point of a cloud, or a dense area-uniform sample of a mesh.

    `source` is anything that `read_shape` takes. The result is in its units and axes.
    """
    return read_shape(source).cloud


def read_shape(source: Any) -> Shape:
    """Read a path, an (N, 3 or 6) array, tensor or list, a `Cloud`, or a trimesh mesh, scene or cloud."""
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source).expanduser())
    # trimesh's own array types, such as that of `mesh.vertices`, are just arrays.
    if any(kind.__module__ == "trimesh.parent" for kind in type(source).__mro__):
        return _read_trimesh(source)
    with _reporting("array", "cannot be read as points") as notices:
        piece = (
            point_piece(source.xyz, source.rgb) if isinstance(source, Cloud) else array_piece(source, notices)
        )
        return assemble([piece], name="array", path=None, up="z", notices=notices)


def _read_file(path: Path) -> Shape:
    suffix = path.suffix.lower()
    with _reporting(str(path), f"is truncated, damaged or not {suffix[1:].upper()} data") as notices:
        _check_file(path, suffix)
        source, own_stamp = Source(path.absolute(), notices=notices), file_stamp(path)
        pieces = import_module(f"plotllm.files.formats.{_MODULES[suffix]}").read(source)
        return assemble(
            pieces,
            name=path.name,
            path=path,
            up=source.up or _assumed_up(suffix),
            up_declared=source.up is not None,
            notices=notices,
            side_files=source.side_files,
            stamp=source.stamp(own_stamp),
        )


def _read_trimesh(geometry: Any) -> Shape:
    from plotllm.files.formats.objects import files_of, pieces_of, suffix_of

    with _reporting("mesh", "cannot be read") as notices:
        pieces = pieces_of(geometry)
        up, files = _assumed_up(suffix_of(geometry)), files_of(geometry, pieces)
        declared = suffix_of(geometry) in (".glb", ".gltf", ".3mf")
        return assemble(
            pieces, name="mesh", path=None, up=up, up_declared=declared, notices=notices, side_files=files
        )


def _assumed_up(suffix: str) -> str:
    return "y" if suffix in _Y_UP else "z"


def _check_file(path: Path, suffix: str) -> None:
    if not path.exists():
        raise ShapeError("no such file")
    if not path.is_file():
        raise ShapeError("is a folder, not a 3D file" if path.is_dir() else "is not a regular file")
    if suffix not in _MODULES:
        advice = [advice for advice, suffixes in _CONVERSIONS.items() if suffix in suffixes.split()]
        kind = f"{suffix[1:].upper()} files are" if suffix else "files without a suffix are"
        fix = advice[0] if advice else f"convert it to one of {' '.join(SUFFIXES)}"
        raise ShapeError(f"{kind} not supported; {fix}")
    size = path.stat().st_size
    check_limits(bytes=size)
    with path.open("rb") as file:
        head = file.read(1024).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head and size <= 1024:
        raise ShapeError("is empty")
    if head.startswith(b"version https://git-lfs"):
        raise ShapeError("is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    if head.startswith(b"<") and (b"<!doctype html" in head or b"<html" in head):
        raise ShapeError("is an HTML page, not a 3D file; download it again from its raw link")


@contextmanager
def _reporting(name: str, failure: str) -> Iterator[list[str]]:
    """Name the input in errors and notices. Warning filters are left alone, as threads share them."""
    notices: list[str] = []
    try:
        with np.errstate(all="ignore"):
            yield notices
    except PlotLLMError as error:  # a missing extra too, so that a batch goes on to its other files
        raise ShapeError(f"{name}: {error}") from None
    except PermissionError as error:
        raise ShapeError(f"{name}: permission to read {error.filename} was denied") from error
    except MemoryError as error:
        raise ShapeError(f"{name}: does not fit in memory; simplify or split it") from error
    except ImportError:
        raise
    except Exception as error:  # parsers report bad bytes with every kind of exception
        detail = " ".join(str(error).split())[:160] or type(error).__name__
        raise ShapeError(f"{name}: {failure} ({detail})") from error
    for notice in dict.fromkeys(notices):
        warnings.warn(f"{name}: {notice}", stacklevel=5)
