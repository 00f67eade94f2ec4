"""Loading a model, and opening objects with it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from plotllm.data import packs
from plotllm.engines.choosing import load_engine
from plotllm.engines.engine import Engine
from plotllm.engines.pytorch import TorchEngine
from plotllm.engines.respondent import Respondent
from plotllm.errors import SettingError, ShapeError
from plotllm.files import Shape, point_shape, read_shape
from plotllm.files.listing import PACK_SUFFIX
from plotllm.geometry.cloud import up_axis
from plotllm.inference.object import Object
from plotllm.inference.segmentation import Segmentation
from plotllm.model.checkpoints.source import Source
from plotllm.model.config import ModelConfig
from plotllm.model.encoding import patches_for
from plotllm.model.network import Network


def load(
    model: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    quantize: str | None = None,
    *,
    engine: str | None = None,
    group_patches: bool = False,
) -> "Model":
    """Load the bundled model, a folder or a hub id.

    `device` defaults to the best one present, and `dtype` to the fastest that fits in its free
    memory. `quantize` is "int8" or "int4", for the language model's linear layers.
    `engine` is "torch" or "llamacpp"; by default, the faster for `quantize` of those installed.
    `group_patches` is for the paper's grouping-only ablation, whose config does not record it.
    """
    source = Source.find(model)
    return Model(load_engine(source, device, dtype, quantize, engine, group_patches), source.name)


class Model:
    def __init__(self, network: Network | Engine, name: str) -> None:
        self.engine = network if isinstance(network, Engine) else TorchEngine(network)
        self.network, self.name = self.engine.network, name

    def __repr__(self) -> str:
        return (
            f"Model({self.name!r}, device={self.device!r}, dtype={self.dtype!r}, quantize={self.quantize!r})"
        )

    @property
    def config(self) -> ModelConfig:
        return self.network.config

    @property
    def device(self) -> str:
        return self.engine.device

    @property
    def dtype(self) -> str:
        return self.engine.dtype

    @property
    def quantize(self) -> str | None:
        """How the linear layers are stored, if not in `dtype`."""
        return self.engine.quantize

    def fingerprint(self) -> str:
        """Names the settings and weights as loaded, so that stored answers are never taken for another's."""
        return self.engine.fingerprint()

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
        return Object(self.name, Respondent(self.engine, encoding), shape, up, patches, segmentation)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model in plotllm's own format, to a new or empty folder."""
        self.engine.save(Path(folder).expanduser())

    def _open_pack(self, path: Path) -> Object:
        if fault := packs.mismatch(path, self.network.featuriser):
            raise ShapeError(f"{path} {fault}. Open the original cloud, or use the pack's own model")
        encoding = packs.read_pack(path, self.config.k, self.config.encoder.width)
        shape = point_shape(encoding.centers, name=path.name, path=path)
        return Object(self.name, Respondent(self.engine, encoding), shape, "z", None)


def _cloud_row(shape: Shape, row: int | None) -> int | None:
    """Translate a row of the input into a row of the cloud, which leaves out points that are not finite."""
    if row is None or shape.kind == "mesh" or len(shape.anchors) == len(shape.cloud.xyz):
        return row
    finite = np.isfinite(shape.anchors).all(axis=1)
    if not (0 <= row < len(finite) and finite[row]):
        raise SettingError(f"first_center must be the row of a finite point, not {row}")
    return int(finite[:row].sum())
