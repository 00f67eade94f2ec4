"""Labelled shapes as a model sees them: encoded, partitioned, and with what is true of each slot."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from plotllm.data.corpus import Naming
from plotllm.data.labelled import LabelledShape, facing
from plotllm.data.part_layout import PartLayout
from plotllm.geometry.patches import Patches
from plotllm.geometry.surface import Surface
from plotllm.model.config import ModelConfig
from plotllm.model.featuriser import Encoding, patches_for
from plotllm.training.synthetic.slot_dialogues import Facts

KEPT_POINTS = 2048  # enough to tell which slots are "the left leg"


@dataclass(frozen=True, eq=False)
class Sketch:
    """What a view needs from its shape. Making one takes no model, so any process can."""

    shape: LabelledShape  # only its labels are kept
    centers: np.ndarray
    patches: np.ndarray  # (N,) of each point, in random order
    parts: np.ndarray  # (N,)
    surface: Surface  # the first KEPT_POINTS
    naming: Naming | None

    @classmethod
    def of(
        cls, shape: LabelledShape, config: ModelConfig, rng: Generator, naming: bool = False
    ) -> tuple["Sketch", Patches]:
        patches = patches_for(config.encoder, shape.cloud)
        order = rng.permutation(len(patches.xyz))
        rows, kept = patches.source_rows[order], order[:KEPT_POINTS]
        return cls(
            replace(shape, cloud=replace(shape.cloud, xyz=np.zeros((0, 3)), rgb=None), part=np.zeros(0, int)),
            patches.centers,
            patches.own_patches()[order],
            shape.part[rows].astype(np.int16),
            Surface.of(patches, facing(shape), kept),
            Naming.of(shape, patches, config.masks, rng) if naming and config.masks else None,
        ), patches

    def facts(self, encoding: Encoding) -> Facts:
        slots = encoding.regions.labels[self.patches]
        return Facts.of(self.shape, slots, self.parts.astype(int), len(encoding.regions.stats))

    def layout(self, encoding: Encoding) -> PartLayout:
        slots, k = encoding.regions.labels[self.patches[:KEPT_POINTS]], len(encoding.regions.stats)
        # A new surface, so that its neighbours are not kept with every view.
        return PartLayout(
            replace(self.surface), self.shape.names, self.parts[:KEPT_POINTS].astype(int), slots, k
        )
