"""From a path or a Python object to a shape, with one clear message when that fails."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.errors import PlotLLMError, ShapeError
from plotllm.files.formats.arrays import array_piece
from plotllm.files.formats.columns import chosen_columns
from plotllm.files.isolation import isolated
from plotllm.files.kinds import READERS, true_suffix
from plotllm.files.pieces import Piece
from plotllm.files.shape import Shape, assemble, point_piece
from plotllm.files.source import Source, check_limits, file_stamp, legible
from plotllm.geometry.cloud import Cloud

# Where a file does not state its up axis, these are mostly +Y and the others mostly +Z.
_Y_UP = (".glb", ".gltf", ".obj", ".dae", ".fbx", ".drc", ".spz", ".usd", ".usda", ".usdc", ".usdz")

# A logger without a handler prints its warnings.
for _library in ("trimesh", "laspy"):
    logging.getLogger(_library).addHandler(logging.NullHandler())
_NATIVE = ("draco", "e57", "mjcf", "step", "usd")  # these run whole in a process of their own


def read_cloud(source: Any, *, columns: str | Sequence[str | int] | None = None) -> Cloud:
    """Return every finite point of a cloud, or a dense area-uniform sample of a mesh.

    `source` and `columns` are as for `read_shape`. The result is in the source's units and axes.
    """
    return read_shape(source, columns=columns).cloud


def read_shape(
    source: Any, *, columns: str | Sequence[str | int] | None = None, root: Path | None = None
) -> Shape:
    """Read a path, an (N, 3 or 6) array, tensor or list, a `Cloud`, or a trimesh mesh, scene or cloud.

    `columns` names or numbers, from 1, the x, y and z of a text cloud, and perhaps its r, g and b.
    With `root`, no file that the path refers to is read from outside that folder.
    """
    chosen = None if columns is None else chosen_columns(columns)
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source).expanduser(), chosen, root and root.absolute())
    # trimesh's own array types, such as that of `mesh.vertices`, are just arrays.
    if any(kind.__module__ == "trimesh.parent" for kind in type(source).__mro__):
        return _read_trimesh(source)
    with _reporting("array", "cannot be read as points") as notices:
        piece = (
            point_piece(source.xyz, source.rgb) if isinstance(source, Cloud) else array_piece(source, notices)
        )
        return assemble([piece], name="array", path=None, up="z", notices=notices)


def _read_file(path: Path, columns: tuple[str, ...] | None, root: Path | None) -> Shape:
    with _reporting(str(path), "is truncated or damaged") as notices:
        if not path.exists():
            raise ShapeError("is a link that leads to no file" if path.is_symlink() else "no such file")
        if not path.is_file():
            raise ShapeError("is a folder, not a 3D file" if path.is_dir() else "is not a regular file")
        source, own_stamp = Source(path.absolute(), root, columns=columns, notices=notices), file_stamp(path)
        pieces = read_pieces(source)
        return assemble(
            pieces,
            name=path.name,
            path=path,
            up=source.up or _assumed_up(source.suffix),
            up_declared=source.up is not None,
            notices=notices,
            side_files=source.side_files,
            stamp=source.stamp(own_stamp),
        )


def _read_trimesh(geometry: Any) -> Shape:
    from plotllm.files.formats.trimesh_objects import files_of, pieces_of, suffix_of

    with _reporting("mesh", "cannot be read") as notices:
        pieces, suffix = pieces_of(geometry), suffix_of(geometry)
        return assemble(
            pieces,
            name="mesh",
            path=None,
            up=_assumed_up(suffix),
            up_declared=suffix in (".glb", ".gltf", ".3mf"),
            notices=notices,
            side_files=files_of(geometry, pieces),
        )


def _assumed_up(suffix: str) -> str:
    return "y" if suffix in _Y_UP else "z"


@contextmanager
def _reporting(name: str, failure: str) -> Iterator[list[str]]:
    """Name the input in errors and notices. Warning filters are left alone, as threads share them."""
    notices: list[str] = []
    try:
        with np.errstate(all="ignore"), explained(failure):
            yield notices
    except ShapeError as error:
        raise ShapeError(f"{name}: {legible(error)}") from error.__cause__
    for notice in dict.fromkeys(notices):
        warnings.warn(f"{name}: {legible(notice)}", stacklevel=5)


def read_pieces(source: Source) -> list[Piece]:
    """Read a file. Each module has `read(source)`, and is imported on first use with its libraries."""
    check_limits(bytes=source.path.stat().st_size)
    source.suffix = true_suffix(source.path)
    reader = READERS[source.suffix]
    with explained(f"is truncated, damaged or not {source.suffix[1:].upper()} data"):
        if reader not in _NATIVE:
            return _read(reader, source)[0]
        pieces, changed = isolated(_read, reader, source)
    source.take_findings(changed)
    return pieces


def _read(reader: str, source: Source) -> tuple[list[Piece], Source]:
    return import_module(f"plotllm.files.formats.{reader}").read(source), source


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turn whatever goes wrong into a `ShapeError`."""
    try:
        yield
    except PlotLLMError as error:  # a missing extra too, so that a batch goes on to its other files
        raise ShapeError(str(error)) from error.__cause__
    except PermissionError as error:
        raise ShapeError(f"permission to read {error.filename} was denied") from error
    except MemoryError as error:
        raise ShapeError("does not fit in memory; simplify or split it") from error
    except ImportError:
        raise
    except Exception as error:  # parsers report bad bytes with every kind of exception
        detail = " ".join(str(error).split())[:160] or type(error).__name__
        raise ShapeError(f"{failure} ({detail})") from error
