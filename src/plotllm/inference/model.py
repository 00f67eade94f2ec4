"""Loading a model, and opening objects with it."""

import os
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from plotllm.data import packs
from plotllm.devices import pick_device
from plotllm.errors import SettingError, ShapeError
from plotllm.files import Shape, point_shape, read_shape
from plotllm.files.listing import PACK_SUFFIX
from plotllm.geometry.cloud import up_axis
from plotllm.inference.object import Object
from plotllm.inference.respondent import Respondent
from plotllm.inference.segmentation import Segmentation
from plotllm.model.checkpoints.loading import load_network
from plotllm.model.checkpoints.native import save_network
from plotllm.model.checkpoints.source import Source
from plotllm.model.config import ModelConfig
from plotllm.model.encoding import patches_for
from plotllm.model.network import Network
from plotllm.model.quantized import quantization
from plotllm.records import digest


def load(
    model: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    quantize: str | None = None,
    *,
    group_patches: bool = False,
) -> "Model":
    """Load the bundled model, a folder or a hub id.

    `device` defaults to the best one present, and `dtype` to the fastest that fits in its free
    memory. `quantize` is "int8" or "int4", for the language model's linear layers.
    `group_patches` is for the paper's grouping-only ablation, whose config does not record it.
    """
    chosen, source = pick_device(device), Source.find(model)
    return Model(load_network(source, chosen, dtype, group_patches, quantize), source.name)


class Model:
    def __init__(self, network: Network, name: str) -> None:
        self.network, self.name = network, name

    def __repr__(self) -> str:
        return (
            f"Model({self.name!r}, device={self.device!r}, dtype={self.dtype!r}, quantize={self.quantize!r})"
        )

    @property
    def config(self) -> ModelConfig:
        return self.network.config

    @property
    def device(self) -> str:
        return str(self.network.device)

    @property
    def dtype(self) -> str:
        return str(self.network.llm.dtype).removeprefix("torch.")

    @property
    def quantize(self) -> str | None:
        """How the linear layers are stored, if not in `dtype`."""
        return quantization(self.network.llm)

    def fingerprint(self) -> str:
        """Names the settings and weights as loaded, so that stored answers are never taken for another's."""
        tensors = (
            each.cpu().contiguous().view(-1).view(torch.uint8) for each in self.network.state_dict().values()
        )
        return digest([self.config.model_dump(), [zlib.crc32(each.numpy()) for each in tensors]])

    def open(self, source: Any, up: str | None = None, first_center: int | None = None) -> Object:
        """Encode a path, an (N, 3 or 6) array or tensor, a trimesh object, a `Cloud` or a `.pack.npz`.

        `up` overrides the axis that the format suggests. Slots do not depend on the order of the
        points, unless `first_center` names the row where sampling starts, as in a released pack.
        """
        if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(PACK_SUFFIX):
            if first_center is not None or up_axis(up or "z") != "z":
                raise SettingError(f"{source} is already encoded, so up and first_center cannot apply")
            return self._open_pack(Path(source).expanduser())
        shape = source if isinstance(source, Shape) else read_shape(source)
        up = up_axis(shape.up if up is None else up)
        try:
            patches = patches_for(self.config.encoder, shape.cloud, up, _cloud_row(shape, first_center))
            encoding = self.network.featuriser.encode(patches)
        except ShapeError as error:
            raise ShapeError(f"{shape.name}: {error}") from None
        segmentation = None
        if (head := self.network.masks) is not None:
            segmentation = Segmentation.of(head.segmenter, patches, encoding)
            encoding = replace(encoding, unsure=segmentation.familiarity < head.segmenter.config.unsure_below)
        return Object(self.name, Respondent(self.network, encoding), shape, up, patches, segmentation)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model in plotllm's own format, to a new or empty folder."""
        if self.quantize:
            raise SettingError(
                "a quantised model suits only this machine; load it without quantize to save it"
            )
        save_network(self.network, Path(folder).expanduser())

    def _open_pack(self, path: Path) -> Object:
        if fault := packs.mismatch(path, self.network.featuriser):
            raise ShapeError(f"{path} {fault}. Open the original cloud, or use the pack's own model")
        encoding = packs.read_pack(path, self.config.k, self.config.encoder.width)
        shape = point_shape(encoding.centers, name=path.name, path=path)
        return Object(self.name, Respondent(self.network, encoding), shape, "z", None)


def _cloud_row(shape: Shape, row: int | None) -> int | None:
    """Translate a row of the input into a row of the cloud, which leaves out points that are not finite."""
    if row is None or shape.kind == "mesh" or len(shape.anchors) == len(shape.cloud.xyz):
        return row
    finite = np.isfinite(shape.anchors).all(axis=1)
    if not (0 <= row < len(finite) and finite[row]):
        raise SettingError(f"first_center must be the row of a finite point, not {row}")
    return int(finite[:row].sum())
