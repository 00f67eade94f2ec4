"""The 3D view. It also takes files from the browser to the API, past the WebSocket."""

from typing import Annotated, Any

import nicegui.elements.scene  # noqa: F401 (registers three.js)
from nicegui import ui
from pydantic import Field

from plotllm.files import part_colour
from plotllm.geometry.cloud import z_up_rotation
from plotllm.web.refusals import MAX_FILES, MB
from plotllm.web.schemas import Body, Vector

BRUSH_SIZE = 14  # its radius in pixels


class Pick(Body):
    position: Vector
    face: int | None
    part: int


class Stroke(Body):
    positions: Annotated[list[Vector], Field(min_length=1)]
    radius: float
    erase: bool


def css_colour(index: int) -> str:
    return "#{:02x}{:02x}{:02x}".format(*part_colour(index))


class Stage(
    ui.element,
    component="static/stage.js",
    dependencies=["static/orbit.js", "static/paint.js", "static/surface.js", "static/transfer.js"],
    default_classes="canvas",
):
    """Emits `pick`, `stroke`, `command`, `uploading`, `uploaded` (an id), `undrawn` (an id) and `failed`."""

    def __init__(self, upload_mb: int) -> None:
        super().__init__()
        self.props.update(tool="click", size=BRUSH_SIZE, maxBytes=upload_mb * MB, maxFiles=MAX_FILES)

    def show(self, object_id: str | None, up: str = "z") -> None:
        self.props["object"] = object_id and {
            "id": object_id,
            "up": up,
            "rotation": z_up_rotation(up).tolist(),
        }

    def light(self, lighting: dict[str, Any]) -> None:
        self.run_method("light", lighting)

    def in_browser(self, call: str) -> str:
        """Return an event handler that calls a method of stage.js without a trip to the server."""
        return f"(value) => getElement({self.id}).{call}"
