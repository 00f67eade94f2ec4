"""The weights of the `general` model: the head, the up probe, and the lexicon with its embeddings."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from plotllm.atomic import atomic_path, check_new_folder
from plotllm.errors import ModelError
from plotllm.parts.head import MEANINGS, WORDS, Head, HeadConfig, Names
from plotllm.parts.upright import UpProbe
from plotllm.parts.vocabulary import OPTIONAL, Lexicon, singular
from plotllm.records import read_versioned, write_json
from plotllm.settings import Settings

GENERAL = Path(__file__).parents[1] / "general"
MANIFEST, WEIGHTS = "finder.json", "finder.safetensors"
FORMAT_VERSION = 2
KIND_PROMPT = "a 3d model of a {}"
KINDS_HEARD = 8  # the likeliest kinds, whose parts are expected
RIVALS = 10
TAUGHT = "*"  # ends the row of a name as a user has taught it
TAUGHT_KIND = 0.25  # how likely the kinds that a name was taught on must be, for that sense to apply


class Manifest(Settings):
    format_version: Literal[1, 2]
    head: HeadConfig
    lexicon: Lexicon
    names: list[str]
    taught: dict[str, list[str]] = {}  # noqa: RUF012


class Words(NamedTuple):
    """Some names, as each text model reads them."""

    texts: Sequence[str]
    words: Tensor
    meanings: Tensor


def knowledge_folder(model: str | os.PathLike[str]) -> Path:
    """A folder named "general" is meant only if it holds a model."""
    folder = Path(model).expanduser()
    holds_one = any((folder / name).is_file() for name in (MANIFEST, "plotllm.json", "config.json"))
    return GENERAL if model == "general" and not holds_one else folder


class Knowledge(nn.Module):
    kind_words: Tensor  # (kinds, WORDS)
    kind_biases: Tensor  # some kinds' names resemble every rendering, and some none
    name_words: Tensor  # (names, WORDS)
    name_meanings: Tensor
    wording_meanings: Tensor  # of the lexicon's `wordings`

    def __init__(
        self,
        config: HeadConfig,
        lexicon: Lexicon,
        names: Sequence[str],
        taught: Mapping[str, list[str]] | None = None,
    ) -> None:
        """`names` have their embeddings kept, which saves running the text models.

        `taught` lists the names that a user has taught on each kind.
        """
        super().__init__()
        self.lexicon, self.names, self.taught = lexicon, list(names), dict(taught or {})
        self.rows = {name: row for row, name in enumerate(names)}
        self.singulars = {singular(name) for name in names if not name.endswith(TAUGHT)}
        self.wording_rows = torch.tensor([self.rows[part] for _, part in lexicon.wordings])
        self.head, self.up = Head(config), UpProbe()
        for name, size in {
            "kind_words": (len(lexicon.kinds), WORDS),
            "kind_biases": (len(lexicon.kinds),),
            "name_words": (len(names), WORDS),
            "name_meanings": (len(names), MEANINGS),
            "wording_meanings": (len(lexicon.wordings), MEANINGS),
        }.items():
            self.register_buffer(name, torch.zeros(size))

    @classmethod
    def load(cls, folder: Path) -> "Knowledge":
        manifest = Manifest.parse(read_versioned(folder / MANIFEST, FORMAT_VERSION), folder / MANIFEST)
        knowledge = cls(manifest.head, manifest.lexicon, manifest.names, manifest.taught)
        try:
            stored = load_file(folder / WEIGHTS)
            if manifest.format_version == 1:  # it takes no second look at the up axis
                stored["up.upright"] = knowledge.up.upright
            knowledge.load_state_dict(stored)
        except (OSError, SafetensorError, RuntimeError) as error:
            raise ModelError(f"{folder / WEIGHTS} is missing, damaged or another model's") from error
        return knowledge.eval().requires_grad_(False)

    def save(self, folder: Path) -> None:
        check_new_folder(folder)
        manifest = {
            "format_version": FORMAT_VERSION,
            "head": self.head.config.model_dump(),
            "lexicon": asdict(self.lexicon),
            "names": self.names,
            "taught": self.taught,
        }
        with atomic_path(folder) as scratch:
            write_json(scratch / MANIFEST, manifest)
            save_file(
                {name: each.cpu().half() for name, each in self.state_dict().items()}, scratch / WEIGHTS
            )

    def known(self, names: Sequence[str]) -> Words:
        rows = [self.rows[name] for name in names]
        return Words(names, self.name_words[rows], self.name_meanings[rows])

    def likeness(self, meaning: Tensor) -> Tensor:
        """Return how like each name a text is, or like the closest of that part's other wordings."""
        by_name, by_wording = self.name_meanings @ meaning, self.wording_meanings @ meaning
        return by_name.scatter_reduce(0, self.wording_rows.to(meaning.device), by_wording, "amax")

    def kind_logits(self, summaries: Tensor) -> Tensor:
        return summaries @ self.kind_words.T * 100 + self.kind_biases

    def expect(self, kind_logits: Tensor) -> "Expectation":
        chances, rows = kind_logits.softmax(dim=0).topk(KINDS_HEARD)
        kinds = list(self.lexicon.kinds)
        return Expectation(
            self, {kinds[row]: chance for row, chance in zip(rows.tolist(), chances.tolist(), strict=True)}
        )


