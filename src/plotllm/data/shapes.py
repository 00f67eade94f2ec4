"""Many shapes under their ids: a folder of 3D files, or 3DCoMPaT's HDF5 clouds."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from plotllm.errors import DataError
from plotllm.extras import require
from plotllm.files import Shape, point_shape, read_shape
from plotllm.files.formats.columns import chosen_columns
from plotllm.files.kinds import READERS, preference, takes_columns
from plotllm.files.listing import shape_files
from plotllm.files.source import file_stamp, is_unchanged
from plotllm.records import digest

CLOUD_ENDING = "_8192.npy"  # PointLLM's naming
# Downloads put these beside the same model in a plainer format.
_SECOND_CHOICES = ("archive", "draco", "e57", "fbx", "mjcf", "splats", "step", "urdf", "usd")


class Shapes(Protocol):
    path: Path

    @property
    def ids(self) -> Collection[str]: ...

    def read(self, object_id: str) -> Shape: ...

    def stamp(self, object_id: str) -> str:
        """Changes when the shape's file does. `Shape.stamp`, where there is one, covers side files too."""

    def is_current(self, object_id: str, stamp: str | None) -> bool:
        """Tell whether the shape is as it was when it had either kind of stamp."""
        return stamp == self.stamp(object_id)


def open_shapes(path: Path, columns: str | None = None) -> Shapes:
    if path.is_file() and path.suffix.lower() in (".h5", ".hdf5"):
        return CompatClouds(path)
    if not path.is_dir():
        raise DataError(f"{path} is not a folder of shapes or an HDF5 file")
    return ShapeFolder(path, columns)


class ShapeFolder(Shapes):
    """`<id>_8192.npy` at any depth has that id. Any other file's id is its path without the suffix."""

    def __init__(self, path: Path, columns: str | None = None) -> None:
        self.path, self._columns = path, None if columns is None else chosen_columns(columns)
        clouds: dict[str, str] = {}
        others: dict[str, str] = {}
        for file in sorted(shape_files(path), key=_giving_way):
            is_cloud = file.endswith(CLOUD_ENDING)
            object_id = (
                file.rpartition("/")[2].removesuffix(CLOUD_ENDING) if is_cloud else file.rpartition(".")[0]
            )
            twin = (clouds if is_cloud else others).setdefault(object_id, file)
            if twin != file and not _giving_way(file):
                raise DataError(f"{twin} and {file} in {path} would share the id {object_id!r}; move one")
        self._files = others | clouds  # a released cloud wins over its source mesh
        if not self._files:
            raise DataError(f"{path} has no 3D files")

    @property
    def ids(self) -> Collection[str]:
        return self._files.keys()

    def read(self, object_id: str) -> Shape:
        shape = read_shape(self.path / self._files[object_id], columns=self._columns)
        return replace(shape, stamp=f"{self._choice(object_id)}{shape.stamp}")

    def stamp(self, object_id: str) -> str:
        return file_stamp(self.path / self._files[object_id])

    def is_current(self, object_id: str, stamp: str | None) -> bool:
        choice, file = self._choice(object_id), self.path / self._files[object_id]
        return stamp is not None and stamp.startswith(choice) and is_unchanged(file, stamp[len(choice) :])

    def _choice(self, object_id: str) -> str:
        """Starts the stamp of a text cloud, so that it is read again with other columns."""
        matters = self._columns and takes_columns(Path(self._files[object_id]))
        return f"{digest(self._columns)}:" if matters else ""


def _giving_way(file: str) -> int:
    """Rank the formats that are read only where there is no other file of the same name. Others get 0."""
    return preference(file) if READERS[Path(file).suffix.lower()] in _SECOND_CHOICES else 0


class CompatClouds(Shapes):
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
