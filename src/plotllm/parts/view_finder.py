"""The finder that looks at rendered views. It takes any word."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from plotllm.data.part_layout import PartLayout
from plotllm.errors import PromptError
from plotllm.files import Shape
from plotllm.geometry.patches import Patches
from plotllm.geometry.surface import FILE_DIRECTIONS, Surface
from plotllm.parts.eyes import Impression
from plotllm.parts.facing import BACK_PARTS, FRONT_PARTS, facing
from plotllm.parts.finder import INSIDE, Finder, Found, Reading
from plotllm.parts.meanings import PRESENT, Meanings
from plotllm.parts.named_parts import NamedParts
from plotllm.parts.phrases import LONGEST_PHRASE, Term, take_apart
from plotllm.parts.posts import SEATING, Posts
from plotllm.parts.stretches import ENDS, LANDMARKS, Stretch
from plotllm.parts.touching import parted
from plotllm.parts.vocabulary import INCLUDES, singular

DOUBT = "I am not sure what this object is, so its parts are best guesses."
SURE_KIND = 0.2
LISTED = 0.5  # the chance from which a part is listed without being asked for
PEAK = 0.75  # a part that is there scores at least this somewhere
LEAST_LISTED = 0.002  # of the surface
SAME_PART = 0.6  # the IoU at which two names are taken for one part
UNCLAIMED = 0.3  # how much of a part must lie outside those that the file names, for it to be another
GUESSED = 0.98  # the most that a guess can score, so that a name in the file outbids it
PAIRED = ("leg", "wheel", "wing", "door")  # "front leg" is in the lexicon, but is better found as a leg


class ViewFinder(Finder):
    def __init__(self, seen: Impression, shape: Shape, patches: Patches, slots: np.ndarray, k: int) -> None:
        self.seen, self._surface = seen, Surface.of(patches, FILE_DIRECTIONS)
        self.doubt = DOUBT if max(seen.expected.kinds.values()) < SURE_KIND else ""
        self._meanings = Meanings(seen)
        self._named = NamedParts(seen, shape, patches, self._surface, self._meanings.candidates)
        self._posts = self._find_posts()
        self._inventory = self._take_inventory()
        owners = np.argmax([each.scores for each in self._inventory], axis=0)
        self.layout = PartLayout(self._surface, self.names, owners, slots, k)

    @property
    def names(self) -> list[str]:
        return [each.title for each in self._inventory]

    def inventory(self) -> list[Found]:
        return self._inventory

    @property
    def looks(self) -> np.ndarray:
        return self.seen.features[self.seen.cells.of_point]

    @cached_property
    def oriented(self) -> PartLayout:
        usual = dict.fromkeys([*self.names, *self._meanings.candidates])
        found = [self._found(name) for name in usual if singular(name) in FRONT_PARTS | BACK_PARTS]
        cues = {each.title: each.mask * each.confidence for each in found if each.mask.any()}
        directions = facing(self._surface.xyz, self.seen.areas, cues, self.names)
        return replace(self.layout, surface=replace(self._surface, directions=directions))

    def read(self, texts: Sequence[str]) -> list[Reading]:
        return [self._reading(take_apart(_checked(text))) for text in texts]

    def share(self, names: Sequence[str]) -> list[Found]:
        texts = [take_apart(_checked(name)).whole or name for name in names]
        meant = [self._meanings.name_for(text, given=True) or text for text in texts]
        return self._shared(
            [name if meant.count(name) == 1 else text for name, text in zip(meant, texts, strict=True)]
        )

    def _reading(self, term: Term) -> Reading:
        if end := self._end_of_part(term):
            return end
        if term.wanted and self._is_all_name(term):
            term = term._replace(noun=term.whole, wanted=[])
        if term.noun and term.wanted and not any(each.half for each in term.wanted):
            adjectives = term.whole.removesuffix(term.noun).replace("-", " ").split()
            if named := self._named.find(singular(term.noun), adjectives):  # such as "wheel_frontLeft"
                return Reading(replace(named, title=" ".join([*adjectives, named.title])))
        part = self._meant(term.noun) if term.noun else None
        is_on_part = part and part.mask.any() and self._owner(term.owner)
        return Reading(part, term.wanted, singular(term.noun) != term.noun, term.owner if is_on_part else "")

    def _end_of_part(self, term: Term) -> Reading | None:
        """Read "the tip of the left wing" or "blade tips", but not "the back of the chair"."""
        owner, end = term.owner, singular(term.whole)
        if not owner and not self._meanings.is_name(term.whole):
            owner, _, end = end.rpartition(" ")
        if end not in ENDS or (whole := self._owner(owner)) is None:
            return None
        if named := self._named.find(f"{whole.title} {end}"):
            return Reading(named, take_apart(owner).wanted)
        stretch, part = self._stretch(whole, ENDS[end], f"{end} of the {whole.title}"), take_apart(owner)
        return Reading(stretch, part.wanted, singular(part.noun) != part.noun)

    def _owner(self, text: str) -> Found | None:
        """Return the part that follows "of" or "on". Most often that is the whole object instead."""
        noun = take_apart(text).noun
        if not noun or self._meanings.is_kind(noun):
            return None
        found = self._meant(noun)
        return (
            found if found.mask.any() and (found.lift or found.title in self._meanings.candidates) else None
        )

    def _stretch_named(self, name: str) -> Found | None:
        """Find a knee as a stretch of a leg, unless this kind of object has knees that the head can see."""
        candidates, landmark = self._meanings.candidates, LANDMARKS.get(name)
        if landmark is None or (name in candidates and self._found(name).mask.any()):
            return None
        if landmark.beside and set(candidates).isdisjoint(landmark.beside):
            return None
        whole = next((each for each in self._inventory if singular(each.title) == landmark.within), None)
        return whole and self._stretch(whole, landmark.stretch, name)

    def _stretch(self, whole: Found, stretch: Stretch, title: str) -> Found:
        surface = self.oriented.surface if stretch.along == "forward" else self._surface
        return stretch.of(whole, surface, title)

    def _shared(self, names: Sequence[str]) -> list[Found]:
        chances, claims = self.seen.shares(names), []
        if self._posts is not None:
            chances = np.stack(list(map(self._posts.corrected, names, chances)))
        for name, scores in zip(names, chances, strict=True):
            won = scores >= chances.max(axis=0)
            confidence = float(scores[won].mean()) if won.any() else 0
            claims.append(self._named.find(name) or Found(scores * np.float32(GUESSED), name, confidence))
        return list(map(self._parted, claims))

    def _is_all_name(self, term: Term) -> bool:
        """Whether places or colours belong to the name, as in a chair's "back" or a "top rail"."""
        if " " not in term.whole:
            return term.whole in self.names or (term.whole == "back" and "backrest" in self.names)
        if singular(term.whole) in LANDMARKS:
            return True
        if singular(term.noun) in PAIRED or self._meanings.spelling(term.noun) in self.names:
            return False
        is_description = " " in term.noun and not self._meanings.is_name(term.noun)
        return (
            is_description
            or term.whole in self.seen.eyes.knowledge.rows
            or self._meanings.is_local_name(term.whole)
        )

    def _meant(self, text: str) -> Found:
        if named := self._named.find(singular(text)):
            return self._parted(named)
        if stretch := self._stretch_named(singular(text)):
            return stretch
        if (name := self._meanings.name_for(text)) is None:
            return Found(np.zeros_like(self.seen.areas), "", 0)
        found = self._parted(self._found(name))
        within = [self._found(each) for each in INCLUDES.get(name, ()) if each in self._meanings.candidates]
        there = [each for each in (found, *within) if each.mask.any()]
        if found.lift is not None or not within or not there:
            return found
        return Found(
            np.maximum.reduce([each.scores for each in there]), name, max(each.confidence for each in there)
        )

    def _parted(self, found: Found) -> Found:
        return parted(found, self._surface, self.seen.borders.points, self.seen.areas)

    def _found(self, name: str) -> Found:
        if named := self._named.find(name):
            return named
        (guess,) = self.seen.guess([name])
        if guess.presence < PRESENT:
            return Found(np.zeros_like(self.seen.areas), name, 1 - guess.presence)
        # Asking for a part is evidence that it is there, so a faint one gets the benefit of the doubt.
        logits = guess.logits + max(logit(PEAK) - guess.logits.max(), 0)
        scores = (self.seen.cells.blend @ expit(logits)).astype(np.float32)
        if self._posts is not None:
            scores = self._posts.corrected(name, scores)
        return Found(scores, name, guess.presence * guess.quality)

    def _find_posts(self) -> Posts | None:
        if any(self.seen.expected.parts.get(name, 0) < LISTED for name in SEATING):
            return None
        self.seen.guess(self._meanings.candidates)  # in one pass
        masks = (self.seen.cells.blend @ expit(each.logits) > INSIDE for each in self.seen.guess(SEATING))
        return Posts.of(self._surface.xyz, self.seen.borders.points.groups[:, 0], *masks)

    def _take_inventory(self) -> list[Found]:
        """List the parts that the file names, and then those of its kind that are seen elsewhere on it."""
        named, cells = self._named.all(), self.seen.cells
        masks = {each.title: cells.members @ each.scores > INSIDE for each in named}
        free = ~np.any([np.zeros(len(cells.areas), bool), *masks.values()], axis=0)
        guesses, expected = (
            dict(zip(self._meanings.candidates, self.seen.guess(self._meanings.candidates), strict=True)),
            self.seen.expected.parts,
        )
        usual = set(self.seen.eyes.knowledge.lexicon.kinds[next(iter(self.seen.expected.kinds))])
        for name in sorted(guesses, key=lambda each: -guesses[each].presence * expected[each]):
            mask = guesses[name].logits > 0
            is_free = cells.areas @ (mask & free) > UNCLAIMED * (cells.areas @ mask)
            repeats = any(
                cells.areas @ (mask & other) > SAME_PART * (cells.areas @ (mask | other))
                for rival, other in masks.items()
                if not {name, rival} <= usual  # a teapot's spout may look like its handle, but it has both
            )
            if not masks or (guesses[name].presence >= LISTED and is_free and not repeats):
                masks.setdefault(name, mask)

        claims = self._shared(list(masks))
        shares = np.bincount(
            np.argmax([each.scores for each in claims], axis=0), self.seen.areas, len(claims)
        )
        kept = [
            claims[at]
            for at in np.argsort(-shares)
            if shares[at] >= LEAST_LISTED or (claims[at].lift and shares[at])
        ]
        return kept if len(kept) == len(claims) else self._shared([each.title for each in kept])


def _checked(text: str) -> str:
    if len(text) > LONGEST_PHRASE:
        raise PromptError(f"the phrase is too long: this model reads up to {LONGEST_PHRASE} characters")
    return text
