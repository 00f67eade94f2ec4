"""PCL's PCD, through pypcd4."""

import io
from typing import BinaryIO, cast

import numpy as np
from pypcd4 import Encoding, MetaData, PointCloud

from plotllm.errors import ShapeError
from plotllm.files.formats.columns import fields, named_points
from plotllm.files.limits import check_limits
from plotllm.files.pieces import Piece
from plotllm.files.source import Source

_MAX_HEADER_LINES = 100


def read(source: Source) -> list[Piece]:
    with source.path.open("rb") as file:
        header = _header(file)
        check_limits(points=header.points, bytes=header.points * int(np.dot(header.size, header.count)))
        if not header.points:
            return []
        if header.data == Encoding.ASCII:
            # pypcd4 would round a packed colour written as a whole number, and splits on single spaces only.
            names = header.build_dtype().names or ()
            records = np.loadtxt(file, dtype=[(name, np.float64) for name in names], ndmin=1)
        elif header.data == Encoding.BINARY:  # pypcd4 would copy it twice
            records = np.fromfile(file, header.build_dtype(), header.points)
        else:
            stream = io.BytesIO(header.compose_header().encode() + file.read())
            records = PointCloud.from_fileobj(cast(io.BufferedReader, stream)).pc_data
    if len(records) < header.points:
        raise ShapeError(f"is truncated: it has {len(records):,} of its {header.points:,} points")
    return [named_points(fields(records))]


def _header(file: BinaryIO) -> MetaData:
    lines = []
    for _ in range(_MAX_HEADER_LINES):
        lines.append(file.readline(4096).decode("utf-8-sig", errors="replace").strip())
        if lines[-1].startswith("DATA"):
            # Older versions differ only in the lines they may leave out, but pypcd4 refuses them.
            width = next((len(line.split()) - 1 for line in lines if line.startswith("FIELDS")), 0)
            return MetaData.parse_header(["COUNT" + " 1" * width, "WIDTH 0", *lines, "VERSION 0.7"])
    raise ShapeError("is truncated or not a PCD file: its header has no DATA line")
