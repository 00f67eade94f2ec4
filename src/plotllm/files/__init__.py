"""Reading 3D files, surface colour, exporting parts and pictures. No torch.

Shapes: N points, V vertices, F triangles, S samples.
"""

from plotllm.files.limits import MIN_POINTS
from plotllm.files.reading import SUFFIXES, read_cloud, read_shape
from plotllm.files.shape import Part, Shape, point_shape

__all__ = ["MIN_POINTS", "SUFFIXES", "Part", "Shape", "point_shape", "read_cloud", "read_shape"]
