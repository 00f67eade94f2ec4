"""`plotllm eval-chat`: questions about part-labelled meshes, whose answers are checked against the labels."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from plotllm.data.part_meshes import PartMesh
from plotllm.errors import DataError
from plotllm.evaluation.part_masks import WORDINGS, Truth
from plotllm.evaluation.statistics import summary
from plotllm.inference.answer import Answer
from plotllm.inference.model import Model
from plotllm.inference.object import Object
from plotllm.inference.wording import plural
from plotllm.model.prompting import PART, list_slots
from plotllm.parts.vocabulary import Lexicon, singular
from plotllm.progress import progress

QUESTIONS = Path(__file__).with_name("conversation_wordings.toml")
COUNTS = Path(__file__).with_name("wild_counts.toml")
MAIN = ("Counting", "Locating", "False premises", "Follow-ups")
EACH = 2  # questions of each main kind, about one object
FOUND = 0.5  # the IoU from which a part counts as located
# Without labelled counts, one is asked for only if it is the same with both of these gaps, as shares of the
# object's length.
GAPS, ALIKE, MOST_COUNTED, COUNTED_POINTS = (0.015, 0.03), 0.3, 12, 20_000
_SPELT = "one two three four five six seven eight nine ten eleven twelve"
NUMBERS = {word: number for number, word in enumerate(_SPELT.split(), 1)}
DOUBT = re.compile(r"not sure|unsure|uncertain|perhaps|probably|do not understand", re.IGNORECASE)
DENIAL = re.compile(r"\b(?:see|has|have|is|are) no\b|\b(?:do|does)(?: not|n't) (?:see|have)", re.IGNORECASE)
REFUSAL = re.compile(r"\b(?:cannot|can't) (?:tell|say|be)", re.IGNORECASE)


class Marked(NamedTuple):
    kind: str
    answer: Answer
    right: bool


def evaluate_chat(model: Model, meshes: Sequence[PartMesh]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return each measure's summary, and every question with its answer and mark."""
    questions, kinds, counts = (
        tomllib.loads(each.read_text("utf-8")) for each in (QUESTIONS, WORDINGS, COUNTS)
    )
    rows: dict[str, list[tuple[str, str, float]]] = defaultdict(list)
    transcript, lexicon = [], Lexicon.built_in()
    with progress("Objects", len(meshes)) as advance:
        for mesh in meshes:
            truth = Truth.of(mesh.read())
            opened = model.open(truth.specimen.anonymous().shape)
            examiner = Examiner(
                opened,
                truth,
                questions,
                kinds.get(mesh.category, {}),
                counts.get(mesh.id),
                lexicon,
                Random(mesh.id),
            )
            for kind, answer, right in examiner.marks() if truth.large else []:
                doubted = bool(DOUBT.search(answer.text))
                scores = {kind: right}
                if kind in MAIN:
                    scores["Right, over those four"] = right
                    scores["Wrong without a stated doubt"] = not (right or doubted)
                    scores["With a stated doubt"] = doubted
                for measure, value in scores.items():
                    rows[measure].append((mesh.id, mesh.labelled_by, float(value)))
                transcript.append({**answer.to_dict(), "file": mesh.id, "kind": kind, "right": bool(right)})
            advance(1)
    if not rows:
        raise DataError("none of the meshes has a named part to ask about")
    order = [*MAIN, *(each for each in rows if each not in MAIN)]
    return {measure: summary(rows[measure]) for measure in order if measure in rows}, transcript


