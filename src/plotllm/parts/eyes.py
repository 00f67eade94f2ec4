"""The `general` model as a whole, and what it makes of an object before anything is asked."""

import zlib
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from plotllm.files import Shape
from plotllm.geometry.cloud import AXES
from plotllm.geometry.patches import Patches, make_patches
from plotllm.parts.cells import Cells, Marks, point_areas
from plotllm.parts.finder import Lifted
from plotllm.parts.head import Grouping, Sight
from plotllm.parts.knowledge import TAUGHT, Expectation, Knowledge, Words
from plotllm.parts.lifting import Borders
from plotllm.parts.looking import CAREFUL, Gaze, Look, Towers, affordable
from plotllm.parts.rendering import Scene, standard_cameras
from plotllm.parts.shells import Shells
from plotllm.parts.upright import CLOSE, Glance, second_look, turned_pictures
from plotllm.parts.vocabulary import singular
from plotllm.records import digest

GLANCE_POINTS = 4096
REMEMBERED = 200  # names, for each object
# Log odds in favour of an axis before looking: the format's habit, and the two that nearly all files use.
HABIT_ODDS, COMMON_ODDS = 0.7, 1.0


class Guess(NamedTuple):
    """What the head says of one name."""

    logits: np.ndarray  # (C,)
    presence: float
    quality: float  # the IoU to expect, if the part is there


@dataclass(eq=False)
class Impression:
    """An object, as far as it depends on no question. Several threads may ask it."""

    eyes: "Eyes"
    cells: Cells
    areas: np.ndarray  # (N,) the share of the surface that each point stands for
    grouping: Grouping
    expected: Expectation
    borders: Borders
    features: np.ndarray  # (C, ·) for the partition into regions
    _guesses: dict[str, Guess] = field(default_factory=dict)

    @torch.no_grad()
    def guess(self, names: Sequence[str]) -> list[Guess]:
        """Ask the head for each name alone."""
        guesses = dict(self._guesses)
        if new := [name for name in dict.fromkeys(names) if name not in guesses]:
            # Every pass scores the rivals too, as they are in the lexicon, so they need not be asked for.
            rivals, taught = self.expected.rivals, self.expected.taught
            own = [name for name in new if name not in rivals or singular(name) in taught] or new[:1]
            asked = self.expected.alone(self.eyes.words(own, taught))
            logits, presence, quality = self.eyes.knowledge.head(self.grouping, asked)
            said = map(
                Guess, logits[-1].cpu().numpy(), presence.sigmoid().tolist(), quality.sigmoid().tolist()
            )
            for name, guess in zip([*own, *rivals], said, strict=True):
                if name in new:
                    guesses.setdefault(name, guess)
            self._guesses = dict(list(guesses.items())[-REMEMBERED:])
        return [guesses[name] for name in names]

    @torch.no_grad()
    def shares(self, names: Sequence[str]) -> np.ndarray:
        """Return each point's chance (T, N) of being each of the names, if it is one of them."""
        asked = self.expected.together(self.eyes.words(names, self.expected.taught))
        chances = self.eyes.knowledge.head(self.grouping, asked).logits[-1].softmax(dim=0)
        return chances.cpu().numpy() @ self.cells.blend.T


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
        scene, unturned = Scene.of(shape, patches, aside), np.eye(3)
        pictures = turned_pictures(scene, unturned)
        glance = Glance.at(self.towers.dino, scene, pictures, unturned)
        logits = self.knowledge.up(Glance(*(each.to(self.device) for each in glance)))[0].cpu().numpy()
        logits += [HABIT_ODDS * (axis == shape.up) + COMMON_ODDS * (axis in ("y", "z")) for axis in AXES]
        if len(close := np.flatnonzero(logits > logits.max() - CLOSE)) > 1:
            seen = second_look(self.towers.siglip, [pictures[each] for each in close])
            logits[close] += (seen @ self.knowledge.up.upright).cpu().numpy()
        return AXES[close[logits[close].argmax()]]

    def look(self, shape: Shape, patches: Patches, aside: Lifted | None) -> Impression:
        return self.observe(shape, patches, aside, CAREFUL)[0]

    @torch.no_grad()
    def observe(
        self, shape: Shape, patches: Patches, aside: Lifted | None, gaze: Gaze
    ) -> tuple[Impression, Look, Sight]:
        """Also return what the impression was made from, which is too large for every object to keep."""
        with ThreadPoolExecutor(1) as beside:
            coming = beside.submit(lambda: Shells.of(shape) if shape.kind == "mesh" else None)
            scene = Scene.of(shape, patches, aside)
            pictures = scene.pictures(standard_cameras(gaze.cameras), gaze.picture_size)
        shells = coming.result()
        points = Marks.of(shape, shells, patches)
        seen = np.stack([each.seen for each in pictures])
        areas = point_areas(shape, patches)
        cells = Cells.of(points, areas, scene.normals, seen, gaze.cells)
        look = Look.at(self.towers, patches.xyz, affordable(pictures, gaze), gaze)
        sight = look.sight(cells)
        grouping = self.knowledge.head.group(sight)
        alike = [sight.looks - sight.areas @ sight.looks, grouping.together.sigmoid()]
        features = torch.cat([torch.nn.functional.normalize(each, dim=1) for each in alike], dim=1)
        expected = self.knowledge.expect(self.knowledge.kind_logits(look.summary))
        borders = Borders(points, shells)
        return (
            Impression(self, cells, areas, grouping, expected, borders, features.cpu().numpy()),
            look,
            sight,
        )

    def _read_new(self, text: str) -> tuple[Tensor, Tensor]:
        return self.towers.siglip.read([text])[0], self.towers.minilm.read([text])[0]
