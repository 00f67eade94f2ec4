"""What the segmenter should say about one view of a labelled shape."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from plotllm.data.facing import facing
from plotllm.data.labelled import UNNAMED, LabelledShape
from plotllm.geometry.patches import Patches
from plotllm.geometry.probes import Probes
from plotllm.model.config import MaskConfig

PROBES = 768


class Naming(NamedTuple):
    probes: Probes
    names: np.ndarray  # (N,) of the probed points; an index into the model's names, or UNNAMED
    areas: np.ndarray  # float32 (N,) the share of the surface that each stands for
    category: int
    facing: np.ndarray

    @classmethod
    def of(cls, shape: LabelledShape, patches: Patches, config: MaskConfig, rng: Generator) -> "Naming":
        """Small parts get more than their share of the probes, or a knob would hardly ever have one."""
        names = point_names(shape, patches, config.names)
        odds = np.bincount(names + 1)[names + 1] ** -0.5
        rows = np.searchsorted(odds.cumsum(), (np.arange(PROBES) + rng.random()) * (odds.sum() / PROBES))
        rows = rows.clip(max=len(names) - 1)
        areas = (1 / odds[rows]).astype(np.float32)
        category = (*config.categories, shape.category).index(shape.category)
        return cls(Probes.of(patches, rows), names[rows], areas / areas.sum(), category, facing(shape))


def point_names(shape: LabelledShape, patches: Patches, names: tuple[str, ...]) -> np.ndarray:
    """Return the index into `names` of each point of `patches`, or UNNAMED."""
    known = np.array([*(names.index(name) if name in names else UNNAMED for name in shape.names), UNNAMED])
    return known[shape.part[patches.source_rows]]
