"""Finding positions and colour among the columns of a table of points."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

import numpy as np

from plotllm.errors import SettingError, ShapeError
from plotllm.files.colour import UNIT_CEILING, full_scale, splat_colour, unit_colour
from plotllm.files.pieces import Piece, finite_rows

Columns = Mapping[str, np.ndarray]

_HEIGHTS = "z h elevation elev el height altitude alt up u level rl höhe"
_PLANES = (
    *("x y", "easting northing", "east north", "e n", "rechtswert hochwert"),
    *("longitude latitude", "lon lat", "lng lat"),
)
_POSITIONS = (
    *(f"{plane} {height}" for plane in _PLANES for height in _HEIGHTS.split()),
    "points0 points1 points2",
)
_COLOURS = (
    *("red green blue", "r g b", "diffusered diffusegreen diffuseblue", "rf gf bf"),
    *(f"{stem}0 {stem}1 {stem}2" for stem in ("rgb", "rgba", "color", "colors", "colour")),
)
_SPLAT = tuple(
    " ".join(stem + channel for channel in channels)
    for stem in ("fdc", "featuresdc", "featuredc", "shdc", "dc", "sh0", "sh")
    for channels in ("012", "rgb")
)
# What the rest of a name may say about three columns such as "pos_x" or "nx".
_POSITION_WORDS = re.compile(
    r"p|pt|pos|position|point|coord|coords|coordinate|loc|location|vertex|m|cm|mm|ft"
)
_OTHER_WORDS = re.compile(
    r"n|nor|norm|normal|normals|sd|std|sigma|err|error|scale|rot|q|vel|velocity|acc|accel"
)
_PACKED = ("rgb", "rgba")
_PROBE_ROWS = 20_000
CACHED_ROWS = 2**14  # so many records stay in the CPU's cache while each of their fields is read


def _match(names: Iterable[str], spellings: Iterable[str]) -> list[str] | None:
    """Return the names that make up the first complete spelling, ignoring case, punctuation and units."""
    plain: dict[str, str] = {}
    for name in names:
        # CloudCompare puts "scalar_" before each field that it does not know.
        bare = re.sub(r"[(\[](?!\d[)\]]).*|^(scalar[ _](field[ _])?)+", "", name.strip().lower())
        plain.setdefault(re.sub(r"[\W_]", "", bare), name)
    complete = (words for words in map(str.split, spellings) if plain.keys() >= set(words))
    return [plain[word] for word in next(complete, [])] or None


def _triples(names: Iterable[str], spellings: Iterable[str]) -> dict[tuple[str, ...], list[str]]:
    """Return each three names that differ only in a spelling's words, by the words that they share."""
    found: dict[tuple[str, tuple[str, ...]], dict[str, str]] = {}
    for name in names:
        words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        splits = [words]
        if len(words) == 1:  # "px" and "xcoord"
            splits += [[words[0][:-1], words[0][-1]], [words[0][0], words[0][1:]]]
        for split, spelling in product(splits, spellings):
            for place in (place for place, word in enumerate(split) if word in spelling.split()):
                shared = (*split[:place], *split[place + 1 :])
                found.setdefault((spelling, shared), {}).setdefault(split[place], name)
    return {
        shared: [members[word] for word in spelling.split()]
        for (spelling, shared), members in reversed(found.items())
        if len(members) == 3
    }


def position_choices(names: Iterable[str]) -> list[list[str]]:
    """Return the x, y and z among `names`: one such list, or none, or several that are as likely."""
    names = list(names)
    if exact := _match(names, _POSITIONS):
        return [exact]
    triples = _triples(names, _POSITIONS)
    possible = {words: each for words, each in triples.items() if not any(map(_OTHER_WORDS.fullmatch, words))}
    likely = [each for words, each in possible.items() if any(map(_POSITION_WORDS.fullmatch, words))]
    return (likely or list(possible.values()))[::-1]


def position_names(names: Iterable[str]) -> list[str] | None:
    choices = position_choices(names)
    return choices[0] if len(choices) == 1 else None


def colour_fields(names: Sequence[str]) -> list[str]:
    """Return the names that `named_colour` would read."""
    return _channel_names(names) or _match(names, _SPLAT) or _match(names, _PACKED) or []


