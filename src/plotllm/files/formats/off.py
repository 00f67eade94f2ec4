"""OFF and its variants. NumPy reads the numbers, because trimesh drops OFF's colours."""

import re
from itertools import islice

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.colour import unit_colour
from plotllm.files.formats.plain_text import check_last_face, check_last_number, open_text, understated
from plotllm.files.formats.polygons import triangulate
from plotllm.files.pieces import Piece
from plotllm.files.source import Source, check_limits


def read(source: Source) -> list[Piece]:
    with open_text(source.path) as file:
        lines = filter(None, (line.partition("#")[0].strip() for line in file))
        # ModelNet joins the counts to the keyword: "OFF547 344 0".
        header = re.fullmatch(r"(?:ST)?([CN]*)OFF\s*(.*)", next(lines, ""))
        if header is None:
            raise ShapeError("is not an OFF file: it does not start with OFF")
        points, polygons = map(int, (header[2] or next(lines, "")).split()[:2])
        check_limits(points=points, faces=polygons)
        if not points:
            return []
        table = np.loadtxt(islice(lines, points), ndmin=2)
        rows = list(islice(lines, polygons))
        if len(re.findall(r"(?<!\S)[-+]?\.?\d", next(lines, ""))) > 2:  # two numbers are an edge
            raise understated(f"{points:,} vertices and {polygons:,} faces")
    if len(table) < points or len(rows) < polygons:
        raise ShapeError(f"is truncated: it promises {points:,} vertices and {polygons:,} faces")
    start = 6 if "N" in header[1] else 3
    has_colour = table.shape[1] >= start + 3 and (start == 3 or "C" in header[1])
    vertex_rgb = unit_colour(table[:, start : start + 3]) if has_colour else None
    vertices = np.ascontiguousarray(table[:, :3])
    if not rows:
        check_last_number(source)
        return [Piece(vertices, vertex_rgb=vertex_rgb)]
    faces, face_rgb = _faces(source, vertices, rows)
    return [Piece(vertices, faces, vertex_rgb, face_rgb)]


def _faces(source: Source, vertices: np.ndarray, rows: list[str]) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row is a corner count, that many vertex numbers and perhaps a colour."""
    widths = np.array([len(row.split()) for row in rows])
    numbers = np.fromstring(" ".join(rows), sep=" ")
    starts = np.cumsum(widths) - widths
    sizes = numbers[starts].astype(np.int64)
    if (widths <= sizes).any():
        raise ShapeError("is truncated or damaged: a face has fewer corners than it states")
    check_last_face(source.path, vertices, numbers[starts[-1] + 1 :][: sizes[-1]])
    places, polygon = triangulate(vertices, numbers, sizes, starts + 1)
    faces = numbers[places].astype(np.int64)

    painted = widths - sizes > 3
    colours = unit_colour(numbers[(starts + 1 + sizes)[painted, None] + np.arange(3)])
    if colours is None:
        return faces, None
    rgb = np.ones((len(rows), 3), dtype=np.float32)
    rgb[painted] = colours
    return faces, rgb[polygon]
