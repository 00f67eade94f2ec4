"""Cutting a pretrained language model down to its first layers and the words that matter here."""

import json
import re
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from transformers import PretrainedConfig, PreTrainedModel

from plotllm.errors import ModelError
from plotllm.model.backbone import language_config, new_language_model
from plotllm.model.tokenizer import JsonPieces, Vocabulary
from plotllm.training.stage_recipe import Trimmed

WORD = re.compile(r"Ġ?[a-z]+")  # byte-level pieces write a leading space as Ġ


@torch.no_grad()
def trim(
    llm: PreTrainedModel, vocabulary: Vocabulary, wanted: Trimmed, texts: Iterable[str]
) -> tuple[PreTrainedModel, Vocabulary]:
    """Keep the pieces of `texts` and those nearest them in meaning. Any text can still be spelt."""
    stored = json.loads(vocabulary.data) if isinstance(vocabulary, JsonPieces) else {"model": {}}
    if stored["model"].get("type") != "BPE" or "ByteLevel" not in json.dumps(stored["pre_tokenizer"]):
        raise ModelError(f"{wanted.source} cannot be trimmed: that needs a byte-level BPE tokenizer.json")
    ids, table = stored["model"]["vocab"], llm.get_input_embeddings().get_parameter("weight")
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in stored["model"]["merges"]]
    used = sorted({i for text in texts for i in vocabulary.encode(text)})
    kept = _kept_pieces(ids, merges, used, table, wanted.vocabulary)

    new_id = {piece: i for i, piece in enumerate(kept)}
    stored["model"] |= {
        "vocab": new_id,
        "merges": [pair for pair in merges if {*pair, "".join(pair)} <= new_id.keys()],
    }
    stored["added_tokens"] = [
        each | {"id": new_id[each["content"]]} for each in stored["added_tokens"] if each["content"] in new_id
    ]
    small, state = new_language_model(trimmed_config(llm.config, wanted, len(kept))), llm.state_dict()
    if missing := small.state_dict().keys() - state.keys():
        raise ModelError(f"{wanted.source} has fewer than {wanted.layers} layers: it lacks {min(missing)}")
    rows = torch.tensor([ids[piece] for piece in kept])
    small.load_state_dict(
        {
            name: state[name] if state[name].shape == value.shape else state[name][rows]
            for name, value in small.state_dict().items()
        }
    )
    for parameter in small.parameters():  # not the buffers: rotary frequencies need float32
        parameter.data = parameter.data.to(table.dtype)
    return small, JsonPieces(json.dumps(stored, ensure_ascii=False, separators=(",", ":")).encode())


def trimmed_config(config: PretrainedConfig, wanted: Trimmed, rows: int) -> PretrainedConfig:
    sizes = {
        "num_hidden_layers": wanted.layers,
        "vocab_size": rows,
        "max_position_embeddings": wanted.context,
    }
    values = {key: value for key, value in config.to_dict().items() if key != "layer_types"}
    values |= {key: None for key in values if key.endswith("_token_id")}
    return language_config(values | sizes)


def _kept_pieces(
    ids: dict[str, int], merges: list[list[str]], used: list[int], table: torch.Tensor, size: int
) -> list[str]:
    halves, pieces = {"".join(pair): pair for pair in merges}, sorted(ids, key=ids.__getitem__)
    kept = {piece for piece in pieces if piece not in halves}

    def keep(piece: str) -> None:
        if piece not in kept:
            kept.add(piece)
            for half in halves[piece]:  # or the merges could not build it
                keep(half)

    meanings = F.normalize(table.float() - table.float().mean(dim=0), dim=1)
    nearness = torch.cat(
        [(some @ meanings[used].T).topk(3).values.mean(dim=1) for some in meanings.split(4096)]
    )
    words = (pieces[i] for i in nearness[: len(pieces)].argsort(descending=True, stable=True).tolist())
    for piece in (pieces[i] for i in used):
        keep(piece)
    for piece in pieces if len(pieces) <= size else filter(WORD.fullmatch, words):
        if len(kept) >= size:
            break
        keep(piece)
    return sorted(kept, key=ids.__getitem__)
