"""E57 scans, through pye57. Its own `read_scan` has no room for 16-bit colour, and drops invalid rows."""

from typing import Any

import numpy as np

from plotllm.errors import ShapeError
from plotllm.extras import require
from plotllm.files.colour import unit_colour
from plotllm.files.formats.posing import quaternion_rotation, transform
from plotllm.files.pieces import Node, Piece
from plotllm.files.source import Source, check_limits

pye57 = require("pye57", "formats")

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_COLOURS = ("colorRed", "colorGreen", "colorBlue")


def read(source: Source) -> list[Piece]:
    source.up = "z"
    with pye57.E57(str(source.path)) as file:
        headers = [file.get_header(number) for number in range(file.scan_count)]
        check_limits(points=sum(header.point_count for header in headers))
        return [_scan(file, header) for header in headers if header.point_count]


def _scan(file: Any, header: Any) -> Piece:
    is_cartesian = _CARTESIAN[0] in header.point_fields
    position = _CARTESIAN if is_cartesian else _SPHERICAL
    invalid = "cartesianInvalidState" if is_cartesian else "sphericalInvalidState"
    fields = _fields(file, header, [*position, *_COLOURS, invalid])
    if is_cartesian:
        xyz = np.column_stack([fields[name] for name in position])
    else:
        distance, azimuth, elevation = (fields[name] for name in position)
        level = distance * np.cos(elevation)
        xyz = np.column_stack(
            [level * np.cos(azimuth), level * np.sin(azimuth), distance * np.sin(elevation)]
        )
    if invalid in fields:
        xyz[fields[invalid] != 0] = np.nan
    name = header.node["name"].value() if header.node.isDefined("name") else ""
    rgb = _colour(header.node, fields) if fields.keys() >= set(_COLOURS) else None
    return Piece(xyz, vertex_rgb=rgb, transform=_pose(header.node), nodes=[Node().child(name)])


def _fields(file: Any, header: Any, names: list[str]) -> dict[str, np.ndarray]:
    count, buffers = header.point_count, pye57.libe57.VectorSourceDestBuffer()
    fields = {name: np.empty(count) for name in names if name in header.point_fields}
    for name, values in fields.items():
        buffers.append(pye57.libe57.SourceDestBuffer(file.image_file, name, values, count, True, True))
    reader = header.points.reader(buffers)
    found = reader.read()
    reader.close()
    if found < count:
        raise ShapeError(f"is truncated: a scan has {found:,} of its {count:,} points")
    return fields


def _colour(scan: Any, fields: dict[str, np.ndarray]) -> np.ndarray | None:
    """Scale by the scan's stated limits, unless those are only the largest values that occur."""
    rgb = np.column_stack([fields[name] for name in _COLOURS])
    if scan.isDefined("colorLimits/colorRedMaximum"):
        white = scan["colorLimits"]["colorRedMaximum"]
        white = white.scaledValue() if hasattr(white, "scaledValue") else white.value()
        if white in (255, 1023, 4095) and rgb.max() <= white:
            rgb /= white
    return unit_colour(rgb)


def _pose(scan: Any) -> np.ndarray | None:
    def values(name: str, keys: str, default: tuple[int, ...]) -> Any:
        return (
            [scan["pose"][name][key].value() for key in keys] if scan.isDefined(f"pose/{name}") else default
        )

    if not scan.isDefined("pose"):
        return None
    rotation = quaternion_rotation(values("rotation", "xyzw", (0, 0, 0, 1)))
    return transform(values("translation", "xyz", (0, 0, 0)), rotation)
