"""Select similar: from one wheel to all four.

Three kinds of evidence are tried in turn: copies that the mesh's maker left, the other instances of the
model's own part, and places that look alike.
"""

import numpy as np

from plotllm.parts.natural_pieces import MOSTLY, Pieces, commonest

# How much the area and each length of two pieces may differ, as a ratio.
COPY, SAME_PART, ALIKE = 1.1, 1.45, 1.5
SCALED = 2.0  # one form at two sizes, such as a tractor's wheels
THINNEST = 0.03  # of its longest length: how much of a piece's thickness counts for nothing
INSTANCE_SIZES = 3.0
RECOGNISED = 0.6  # the IoU with which the selection must itself stand out, for its likes to be believed
REACHES = (
    1.5,
    2,
    3,
    4,
    5,
    6,
    8,
    11,
    16,
)  # how many points may look alike, in sizes of the selection
MOST_COMPARED, LEAST_POINTS = 256, 4
# The weights of what is compared at each point.
HEIGHT, REMOTENESS, FORM, COLOUR, LOOKS = 2.0, 0.7, 0.7, 1.0, 0.3


def similar(pieces: Pieces, mask: np.ndarray, looks: np.ndarray | None) -> np.ndarray:
    """Extend a mask of spots to what is like it. `looks` (N, ·) are a finder's features of its points."""
    points = pieces.points_of(mask)
    copies = _copies(pieces, mask)
    if (copies & ~mask).any() or points.sum() < LEAST_POINTS:
        return mask | copies
    seed = pieces.layout.surface.pieces(points) == 0
    found = _instances(pieces, seed)
    if not (found & ~points).any():
        found = _lookalikes(pieces, seed, looks)
    added = (found & ~points)[pieces.nearest]
    if copies.any():  # the selection keeps to the maker's borders, so its likes should
        added = (np.bincount(pieces.lumps, added) > np.bincount(pieces.lumps) / 2)[pieces.lumps]
    if pieces.lifting.aside is not None:
        added &= ~pieces.joined(pieces.lifting.aside)
    return mask | added


def _copies(pieces: Pieces, mask: np.ndarray) -> np.ndarray:
    """Return the lumps with the size and form of those that the mask is made of, if it is made of any."""
    lumps, sizes = pieces.lumps, np.bincount(pieces.lumps)
    chosen = np.bincount(lumps, mask) > MOSTLY * sizes
    chosen[0] = False
    if sizes[chosen].sum() <= MOSTLY * np.count_nonzero(mask):
        return np.zeros_like(mask)
    measures, parts = _lump_measures(pieces), np.full(len(sizes), -1)
    present, named = commonest(lumps, pieces.layout.parts[pieces.nearest])
    parts[present] = named
    like = chosen.copy()
    for lump in np.flatnonzero(chosen)[np.argsort(-sizes[chosen])][:MOST_COMPARED]:
        apart = measures - measures[lump]
        most, scaled = np.abs(apart).max(axis=1), np.ptp(apart, axis=1) < np.log(COPY)
        akin = (most < np.log(SAME_PART)) | (scaled & (most < np.log(SCALED)))
        like |= (most < np.log(COPY)) | (akin & (parts == parts[lump]) & (parts >= 0))
    like[0] = False
    return like[lumps]


def _lump_measures(pieces: Pieces) -> np.ndarray:
    """Return the logarithms (lumps, 4) of each lump's three lengths, and of the root of its area."""
    assert pieces.shells is not None
    vertices, faces = pieces.shape.triangles()
    lumps, areas = pieces.lumps[: len(faces)], pieces.shells.areas
    corners = np.nan_to_num(vertices - pieces.lifting.frame.origin, posinf=0, neginf=0).T[:, faces.T]
    sums, totals = corners.sum(axis=1), np.bincount(lumps, areas).clip(1e-300)
    means = [np.bincount(lumps, areas * axis / 3) / totals for axis in sums]
    spread = np.empty((len(totals), 3, 3))
    for i, j in zip(*np.triu_indices(3), strict=True):
        moments = ((corners[i] * corners[j]).sum(axis=0) + sums[i] * sums[j]) / 12  # exact, for a triangle
        spread[:, i, j] = spread[:, j, i] = np.bincount(lumps, areas * moments) / totals - means[i] * means[j]
    return np.log(np.column_stack([_lengths(spread), np.sqrt(totals)]))


