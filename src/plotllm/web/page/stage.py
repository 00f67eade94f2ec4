"""The 3D view. It also moves files between the browser and the API, past the WebSocket."""

import nicegui.elements.scene  # noqa: F401 (registers three.js)
from nicegui import ui
from pydantic import BaseModel

from plotllm.files import part_colour
from plotllm.web import schemas
from plotllm.web.limits import MAX_FILES, MB


class Light(BaseModel):
    """What is lit, in CSS colours: whole regions, and parts with masks of their own."""

    slots: dict[int, str] = {}
    parts: list[tuple[schemas.Part, str]] = []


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

    def light(self, light: Light) -> None:
        self.props["lit"] = light.model_dump(mode="json")

    def show_regions(self, shown: bool) -> None:
        self.props["regions"] = shown

    def download(self, exporting: schemas.Exporting, name: str) -> None:
        self.run_method("download", exporting.model_dump(), name)

    def in_browser(self, call: str) -> str:
        """Return an event handler that calls a method of stage.js without a trip to the server."""
        return f"() => getElement({self.id}).{call}"
