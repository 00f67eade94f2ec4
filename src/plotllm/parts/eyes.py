"""The `general` model as a whole, and what it makes of an object before anything is asked."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from plotllm.files import Shape
from plotllm.geometry.cloud import AXES
from plotllm.geometry.patches import Patches, make_patches
from plotllm.parts.cells import Cells, Marks, point_areas
from plotllm.parts.finder import Lifted
from plotllm.parts.head import Grouping
from plotllm.parts.knowledge import TAUGHT, Expectation, Knowledge, Words
from plotllm.parts.lifting import Borders
from plotllm.parts.looking import PICTURE_SIZE, Look, Towers
from plotllm.parts.rendering import Scene, standard_cameras
from plotllm.parts.shells import Shells
from plotllm.parts.upright import Glance
from plotllm.parts.vocabulary import singular
from plotllm.records import digest

GLANCE_POINTS = 4096
# Log odds in favour of an axis before looking: the format's habit, and the two that nearly all files use.
HABIT_ODDS, COMMON_ODDS = 0.7, 1.0


@dataclass(frozen=True, eq=False)
class Impression:
    """An object, as far as it depends on no question."""

    cells: Cells
    grouping: Grouping
    expected: Expectation
    borders: Borders
    features: np.ndarray  # (C, ·) for the partition into regions


class Eyes:
    def __init__(
        self, knowledge: Knowledge, device: torch.device, dtype: torch.dtype, towers: Towers | None = None
    ) -> None:
        self.knowledge, self.device, self.dtype = knowledge.to(device), device, dtype
        self._towers, self._read = towers, lru_cache(4096)(self._read_new)

    @cached_property
    def towers(self) -> Towers:
        return self._towers or Towers.load(self.device, self.dtype)

    def fingerprint(self) -> str:
        weights = [
            zlib.crc32(each.cpu().contiguous().numpy()) for each in self.knowledge.state_dict().values()
        ]
        return digest([weights, str(self.dtype), self.knowledge.lexicon.kinds])

    def words(self, texts: Sequence[str], taught: Collection[str] = ()) -> Words:
        known, rows = self.knowledge, self.knowledge.rows
        keys = [singular(text) + TAUGHT if singular(text) in taught else text for text in texts]
        pairs = [
            (known.name_words[rows[key]], known.name_meanings[rows[key]]) if key in rows else self._read(key)
            for key in keys
        ]
        return Words(texts, *map(torch.stack, zip(*pairs, strict=True)))

    @torch.no_grad()
    def up_axis(self, shape: Shape, aside: Lifted | None) -> str:
        kept = None if aside is None else ~aside.cloud
        patches = make_patches(shape.cloud, kept=kept, points=GLANCE_POINTS, patches=1)
        glance = Glance.at(self.towers.dino, Scene.of(shape, patches, aside))
        logits = self.knowledge.up(Glance(*(each.to(self.device) for each in glance)))[0].cpu().numpy()
        logits += [HABIT_ODDS * (axis == shape.up) + COMMON_ODDS * (axis in ("y", "z")) for axis in AXES]
        return AXES[logits.argmax()]

    @torch.no_grad()
    def look(self, shape: Shape, patches: Patches, aside: Lifted | None) -> Impression:
        scene, shells = Scene.of(shape, patches, aside), Shells.of(shape) if shape.kind == "mesh" else None
        pictures, points = scene.pictures(standard_cameras(), PICTURE_SIZE), Marks.of(shape, shells, patches)
        seen = np.stack([each.seen for each in pictures])
        cells = Cells.of(points, point_areas(shape, patches), scene.normals, seen)
        look = Look.at(self.towers, patches.xyz, pictures)
        sight = look.sight(cells)
        grouping = self.knowledge.head.group(sight)
        alike = [sight.looks - sight.areas @ sight.looks, grouping.together.sigmoid()]
        features = torch.cat([torch.nn.functional.normalize(each, dim=1) for each in alike], dim=1)
        expected = self.knowledge.expect(self.knowledge.kind_logits(look.summary))
        return Impression(cells, grouping, expected, Borders(points, shells), features.cpu().numpy())

    def _read_new(self, text: str) -> tuple[Tensor, Tensor]:
        return self.towers.siglip.read([text])[0], self.towers.minilm.read([text])[0]
