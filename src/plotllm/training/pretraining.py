"""Pretraining a small Point-BERT to name each patch's part and the object's category."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from plotllm.data.augment import Augmenter
from plotllm.data.labelled import UNNAMED, LabelledShape
from plotllm.geometry.patches import make_patches
from plotllm.model.config import EncoderConfig
from plotllm.model.encoder import PointEncoder
from plotllm.training.loop import LoopSettings

CATEGORY_WEIGHT = 0.3
SMOOTHING = 0.05


class EncoderRecipe(LoopSettings):
    kind: Literal["encoder"]
    parts: str  # folder of part-labelled shards, inside the data folder
    encoder: EncoderConfig
    steps: PositiveInt
    patches_per_step: PositiveInt = 2048
    drop_path: float = Field(0.1, ge=0, lt=1)


class Pretraining:
    def __init__(
        self,
        recipe: EncoderRecipe,
        train: Sequence[LabelledShape],
        val: Sequence[LabelledShape],
        device: torch.device,
    ) -> None:
        self.recipe, self.steps, self.val, self.device = recipe, recipe.steps, val, device
        self.augmenter = Augmenter(train)
        self.names = {name: i for i, name in enumerate(sorted({n for shape in train for n in shape.names}))}
        self.categories = {name: i for i, name in enumerate(sorted({shape.category for shape in train}))}
        torch.manual_seed(recipe.seed)
        self.encoder = PointEncoder(recipe.encoder, recipe.drop_path)
        with torch.no_grad():
            # Offsets within a patch are tiny beside colours, and default positions are nearly linear.
            self.encoder.get_parameter("encoder.first_conv.0.weight")[:, :3] *= 8
            self.encoder.get_parameter("pos_embed.0.weight").mul_(6)
        self.norms = [layer for layer in self.encoder.modules() if isinstance(layer, nn.BatchNorm1d)]
        for norm in self.norms:
            norm.momentum = 0.01
        self.name_head = nn.Linear(recipe.encoder.width, len(self.names))
        self.category_head = nn.Linear(recipe.encoder.width, len(self.categories))
        self.module: nn.Module = nn.ModuleList([self.encoder, self.name_head, self.category_head]).to(device)

    def losses(self, step: int) -> Iterator[Tensor]:
        rng, done = np.random.default_rng([self.recipe.seed, step]), step / self.steps
        self.module.train()
        for norm in self.norms:  # few objects give noisy statistics, so finish on the running ones
            norm.train(done < 0.5)
        # A quarter of the patches shows four times the objects for the same work; the end sees more of all.
        odds = [0.85, 0.1, 0.05] if done < 0.85 else [0.3, 0.3, 0.4]
        patches = max(self.recipe.encoder.patches // rng.choice([4, 2, 1], p=odds), 1)
        shapes = [self.augmenter.draw(rng) for _ in range(max(self.recipe.patches_per_step // patches, 1))]
        firsts = [int(rng.integers(len(shape.part))) for shape in shapes]
        name_logits, names, category_logits = self._predict(shapes, patches, firsts)
        categories = torch.tensor([self.categories[shape.category] for shape in shapes], device=self.device)
        # Small parts count for more, though not as much as large ones.
        sizes = (names[:, :, None] == names[:, None, :]).sum(dim=2)
        weights = (names != UNNAMED) * sizes**-0.3
        errors = F.cross_entropy(
            name_logits.flatten(0, 1),
            names.flatten(),
            ignore_index=UNNAMED,
            reduction="none",
            label_smoothing=SMOOTHING,
        )
        category_loss = F.cross_entropy(category_logits, categories, label_smoothing=SMOOTHING)
        yield (errors * weights.flatten()).sum() / weights.sum() + CATEGORY_WEIGHT * category_loss

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        self.module.eval()
        named, recognised = [], []
        for shape in self.val:
            name_logits, names, category_logits = self._predict([shape], self.recipe.encoder.patches, [None])
            named.append(((name_logits.argmax(dim=2) == names).sum() / names.numel()).item())
            recognised.append(category_logits.argmax().item() == self.categories.get(shape.category))
        return {"patch_accuracy": float(np.mean(named)), "category_accuracy": float(np.mean(recognised))}

    def _predict(
        self, shapes: Sequence[LabelledShape], count: int, firsts: Sequence[int | None]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return name logits (B, P, names), the true names (B, P) and category logits."""
        config, groups, centers, names = self.recipe.encoder, [], [], []
        for shape, first in zip(shapes, firsts, strict=True):
            patches = make_patches(
                shape.cloud,
                first_center=first,
                points=config.points,
                patches=count,
                group_size=config.group_size,
            )
            known = np.array([*(self.names.get(name, UNNAMED) for name in shape.names), UNNAMED])
            groups.append(patches.groups())
            centers.append(patches.centers)
            names.append(known[shape.part[patches.source_rows[patches.center_rows]]])
        inputs = [torch.from_numpy(np.stack(arrays)).to(self.device) for arrays in (groups, centers, names)]
        features = self.encoder(*inputs[:2])
        return self.name_head(features[:, 1:]), inputs[2], self.category_head(features[:, 0])
