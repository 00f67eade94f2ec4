"""The mask head's view of one object: each point's part, and the points that a phrase means."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from plotllm.data.layout import PartLayout
from plotllm.geometry.colours import COLOURS
from plotllm.geometry.patches import Patches
from plotllm.geometry.probes import Probes
from plotllm.geometry.surface import PLACES, Qualifiers, Surface
from plotllm.model.encoding import Encoding
from plotllm.model.masks import Readings
from plotllm.model.segmenter import ProbeBatch, Segmenter

LEAST_POINTS = 0.001  # share of the points that a part must win to be listed
LEAST_MEANT = 0.25  # how sure the reader must be that a phrase means one of the object's parts
RIVAL = 0.3  # the same as a share of its best reading, which may be a part that the object lacks
LEAST_SCORE = 0.4  # what a part that is asked for must reach somewhere
CHUNK = 1024  # points at a time, which stay in the CPU's cache

SIDE = re.compile(r"(?:its )?(left|right)(?: side)?")
CORNER_WORDS = {"rear": "back", "hind": "back", "upper": "top", "lower": "bottom"}
_ENDS = "|".join(["front", "back", "top", "bottom", *CORNER_WORDS])
CORNER = re.compile(
    rf"\b(?:(?:{_ENDS})[ -](?:left|right)|(?:left|right)[ -](?:front|back|rear|hind))\b", re.I
)


class Found(NamedTuple):
    scores: np.ndarray  # (N,) of the model's points
    title: str
    specific: bool  # by a name or a colour; a bare place may refer to an earlier turn

    @property
    def mask(self) -> np.ndarray:
        return self.scores > 0.5


@dataclass(frozen=True, eq=False)
class Segmentation:
    chances: np.ndarray  # float32 (N, names), only of the names that stand a chance somewhere
    numbers: np.ndarray  # of those names, among all that the head knows
    layout: PartLayout
    familiarity: float  # 0 to 1

    @classmethod
    @torch.no_grad()
    def of(cls, segmenter: Segmenter, patches: Patches, encoding: Encoding) -> "Segmentation":
        device, config = segmenter.names.weight.device, segmenter.config
        features = torch.from_numpy(encoding.features[None]).to(device)
        probes = ProbeBatch.of([Probes.of(patches, np.arange(len(patches.xyz)))]).to(device)
        chunks = zip(*(each.split(CHUNK, dim=1) for each in probes), strict=True)
        named = torch.cat([segmenter(features, ProbeBatch(*chunk))[0] for chunk in chunks])
        chances, kinds = (
            each.softmax(dim=-1).cpu().numpy() for each in (named, segmenter.categories(features[0, 0]))
        )
        facing = segmenter.directions(features)[0].cpu().numpy()

        numbers = np.flatnonzero(chances.max(axis=0) >= min(0.05, chances.max()))
        surface, own = Surface.of(patches, facing), chances[:, numbers]
        smooth = (own + own[surface.neighbours].mean(axis=1)) / 2
        slots = encoding.regions.labels[patches.own_patches()]
        names = [config.names[number] for number in numbers]
        layout = PartLayout(surface, names, smooth.argmax(axis=1), slots, len(encoding.regions.stats))
        return cls(smooth, numbers, layout, float(kinds[:-1].max() * chances.max(axis=1).mean()))

    @property
    def names(self) -> list[str]:
        """The parts that the object has."""
        sizes = np.bincount(self.layout.parts, minlength=len(self.numbers))
        least = max(LEAST_POINTS * len(self.chances), 3)
        return sorted(name for name, size in zip(self.layout.names, sizes, strict=True) if size >= least)

    def plainly(self, phrase: str) -> Found | None:
        """Select by one of the object's own part names, or by a bare place. These need no reading."""
        phrase = phrase.lower().removeprefix("the ").removesuffix(".")
        if phrase in self.names:
            return Found(self._scores(np.array(self.layout.names) == phrase), phrase, True)
        if side := SIDE.fullmatch(phrase):
            return self._any_part(Qualifiers(side[1], half=True))
        return None

    def select(self, phrase: str, readings: Readings, row: int) -> Found:
        """Select what `phrase`, read in `row`, means."""
        anything, half = (readings.flags[row] > 0).tolist()
        place, colour = int(readings.places[row].argmax()), int(readings.colours[row].argmax())
        wanted = Qualifiers((None, *PLACES)[place], half, (None, *COLOURS)[colour])
        if anything:
            return self._any_part(wanted)
        scores = self._meant(readings.names[row].sigmoid().cpu().numpy())
        kept = part = scores > 0.5
        names = [name for name in self.names if part[self.layout.named([name])].mean() > 0.5]
        first = None
        if corner := CORNER.search(phrase):  # the reader gives only one place
            first, second = (
                CORNER_WORDS.get(word, word) for word in corner[0].lower().replace("-", " ").split()
            )
            kept, wanted = self.layout.narrowed(kept, Qualifiers(first)), replace(wanted, place=second)
        kept = self.layout.narrowed(kept, wanted)
        if not np.array_equal(kept, part):
            scores = scores * kept[self.layout.surface.neighbours].any(axis=1) * (kept | ~part)
        return Found(scores, " ".join(filter(None, [first, wanted.title(names or None)])), True)

    def _any_part(self, wanted: Qualifiers) -> Found:
        scores = self.layout.narrowed(None, wanted).astype(np.float32)
        return Found(scores, wanted.title(None), wanted.colour is not None)

    def _meant(self, all_weights: np.ndarray) -> np.ndarray:
        weights = all_weights[self.numbers]
        least = max(LEAST_MEANT, RIVAL * all_weights.max())
        best = weights[np.isin(self.layout.names, self.names)].max(initial=0)
        scores = self._scores(weights >= (min(0.7 * best, 0.5) if best > least else 0.5))
        peak = np.sort(scores)[-min(len(scores), max(round(LEAST_POINTS * len(scores)), 3))]
        if peak < LEAST_SCORE:
            return np.zeros_like(scores)
        # Asking for a part is evidence that it is there, so a faint one gets the benefit of the doubt.
        boost = max((1 - peak) / peak * 1.5, 1)
        return scores * boost / (1 + scores * (boost - 1))

    def _scores(self, meant: np.ndarray) -> np.ndarray:
        """Weigh the names that are meant against the likeliest other."""
        inside = self.chances[:, meant].sum(axis=1)
        return inside / (inside + self.chances[:, ~meant].max(axis=1, initial=1e-6))
