"""Shortlisting summaries by one bit for each of their numbers, which scans a million in a blink.

A text lies far from every picture in SigLIP's space, so trees and graphs over the pictures guide it poorly.
A scan of everything does not mind, and needs no training.
"""

from collections.abc import Iterable

import numpy as np

from plotllm.geometry.jit import kernel
from plotllm.library.store import Block

_SIGNS = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0) * np.float32(2) - 1  # (8, 256)


def shortlist(blocks: Iterable[Block], query: np.ndarray, discount: float, count: int) -> np.ndarray:
    """Return about the `count` assets with the highest summary · query - discount * baseline."""
    table = query.reshape(-1, 8) @ _SIGNS  # what each value of each byte adds
    ids, scores, least = np.zeros(0, np.int64), np.zeros(0, np.float32), -np.inf
    for block in blocks:
        new = _sums(block.bits, table) * block.scales + block.centre @ query - discount * block.baselines
        good = new > least
        ids, scores = np.append(ids, block.ids[good]), np.append(scores, new[good])
        if len(ids) > 2 * count:
            best = np.argpartition(-scores, count)[:count]
            ids, scores, least = ids[best], scores[best], scores[best].min()
    return ids[np.argsort(-scores)[:count]]


@kernel
def _sums(bits: np.ndarray, table: np.ndarray) -> np.ndarray:
    sums = np.empty(len(bits), np.float32)
    for row in range(len(bits)):
        a = b = c = d = np.float32(0)  # four sums, so that none waits for the last addition
        for at in range(0, bits.shape[1], 4):
            a += table[at, bits[row, at]]
            b += table[at + 1, bits[row, at + 1]]
            c += table[at + 2, bits[row, at + 2]]
            d += table[at + 3, bits[row, at + 3]]
        sums[row] = a + b + c + d
    return sums
