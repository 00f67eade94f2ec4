"""Point clouds, and the move from a file's coordinates into the model's frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plotllm.errors import SettingError

# Rotations, never mirrors, that turn each axis into +Z.
_TO_Z_UP = {
    "x": [[0, 0, -1], [0, 1, 0], [1, 0, 0]],
    "y": [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    "z": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "-x": [[0, 0, 1], [0, 1, 0], [-1, 0, 0]],
    "-y": [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
    "-z": [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
}
AXES = tuple(_TO_Z_UP)
Up = str | Sequence[float] | np.ndarray  # an axis, or a vector


@dataclass(frozen=True, eq=False)
class Cloud:
    """Finite points in their source's units and axes."""

    xyz: np.ndarray  # float64 (N, 3)
    rgb: np.ndarray | None = None  # float32 (N, 3), sRGB in 0..1


def parse_up(up: Up) -> Up:
    """Return an axis in its canonical spelling ("+Y" and "0,2,0" give "y"), or else a unit vector."""
    if isinstance(up, str) and (axis := up.strip().lower().removeprefix("+")) in AXES:
        return axis
    try:
        vector = np.array(up.strip("()[] ").replace(",", " ").split() if isinstance(up, str) else up, float)
    except (TypeError, ValueError):
        vector = np.zeros(3)
    if vector.shape != (3,) or not 0 < np.linalg.norm(vector) < np.inf:
        raise SettingError(f"up must be one of {', '.join(AXES)}, or a vector such as 0,1,0.2, not {up!r}")
    if np.count_nonzero(vector) == 1:
        return _nearest_axis(vector)
    return tuple((vector / np.linalg.norm(vector)).tolist())


def up_axis(up: Up) -> str:
    """Return the axis that is nearest to `up`."""
    up = parse_up(up)
    return up if isinstance(up, str) else _nearest_axis(np.array(up))


def z_up_rotation(up: Up) -> np.ndarray:
    """Return R such that `xyz @ R.T` has +Z up."""
    up, rotation = parse_up(up), np.array(_TO_Z_UP[up_axis(up)], dtype=np.float64)
    if isinstance(up, str):
        return rotation
    x, y, z = rotation @ up  # what is left is the smallest turn that takes this to +Z
    cross = np.array([[0, 0, -x], [0, 0, -y], [x, y, 0]])
    return (np.eye(3) + cross + cross @ cross / (1 + z)) @ rotation


def _nearest_axis(vector: np.ndarray) -> str:
    return max(AXES, key=lambda axis: vector @ _TO_Z_UP[axis][2])


@dataclass(frozen=True, eq=False)
class Frame:
    """The similarity that takes a cloud to +Z up, mean zero and radius one."""

    origin: np.ndarray  # float64 (3,)
    rotation: np.ndarray  # float64 (3, 3)
    radius: float

    @classmethod
    def fit(cls, xyz: np.ndarray, up: Up) -> "Frame":
        # By columns, here and below: NumPy is several times slower along an axis of three.
        origin = np.einsum("ij->j", xyz, dtype=np.float64) / len(xyz)
        x, y, z = np.square(_centred_columns(xyz, origin))
        return cls(origin, z_up_rotation(up), float(np.sqrt((x + y + z).max())))

    def apply(self, xyz: np.ndarray) -> np.ndarray:
        """Return float32 (N, 3). Centring comes first, in float64, so map coordinates keep their detail."""
        return (_centred_columns(xyz, self.origin).T @ self.rotation.T / self.radius).astype(np.float32)


def _centred_columns(xyz: np.ndarray, origin: np.ndarray) -> np.ndarray:
    return np.subtract(xyz.T, origin[:, None], order="C")


def normalise_as_released(xyz: np.ndarray) -> np.ndarray:
    """Centre and scale in float32, as the release does: its partition seed depends on the last bit."""
    centred = np.ascontiguousarray(xyz, dtype=np.float32)
    centred = centred - centred.mean(axis=0)
    return centred / max(np.linalg.norm(centred, axis=1).max(), np.float32(1e-6))
