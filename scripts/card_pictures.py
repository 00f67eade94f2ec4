"""Draw the bundled model's pictures. Run it as `python -m scripts.card_pictures`."""

from pathlib import Path

import trimesh

import plotllm
from plotllm.examples import airplane, chair

IMAGES = Path(__file__).parents[1] / "docs/images"


def main() -> None:
    model = plotllm.load("bundled", device="cpu")
    plane = model.open(airplane(), up="y")
    pictures = {
        "airplane": plane.find(["the left wing", "where the passengers ride", "the tail fin", "stabilizers"]),
        "wrong-axis": model.open(chair(), up="z").ask("What is this?"),
        "cylinder": model.open(trimesh.creation.cylinder(0.5, 2)).ask("Name all the parts."),
    }
    for name, result in pictures.items():
        result.save(IMAGES / f"{name}.png")


if __name__ == "__main__":
    main()
