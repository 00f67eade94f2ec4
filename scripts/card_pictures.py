"""Draw the README's and the model card's pictures. Run it as `python -m scripts.card_pictures`."""

import tempfile
from pathlib import Path

import trimesh

import plotllm
from plotllm.examples import chair, write_example

IMAGES = Path(__file__).parents[1] / "docs/images"
PHRASES = {
    "chair": ["the backrest", "the part you sit on", "legs"],
    "airplane": ["wings", "the fuselage", "the tail fin", "stabilizers"],
}


def main() -> None:
    model = plotllm.load(device="cpu")
    with tempfile.TemporaryDirectory() as scratch:
        for name, phrases in PHRASES.items():
            model.open(write_example(name, Path(scratch))).find(phrases).save(IMAGES / f"{name}.png")
    model.open(chair(), up="z").ask("What is this?").save(IMAGES / "wrong-axis.png")
    model.open(trimesh.creation.torus(1, 0.3)).ask("Name all the parts.").save(IMAGES / "unknown-object.png")


if __name__ == "__main__":
    main()
