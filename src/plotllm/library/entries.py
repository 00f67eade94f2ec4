"""What an index keeps of one asset: enough to answer any words without opening the file again."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from plotllm.files.picture.palette import part_colour

PICTURE_SIDE, MAP_SIDE = 208, 104
BETTER_VIEW = 1.5  # the view from behind is shown only if it has this much more of the parts


class Facts(NamedTuple):
    """What a catalogue says of an asset."""

    kind: str
    caption: str
    parts: list[str]  # largest first
    size: list[float]  # along the file's x, y and z, in its units
    faces: int  # 0 for a cloud
    points: int  # that belong to no face
    up: str


class Sighting(NamedTuple):
    """What the head said of one name."""

    presence: float  # the log odds that the asset has such a part
    quality: float  # the IoU to expect of its mask, if it has

    @property
    def strength(self) -> float:
        return self.quality / (1 + math.exp(-self.presence))


@dataclass(frozen=True, eq=False)
class Regions:
    """The image models' features, averaged over groups of like cells."""

    words: np.ndarray  # int8 (R, 768) SigLIP's, centred; times `scales`, they are comparable with text
    scales: np.ndarray  # float32 (R,)
    usual: np.ndarray  # float32 (R,) how well each matches part names in general
    of_cell: np.ndarray  # uint8 (C,)
    areas: np.ndarray  # float32 (C,) of the cells

    def matches(self, words: np.ndarray) -> np.ndarray:
        """Return the log odds (..., R) that each region shows a word (..., 768) and not another part."""
        return words @ self.words.T.astype(np.float32) * self.scales * 100 - self.usual

    def weights(self, cells: np.ndarray) -> np.ndarray:
        """Return each region's share (R,) of some cells."""
        weights = np.bincount(self.of_cell, self.areas * cells, len(self.scales))
        return (weights / max(weights.sum(), 1e-9)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Thumbnails:
    """Two views from opposite sides, and the cell that each pixel shows."""

    pictures: bytes  # WebP, the views side by side
    cells: bytes  # PNG, likewise: 0 for the background, else the cell plus one

    @classmethod
    def of(cls, pixels: np.ndarray, cells: np.ndarray) -> "Thumbnails":
        picture = Image.fromarray(pixels).resize((2 * PICTURE_SIDE, PICTURE_SIDE), Image.Resampling.LANCZOS)
        return cls(_encoded(picture, "WEBP", quality=70, method=2), _encoded(Image.fromarray(cells), "PNG"))

    def draw(self, parts: Sequence[np.ndarray] = ()) -> Image.Image:
        """Return the view that shows more of the parts (masks of cells), with those lit."""
        cells = np.asarray(Image.open(io.BytesIO(self.cells)))
        shown = [np.append(False, part)[cells] for part in parts]
        front, back = (sum(each[:, at : at + MAP_SIDE].sum() for each in shown) for at in (0, MAP_SIDE))
        picture = Image.open(io.BytesIO(self.pictures)).convert("RGB")
        if front + back:
            picture = _lit(picture, shown)
        left = PICTURE_SIDE if back > BETTER_VIEW * front else 0
        return picture.crop((left, 0, left + PICTURE_SIDE, PICTURE_SIDE))


@dataclass(frozen=True, eq=False)
class Entry:
    facts: Facts
    summary: np.ndarray  # (768,) SigLIP's reading of the whole, a unit vector
    baseline: float  # how well that matches kinds in general, in logits
    colours: np.ndarray  # (len(COLOURS),) each one's share of the visible surface; zeros without colour
    look: np.ndarray  # (384,) DINOv2's reading of the whole, a unit vector
    form: np.ndarray  # its geometry, whatever its pose and scale
    sightings: dict[str, Sighting]  # of each part that was looked for, in the singular
    masks: np.ndarray  # bool (S, C), in the order of `sightings`
    regions: Regions
    looks: np.ndarray  # int8 (R, 384) the direction of DINOv2's features in each region
    thumbnails: Thumbnails


def _lit(picture: Image.Image, parts: Sequence[np.ndarray]) -> Image.Image:
    """Colour the parts, and fade the rest, keeping the shading of both."""
    rgb = np.asarray(picture, np.float32) / 255
    grey = rgb.mean(axis=2, keepdims=True)
    covered = ((1 - rgb.min(axis=2, keepdims=True) - 0.03) / 0.05).clip(0, 1)  # WebP's white is not clean
    pixels = (0.48 + 0.3 * rgb + 0.22 * grey) * 255
    for number, part in sorted(enumerate(parts), key=lambda pair: -pair[1].sum()):
        mask = Image.fromarray(part.astype(np.uint8) * 255).resize(picture.size, Image.Resampling.BILINEAR)
        inside = (np.asarray(mask.filter(ImageFilter.GaussianBlur(1.2)))[..., None] / 40 - 2.2).clip(0, 1)
        pixels += inside * covered * ((0.75 + 0.3 * grey) * part_colour(number) - pixels)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    image.save(written := io.BytesIO(), kind, **options)
    return written.getvalue()
