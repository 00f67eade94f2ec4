"""The paper's caption metrics, under the names that its result files use.

Word-F1 runs from 0 to 1. BLEU, ROUGE, METEOR and the cosines of SBERT and SimCSE run to 100.
"""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from plotllm.errors import ModelError, PlotLLMError, SettingError
from plotllm.extras import require

BLEU_WEIGHTS = [(1,), (0.5, 0.5), (0.33, 0.33, 0.33), (0.25,) * 4]  # the paper's 0.33 is not a third
ROUGES = ("rouge-1", "rouge-2", "rouge-l")

Embed = Callable[[Sequence[str]], np.ndarray]

BATCH = 32
SIMCSE_TOKENS = 512

SBERT = "sentence-transformers/all-mpnet-base-v2"
SIMCSE = "princeton-nlp/sup-simcse-roberta-large"
NAMES = ("bleu", "rouge", "meteor", "sbert", "simcse")
DEFAULT = NAMES[:-1]
EMPTY = "##"  # what the paper scores in place of an empty prediction


def word_f1(prediction: str, reference: str) -> float:
    predicted, wanted = Counter(prediction.lower().split()), Counter(reference.lower().split())
    return 2 * (predicted & wanted).total() / max(predicted.total() + wanted.total(), 1)


def same_words(prediction: str, reference: str) -> bool:
    return bool(words := reference.lower().split()) and prediction.lower().split() == words


def named_parts(text: str, names: Iterable[str]) -> set[str]:
    """Return the `names` that a description gives to its subject, in the singular or the plural.

    "The door frame of the oven" names a door frame, not a door, a frame or an oven.
    """
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    found = re.findall(rf"\b(of (?:the |this |an? )?)?({choices})(?:e?s)?\b", text.lower())
    return {name for owner, name in found if not owner}


def bleu(prediction: str, reference: str) -> dict[str, float]:
    library = require("nltk.translate.bleu_score", "eval")
    scores = library.sentence_bleu(
        [reference.split()], prediction.split(), BLEU_WEIGHTS, library.SmoothingFunction().method1
    )
    return {f"bleu-{order}": 100.0 * score for order, score in enumerate(scores, 1)}


def rouge(prediction: str, reference: str) -> dict[str, float]:
    scorer = require("rouge", "eval").Rouge()
    if not (prediction.strip(".") and reference.strip(".")):  # the library raises on a text without sentences
        return dict.fromkeys(ROUGES, 0.0)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + len(prediction) + len(reference))  # it recurses once for each word
    try:
        [scores] = scorer.get_scores(prediction, reference)
    finally:
        sys.setrecursionlimit(limit)
    return {name: 100.0 * scores[name]["f"] for name in ROUGES}


def meteor(prediction: str, reference: str) -> dict[str, float]:
    library = require("nltk.translate.meteor_score", "eval")
    try:
        score = library.meteor_score([reference.split()], prediction.split())
    except LookupError as error:
        raise PlotLLMError(
            "METEOR needs WordNet. In the plotllm folder, run: python scripts/wordnet.py "
            "(or anywhere: python -m nltk.downloader wordnet)"
        ) from error
    return {"meteor": 100.0 * score}


def load_sbert(name: str, device: str) -> Embed:
    library = require("sentence_transformers", "eval")
    model = library.SentenceTransformer(name, device=device, trust_remote_code=False)
    return lambda texts: model.encode(list(texts), batch_size=BATCH, show_progress_bar=False)


def load_simcse(name: str, device: str) -> Embed:
    """SimCSE's embedding is the pooler's output."""
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    model, report = AutoModel.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    if report["missing_keys"] or getattr(model, "pooler", None) is None:
        raise ValueError("it lacks a trained pooler or other weights, so its scores would be random")
    model.to(device, torch.float32)

    @torch.no_grad()
    def pooled(texts: Sequence[str]) -> torch.Tensor:
        tokens = tokenizer(
            list(texts), padding=True, truncation=True, max_length=SIMCSE_TOKENS, return_tensors="pt"
        )
        return model(**tokens.to(device)).pooler_output.cpu()

    return lambda texts: torch.cat(
        [pooled(texts[i : i + BATCH]) for i in range(0, len(texts), BATCH)]
    ).numpy()


def similarities(embed: Embed, predictions: Sequence[str], references: Sequence[str]) -> list[float]:
    """Return 100 times each pair's cosine. A text that repeats is embedded once."""
    texts = sorted({*predictions, *references}, key=lambda text: (len(text), text))
    vectors = embed(texts).astype(np.float64)
    unit = dict(zip(texts, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))
    return [100 * float(unit[a] @ unit[b]) for a, b in zip(predictions, references, strict=True)]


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
        lexical = {"bleu": bleu, "rouge": rouge, "meteor": meteor}
        self._lexical = [score for name, score in lexical.items() if name in wanted]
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
