"""Models and objects of realistic shape with random values. Time does not depend on what was learnt."""

import numpy as np
import torch
from accelerate import init_empty_weights
from tokenizers import Tokenizer as Pieces
from tokenizers import models, pre_tokenizers

from plotllm.devices import DTYPES, pick_device
from plotllm.engines.choosing import Wishes, choose
from plotllm.geometry.cloud import Cloud
from plotllm.geometry.partition import partition
from plotllm.geometry.patches import make_patches
from plotllm.model.backbone import language_config, new_language_model
from plotllm.model.config import ModelConfig
from plotllm.model.featuriser import Encoding
from plotllm.model.network import Network
from plotllm.model.prompting import needed_tokens
from plotllm.model.tokenizer import JsonPieces, Tokenizer

VOCABULARY = 32000
# Width, MLP width, layers and heads; "small" has 130 M parameters.
SIZES = {"tiny": (64, 172, 2, 4), "small": (768, 2048, 12, 12), "7b": (4096, 11008, 32, 32)}


def answering_network(size: str) -> Network:
    """Return `released_network` on the best device, in the precision that loading would choose."""
    device = pick_device()
    with init_empty_weights(include_buffers=False):
        dtype = DTYPES[choose(released_network(size), size, Wishes(device)).dtype]
    with device:
        return released_network(size, dtype).to(device)


def released_network(size: str = "small", dtype: torch.dtype = torch.float32, **changes: object) -> Network:
    """Return the paper's configuration. Each word or mark is one token, and `w7` is a word."""
    torch.manual_seed(0)
    config = ModelConfig.parse(changes, "benchmark")
    words = ["<unk>", "<s>", "</s>", "?", *(f"w{i}" for i in range(4, VOCABULARY))]
    pieces = Pieces(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="?"))
    pieces.pre_tokenizer = pre_tokenizers.Whitespace()
    pieces.add_special_tokens(words[:3])
    added = {token: VOCABULARY + i for i, token in enumerate(needed_tokens(config))}
    keys = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    values = {"model_type": "llama", "vocab_size": VOCABULARY + len(added), "max_position_embeddings": 2048}
    llm = new_language_model(language_config(values | dict(zip(keys, SIZES[size], strict=True))), dtype)
    tokenizer = Tokenizer(JsonPieces(pieces.to_str().encode()), added)
    return Network(config, llm, tokenizer).requires_grad_(False)


def random_words(rng: np.random.Generator, count: int) -> str:
    return " ".join(f"w{i}" for i in rng.integers(4, VOCABULARY, count))


def random_cloud(seed: int, points: int = 8192) -> Cloud:
    """Return the surface of a randomly dented, stretched ball."""
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(points, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    radii = 1 + 0.15 * np.sin(directions @ rng.normal(0, 3, (3, 4))).sum(axis=1, keepdims=True)
    return Cloud(directions * radii * rng.uniform(0.4, 1, 3), rng.random((points, 3), np.float32))


def random_encoding(seed: int) -> Encoding:
    rng, centers = np.random.default_rng(seed), make_patches(random_cloud(seed)).centers
    smooth = np.sin(centers @ rng.normal(0, 2, (3, 384)) + rng.uniform(0, 7, 384))
    features = np.vstack([rng.normal(size=384), smooth], dtype=np.float32)
    return Encoding(features, centers, partition(centers, features[1:]))
