"""LAS and LAZ, through laspy."""

import struct
from pathlib import Path

import laspy
import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.colour import unit_colour
from plotllm.files.formats.columns import CACHED_ROWS
from plotllm.files.formats.plain_text import understated
from plotllm.files.isolation import isolated
from plotllm.files.pieces import Piece
from plotllm.files.source import Source, check_limits

_COMPRESSED_ROWS = 1_000_000  # enough for every core to unpack some
_RECORD_HEADER_BYTES = 54
_CHANNELS = ("red", "green", "blue")


def read(source: Source) -> list[Piece]:
    _check_header(source.path)
    source.up = "z"
    with laspy.open(source.path, read_evlrs=False) as file:
        is_compressed = file.header.are_points_compressed
    return [isolated(_points, source.path) if is_compressed else _points(source.path)]


def _points(path: Path) -> Piece:
    with laspy.open(path, read_evlrs=False) as file:
        header, count = file.header, file.header.point_count
        check_limits(points=count)
        end = header.start_of_waveform_data_packet_record or header.start_of_first_evlr or path.stat().st_size
        stored, rest = divmod(end - header.offset_to_point_data, header.point_format.size)
        if not header.are_points_compressed and stored > count and not rest:
            raise understated(f"{count:,} points")
        coloured = "red" in file.header.point_format.dimension_names
        xyz, rgb = np.empty((count, 3)), np.zeros((count if coloured else 0, 3), dtype=np.uint16)
        done = 0
        for chunk in file.chunk_iterator(
            _COMPRESSED_ROWS if file.header.are_points_compressed else CACHED_ROWS
        ):
            rows = slice(done, done + len(chunk))
            np.stack([np.asarray(chunk[axis]) for axis in "xyz"], axis=1, out=xyz[rows])
            if coloured:
                np.stack([chunk[channel] for channel in _CHANNELS], axis=1, out=rgb[rows])
            done = rows.stop
    if done < count:
        raise ShapeError(f"is truncated: it has {done:,} of its {count:,} points")
    return Piece(xyz, vertex_rgb=unit_colour(rgb))


def _check_header(path: Path) -> None:
    """laspy would spend minutes on a damaged count of metadata records, reading past the end."""
    with path.open("rb") as file:
        points_start, records = struct.unpack_from("<2I", file.read(104), 96)
    if not records * _RECORD_HEADER_BYTES <= points_start <= path.stat().st_size:
        raise ShapeError("is truncated, damaged or not LAS data: its header does not fit the file")
