"""Our own format: `plotllm.json`, `model.safetensors` and the tokenizer's file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from plotllm.atomic import atomic_path, check_new_folder
from plotllm.model.checkpoints.weights import distinct_state, write_weights
from plotllm.model.config import ModelConfig
from plotllm.model.network import Network
from plotllm.records import read_versioned, write_json
from plotllm.settings import Settings

MANIFEST = "plotllm.json"
FORMAT_VERSION = 2  # 2 added the mask head and matrices in eight bits


class Manifest(Settings):
    format_version: Literal[1, 2]
    model: ModelConfig
    language_model: dict[str, Any]
    tokenizer: Literal["tokenizer.model", "tokenizer.json"]
    added_tokens: dict[str, int]


def read_manifest(folder: Path) -> Manifest:
    return Manifest.parse(read_versioned(folder / MANIFEST, FORMAT_VERSION), folder / MANIFEST)


def save_network(network: Network, folder: Path, state: Mapping[str, Tensor] | None = None) -> None:
    """Write `network`, or its description with the tensors of `state`, to a new or empty folder."""
    check_new_folder(folder)
    tokenizer = network.text.tokenizer
    manifest = {
        "format_version": FORMAT_VERSION,
        "model": network.config.model_dump(),
        "language_model": json.loads(network.llm.config.to_json_string()),
        "tokenizer": tokenizer.vocabulary.file_name,
        "added_tokens": tokenizer.added,
    }
    state = distinct_state(network) if state is None else state
    with atomic_path(folder) as scratch:
        write_json(scratch / MANIFEST, manifest)
        (scratch / tokenizer.vocabulary.file_name).write_bytes(tokenizer.vocabulary.data)
        write_weights(state, scratch / MANIFEST)
