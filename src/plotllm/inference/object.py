"""An opened 3D object, which answers questions about itself."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from plotllm.engines.decoding import Decoding
from plotllm.engines.respondent import Respondent
from plotllm.errors import ModelError, PromptError
from plotllm.geometry.partition import Regions
from plotllm.inference.answer import Answer
from plotllm.inference.chat import Chat
from plotllm.inference.editor import Editor
from plotllm.inference.placement import Divided, Placement
from plotllm.inference.results import Selection, Selections, Showable
from plotllm.inference.speakers import LanguageModel, Reply, Speaker, Turn
from plotllm.inference.tools import Findable, Tools
from plotllm.model.config import ModelConfig
from plotllm.model.prompting import (
    ABSENT,
    CITATION,
    NOT_UNDERSTOOD,
    check_slots,
    check_unicode,
    cited_slots,
    list_slots,
    only_slots,
)
from plotllm.model.tokenizer import part_token
from plotllm.parts.finder import INSIDE, Found
from plotllm.parts.selecting import Selector, shared_out

AGREEMENT = 0.5  # the share of a mask that must lie in the language model's slots
MOST_NAMES = 100  # that an object is shared out among


class Object(Findable, Showable):
    """Made by `Model.open`. It is encoded once; saving or drawing it shows its regions."""

    def __init__(
        self,
        model_name: str,
        config: ModelConfig,
        placed: Placement,
        regions: Regions,
        speaker: Speaker,
        selector: Selector | None = None,
        finder_leads: bool = False,
    ) -> None:
        """Where the finder leads, slots follow from its masks. Otherwise it refines the speaker's slots."""
        super().__init__(model_name, placed, regions, selector)
        self.speaker, self._leader, self._config = speaker, selector if finder_leads else None, config

    def __repr__(self) -> str:
        return f"Object({self.shape.name!r}, up={self.up!r}, model={self.model_name!r})"

    @property
    def respondent(self) -> Respondent:
        if not isinstance(self.speaker, LanguageModel):
            raise ModelError(f"{self.model_name} has no language model that reads points")
        return self.speaker.respondent

    @property
    def tools(self) -> Tools:
        """What a chat takes its facts from, for a program or another assistant to call."""
        return Tools(self)

    def ask(
        self, question: str, max_new_tokens: int = 128, temperature: float = 0, seed: int = 0, **sampling: Any
    ) -> Answer:
        """Send `question` as written. Above temperature 0, `top_k` (50) and `top_p` (0.95) apply too."""
        return self.ask_many([question], max_new_tokens, temperature, seed, **sampling)[0]

    def ask_many(
        self,
        questions: Iterable[str],
        max_new_tokens: int = 128,
        temperature: float = 0,
        seed: int = 0,
        **sampling: Any,
    ) -> list[Answer]:
        """Decode the answers together. Each is what `ask` would give."""
        if isinstance(questions, str):
            raise PromptError("ask_many takes a list of questions; for one, use ask")
        decoding, questions = Decoding(max_new_tokens, temperature, seed, **sampling), list(questions)
        replies = self.speaker.replies([Turn(self, question, decoding) for question in questions])
        return list(map(self._answer, questions, replies))

    @overload
    def find(self, text: str) -> Selection: ...  # type: ignore[overload-overlap]
    @overload
    def find(self, text: Sequence[str]) -> Selections: ...
    def find(self, text: str | Sequence[str]) -> Selection | Selections:
        """Select the part that a phrase describes, or one part for each of several phrases."""
        phrases = _phrases(text)
        if self._leader is not None:
            found = list(map(self._selection, phrases, self._leader.find(phrases)))
        else:
            self._need_part_tokens("find parts")
            answers = self.ask_many(self._config.prompts.find.replace("{text}", phrase) for phrase in phrases)
            found = self.refined(
                [
                    Selection(name, each.slots, self, each.text)
                    for name, each in zip(phrases, answers, strict=True)
                ]
            )
        return found[0] if isinstance(text, str) else Selections(self, found)

    def describe(self, slots: Iterable[int] | Selection | None = None, **options: Any) -> str:
        """Describe some slots or, without any, the whole object. Options are those of `ask`."""
        return self.ask(self.describing(slots), **options).text

    def describing(self, slots: Iterable[int] | Selection | None = None) -> str:
        """Return the question that `describe` sends."""
        if slots is None:
            return self._config.prompts.caption
        self._need_part_tokens("describe parts")
        chosen = slots.slots if isinstance(slots, Selection) else self.select(slots).slots
        if not chosen:
            raise PromptError("there are no slots to describe; for the whole object, give none at all")
        return self._config.prompts.describe.replace("{parts}", list_slots(chosen))

    def parts(self, names: Iterable[str] | None = None) -> Selections:
        """Share the whole object out among `names` or, without any, split and name everything.

        A model not trained to list parts describes each region instead.
        """
        if names is not None:
            return self._shared_out(list(dict.fromkeys(_phrases(names))))
        if self._leader is not None:
            parts = [self._selection(each.title, each) for each in self._leader.inventory]
            return Selections.cut_together(self, parts, "" if parts else self.doubt)
        if (inventory := self._config.prompts.inventory) is not None:
            return self.ask(inventory).parts
        answers = self.ask_many([self.describing([slot]) for slot in range(self.k)])
        said = [answer.text for answer in answers]
        slots_of = {name: [slot for slot in range(self.k) if said[slot] == name] for name in said}
        return Selections(self, [self.select(slots, name) for name, slots in slots_of.items()])

    def chat(self, history: Sequence[tuple[str, str]] = (), selection: Selection | None = None) -> Chat:
        """Start a conversation, or go on with one from its (question, answer) pairs."""
        return Chat(self, self.speaker.conversation(), self._answer, history, selection)

    def select(self, slots: Iterable[int], name: str | None = None) -> Selection:
        """Make a selection by hand."""
        given = list(slots) if isinstance(slots, Iterable) else [slots]
        if not all(isinstance(slot, Integral) for slot in given):
            raise PromptError(f"slots must be whole numbers, such as [1, 4], not {slots!r}")
        chosen = sorted({int(slot) for slot in given})
        check_slots(chosen, self.k)
        return Selection(name or " ".join(map(part_token, chosen)), chosen, self)

    def mark(self, mask: ArrayLike, name: str = "selection") -> Selection:
        """Make a selection by hand, from a bool or a score from 0 to 1 for each of `labels`."""
        given = np.asarray(mask)
        if given.shape != self.labels.shape or given.dtype.kind not in "biuf":
            raise PromptError(
                f"a mask needs one bool or score for each of the object's {len(self.labels):,} labels, "
                f"not {given.dtype} of shape {given.shape}"
            )
        scores = np.nan_to_num(given.astype(np.float32)).clip(0, 1)
        found, touched = self.found_at(scores, name), self.labels[(scores > INSIDE) & (self.labels >= 0)]
        # A few small faces may hold none of the model's points.
        return Selection(
            name, self.layout.slots_of(found.mask) or np.unique(touched).tolist(), self, "", found
        )

    def piece_at(self, position: ArrayLike, name: str = "piece") -> Selection:
        """Select the smallest natural piece at a position in the file's coordinates, as a click does."""
        return Selection.of_spots(self, self.pieces.under(self.pieces.spot_at(position)), name)

    def edit(self) -> Editor:
        """Start a list of parts to correct by hand. It holds those that plotllm saved in this file."""
        return Editor(self, [self.mark(mask, name) for name, mask in self.shape.saved_parts().items()])

    def refined(self, selections: Sequence[Selection]) -> list[Selection]:
        """Give named slots a finer mask. A large language model knows more words, so it may overrule that."""
        if self.selector is None:
            return list(selections)
        listed = {each.title: each for each in self._leader.inventory} if self._leader else {}
        finer, results = self.selector.find([each.name for each in selections]), []
        for each, found in zip(selections, finer, strict=True):
            if (part := listed.get(each.name)) is not None and self.layout.slots_of(part.mask) == each.slots:
                found = part
            within = np.isin(self.layout.slots[found.mask], each.slots)
            agrees = within.size and (self._leader or within.mean() >= AGREEMENT)
            results.append(replace(each, found=found) if agrees else each)
        return results

    def _known_slots(self, slots: Iterable[int]) -> list[int]:
        """Keep the slots that this model can cite."""
        return [slot for slot in slots if slot < self.k and self._config.part_tokens]

    def cited(self, text: str) -> list[Selection]:
        """Return each run of part tokens, under the name before it if it reads "name: <part_k>"."""
        runs = [
            (found["name"], self._known_slots(cited_slots(found["run"]))) for found in CITATION.finditer(text)
        ]
        named = iter(self.refined([self.select(slots, name) for name, slots in runs if name and slots]))
        return [next(named) if name else self.select(slots) for name, slots in runs if slots]

    def to_dict(self) -> dict[str, Any]:
        counts = np.bincount(self.labels + 1, minlength=self.k + 1)[1:].tolist()
        regions = [
            {
                "slot": slot,
                "count": count,
                "neighbours": np.flatnonzero(self.regions.adjacency[slot]).tolist(),
            }
            for slot, count in enumerate(counts)
        ]
        return {
            **self.provenance(),
            "unit": "faces" if self.shape.kind == "mesh" else "points",
            "regions": regions,
        }

    def _showing(self) -> tuple[Divided, Sequence[Selection], str]:
        return self, [self.select([slot], f"part_{slot}") for slot in range(self.k)], self.shape.name

    def _answer(self, question: str, reply: Reply) -> Answer:
        text = reply.correction or reply.text
        return Answer(
            text, self._known_slots(cited_slots(text)), reply.token_ids, question, self, reply, self.cited
        )

    def _selection(self, name: str, found: Found) -> Selection:
        cited = cited_slots(name) if only_slots(name) else []
        check_slots(cited_slots(name), self.k)
        slots = cited or self.layout.slots_of(found.mask)
        text = self._config.prompts.slot_separator.join(map(part_token, slots))
        text = text or (ABSENT if found.title else NOT_UNDERSTOOD)
        return Selection(name, slots, self, f"{text} {self.doubt}".strip(), None if cited else found)

    def _shared_out(self, names: list[str]) -> Selections:
        if not 0 < len(names) <= MOST_NAMES:
            raise PromptError(
                f"give from 1 to {MOST_NAMES} names to share the object out among, not {len(names)}"
            )
        if self._leader is not None:
            shares = self._leader.share(names)
        else:
            claims = [
                each.found or Found(np.isin(self.layout.slots, each.slots).astype(np.float32), each.name)
                for each in self.find(names)
            ]
            shares = shared_out(claims, self.layout, self.lifting)
        return Selections.cut_together(self, list(map(self._selection, names, shares)))

    def _need_part_tokens(self, job: str) -> None:
        if not self._config.part_tokens:
            raise PromptError(
                f"{self.model_name} has no part tokens, so it cannot {job}. It can still answer questions "
                "about the whole object; for parts, use the bundled model or jintangx/3D-PLOT-LLM-7B"
            )


def _phrases(text: str | Iterable[str]) -> list[str]:
    phrases = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
    if not all(isinstance(phrase, str) and phrase.strip() for phrase in phrases):
        raise PromptError(f"say which part to find, such as 'the backrest', not {text!r}")
    for phrase in phrases:
        check_unicode(str(phrase))
    return [str(phrase).strip() for phrase in phrases]
