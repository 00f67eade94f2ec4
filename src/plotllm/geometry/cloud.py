"""Point clouds, and the move from a file's coordinates into the model's frame."""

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


@dataclass(frozen=True, eq=False)
class Cloud:
    """Finite points in their source's units and axes."""

    xyz: np.ndarray  # float64 (N, 3)
    rgb: np.ndarray | None = None  # float32 (N, 3), sRGB in 0..1


def up_axis(up: str) -> str:
    """Return the canonical spelling of an up axis: "+Y" gives "y"."""
    axis = str(up).strip().lower().removeprefix("+")
    if axis not in _TO_Z_UP:
        raise SettingError(f"up must be one of {', '.join(_TO_Z_UP)}, not {up!r}")
    return axis


def z_up_rotation(up: str) -> np.ndarray:
    """Return R such that `xyz @ R.T` has +Z up."""
    return np.array(_TO_Z_UP[up_axis(up)], dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Frame:
    """The similarity that takes a cloud to +Z up, mean zero and radius one."""

    origin: np.ndarray  # float64 (3,)
    rotation: np.ndarray  # float64 (3, 3)
    radius: float

    @classmethod
    def fit(cls, xyz: np.ndarray, up: str) -> "Frame":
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
