"""Telling apart the instances of a part where they touch, by the shells that the mesh's maker left."""

from dataclasses import replace

import numpy as np

from plotllm.geometry.surface import Surface
from plotllm.parts.cells import Marks
from plotllm.parts.finder import Found
from plotllm.parts.vocabulary import singular

FLUSH, FLUSH_SHARE = ("drawer", "door"), 0.2
# Copies of a shell are several of these. For other parts they are not: five slats are one backrest.
REPEATED = {
    *("leg", "foot", "finger", "toe", "claw", "tooth", "eye", "ear", "horn", "wing", "fin", "feather"),
    *("leaf", "frond", "petal", "fruit", "berry", "coconut", "egg", "candle", "book", "cushion", "pillow"),
    *("blade", "button", "key", "switch", "step", "stair", "rung", "slat", "spoke", "plank", "shelf"),
    *("string", "tile", "link", "bead"),
}
COPIED = 0.4  # the share of a piece that copies must make up
WHOLE_COPY = 0.4  # of the largest: a copy with less inside the mask is a stray edge


def parted(found: Found, surface: Surface, points: Marks, areas: np.ndarray) -> Found:
    """Return the part with its instances numbered, unless the file's nodes have done that."""
    if not found.mask.any() or (found.pieces is not None and found.pieces.max() > 0):
        return found
    shells, copies = points.groups[:, :2].T
    if found.title in FLUSH:
        return replace(found, pieces=_flush(found.mask, surface.xyz, shells, areas))
    if singular(found.title).rpartition(" ")[2] in REPEATED:
        return replace(found, pieces=_copied(surface.pieces(found.mask), shells, copies, areas))
    return found


def _flush(mask: np.ndarray, xyz: np.ndarray, shells: np.ndarray, areas: np.ndarray) -> np.ndarray | None:
    """Drawers and doors differ in size, but each is a shell, and they face one way."""
    sizes = np.bincount(shells[mask], areas[mask])
    large = np.flatnonzero(sizes > FLUSH_SHARE * sizes.max())
    thinnest = {np.ptp(xyz[mask & (shells == each)], axis=0).argmin() for each in large}
    if len(large) < 2 or len(thinnest) > 1:
        return None
    return np.where(mask & np.isin(shells, large), shells, -1)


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
