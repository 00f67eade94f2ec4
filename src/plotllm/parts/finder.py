"""What a finder does: it turns texts into a score for each of the model's points."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plotllm.data.part_layout import PartLayout
from plotllm.geometry.surface import Qualifiers

INSIDE = 0.5  # a score above this is in the mask


class Lifted(NamedTuple):
    """Scores on the user's own geometry."""

    anchors: np.ndarray  # of each face or input point
    cloud: np.ndarray  # of each point of the shape's cloud


@dataclass(frozen=True, eq=False)
class Found:
    scores: np.ndarray  # (N,) of the model's points
    title: str  # what the phrase was taken to mean; empty if it was not understood
    confidence: float = 1.0  # that the mask is right or, if it is empty, that there is no such part
    specific: bool = True  # by a name or a colour; a bare place may refer to an earlier turn
    lift: Callable[[], Lifted] | None = None  # where more is known of the faces than the points can say
    pieces: np.ndarray | None = None  # (N,) each point's instance, where the file tells them apart

    @property
    def mask(self) -> np.ndarray:
        return self.scores > INSIDE


class Reading(NamedTuple):
    """A finder's answer to one plain phrase, before places and colours narrow it."""

    part: Found | None  # None if the phrase names none, as in "the red part"
    wanted: Sequence[Qualifiers] = ()  # applied in turn
    several: bool = False  # it asks in the plural
    owner: str = ""  # the part that it is on, as in "the handle of the top drawer"


class Finder(ABC):
    """One object's finder."""

    layout: PartLayout  # the points, with the parts that the finder sees unasked
    doubt: str  # what it says if it doubts what the object is; else empty

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The parts that the object has."""

    @abstractmethod
    def read(self, texts: Sequence[str]) -> list[Reading]:
        """Look for each text alone."""

    def share(self, names: Sequence[str]) -> list[Found] | None:
        """Score names against each other, if the finder can do better than to look for each alone."""
        return None

    def inventory(self) -> list[Found] | None:
        """Score `names`, if together they cover the object."""
        return None

    @property
    def looks(self) -> np.ndarray | None:
        """Features (N, ·) that are close for points that look alike, if the finder has any."""
        return None

    @property
    def oriented(self) -> PartLayout:
        """The layout, once the object's front is known."""
        return self.layout
