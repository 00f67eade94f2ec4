"""How a mesh's faces hang together, whatever vertices its file repeats."""

from dataclasses import dataclass

import numpy as np

from plotllm.geometry.graph import triangle_components
from plotllm.geometry.jit import kernel

CREASE = np.cos(np.radians(40))


@dataclass(frozen=True, eq=False)
class Welded:
    """A facet is a stretch of one material without creases. A spot is a vertex as one facet has it."""

    xyz: np.ndarray  # float64 (V, 3); each position has one row that `corners` uses
    corners: np.ndarray  # int32 (F, 3)
    areas: np.ndarray  # (F,)
    facets: np.ndarray  # int32 (F,)
    spots: np.ndarray  # int32 (F, 3)
    twins: np.ndarray  # for each spot, an earlier one at the same vertex, or -1

    @classmethod
    def of(cls, xyz: np.ndarray, faces: np.ndarray, materials: np.ndarray) -> "Welded":
        corners = first_alike(xyz)[faces]
        if not np.isfinite(xyz).all():  # such faces shrink to a point, so that nothing need check again
            is_finite = np.isfinite(xyz).all(axis=1)
            corners[~is_finite[corners].all(axis=1)] = is_finite.argmax()
        normals, areas = face_normals(xyz, corners)
        smooth, twins = _spots(corners, len(xyz), materials.astype(np.int32), normals, areas, CREASE)
        joined = triangle_components(smooth, np.zeros(len(twins), np.int32))
        facets = joined.astype(np.int32)[smooth[:, 0]]
        return cls(xyz, corners, areas, facets, *_spots(corners, len(xyz), facets, normals, areas, -np.inf))

    def across_creases(self) -> np.ndarray:
        """Return pairs (2, n) of spots at one vertex. Where many facets meet, a few for each will do."""
        pairs, spots, earlier = [], np.arange(len(self.twins)), self.twins
        for _ in range(3):
            spots, earlier = spots[earlier >= 0], earlier[earlier >= 0]
            pairs.append(np.stack([spots, earlier]))
            earlier = self.twins[earlier]
        return np.hstack(pairs)


def first_alike(*tables: np.ndarray) -> np.ndarray:
    """Return the first row that has each row's values, in all the tables."""
    return first_with_hash(row_hashes(*tables))


def row_hashes(*tables: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(tables[0]), np.uint64)
    for table in tables:
        _hash_rows(np.add(table, 0.0, dtype=np.float64, order="C").view(np.uint64), hashes)  # -0 becomes 0
    return hashes


def distinct(names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row with each of some hashes, and every row's place among those."""
    first = first_with_hash(names.view(np.uint64))
    is_first = first == np.arange(len(first))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first]


@kernel
def triangle_areas(corners: np.ndarray) -> np.ndarray:
    """Return the areas of triangles (n, 3, 3)."""
    areas = np.empty(len(corners))
    for row in range(len(corners)):
        a, b, c = corners[row, 0], corners[row, 1], corners[row, 2]
        ux, uy, uz, vx, vy, vz = b[0] - a[0], b[1] - a[1], b[2] - a[2], c[0] - a[0], c[1] - a[1], c[2] - a[2]
        areas[row] = (
            np.sqrt((uy * vz - uz * vy) ** 2 + (uz * vx - ux * vz) ** 2 + (ux * vy - uy * vx) ** 2) / 2
        )
    return areas


@kernel
def _hash_rows(bits: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(bits)):
        mixed = hashes[row]
        for column in range(bits.shape[1]):
            mixed = (mixed ^ bits[row, column] ^ (bits[row, column] >> np.uint64(32))) + np.uint64(1)
            mixed *= np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
            mixed ^= mixed >> np.uint64(32)
        hashes[row] = mixed


@kernel
def first_with_hash(hashes: np.ndarray) -> np.ndarray:
    """Return the first row with each row's hash. A hash table is many times faster than sorting."""
    size = 2
    while size < 2 * len(hashes):
        size *= 2
    table, first = np.full(size, -1, np.int32), np.empty(len(hashes), np.int32)
    for row in range(len(hashes)):
        place = np.int64(hashes[row] & np.uint64(size - 1))
        while table[place] >= 0 and hashes[table[place]] != hashes[row]:
            place = (place + 1) & (size - 1)
        if table[place] < 0:
            table[place] = row
        first[row] = table[place]
    return first


@kernel
def face_normals(xyz: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return unit normals and areas, which are zero for a face that is flat or not finite."""
    normals, areas = np.zeros((len(corners), 3), np.float32), np.zeros(len(corners))
    for face in range(len(corners)):
        a, b, c = corners[face, 0], corners[face, 1], corners[face, 2]
        ux, uy, uz = xyz[b, 0] - xyz[a, 0], xyz[b, 1] - xyz[a, 1], xyz[b, 2] - xyz[a, 2]
        vx, vy, vz = xyz[c, 0] - xyz[a, 0], xyz[c, 1] - xyz[a, 1], xyz[c, 2] - xyz[a, 2]
        x, y, z = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        length = np.sqrt(x * x + y * y + z * z)
        if 0 < length < np.inf:
            normals[face, 0], normals[face, 1], normals[face, 2] = x / length, y / length, z / length
            areas[face] = length / 2
    return normals, areas


@kernel
def _spots(
    corners: np.ndarray,
    vertices: int,
    groups: np.ndarray,
    normals: np.ndarray,
    areas: np.ndarray,
    least_cosine: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Number the corners: the same where faces of one group meet at a vertex and face the same way."""
    spots, latest = np.empty_like(corners), np.full(vertices, -1, np.int32)
    twins, founders, count = np.empty(corners.size, np.int32), np.empty(corners.size, np.int32), 0
    for face in range(len(corners)):
        x, y, z = normals[face, 0], normals[face, 1], normals[face, 2]
        for corner in range(3):
            vertex = corners[face, corner]
            spot = latest[vertex]
            while spot >= 0:
                other = founders[spot]
                cosine = x * normals[other, 0] + y * normals[other, 1] + z * normals[other, 2]
                # Faces without area count as alike, or a pile of them at one vertex would take forever.
                is_alike = cosine > least_cosine or (areas[face] == 0 and areas[other] == 0)
                if groups[other] == groups[face] and is_alike:
                    break
                spot = twins[spot]
            if spot < 0:
                spot, twins[count], founders[count] = count, latest[vertex], face
                latest[vertex], count = count, count + 1
            spots[face, corner] = spot
    return spots, twins[:count].copy()
