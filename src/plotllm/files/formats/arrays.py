"""NumPy files, and arrays, tensors and lists from Python."""

from typing import Any

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.formats.columns import fields, named_points, position_names, unnamed_points
from plotllm.files.pieces import Piece
from plotllm.files.shape import point_piece
from plotllm.files.source import Source, check_limits

_POINT_KEYS = ("xyz", "points", "coords", "coord", "pos", "positions", "vertices", "pointcloud", "pc")
_COLOUR_KEYS = ("rgb", "colors", "colours", "color", "colour", "rgba", "vertex_colors")
_MAX_COLUMNS = 16


def array_piece(values: Any, notices: list[str]) -> Piece:
    if hasattr(values, "detach"):  # a tensor, on any device and of any dtype
        values = values.detach().cpu().double().numpy()
    array = np.asarray(values)
    if array.dtype.names is None and (array.ndim != 2 or array.shape[1] not in (3, 6)):
        found = f"shape {array.shape}" if array.ndim else type(values).__name__
        raise ShapeError(
            f"expected a path, a trimesh object or an array of shape (N, 3) or (N, 6), not {found}"
        )
    return _table(array, notices)


def read(source: Source) -> list[Piece]:
    with source.path.open("rb") as file:
        magic = file.read(6)
    if not magic.startswith((b"PK", np.lib.format.MAGIC_PREFIX)):
        raise ShapeError("is not a NumPy file; save the points with numpy.save")
    try:
        loaded = np.load(source.path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return [_table(np.asarray(loaded), source.notices)]
        with loaded:
            return [_archive(loaded, source.notices)]
    except ValueError as error:
        if "Python objects" in str(error) or "allow_pickle" in str(error):
            raise ShapeError("holds pickled objects, which are never loaded; save plain arrays") from None
        raise


def _table(array: np.ndarray, notices: list[str]) -> Piece:
    if array.dtype.names:
        check_limits(points=array.size)
        return named_points(fields(array.ravel()))
    if array.dtype.kind not in "fiu":
        raise ShapeError(f"holds {array.dtype} values, not real numbers")
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.ndim != 2 or not 3 <= array.shape[1] <= _MAX_COLUMNS:
        raise ShapeError(f"expected one row per point, such as (N, 3) or (N, 6), not shape {array.shape}")
    check_limits(points=len(array))
    return unnamed_points(array, notices)


def _archive(archive: Any, notices: list[str]) -> Piece:
    check_limits(bytes=sum(member.file_size for member in archive.zip.infolist()))
    keys = {key.lower(): key for key in archive.files}
    if position_names(archive.files):
        return named_points(archive)
    colour = next((keys[key] for key in _COLOUR_KEYS if key in keys), None)
    candidates = [keys[key] for key in _POINT_KEYS if key in keys][:1] or [
        key for key in archive.files if key != colour and archive[key].ndim > 1
    ]
    if len(candidates) != 1:
        raise ShapeError(
            f"cannot tell which of its arrays ({', '.join(archive.files)}) is the points; name it xyz"
        )
    piece = _table(archive[candidates[0]], notices)
    if colour:
        piece = point_piece(piece.vertices, np.squeeze(archive[colour]))
    if "faces" in keys and archive[keys["faces"]].shape[1:] == (3,):
        return Piece(piece.vertices, archive[keys["faces"]].astype(np.int64), piece.vertex_rgb)
    return piece
