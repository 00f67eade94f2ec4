"""Showing an object's views to the image models, and carrying what they see back to its surface."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from scipy.sparse import csr_array
from torch import Tensor

from plotllm.errors import ModelError
from plotllm.geometry.search import PointIndex
from plotllm.parts.cells import CELLS, Cells
from plotllm.parts.head import Sight
from plotllm.parts.rendering import CAMERAS, Picture
from plotllm.parts.towers import SIGLIP_GRID, Dino, MiniLM, Siglip, Tokens, Weights
from plotllm.progress import note

PICTURE_SIZE = 448
DINO_GRID = 18
BORROWED = 0.05  # how much a hidden point's copy of its neighbour counts

SIGLIP, DINO, MINILM = (
    "google/siglip2-base-patch16-224",
    "facebook/dinov2-small",
    "sentence-transformers/all-MiniLM-L6-v2",
)
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DOWNLOADS = {  # the files of each, and their size
    SIGLIP: (("tokenizer.model", "model.safetensors"), "1.5 GB"),
    DINO: (("model.safetensors",), "88 MB"),
    MINILM: (("tokenizer.json", "model.safetensors"), "91 MB"),
    SMOLLM: (("config.json", "tokenizer.json", "model.safetensors"), "271 MB"),
}


@dataclass(frozen=True)
class Gaze:
    """How closely to look. The head was trained on these defaults."""

    cameras: Sequence[tuple[int, int]] = CAMERAS
    spare_views: Sequence[int] = (7, 5)  # the second view from below, and the second from above
    most_squares: int = 750  # of SigLIP's, past which spare views are left out
    picture_size: int = PICTURE_SIZE
    dino_grid: int = DINO_GRID
    cells: int = CELLS


CAREFUL = Gaze()


@dataclass(frozen=True, eq=False)
class Towers:
    siglip: Siglip
    dino: Dino
    minilm: MiniLM

    @classmethod
    def load(cls, device: torch.device, dtype: torch.dtype) -> "Towers":
        """Download what is not in the hub's cache. With all of it there, nothing touches the network."""
        siglip, dino, minilm = (hub_folder(name) for name in (SIGLIP, DINO, MINILM))
        return cls(
            Siglip(Weights(siglip, device, dtype)),
            Dino(Weights(dino, device, dtype)),
            MiniLM(Weights(minilm, device, dtype)),
        )

    @property
    def device(self) -> torch.device:
        return self.siglip.weights.device


@dataclass(frozen=True, eq=False)
class Look:
    """What the image models made of some pictures."""

    siglip: Siglip
    points: np.ndarray
    pictures: Sequence[Picture]
    words: Tokens
    looks: Tokens

    @classmethod
    def at(
        cls, towers: Towers, points: np.ndarray, pictures: Sequence[Picture], gaze: Gaze = CAREFUL
    ) -> "Look":
        pixels = np.stack([each.pixels for each in pictures])
        words = towers.siglip.look(pixels, covered_squares(pictures, SIGLIP_GRID))
        return cls(
            towers.siglip,
            points,
            pictures,
            words,
            towers.dino.look(pixels, covered_squares(pictures, gaze.dino_grid)),
        )

    @property
    def summary(self) -> Tensor:
        """SigLIP's reading of the whole object."""
        return torch.nn.functional.normalize(self.words.summaries.mean(dim=0), dim=0)

    def sight(self, cells: Cells) -> Sight:
        words = self.siglip.aligned(self.averaged(self.words, cells.members))
        xyz, rgb, groups = map(torch.from_numpy, cells.marks)
        measures, normals, areas, paths = map(
            torch.from_numpy, (cells.measures, cells.normals, cells.areas, cells.paths)
        )
        sight = Sight(
            measures, xyz, rgb, normals, groups, areas, paths, words, self.averaged(self.looks, cells.members)
        )
        return sight.to(words.device)

    def averaged(self, tokens: Tokens, members: csr_array) -> Tensor:
        """Return, for each set of points (·, N), the mean of the tokens that show them."""
        sources, weights = self._showing
        grid, places = tokens.rows.shape[1], np.stack([each.places[sources] for each in self.pictures])
        column, row = (places * grid).astype(int).clip(0, grid - 1).transpose(2, 0, 1)
        showing = tokens.rows[np.arange(len(row))[:, None], row, column].T
        starts = np.arange(len(sources) + 1) * len(row)
        shown = csr_array((weights.T.ravel(), showing.ravel(), starts), (len(sources), len(tokens.features)))
        shares = torch.from_numpy((members @ shown).toarray()).to(tokens.features)
        return shares / shares.sum(dim=1, keepdim=True) @ tokens.features

    @cached_property
    def _showing(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's nearest visible one, and how well each view (V, N) shows that."""
        seen = np.stack([each.seen for each in self.pictures])
        seen += not seen.any()  # an object too thin to cover a pixel
        shows, sources = seen.any(axis=0), np.arange(len(self.points))
        nearest = PointIndex(self.points[shows]).nearest(self.points[~shows], 1)[0][:, 0]
        sources[~shows] = np.flatnonzero(shows)[nearest]
        return sources, seen[:, sources] * np.where(shows, 1, BORROWED).astype(np.float32)


def affordable(pictures: Sequence[Picture], gaze: Gaze = CAREFUL) -> list[Picture]:
    """A compact object fills its views, which makes them slow, and hides little of itself. It gets fewer."""
    kept, squares = list(range(len(pictures))), covered_squares(pictures, SIGLIP_GRID).sum(axis=(1, 2))
    for spare in gaze.spare_views:
        if squares[kept].sum() > gaze.most_squares:
            kept.remove(spare)
    return [pictures[each] for each in kept]


def covered_squares(pictures: Sequence[Picture], grid: int) -> np.ndarray:
    """Return which squares (V, G, G) show some of the object."""
    covered = np.stack([each.covered for each in pictures])
    starts = np.arange(grid) * covered.shape[1] // grid
    return np.logical_or.reduceat(np.logical_or.reduceat(covered, starts, axis=2), starts, axis=1)


def hub_folder(repository: str) -> Path:
    files, size = DOWNLOADS[repository]
    cached = [try_to_load_from_cache(repository, name) for name in files]
    if all(isinstance(each, str) for each in cached):
        return Path(str(cached[0])).parent
    note(f"downloading {repository} ({size}, Apache-2.0) into the Hugging Face cache; later runs reuse it")
    try:
        paths = [hf_hub_download(repository, name) for name in files]
    except Exception as error:  # the hub client passes on its HTTP library's errors
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:120]
        raise ModelError(
            f"this model needs {repository}, which is not in the cache and could not be downloaded "
            f"({reason}). Connect and try again, or use --model bundled, which works offline but knows "
            "only about 30 kinds of object and is for non-commercial use only"
        ) from error
    return Path(paths[0]).parent
