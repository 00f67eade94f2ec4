"""Small real models and objects that need no outside data."""

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer as Pieces
from tokenizers import decoders, models, pre_tokenizers

from plotllm.inference.model import PointModel
from plotllm.model.backbone import language_config, new_language_model
from plotllm.model.config import ModelConfig
from plotllm.model.network import Network
from plotllm.model.prompting import needed_tokens
from plotllm.model.tokenizer import JsonPieces, Tokenizer

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
VARIANTS = ["pointllm", "full", "stage1", "grouping_only", "markers_only", "vocab_only", "vocab_only_stage1"]
VARIANTS += ["no_msr", "stats_only", "adjacency_only", "vocab_refine", "both_refine", "k8"]
ENCODER = {
    "points": 1024,
    "patches": 64,
    "group_size": 8,
    "point_widths": [8, 8, 16, 16],
    "width": 24,
    "depth": 1,
}
_ROTARY = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
_ROTARY |= {"num_key_value_heads": 2, "max_position_embeddings": 400}
FAMILIES = {
    "llama": _ROTARY,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 400},
    "qwen2": {**_ROTARY, "tie_word_embeddings": True},
    "mistral": {**_ROTARY, "sliding_window": 60},
    "gemma2": {
        **_ROTARY,
        "head_dim": 8,
        "sliding_window": 60,
        "final_logit_softcapping": 3.0,
        "tie_word_embeddings": False,
    },
}


def byte_vocabulary():
    alphabet = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    pieces = Pieces(models.BPE({piece: i for i, piece in enumerate(alphabet)}, []))
    pieces.pre_tokenizer, pieces.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    pieces.add_special_tokens(alphabet[:2])
    return JsonPieces(pieces.to_str().encode())


def language_model(family, rows):
    values = {"model_type": family, "vocab_size": rows, "initializer_range": 0.3, **FAMILIES[family]}
    return new_language_model(
        language_config(values | {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None})
    )


def tiny_model(family="llama", seed=0, **changes):
    """Every switch has a visible effect: no weight is left at zero."""
    torch.manual_seed(seed)
    settings = {"encoder": ENCODER, "projector_widths": [16], "k": 6, "template": {"opening": "<s>USER: "}}
    config, vocabulary = ModelConfig.parse(settings | changes, "test"), byte_vocabulary()
    added = {token: vocabulary.size + i for i, token in enumerate(needed_tokens(config))}
    network = Network(
        config, language_model(family, vocabulary.size + len(added)), Tokenizer(vocabulary, added)
    )
    for name, parameter in network.requires_grad_(False).named_parameters():
        if not name.startswith(("llm.", "encoder.")):
            parameter.normal_(0, 0.3)
    return PointModel(network, f"tiny {family}")


def blob(seed=0, points=2000):
    """Return (N, 6): a dented, coloured ellipsoid."""
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(points, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    radii = 1 + 0.2 * np.sin(directions @ rng.normal(0, 3, 3))[:, None]
    return np.hstack([directions * radii * rng.uniform(0.4, 1, 3), rng.random((points, 3))])
