"""Colour ranges and the sRGB curve."""

import numpy as np
from numpy.typing import ArrayLike

# Resampled 0..1 colours overshoot a little, and no real 0..255 image is this dark.
UNIT_CEILING = 1.5
_SH_DC = 0.28209479177387814  # the constant spherical harmonic


def to_linear(srgb: ArrayLike) -> np.ndarray:
    value = np.clip(srgb, 0, 1)
    return np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)


def to_srgb(linear: ArrayLike) -> np.ndarray:
    value = np.clip(linear, 0, 1)
    return np.where(value <= 0.0031308, value * 12.92, 1.055 * value ** (1 / 2.4) - 0.055)


def to_bytes(colour: np.ndarray) -> np.ndarray:
    return (np.clip(colour, 0, 1) * 255 + 0.5).astype(np.uint8)


def splat_colour(harmonics: np.ndarray) -> np.ndarray:
    """Return float32 (N, 3) in 0..1 from the constant terms of Gaussian splats' harmonics."""
    return np.nan_to_num(0.5 + _SH_DC * harmonics).clip(0, 1).astype(np.float32)


def full_scale(values: np.ndarray) -> int:
    """Return the value of white. The values decide, since 16-bit fields often hold 8-bit colour."""
    if values.dtype == np.uint8:
        return 255
    top = values.max(initial=0)
    if not np.isfinite(top):
        top = values.max(where=np.isfinite(values), initial=0)
    return 1 if top <= UNIT_CEILING else 255 if top < 256 else 65535


def unit_colour(values: ArrayLike | None) -> np.ndarray | None:
    """Return float32 (N, 3) in 0..1 from RGB or RGBA in any usual range, or None if it is all zero."""
    if values is None or np.size(values) == 0:
        return None
    stored = np.asarray(values)[:, :3]
    rgb = np.divide(stored, full_scale(stored), dtype=np.float32, order="C")
    if stored.dtype not in (np.uint8, np.uint16):
        np.fmin(np.fmax(rgb, 0, out=rgb), 1, out=rgb)  # unlike clip, these also replace NaN
    return rgb if rgb[:1024].any() or rgb.any() else None