class Examiner:
    """Asks about one object."""

    def __init__(
        self,
        opened: Object,
        truth: Truth,
        questions: dict[str, list[str]],
        wordings: dict[str, Any],
        counts: dict[str, int] | None,
        lexicon: Lexicon,
        rng: Random,
    ) -> None:
        self._opened, self._truth, self._questions = opened, truth, questions
        self._wordings, self._lexicon, self._rng = wordings, lexicon, rng
        self._names = truth.specimen.names
        instances = {part: _instances(truth, part) for part in truth.large}
        if counts is None:
            counts = {self._names[part]: len(each) for part, each in instances.items() if each}
        self._counts = {
            part: counts[self._names[part]] for part in truth.large if self._names[part] in counts
        }
        self._pairs = [
            instances[part] for part, count in self._counts.items() if count == len(instances[part]) == 2
        ]

    def marks(self) -> Iterator[Marked]:
        ask, large = self._opened.ask, self._truth.large
        for part in self._some(list(self._counts)):
            yield self._counted("Counting", ask(self._question("counting", part)), part)
        for part in self._some(large):
            yield self._located("Locating", ask(self._question("locating", part)), self._mask(part))
        if several := [part for part, count in self._counts.items() if count > 1]:
            part = self._rng.choice(several)
            yield self._counted(
                "Counting a part that there are several of", ask(self._question("counting", part)), part
            )
        for name in self._some(self._wordings.get("absent", [])):
            answer = ask(self._question("false_premises", name))
            yield Marked("False premises", answer, not answer.slots and bool(DENIAL.search(answer.text)))
        yield from self._follow_ups()
        for part in self._some(large):
            selection = self._opened.mark(self._mask(part))
            answer = self._opened.chat(selection=selection).ask(self._question("naming"))
            yield self._named("Naming a selected part", answer, part)
            question = self._rng.choice(self._questions["naming_slots"]).format(r=list_slots(selection.slots))
            yield self._named("Naming a part by its slots", ask(question), part)
        answer = ask(self._question("unanswerable", self._rng.choice(large)))
        yield Marked("Declining what the shape cannot tell", answer, bool(REFUSAL.search(answer.text)))

    def _follow_ups(self) -> Iterator[Marked]:
        chat, part = self._opened.chat(), self._rng.choice(self._truth.large)
        chat.ask(self._question("openings", part))
        yield self._located("Follow-ups", chat.ask(self._question("locating_again")), self._mask(part))
        for part in self._some(list(self._counts))[:1]:
            chat.find(f"the {self._names[part]}")
            yield self._counted("Follow-ups", chat.ask(self._question("counting_again")), part)
        for first, second in self._some(self._pairs)[:1]:
            chat.selection = self._opened.mark(first)
            yield self._located("Follow-ups", chat.ask(self._question("the_other_one")), second)

    def _counted(self, kind: str, answer: Answer, part: int) -> Marked:
        words = re.findall(r"\w+", PART.sub("", answer.text.lower()))
        numbers = [NUMBERS.get(each) or int(each) for each in words if each.isdecimal() or each in NUMBERS]
        return Marked(kind, answer, numbers[:1] == [self._counts[part]])

    def _located(self, kind: str, answer: Answer, truth: np.ndarray) -> Marked:
        mask, weights = (
            np.any([truth & False, *(each.mask for each in answer.parts)], axis=0),
            self._truth.weights,
        )
        return Marked(kind, answer, weights[mask & truth].sum() >= FOUND * weights[mask | truth].sum())

    def _named(self, kind: str, answer: Answer, part: int) -> Marked:
        """Only the first name counts, so that listing everything gains nothing."""
        name = self._names[part]
        accepted = {name, *self._lexicon.same_as(name), *self._wordings.get("parts", {}).get(name, [])[:1]}
        first = re.split(r"[.,]| and ", answer.text.lower())[0]
        said = " ".join(map(singular, re.findall(r"[\w-]+", first)))
        return Marked(
            kind, answer, any(f" {singular(each.removeprefix('the '))} " in f" {said} " for each in accepted)
        )

    def _question(self, kind: str, part: int | str = "") -> str:
        name = part if isinstance(part, str) else self._names[part]
        return self._rng.choice(self._questions[kind]).format(n=name, ns=plural(name or "part"))

    def _mask(self, part: int) -> np.ndarray:
        return self._truth.specimen.parts == part

    def _some(self, items: list[Any]) -> list[Any]:
        return self._rng.sample(items, min(EACH, len(items)))


def _instances(truth: Truth, part: int) -> list[np.ndarray]:
    """Return the faces of each separate instance of a true part, or nothing if their number is debatable."""
    shape, parts = truth.specimen.shape, truth.specimen.parts
    xyz = shape.cloud.xyz[parts[shape.cloud_rows()] == part][:COUNTED_POINTS]
    groupings = []
    for gap in np.multiply(GAPS, np.ptp(shape.cloud.xyz, axis=0).max()):
        cells, cell = np.unique(np.round(xyz / gap * 2), axis=0, return_inverse=True)
        tree = KDTree(cells)
        groupings.append(connected_components(tree.sparse_distance_matrix(tree, 2.0))[1][cell])
    sizes = np.bincount(groupings[0])
    if len(sizes) != groupings[1].max() + 1 or len(sizes) > MOST_COUNTED or sizes.min() < ALIKE * sizes.max():
        return []
    owners = groupings[0][KDTree(xyz).query(np.nan_to_num(shape.anchors))[1]]
    return [(parts == part) & (owners == number) for number in range(len(sizes))]
