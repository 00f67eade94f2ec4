"""Loading a model, and opening objects with it."""

import copy
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from plotllm.atomic import atomic_path, check_new_folder
from plotllm.data import packs
from plotllm.data.shapes import CLOUD_ENDING
from plotllm.devices import DTYPES, has_fast_bfloat16, pick_device
from plotllm.engines.engine import Engine
from plotllm.engines.respondent import Respondent
from plotllm.errors import ModelError, SettingError, ShapeError
from plotllm.files import Shape, point_shape, read_shape
from plotllm.files.listing import is_pack
from plotllm.geometry.cloud import Up, parse_up, up_axis, z_up_rotation
from plotllm.geometry.partition import Regions, partition
from plotllm.geometry.patches import Patches
from plotllm.inference.endpoint import Endpoint, EndpointSpeaker
from plotllm.inference.object import Object
from plotllm.inference.placement import Placement
from plotllm.inference.script import ADAPTER
from plotllm.inference.speakers import LanguageModel, Speaker
from plotllm.inference.talker import Talker
from plotllm.inference.tool_speaker import ToolSpeaker
from plotllm.model.checkpoints.locating import Source
from plotllm.model.config import ModelConfig
from plotllm.model.featuriser import patches_for
from plotllm.parts.clutter import Clutter, find_clutter
from plotllm.parts.eyes import Eyes, Impression
from plotllm.parts.knowledge import GENERAL, MANIFEST, Knowledge, knowledge_folder
from plotllm.parts.looking import SMOLLM, hub_folder
from plotllm.parts.point_finder import PointFinder, Segmentation
from plotllm.parts.selecting import Selector
from plotllm.parts.view_finder import ViewFinder
from plotllm.progress import note
from plotllm.records import digest
from plotllm.settings import one_of

if TYPE_CHECKING:
    from plotllm.model.network import Network

FINDERS = ("views", "points")
LEVEL_ENOUGH = np.cos(np.radians(3))  # a floor this nearly square to an axis is taken to be so


def load(
    model: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    quantize: str | None = None,
    *,
    finder: str | None = None,
    engine: str | None = None,
    group_patches: bool = False,
    endpoint: Endpoint | None = None,
) -> "Model":
    """Load "general", which is the default, "bundled", a folder or a hub id.

    `device` defaults to the best one present, and `dtype` to the fastest that fits in its free
    memory. `quantize` is "int8" or "int4", for the language model's linear layers.
    `finder` is "views", which gives any model the masks of "general", or "points" for its own mask head.
    `engine` is "torch" or "llamacpp"; by default, the faster for `quantize` of those installed.
    `group_patches` is for the paper's grouping-only ablation, whose config does not record it.
    With an `endpoint`, the larger model there answers for "general". Finding stays on this machine.
    """
    finder = one_of("finder", finder, FINDERS)
    is_general = model is None or knowledge_folder(model) == GENERAL
    source = Source("general", GENERAL) if is_general else Source.find(model)
    if (source.folder / MANIFEST).is_file():
        if finder == "points":
            raise SettingError(
                f"{source.name} has only the views finder; the bundled model has a point segmenter"
            )
        if quantize or engine:
            note(f"{source.name} does not use quantize or engine, which are for the point models")
        eyes = _eyes(source.fetch("*.safetensors"), pick_device(device), one_of("dtype", dtype, list(DTYPES)))
        # A finder that was taught new words talks as the general model does.
        adapter = source.folder / ADAPTER if (source.folder / ADAPTER).is_file() else GENERAL / ADAPTER
        talker = Talker(adapter, eyes.device, eyes.dtype)
        return GeneralModel(eyes, talker, source.name, endpoint, by_default=model is None)
    if endpoint is not None:
        raise SettingError(f"an endpoint works with the general model's tools, which {source.name} lacks")
    from plotllm.engines.choosing import load_engine  # `general` need not wait for transformers

    loaded = load_engine(source, device, dtype, quantize, engine, group_patches)
    if finder == "points" and loaded.network.masks is None:
        raise SettingError(
            f"{source.name} has no mask head; use finder views, or train one with `train masks`"
        )
    return PointModel(
        loaded, source.name, _eyes(GENERAL, loaded.network.device) if finder == "views" else None
    )


