"""The borders that a mesh's maker left in it: separate shells, materials and creases."""

from dataclasses import dataclass

import numpy as np

from plotllm.files import Shape
from plotllm.files.pieces import spans
from plotllm.geometry.graph import components, triangle_components
from plotllm.geometry.welding import CREASE, face_normals, first_alike

VALLEY = np.cos(np.radians(25))  # a concave edge separates parts at a gentler angle
MOST_CREASED = 250_000  # a denser mesh has rounded edges, and would only be slow
SAME_AREA = 0.01  # copies of a shell differ by less than this share


@dataclass(frozen=True, eq=False)
class Shells:
    """Each array numbers the faces (F,) from zero, in an order that means nothing."""

    shell: np.ndarray  # joined through shared corners
    copies: np.ndarray  # shells of the same size, such as four wheels
    material: np.ndarray  # of one material and one node
    lump: np.ndarray  # joined within a material, but not across a valley
    facet: np.ndarray  # joined within a material, but not across any crease
    normals: np.ndarray  # float32 (F, 3) in the file's axes
    areas: np.ndarray

    @classmethod
    def of(cls, shape: Shape) -> "Shells":
        vertices, faces = shape.triangles()
        # Files repeat a vertex wherever its normal or colour changes, so corners are matched by position.
        corners = first_alike(vertices)[faces]
        joined = triangle_components(corners, np.zeros(len(vertices), np.int32))
        shell = numbered(joined[corners[:, 0]])

        normals, areas = face_normals(vertices, faces)
        material = _materials(shape, len(faces))
        lump = facet = numbered(shell, material)
        if len(faces) <= MOST_CREASED:
            one, other = _neighbouring_faces(corners)
            bend = np.einsum("ij,ij->i", normals[one], normals[other])
            step = shape.anchors[other] - shape.anchors[one]
            concave = np.einsum("ij,ij->i", step, normals[one] - normals[other]) > 0
            alike = material[one] == material[other]
            smooth, convex = alike & (bend > CREASE), alike & ((bend > VALLEY) | ~concave)
            facet = components(one[smooth], other[smooth], len(faces))
            lump = components(one[convex], other[convex], len(faces))
        return cls(shell, _copies(shell, areas), material, lump, facet, normals, areas)


def numbered(*labels: np.ndarray) -> np.ndarray:
    """Number the distinct combinations of some labels, none of them negative."""
    combined = np.zeros(len(labels[0]), np.int64)
    for each in labels:
        combined = combined * (each.max(initial=0) + 1) + each
        if combined.max(initial=0) <= 4 * len(combined):  # counting is then quicker than sorting
            combined = (np.cumsum(np.bincount(combined) > 0) - 1)[combined]
        else:
            combined = np.unique(combined, return_inverse=True)[1]
    return combined


def _materials(shape: Shape, count: int) -> np.ndarray:
    numbers: dict[int, int] = {}
    (material, node), nodes = np.zeros((2, count), np.int64), 0
    for mesh, span in spans([piece for piece in shape.pieces if piece.faces is not None]):
        own = np.array([numbers.setdefault(id(each), len(numbers)) for each in mesh.materials])
        material[span] = own[0] if mesh.face_material is None else own[mesh.face_material]
        node[span] = nodes + (0 if mesh.face_node is None else mesh.face_node)
        nodes += len(mesh.nodes)
    return numbered(material, node)


def _neighbouring_faces(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    corners = corners.astype(np.int64)
    following = np.roll(corners, 1, axis=1)
    edges = (np.minimum(corners, following) * (corners.max() + 1) + np.maximum(corners, following)).ravel()
    order = np.argsort(edges)
    shared = np.flatnonzero(np.diff(edges[order]) == 0)
    return order[shared] // 3, order[shared + 1] // 3


def _copies(shell: np.ndarray, areas: np.ndarray) -> np.ndarray:
    counts, sizes = np.bincount(shell), np.bincount(shell, areas)
    order = np.lexsort([sizes, counts])
    differs = (np.diff(counts[order]) != 0) | (np.diff(sizes[order]) > SAME_AREA * sizes[order][1:])
    copies = np.empty(len(counts), np.int64)
    copies[order] = np.append(0, np.cumsum(differs))
    return copies[shell]
