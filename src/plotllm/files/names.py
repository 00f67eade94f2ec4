"""The words in the names that modellers give their nodes and materials."""

import re

# What modelling tools call things that nobody has named.
MEANINGLESS = re.compile(
    "cube|plane|cylinder|sphere|icosphere|torus|cone|circle|bezier|beziercircle|beziercurve|nurbs|curve|mesh|"
    "object|obj|node|group|default|geometry|geo|shape|polysurface|poly|surface|primitive|scene|root|rootnode|"
    "material|mat|instance|copy|untitled|none|null|lod|grp|[a-z]"
)


def plain_name(name: str) -> str:
    """Return "wheel back left" for "Wheel_backLeft.001_Cube", and "" for "Cube.003"."""
    name = re.sub(r"^sweethome3d_(opening_on_[a-z]+_\d+_)?", "", name)  # that program's animation marks
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = re.findall(r"[^\W\d_]+", spaced.lower())
    return " ".join(dict.fromkeys(word for word in words if not MEANINGLESS.fullmatch(word)))
