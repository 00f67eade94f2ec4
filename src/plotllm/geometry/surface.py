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
COLOURED_PIECE = 0.4  # a piece has a colour if this share of its points does
SOLID, OWN_VOTE = 0.65, 0.3  # a point has a colour if its neighbours' share, plus its own vote, is over this
LEAST_PATCH, LEAST_PATCH_POINTS = 0.05, 4  # a patch of colour: its share of a part, or points of an object
CENTRED = 0.25  # a piece is centred if its two ends balance to within this share of its width
SAME_HEIGHT, SAME_SIDE = 0.2, 0.3  # shares of the pieces' spread within which all count as "top", or "left"
SURE_DIRECTION = 0.5  # the least length of a front that the model believes in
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
        """Prefer whole pieces of the colour to patches of it, and the colour itself to similar ones."""
        mask, nothing = pieces >= 0, np.zeros(len(pieces), bool)
        if self.colours is None or not mask.any():
            return nothing if whole else mask  # "the brown seat" of a colourless chair is still its seat
        exact = mask & (self.colours == COLOURS.index(colour))
        similar = mask & np.isin(self.colours, similar_colours(colour))
        for points in (exact,) if whole else (exact, similar):
            if not whole:
                shares = np.bincount(pieces[mask], points[mask]) / np.bincount(pieces[mask]).clip(1)
                if (shares >= COLOURED_PIECE).any():
                    return mask & (shares >= COLOURED_PIECE)[pieces]
            solid = points[self.neighbours].mean(axis=1) + OWN_VOTE * points > SOLID  # no specks, no pinholes
            if (solid & mask).sum() >= (LEAST_PATCH_POINTS if whole else LEAST_PATCH * mask.sum()):
                return solid & mask
        return nothing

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
        centred = place in ("left", "right") and abs(low + high) < CENTRED * (high - low)
        if wanted.half or (len(numbers) == 1 and (centred or mask.all())):
            return mask & (along > (low + high) / 2)
        # "The left legs" are all on that side, but "the top drawer" is only the highest.
        reach = np.ptp(levels) * (SAME_HEIGHT if place in ("top", "bottom") else SAME_SIDE)
        return np.isin(pieces, numbers[levels >= levels.max() - (0 if alone else max(reach, LEVEL))])

    def direction(self, place: str) -> np.ndarray:
        if place in ("top", "bottom"):
            return np.array([0, 0, 1 if place == "top" else -1])
        sure = np.linalg.norm(self.directions, axis=1).min() > SURE_DIRECTION
        level = (self.directions if sure else FILE_DIRECTIONS)[int(place in ("left", "right"))]
        return np.append(level / np.linalg.norm(level), 0) * (1 if place in ("front", "left") else -1)
