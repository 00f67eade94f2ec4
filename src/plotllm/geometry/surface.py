"""A model's points as a surface: the separate pieces of a part, and those meant by "top" or "red"."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plotllm.geometry.colours import COLOURS, colour_names, similar_colours
from plotllm.geometry.graph import components
from plotllm.geometry.patches import Patches
from plotllm.geometry.search import PointIndex

PLACES = ("top", "bottom", "middle", "left", "right", "front", "back", "largest", "smallest")
NEIGHBOURS = 10
CRUMB = 0.12  # of the largest piece; anything smaller belongs to the piece nearest it
LEVEL = 0.07  # pieces closer than this along a direction are level with each other
# Where an object has no front of its own, it is seen from -Y: the front of glTF, and of most modellers.
FILE_DIRECTIONS = np.array([[0, -1], [-1, 0]], np.float32)


@dataclass(frozen=True)
class Qualifiers:
    place: str | None = None
    half: bool = False  # "the upper half of the door", as opposed to "the upper door"
    colour: str | None = None

    def title(self, names: Sequence[str] | None) -> str:
        """Word a selection of these parts, or of any part: "top drawer", "red part"."""
        noun = "part" if names is None else " and ".join(sorted(names))
        noun = ("half" if names is None else f"half of the {noun}") if self.half else noun
        title = " ".join(filter(None, [self.place, self.colour, noun]))
        return "everything" if title == "part" else title


@dataclass(frozen=True, eq=False)
class Surface:
    xyz: np.ndarray  # float32 (N, 3), +Z up and of radius one
    colours: np.ndarray | None  # (N,) index into COLOURS
    directions: np.ndarray  # (2, 2) front and left; short if the object has none

    @classmethod
    def of(
        cls, patches: Patches, directions: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> "Surface":
        colours = colour_names(patches.rgb[rows]).astype(np.int8) if patches.rgb.any() else None
        return cls(patches.xyz[rows], colours, directions)

    @cached_property
    def neighbours(self) -> np.ndarray:
        return PointIndex(self.xyz).nearest(self.xyz, NEIGHBOURS)[0]

    def pieces(self, mask: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """Number the connected pieces of `mask` within `groups`, from the largest down; -1 elsewhere."""
        rows, pieces = np.flatnonzero(mask), np.full(len(mask), -1)
        if not len(rows):
            return pieces
        pieces[rows] = np.arange(len(rows))
        near = pieces[self.neighbours[rows]]
        if groups is not None:
            near[groups[self.neighbours[rows]] != groups[rows, None]] = -1
        starts, columns = np.nonzero(near >= 0)
        found = components(starts, near[starts, columns], len(rows))
        sizes = np.bincount(found)
        pieces[rows] = np.where(sizes[found] >= CRUMB * sizes.max(), (-sizes).argsort().argsort()[found], -1)
        pieces[rows] = self.spread(pieces, rows)
        return pieces

    def spread(self, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return, for each of `rows`, the label of the nearest point whose label is not -1."""
        known, spread = np.flatnonzero(labels >= 0), labels[rows]
        if len(lacking := np.flatnonzero(spread < 0)):
            nearest, _ = PointIndex(self.xyz[known]).nearest(self.xyz[rows[lacking]], 1)
            spread[lacking] = labels[known[nearest[:, 0]]]
        return spread

    def narrowed(self, pieces: np.ndarray, wanted: Qualifiers, whole: bool = False) -> np.ndarray:
        """Return the points of `pieces` that `wanted` means. With `whole`, no part was named."""
        if wanted.colour is not None:
            mask = self._coloured(pieces, wanted.colour, whole)
            pieces = self.pieces(mask) if whole else np.where(mask, pieces, -1)
        return self.placed(pieces, wanted)

    def _coloured(self, pieces: np.ndarray, colour: str, whole: bool) -> np.ndarray:
        mask = pieces >= 0
        if self.colours is None or not mask.any():
            return mask & (not whole)  # "the brown seat" of a colourless chair is still its seat
        exact = mask & (self.colours == COLOURS.index(colour))
        similar = mask & np.isin(self.colours, similar_colours(colour))
        for points in (exact,) if whole else (exact, similar):
            if not whole:
                shares = np.bincount(pieces[mask], points[mask]) / np.bincount(pieces[mask]).clip(1)
                if (shares >= 0.4).any():
                    return mask & (shares >= 0.4)[pieces]
            solid = points[self.neighbours].mean(axis=1) + 0.3 * points > 0.65  # no specks, no pinholes
            if (solid & mask).sum() >= (4 if whole else 0.05 * mask.sum()):
                return solid & mask
        return np.zeros_like(mask)

    def placed(self, pieces: np.ndarray, wanted: Qualifiers, alone: bool = False) -> np.ndarray:
        """Return the pieces in the wanted place, or with `alone` only the one that is most so."""
        mask, place = pieces >= 0, wanted.place
        if place is None or not mask.any():
            return mask
        numbers, members, sizes = np.unique(pieces[mask], return_inverse=True, return_counts=True)
        if place in ("largest", "smallest"):
            return pieces == numbers[sizes.argmax() if place == "largest" else sizes.argmin()]
        middles = np.column_stack([np.bincount(members, axis) / sizes for axis in self.xyz[mask].T])
        if place == "middle":
            apart = np.linalg.norm(middles - (middles.min(axis=0) + middles.max(axis=0)) / 2, axis=1)
            return np.isin(pieces, numbers[apart <= apart.min() + LEVEL / 2])
        direction = self.direction(place)
        along, levels = self.xyz @ direction, middles @ direction
        low, high = np.quantile(along[mask], [0.01, 0.99])
        # One centred piece is never "the left one": it is two that touch, such as a pair of doors.
        centred = len(numbers) == 1 and place in ("left", "right") and abs(low + high) < 0.25 * (high - low)
        if wanted.half or centred or (mask.all() and len(numbers) == 1):
            return mask & (along > (low + high) / 2)
        # "The left legs" are all on that side, but "the top drawer" is only the highest.
        reach = np.ptp(levels) * (0.2 if place in ("top", "bottom") else 0.3)
        return np.isin(pieces, numbers[levels >= levels.max() - max(reach, LEVEL) * (not alone)])

    def direction(self, place: str) -> np.ndarray:
        if place in ("top", "bottom"):
            return np.array([0, 0, 1 if place == "top" else -1])
        sure = np.linalg.norm(self.directions, axis=1).min() > 0.5
        level = (self.directions if sure else FILE_DIRECTIONS)[int(place in ("left", "right"))]
        return np.append(level / np.linalg.norm(level), 0) * (1 if place in ("front", "left") else -1)
