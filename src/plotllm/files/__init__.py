"""Reading 3D files, surface colour, exporting parts and pictures. No torch.

Shapes: N points, V vertices, F triangles, S samples.
"""

from plotllm.files.export.saving import OUTPUT_SUFFIXES, check_output, save_parts
from plotllm.files.kinds import SUFFIXES
from plotllm.files.picture.layout import draw
from plotllm.files.picture.palette import PALETTE, part_colour
from plotllm.files.reading import read_cloud, read_shape
from plotllm.files.shape import Part, Shape, point_shape
from plotllm.files.source import MIN_POINTS

__all__ = [
    "MIN_POINTS",
    "OUTPUT_SUFFIXES",
    "PALETTE",
    "SUFFIXES",
    "Part",
    "Shape",
    "check_output",
    "draw",
    "part_colour",
    "point_shape",
    "read_cloud",
    "read_shape",
    "save_parts",
]
