"""An opened 3D object, which answers questions about itself."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, overload

import numpy as np

from plotllm.data.layout import PartLayout
from plotllm.engines.decoding import Decoding
from plotllm.engines.respondent import Respondent
from plotllm.errors import ModelError, PromptError
from plotllm.files import Shape
from plotllm.geometry.cloud import Frame
from plotllm.geometry.patches import Patches
from plotllm.geometry.regions import Regions
from plotllm.geometry.surface import Surface
from plotllm.inference.chat import Chat
from plotllm.inference.results import Answer, Selection, Selections, Showable
from plotllm.inference.speakers import LanguageModel, Reply, Speaker
from plotllm.model.config import ModelConfig
from plotllm.model.text import (
    ABSENT,
    NOT_UNDERSTOOD,
    check_slots,
    check_unicode,
    cited_slots,
    list_slots,
    only_slots,
)
from plotllm.model.tokenizer import part_token
from plotllm.parts.clutter import Clutter
from plotllm.parts.finder import Found, Lifted
from plotllm.parts.lifting import Borders, Lifting
from plotllm.parts.selecting import Selector, shared_out

AGREEMENT = 0.5  # the share of a mask that must lie in the language model's slots
MOST_NAMES = 100  # that an object is shared out among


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


class Object(Showable):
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
        self.model_name, self.shape, self.k = model_name, placed.shape, config.k
        self.up, self.up_origin = placed.up, placed.up_origin
        self.regions = regions  # the partition of the patches, in the model's frame
        self.set_aside = {} if placed.clutter is None else placed.clutter.counts
        self.doubt = "" if selector is None else selector.finder.doubt
        self.lifting = placed.lifting() if selector is None else selector.lifting
        self.speaker, self.selector, self._leader = speaker, selector, selector if finder_leads else None
        self._config, self._patches = config, placed.patches

    def __repr__(self) -> str:
        return f"Object({self.shape.name!r}, up={self.up!r}, model={self.model_name!r})"

    @property
    def respondent(self) -> Respondent:
        if not isinstance(self.speaker, LanguageModel):
            raise ModelError(f"{self.model_name} has no language model")
        return self.speaker.respondent

    @property
    def unsure(self) -> bool:
        """Whether the model doubts what the object is. Not every model can tell."""
        return bool(self.doubt)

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
    def labels(self) -> np.ndarray:
        """The slot of each input point, mesh face or pack patch; -1 for one not finite or set aside."""
        return self._lift(self.shape.anchors, self.lifting.aside and self.lifting.aside.anchors)

    @cached_property
    def cloud_labels(self) -> np.ndarray:
        """The slot of each point of `shape.cloud`."""
        if self.shape.cloud.xyz is self.shape.anchors:
            return self.labels
        return self._lift(self.shape.cloud.xyz, self.lifting.aside and self.lifting.aside.cloud)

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
        return list(map(self._answer, questions, self.speaker.replies(questions, decoding)))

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
            return Selections(self, parts, "" if parts else self.doubt)
        if (inventory := self._config.prompts.inventory) is not None:
            return self.ask(inventory).parts
        answers = self.ask_many([self.describing([slot]) for slot in range(self.k)])
        said = [answer.text for answer in answers]
        slots_of = {name: [slot for slot in range(self.k) if said[slot] == name] for name in said}
        return Selections(self, [self.select(slots, name) for name, slots in slots_of.items()])

    def chat(self, history: Sequence[tuple[str, str]] = ()) -> Chat:
        """Start a conversation, or go on with one from its (question, answer) pairs."""
        return Chat(self.speaker.conversation(), self._answer, history)

    def select(self, slots: Iterable[int], name: str | None = None) -> Selection:
        """Make a selection by hand."""
        given = list(slots) if isinstance(slots, Iterable) else [slots]
        if not all(isinstance(slot, Integral) for slot in given):
            raise PromptError(f"slots must be whole numbers, such as [1, 4], not {slots!r}")
        chosen = sorted({int(slot) for slot in given})
        check_slots(chosen, self.k)
        return Selection(name or " ".join(map(part_token, chosen)), chosen, self)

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

    def known_slots(self, slots: Iterable[int]) -> list[int]:
        """Keep the slots that this model can cite."""
        return [slot for slot in slots if slot < self.k and self._config.part_tokens]

    def provenance(self) -> dict[str, Any]:
        return {
            "model": self.model_name,
            "file": str(self.shape.path or self.shape.name),
            "up": self.up,
            "unsure": self.unsure,
            "set_aside": self.set_aside,
        }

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

    def _showing(self) -> tuple["Object", Sequence[Selection], str]:
        return self, [self.select([slot], f"part_{slot}") for slot in range(self.k)], self.shape.name

    def _answer(self, question: str, reply: Reply) -> Answer:
        return Answer(reply.text, self.known_slots(cited_slots(reply.text)), reply.token_ids, question, self)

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
        return Selections(self, list(map(self._selection, names, shares)))

    def _lift(self, xyz: np.ndarray, aside: np.ndarray | None) -> np.ndarray:
        patches = np.arange(len(xyz)) if self._patches is None else self._patches.patch_of(xyz)
        labels = np.append(self.regions.labels, -1).astype(np.int32)[patches]
        if aside is not None:
            labels[aside] = -1
        labels.flags.writeable = False  # every selection reads it
        return labels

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
