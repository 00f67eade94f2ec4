"""PCL's PCD, through pypcd4."""

import io
from itertools import islice
from typing import BinaryIO, cast

import numpy as np
from pypcd4 import Encoding, MetaData, PointCloud

from plotllm.errors import ShapeError
from plotllm.files.formats.columns import fields, named_points
from plotllm.files.formats.plain_text import check_last_number, understated
from plotllm.files.isolation import isolated
from plotllm.files.pieces import Piece
from plotllm.files.source import Source, check_limits

_MAX_HEADER_LINES = 100


def read(source: Source) -> list[Piece]:
    with source.path.open("rb") as file:
        header = _header(file)
        check_limits(points=header.points, bytes=header.points * int(np.dot(header.size, header.count)))
        if not header.points:
            return []
        if header.data == Encoding.ASCII:
            records = _text_records(file, header)
            check_last_number(source)
        elif header.data == Encoding.BINARY:  # pypcd4 would copy it twice
            records = np.fromfile(file, header.build_dtype(), header.points)
            if len(file.read(2**12).strip(b"\0\r\n")) >= records.itemsize:  # PCL pads with zeros
                raise understated(f"{header.points:,} points")
        else:
            records = isolated(_decompress, header.compose_header().encode() + file.read())
    if len(records) < header.points:
        raise ShapeError(f"is truncated: it has {len(records):,} of its {header.points:,} points")
    return [named_points(fields(records))]


def _decompress(data: bytes) -> np.ndarray:
    return PointCloud.from_fileobj(cast(io.BufferedReader, io.BytesIO(data))).pc_data


def _text_records(file: BinaryIO, header: MetaData) -> np.ndarray:
    """pypcd4 would round a packed colour written as a whole number, and splits on single spaces only."""
    stated, start = header.build_dtype(), file.tell()
    rows = [line.split() for line in islice(file, 1000)]
    file.seek(start)
    layout = []
    for column, name in enumerate(stated.names or ()):
        has_point = any(b"." in word or b"e" in word for row in rows for word in row[column : column + 1])
        if name in ("rgb", "rgba") and has_point and stated[name] == np.float32:
            is_whole = all(float(row[column]).is_integer() and b"e" not in row[column] for row in rows if row)
            layout.append((name, "f8" if is_whole else "f4"))  # the bits of the float are the colour
        else:
            layout.append((name, "u1" if stated[name] == np.uint8 and not has_point else "f8"))
    return np.loadtxt(file, dtype=layout, ndmin=1)


def _header(file: BinaryIO) -> MetaData:
    lines = []
    for _ in range(_MAX_HEADER_LINES):
        lines.append(file.readline(4096).decode("utf-8-sig", errors="replace").strip())
        if lines[-1].startswith("DATA"):
            # Older versions differ only in the lines they may leave out, but pypcd4 refuses them.
            width = next((len(line.split()) - 1 for line in lines if line.startswith("FIELDS")), 0)
            return MetaData.parse_header(["COUNT" + " 1" * width, "WIDTH 0", *lines, "VERSION 0.7"])
    raise ShapeError("is truncated or not a PCD file: its header has no DATA line")
