"""The 3D view. It also moves files between the browser and the API, past the WebSocket."""

from collections.abc import Mapping

import nicegui.elements.scene  # noqa: F401 (registers three.js)
from nicegui import ui

from plotllm.files import part_colour
from plotllm.web import schemas
from plotllm.web.limits import MAX_FILES, MB

Colours = Mapping[int, str]  # CSS colours by slot


def colour(index: int) -> str:
    return "#{:02x}{:02x}{:02x}".format(*part_colour(index))


class Stage(
    ui.element,
    component="static/stage.js",
    dependencies=["static/orbit.js", "static/paint.js", "static/transfer.js"],
    default_classes="canvas",
):
    """Emits `pick` (a slot, or -1 for the background), `uploaded` (an id) and `failed` (a message)."""

    def __init__(self, k: int, upload_mb: int) -> None:
        super().__init__()
        self.props.update(
            palette=[colour(slot) for slot in range(k)], maxBytes=upload_mb * MB, maxFiles=MAX_FILES
        )

    def show(self, info: schemas.ObjectInfo) -> None:
        self.props["object"] = {"id": info.id, "up": info.up}

    def light(self, colours: Colours) -> None:
        self.props["lit"] = {str(slot): each for slot, each in colours.items()}

    def show_regions(self, shown: bool) -> None:
        self.props["regions"] = shown

    def download(self, exporting: schemas.Exporting, name: str) -> None:
        self.run_method("download", exporting.model_dump(), name)

    def in_browser(self, call: str) -> str:
        """Return an event handler that calls a method of stage.js without a trip to the server."""
        return f"() => getElement({self.id}).{call}"
