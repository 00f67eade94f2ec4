"""Draco's own files, through DracoPy."""

import DracoPy
import numpy as np

from plotllm.files.colour import unit_colour
from plotllm.files.pieces import Piece
from plotllm.files.source import Source


def read(source: Source) -> list[Piece]:
    decoded = DracoPy.decode(source.path.read_bytes())
    faces = np.asarray(getattr(decoded, "faces", ()), dtype=np.int64)
    return [Piece(np.asarray(decoded.points), faces if len(faces) else None, unit_colour(decoded.colors))]
