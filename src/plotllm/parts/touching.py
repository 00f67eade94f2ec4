"""Telling apart the instances of a part where they touch."""

from dataclasses import replace
from statistics import multimode

import numpy as np

from plotllm.geometry.surface import Surface
from plotllm.parts.cells import Marks
from plotllm.parts.finder import Found
from plotllm.parts.shells import numbered
from plotllm.parts.vocabulary import singular

FLUSH, FLUSH_SHARE = ("drawer", "door"), 0.2
# Copies of a shell are several of these. For other parts they are not: five slats are one backrest.
REPEATED = {
    *("leg", "foot", "finger", "toe", "claw", "tooth", "eye", "ear", "horn", "wing", "fin", "feather"),
    *("leaf", "frond", "petal", "fruit", "berry", "coconut", "egg", "candle", "book", "cushion", "pillow"),
    *("blade", "button", "key", "switch", "step", "stair", "rung", "slat", "spoke", "plank", "shelf"),
    *("string", "tile", "link", "bead"),
}
SECTIONS, SECTION = 5, 0.12  # from the foot of a leg upwards, and the share of its height in each
COPIED = 0.4  # the share of a piece that copies must make up
WHOLE_COPY = 0.4  # of the largest: a copy with less inside the mask is a stray edge


def parted(found: Found, surface: Surface, points: Marks, areas: np.ndarray) -> Found:
    """Return the part with its instances numbered, unless the file's nodes have done that."""
    if not found.mask.any() or (found.pieces is not None and found.pieces.max() > 0):
        return found
    shells, copies = points.groups[:, :2].T
    if found.title in FLUSH:
        return replace(found, pieces=_flush(found.mask, surface.xyz, shells, areas))
    if (noun := singular(found.title).rpartition(" ")[2]) not in REPEATED:
        return found
    pieces = surface.pieces(found.mask)
    if noun == "leg":
        pieces = _standing(pieces, surface)
    return replace(found, pieces=_copied(pieces, shells, copies, areas))


def _flush(mask: np.ndarray, xyz: np.ndarray, shells: np.ndarray, areas: np.ndarray) -> np.ndarray | None:
    """Drawers and doors differ in size, but each is a shell, and they face one way."""
    sizes = np.bincount(shells[mask], areas[mask])
    large = np.flatnonzero(sizes > FLUSH_SHARE * sizes.max())
    thinnest = {np.ptp(xyz[mask & (shells == each)], axis=0).argmin() for each in large}
    if len(large) < 2 or len(thinnest) > 1:
        return None
    return np.where(mask & np.isin(shells, large), shells, -1)


def _standing(pieces: np.ndarray, surface: Surface) -> np.ndarray:
    """Split legs that hips or stretchers join, where most low cross-sections agree on their number."""
    split, heights = pieces.copy(), surface.xyz[:, 2]
    for piece in (pieces == number for number in range(pieces.max() + 1)):
        level = (heights - heights[piece].min()) / max(np.ptp(heights[piece]), 1e-6) // SECTION
        sections = [surface.pieces(piece & (level == each)) for each in range(SECTIONS)]
        counts = [each.max() + 1 for each in sections]
        if (count := multimode(counts)[0]) > 1 and counts.count(count) > 1:
            owners = surface.spread(sections[counts.index(count)], np.flatnonzero(piece))
            split[piece] = split.max() + 1 + owners
    split[split >= 0] = numbered(split[split >= 0])
    return split


def _copied(pieces: np.ndarray, shells: np.ndarray, copies: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Split each piece that is largely copies of one shell. Its other points are left at -1."""
    split, first_free = pieces.copy(), pieces.max() + 1
    for rows in (np.flatnonzero(pieces == number) for number in range(first_free)):
        shares = np.bincount(copies[rows], areas[rows]) / areas[rows].sum()
        copied = rows[copies[rows] == shares.argmax()]
        sizes = np.bincount(shells[copied], areas[copied])
        whole = np.flatnonzero(sizes > WHOLE_COPY * sizes.max())
        if shares.max() > COPIED and len(whole) > 1:
            split[rows] = np.where(np.isin(shells[rows], whole), first_free + shells[rows], -1)
    return split
