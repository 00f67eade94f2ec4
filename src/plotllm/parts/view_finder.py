"""The finder that looks at rendered views. It takes any word."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, softmax

from plotllm.data.layout import PartLayout
from plotllm.errors import PromptError
from plotllm.files import Shape
from plotllm.geometry.patches import Patches
from plotllm.geometry.search import PointIndex
from plotllm.geometry.surface import FILE_DIRECTIONS, Surface
from plotllm.parts import file_names
from plotllm.parts.eyes import Eyes, Impression
from plotllm.parts.facing import BACK_PARTS, FRONT_PARTS, facing
from plotllm.parts.finder import INSIDE, Finder, Found, Lifted, Reading
from plotllm.parts.meanings import Sense, senses
from plotllm.parts.phrases import LONGEST_PHRASE, take_apart
from plotllm.parts.vocabulary import singular

PRESENT = 0.35  # the chance from which a part that is asked for counts as there
LISTED = 0.5  # and one that is not asked for
SURE_KIND = 0.2
DOUBT = "I am not sure what this object is, so its parts are best guesses."
CANDIDATES, LEAST_EXPECTED = 16, 0.06  # of the parts that its kind might have
LEAST_LISTED = 0.002  # of the surface
SAME_PART = 0.6  # the IoU at which two names are taken for one part
PEAK = 0.75  # a part that is there scores at least this somewhere
WHOLE = 0.97  # a name on this much of the surface is the object's own
BELIEVED = 0.62  # how well a name in the file must agree with what is seen; see `_agreement`
MOST_CHECKED = 16  # of a file's names
NAMES_AT_ONCE = 32


class Guess(NamedTuple):
    """What the head says of one name."""

    logits: np.ndarray  # (C,)
    presence: float
    quality: float


class ViewFinder(Finder):
    def __init__(
        self, eyes: Eyes, impression: Impression, shape: Shape, patches: Patches, slots: np.ndarray, k: int
    ) -> None:
        self.eyes, self.impression, self.expected = eyes, impression, impression.expected
        self.doubt = DOUBT if max(self.expected.kinds.values()) < SURE_KIND else ""
        self._shape, self._frame, self._slots, self._k = shape, patches.frame, slots, k
        self._surface, self._cells = Surface.of(patches, FILE_DIRECTIONS), impression.cells
        self._anchors = shape.cloud_rows()[patches.source_rows]  # under each of the model's points
        self._areas = self._cells.areas @ self._cells.members
        self._guesses: dict[str, Guess] = {}
        self._namings = file_names.Naming.all_of(shape, eyes.knowledge.lexicon, eyes.knowledge.singulars)
        self._inventory = self._take_inventory()
        owners = np.argmax([each.scores for each in self._inventory], axis=0)
        self.layout = PartLayout(self._surface, self.names, owners, slots, k)

    @property
    def names(self) -> list[str]:
        return [each.title for each in self._inventory]

    def inventory(self) -> list[Found]:
        return self._inventory

    @cached_property
    def oriented(self) -> PartLayout:
        cues = [name for name in self.expected.parts if singular(name) in FRONT_PARTS | BACK_PARTS]
        found = [self._found(name) for name in cues[:MOST_CHECKED]]
        weights = {
            each.title: each.scores * each.confidence * self._areas for each in found if each.mask.any()
        }
        surface = replace(
            self._surface, directions=facing(self._surface.xyz, self._areas, weights, self.names)
        )
        return replace(self.layout, surface=surface)

    def read(self, texts: Sequence[str]) -> list[Reading]:
        readings = []
        for text in texts:
            if len(text) > LONGEST_PHRASE:
                raise PromptError(
                    f"the phrase is too long: this model reads up to {LONGEST_PHRASE} characters"
                )
            term = take_apart(text)
            if self._is_name(term.whole):  # "the back" of a chair, or "the upper" of a shoe
                term = term._replace(noun=term.whole, wanted=[])
            part = self._meant(term.noun) if term.noun else None
            readings.append(Reading(part, term.wanted, singular(term.noun) != term.noun))
        return readings

    @torch.no_grad()
    def share(self, names: Sequence[str]) -> list[Found]:
        names = [self._name_for(name) for name in names]
        verdict = self.eyes.knowledge.head(
            self.impression.grouping, self.expected.together(self.eyes.words(names, self.expected.taught))
        )
        chances = softmax(verdict.logits[-1].cpu().numpy(), axis=0) @ self._cells.blend.T
        claims = []
        for name, scores in zip(names, chances, strict=True):
            won = scores >= chances.max(axis=0)
            # A name in the file outbids any guess.
            seen = Found(scores * np.float32(0.98), name, float(scores[won].mean()) if won.any() else 0)
            claims.append(self._named(name, otherwise=seen))
        return claims

    def _is_name(self, text: str) -> bool:
        """Whether a phrase that starts with a place or a colour is the name of a part of this object."""
        same = {singular(text), *(self.eyes.knowledge.lexicon.same_as(text) if text == "back" else ())}
        return (
            " " not in text
            and any(singular(name) in same for name in self.names)
            or (
                text in self.eyes.knowledge.rows
                and " " in text
                and not text.endswith(("leg", "wheel", "wing", "door"))
            )
        )

    def _name_for(self, text: str) -> str:
        """Return the name to show the head for one of several that are given."""
        term = take_apart(text)
        options = senses(self.eyes, self.expected, term.whole or text)
        return options[0].name if options else text

    def _meant(self, noun: str) -> Found:
        """Of the names that a text may stand for, take the one that best fits both it and the object."""
        options = senses(self.eyes, self.expected, noun)
        if (named := self._named(noun if len(options) != 1 else options[0].name)) is not None:
            return named
        if not options:
            return Found(np.zeros(len(self._areas), np.float32), "", 0)
        guesses = self._guess([each.name for each in options])

        def fit(pair: tuple[Sense, Guess]) -> float:
            return pair[0].chance * (pair[1].presence + 0.02) * pair[1].quality

        best, _ = max(zip(options, guesses, strict=True), key=fit)
        found = self._found(best.name)
        if not found.mask.any() and not best.is_word:
            return replace(found, title="", confidence=0)
        return found

    def _found(self, name: str) -> Found:
        (guess,) = self._guess([name])
        if guess.presence < PRESENT:
            return self._named(name, Found(np.zeros(len(self._areas), np.float32), name, 1 - guess.presence))
        # Asking for a part is evidence that it is there, so a faint one gets the benefit of the doubt.
        logits = guess.logits + max(np.log(PEAK / (1 - PEAK)) - guess.logits.max(), 0)
        scores = (self._cells.blend @ expit(logits)).astype(np.float32)
        return self._named(name, Found(scores, name, guess.presence * guess.quality))

    @torch.no_grad()
    def _guess(self, names: Sequence[str]) -> list[Guess]:
        """Ask the head for each name alone. Those that the lexicon expects are remembered."""
        guesses = dict(self._guesses)
        new = [name for name in dict.fromkeys(names) if name not in guesses]
        for start in range(0, len(new), NAMES_AT_ONCE):
            some = new[start : start + NAMES_AT_ONCE]
            verdict = self.eyes.knowledge.head(
                self.impression.grouping, self.expected.alone(self.eyes.words(some, self.expected.taught))
            )
            columns = (
                verdict.logits[-1].cpu().numpy(),
                verdict.presence.sigmoid().tolist(),
                verdict.quality.sigmoid().tolist(),
            )
            guesses |= zip(some, map(Guess, *columns), strict=False)
        self._guesses = dict(list(guesses.items())[-200:])  # replaced whole, as threads share it
        return [guesses[name] for name in names]

    def _take_inventory(self) -> list[Found]:
        chances = {name: chance for name, chance in self.expected.parts.items() if chance >= LEAST_EXPECTED}
        expected = list(chances or self.expected.parts)[:CANDIDATES]
        guesses = dict(zip(expected, self._guess(expected), strict=True))
        named = {name: found for name in self._names_in_file if (found := self._named(name)) is not None}
        names, masks = list(named), [self._cells.members @ each.scores > INSIDE for each in named.values()]
        taken, areas = np.any([np.zeros(len(self._cells.areas), bool), *masks], axis=0), self._cells.areas
        for name in sorted(expected, key=lambda each: -guesses[each].presence * self.expected.parts[each]):
            mask = guesses[name].logits > 0
            repeats = any(
                areas[mask & other].sum() > SAME_PART * areas[mask | other].sum() for other in masks
            )
            is_new = (
                not repeats and name not in names and areas[mask & ~taken].sum() > 0.3 * areas[mask].sum()
            )
            if not names or (guesses[name].presence >= LISTED and is_new):
                names.append(name)
                masks.append(mask)
        claims = self.share(names)
        shares = np.bincount(np.argmax([each.scores for each in claims], axis=0), self._areas, len(claims))
        order = [at for at in np.argsort(-shares) if shares[at] >= LEAST_LISTED or names[at] in named]
        return (
            [claims[at] for at in order]
            if len(order) == len(names)
            else self.share([names[at] for at in order])
        )

    @cached_property
    def _names_in_file(self) -> list[str]:
        """The part names in the file, from the first way of naming that has several; the largest first."""
        for naming in sorted(self._namings, key=lambda each: len(set(each.parts) - {None}) < 2):
            return self._largest_parts(naming)
        return []

    def _largest_parts(self, naming: file_names.Naming) -> list[str]:
        areas = np.bincount(naming.of_anchor[self._anchors] + 1, self._areas, len(naming.parts) + 1)[1:]
        sizes: dict[str, float] = {}
        for part, area in zip(naming.parts, areas, strict=True):
            if part is not None:
                sizes[part] = sizes.get(part, 0) + area
        return sorted((part for part in sizes if sizes[part] < WHOLE), key=lambda part: -sizes[part])[
            :MOST_CHECKED
        ]

    def _named(self, name: str, otherwise: Found | None = None) -> Found | None:
        """Return the part that the file calls `name`, unless that goes against what is seen."""
        lexicon = self.eyes.knowledge.lexicon
        for sought in ({name}, lexicon.same_as(name)):
            for number, naming in enumerate(self._namings):
                match = naming.match(sought)
                if (
                    not match.direct.any()
                    or self._areas @ naming.anchors(match.direct)[self._anchors] > WHOLE
                ):
                    continue
                agreement = self._agreement(name, naming.anchors(match.direct))
                others = self._credit[number] if name in sought else agreement - 0.25
                if (belief := (agreement + others) / 2) > BELIEVED:
                    return self._as_named(name, naming, match, belief)
        return otherwise

    @cached_property
    def _credit(self) -> list[float]:
        """How far each way of naming agrees with what is seen. One true name vouches for the others."""
        credit = []
        for naming in self._namings:
            parts = self._largest_parts(naming)
            self._guess(parts)
            owned = [naming.anchors(np.array([each == part for each in naming.parts])) for part in parts]
            credit.append(float(np.mean([BELIEVED, *map(self._agreement, parts, owned)])))
        return credit

    def _agreement(self, name: str, anchors: np.ndarray) -> float:
        """Return the chance that a spot on these anchors looks more like `name` than a spot elsewhere."""
        (guess,) = self._guess([name])
        inside = self._cells.members @ self._points_on(anchors) * self._cells.areas
        order = np.argsort(guess.logits)
        inside, outside = inside[order], (self._cells.areas - inside)[order]
        return float(inside @ (np.cumsum(outside) - outside / 2) / max(inside.sum() * outside.sum(), 1e-12))

    def _points_on(self, anchors: np.ndarray) -> np.ndarray:
        """A part too small to have a point of its own borrows the nearest."""
        points = anchors[self._anchors]
        if not points.any():
            some = np.nan_to_num(self._frame.apply(self._shape.anchors[anchors][:64]))
            points[PointIndex(self._surface.xyz).nearest(some, 1)[0]] = True
        return points

    def _as_named(
        self, name: str, naming: file_names.Naming, match: file_names.Match, belief: float
    ) -> Found:
        groups, (guess,) = naming.of_anchor[self._anchors] + 1, self._guess([name])
        sizes = np.bincount(groups, self._areas, len(match.direct) + 1)
        looks = np.bincount(groups, self._areas * expit(guess.logits)[self._cells.of_point], len(sizes))
        anchors = naming.anchors(match.direct | (match.akin & (looks > INSIDE * sizes)[1:]))
        if (
            shells := self.impression.borders.shells
        ) is not None:  # one wheel may be named, and its copies not
            unnamed = ~naming.anchors(np.array([part is not None for part in naming.parts]))
            faces = slice(len(shells.copies))
            like = np.isin(shells.copies, shells.copies[anchors[faces]]) & ~np.isin(
                shells.shell, shells.shell[anchors[faces]]
            )
            anchors[faces] |= like & unnamed[faces] & naming.anchors((looks > INSIDE * sizes)[1:])[faces]
        points = self._points_on(anchors)
        nodes = self._namings[0].of_anchor[self._anchors] + 1
        units = nodes * (len(points) + 1) + self._surface.pieces(points, nodes)
        pieces = np.full(len(points), -1)
        pieces[points] = file_names.instances(self._surface.xyz[points], units[points])

        def lift() -> Lifted:
            return Lifted(anchors.astype(np.float32), anchors[self._shape.cloud_rows()].astype(np.float32))

        return Found(
            points.astype(np.float32), name, max(belief, guess.presence * guess.quality), True, lift, pieces
        )