@dataclass(frozen=True, eq=False)
class Expectation:
    """Which parts an object should have, given what it seems to be."""

    knowledge: Knowledge
    kinds: dict[str, float]  # the chance of each, likeliest first

    @cached_property
    def parts(self) -> dict[str, float]:
        """The chance of each part, likeliest first."""
        chances: dict[str, float] = defaultdict(float)
        for chance, parts in self._listed:
            for part in parts:
                chances[part.removesuffix(OPTIONAL)] += chance / 2 if part.endswith(OPTIONAL) else chance
        return dict(sorted(chances.items(), key=lambda pair: -pair[1]))

    @property
    def rivals(self) -> list[str]:
        return list(self.parts)[:RIVALS]

    @cached_property
    def taught(self) -> set[str]:
        """The names that mean, on this object, what a user has taught."""
        chances: dict[str, float] = defaultdict(float)
        for kind, chance in self.kinds.items():
            for name in self.knowledge.taught.get(kind, ()):
                chances[name] += chance / max(self.kinds.values())
        return {name for name, chance in chances.items() if chance >= TAUGHT_KIND}

    def alone(self, asked: Words) -> Names:
        """Set each name against the expected parts, which follow them, but not against the others asked."""
        rivals = self.knowledge.known(self.rivals)
        texts = [*asked.texts, *rivals.texts]
        both = Words(
            texts, torch.cat([asked.words, rivals.words]), torch.cat([asked.meanings, rivals.meanings])
        )
        forms = [singular(text) for text in texts]
        against = [
            [at >= len(asked.texts) and other != form for at, other in enumerate(forms)] for form in forms
        ]
        return self._names(both, torch.tensor(against), given=False)

    def together(self, asked: Words) -> Names:
        """Set the names against each other, as all the parts that there are."""
        return self._names(asked, ~torch.eye(len(asked.texts), dtype=torch.bool), given=True)

    @cached_property
    def _listed(self) -> list[tuple[float, Sequence[str]]]:
        total = sum(self.kinds.values())
        return [(chance / total, self.knowledge.lexicon.kinds[kind]) for kind, chance in self.kinds.items()]

    def _names(self, asked: Words, rivals: Tensor, given: bool) -> Names:
        lexicon, priors = self.knowledge.lexicon, torch.zeros(len(asked.texts), 5)
        for chance, listed in self._listed:
            parts = [part.removesuffix(OPTIONAL) for part in listed]
            likeness = (asked.meanings @ self.knowledge.known(parts).meanings.T).amax(dim=1).tolist()
            places = {singular(part): place for place, part in enumerate(parts)}
            rows = []
            for text, alike in zip(asked.texts, likeness, strict=True):
                exact = places.get(singular(text))
                near = min((places[each] for each in lexicon.related(text) if each in places), default=None)
                optional = exact is not None and listed[exact].endswith(OPTIONAL)
                place = near if exact is None else exact
                size = 0 if place is None else 1 / (1 + place)
                rows.append(
                    [exact is not None and not optional, optional, place is not None, 2 * alike - 1, 2 * size]
                )
            priors += chance * torch.tensor(rows)
        shared = torch.tensor([max(self.kinds.values()), 2.0 * given]).expand(len(priors), -1)
        device = asked.words.device
        return Names(
            asked.words, asked.meanings, torch.cat([priors, shared], dim=1).to(device), rivals.to(device)
        )
