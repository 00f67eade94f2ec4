"""STL: a list of triangles, as fixed records or as text."""

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.limits import check_limits
from plotllm.files.pieces import Piece
from plotllm.files.source import Source

_HEADER_BYTES = 84
_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read(source: Source) -> list[Piece]:
    size = source.path.stat().st_size
    with source.path.open("rb") as file:
        # Binary files may start with "solid" too, but letters read as a count need more bytes than we allow.
        count = int.from_bytes(file.read(_HEADER_BYTES)[80:], "little")
        if size >= _HEADER_BYTES + count * _RECORD.itemsize:
            check_limits(faces=count)
            vertices = np.fromfile(file, _RECORD, count)["corners"].reshape(-1, 3)
        else:
            file.seek(max(0, size - 1024))
            if b"endsolid" not in file.read().lower().rpartition(b"endfacet")[2].replace(b" ", b""):
                raise ShapeError("is truncated or not an STL file: its length does not match its faces")
            file.seek(0)
            rows = (line for line in file if line.lstrip()[:6].lower() == b"vertex")
            vertices = np.loadtxt(rows, usecols=(1, 2, 3), ndmin=2).reshape(-1, 3)
    return [Piece(vertices, np.arange(len(vertices)).reshape(-1, 3))]
