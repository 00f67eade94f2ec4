"""What moves in an FBX, DAE or USD file, in one form: its nodes, skins, morph targets and animations.

Only a GLB needs these, so they are read when one is saved, from the bytes that the pieces keep.
"""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.formats.posing import Influences
from plotllm.files.reading import explained
from plotllm.files.source import check_limits

Span = tuple[float, float]  # seconds

CAMERAS, HIDDEN = "its cameras and lights", "its hidden meshes"
MAPS = "textures other than colour, such as normal maps"
LAYERS = "tangents, and texture coordinates after the first set"
IN_BETWEENS = "the in-between shapes of its morph targets"
OTHER_CHANNELS = "animations of anything but transforms and morph weights"

RATE = 30  # samples a second, between keys that are further apart than a film's frames
_FILM_FRAME = 1 / 23
_MOST_SAMPLES = 20_000  # that are added to one track
_INSTANT = 1e-3  # seconds in which a held value jumps
_ALONG = np.linspace(0, 1, 32, endpoint=False)[:, None]
_BEZIER = np.array([1, 3, 3, 1]) * _ALONG ** np.arange(4) * (1 - _ALONG) ** np.arange(3, -1, -1)


@dataclass(frozen=True, eq=False)
class Joint:
    """Any node of the scene, whether or not a skin uses it."""

    name: str
    parent: "Joint | None"
    matrix: np.ndarray  # (4, 4) within its parent


class Skin(NamedTuple):
    joints: list[Joint]
    binds: np.ndarray  # (J, 4, 4): from the mesh's points into each joint's coordinates
    influences: Influences


class Morph(NamedTuple):
    name: str
    weight: float  # when no animation plays
    offsets: np.ndarray  # (P, 3)


@dataclass(frozen=True, eq=False)
class Mount:
    """One use of a mesh. One with a skin or morphs has its `points` (P, 3) as they are before those."""

    joint: Joint
    offset: np.ndarray  # (4, 4) within the joint
    points: np.ndarray | None = None
    skin: Skin | None = None
    morphs: list[Morph] = field(default_factory=list)
    normals: np.ndarray | None = None  # (3F, 3), where reading leaves them out


class Track(NamedTuple):
    times: np.ndarray  # (T,) seconds from the start of the clip
    values: np.ndarray  # a joint's matrices (T, 4, 4), or the weights (T, M) of a mount's morphs


@dataclass
class Rig:
    joints: list[Joint] = field(default_factory=list)  # parents first
    mounts: dict[Hashable, Mount] = field(default_factory=dict)  # by `Seat.mount`
    clips: list[tuple[str, dict[Joint | Mount, Track]]] = field(default_factory=list)
    lost: set[str] = field(default_factory=set)  # what the file has and this has not

    def joint(self, name: str, parent: Joint | None, matrix: np.ndarray) -> Joint:
        self.joints.append(Joint(name, parent, matrix))
        check_limits(instances=len(self.joints))
        return self.joints[-1]

    @contextmanager
    def tolerating_damage(self) -> Iterator[None]:
        """A damaged animation need not cost the others, or the skins."""
        try:
            with explained("is damaged"):
                yield
        except ShapeError:
            self.lost.add("some animations, which are damaged")


class Curve(NamedTuple):
    """One number through time, as straight lines between many points."""

    keys: np.ndarray  # the times that must be sampled
    times: np.ndarray
    values: np.ndarray

    @classmethod
    def of(
        cls, times: np.ndarray, values: np.ndarray, holds: np.ndarray, handles: np.ndarray | None = None
    ) -> "Curve":
        """After each key but the last, the value `holds`, or follows Bézier `handles` (K - 1, 2, 2).

        A handle is a time and a value. Where they are NaN, the line is straight.
        """
        if handles is None and not holds.any():
            return cls(times, times, values)
        keys = np.column_stack([times, values])
        jumps = np.column_stack([times[1:] - np.minimum(_INSTANT, np.diff(times) / 2), values[:-1]])
        points = [keys, jumps[holds & (np.diff(values) != 0)]]
        if handles is not None:
            controls = np.concatenate([keys[:-1, None], handles, keys[1:, None]], axis=1)
            is_bent = np.isfinite(handles).all(axis=(1, 2)) & ~holds & (np.diff(times) > _FILM_FRAME)
            points.append((_BEZIER[1:] @ controls[is_bent]).reshape(-1, 2))
        line = np.vstack(points)
        return cls(np.append(times, points[1][:, 0]), *line[np.argsort(line[:, 0], kind="stable")].T)

    def at(self, times: np.ndarray) -> np.ndarray:
        return np.interp(times, self.times, self.values)


def span_of(curves: Iterable[Curve]) -> Span:
    ends = [0.0, *(time for curve in curves for time in (curve.times[0], curve.times[-1]))]
    return min(ends), max(ends)


def sample_times(keys: Iterable[np.ndarray], span: Span, fill: bool = True) -> np.ndarray:
    """Return the keys within a span, and its ends.

    glTF turns the shortest way and evenly, so for angles and curves the long gaps need a `fill`.
    """
    times = np.unique(np.concatenate([span, *keys]).clip(*span))
    is_long = np.diff(times) > _FILM_FRAME
    if not (fill and is_long.any()):
        return times
    grid = np.arange(*span, max(1 / RATE, (span[1] - span[0]) / _MOST_SAMPLES))
    gaps = np.searchsorted(times, grid).clip(1, len(times) - 1) - 1
    is_apart = np.minimum(grid - times[gaps], times[gaps + 1] - grid) > _INSTANT
    return np.union1d(times, grid[is_long[gaps] & is_apart])
