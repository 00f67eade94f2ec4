"""From whole phrases to masks, above either finder: lists, exceptions, relations, places and colours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from plotllm.data.part_layout import PartLayout
from plotllm.geometry.search import PointIndex
from plotllm.geometry.surface import LEVEL, Qualifiers
from plotllm.model.prompting import cited_slots, list_slots, only_slots
from plotllm.parts.finder import INSIDE, Finder, Found, Lifted, Reading
from plotllm.parts.lifting import Lifting
from plotllm.parts.phrases import Both, Everything, Phrase, Plain, Related, Without, parse, plain_texts
from plotllm.parts.shells import numbered

SIDEWAYS = ("front", "back", "left", "right")
DIRECTIONS = {
    "above": "top",
    "below": "bottom",
    "behind": "back",
    "in front of": "front",
    "left of": "left",
    "right of": "right",
}
MOSTLY = 0.6  # the share of a part that must lie above another, say, to be "above" it
SCRAP, FAINT = 0.4, 0.95  # of the size of a part's largest piece, and of the score of its surest
TOUCHING = 0.06  # on an object of radius one


@dataclass(frozen=True, eq=False)
class Selector:
    finder: Finder
    lifting: Lifting

    def find(self, texts: Sequence[str]) -> list[Found]:
        phrases = [parse(text) for text in texts]
        asked = list(dict.fromkeys(each for phrase in phrases for each in plain_texts(phrase)))
        found = {text: self._regions(cited_slots(text)) for text in asked if only_slots(text)}
        rest = [text for text in asked if text not in found]
        found |= dict(zip(rest, map(self._narrowed, self.finder.read(rest)), strict=True))
        return [self._combined(phrase, found) for phrase in phrases]

    def share(self, names: Sequence[str]) -> list[Found]:
        """Give every point and face to exactly one of the names."""
        return shared_out(self.finder.share(names) or self.find(names), self.finder.layout, self.lifting)

    @cached_property
    def inventory(self) -> list[Found]:
        """The parts that the finder sees unasked."""
        if (covering := self.finder.inventory()) is not None:
            return shared_out(covering, self.finder.layout, self.lifting)
        return [] if self.finder.doubt else self.find(self.finder.names)

    def pieces(self, found: Found) -> np.ndarray:
        return pieces_of(found, self.finder.layout)

    def _regions(self, slots: Sequence[int]) -> Found:
        return Found(np.isin(self.finder.layout.slots, slots).astype(np.float32), list_slots(slots))

    def _unclear(self) -> Found:
        return Found(np.zeros(len(self.finder.layout.slots), np.float32), "", 0)

    def _narrowed(self, reading: Reading) -> Found:
        found, wanted = reading.part, [each for each in reading.wanted if each != Qualifiers()]
        layout = (
            self.finder.oriented if any(each.place in SIDEWAYS for each in wanted) else self.finder.layout
        )
        if found is None:
            return _any_part(layout, wanted)
        if not found.title and not found.mask.any():
            return found

        kept, title = found.mask, found.title
        for each in wanted:
            pieces = pieces_of(found, layout, kept)
            # Legs that stretchers join are one piece, yet "the back legs" are only some of it.
            joined = reading.several and each.place in SIDEWAYS and len(np.unique(pieces[kept])) == 1
            kept = layout.surface.narrowed(pieces, replace(each, half=True) if joined else each)
        for each in reversed(wanted):
            title = each.title([title])
        found = replace(self._only(found, kept), title=title)
        return self._related(found, "next to", self.find([reading.owner])) if reading.owner else found

    def _only(self, found: Found, kept: np.ndarray) -> Found:
        """Keep some of a mask's points, with the soft edge around them."""
        if np.array_equal(kept, found.mask):
            return found
        surface = self.finder.layout.surface
        scores = found.scores * kept[surface.neighbours].any(axis=1) * (kept | ~found.mask)
        if (lift := found.lift) is None:
            return replace(found, scores=scores)
        territory = surface.spread(np.where(found.mask, kept, -1), np.arange(len(kept))) > 0
        return replace(found, scores=scores, lift=lambda: self.lifting.within(lift(), territory))

    def _combined(self, phrase: Phrase, found: Mapping[str, Found]) -> Found:
        match phrase:
            case Plain(text):
                return found[text]
            case Everything():
                return Found(np.ones(len(self.finder.layout.slots), np.float32), "everything", specific=False)
            case Both(members):
                return self._union([self._combined(each, found) for each in members])
            case Without(kept, dropped):
                return self._difference(self._combined(kept, found), self._combined(dropped, found))
            case Related(subject, relation, anchor, text):
                members = anchor.members if relation == "between" and isinstance(anchor, Both) else (anchor,)
                anchors = [self._combined(each, found) for each in members]
                # "The strap over your shoulder" has no shoulder to be over.
                if isinstance(subject, Plain) and not all(each.mask.any() for each in anchors):
                    return self._narrowed(self.finder.read([text])[0])
                return self._related(
                    None if subject is None else self._combined(subject, found), relation, anchors
                )
        return self._unclear()

    def _union(self, members: Sequence[Found]) -> Found:
        if not all(each.title for each in members):
            return self._unclear()

        def lift() -> Lifted:
            return Lifted(*map(np.maximum.reduce, zip(*map(self.lifting.of, members), strict=True)))

        there = [each for each in members if each.mask.any()] or members
        title = " and ".join(dict.fromkeys(each.title for each in there))
        scores = np.maximum.reduce([each.scores for each in members])
        return Found(scores, title, min(each.confidence for each in members), lift=lift)

    def _difference(self, kept: Found, dropped: Found) -> Found:
        if not (kept.title and dropped.title):
            return self._unclear()

        def without(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
            outside = np.where(others > INSIDE, 1 - others, np.maximum(1 - others, np.float32(INSIDE + 0.01)))
            return np.minimum(scores, outside)

        return Found(
            without(kept.scores, dropped.scores),
            f"{kept.title} except {dropped.title}",
            min(kept.confidence, dropped.confidence),
            lift=lambda: Lifted(*map(without, self.lifting.of(kept), self.lifting.of(dropped))),
        )

    def _related(self, subject: Found | None, relation: str, anchors: Sequence[Found]) -> Found:
        anchor = self._union(anchors)
        if not anchor.title or (subject and not subject.title):
            return self._unclear()
        where = f"{relation} {anchor.title}"
        if not all(each.mask.any() for each in anchors):
            return Found(np.zeros_like(anchor.scores), f"part {where}", anchor.confidence)
        there = self._zone(relation, anchors) & ~anchor.mask
        least = 0.01 if relation == "next to" else MOSTLY
        if subject is None:
            fitting = [
                each for each in self.inventory if each.mask.any() and there[each.mask].mean() >= least
            ]
            if fitting:
                best = max(fitting, key=lambda each: (each.mask & there).sum())
                confidence = min(best.confidence, anchor.confidence)
                return replace(
                    self._difference(best, anchor), title=f"{best.title} {where}", confidence=confidence
                )
        if subject is None or not subject.specific:
            return Found(there.astype(np.float32), f"everything {where}", anchor.confidence)
        pieces = self.pieces(subject)
        fits = [each for each in np.unique(pieces[subject.mask]) if there[pieces == each].mean() >= least]
        # The relation may only be there to say which word is meant, so it never empties the answer.
        kept = np.isin(pieces, fits) if fits else subject.mask
        return replace(self._only(subject, kept), title=f"{subject.title} {where}" if fits else subject.title)

    def _zone(self, relation: str, anchors: Sequence[Found]) -> np.ndarray:
        """Return the points that lie above the anchor, beside it, and so on."""
        xyz, mask = self.finder.layout.surface.xyz, np.any([each.mask for each in anchors], axis=0)
        if relation == "next to":
            return PointIndex(xyz[mask]).nearest(xyz, 1)[1][:, 0] < TOUCHING**2
        if relation == "between":
            ends = anchors[0].mask, anchors[-1].mask
            if len(anchors) == 1:  # "between the wheels"
                pieces = self.pieces(anchors[0])
                ends = pieces == 0, pieces == pieces.max()
            start, end = (xyz[each].mean(axis=0) for each in ends)
            along = (xyz - start) @ (end - start)
            return (along > 0) & (along < np.square(end - start).sum())
        place = DIRECTIONS[relation]
        along = xyz @ (self.finder.oriented if place in SIDEWAYS else self.finder.layout).surface.direction(
            place
        )
        return along > np.quantile(along[mask], 0.9) - LEVEL / 4


def _any_part(layout: PartLayout, wanted: Sequence[Qualifiers]) -> Found:
    """Select by places and colours alone."""
    first, *rest = wanted or [Qualifiers()]
    kept, title = layout.narrowed(None, first), first.title(None)
    for each in rest:
        kept, title = layout.narrowed(kept, each), each.title([title])
    return Found(kept.astype(np.float32), title, specific=any(each.colour for each in wanted))


def pieces_of(found: Found, layout: PartLayout, within: np.ndarray | None = None) -> np.ndarray:
    """Number the instances of a part, or of those of its points that are `within`; -1 elsewhere."""
    mask = found.mask if within is None else found.mask & within
    if found.pieces is None or not (mask & (found.pieces >= 0)).any():
        return layout.pieces(mask)
    pieces = np.full(len(mask), -1)
    pieces[mask] = numbered(layout.surface.spread(found.pieces, np.flatnonzero(mask)))
    return pieces


def instances_of(found: Found, layout: PartLayout, within: np.ndarray | None = None) -> np.ndarray:
    """As `pieces_of`, but a small piece that the finder is less sure of joins the nearest other."""
    pieces = pieces_of(found, layout, within)
    if pieces.max() < 1:
        return pieces
    rows = np.flatnonzero(pieces >= 0)
    sizes = np.bincount(pieces[rows])
    scores = np.bincount(pieces[rows], found.scores[rows]) / sizes.clip(1)
    is_scrap = (sizes < SCRAP * sizes.max()) & (scores < FAINT * scores.max())
    pieces[rows[is_scrap[pieces[rows]]]] = -1
    pieces[rows] = numbered(layout.surface.spread(pieces, rows))
    return pieces


def shared_out(claims: Sequence[Found], layout: PartLayout, lifting: Lifting) -> list[Found]:
    """Let the highest score win everywhere. What nothing claims goes with the nearest claimed point."""
    scores = np.stack([each.scores for each in claims])
    owners = np.where(scores.max(axis=0) > 0, scores.argmax(axis=0), -1)
    owners = layout.surface.spread(owners, np.arange(len(owners))) if owners.max() >= 0 else owners + 1

    @cache
    def winners() -> list[tuple[np.ndarray, np.ndarray]]:
        """For the anchors and then the cloud: the winning claim, and its score."""
        best = [(each.astype(np.int16), np.zeros(len(each), np.float32)) for each in lifting.labels(owners)]
        for (winner, _), unseen in zip(best, lifting.of(Found(np.ones_like(scores[0]), "")), strict=True):
            winner[unseen == 0] = -1  # clutter, or not finite
        for number, claim in enumerate(claims):
            for (winner, highest), lifted in zip(best, lifting.of(claim), strict=True):
                winner[lifted > highest] = number
                np.maximum(highest, lifted, out=highest)
        return best

    def settled(won: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.where(won, np.maximum(own, INSIDE + 0.01), np.minimum(own, INSIDE - 0.01)).astype(
            np.float32
        )

    def share(number: int) -> Found:
        def lift() -> Lifted:
            pairs = zip(winners(), lifting.of(claims[number]), strict=True)
            return Lifted(*(settled(winner == number, own) for (winner, _), own in pairs))

        return replace(claims[number], scores=settled(owners == number, scores[number]), lift=lift)

    return [share(number) for number in range(len(claims))]
