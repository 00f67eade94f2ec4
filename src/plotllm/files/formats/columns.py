"""Finding positions and colour among the columns of a table of points."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.colour import UNIT_CEILING, full_scale, splat_colour, unit_colour
from plotllm.files.pieces import Piece, finite_rows

Columns = Mapping[str, np.ndarray]

_POSITIONS = ("x y z", "easting northing elevation", "easting northing height", "points0 points1 points2")
_COLOURS = ("red green blue", "r g b", "diffusered diffusegreen diffuseblue", "rf gf bf")
_SPLAT = ("fdc0 fdc1 fdc2",)
_PACKED = ("rgb", "rgba")
_PROBE_ROWS = 20_000
CACHED_ROWS = 2**14  # so many records stay in the CPU's cache while each of their fields is read


def _match(names: Iterable[str], spellings: Iterable[str]) -> list[str] | None:
    """Return the names that make up the first complete spelling, ignoring case, punctuation and units."""
    plain: dict[str, str] = {}
    for name in names:
        bare = re.sub(r"[(\[].*|^(pos|position|point|colou?r)[ ._]?(?=[xyzrgb]$)", "", name.strip().lower())
        plain.setdefault(re.sub(r"[\W_]", "", bare), name)
    complete = (words for words in map(str.split, spellings) if plain.keys() >= set(words))
    return [plain[word] for word in next(complete, [])] or None


def position_names(names: Iterable[str]) -> list[str] | None:
    return _match(names, _POSITIONS)


def colour_names(names: Iterable[str]) -> list[str] | None:
    return _match(names, _COLOURS)


def fields(records: np.ndarray) -> Columns:
    return {name: records[name] for name in records.dtype.names or ()}


def _side_by_side(columns: Sequence[np.ndarray], dtype: type | None = None) -> np.ndarray:
    flat = [column.reshape(-1) for column in columns]
    table = np.empty((max(map(len, flat)), len(flat)), dtype or np.result_type(*flat))
    for start in range(0, len(table), CACHED_ROWS):
        rows = slice(start, start + CACHED_ROWS)
        np.stack([column[rows] for column in flat], axis=1, out=table[rows])
    return table


def named_colour(columns: Columns) -> np.ndarray | None:
    """Return float32 (N, 3) from colour channels, a Gaussian splat's base colour or PCL's packed colour."""
    if names := colour_names(columns):
        rgb = unit_colour(_side_by_side([columns[name] for name in names]))
        if rgb is not None:
            return rgb
    if names := _match(columns, _SPLAT):
        return splat_colour(_side_by_side([columns[name] for name in names]))
    if names := _match(columns, _PACKED):
        return unit_colour(_unpack(columns[names[0]]))
    return None


def _unpack(packed: np.ndarray) -> np.ndarray:
    """PCL keeps 0xAARRGGBB in the bits of a float, but writes it to text as a whole number."""
    # The first rows nearly always show bits for what they are, which spares looking at the rest.
    if packed.dtype.kind == "f" and not (_are_whole(packed[:CACHED_ROWS]) and _are_whole(packed)):
        packed = packed.astype("<f4", copy=False).view("<u4")
    blue, green, red, _ = packed.astype("<u4", copy=False).reshape(-1, 1).view(np.uint8).T
    return _side_by_side([red, green, blue])


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.all((values >= 0) & (values < 2**32) & (values == values.round())))


def named_points(columns: Columns) -> Piece:
    names = position_names(columns)
    if names is None:
        raise ShapeError(f"has no x, y and z among its fields ({', '.join(columns) or 'none'})")
    xyz = _side_by_side([columns[name] for name in names], np.float64)
    return Piece(xyz, vertex_rgb=named_colour(columns), opacity=_splat_opacity(columns))


def _splat_opacity(columns: Columns) -> np.ndarray | None:
    """Splats store the logit of their opacity."""
    names = _match(columns, ["opacity"])
    if not names or not _match(columns, (*_SPLAT, "scale0 rot0")):
        return None
    return 1 / (1 + np.exp(-columns[names[0]].reshape(-1).astype(np.float32)))


def unnamed_points(table: np.ndarray, notices: list[str], *, intensity_first: bool = False) -> Piece:
    """Read a table (N, 3 or more) that starts with x, y, z and may go on to colour, normals or scalars."""
    probe = table[:: max(1, len(table) // _PROBE_ROWS)].astype(np.float64, order="F")  # read by columns
    if not np.isfinite(probe).all():
        probe = np.nan_to_num(probe[finite_rows(probe)], posinf=0, neginf=0)
    start = _colour_start(probe, notices, intensity_first) if len(probe) else None
    rgb = None if start is None else unit_colour(table[:, start : start + 3])
    return Piece(np.array(table[:, :3], dtype=np.float64, order="C"), vertex_rgb=rgb)


def _colour_start(probe: np.ndarray, notices: list[str], intensity_first: bool) -> int | None:
    """Return the first of the three columns that hold colour."""
    starts = range(3, probe.shape[1] - 2)
    normals = [start for start in starts if _are_normals(probe[:, start : start + 3], probe[:, :3])][:1]
    free = [start for start in starts if all(abs(start - taken) > 2 for taken in normals)]
    scores = {start: _colour_score(probe[:, start : start + 3]) for start in free}
    best = [start for start in free if scores[start] == max(scores.values()) > 0]
    if not best:
        if any(probe[:, start : start + 3].any() for start in free):
            notices.append("the columns after x, y, z are neither colour nor normals, so they are left out")
        return None
    if intensity_first and 4 in best:
        return 4
    if len(best) > 1:
        notices.append(
            f"took columns {best[0] + 1} to {best[0] + 3} as colour, but it could start at {best[1] + 1}; "
            "name the columns (x y z r g b) or keep only those six"
        )
    return best[0]


def _are_normals(vectors: np.ndarray, xyz: np.ndarray) -> bool:
    lengths = np.linalg.norm(vectors, axis=1)
    if not lengths.any() or np.mean(np.abs(lengths[lengths > 0] - 1) < 0.02) < 0.95:
        return False
    vectors = vectors[lengths > 0]
    # Pure red is a unit vector too. Normals point backwards, vary smoothly, or stand on a flat cloud.
    flat = np.ptp(xyz @ vectors[0]) <= 1e-3 * np.ptp(xyz, axis=0).max()
    return bool(vectors.min() < 0 or flat or len(np.unique(vectors, axis=0)) > 16)


def _colour_score(triple: np.ndarray) -> int:
    """Zero if three columns cannot be colour; higher the more they resemble each other."""
    scale = full_scale(triple)
    if not triple.any() or triple.min() < -0.05 * scale or triple.max() > max(scale, UNIT_CEILING):
        return 0
    # An intensity, label or alpha differs in range, or in being whole or constant.
    traits = [
        (full_scale(each), (each == each.round()).all(), np.ptp(each) == 0, each.max() < 64)
        for each in triple.T
    ]
    return 1 + sum(len(set(trait)) == 1 for trait in zip(*traits, strict=True))
