"""Fitting labelled mesh samples onto a cloud of the same object (Appendix E, step 1)."""

from dataclasses import dataclass

import numpy as np

from plotllm.geometry.search import PointIndex

ICP_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class Similarity:
    rotation: np.ndarray  # (3, 3)
    scale: float
    shift: np.ndarray  # (3,)

    def apply(self, xyz: np.ndarray) -> np.ndarray:
        return self.scale * xyz @ self.rotation.T + self.shift


@dataclass(frozen=True, eq=False)
class Alignment:
    similarity: Similarity
    nearest: np.ndarray  # (N,) each cloud point's nearest sample
    distances: np.ndarray  # (N,)

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.square(self.distances).mean()))


def umeyama(source: np.ndarray, target: np.ndarray) -> Similarity:
    """Return the least-squares similarity from `source` to `target`, without mirroring."""
    source_mean, target_mean = source.mean(axis=0), target.mean(axis=0)
    centred = source - source_mean
    left, singular, right = np.linalg.svd((target - target_mean).T @ centred)
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    rotation, scale = left * signs @ right, float(singular @ signs / max(np.square(centred).sum(), 1e-30))
    return Similarity(rotation, scale, target_mean - scale * rotation @ source_mean)


def align(samples: np.ndarray, cloud: np.ndarray, rounds: int = ICP_ROUNDS) -> Alignment:
    """Iterate closest points from the identity, so both must start in about the same frame."""
    samples, cloud = samples.astype(np.float64), cloud.astype(np.float64)
    index, fit = PointIndex(samples), Similarity(np.eye(3), 1.0, np.zeros(3))

    def nearest() -> np.ndarray:  # moving the cloud back instead lets one index serve every round
        return index.nearest((cloud - fit.shift) @ fit.rotation / max(fit.scale, 1e-9), 1)[0][:, 0]

    for _ in range(rounds):
        fit = umeyama(samples[nearest()], cloud)
    rows = nearest()
    return Alignment(fit, rows, np.linalg.norm(fit.apply(samples[rows]) - cloud, axis=1))
