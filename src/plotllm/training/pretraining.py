"""Pretraining a small Point-BERT to name each patch's part and the object's category."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from plotllm.data.ahead import Ahead, worker_count
from plotllm.data.augment import Augmenter
from plotllm.data.built_shapes import built_shapes
from plotllm.data.corpus import Naming, point_names
from plotllm.data.labelled import UNNAMED, LabelledShape, vocabulary_of
from plotllm.geometry.colours import COLOURS, colour_names
from plotllm.geometry.patches import Patches
from plotllm.metrics.overlap import LEAST_SCORED_POINTS, point_iou
from plotllm.model.config import EncoderConfig, MaskConfig
from plotllm.model.encoder import PointEncoder
from plotllm.model.featuriser import patches_for
from plotllm.model.mask_head import ProbeBatch, Probes, Segmenter
from plotllm.training.loop import LoopSettings
from plotllm.training.mask_losses import CATEGORY_WEIGHT, NamingBatch, category_loss, name_loss

COLOUR_WEIGHT = 0.1
CONTENTS_WEIGHT = 0.05
ECHO_LAG = 12  # batches


class EncoderRecipe(LoopSettings):
    kind: Literal["encoder"]
    parts: str  # folder of part-labelled shards, inside the data folder
    encoder: EncoderConfig
    steps: PositiveInt
    patches_per_step: PositiveInt = 2048
    drop_path: float = Field(0.1, ge=0, lt=1)
    thinning: bool = True  # most steps see a quarter of the patches of four times the objects
    echoes: int = Field(1, ge=1, le=8)  # uses of each batch; a GPU outruns the cores that make them
    segmenter: bool = False  # train the mask head's point side too
    built: NonNegativeInt = 0  # shapes of each kind that are built from boxes and rods
    strangers: float = Field(0, ge=0, lt=1)  # the share of objects that are jumbles or lie on their side
    leave_out: tuple[str, ...] = ()  # categories, to calibrate `unsure_below` on


class Batch(NamedTuple):
    groups: Tensor
    centers: Tensor
    names: Tensor  # (B, P)
    colours: Tensor  # (B, P)
    categories: Tensor
    naming: NamingBatch | None


class Pretraining:
    def __init__(
        self,
        recipe: EncoderRecipe,
        train: Sequence[LabelledShape],
        val: Sequence[LabelledShape],
        device: torch.device,
    ) -> None:
        self.recipe, self.steps, self.device = recipe, recipe.steps, device
        train = [*train, *built_shapes(recipe.built, recipe.seed)]
        train, self.val = ([s for s in each if s.category not in recipe.leave_out] for each in (train, val))
        self.augmenter, self.known = Augmenter(train), MaskConfig(**vocabulary_of(train))
        width, names = recipe.encoder.width, len(self.known.names)
        torch.manual_seed(recipe.seed)
        self.encoder = PointEncoder(recipe.encoder, recipe.drop_path)
        with torch.no_grad():
            # Offsets within a patch are tiny beside colours, and default positions are nearly linear.
            self.encoder.get_parameter("encoder.first_conv.0.weight")[:, :3] *= 8
            self.encoder.get_parameter("pos_embed.0.weight").mul_(6)
        self.norms = [layer for layer in self.encoder.modules() if isinstance(layer, nn.BatchNorm1d)]
        for norm in self.norms:
            norm.momentum = 0.01
        self.name_head, self.category_head = (
            nn.Linear(width, names),
            nn.Linear(width, len(self.known.categories)),
        )
        modules = [self.encoder, self.name_head, self.category_head]
        self.segmenter = Segmenter(width, self.known) if recipe.segmenter else None
        if self.segmenter is not None:
            # The language model sees only features, so they must keep colours and list the small parts.
            self.colour_head, self.contents_head = nn.Linear(width, len(COLOURS)), nn.Linear(width, names)
            modules += [self.segmenter, self.colour_head, self.contents_head]
        self.module: nn.Module = nn.ModuleList(modules).to(device)
        self._kept: dict[int, Batch] = {}
        count = -(-recipe.last_step(self.steps) // recipe.echoes)
        self._batches = Ahead(self._batch, count, worker_count(recipe.workers, device))

    def losses(self, step: int) -> Iterator[Tensor]:
        self.module.train()
        for norm in self.norms:  # few objects give noisy statistics, so finish on the running ones
            norm.train(step < self.steps / 2)
        groups, centers, names, colours, categories, naming = self._echo(step)
        features = self.encoder(groups, centers)
        # Small parts count for more, though not as much as large ones.
        weights = (names != UNNAMED) * (names[:, :, None] == names[:, None, :]).sum(dim=2) ** -0.3
        loss = name_loss(self.name_head(features[:, 1:]), names, weights)
        familiar = categories.where(categories < len(self.known.categories), -100)
        loss = (
            loss + CATEGORY_WEIGHT * category_loss(self.category_head(features[:, 0]), familiar).nan_to_num()
        )
        if self.segmenter is not None and naming is not None:
            contents = self.contents_head(features[:, 0]).float()
            present = (names[..., None] == torch.arange(contents.shape[1], device=self.device)).any(dim=1)
            listing = F.binary_cross_entropy_with_logits(contents, present.float(), reduction="sum")
            colouring = F.cross_entropy(self.colour_head(features[:, 1:]).flatten(0, 1), colours.flatten())
            loss = loss + naming.loss(self.segmenter, features)
            loss = loss + COLOUR_WEIGHT * colouring + CONTENTS_WEIGHT * listing / len(names)
        yield loss

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        self.module.eval()
        scores: dict[str, list[float]] = {"patch_accuracy": [], "category_accuracy": []}
        for shape in self.val:
            patches = patches_for(self.recipe.encoder, shape.cloud)
            inputs = (
                torch.from_numpy(each[None]).to(self.device) for each in (patches.groups(), patches.centers)
            )
            features, truth = self.encoder(*inputs), point_names(shape, patches, self.known.names)
            named = self.name_head(features[0, 1:]).argmax(dim=1).cpu().numpy()
            scores["patch_accuracy"].append((named == truth[patches.center_rows]).mean())
            category = self.known.categories[int(self.category_head(features[0, 0]).argmax())]
            scores["category_accuracy"].append(category == shape.category)
            if self.segmenter is not None:
                probes = ProbeBatch.of([Probes.of(patches, np.arange(len(truth)))]).to(self.device)
                named = self.segmenter(features, probes)[0].argmax(dim=1).cpu().numpy()
                scores.setdefault("miou", []).extend(self._overlaps(shape, patches, named))
        return {name: fmean(values) for name, values in scores.items() if values}

    def _echo(self, step: int) -> Batch:
        """Use each batch `echoes` times, some steps apart and turned another way each time."""
        newest, echo = divmod(step, self.recipe.echoes)
        number = max(newest - echo * ECHO_LAG, 0)
        if number not in self._kept:
            made = self._batch(number) if echo else self._batches.take(number)
            self._kept[number] = Batch._make(None if each is None else each.to(self.device) for each in made)
        batch, turn = self._kept[number], level_turn(echo).to(self.device)
        self._kept.pop(newest - (self.recipe.echoes - 1) * ECHO_LAG - 1, None)
        with torch.autocast(self.device.type, enabled=False):
            groups, centers = turned(batch.groups.float(), turn), turned(batch.centers, turn)
            return batch._replace(
                groups=groups, centers=centers, naming=batch.naming and turned_naming(batch.naming, turn)
            )

    def _overlaps(self, shape: LabelledShape, patches: Patches, named: np.ndarray) -> Iterator[float]:
        parts, found = shape.part[patches.source_rows], np.array(self.known.names)[named]
        for number, name in enumerate(shape.names):
            if (true := parts == number).sum() >= LEAST_SCORED_POINTS:
                yield point_iou(found == name, true)

    def _batch(self, number: int) -> Batch:
        recipe, rng = self.recipe, np.random.default_rng([self.recipe.seed, number])
        odds = [0.85, 0.1, 0.05] if number * recipe.echoes < 0.85 * self.steps else [0.3, 0.3, 0.4]
        count = max(recipe.encoder.patches // (rng.choice([4, 2, 1], p=odds) if recipe.thinning else 1), 1)
        config, rows, namings = recipe.encoder.model_copy(update={"patches": count}), [], []
        for _ in range(max(recipe.patches_per_step // count, 1)):
            shape = (
                self.augmenter.stranger(rng) if rng.random() < recipe.strangers else self.augmenter.draw(rng)
            )
            patches = patches_for(config, shape.cloud, first_center=int(rng.integers(len(shape.part))))
            names = point_names(shape, patches, self.known.names)[patches.center_rows]
            colours = colour_names(patches.rgb[patches.center_rows])
            category = (*self.known.categories, shape.category).index(shape.category)
            rows.append((patches.groups(), patches.centers, names, colours, category))
            if recipe.segmenter:
                namings.append(Naming.of(shape, patches, self.known, rng))
        columns = [torch.from_numpy(np.stack(each)) for each in zip(*rows, strict=True)]
        batch = Batch._make([*columns, NamingBatch.of(namings) if namings else None])
        return batch._replace(groups=batch.groups.half())


def level_turn(number: int) -> Tensor:
    """Return one of the eight (3, 3) ways to turn and mirror a square about +Z. The first changes nothing."""
    number = number * 3 % 8  # an order in which the first few differ most
    x, y = [(1, 1), (-1, -1), (-1, 1), (1, -1)][number // 2]
    turn = torch.diag(torch.tensor([x, y, 1.0]))
    return turn[[1, 0, 2]] if number % 2 else turn


def turned(rows: Tensor, turn: Tensor) -> Tensor:
    """Turn the first three columns of `rows`."""
    return torch.cat([rows[..., :3] @ turn.T, rows[..., 3:]], dim=-1)


def turned_naming(naming: NamingBatch, turn: Tensor) -> NamingBatch:
    probes = naming.probes
    place, colour, moments, shift, spacing = probes.traits.split([3, 3, 6, 3, 1], dim=2)
    square = turn @ moments[..., [0, 1, 2, 1, 3, 4, 2, 4, 5]].unflatten(2, (3, 3)) @ turn.T
    moments = square.flatten(2)[..., [0, 1, 2, 4, 5, 8]]
    traits = torch.cat([place @ turn.T, colour, moments, shift @ turn.T, spacing], dim=2)
    front, left = (naming.facing @ turn[:2, :2].T).unbind(dim=1)
    mirror = turn[0, 0] * turn[1, 1] - turn[0, 1] * turn[1, 0]  # in which the left side becomes the right
    return naming._replace(
        probes=ProbeBatch(traits, probes.patches, turned(probes.links, turn)),
        facing=torch.stack([front, left * mirror], dim=1),
    )
