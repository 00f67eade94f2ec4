"""Parts as the file names them, believed only where they agree with what the views show."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from plotllm.files import Shape
from plotllm.geometry.patches import Patches
from plotllm.geometry.search import PointIndex
from plotllm.geometry.surface import Surface
from plotllm.parts.eyes import Guess, Impression
from plotllm.parts.file_names import Match, Naming, instances
from plotllm.parts.finder import INSIDE, Found, Lifted
from plotllm.parts.vocabulary import singular

WHOLE = 0.97  # a name on this much of the surface is the object's own
MOST_CHECKED = 16  # of a file's names, the largest first
# A file's names are nearly all right, or half of them are, or they are junk. How often each is so:
RIGHT, HOW_OFTEN = np.array([0.95, 0.55, 0.05]), np.array([0.5, 0.2, 0.3])
# Of `Signs`, in log odds. Fitted on 130 Sweet Home 3D files that the head had not seen, with their own
# names, with those swapped, and with other objects' names.
WEIGHTS, OFFSET = (1.31, 2.52, 0.16, -1.43, -0.93), -0.52
SURE, CONTRADICTED = 0.6, 2.0  # it counts further against a name if the head is this sure of both mistakes
SYNONYM_BELIEVED = 0.97
# These say what a part is made of, not what it is. They can be asked for, but are not listed.
SUBSTANCES = {"rubber", "wood", "metal", "steel", "iron", "chrome", "plastic", "leather", "fabric", "paint"}


class Signs(NamedTuple):
    """What the views say of a name on some faces. Each overlap is an IoU, times the part's presence."""

    agreement: float  # the chance that a spot on them looks more like the part than a spot elsewhere
    overlap: float
    presence: float  # in log odds
    elsewhere: float  # the part's best overlap with what the file names otherwise
    other_part: float  # the best overlap of another part with these faces


