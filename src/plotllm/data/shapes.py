"""Many shapes under their ids: a folder of 3D files, or 3DCoMPaT's HDF5 clouds."""

from collections.abc import Collection
from pathlib import Path
from typing import Protocol

from plotllm.errors import DataError
from plotllm.extras import require
from plotllm.files import Shape, point_shape, read_shape
from plotllm.files.listing import shape_files
from plotllm.files.source import file_stamp

CLOUD_ENDING = "_8192.npy"  # PointLLM's naming


class Shapes(Protocol):
    path: Path

    @property
    def ids(self) -> Collection[str]: ...

    def read(self, object_id: str) -> Shape: ...

    def stamp(self, object_id: str) -> str:
        """Changes when the shape's file does."""


def open_shapes(path: Path) -> Shapes:
    if path.is_file() and path.suffix.lower() in (".h5", ".hdf5"):
        return CompatClouds(path)
    if not path.is_dir():
        raise DataError(f"{path} is not a folder of shapes or an HDF5 file")
    return ShapeFolder(path)


class ShapeFolder:
    """`<id>_8192.npy` at any depth has that id. Any other file's id is its path without the suffix."""

    def __init__(self, path: Path) -> None:
        self.path = path
        clouds: dict[str, str] = {}
        others: dict[str, str] = {}
        for file in shape_files(path):
            is_cloud = file.endswith(CLOUD_ENDING)
            object_id = (
                file.rpartition("/")[2].removesuffix(CLOUD_ENDING) if is_cloud else file.rpartition(".")[0]
            )
            if (twin := (clouds if is_cloud else others).setdefault(object_id, file)) != file:
                raise DataError(f"{twin} and {file} in {path} would share the id {object_id!r}; move one")
        self._files = others | clouds  # a released cloud wins over its source mesh
        if not self._files:
            raise DataError(f"{path} has no 3D files")

    @property
    def ids(self) -> Collection[str]:
        return self._files.keys()

    def read(self, object_id: str) -> Shape:
        return read_shape(self.path / self._files[object_id])

    def stamp(self, object_id: str) -> str:
        return file_stamp(self.path / self._files[object_id])


class CompatClouds:
    """Its 2048 points are used as they are. The release pads them with duplicates, which it says hurts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            file = require("h5py", "train").File(path, "r")
            self._points = file["points"]
            pairs = zip(file["shape_id"].asstr()[:].ravel(), file["style_id"].asstr()[:].ravel(), strict=True)
        except (OSError, KeyError, TypeError) as error:
            raise DataError(
                f"{path} is not a 3DCoMPaT file of points, shape_id and style_id: {error}"
            ) from error
        self._rows = {f"{shape}_{style}": row for row, (shape, style) in enumerate(pairs)}

    @property
    def ids(self) -> Collection[str]:
        return self._rows.keys()

    def read(self, object_id: str) -> Shape:
        points = self._points[self._rows[object_id]]
        return point_shape(points[:, :3], points[:, 3:6], name=f"{self.path.name}:{object_id}")

    def stamp(self, object_id: str) -> str:
        return file_stamp(self.path)
