"""From a shape to its entry, with a quicker look than `open` takes."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial import KDTree
from scipy.special import logit
from torch import Tensor

from plotllm.files import Shape
from plotllm.files.pieces import bounds, finite_rows
from plotllm.geometry.cloud import Up
from plotllm.geometry.colours import COLOURS, colour_names
from plotllm.inference.model import GeneralModel
from plotllm.library.entries import MAP_SIDE, Entry, Facts, Regions, Sighting, Thumbnails
from plotllm.library.forms import form_of
from plotllm.parts.eyes import Impression
from plotllm.parts.finder import Found
from plotllm.parts.head import Sight
from plotllm.parts.knowledge import TAUGHT
from plotllm.parts.looking import Gaze
from plotllm.parts.meanings import Meanings
from plotllm.parts.rendering import Picture
from plotllm.parts.view_finder import ViewFinder
from plotllm.parts.vocabulary import singular

# The first and third views are the thumbnails. The last is for objects that leave their views mostly empty.
QUICK = Gaze(((25, 18), (115, 28), (225, 20), (-35, 50)), (3,), 300, 336, dino_grid=12, cells=128)
REGIONS = 16
UNEXPECTED = 6  # names that are looked for because some region suggests them, though the kind does not
MAIN_COLOUR = 0.5  # of the visible surface
CERTAIN = 0.9999
CAPTIONED = 5  # parts


@torch.no_grad()
def survey(model: GeneralModel, shape: Shape, also: Sequence[str] = (), up: Up | None = None) -> Entry:
    """`also` are parts to look for, besides those that the object suggests. A declared up axis beats `up`."""
    placed = model.place(shape, None if shape.up_declared else up)
    patches, known = placed.patches, model.eyes.knowledge
    assert patches is not None
    seen, look, sight = model.eyes.observe(shape, patches, placed.aside, QUICK)
    regions, looks = _regions(seen, sight)
    names = list(dict.fromkeys([*Meanings(seen).candidates, *_suggested(seen, regions), *also]))
    guesses = seen.guess(names)
    listed = ViewFinder(seen, shape, patches, np.zeros(len(patches.xyz), int), 1).inventory()

    found: dict[str, tuple[Sighting, np.ndarray]] = {}
    for name, guess in sorted(zip(names, guesses, strict=True), key=lambda pair: pair[1].presence):
        mask = guess.logits > min(guess.logits.max() - 1, 0)
        found[singular(name)] = _sighting(guess.presence, guess.quality), mask
    for part in (each for each in listed if each.lift is not None):  # the file names it
        shares = seen.cells.members @ part.scores
        found[singular(part.title)] = _sighting(CERTAIN, part.confidence), shares >= shares.max() / 2

    shows = np.any([each.seen for each in look.pictures], axis=0)
    colours = np.zeros(len(COLOURS))
    if shape.cloud.rgb is not None and shows.any():
        colours += np.bincount(colour_names(patches.rgb[shows]), seen.areas[shows], len(COLOURS))
        colours /= colours.sum()
    views = look.pictures[0], look.pictures[2]
    return Entry(
        _facts(shape, placed.up, seen, listed, colours),
        look.summary.cpu().numpy(),
        float(known.kind_logits(look.summary).logsumexp(dim=0)),
        colours,
        F.normalize(look.looks.summaries.mean(dim=0), dim=0).cpu().numpy(),
        form_of(shape.cloud.xyz[patches.candidate_rows[::2]]),
        {name: sighting for name, (sighting, _) in found.items()},
        np.array([mask for _, mask in found.values()]),
        regions,
        looks,
        Thumbnails.of(
            np.hstack([each.pixels for each in views]), np.hstack([_cell_map(each, seen) for each in views])
        ),
    )


def _sighting(presence: float, quality: float) -> Sighting:
    return Sighting(round(float(logit(np.clip(presence, 1 - CERTAIN, CERTAIN))), 2), round(float(quality), 2))


def _regions(seen: Impression, sight: Sight) -> tuple[Regions, np.ndarray]:
    of_cell = fcluster(linkage(seen.features, "ward"), REGIONS, "maxclust") - 1
    weights = (of_cell == np.arange(of_cell.max() + 1)[:, None]) * seen.cells.areas
    members = torch.from_numpy(weights / weights.sum(axis=1, keepdims=True)).to(sight.words)
    words = members @ seen.grouping.words
    usual = (words @ seen.eyes.knowledge.head.bank.T * 100).logsumexp(dim=1).cpu().numpy()
    regions = Regions(*_in_bytes(words), usual, of_cell.astype(np.uint8), seen.cells.areas)
    return regions, _in_bytes(members @ sight.looks)[0]


def _in_bytes(vectors: Tensor) -> tuple[np.ndarray, np.ndarray]:
    scales = vectors.abs().amax(dim=1).clamp(min=1e-9) / 127
    return (vectors / scales[:, None]).round().to(torch.int8).cpu().numpy(), scales.cpu().numpy()


def _suggested(seen: Impression, regions: Regions) -> list[str]:
    known = seen.eyes.knowledge
    words = (known.name_words - known.head.centres[1]).cpu().numpy()
    peaks = regions.matches(words).max(axis=1)
    names = (known.names[row] for row in np.argsort(-peaks)[: 4 * UNEXPECTED])
    return [each for each in names if each not in seen.expected.parts and TAUGHT not in each][:UNEXPECTED]


def _facts(shape: Shape, up: str, seen: Impression, listed: Sequence[Found], colours: np.ndarray) -> Facts:
    vertices, faces = shape.triangles()
    used, loose = (
        vertices[np.bincount(faces.ravel(), minlength=len(vertices)) > 0],
        shape.anchors[len(faces) :],
    )
    corners = np.concatenate([used, loose])
    low, high = bounds(corners[finite_rows(corners)])
    kind, parts = next(iter(seen.expected.kinds)), [each.title for each in listed]
    colour = f"{COLOURS[colours.argmax()]} " if colours.max() > MAIN_COLOUR else ""
    *others, last = [each for each in parts if each not in ("body", kind)][:CAPTIONED] or [""]
    telling = f"{', '.join(others)} and {last}" if others else last
    caption = f"{colour}{kind} with {telling}" if telling else f"{colour}{kind}"
    size = [float(f"{each:.6g}") for each in high - low]
    return Facts(kind, caption[0].upper() + caption[1:], parts, size, len(faces), len(loose), up)


def _cell_map(picture: Picture, seen: Impression) -> np.ndarray:
    """Give each pixel the cell of the nearest point that shows. The map overlaps the outline."""
    cells, shows = np.zeros((MAP_SIDE, MAP_SIDE), np.uint8), picture.seen > 0
    if shows.any():
        centres = (np.indices(cells.shape)[::-1].transpose(1, 2, 0) + 0.5) / MAP_SIDE
        tree = KDTree(picture.places[shows], balanced_tree=False)
        _, nearest = tree.query(centres, distance_upper_bound=2.5 / MAP_SIDE)
        cells[:] = np.append(seen.cells.of_point[shows] + 1, 0)[nearest]
    return cells
