"""Parts that have no border of their own, such as a knee or the tip of a blade.

The image models cannot tell one from the rest of its part, so it is measured out along that part.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit

from plotllm.geometry.search import PointIndex
from plotllm.geometry.surface import Surface
from plotllm.parts.finder import Found

LIMBS = ("leg", "arm")  # these may touch other parts at both ends, and anywhere between
ROOT = 0.04  # how far a part's root reaches, on an object of radius one
SOFTNESS = 0.02  # of a stretch's ends, as a share of the part's length
CONFIDENCE = 0.7  # against that in the whole part, since proportions vary


class Stretch(NamedTuple):
    """From `start` to `end` of each instance's length. Outward is from where it joins the rest."""

    along: Literal["outward", "upward", "forward"]
    start: float
    end: float

    def of(self, part: Found, surface: Surface, title: str) -> Found:
        pieces, shares = surface.pieces(part.mask), np.zeros(len(part.mask))
        for rows in (pieces == number for number in range(pieces.max() + 1)):
            lengths = self._lengths(surface.xyz[rows], part, surface)
            shares[rows] = (lengths - lengths.min()) / max(np.ptp(lengths), 1e-6)
        start, end = self.start or -np.inf, self.end if self.end < 1 else np.inf
        inside = expit(np.minimum(shares - start, end - shares) / SOFTNESS) * part.mask
        return Found(inside.astype(np.float32), title, CONFIDENCE * part.confidence)

    def _lengths(self, xyz: np.ndarray, part: Found, surface: Surface) -> np.ndarray:
        if self.along != "outward":
            return xyz @ surface.direction("top" if self.along == "upward" else "front")
        if part.title in LIMBS or part.mask.all():  # its root is high up, and near the object's axis
            off_axis = np.linalg.norm(xyz[:, :2] - surface.xyz[:, :2].mean(axis=0), axis=1)
            remoteness = off_axis - xyz[:, 2]
        else:
            remoteness = np.sqrt(PointIndex(surface.xyz[~part.mask]).nearest(xyz, 1)[1][:, 0])
        root = xyz[remoteness <= remoteness.min() + ROOT].mean(axis=0)
        return np.linalg.norm(xyz - root, axis=1)


class Landmark(NamedTuple):
    """A stretch with a name of its own."""

    within: str
    stretch: Stretch
    beside: tuple[str, ...] = ()  # its kind must have one of these too: a table's legs have no knees


# As in "the tip of the tail".
ENDS = {
    **dict.fromkeys(["tip", "point", "end"], Stretch("outward", 0.82, 1)),
    **dict.fromkeys(["base", "root"], Stretch("outward", 0, 0.25)),
    "middle": Stretch("outward", 0.35, 0.65),
    "top": Stretch("upward", 0.75, 1),
    **dict.fromkeys(["bottom", "underside"], Stretch("upward", 0, 0.25)),
    "front": Stretch("forward", 0.75, 1),
    **dict.fromkeys(["back", "rear"], Stretch("forward", 0, 0.25)),
}
_CREATURE, _CAR = ("torso", "eye"), ("grille", "bumper", "cab")
LANDMARKS = {
    "hip": Landmark("leg", Stretch("outward", 0, 0.18), _CREATURE),
    "thigh": Landmark("leg", Stretch("outward", 0, 0.45), _CREATURE),
    "knee": Landmark("leg", Stretch("outward", 0.4, 0.6), _CREATURE),
    **dict.fromkeys(["shin", "calf"], Landmark("leg", Stretch("outward", 0.55, 0.92), _CREATURE)),
    "ankle": Landmark("leg", Stretch("outward", 0.85, 1), _CREATURE),
    "shoulder": Landmark("arm", Stretch("outward", 0, 0.3), _CREATURE),
    "upper arm": Landmark("arm", Stretch("outward", 0, 0.5), _CREATURE),
    "elbow": Landmark("arm", Stretch("outward", 0.4, 0.62), _CREATURE),
    "forearm": Landmark("arm", Stretch("outward", 0.5, 1), _CREATURE),
    "wrist": Landmark("arm", Stretch("outward", 0.86, 1), _CREATURE),
    "chest": Landmark("torso", Stretch("upward", 0.55, 0.9)),
    "waist": Landmark("torso", Stretch("upward", 0.1, 0.35)),
    "rump": Landmark("body", Stretch("forward", 0, 0.22), ("paw", "hoof")),
    "roof": Landmark("body", Stretch("upward", 0.88, 1), _CAR),
    "nose": Landmark("fuselage", Stretch("forward", 0.88, 1)),
    "wingtip": Landmark("wing", ENDS["tip"]),
    "tip": Landmark("blade", ENDS["tip"]),
}
