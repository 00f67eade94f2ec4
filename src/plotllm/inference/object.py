"""An opened 3D object, which answers questions about itself."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress
from numbers import Integral
from typing import Any, overload

import numpy as np

from plotllm.data.layout import PartLayout
from plotllm.engines.decoding import Decoding
from plotllm.engines.respondent import Respondent
from plotllm.errors import PromptError
from plotllm.files import Shape
from plotllm.geometry.cloud import Frame
from plotllm.geometry.patches import Patches
from plotllm.geometry.regions import Regions
from plotllm.geometry.surface import Surface
from plotllm.inference import finding
from plotllm.inference.chat import Chat
from plotllm.inference.grounding import grounded
from plotllm.inference.lifting import Lifting
from plotllm.inference.results import Answer, Selection, Selections, Showable
from plotllm.inference.segmentation import Segmentation
from plotllm.model.text import UNSURE, cited_slots, list_slots
from plotllm.model.tokenizer import part_token


class Object(Showable):
    """Made by `Model.open`. It is encoded once; saving or drawing it shows its regions."""

    def __init__(
        self,
        model_name: str,
        respondent: Respondent,
        shape: Shape,
        up: str,
        patches: Patches | None,
        segmentation: Segmentation | None = None,
    ) -> None:
        self.segmentation = segmentation
        self.model_name, self.respondent, self.shape, self.up = model_name, respondent, shape, up
        self._patches = patches  # None for a pack, whose points are the patches themselves
        self._config = respondent.network.config
        self.k = self._config.k
        self.chooses_slots = segmentation is not None and bool(
            self._config.masks and self._config.masks.chooses_slots
        )

    def __repr__(self) -> str:
        return f"Object({self.shape.name!r}, up={self.up!r}, model={self.model_name!r})"

    @property
    def regions(self) -> Regions:
        """The partition of the patches, in the model's frame."""
        return self.respondent.encoding.regions

    @property
    def unsure(self) -> bool:
        """Whether the object is unlike those that the model learnt from. Not every model can tell."""
        return self.respondent.encoding.unsure

    @cached_property
    def layout(self) -> PartLayout:
        """The model's own points, with their slots and any part names."""
        if self.segmentation is not None:
            return self.segmentation.layout
        surface, labels = Surface(self.lifting.xyz, None, np.zeros((2, 2))), self.regions.labels
        slots = labels if self._patches is None else labels[self._patches.own_patches()]
        return PartLayout(surface, (), np.full(len(slots), -1), slots, self.k)

    @cached_property
    def lifting(self) -> Lifting:
        if self._patches is None:
            return Lifting(self.shape, self.respondent.encoding.centers, Frame(np.zeros(3), np.eye(3), 1))
        return Lifting(self.shape, self._patches.xyz, self._patches.frame)

    @cached_property
    def labels(self) -> np.ndarray:
        """The slot of each input point, mesh face or pack patch; -1 for one that is not finite."""
        return self._lift(self.shape.anchors)

    @cached_property
    def cloud_labels(self) -> np.ndarray:
        """The slot of each point of `shape.cloud`."""
        return self.labels if self.shape.cloud.xyz is self.shape.anchors else self._lift(self.shape.cloud.xyz)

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
        answers = self.respondent.answers([self.respondent.request([each], decoding) for each in questions])
        return [self.read_answer(*pair, max_new_tokens) for pair in zip(questions, answers, strict=True)]

    @overload
    def find(self, text: str) -> Selection: ...  # type: ignore[overload-overlap]
    @overload
    def find(self, text: Sequence[str]) -> Selections: ...
    def find(self, text: str | Sequence[str]) -> Selection | Selections:
        """Select the part that a phrase describes, or one part for each of several phrases."""
        self._need_part_tokens("find parts")
        phrases = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
        if not all(isinstance(phrase, str) and phrase.strip() for phrase in phrases):
            raise PromptError(f"say which part to find, such as 'the backrest', not {text!r}")
        found = finding.find(self, [str(phrase).strip() for phrase in phrases])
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

    def parts(self) -> Selections:
        """Name all the parts. A model not trained to list them describes each region instead."""
        if self.segmentation is not None and self.chooses_slots:
            return Selections(self, [], UNSURE) if self.unsure else self.find(self.segmentation.names)
        if (inventory := self._config.prompts.inventory) is not None:
            return self.ask(inventory).parts
        answers = self.ask_many([self.describing([slot]) for slot in range(self.k)])
        names = [answer.text for answer in answers]
        slots_of = {name: [slot for slot in range(self.k) if names[slot] == name] for name in names}
        return Selections(self, [self.select(slots, name) for name, slots in slots_of.items()])

    def chat(self, history: Sequence[tuple[str, str]] = ()) -> Chat:
        """Start a conversation, or go on with one from its (question, answer) pairs."""
        return Chat(self, history)

    def select(self, slots: Iterable[int], name: str | None = None) -> Selection:
        """Make a selection by hand."""
        given = list(slots) if isinstance(slots, Iterable) else [slots]
        if not all(isinstance(slot, Integral) for slot in given):
            raise PromptError(f"slots must be whole numbers, such as [1, 4], not {slots!r}")
        chosen = sorted({int(slot) for slot in given})
        self.respondent.check_slots(chosen)
        return Selection(name or " ".join(map(part_token, chosen)), chosen, self)

    def refined(self, selections: Sequence[Selection]) -> list[Selection]:
        return finding.refined(self, selections)

    def known_slots(self, slots: Iterable[int]) -> list[int]:
        """Keep the slots that this model can cite."""
        return [slot for slot in slots if slot < self.k and self._config.part_tokens]

    def read_answer(self, question: str, token_ids: list[int], most: int | None = None) -> Answer:
        words = self.respondent.network.text
        text = words.tokenizer.decode(token_ids)
        checked = self.chooses_slots and token_ids[-1] == words.stop_id
        if (
            checked
            and self.segmentation
            and (revised := grounded(self, self.segmentation, question, text)) != text
        ):
            turn = words.dialogue(["?", revised])
            token_ids = list(compress(turn.ids, turn.labelled))[:most]
            text = words.tokenizer.decode(token_ids)
        return Answer(text, self.known_slots(cited_slots(text)), token_ids, question, self)

    def provenance(self) -> dict[str, Any]:
        return {
            "model": self.model_name,
            "file": str(self.shape.path or self.shape.name),
            "up": self.up,
            "unsure": self.unsure,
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

    def _lift(self, xyz: np.ndarray) -> np.ndarray:
        patches = np.arange(len(xyz)) if self._patches is None else self._patches.patch_of(xyz)
        labels = np.append(self.regions.labels, -1).astype(np.int32)[patches]
        labels.flags.writeable = False  # every selection reads it
        return labels

    def _need_part_tokens(self, job: str) -> None:
        if not self._config.part_tokens:
            raise PromptError(
                f"{self.model_name} has no part tokens, so it cannot {job}. It can still answer questions "
                "about the whole object; for parts, use the bundled model or jintangx/3D-PLOT-LLM-7B"
            )