def _channel_names(names: Iterable[str]) -> list[str] | None:
    names = list(names)
    harmonics = _match(names, _SPLAT) or []
    triples = _triples((name for name in names if name not in harmonics), _COLOURS[:2])
    own = [each for words, each in triples.items() if not {"ambient", "specular", "emissive"} & set(words)]
    return _match(names, _COLOURS) or (own[0] if len(own) == 1 else None)


def chosen_columns(columns: str | Sequence[str | int]) -> tuple[str, ...]:
    chosen = tuple(
        str(each).strip() for each in (columns.split(",") if isinstance(columns, str) else columns)
    )
    if len(chosen) not in (3, 6) or not all(chosen):
        raise SettingError(
            f"columns must name or number x, y and z, and perhaps r, g and b, as in 2,3,4; not {columns!r}"
        )
    return chosen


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
    if names := _channel_names(columns):
        rgb = unit_colour(_side_by_side([columns[name] for name in names]))
        if rgb is not None:
            return rgb
    if names := _match(columns, _SPLAT):
        return splat_colour(_side_by_side([columns[name] for name in names]))
    if names := _match(columns, _PACKED):
        return unit_colour(_unpack(columns[names[0]]))
    return None


def _unpack(packed: np.ndarray) -> np.ndarray:
    """PCL keeps 0xAARRGGBB in the bits of a float32, but writes it to text as a whole number."""
    if packed.dtype.kind == "f" and (packed.itemsize == 4 or not _are_whole(packed)):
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


def unnamed_points(table: np.ndarray, notices: list[str]) -> Piece:
    """Read an array (N, 3 or more) that starts with x, y, z and may go on to colour, normals or scalars."""
    starts = colour_starts(table, notices)
    if len(starts) > 1:
        notices.append(
            f"took columns {starts[0] + 1} to {starts[0] + 3} as colour, but it could start at "
            f"{starts[1] + 1}; name the columns (x y z r g b) or keep only those six"
        )
    return table_points(table, starts[0] if starts else None)


def table_points(table: np.ndarray, colour_start: int | None) -> Piece:
    rgb = None if colour_start is None else unit_colour(table[:, colour_start : colour_start + 3])
    return Piece(np.array(table[:, :3], dtype=np.float64, order="C"), vertex_rgb=rgb)


def probe_rows(table: np.ndarray) -> np.ndarray:
    """Return enough finite rows to judge a table by."""
    probe = table[:: max(1, len(table) // _PROBE_ROWS)].astype(np.float64, order="F")  # read by columns
    if not np.isfinite(probe).all():
        probe = np.nan_to_num(probe[finite_rows(probe)], posinf=0, neginf=0)
    return probe


def colour_starts(table: np.ndarray, notices: list[str]) -> list[int]:
    """Return the first of the three columns after x, y, z that hold colour, or several as likely."""
    probe = probe_rows(table)
    starts = range(3, probe.shape[1] - 2) if len(probe) else range(0)
    normals = [start for start in starts if are_normals(probe[:, start : start + 3], probe[:, :3])][:1]
    free = [start for start in starts if all(abs(start - taken) > 2 for taken in normals)]
    scores = {start: _colour_score(probe[:, start : start + 3]) for start in free}
    best = [start for start in free if scores[start] == max(scores.values()) > 0]
    if not best and any(probe[:, start : start + 3].any() for start in free):
        notices.append("the columns after x, y, z are neither colour nor normals, so they are left out")
    return best


def are_normals(vectors: np.ndarray, xyz: np.ndarray) -> bool:
    vectors = vectors[vectors.any(axis=1)]
    errors = np.abs(np.linalg.norm(vectors, axis=1) - 1)
    if not len(vectors) or np.mean(errors < 0.02) < 0.95:
        return False
    # Pure red is a unit vector too, and a grey or an orange may be nearly one. Normals point backwards,
    # stand on a flat cloud, or vary smoothly: either widely, or at exactly unit length.
    flat = np.ptp(xyz @ vectors[0]) <= 1e-3 * np.ptp(xyz, axis=0).max()
    is_exact = np.mean(errors < 1e-3) >= 0.95
    varies = (is_exact or np.ptp(vectors, axis=0).max() > 0.5) and len(np.unique(vectors, axis=0)) > 16
    return bool(vectors.min() < -0.05 or flat or varies or (is_exact and vectors.min() < 0))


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
