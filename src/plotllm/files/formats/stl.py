"""STL: a list of triangles, as fixed records or as text."""

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.formats.plain_text import open_text, understated
from plotllm.files.pieces import Piece
from plotllm.files.source import Source, check_limits

_HEADER_BYTES = 84
_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read(source: Source) -> list[Piece]:
    size = source.path.stat().st_size
    with source.path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
        count = int.from_bytes(header[80:], "little")
        # Binary files may start with "solid" too, but letters read as a count need more bytes than we allow.
        if size >= _HEADER_BYTES + count * _RECORD.itemsize and not header.startswith(b"\xff\xfe"):
            check_limits(faces=(size - _HEADER_BYTES) // _RECORD.itemsize)
            records = np.fromfile(file, _RECORD, (size - _HEADER_BYTES) // _RECORD.itemsize)
            vertices = _counted(source, records, count, size)["corners"].reshape(-1, 3)
        else:
            file.seek(max(0, size - 1024))
            tail = file.read().lower().translate(None, b" \0")
            if b"endsolid" not in tail.rpartition(b"endfacet")[2]:
                raise ShapeError("is truncated or not an STL file: its length does not match its faces")
            vertices = _text_vertices(source)
    return [Piece(vertices, np.arange(len(vertices)).reshape(-1, 3))]


def _counted(source: Source, records: np.ndarray, count: int, size: int) -> np.ndarray:
    """Return the records that are triangles. Beyond the count there may be more, or padding, or a note."""
    sizes = np.abs(records["corners"][count:]).reshape(-1, 9)
    are_triangles = ((sizes == 0) | ((sizes > 1e-30) & (sizes < 1e10))).all(axis=1) & sizes.any(axis=1)
    if not are_triangles[:16].any():
        return records[:count]
    if size != _HEADER_BYTES + records.nbytes or are_triangles.mean() < 0.9:
        raise understated(f"{count:,} faces")
    source.notices.append(f"its header states {count:,} faces, but it holds {len(records):,}; all are read")
    return records


def _text_vertices(source: Source) -> np.ndarray:
    with open_text(source.path) as file:
        rows = (line.replace(",", ".") for line in file if line.lstrip()[:6].lower() == "vertex")
        return np.loadtxt(rows, usecols=(1, 2, 3), ndmin=2).reshape(-1, 3)
