"""Draw the general model's pictures, of CC0 validation objects whose own part names are hidden.

Run it as `python -m scripts.general_pictures /usr/share/sweethome3d/furniture`.
"""

import sys
import tempfile
from pathlib import Path
from zipfile import ZipFile

from PIL import Image

import plotllm
from plotllm.data.part_meshes import PartMesh

IMAGES = Path(__file__).parents[1] / "docs/images"
SHEETS = {
    "parts": ["wheelbarrow", "kitchenaid", "table_football", "mofx_mailbox"],
    "failures": ["ceilingFan", "woodToy"],
}
WIDTH = 800


def main(furniture: Path) -> None:
    model = plotllm.load(device="cpu")
    with tempfile.TemporaryDirectory() as folder, ZipFile(furniture / "BlendSwap-CC-0.sh3f") as archive:
        archive.extractall(folder)
        for title, names in SHEETS.items():
            tiles = []
            for name in names:
                shape = (
                    PartMesh(name, Path(folder, "blendswap-cc-0", name, f"{name}.obj"))
                    .read()
                    .anonymous()
                    .shape
                )
                tile = model.open(shape, "y").parts().picture()
                tiles.append(
                    tile.resize((WIDTH, tile.height * WIDTH // tile.width), Image.Resampling.LANCZOS)
                )
            height = max(tile.height for tile in tiles)
            sheet = Image.new("RGB", (2 * WIDTH, height * len(tiles) // 2), "white")
            for number, tile in enumerate(tiles):
                sheet.paste(tile, (number % 2 * WIDTH, number // 2 * height))
            sheet.save(IMAGES / f"{title}.png", optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
