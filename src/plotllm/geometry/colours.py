"""The everyday name of a colour."""

import numpy as np

COLOURS = ("black", "grey", "white", "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown")
_HUE_ENDS = {14: "red", 42: "orange", 68: "yellow", 170: "green", 258: "blue", 305: "purple", 342: "pink"}
# People disagree about where one of these ends and the other begins.
_BORDERS = (
    "black-grey grey-white red-orange red-pink red-brown orange-yellow orange-brown yellow-brown "
    "yellow-green green-blue blue-purple purple-pink black-brown white-yellow grey-blue grey-brown"
)


def colour_names(rgb: np.ndarray) -> np.ndarray:
    """Return the index into `COLOURS` of each sRGB colour (N, 3) in 0..1."""
    red, green, blue = rgb.T
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    saturation = chroma / np.maximum(value, 1e-6)
    hue = np.degrees(np.arctan2(3**0.5 * (green - blue), 2 * red - green - blue)) % 360
    by_hue = np.array([COLOURS.index(name) for name in (*_HUE_ENDS.values(), "red")])
    warm, pale = (hue > 10) & (hue < 50), (saturation < 0.17) | (chroma < 0.07)
    exceptions = {
        "black": (value < 0.13) | (pale & (value < 0.24)),
        "white": pale & (value > 0.8),
        "grey": pale,
        "brown": warm & ((value < 0.68) | ((saturation < 0.6) & (value < 0.9))),
        "pink": ((hue < 14) | (hue > 342)) & (saturation < 0.45) & (value > 0.7),
    }
    numbers = [COLOURS.index(name) for name in exceptions]
    return np.select(list(exceptions.values()), numbers, by_hue[np.searchsorted(list(_HUE_ENDS), hue)])


def similar_colours(colour: str) -> list[int]:
    """Return the indices of the colours that someone might call `colour`, itself included."""
    pairs = (pair.split("-") for pair in _BORDERS.split())
    return sorted({COLOURS.index(name) for pair in pairs if colour in pair for name in pair})
