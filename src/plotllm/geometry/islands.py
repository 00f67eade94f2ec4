"""Stretches of one label on a cut mesh, and tidying away those that are specks or have spilt over a crease.

Lengths are in spacings, as in `borders`.
"""

from typing import NamedTuple

import numpy as np

from plotllm.geometry.graph import components
from plotllm.geometry.shards import NEXT, Shards
from plotllm.geometry.welding import Welded, triangle_areas

STRIP = 3.0  # an island that is narrower than this, on average along its border, is a strip or a dot
SPECK = 300.0  # an area
SPECK_SHARE = 0.1  # of the label's largest stretch
MOST_TIDIED = 0.015  # tidying takes no label's area further than this share from what its samples say


class Islands(NamedTuple):
    """An island ends at another label, or at a crease."""

    labels: np.ndarray
    areas: np.ndarray
    borders: np.ndarray  # the length that each shares with other labels on its facet

    @classmethod
    def of(cls, mesh: Welded, cut: Shards, labels: np.ndarray, uncut_areas: np.ndarray) -> "Islands":
        """The shards' corners hold islands, or -1 on a border. Other faces add `uncut_areas` to each."""
        xyz, own, count = cut.xyz(mesh), cut.own_labels(), len(labels)
        rows, edges = np.nonzero((cut.labels & cut.labels[:, NEXT]) < 0)
        borders = np.linalg.norm(xyz[rows, (edges + 1) % 3] - xyz[rows, edges], axis=1)
        areas = np.bincount(own, triangle_areas(xyz), count) + uncut_areas
        return cls(labels, areas, np.bincount(own[rows], borders, count))

    def tidied(
        self, corners: np.ndarray, creases: np.ndarray, given: np.ndarray, pins: np.ndarray, spacing: float
    ) -> np.ndarray:
        """Return new labels.

        Islands meet at the `corners` (n, 3) of uncut triangles, and in the pairs `creases` (2, n).
        `given` is the area that each label should have, and no island goes to a label with another pin.
        """
        labels = self.labels.copy()
        totals = np.bincount(labels, self.areas, len(given))
        surplus, allowed = totals - given, MOST_TIDIED * given

        def absorb(groups: np.ndarray, is_small: np.ndarray, contacts: np.ndarray) -> None:
            """Give each small group of islands the label of its largest neighbour, from the smallest up."""
            areas, owners = np.bincount(groups, self.areas), np.zeros(groups.max() + 1, labels.dtype)
            owners[groups] = labels
            small, large = np.hstack([groups[contacts], groups[contacts[::-1]]])
            may = is_small[small] & (areas[large] > areas[small]) & (owners[small] != owners[large])
            may &= pins[owners[small]] == pins[owners[large]]
            order = np.flatnonzero(may)[np.lexsort([areas[large[may]], areas[small[may]]])]
            taken = []
            for speck, host in dict(zip(small[order].tolist(), large[order].tolist(), strict=True)).items():
                old, new, area = owners[speck], owners[host], areas[speck]
                if area - surplus[old] <= allowed[old] and area + surplus[new] <= allowed[new]:
                    surplus[old], surplus[new] = surplus[old] - area, surplus[new] + area
                    areas[host] += area  # which goes with it, if it is tidied away in its turn
                    taken.append((speck, host))
            for speck, host in reversed(taken):
                owners[speck] = owners[host]
            labels[:] = owners[groups]

        contacts = np.stack([corners, corners[:, NEXT]])[:, corners != corners[:, NEXT]]
        absorb(np.arange(len(labels)), self.areas < STRIP * spacing * self.borders, contacts)

        contacts = np.hstack([contacts, creases])
        is_alike = labels[contacts[0]] == labels[contacts[1]]
        stretches = components(contacts[0, is_alike], contacts[1, is_alike], len(labels))
        areas, largest = np.bincount(stretches, self.areas), np.zeros(len(given))
        np.maximum.at(largest, labels, areas[stretches])
        limits = np.zeros(len(areas))
        limits[stretches] = np.minimum(SPECK * spacing**2, SPECK_SHARE * largest[labels])
        absorb(stretches, areas < limits, contacts[:, ~is_alike])
        return labels
