"""STEP, which cascadio meshes with OpenCASCADE into a GLB."""

import re
from dataclasses import replace

import numpy as np

from plotllm.errors import ShapeError
from plotllm.extras import require
from plotllm.files.formats.gltf import pieces_of
from plotllm.files.pieces import Piece
from plotllm.files.source import Source

cascadio = require("cascadio", "formats")

# The entities, in full and in short, by which OpenCASCADE would open any file that they name.
_LINKS = re.compile(
    rb"(?i)\b(DOCUMENT_FILE|DCMFL|APPLIED_DOCUMENT_REFERENCE|APDCRF|"
    rb"PRODUCT_DEFINITION_WITH_ASSOCIATED_DOCUMENTS|PDWAD)\b"
)
_METRES = {b"MILLI": 1e-3, b"CENTI": 1e-2, b"DECI": 0.1, b"MICRO": 1e-6, b"KILO": 1e3, b"": 1.0}
_NAMED_METRES = {b"INCH": 0.0254, b"FOOT": 0.3048, b"FEET": 0.3048, b"MILLIMET": 1e-3, b"CENTIMET": 1e-2}
_DEFLECTION, _RADIANS = 0.01, 0.3  # how far a triangle may stray: as a share of its edge, and in direction


def read(source: Source) -> list[Piece]:
    # Line ends mean nothing in STEP, even within a word.
    text = source.path.read_bytes().removeprefix(b"\xef\xbb\xbf").translate(None, b"\r\n")
    if b"END-ISO-10303-21" not in text:
        raise ShapeError("is truncated or not a STEP file: it has no END-ISO-10303-21")
    text, links = _LINKS.subn(b"LEFT_OUT", text)
    glb = cascadio.load(text, tol_linear=_DEFLECTION, tol_angular=_RADIANS, tol_relative=True)
    pieces = pieces_of(source, glb) if glb else []
    if not pieces and links:
        raise ShapeError("is an assembly whose parts are in other files; export it as a single STEP file")
    if not pieces:
        raise ShapeError("is damaged, or has no surfaces")
    if links:
        source.notices.append("it refers to other files, and any parts that those hold are left out")
    source.metres = _unit(text)
    scale = np.diag([*[1 / source.metres] * 3, 1])  # the GLB is in metres
    poses = (scale if piece.transform is None else scale @ piece.transform for piece in pieces)
    return [
        replace(piece, transform=pose, groups=None, origin=None)
        for piece, pose in zip(pieces, poses, strict=True)
    ]


def _unit(text: bytes) -> float:
    """Return the length in metres of the unit that the first context of geometry uses."""
    context = re.search(rb"GLOBAL_UNIT_ASSIGNED_CONTEXT\s*\(\s*\(([^)]*)", text)
    for number in re.findall(rb"#\d+", context[1]) if context else []:
        unit = re.search(number + rb"\s*=([^;]*LENGTH_UNIT[^;]*)", text)
        if unit and (metric := re.search(rb"SI_UNIT\s*\(\s*(?:\.(\w+)\.|\$)", unit[1])):
            return _METRES.get(metric[1] or b"", 1e-3)
        if unit:
            return next((metres for name, metres in _NAMED_METRES.items() if name in unit[1].upper()), 1e-3)
    return 1e-3