class Model(ABC):
    """Made by `load`."""

    def __init__(self, name: str, config: ModelConfig, eyes: Eyes | None) -> None:
        self.name, self.config, self.eyes = name, config, eyes
        self._between_tokens: Callable[[], None] | None = None

    def __repr__(self) -> str:
        return (
            f"Model({self.name!r}, device={self.device!r}, dtype={self.dtype!r}, quantize={self.quantize!r})"
        )

    @property
    @abstractmethod
    def engine(self) -> Engine: ...

    @property
    def network(self) -> "Network":
        return self.engine.network

    @property
    @abstractmethod
    def device(self) -> str: ...

    @property
    @abstractmethod
    def dtype(self) -> str: ...

    @property
    @abstractmethod
    def quantize(self) -> str | None:
        """How the linear layers are stored, if not in `dtype`."""

    @property
    @abstractmethod
    def summary(self) -> str:
        """Where and how it computes, for a note to the user."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Names the settings and weights as loaded, so that stored answers are never taken for another's."""

    @abstractmethod
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model in plotllm's own format, to a new or empty folder."""

    def download(self, talking: bool = True) -> None:
        """Fetch now what the first `open` would and, if `talking`, the first question."""
        if self.eyes is not None:
            self.eyes.towers  # noqa: B018

    def warm_up(self) -> None:  # noqa: B027
        """Load now what the first question would."""

    def serving(self, name: str, between_tokens: Callable[[], None]) -> Self:
        """Return this model under another name, with a function that may raise to stop an answer.

        What it says of a pack names no path.
        """
        served = copy.copy(self)
        served.name, served._between_tokens = name, between_tokens
        return served

    def open(self, source: Any, up: Up | None = None, first_center: int | None = None) -> Object:
        """Encode a path, an (N, 3 or 6) array or tensor, a trimesh object, a `Cloud` or a `.pack.npz`.

        `up` is an axis or a vector, and overrides what the file says. Slots do not depend on the order of
        the points, unless `first_center` names the row where sampling starts, as in a released pack.
        """
        up = None if up is None else parse_up(up)
        if is_pack(source):
            if first_center is not None or up not in (None, "z"):
                raise SettingError(f"{source} is already encoded, so up and first_center cannot apply")
            return self._point_model._open_pack(Path(source).expanduser(), self._between_tokens is not None)
        model = self if first_center is None else self._point_model
        shape = source if isinstance(source, Shape) else read_shape(source)
        try:
            return model._open_shape(shape, up, first_center)
        except ShapeError as error:
            raise ShapeError(f"{shape.name}: {error}") from None

    @property
    @abstractmethod
    def _point_model(self) -> "PointModel":
        """What opens packs, and clouds whose sampling must start where the release's did."""

    @abstractmethod
    def _open_shape(self, shape: Shape, up: Up | None, first_center: int | None) -> Object: ...

    def _patches(
        self, shape: Shape, up: Up, clutter: Clutter | None, first_row: int | None = None
    ) -> Patches:
        kept = None if clutter is None else ~clutter.aside.cloud
        return patches_for(self.config.encoder, shape.cloud, up, first_row, kept)

    def _viewing(self, seen: Impression, placed: Placement, regions: Regions) -> Selector:
        assert placed.patches is not None
        slots = regions.labels[placed.patches.own_patches()]
        finder = ViewFinder(seen, placed.shape, placed.patches, slots, self.config.k)
        return Selector(finder, placed.lifting(seen.borders))


class PointModel(Model):
    """A language model that reads the object's regions, as in the paper."""

    def __init__(self, network: "Network | Engine", name: str, eyes: Eyes | None = None) -> None:
        from plotllm.engines.pytorch import TorchEngine

        self._engine = network if isinstance(network, Engine) else TorchEngine(network)
        super().__init__(name, self.network.config, eyes)

    @property
    def engine(self) -> Engine:
        return self._engine

    @property
    def device(self) -> str:
        return self.engine.device

    @property
    def dtype(self) -> str:
        return self.engine.dtype

    @property
    def quantize(self) -> str | None:
        return self.engine.quantize

    @property
    def summary(self) -> str:
        return self.engine.summary

    def fingerprint(self) -> str:
        own = self.engine.fingerprint()
        return own if self.eyes is None else digest([own, self.eyes.fingerprint()])

    def save(self, folder: str | os.PathLike[str]) -> None:
        self.engine.save(Path(folder).expanduser())

    @property
    def _point_model(self) -> "PointModel":
        return self

    def _open_shape(self, shape: Shape, up: Up | None, first_center: int | None) -> Object:
        origin, up = _up_origin(shape, up), shape.up if up is None else up
        # The authors' clouds must give the authors' results, so nothing in them is set aside.
        is_released = first_center is not None or shape.name.endswith(CLOUD_ENDING)
        clutter = None if is_released else find_clutter(shape, z_up_rotation(up)[2])
        patches = self._patches(shape, up, clutter, _cloud_row(shape, first_center))
        placed = Placement(shape, up_axis(up), origin, clutter, patches)
        encoding, segmentation = self.network.featuriser.encode(patches), None
        if (head := self.network.masks) is not None:
            segmentation = Segmentation.of(head.segmenter, patches, encoding)
            encoding = replace(encoding, unsure=segmentation.familiarity < head.segmenter.config.unsure_below)
        respondent, selector = Respondent(self.engine, encoding, self._between_tokens), None
        if segmentation is not None:
            selector = Selector(PointFinder(segmentation, respondent), placed.lifting())
        leads = bool(self.config.masks and self.config.masks.chooses_slots)
        speaker = LanguageModel(respondent, selector if leads else None)
        if self.eyes is not None:
            seen = self.eyes.look(shape, patches, placed.aside)
            selector, leads = self._viewing(seen, placed, encoding.regions), True
        return Object(self.name, self.config, placed, encoding.regions, speaker, selector, leads)

    def _open_pack(self, path: Path, served: bool) -> Object:
        if fault := packs.mismatch(path, self.network.featuriser):
            raise ShapeError(f"{path} {fault}. Open the original cloud, or use the pack's own model")
        encoding = packs.read_pack(path, self.config.k, self.config.encoder.width)
        shape = point_shape(encoding.centers, name=path.name, path=None if served else path)
        placed = Placement(shape, "z", "declared")
        speaker = LanguageModel(Respondent(self.engine, encoding, self._between_tokens), None)
        return Object(self.name, self.config, placed, encoding.regions, speaker)


