"""The point segmenter as a finder. It knows the names that it was trained on, under any wording."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from plotllm.data.part_layout import PartLayout
from plotllm.engines.decoding import BATCH_ANSWERS
from plotllm.engines.respondent import Respondent
from plotllm.geometry.colours import COLOURS
from plotllm.geometry.patches import Patches
from plotllm.geometry.surface import PLACES, Qualifiers, Surface
from plotllm.model.featuriser import Encoding
from plotllm.model.mask_head import ProbeBatch, Probes, Readings, Segmenter
from plotllm.model.prompting import UNSURE
from plotllm.parts.finder import Finder, Found, Reading
from plotllm.parts.phrases import PLACE_WORDS, is_noun, take_apart
from plotllm.parts.vocabulary import common_part_names, singular

LEAST_POINTS = 0.001  # share of the points that a part must win to be listed
LEAST_MEANT = 0.25  # how sure the reader must be that a phrase means one of the object's parts
RIVAL = 0.3  # the same as a share of its best reading, which may be a part that the object lacks
LEAST_SCORE = 0.4  # what a part that is asked for must reach somewhere
SURE_SHARE, SURE_WEIGHT = (
    0.7,
    0.5,
)  # a name is meant if it is near the best of the object's, or likely outright
UNKNOWN_ABSENT = 0.5  # the confidence that a part is absent, if it is none of those that were trained
CHUNK = 1024  # points at a time, which stay in the CPU's cache

SIDE = re.compile(r"(?:its )?(left|right)(?: side)?")
_ENDS = "front|back|top|bottom|rear|hind|upper|lower"
CORNER = re.compile(
    rf"\b(?:(?:{_ENDS})[ -](?:left|right)|(?:left|right)[ -](?:front|back|rear|hind))\b", re.I
)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Each point's chance of being each part."""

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


class PointFinder(Finder):
    def __init__(self, segmentation: Segmentation, respondent: Respondent) -> None:
        self._chances, self._numbers = segmentation.chances, segmentation.numbers
        self.layout, self._respondent = segmentation.layout, respondent
        self.doubt = UNSURE if respondent.encoding.unsure else ""

    @property
    def names(self) -> list[str]:
        sizes = np.bincount(self.layout.parts, minlength=len(self._numbers))
        least = max(LEAST_POINTS * len(self._chances), 3)
        return sorted(name for name, size in zip(self.layout.names, sizes, strict=True) if size >= least)

    @torch.no_grad()
    def read(self, texts: Sequence[str]) -> list[Reading]:
        """One pass of the language model reads many phrases, each as a branch behind the object's prefix."""
        network = self._respondent.network
        assert network.masks is not None
        found = {text: plain for text in texts if (plain := self._plainly(text))}
        rest = [text for text in texts if text not in found]
        for start in range(0, len(rest), BATCH_ANSWERS):
            some = rest[start : start + BATCH_ANSWERS]
            questions = [network.config.prompts.find.replace("{text}", text) for text in some]
            readings = network.masks.read(*self._respondent.hidden_states(questions))
            found |= {text: self._select(text, readings, row) for row, text in enumerate(some)}
        return [found[text] for text in texts]

    def _plainly(self, phrase: str) -> Reading | None:
        """Select by one of the object's own part names, or by a bare place. These need no reading."""
        phrase = phrase.lower().removeprefix("the ").removesuffix(".")
        if phrase in self.names:
            scores = self._scores(np.array(self.layout.names) == phrase)
            return Reading(Found(scores, phrase, _sureness(scores)))
        if side := SIDE.fullmatch(phrase):
            return Reading(None, [Qualifiers(side[1], half=True)])
        return None

    def _select(self, phrase: str, readings: Readings, row: int) -> Reading:
        anything, half = (readings.flags[row] > 0).tolist()
        place, colour = int(readings.places[row].argmax()), int(readings.colours[row].argmax())
        wanted = [Qualifiers((None, *PLACES)[place], half, (None, *COLOURS)[colour])]
        if anything:
            return Reading(None, wanted)
        if corner := CORNER.search(phrase):  # the reader gives only one place
            first, second = (PLACE_WORDS[word] for word in corner[0].lower().replace("-", " ").split())
            wanted = [Qualifiers(first), replace(wanted[0], place=second)]
        weights = readings.names[row].sigmoid().cpu().numpy()
        scores = self._meant(weights)
        mask = scores > 0.5
        names = [name for name in self.names if mask[self.layout.named([name])].mean() > 0.5]
        if not names and (mask.any() or weights.max() >= LEAST_MEANT):
            masks = self._respondent.network.config.masks
            assert masks is not None
            names = [masks.names[weights.argmax()]]
        if not names and is_noun(noun := singular(take_apart(phrase).noun)) and noun in common_part_names():
            return Reading(Found(scores, noun, UNKNOWN_ABSENT))
        sure = weights[self._numbers].max() * _sureness(scores) if mask.any() else weights.max()
        return Reading(Found(scores, " and ".join(names), float(sure) if names else 0), wanted)

    def _meant(self, all_weights: np.ndarray) -> np.ndarray:
        weights = all_weights[self._numbers]
        best = weights[np.isin(self.layout.names, self.names)].max(initial=0)
        has_one = best > max(LEAST_MEANT, RIVAL * all_weights.max())
        scores = self._scores(weights >= (min(SURE_SHARE * best, SURE_WEIGHT) if has_one else SURE_WEIGHT))
        peak = np.sort(scores)[-min(len(scores), max(round(LEAST_POINTS * len(scores)), 3))]
        if peak < LEAST_SCORE:
            return np.zeros_like(scores)
        # Asking for a part is evidence that it is there, so a faint one gets the benefit of the doubt.
        boost = max((1 - peak) / peak * 1.5, 1)
        return scores * boost / (1 + scores * (boost - 1))

    def _scores(self, meant: np.ndarray) -> np.ndarray:
        """Weigh the names that are meant against the likeliest other."""
        inside = self._chances[:, meant].sum(axis=1)
        return inside / (inside + self._chances[:, ~meant].max(axis=1, initial=1e-6))


def _sureness(scores: np.ndarray) -> float:
    return float(scores[scores > 0.5].mean()) if scores.max() > 0.5 else 0.0
