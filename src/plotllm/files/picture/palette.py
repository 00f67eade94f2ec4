"""The colours of parts."""

# The first six follow Okabe and Ito's set for colour-blind readers; the rest differ in lightness too.
PALETTE = (
    (230, 105, 20),
    (0, 114, 178),
    (0, 158, 115),
    (240, 200, 50),
    (204, 121, 167),
    (86, 180, 233),
    (136, 34, 85),
    (68, 52, 160),
    (153, 153, 51),
    (255, 170, 150),
    (17, 100, 51),
    (170, 68, 200),
    (140, 225, 200),
    (125, 80, 40),
    (185, 175, 250),
    (220, 40, 70),
)


def part_colour(index: int) -> tuple[int, int, int]:
    """Return the sRGB bytes of the part at `index`. Past the palette, it repeats in darker rounds."""
    lap, place = divmod(index, len(PALETTE))
    red, green, blue = (round(channel * 0.7 ** (lap % 3)) for channel in PALETTE[place])
    return red, green, blue