class GeneralModel(Model):
    """Image models on rendered views. It finds any part of any object, and has no point encoder."""

    eyes: Eyes

    def __init__(
        self,
        eyes: Eyes,
        talker: Talker,
        name: str,
        endpoint: Endpoint | None = None,
        by_default: bool = False,
    ) -> None:
        super().__init__(name, ModelConfig(partition="paper"), eyes)
        self.talker, self.endpoint, self._by_default = talker, endpoint, by_default
        if endpoint is not None:
            endpoint.connect()

    @property
    def engine(self) -> Engine:
        raise ModelError(f"{self.name} has no point encoder; use bundled or a released model")

    @property
    def device(self) -> str:
        return str(self.eyes.device)

    @property
    def dtype(self) -> str:
        return str(self.eyes.dtype).removeprefix("torch.")

    @property
    def quantize(self) -> None:
        return None

    @property
    def summary(self) -> str:
        own = f"{self.device}, {self.dtype}"
        return (
            own
            if self.endpoint is None
            else f"{own}; answers by {self.endpoint.model} at {self.endpoint.url}"
        )

    def fingerprint(self) -> str:
        voice = self.endpoint and [self.endpoint.url, self.endpoint.model, self.endpoint.images]
        return digest([self.eyes.fingerprint(), voice or self.talker.fingerprint()])

    def download(self, talking: bool = True) -> None:
        super().download()
        if talking and self.endpoint is None:
            hub_folder(SMOLLM)

    def warm_up(self) -> None:
        if self.endpoint is None:
            self.talker.load()

    def save(self, folder: str | os.PathLike[str]) -> None:
        check_new_folder(folder := Path(folder).expanduser())
        with atomic_path(folder) as scratch:
            self.eyes.knowledge.save(scratch)
            shutil.copyfile(self.talker.adapter, scratch / ADAPTER)

    @cached_property
    def _point_model(self) -> PointModel:
        if not self._by_default:
            raise SettingError(
                f"packs and first_center are for a point encoder, which {self.name} does not have"
            )
        return load("bundled", self.device)._point_model

    def place(self, shape: Shape, up: Up | None) -> Placement:
        """Stand a shape upright, set its clutter aside and choose its points."""
        if (origin := _up_origin(shape, up)) == "assumed":
            origin, clutter = "estimated", find_clutter(shape, None)
            up = _estimated_up(self.eyes, shape, clutter)
        else:
            up = shape.up if up is None else up
            clutter = find_clutter(shape, z_up_rotation(up)[2])
        return Placement(shape, up_axis(up), origin, clutter, self._patches(shape, up, clutter))

    def _open_shape(self, shape: Shape, up: Up | None, first_center: int | None) -> Object:
        placed, config = self.place(shape, up), self.config
        patches = placed.patches
        assert patches is not None
        seen = self.eyes.look(shape, patches, placed.aside)
        features = seen.features[seen.cells.of_point[patches.center_rows]]
        regions = partition(patches.centers, features, config.k, config.partition)
        selector = self._viewing(seen, placed, regions)
        return Object(self.name, config, placed, regions, self._speaker(), selector, True)

    def _speaker(self) -> Speaker:
        if self.endpoint is None:
            return ToolSpeaker(self.talker, self._between_tokens)
        return EndpointSpeaker(self.endpoint, self._between_tokens)


def _up_origin(shape: Shape, up: Up | None) -> str:
    return "given" if up is not None else "declared" if shape.up_declared else "assumed"


def _estimated_up(eyes: Eyes, shape: Shape, clutter: Clutter | None) -> Up:
    if clutter is None or (normal := clutter.floor_normal) is None:
        return eyes.up_axis(shape, None if clutter is None else clutter.aside)
    return up_axis(normal) if np.abs(normal).max() > LEVEL_ENOUGH else parse_up(normal)


def _eyes(folder: Path, device: torch.device, dtype: str | None = None) -> Eyes:
    fastest = "bfloat16" if has_fast_bfloat16(device) else "float32"
    return Eyes(Knowledge.load(folder), device, DTYPES[dtype or fastest])


def _cloud_row(shape: Shape, row: int | None) -> int | None:
    """Translate a row of the input into a row of the cloud, which leaves out points that are not finite."""
    if row is None or shape.kind == "mesh" or len(shape.anchors) == len(shape.cloud.xyz):
        return row
    finite = np.isfinite(shape.anchors).all(axis=1)
    if not (0 <= row < len(finite) and finite[row]):
        raise SettingError(f"first_center must be the row of a finite point, not {row}")
    return int(finite[:row].sum())
