"""STL, through trimesh."""

from trimesh.exchange.stl import load_stl

from plotllm.errors import ShapeError
from plotllm.files.limits import check_limits
from plotllm.files.pieces import Piece
from plotllm.files.source import Source

_HEADER_BYTES, _FACE_BYTES = 84, 50


def read(source: Source) -> list[Piece]:
    size = source.path.stat().st_size
    with source.path.open("rb") as file:
        count = int.from_bytes(file.read(_HEADER_BYTES)[80:], "little")
        if size == _HEADER_BYTES + count * _FACE_BYTES:
            check_limits(faces=count)
        else:  # text, unless it was cut short; trimesh would drop an unfinished solid silently
            file.seek(max(0, size - 1024))
            if b"endsolid" not in file.read().lower().rpartition(b"endfacet")[2]:
                raise ShapeError("is truncated or not an STL file: its length does not match its faces")
        file.seek(0)
        loaded = load_stl(file)
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    return [Piece(solid["vertices"], solid["faces"]) for solid in solids]
