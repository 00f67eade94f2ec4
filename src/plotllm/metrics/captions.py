"""The paper's caption metrics together, under the names that its result files use."""

from collections.abc import Callable, Sequence

from plotllm.errors import ModelError, SettingError
from plotllm.metrics import words
from plotllm.metrics.embeddings import Embed, load_sbert, load_simcse, similarities

SBERT = "sentence-transformers/all-mpnet-base-v2"
SIMCSE = "princeton-nlp/sup-simcse-roberta-large"
LEXICAL = {"bleu": words.bleu, "rouge": words.rouge, "meteor": words.meteor}
NAMES = (*LEXICAL, "sbert", "simcse")
DEFAULT = NAMES[:-1]
EMPTY = "##"  # what the paper scores in place of an empty prediction


class CaptionScorer:
    """Loads what it needs at once, so that something missing shows before any long work."""

    def __init__(
        self,
        metrics: Sequence[str] = DEFAULT,
        device: str = "cpu",
        sbert: str | None = None,
        simcse: str | None = None,
    ) -> None:
        wanted = set(NAMES if "all" in metrics else metrics)
        if not wanted or set(metrics) - {*NAMES, "all"}:
            raise SettingError(f"metrics must be among {', '.join(NAMES)} or all, not {','.join(metrics)!r}")
        self._lexical = [score for name, score in LEXICAL.items() if name in wanted]
        for score in self._lexical:
            score("seat", "leg")
        self.models: dict[str, str] = {}
        self._embedders: dict[str, Embed] = {}
        for name, load, model in (
            ("sbert", load_sbert, sbert or SBERT),
            ("simcse", load_simcse, simcse or SIMCSE),
        ):
            if name in wanted:
                self.models[f"{name}_similarity"] = model
                self._embedders[f"{name}_similarity"] = _loaded(name, load, model, device)

    def __call__(self, predictions: Sequence[str], references: Sequence[str]) -> dict[str, list[float]]:
        """Return each metric's score of each pair."""
        predictions = [text or EMPTY for text in predictions]
        columns: dict[str, list[float]] = {}
        for pair in zip(predictions, references, strict=True):
            for score in self._lexical:
                for name, value in score(*pair).items():
                    columns.setdefault(name, []).append(value)
        for name, embed in self._embedders.items():
            columns[name] = similarities(embed, predictions, references)
        return columns


def _loaded(metric: str, load: Callable[[str, str], Embed], model: str, device: str) -> Embed:
    try:
        return load(model, device)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"cannot load {model} for {metric}: {reason}\nGive a folder with a copy of the model as "
            f"--{metric}-model, or leave {metric} out of --metrics"
        ) from error
