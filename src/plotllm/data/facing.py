"""Which way a labelled shape faces, worked out from where its parts lie."""

import numpy as np

from plotllm.data.labelled import LabelledShape

# From the part behind to the part ahead. A body, seat or vehicle has a left of its own ...
OWN_LEFT = [
    ("backrest", "seat"),
    ("rudder", "fuselage"),
    ("abdomen", "thorax"),
    ("tail", "head"),
    ("tail", "body"),
    ("hair", "face"),
    ("lower leg", "foot"),
    ("temple", "lens"),
    ("headboard", "mattress"),
]
# ... while the left of a cupboard is that of someone who stands before it.
VIEWERS_LEFT = [
    ("back panel", "door"),
    ("back panel", "drawer"),
    ("hinge", "touchpad"),
    ("screen", "keyboard"),
    ("body", "door"),
    ("body", "drawer"),
    ("body", "switch"),
    ("body", "lens"),
    ("base", "spout"),
]
LEAST_STEP = 0.015  # of the shape's size


def facing(shape: LabelledShape) -> np.ndarray:
    """Return float32 (2, 2): level unit vectors to the front and to the left; zeros if it has no front."""
    xy = shape.cloud.xyz[:, :2]
    for rules, side in ((OWN_LEFT, 1), (VIEWERS_LEFT, -1)) if shape.upright else ():
        for pair in rules:
            if set(pair) <= set(shape.names):
                behind, ahead = (xy[shape.part == shape.names.index(name)] for name in pair)
                step = ahead.mean(axis=0) - behind.mean(axis=0) if len(behind) and len(ahead) else np.zeros(2)
                if (length := np.linalg.norm(step)) > LEAST_STEP * np.ptp(shape.cloud.xyz[::8]):
                    x, y = step / length
                    return np.array([[x, y], [-y * side, x * side]], np.float32)
    return np.zeros((2, 2), np.float32)
