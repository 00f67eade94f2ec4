"""How small and how large an input may be."""

from plotllm.errors import ShapeError

MIN_POINTS = 64
MAX_TEXTURE_PIXELS = 16384**2

_LIMITS = {
    "bytes": 4 * 2**30,
    "points": 100_000_000,
    "faces": 20_000_000,
    "instances": 200_000,
    "files": 100_000,
}


def check_limits(**counts: int) -> None:
    """Refuse a count of bytes, points, faces, instances or files beyond its limit, before allocating."""
    for unit, count in counts.items():
        if count > _LIMITS[unit]:
            raise ShapeError(
                f"has {count:,} {unit}, over the limit of {_LIMITS[unit]:,}; simplify or split it"
            )
