"""Reading recipes: TOML files that extend one another and can start from one another's result."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plotllm.errors import SettingError
from plotllm.model.config import ModelConfig
from plotllm.records import read_json
from plotllm.settings import merged
from plotllm.training.chat_adapter import TalkRecipe
from plotllm.training.pretraining import EncoderRecipe
from plotllm.training.stage_recipe import StageRecipe
from plotllm.training.views.recipe import ViewsRecipe
from plotllm.training.views.teaching import TeachingRecipe

BUILT_IN = Path(__file__).with_name("recipes")
FROM_RECIPE = "recipe:"
RUN_FILE = "run.json"  # in each run's folder; it serves as a recipe too
MAX_DEPTH = 20
Recipe = EncoderRecipe | StageRecipe | ViewsRecipe | TeachingRecipe | TalkRecipe
KINDS: dict[str, type[Recipe]] = {
    "encoder": EncoderRecipe,
    "views": ViewsRecipe,
    "teaching": TeachingRecipe,
    "talk": TalkRecipe,
}


@dataclass(frozen=True)
class Link:
    name: str
    recipe: Recipe


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def read_chain(reference: str, overrides: Sequence[str] = ()) -> list[Link]:
    """Return a recipe, preceded by those that it starts from.

    An override is `key=value` for the recipe itself, or `name:key=value` for an earlier one.
    """
    path = _locate(reference, Path())
    changes = _parse_overrides(overrides)
    chain: list[Link] = []
    while True:
        name = path.resolve().parent.name if path.name == RUN_FILE else path.stem
        if any(link.name == name for link in chain):
            raise SettingError(
                f"two recipes that lead to {reference} are called {name}, or one starts from itself"
            )
        values = merged(_read(path), changes.pop(name, {}))
        values = values if chain else merged(values, changes.pop("", {}))
        recipe = parse_recipe(values, path)
        chain.insert(0, Link(name, recipe))
        if isinstance(recipe, StageRecipe):
            ModelConfig.check_keys(recipe.model, f"{path}: model")
        start = getattr(recipe, "start", "")
        if not start.startswith(FROM_RECIPE):
            break
        earlier = start.removeprefix(FROM_RECIPE)
        recorded = (
            path.resolve().parents[1] / Path(earlier).stem / RUN_FILE if path.name == RUN_FILE else None
        )
        path = recorded or _locate(earlier, path.parent)
    if changes:
        raise SettingError(f"{', '.join(changes)} is not among the recipes that lead to {reference}")
    return chain


def parse_recipe(values: Mapping[str, Any], source: Path) -> Recipe:
    return KINDS.get(str(values.get("kind")), StageRecipe).parse(values, source)


def recorded_recipe(run: Mapping[str, Any]) -> dict[str, Any]:
    """Return the recipe within a run's record."""
    return {key: value for key, value in run.items() if key not in ("data files", "earlier run")}


def _locate(reference: str, beside: Path, but_not: Path | None = None) -> Path:
    for path in (beside / reference, beside / f"{reference}.toml", BUILT_IN / f"{reference}.toml"):
        if path.is_file() and path != but_not:
            return path
    raise SettingError(f"no recipe {reference!r}: give a TOML file, or one of {', '.join(built_in_names())}")


def _read(path: Path, depth: int = 0) -> dict[str, Any]:
    if path.name == RUN_FILE:
        return recorded_recipe(read_json(path))
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingError(f"cannot read the recipe {path}: {error}") from error
    if (base := values.pop("extends", None)) is None:
        return values
    if depth == MAX_DEPTH:
        raise SettingError(f"{path} extends itself")
    return merged(_read(_locate(str(base), path.parent, but_not=path), depth + 1), values)


def _parse_overrides(overrides: Sequence[str]) -> dict[str, Mapping[str, Any]]:
    changes: dict[str, Mapping[str, Any]] = {}
    for override in overrides:
        target, equals, text = override.partition("=")
        if not equals:
            raise SettingError(f"an override has the form key=value, not {override!r}")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text  # a shell has taken the quotes off a string
        name, _, keys = target.strip().rpartition(":")
        for key in reversed(keys.split(".")):
            value = {key: value}
        changes[name] = merged(changes.get(name, {}), value)
    return changes
