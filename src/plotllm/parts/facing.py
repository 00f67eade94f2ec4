"""Where an object's front is, from its mirror plane and the parts that face one way."""

from collections.abc import Collection, Mapping

import numpy as np

from plotllm.geometry.search import PointIndex
from plotllm.geometry.surface import FILE_DIRECTIONS
from plotllm.parts.vocabulary import singular

# The left of something with one of these is that of a person who faces it, as with a cupboard.
FACED_PARTS = {"door", "drawer", "screen", "display", "keyboard", "keypad", "control panel", "dial", "shelf"}
FRONT_PARTS = {
    *FACED_PARTS,
    *("head", "face", "eye", "nose", "beak", "snout", "muzzle", "mouth", "tusk", "visor", "toe cap"),
    *("headlight", "windshield", "grille", "hood", "cab", "handlebar", "fork", "cockpit", "bow"),
    *("barrel", "lens", "spout", "footboard"),
}
BACK_PARTS = {
    *("backrest", "headrest", "headboard", "back panel", "tail", "tail fin", "backpack", "cape", "heel"),
    *("tail rotor", "taillight", "spoiler", "exhaust", "rudder", "stabilizer", "stern", "saddle", "stock"),
}
OWN_LEFT = {"wheel", "seat", "backrest", "wing", "head", "torso"}
CLEAR = 0.06  # how far from the middle, on an object of radius one, such parts must lie
ANGLES = 24


def facing(
    xyz: np.ndarray, areas: np.ndarray, cues: Mapping[str, np.ndarray], names: Collection[str]
) -> np.ndarray:
    """Return the level directions (2, 2) of front and left. `cues` weigh the points of each telling part."""
    middle = (xyz.min(axis=0) + xyz.max(axis=0)) / 2
    pull, total = np.zeros(2), 0.0
    for name, weights in cues.items():
        offset = (np.average(xyz, 0, weights * areas) - middle)[:2]
        pull += weights.max() * (offset if singular(name) in FRONT_PARTS else -offset)
        total += weights.max()
    front = FILE_DIRECTIONS[0].astype(float)
    if np.linalg.norm(pull) > CLEAR * max(total, 1):
        front = pull / np.linalg.norm(pull)
        along = _mirror_line(xyz - areas @ xyz, front)
        front = along * np.sign(along @ front)
    left, parts = np.array([-front[1], front[0]]), set(map(singular, names))
    return np.array([front, left if parts & OWN_LEFT else -left], np.float32)


def _mirror_line(centred: np.ndarray, roughly: np.ndarray) -> np.ndarray:
    """Return the level direction within 45 degrees of `roughly` about which the object is most symmetric."""
    angles = np.arange(ANGLES) * np.pi / ANGLES
    lines = np.column_stack([np.cos(angles), np.sin(angles)])
    lines = lines[np.abs(lines @ roughly) > 0.7]
    index, some = PointIndex(centred), centred[:: max(len(centred) // 400, 1)]

    def misfit(line: np.ndarray) -> float:
        normal = np.array([-line[1], line[0], 0])
        gaps = index.nearest(some - 2 * np.outer(some @ normal, normal), 1)[1]
        return float(np.sqrt(gaps).mean() - 0.003 * abs(line @ roughly))

    return min(lines, key=misfit)
