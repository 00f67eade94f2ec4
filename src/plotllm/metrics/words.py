"""Scores of a caption by its words. Word-F1 runs from 0 to 1; BLEU, ROUGE and METEOR to 100."""

import re
import sys
from collections import Counter
from collections.abc import Iterable

from plotllm.errors import PlotLLMError
from plotllm.extras import require

BLEU_WEIGHTS = [(1,), (0.5, 0.5), (0.33, 0.33, 0.33), (0.25,) * 4]  # the paper's 0.33 is not a third
ROUGES = ("rouge-1", "rouge-2", "rouge-l")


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
