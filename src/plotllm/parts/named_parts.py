"""Parts as the file names them, believed only where they agree with what the views show."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import expit

from plotllm.files import Shape
from plotllm.geometry.patches import Patches
from plotllm.geometry.search import PointIndex
from plotllm.geometry.surface import Surface
from plotllm.parts.eyes import Impression
from plotllm.parts.file_names import Match, Naming, instances
from plotllm.parts.finder import INSIDE, Found, Lifted
from plotllm.parts.vocabulary import singular

WHOLE = 0.97  # a name on this much of the surface is the object's own
MOST_CHECKED = 16  # of a file's names, the largest first
CHANCE = 0.6  # a little above the agreement of a name that is put at random
# The evidence for a name: its own agreement, that of the file's names, the mean score of what it names,
# the part's presence, and how sure the head is of its own mask. Fitted on true and shuffled names.
WEIGHTS, DOUBT = (3.8, 5.2, 3.8, 2.5, -2.5), 8.0
LEAST_PRESENCE = 0.1
SYNONYM_BELIEVED = 0.97


class NamedParts:
    def __init__(self, seen: Impression, shape: Shape, patches: Patches, surface: Surface) -> None:
        self._seen, self._shape, self._frame, self._surface = seen, shape, patches.frame, surface
        self._anchors = shape.cloud_rows()[patches.source_rows]  # under each of the model's points
        self._namings = Naming.all_of(shape, seen.eyes.knowledge.lexicon, seen.eyes.knowledge.singulars)

    def all(self) -> list[Found]:
        """Return the parts of the first way of naming that has several, or else of the first with one."""
        listed = sorted(map(self._largest, self._namings), key=lambda parts: -min(len(parts), 2))
        return [found for name in (listed[0] if listed else []) if (found := self.find(name))]

    def find(self, name: str) -> Found | None:
        for is_synonym, sought in enumerate([{name}, self._seen.eyes.knowledge.lexicon.same_as(name)]):
            for number, naming in enumerate(self._namings):
                match = naming.match(sought)
                if not match.direct.any() or self._sizes(naming) @ match.direct > WHOLE:
                    continue
                belief = self._belief(name, naming.anchors(match.direct), self._credits[number])
                if belief > (SYNONYM_BELIEVED if is_synonym else 0.5):
                    return self._found(name, naming, match, belief)
        return None

    @cached_property
    def _credits(self) -> list[float]:
        """How far each way of naming agrees with what is seen. One true name vouches for the others."""
        credits = []
        for naming in self._namings:
            self._seen.guess(parts := self._largest(naming))  # in one pass
            owned = [naming.anchors(np.array([each == part for each in naming.parts])) for part in parts]
            credits.append(float(np.mean([CHANCE, *map(self._agreement, parts, owned)])))
        return credits

    def _belief(self, name: str, anchors: np.ndarray, credit: float) -> float:
        if singular(
            name
        ) not in self._seen.eyes.knowledge.singulars and not self._seen.eyes.knowledge.lexicon.same_as(name):
            return credit  # the views have little to say against a word of the maker's own
        (guess,) = self._seen.guess([name])
        inside = self._seen.cells.members @ self._points_on(anchors) * self._seen.cells.areas
        score = inside @ expit(guess.logits) / inside.sum()
        evidence = self._agreement(name, anchors), credit, score, guess.presence, guess.quality
        return float(expit(np.dot(WEIGHTS, evidence) - DOUBT)) if guess.presence > LEAST_PRESENCE else 0

    def _agreement(self, name: str, anchors: np.ndarray) -> float:
        """Return the chance that a spot on these anchors looks more like `name` than a spot elsewhere."""
        cells, order = self._seen.cells, np.argsort(self._seen.guess([name])[0].logits)
        inside = cells.members @ self._points_on(anchors) * cells.areas
        inside, outside = inside[order], (cells.areas - inside)[order]
        return float(inside @ (np.cumsum(outside) - outside / 2) / max(inside.sum() * outside.sum(), 1e-12))

    def _found(self, name: str, naming: Naming, match: Match, belief: float) -> Found:
        scores = expit(self._seen.guess([name])[0].logits)[self._seen.cells.of_point]
        looks_so = self._sizes(naming, scores) > INSIDE * self._sizes(naming)
        anchors = naming.anchors(match.direct | (match.akin & looks_so))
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
            if part is not None:
                sizes[part] += size
        return [part for part, size in sizes.most_common(MOST_CHECKED) if size < WHOLE]

    def _sizes(self, naming: Naming, weights: np.ndarray | float = 1) -> np.ndarray:
        groups = naming.of_anchor[self._anchors] + 1
        return np.bincount(groups, self._seen.areas * weights, len(naming.parts) + 1)[1:]

    def _points_on(self, anchors: np.ndarray) -> np.ndarray:
        """A part too small to have a point of its own borrows the nearest."""
        points = anchors[self._anchors]
        if not points.any():
            some = np.nan_to_num(self._frame.apply(self._shape.anchors[anchors][:64]))
            points[PointIndex(self._surface.xyz).nearest(some, 1)[0]] = True
        return points
