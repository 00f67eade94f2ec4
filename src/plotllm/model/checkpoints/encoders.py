"""Point encoders on their own: pretrained ones, the release's `point_bert_v1.2.pt`, or any model's."""

from collections.abc import Callable
from pathlib import Path

import torch

from plotllm.atomic import atomic_path
from plotllm.errors import ModelError
from plotllm.model.checkpoints import native
from plotllm.model.checkpoints.loading import describe
from plotllm.model.checkpoints.locating import Source
from plotllm.model.checkpoints.tensor_files import open_tensor_file
from plotllm.model.checkpoints.weights import fill, read_weights, write_weights
from plotllm.model.config import EncoderConfig, MaskConfig, ModelConfig
from plotllm.model.encoder import PointEncoder
from plotllm.model.featuriser import Featuriser
from plotllm.model.mask_head import Segmenter
from plotllm.records import read_versioned, write_json
from plotllm.settings import Settings

MANIFEST = "encoder.json"
FORMAT_VERSION = 2  # 2 added the segmenter
SEGMENTER = "segmenter."
POINT_BERT = "point_bert_v1.2.pt"


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    encoder: EncoderConfig
    masks: MaskConfig | None = None  # describes the segmenter, if one was trained with it


def save_encoder(encoder: PointEncoder, folder: Path, segmenter: Segmenter | None = None) -> None:
    manifest = Manifest(encoder=encoder.config, masks=None if segmenter is None else segmenter.config)
    more = {} if segmenter is None else segmenter.state_dict(prefix=SEGMENTER)
    with atomic_path(folder) as scratch:
        write_json(scratch / MANIFEST, manifest.model_dump())
        write_weights(encoder.state_dict() | more, scratch / MANIFEST)


def load_segmenter(source: Source) -> Segmenter | None:
    """Return the segmenter that was pretrained with an encoder, if any."""
    manifest = _read_manifest(source) if (source.folder / MANIFEST).exists() else None
    if manifest is None or manifest.masks is None:
        return None
    segmenter = Segmenter(manifest.encoder.width, manifest.masks)
    fill(segmenter, read_weights(source.folder), source.name, lambda _, value: value, SEGMENTER.__add__)
    return segmenter


def is_whole_model(source: Source) -> bool:
    """As opposed to an encoder alone, or PointLLM's `init` checkpoint."""
    return any((source.folder / name).exists() for name in (native.MANIFEST, "added_tokens.json"))


def load_featuriser(
    source: Source, device: torch.device, k: int | None = None, recipe: str | None = None
) -> Featuriser:
    """Read only the encoder. `k` and `recipe` default to the model's own, or else the release's."""
    rename: Callable[[str], str]
    if (source.folder / MANIFEST).exists():
        config = ModelConfig(encoder=_read_manifest(source).encoder)
        stored, rename = read_weights(source.folder), str
    elif is_whole_model(source):
        config, _, _, stored_name = describe(source, group_patches=False)
        stored, rename = read_weights(source.weights_folder()), lambda name: stored_name(f"encoder.{name}")
    elif (path := source.fetch(POINT_BERT) / POINT_BERT).exists():
        config, stored, rename = ModelConfig(), open_tensor_file(path, "state_dict"), _in_point_bert
    else:
        raise ModelError(f"{source.name} has no point encoder: expected a model, or {POINT_BERT}")
    with torch.device("meta"):
        encoder = PointEncoder(config.encoder)
    fill(encoder, stored, source.name, lambda _, value: value.float(), rename)
    chosen = {"k": config.k if k is None else k, "partition": recipe or config.partition}
    config = ModelConfig.parse({**config.model_dump(), **chosen}, "options")
    return Featuriser(encoder.to(device).requires_grad_(False).eval(), config.k, config.partition)


def _read_manifest(source: Source) -> Manifest:
    return Manifest.parse(read_versioned(source.folder / MANIFEST, FORMAT_VERSION), source.name)


def _in_point_bert(name: str) -> str:
    return "module.point_encoder." + name.replace("blocks.", "blocks.blocks.")