def _lengths(spread: np.ndarray, least: float = 1e-150) -> np.ndarray:
    lengths = np.sqrt(np.linalg.eigvalsh(spread).clip(0))
    return lengths + THINNEST * lengths[..., 2:] + least


def _instances(pieces: Pieces, seed: np.ndarray) -> np.ndarray:
    """If the seed is one instance of a part that the model sees, return the others of about its size."""
    layout = pieces.layout
    part = np.bincount(layout.parts[seed] + 1).argmax() - 1
    instances = layout.pieces(layout.parts == part) + 1
    own = np.bincount(instances[seed]).argmax()
    if part < 0 or not own or _overlap(instances == own, seed) < RECOGNISED:
        return np.zeros_like(seed)
    like = np.abs(np.log(np.bincount(instances).clip(1) / seed.sum())) < np.log(INSTANCE_SIZES)
    like[[0, own]] = False
    return like[instances]


def _lookalikes(pieces: Pieces, seed: np.ndarray, looks: np.ndarray | None) -> np.ndarray:
    """Widen the set of points that resemble the seed's, and keep its islands that have the seed's form."""
    xyz, traits = pieces.layout.surface.xyz, _traits(pieces, looks)
    examples = traits[seed][:: seed.sum() // MOST_COMPARED + 1]
    unlike = (np.square(examples).sum(axis=1) - 2 * traits @ examples.T).min(axis=1) + np.square(traits).sum(
        axis=1
    )
    order, found = np.argsort(np.where(seed, -np.inf, unlike)), np.zeros_like(seed)
    spacing = np.linalg.norm(xyz - xyz[pieces.layout.surface.neighbours[:, 1]], axis=1).mean()
    form = _lengths(np.cov(xyz[seed].T), spacing / 2)
    for reach in REACHES:
        near = np.zeros_like(seed)
        near[order[: int(reach * seed.sum())]] = True
        islands = pieces.islands(near)
        own = np.bincount(islands[seed]).argmax()
        if _overlap(islands == own, seed) < RECOGNISED:
            break
        sizes = np.bincount(islands[near]) / seed.sum()
        for number in np.flatnonzero((sizes > 1 / ALIKE) & (sizes < ALIKE)):
            island = islands == number
            ratios = _lengths(np.cov(xyz[island].T), spacing / 2) / form
            # Each island is taken as it is once it has grown to the seed's size.
            is_new = number != own and found[island].sum() < seed.sum()
            if is_new and np.abs(np.log(ratios)).max() < np.log(ALIKE):
                found |= island
    return found


def _traits(pieces: Pieces, looks: np.ndarray | None) -> np.ndarray:
    """Describe each point by what stays the same when the object is mirrored, or turned about its up axis."""
    surface, lengths = pieces.layout.surface, _lengths(pieces.spreads, 1e-6)
    xyz, form = (
        surface.xyz,
        np.column_stack([lengths[:, :2], np.sqrt(pieces.spreads[:, 2, 2])]) / lengths[:, 2:],
    )
    middle = (xyz.min(axis=0) + xyz.max(axis=0)) / 2
    traits = [HEIGHT * xyz[:, 2], REMOTENESS * np.linalg.norm((xyz - middle)[:, :2], axis=1), FORM * form]
    traits.append(COLOUR * pieces.colours[surface.neighbours].mean(axis=1))
    if looks is not None:
        traits.append(LOOKS * looks)
    return np.column_stack(traits).astype(np.float32)


def _overlap(one: np.ndarray, other: np.ndarray) -> float:
    return np.count_nonzero(one & other) / np.count_nonzero(one | other)
