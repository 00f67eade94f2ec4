"""A shape as a model has placed and divided it: all that a result needs to know of its object."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from plotllm.data.part_layout import PartLayout
from plotllm.files import Shape
from plotllm.geometry.cloud import Frame, Up
from plotllm.geometry.partition import Regions
from plotllm.geometry.patches import Patches
from plotllm.geometry.surface import Surface
from plotllm.parts.clutter import Clutter
from plotllm.parts.finder import Found, Lifted
from plotllm.parts.lifting import Borders, Lifting
from plotllm.parts.measures import Ruler
from plotllm.parts.natural_pieces import Pieces
from plotllm.parts.selecting import Selector


class HandMade(Found):
    """What the user has marked. No model doubts it, and no export tidies it."""


@dataclass(frozen=True, eq=False)
class Placement:
    """How a shape is put before a model."""

    shape: Shape
    up: str
    up_origin: str  # "given", "declared" by the file, "assumed" from its format, or "estimated"
    clutter: Clutter | None = None
    patches: Patches | None = None  # None for a pack, whose points are the patches themselves

    @property
    def aside(self) -> Lifted | None:
        return None if self.clutter is None else self.clutter.aside

    def lifting(self, borders: Borders | None = None) -> Lifting:
        if self.patches is None:
            return Lifting(
                self.shape, self.shape.anchors.astype(np.float32), Frame(np.zeros(3), np.eye(3), 1)
            )
        return Lifting(self.shape, self.patches.xyz, self.patches.frame, self.aside, borders)


class Divided:
    """The half of an `Object` that answers no question: its shape, its regions and its finder."""

    def __init__(
        self, model_name: str, placed: Placement, regions: Regions, selector: Selector | None
    ) -> None:
        self.model_name, self.shape, self.k = model_name, placed.shape, len(regions.adjacency)
        self.up, self.up_origin = placed.up, placed.up_origin
        self.regions = regions  # the partition of the patches, in the model's frame
        self.set_aside = {} if placed.clutter is None else placed.clutter.counts
        self.selector, self.doubt = selector, "" if selector is None else selector.finder.doubt
        self.lifting = placed.lifting() if selector is None else selector.lifting
        self._patches = placed.patches

    @property
    def unsure(self) -> bool:
        """Whether the model doubts what the object is. Not every model can tell."""
        return bool(self.doubt)

    @property
    def up_vector(self) -> Up:
        """Exactly which way is up, in the file's axes."""
        return self.up if self._patches is None else self._patches.frame.rotation[2]

    @cached_property
    def ruler(self) -> Ruler:
        return Ruler(self.shape, self.lifting.aside and self.lifting.aside.anchors)

    @property
    def notices(self) -> list[str]:
        """What was set aside, in words."""
        unit = "face" if self.shape.kind == "mesh" else "point"
        return [
            f"set aside {count:,} {kind} {unit}{'' if count == 1 else 's'}"
            for kind, count in self.set_aside.items()
        ]

    @cached_property
    def layout(self) -> PartLayout:
        """The model's own points, with their slots and any part names."""
        if self.selector is not None:
            return self.selector.finder.layout
        surface, labels = Surface(self.lifting.xyz, None, np.zeros((2, 2))), self.regions.labels
        slots = labels if self._patches is None else labels[self._patches.own_patches()]
        return PartLayout(surface, (), np.full(len(slots), -1), slots, self.k)

    @cached_property
    def pieces(self) -> Pieces:
        """What a click or a brush picks."""
        return Pieces(self.lifting, self.layout)

    @cached_property
    def labels(self) -> np.ndarray:
        """The slot of each input point, mesh face or pack patch; -1 for one not finite or set aside."""
        return self._lift(self.shape.anchors, self.lifting.aside and self.lifting.aside.anchors)

    @cached_property
    def cloud_labels(self) -> np.ndarray:
        """The slot of each point of `shape.cloud`."""
        if self.shape.cloud.xyz is self.shape.anchors:
            return self.labels
        return self._lift(self.shape.cloud.xyz, self.lifting.aside and self.lifting.aside.cloud)

    def provenance(self) -> dict[str, Any]:
        return {
            "model": self.model_name,
            "file": str(self.shape.path or self.shape.name),
            "up": self.up,
            "unsure": self.unsure,
            "set_aside": self.set_aside,
        }

    def found_at(self, scores: np.ndarray, title: str) -> Found:
        """Return the part whose faces or points have these scores, whatever the model thinks."""
        lifted = Lifted(scores, scores[self.shape.cloud_rows()])
        own = scores if self._patches is None else lifted.cloud[self._patches.source_rows]
        return HandMade(own, title, lift=lambda: lifted)

    def _lift(self, xyz: np.ndarray, aside: np.ndarray | None) -> np.ndarray:
        patches = np.arange(len(xyz)) if self._patches is None else self._patches.patch_of(xyz)
        labels = np.append(self.regions.labels, -1).astype(np.int32)[patches]
        if aside is not None:
            labels[aside] = -1
        labels.flags.writeable = False  # every selection reads it
        return labels
