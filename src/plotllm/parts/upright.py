"""Which way is up, for a file that does not say."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from plotllm.files.picture.views import camera
from plotllm.geometry.cloud import AXES, z_up_rotation
from plotllm.geometry.search import PointIndex
from plotllm.parts.head import LOOKS, WORDS
from plotllm.parts.looking import covered_squares
from plotllm.parts.rendering import Picture, Scene
from plotllm.parts.towers import SIGLIP_GRID, Dino, Siglip

GRID, PICTURE_SIZE = 12, 240
CAMERA = camera(35, 22)
TURNS = np.array([z_up_rotation(axis) for axis in AXES])  # each puts one axis up
# Where each axis (column) points once each turn (row) is made, as a place in AXES.
DIRECTIONS = np.einsum("tij,aj,bi->tab", TURNS, TURNS[:, 2], TURNS[:, 2]).argmax(axis=2)
STANCE = 16  # measures of how an object would stand on one side
CLOSE = 3.0  # axes whose logits are within this of the best get a second opinion


def turned_pictures(scene: Scene, turned: np.ndarray) -> list[Picture]:
    """Draw an object, after turning it, with each of the six axes up."""
    return scene.pictures(list(CAMERA @ TURNS @ turned), PICTURE_SIZE)


def second_look(siglip: Siglip, pictures: Sequence[Picture]) -> Tensor:
    """SigLIP knows better than DINOv2 how a camera or an ice cream is held, but takes four times as long."""
    pixels = np.stack([each.pixels for each in pictures])
    return siglip.look(pixels, covered_squares(pictures, SIGLIP_GRID)).summaries


class Glance(NamedTuple):
    """An object with each of the six axes up in turn. Training stacks these."""

    looks: Tensor  # (6, 3 * LOOKS)
    stances: Tensor  # (6, STANCE)

    @classmethod
    def at(cls, dino: Dino, scene: Scene, pictures: Sequence[Picture], turned: np.ndarray) -> "Glance":
        covered = covered_squares(pictures, GRID)
        tokens = dino.look(np.stack([each.pixels for each in pictures]), covered)
        squares, weights = tokens.features.cpu()[tokens.rows], torch.from_numpy(covered).float()
        weights /= weights.sum(dim=(1, 2), keepdim=True).clamp(min=1)
        # How the features change down the picture and across it says more about up than their mean does.
        ramp, slopes = torch.linspace(-2, 2, GRID), []
        for along in (ramp[:, None], ramp[None]):
            centred = along - (weights * along).sum(dim=(1, 2), keepdim=True)
            slopes.append(torch.einsum("vij,vijd->vd", weights * centred, squares))
        some = scene.points[np.random.default_rng(0).permutation(len(scene.points))[:4096]]
        stances = [_stance((some @ turn.T).astype(np.float32)) for turn in TURNS @ turned]
        return cls(torch.cat([tokens.summaries.cpu(), *slopes], dim=1), torch.tensor(stances).float())


class UpProbe(nn.Module):
    upright: Tensor  # times a second look, it gives a logit to add

    def __init__(self) -> None:
        super().__init__()
        self.looks = nn.Sequential(
            nn.Dropout(0.3), nn.Linear(3 * LOOKS, 96), nn.GELU(), nn.Linear(96, len(AXES))
        )
        self.register_buffer("upright", torch.zeros(WORDS))
        self.stances = nn.Sequential(nn.Linear(STANCE, 32), nn.GELU(), nn.Linear(32, 1))

    def forward(self, glance: Glance) -> tuple[Tensor, Tensor]:
        """Return the logits (..., 6) of each axis being up, and each view's own (..., 6, 6)."""
        seen = self.looks(glance.looks / 2)
        votes = seen.gather(-1, torch.from_numpy(DIRECTIONS).to(seen.device).expand_as(seen))
        return votes.mean(dim=-2) + self.stances(glance.stances)[..., 0], votes


def _stance(xyz: np.ndarray) -> list[float]:
    """Things stand on a broad, flat foot, and are seldom their own mirror image from top to bottom."""
    low, high = xyz.min(axis=0), xyz.max(axis=0)
    size, centred = high - low + 1e-3, xyz - (low + high) / 2
    heights, index = centred[:, 2] / size[2] + 0.5, PointIndex(centred)
    mirrors = [np.sqrt(index.nearest(centred[:512] * (1 - 2 * axis), 1)[1]).mean() for axis in np.eye(3)]
    across, along = np.sort(size[:2])
    measures = [size[2], across, along, 4 * heights.mean() - 2, 4 * heights.std()]
    measures += list(np.log(np.array([mirrors[2], *np.sort(mirrors[:2])]) + 0.01) + 3)
    for end in (heights, 1 - heights):
        for depth in (0.015, 0.1):
            foot = centred[end < end.min() + depth, :2]
            measures += [np.log(len(foot) / len(xyz)) / 2 + 2, 2 * np.prod(np.ptp(foot, axis=0) / size[:2])]
    return [float(each) for each in measures]
