"""Sentence embeddings, whose cosines are the SBERT and SimCSE scores."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from plotllm.extras import require

Embed = Callable[[Sequence[str]], np.ndarray]

BATCH = 32
SIMCSE_TOKENS = 512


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
