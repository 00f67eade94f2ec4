"""An index, open for questions."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from PIL import Image

from plotllm.errors import DataError, PromptError, SettingError
from plotllm.files import Shape, read_shape
from plotllm.files.source import is_unchanged
from plotllm.library.entries import Entry, Facts
from plotllm.library.origins import check_model, folders_of, identify, load_model
from plotllm.library.store import PAGE, Store, opened

if TYPE_CHECKING:
    from plotllm.inference.model import GeneralModel, Model

MOST_PARTS = 16  # in one search


@dataclass(frozen=True)
class Asset:
    """An indexed file."""

    file: Path
    name: str  # its path within the library's folder
    kind: str
    caption: str
    parts: list[str]  # largest first
    size: list[float]  # along the file's x, y and z, in its units
    faces: int
    points: int
    up: str

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"file": str(self.file)}


@dataclass(frozen=True)
class Hit(Asset):
    score: float  # from 0 to 1
    matched: dict[str, float] = field(default_factory=dict)  # the chance of each part that was asked for


class Library:
    """An index that `plotllm index` wrote, or is writing. Several threads may search it at once.

    `model` is the one that made the index. Name it if its folder has moved since, or pass it if it is
    loaded already.
    """

    def __init__(
        self,
        index: str | os.PathLike[str],
        model: "str | os.PathLike[str] | Model | None" = None,
        device: str | None = None,
    ) -> None:
        self.index, self._device = Path(index).expanduser().absolute(), device
        with opened(self.index) as store:
            settings, some = store.settings(), store.page("", 20)
        self.model_name, self._loaded = settings["model"], None
        if model is not None and not isinstance(model, str | os.PathLike):
            model, self._loaded = model.name, model
        # A later version of its own model can still search it.
        if model is not None and (named := identify(model))["model"] != self.model_name:
            check_model(self.index, settings, named)
            self.model_name = named["model"]
        folders = folders_of(self.index, settings)
        holding = (each for each in folders if any(os.path.lexists(each / name) for name, _ in some))
        self.folder = next(holding, folders[-1])

    def __repr__(self) -> str:
        return f"Library({str(self.index)!r})"

    def __len__(self) -> int:
        with opened(self.index) as store:
            return store.count()

    def __iter__(self) -> Iterator[Asset]:
        """Yield every asset, in order of name."""
        after = ""
        while assets := self.assets(after, PAGE):
            yield from assets
            after = assets[-1].name

    def __getitem__(self, name: str) -> Asset:
        """Return the asset with this path within the library's folder."""
        with opened(self.index) as store, store.reading():
            asset = self._number(store, name)
            return self._asset(name, store.facts([asset])[asset])

    @cached_property
    def model(self) -> "GeneralModel":
        if self._loaded is not None:
            return cast("GeneralModel", self._loaded)  # `identify` has refused any other
        return load_model(identify(self.model_name)["model"], self._device)

    def assets(self, after: str = "", count: int = 100) -> list[Asset]:
        """Return the assets whose names come next after one."""
        with opened(self.index) as store, store.reading():
            return self._assets(store, store.page(after, count))

    def name_of(self, file: str | os.PathLike[str]) -> str | None:
        """Return the name under which a file is indexed, if it is."""
        path = Path(file).expanduser()
        with opened(self.index) as store:
            for place in (path.absolute(), Path(os.path.realpath(path.parent), path.name)):
                name = place.relative_to(self.folder).as_posix() if place.is_relative_to(self.folder) else ""
                if store.file(name):
                    return name
        return None

    def search(
        self,
        text: str | None = None,
        *,
        has: Sequence[str] | str = (),
        without: Sequence[str] | str = (),
        like: str | os.PathLike[str] | Shape | None = None,
        part: str | None = None,
        top: int = 10,
    ) -> list[Hit]:
        """Return the assets that best fit all that is given, best first.

        `text` describes the whole. `has` and `without` name parts. `like` is a 3D file to resemble, which
        `read_shape` may have read already. With `part`, only its part of that name is to be resembled.
        """
        has, without = ([each] if isinstance(each, str) else list(each or ()) for each in (has, without))
        text = text if text and text.strip() else None
        if part is not None and like is None:
            raise SettingError(
                "part needs like, the file whose part is meant; to find any such part, use has"
            )
        if not (text or has or without or like is not None):
            raise SettingError("say what to search for: a text, has, without or like")
        if top < 1:
            raise SettingError(f"top must be at least 1, not {top}")
        if len(has) + len(without) > MOST_PARTS:
            raise PromptError(f"a search takes up to {MOST_PARTS} parts")
        from plotllm.library.ranking import Query

        query = Query.read(self.model.eyes, text, has, without)
        if like is not None:
            example = like if isinstance(like, Shape) else Path(like)
            query = query.like(self.model.eyes, partial(self._example, example), part, example.name)
        with opened(self.index) as store, store.reading():
            ranked = query.rank(store, top)
            files = sorted(store.names(ranked), key=lambda each: (-ranked[each[1]].score, each[0]))[:top]
            return [
                Hit(**vars(asset), **ranked[number]._asdict())
                for asset, (_, number) in zip(self._assets(store, files), files, strict=True)
            ]

    def picture(self, name: str, lit: Sequence[str] = ()) -> Image.Image:
        """Return an asset's thumbnail, with some parts lit in the colours of `plotllm find`."""
        with opened(self.index) as store, store.reading():
            entry = store.entry(self._number(store, name))
        if not lit:
            return entry.thumbnails.draw()
        from plotllm.library.wishes import Wanted

        return entry.thumbnails.draw([Wanted.read(self.model.eyes, text).cells(entry) for text in lit])

    def duplicates(self) -> list[list[Asset]]:
        """Return the groups of files that hold one object, in any format, pose, scale or colours."""
        from plotllm.library.forms import alike_groups

        with opened(self.index) as store:
            groups = []
            for numbers in alike_groups(store):
                with store.reading():
                    groups.append(self._assets(store, sorted(store.names(numbers))))
        return sorted((each for each in groups if len(each) > 1), key=lambda each: (-len(each), each[0].name))

    def _number(self, store: Store, name: str) -> int:
        with suppress(UnicodeError):
            if known := store.file(name):
                return known[1]
        raise DataError(f"{name[:200]!a} is not in the index")

    def _asset(self, name: str, facts: Facts) -> Asset:
        return Asset(self.folder / name, name, *facts)

    def _assets(self, store: Store, files: Sequence[tuple[str, int]]) -> list[Asset]:
        facts = store.facts({number for _, number in files})
        return [self._asset(name, facts[number]) for name, number in files]

    def _example(self, example: Path | Shape, parts: Sequence[str]) -> Entry:
        """Use what the index has of the file, if that is enough."""
        from plotllm.library.surveying import survey
        from plotllm.parts.vocabulary import singular

        file = example.path if isinstance(example, Shape) else example
        name = (file and self.name_of(file)) or ""
        with opened(self.index) as store, store.reading():
            if (known := store.file(name)) and is_unchanged(self.folder / name, known[0]):
                entry = store.entry(known[1])
                if all(singular(each) in entry.sightings for each in parts):
                    return entry
        return survey(self.model, example if isinstance(example, Shape) else read_shape(example), parts)
