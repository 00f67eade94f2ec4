"""A stage's data, checked in full before training starts."""

from collections.abc import Callable, Sequence
from pathlib import Path

from plotllm.data.annotations import Row, read_rows, some_of
from plotllm.data.corpus import AnnotatedCorpus, Corpus, Example
from plotllm.data.feature_store import FeatureStore
from plotllm.data.features import EncodedShapes, Features, open_features, pair
from plotllm.data.label_folders import Splits, label_files
from plotllm.data.prepare import prepare
from plotllm.errors import DataError
from plotllm.model.network import Network
from plotllm.progress import note
from plotllm.ranks import Ranks
from plotllm.records import digest
from plotllm.training.stage_recipe import DataSettings, StageRecipe
from plotllm.training.synthetic.generated_corpus import GeneratedCorpus, KeptViews, benchmark_examples

VALIDATION_QUESTIONS = 16  # to an example


def input_files(settings: DataSettings, folder: Path) -> list[Path]:
    """Return the files that say what is trained on, after checking that everything named exists."""
    names = [*settings.annotations, *settings.validation, *settings.features]
    names += [settings.generated.parts] if settings.generated else []
    if missing := [str(folder / name) for name in names if not (folder / name).exists()]:
        raise DataError(f"the recipe's data is missing (--data names its folder): {some_of(missing)}")
    if settings.generated:
        return label_files(folder / settings.generated.parts)
    return [folder / name for name in settings.annotations]


def load_data(
    recipe: StageRecipe,
    network: Network,
    folder: Path,
    labelled: Callable[[], Splits],
    cache: Path,
    ranks: Ranks,
    kept: KeptViews | None,
) -> tuple[Corpus, list[Example]]:
    """Return the training corpus and the validation examples. Shapes are encoded into `cache`."""
    settings, questions = recipe.data, recipe.questions_per_object
    if generated := settings.generated:
        (train, val, _), kept = labelled(), kept or KeptViews()
        if kept.validation is None:
            is_validated = not (generated.captions_only or recipe.only_masks)
            kept.validation = benchmark_examples(network, val) if is_validated else []
        shapes = generated.with_built(train, recipe.seed)
        return GeneratedCorpus(network, shapes, generated, questions, recipe.seed, kept), kept.validation

    training = _read(settings.annotations, settings, network, folder, ranks)
    rows = training + _read(settings.validation, settings, network, folder, ranks)
    sources = [open_features(folder / name, network.featuriser) for name in settings.features]
    paired = _prepared(
        rows, pair(rows, sources, network.config.k, settings.skip_missing), network, cache, ranks
    )
    if ranks.leads and (skipped := paired.count(None)):
        note(f"skip_missing leaves out {skipped} of {len(rows)} rows, whose objects have no features")
    both = list(zip(rows, paired, strict=True))
    train_rows, held_out = (
        [(row, source) for row, source in part if source is not None]
        for part in (both[: len(training)], both[len(training) :])
    )
    if not train_rows:
        raise DataError("no rows are left to train on")
    separator = network.config.prompts.slot_separator
    validation = AnnotatedCorpus(held_out, VALIDATION_QUESTIONS, separator)
    corpus = AnnotatedCorpus(train_rows, questions, separator, recipe.seed, settings.shuffle_slots)
    return corpus, [validation.example(0, number) for number in range(validation.sequences)]


def _read(
    names: Sequence[str], settings: DataSettings, network: Network, folder: Path, ranks: Ranks
) -> list[Row]:
    rows = [row for name in names for row in read_rows(folder / name)]
    typed = [row for row in rows if settings.types is None or row.kind in settings.types]
    excluded = set(settings.exclude)
    kept = [row for row in typed if row.object_id not in excluded]
    if not network.config.part_tokens and (citing := [row.place for row in kept if row.cites_slots]):
        raise DataError(
            f"the model has no part tokens, but {len(citing)} rows cite slots: {some_of(citing, 3)}"
        )
    cut = _too_long(kept, network)
    if ranks.leads and names:
        reasons = {
            "of other types": len(rows) - len(typed),
            "excluded": len(typed) - len(kept),
            "cut at the context": cut,
        }
        details = "".join(f", {count} {reason}" for reason, count in reasons.items() if count)
        note(f"{', '.join(names)}: using {len(kept)} of {len(rows)} rows{details}")
    return kept


def _too_long(rows: Sequence[Row], network: Network) -> int:
    """Count the rows that will be cut, and refuse any that would lose all of their answer."""
    room = network.context - len(network.text.prefix(network.config.encoder.patches))
    suspects = (row for row in rows if sum(len(turn.encode()) + 32 for turn in row.turns) > room)
    cut = [(row, each) for row in suspects if len((each := network.text.dialogue(row.turns)).ids) > room]
    if empty := [row.place for row, each in cut if not any(each.labelled[:room])]:
        raise DataError(
            f"{len(empty)} questions alone fill the {room} tokens after the object: {some_of(empty)}"
        )
    return len(cut)


def _prepared(
    rows: Sequence[Row], paired: list[Features | None], network: Network, cache: Path, ranks: Ranks
) -> list[Features | None]:
    """Replace shapes by a store of their features, which later runs with this encoder reuse."""
    stores: dict[Features | None, Features] = {}
    for source in dict.fromkeys(paired):
        if isinstance(source, EncodedShapes):
            signature = network.featuriser.signature
            folder = cache / f"{source.path.stem}-{digest([signature, str(source.path.resolve())])}"
            ids = {row.object_id for row, its in zip(rows, paired, strict=True) if its is source}
            if failures := prepare(source.shapes, network.featuriser, folder, ranks, ids=ids).failures:
                reasons = some_of(list(failures.values()))
                raise DataError(f"{len(failures)} shapes cannot be read; mend or exclude them: {reasons}")
            stores[source] = FeatureStore(folder, signature)
    return [stores.get(source, source) for source in paired]