class NamedParts:
    def __init__(
        self, seen: Impression, shape: Shape, patches: Patches, surface: Surface, likely: Sequence[str]
    ) -> None:
        """`likely` are the parts that an object of this kind might have."""
        self._likely = likely
        self._seen, self._shape, self._frame, self._surface = seen, shape, patches.frame, surface
        self._anchors = shape.cloud_rows()[patches.source_rows]  # under each of the model's points
        self._namings = Naming.all_of(shape, seen.eyes.knowledge.lexicon, seen.eyes.knowledge.singulars)

    def all(self) -> list[Found]:
        """Return the parts of the first way of naming that has several, or else of the first with one."""
        listed = sorted(self._listed, key=lambda parts: -min(len(parts), 2))
        return [found for name in (listed[0] if listed else []) if (found := self.find(name))]

    def find(self, name: str, adjectives: Collection[str] = ()) -> Found | None:
        """With `adjectives`, such as "front" and "left", only what has those in its name too."""
        for is_synonym, sought in enumerate([{name}, self._seen.eyes.knowledge.lexicon.same_as(name)]):
            for number, naming in enumerate(self._namings):
                match = naming.match(sought)
                wanted = naming.described(match.direct, adjectives)
                if not wanted.any() or self._sizes(naming) @ match.direct > WHOLE:
                    continue
                odds = self._odds(name, self._cells_on(naming.anchors(match.direct)), number)
                belief = float(self._trust[number] @ (RIGHT * odds / (RIGHT * odds + 1 - RIGHT)))
                if belief > (SYNONYM_BELIEVED if is_synonym else 0.5):
                    return self._found(name, naming, Match(wanted, None) if adjectives else match, belief)
        return None

    @cached_property
    def _listed(self) -> list[dict[str, np.ndarray]]:
        """For each way of naming, its largest parts and the share of each cell that they cover."""
        return [
            {
                part: self._cells_on(naming.anchors(np.array([each == part for each in naming.parts])))
                for part in self._largest(naming)
            }
            for naming in self._namings
        ]

    @cached_property
    def _trust(self) -> list[np.ndarray]:
        """For each way of naming, the chance of each of RIGHT. One true name vouches for the others."""
        self._seen.guess([*self._likely, *(part for parts in self._listed for part in parts)])  # in one pass
        trust = []
        for number, parts in enumerate(self._listed):
            odds = np.array([self._odds(part, cells, number) for part, cells in parts.items()])
            chances = HOW_OFTEN * (np.outer(RIGHT, odds - 1) + 1).prod(axis=1)
            trust.append(chances / chances.sum())
        return trust

    def _odds(self, name: str, inside: np.ndarray, naming: int) -> float:
        """Return how much likelier the views are if `name` on these cells is right than if it is not."""
        known, areas, listed = self._seen.eyes.knowledge, self._seen.cells.areas, self._listed[naming]
        if singular(name) not in known.singulars and not known.lexicon.same_as(name):
            return 1  # the views have little to say against a word of the maker's own

        def overlap(guess: Guess, cells: np.ndarray) -> float:
            scores = expit(guess.logits)
            shared = areas @ (cells * scores)
            return float(guess.presence * shared / (areas @ (cells + scores) - shared))

        same = {singular(name), *known.lexicon.related(name)}
        own, *others = self._seen.guess(
            [name, *(each for each in (*self._likely, *listed) if singular(each) not in same)]
        )
        apart = [cells for cells in listed.values() if areas @ (cells * inside) < areas @ cells / 2]
        signs = Signs(
            _agreement(own.logits, inside * areas, (1 - inside) * areas),
            overlap(own, inside),
            logit(np.clip(own.presence, 0.003, 0.997)),
            max((overlap(own, cells) for cells in apart), default=0),
            max((overlap(other, inside) for other in others), default=0),
        )
        contradicted = min(own.presence * own.quality, signs.other_part) > SURE and signs.agreement < 0.5
        return float(np.exp(np.dot(WEIGHTS, signs) + OFFSET - (CONTRADICTED if contradicted else 0)))

    def _found(self, name: str, naming: Naming, match: Match, belief: float) -> Found:
        anchors = naming.anchors(match.direct)
        if match.akin is not None:
            scores = expit(self._seen.guess([name])[0].logits)[self._seen.cells.of_point]
            looks_so = self._sizes(naming, scores) > INSIDE * self._sizes(naming)
            anchors |= naming.anchors(match.akin & looks_so)
            unnamed = np.array([part is None for part in naming.parts])
            anchors |= self._copies(anchors) & naming.anchors(unnamed & looks_so)

        points, nodes = self._points_on(anchors), self._namings[0].of_anchor[self._anchors] + 1
        units = nodes * len(points) + self._surface.pieces(points, nodes)
        pieces = np.full(len(points), -1)
        pieces[points] = instances(self._surface.xyz[points], units[points])

        def lift() -> Lifted:
            return Lifted(anchors.astype(np.float32), anchors[self._shape.cloud_rows()].astype(np.float32))

        return Found(points.astype(np.float32), name, belief, lift=lift, pieces=pieces)

    def _copies(self, anchors: np.ndarray) -> np.ndarray:
        """Return the other shells of the same size, as one wheel may have a name and the rest none."""
        copies = np.zeros_like(anchors)
        if (shells := self._seen.borders.shells) is not None:
            faces = anchors[: len(shells.shell)]
            copies[: len(faces)] = np.isin(shells.copies, shells.copies[faces])
            copies[: len(faces)] &= ~np.isin(shells.shell, shells.shell[faces])
        return copies

    def _largest(self, naming: Naming) -> Sequence[str]:
        sizes: Counter[str] = Counter()
        for part, size in zip(naming.parts, self._sizes(naming), strict=True):
            if part is not None and part not in SUBSTANCES:
                sizes[part] += size
        return [part for part, size in sizes.most_common(MOST_CHECKED) if size < WHOLE]

    def _sizes(self, naming: Naming, weights: np.ndarray | float = 1) -> np.ndarray:
        groups = naming.of_anchor[self._anchors] + 1
        return np.bincount(groups, self._seen.areas * weights, len(naming.parts) + 1)[1:]

    def _cells_on(self, anchors: np.ndarray) -> np.ndarray:
        return self._seen.cells.members @ self._points_on(anchors)

    def _points_on(self, anchors: np.ndarray) -> np.ndarray:
        """A part too small to have a point of its own borrows the nearest."""
        points = anchors[self._anchors]
        if not points.any():
            some = np.nan_to_num(self._frame.apply(self._shape.anchors[anchors][:64]))
            points[PointIndex(self._surface.xyz).nearest(some, 1)[0]] = True
        return points


def _agreement(logits: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> float:
    """Return the chance that a spot inside outscores one outside, given each cell's area of both."""
    order = np.argsort(logits)
    inside, outside = inside[order], outside[order]
    return float(inside @ (np.cumsum(outside) - outside / 2) / max(inside.sum() * outside.sum(), 1e-12))
