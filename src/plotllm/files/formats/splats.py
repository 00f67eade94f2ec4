"""Compressed Gaussian splats: SuperSplat's PLY, SPZ and SPLAT. Centres, colours and opacities only."""

import gzip
import struct
from collections.abc import Mapping

import numpy as np

from plotllm.errors import ShapeError
from plotllm.extras import require
from plotllm.files.colour import splat_colour
from plotllm.files.pieces import Piece
from plotllm.files.source import Source, check_limits

_CHUNK = 256  # the splats that share a range in a compressed PLY
_SPLAT = np.dtype([("xyz", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("rotation", "u1", 4)])
_SPZ_HEADER = struct.Struct("<4sII4B")
_SPZ_COLOUR_SCALE = 0.15


def read(source: Source) -> list[Piece]:
    return [_spz(source) if source.suffix == ".spz" else _splat(source)]


def unpack_chunks(chunks: Mapping[str, np.ndarray], splats: Mapping[str, np.ndarray]) -> Piece:
    """Decode a compressed PLY, whose values are fractions of their chunk's range."""
    chunk = np.arange(len(splats["packed_position"])) // _CHUNK

    def field(name: str, shift: int, bits: int, limits: str = "") -> np.ndarray:
        share = (splats[name].astype(np.uint32, copy=False) >> shift & (2**bits - 1)) / (2**bits - 1)
        if f"min_{limits}" not in chunks:  # the first version has no ranges for colour
            return share
        low, high = chunks[f"min_{limits}"][chunk], chunks[f"max_{limits}"][chunk]
        return low + share * (high - low)

    xyz = [field("packed_position", *layout) for layout in ((21, 11, "x"), (11, 10, "y"), (0, 11, "z"))]
    rgb = [field("packed_color", *layout) for layout in ((24, 8, "r"), (16, 8, "g"), (8, 8, "b"))]
    colours = np.column_stack(rgb).clip(0, 1).astype(np.float32)
    return Piece(np.column_stack(xyz), vertex_rgb=colours, opacity=field("packed_color", 0, 8))


def _splat(source: Source) -> Piece:
    count, rest = divmod(source.path.stat().st_size, _SPLAT.itemsize)
    if rest:
        raise ShapeError(f"is truncated or not a SPLAT file: each splat takes {_SPLAT.itemsize} bytes")
    check_limits(points=count)
    records = np.fromfile(source.path, _SPLAT)
    if (records["scale"] < 0).any():  # the format has no header to know it by
        raise ShapeError("is damaged or not a SPLAT file: it has splats of negative size")
    rgba = records["rgba"] / np.float32(255)
    return Piece(records["xyz"].astype(np.float64), vertex_rgb=rgba[:, :3].copy(), opacity=rgba[:, 3])


def _spz(source: Source) -> Piece:
    with source.path.open("rb") as raw:
        is_gzip = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        file = gzip.GzipFile(fileobj=raw) if is_gzip else raw
        magic, version, count, _, fraction_bits, _, streams = _SPZ_HEADER.unpack(file.read(_SPZ_HEADER.size))
        if magic != b"NGSP":
            raise ShapeError("is damaged or not an SPZ file: it does not start with NGSP")
        if version > 4:
            raise ShapeError(f"is SPZ version {version}; convert it to version 4 or to PLY")
        check_limits(points=count)
        sizes = [count * (6 if version == 1 else 9), count, count * 3]
        if is_gzip:
            sections = [file.read(size) for size in sizes]
        else:  # a table of contents, then a zstd stream for each section
            file.seek(int.from_bytes(file.read(4), "little"))
            lengths = np.frombuffer(file.read(16 * streams), "<u8")[::2].tolist()
            unpack = require("zstandard", "formats").ZstdDecompressor().stream_reader
            sections = [
                unpack(file.read(length)).read(size) for length, size in zip(lengths, sizes, strict=False)
            ]
    if list(map(len, sections)) != sizes:
        raise ShapeError(f"is truncated: it lacks some of its {count:,} splats")
    positions, alphas, colours = (np.frombuffer(section, np.uint8) for section in sections)
    if version == 1:
        xyz = positions.view("<f2").astype(np.float64)
    else:  # 24-bit fixed point, whose sign comes right with a zero byte below it
        xyz = np.pad(positions.reshape(-1, 3), ((0, 0), (1, 0))).view("<i4") / 2.0 ** (8 + fraction_bits)
    rgb = splat_colour((colours.reshape(-1, 3) / np.float32(255) - 0.5) / _SPZ_COLOUR_SCALE)
    return Piece(xyz.reshape(-1, 3), vertex_rgb=rgb, opacity=alphas / np.float32(255))
