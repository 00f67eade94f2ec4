"""`plotllm mcp`: the chat's tools, with opening, pictures, export and search, for any MCP client."""

import inspect
import os
import threading
import warnings
from collections.abc import Callable
from functools import wraps
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

import plotllm
from plotllm import Model, Object, PlotLLMError, Selections
from plotllm.assistants.folders import Folders
from plotllm.errors import PromptError, SettingError
from plotllm.files import Shape, check_output, read_shape
from plotllm.files.source import is_unchanged
from plotllm.inference.tools import PART_HELP, schemas
from plotllm.library.store import is_index

KEPT_OPEN = 4  # objects
MOST_FILES, MOST_HITS, MOST_PARTS = 200, 100, 100
INSTRUCTIONS = (
    "Finds, measures, draws and exports the parts of 3D files, named in plain words. Files must be below {}. "
    "Relative names start there. Every tool opens its file if need be, which takes a second or two."
)

File = Annotated[str, Field(description="A 3D file: a mesh or a point cloud.")]
Phrase = Annotated[str, Field(description=PART_HELP)]
Phrases = Annotated[list[str], Field(max_length=MOST_PARTS)]


class Workshop:
    """Its public methods are tools, and their docstrings are what a client is told."""

    def __init__(self, folders: Folders, model: Callable[[], Model]) -> None:
        self._folders, self._model = folders, model
        self._objects: dict[Path, Object] = {}  # the latest used comes last
        self._ups: dict[Path, str | None] = {}
        self._libraries: dict[Path, plotllm.Library] = {}

    def files(self, containing: str = "") -> dict[str, Any]:
        """List the 3D files that can be opened, or those whose path contains some text."""
        fitting = (
            str(each) for each in self._folders.shape_files() if containing.lower() in str(each).lower()
        )
        files = list(islice(fitting, MOST_FILES + 1))
        return {"files": files[:MOST_FILES], "more": len(files) > MOST_FILES}

    def open(self, file: File, up: str | None = None) -> dict[str, Any]:
        """Open a 3D file, and say what it is and which parts it has. If it lies on its side in the picture,
        open it again with `up`: x, y, z, -x, -y or -z."""
        whole = self._opened(file, up)
        return {**whole.provenance(), **whole.tools.parts().result}

    def picture(self, file: File, parts: Phrases = []) -> Image:  # noqa: B006
        """Draw an object from four sides, in its own colours or with some parts highlighted."""
        whole, png = self._opened(file), BytesIO()
        (whole.find(parts) if parts else Selections(whole, [])).picture().save(png, "PNG")
        return Image(data=png.getvalue(), format="png")

    def export(
        self,
        file: File,
        out: Annotated[str, Field(description="A new .glb, .obj, .stl, .ply, .json or .png file.")],
        parts: Annotated[Phrases, Field(description="Phrases. Without any, every part is split out.")] = [],  # noqa: B006
        rest: Annotated[bool | None, Field(description="Whether to keep what is in none of them.")] = None,
        separate: Annotated[bool, Field(description="Also write each part as a file of its own.")] = False,
    ) -> dict[str, Any]:
        """Save parts in the file's own coordinates. An existing file is never replaced."""
        check_output(self._folders.inside(out, is_new=True))
        whole = self._opened(file)
        found = whole.find(parts) if parts else whole.parts()
        missing = [each.name for each in found if not each.slots]
        if len(missing) == len(found):
            raise PromptError(f"nothing was written, as no such part was found: {', '.join(missing)}")
        written = self._folders.create(out, lambda path: found.save(path, rest=rest, separate=separate))
        return {"written": list(map(str, written)), "not_found": missing}

    def search(
        self,
        text: Annotated[str, Field(description='What the whole looks like, such as "a red truck".')] = "",
        has: Phrases = [],  # noqa: B006
        without: Phrases = [],  # noqa: B006
        like: Annotated[str, Field(description="A 3D file that the assets should resemble.")] = "",
        part: Annotated[str, Field(description="Compare only this part with that of `like`.")] = "",
        top: Annotated[int, Field(ge=1, le=MOST_HITS)] = 10,
        index: Annotated[str, Field(description="Needed only if the folders hold several indexes.")] = "",
    ) -> dict[str, Any]:
        """Search the assets that `plotllm index` has indexed, by looks, by parts or by example."""
        path = self._folders.inside(index) if index else self._only_index()
        if not all(map(self._folders.root_of, path.glob("*"))):
            raise SettingError(f"{path} has links that lead outside the folders that may be used")
        if path not in self._libraries:
            self._libraries[path] = plotllm.Library(path, self._model())
        library = self._libraries[path]
        if not self._folders.root_of(library.folder):
            raise SettingError(
                f"the assets of {path} are outside the folders that may be used: {self._folders}"
            )
        example = self._read(self._folders.inside(like)) if like else None
        hits = library.search(text, has=has, without=without, like=example, part=part or None, top=top)
        return {"hits": [each.to_dict() for each in hits if self._folders.root_of(each.file)]}

    def shared_tool(self, name: str, description: str, parameters: dict[str, Any]) -> Callable[..., Any]:
        """Return one of the chat's tools, with a file as its first argument."""

        def tool(file: str, **arguments: str) -> dict[str, Any]:
            return self._opened(file).tools.call(name, arguments).result

        keyword, required = inspect.Parameter.KEYWORD_ONLY, parameters["required"]
        listed = [inspect.Parameter("file", keyword, annotation=File)] + [
            inspect.Parameter(
                each, keyword, annotation=Phrase, **({} if each in required else {"default": ""})
            )
            for each in parameters["properties"]
        ]
        tool.__name__, tool.__doc__ = name, description
        tool.__signature__ = inspect.Signature(listed, return_annotation=dict[str, Any])  # type: ignore[attr-defined]
        return tool

    def _opened(self, file: str, up: str | None = None) -> Object:
        path = self._folders.inside(file)
        up, whole = up or self._ups.get(path), self._objects.pop(path, None)
        if whole is None or up != self._ups[path] or not is_unchanged(path, whole.shape.stamp):
            shape = self._read(path)  # a bad file is refused before the model is loaded
            whole = self._model().open(shape, up)
        self._objects[path], self._ups[path] = whole, up
        if len(self._objects) > KEPT_OPEN:
            del self._objects[next(iter(self._objects))]
        return whole

    def _read(self, path: Path) -> Shape:
        """The file's textures and other references must be inside the folders too."""
        return read_shape(path, root=self._folders.root_of(path))

    def _only_index(self) -> Path:
        places = {
            Path(os.path.realpath(each)) for root in self._folders.roots for each in (root, *root.iterdir())
        }
        indexes = sorted(each for each in places if self._folders.root_of(each) and is_index(each))
        if len(indexes) != 1:
            found = f"there are {', '.join(map(str, indexes))}" if indexes else "`plotllm index` makes one"
            raise SettingError(f"name the index to search; {found}")
        return indexes[0]


def new_server(folders: Folders, model: Callable[[], Model]) -> MCPServer:
    """`model` is called when a file is first opened, so that a client need not wait for it to connect."""
    server = MCPServer("plotllm", instructions=INSTRUCTIONS.format(folders), log_level="WARNING")
    workshop, busy = Workshop(folders, model), threading.Lock()

    def reported(tool: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(tool)
        def run(**arguments: Any) -> Any:
            try:
                with busy, warnings.catch_warnings(record=True, action="always") as caught:
                    result = tool(**arguments)
            except PlotLLMError as error:
                raise ToolError(str(error)) from None
            notices = [str(each.message) for each in caught if each.category is UserWarning]
            return result | {"notices": notices} if notices and isinstance(result, dict) else result

        return run

    shared = [workshop.shared_tool(**each) for each in schemas()]
    tools: list[Callable[..., Any]] = [workshop.files, workshop.open, *shared]
    tools += [workshop.picture, workshop.export, workshop.search]
    for tool in tools:
        hints = ToolAnnotations(
            read_only_hint=tool != workshop.export, destructive_hint=False, open_world_hint=False
        )
        server.add_tool(reported(tool), description=inspect.getdoc(tool), annotations=hints)
    return server
