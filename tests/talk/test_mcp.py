"""Through the SDK's own client."""

import asyncio
import base64
import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from plotllm import examples
from plotllm.assistants.folders import Folders
from plotllm.assistants.mcp_server import new_server
from plotllm.files import read_shape
from plotllm.inference.tools import NAMES
from plotllm.library.indexing import update_index


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The folder that is given, beside one that is not."""
    above = tmp_path_factory.mktemp("mcp")
    for folder in ("given/assets", "private"):
        (above / folder).mkdir(parents=True)
    examples.chair().export(above / "given/assets/chair.glb")
    examples.mug().export(above / "given/assets/mug.glb")
    examples.mug().export(above / "private/mug.glb")
    (above / "given/linked").symlink_to(above / "private")
    (above / "given/linked.glb").symlink_to(above / "private/mug.glb")
    (above / "given/dangling.glb").symlink_to(above / "private/new.glb")
    return above / "given"


@pytest.fixture(scope="module")
def use(root, talking):
    server = new_server(Folders([root]), lambda: talking)

    async def used(tool, **arguments):
        async with Client(server) as client:
            return await client.call_tool(tool, arguments)

    return lambda tool, **arguments: asyncio.run(used(tool, **arguments))


def test_the_command_serves_over_stdio(root):
    async def session():
        command = StdioServerParameters(
            command=sys.executable, args=["-m", "plotllm", "mcp", str(root)], env=dict(os.environ)
        )
        async with Client(command) as client:
            counted = await client.call_tool("count", {"file": "assets/chair.glb", "part": "the legs"})
            return (await client.list_tools()).tools, counted

    tools, counted = asyncio.run(session())
    assert {each.name for each in tools} == {*NAMES, "files", "open", "picture", "export", "search"}
    assert counted.structured_content["count"] == 4 and all(each.description for each in tools)


def test_the_tools_agree_with_the_library(use, root, chair):
    file = "assets/chair.glb"
    assert use("files").structured_content["files"] == [str(root / file), str(root / "assets/mug.glb")]
    opened = use("open", file=str(root / file)).structured_content
    assert "chair" in opened["kind"] and {"seat", "leg"} <= {each["part"] for each in opened["parts"]}
    measured = use("measure", file=file, part="seat").structured_content
    assert measured["size"] == pytest.approx(chair.find("seat").size, rel=0.01)
    assert use("find", file=file, part="wings").structured_content["present"] is False
    assert base64.b64decode(use("picture", file=file, parts=["legs"]).content[0].data).startswith(b"\x89PNG")
    assert "no <part_40>" in use("name", file=file, part="<part_40>").content[0].text


def test_exports_never_replace_a_file(use, root):
    def export(out, parts=("the legs",), **options):
        return use("export", file="assets/chair.glb", parts=list(parts), out=out, **options)

    (written,) = export("out/legs.glb", rest=False).structured_content["written"]
    assert 0 < len(read_shape(written).anchors) < len(read_shape(root / "assets/chair.glb").anchors)
    (root / "out/legs.obj.mtl").write_text("mine")
    before = {each: each.read_bytes() for each in (root / "out").iterdir()}
    for out in ("out/legs.glb", "out/legs.obj", "assets/chair.glb"):
        assert "ever replaced" in export(out).content[0].text
    assert "nothing was written" in export("out/wings.glb", ["the wings"]).content[0].text
    assert before == {each: each.read_bytes() for each in (root / "out").iterdir()}


def test_nothing_outside_the_folders_is_read_or_written(use, root):
    private = root.parent / "private"
    for file in ("../private/mug.glb", str(private / "mug.glb"), "linked/mug.glb", "linked.glb"):
        assert "outside the folders" in use("open", file=file).content[0].text
    for out in ("../private/new.glb", "linked/new.glb", "dangling.glb", ".config/new.json", "a\0.glb"):
        assert use("export", file="assets/chair.glb", out=out).is_error
    assert [each.name for each in private.iterdir()] == ["mug.glb"] and not (root / ".config").exists()

    (private / "paint.mtl").write_text("newmtl a\nKd 1 0 0\n")
    box = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nusemtl a\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    (root / "box.obj").write_text(f"mtllib ../private/paint.mtl\n{box}")
    opened = use("open", file="box.obj", up="y").structured_content
    assert opened["colour"] != "red" and "paint.mtl" in opened["notices"][0]


def test_search_finds_the_index_among_the_folders(use, root):
    assert "plotllm index" in use("search", text="a mug").content[0].text
    update_index(root / "assets", root / "assets.index")
    hits = use("search", text="a mug", has=["handle"]).structured_content["hits"]
    assert hits[0]["file"] == str(root / "assets/mug.glb")
    assert "outside the folders" in use("search", text="a mug", index="../private").content[0].text

    examples.chair().export(root / "unindexed.obj")
    for like, best in (("assets/mug.glb", "mug.glb"), ("unindexed.obj", "chair.glb")):
        assert use("search", like=like).structured_content["hits"][0]["name"] == best
    for like in ("../private/mug.glb", "linked/mug.glb", "linked.glb"):
        assert "outside the folders" in use("search", like=like).content[0].text
    (root.parent / "beside.mtl").write_text("newmtl a\nKd 1 0 0\n")
    painted = "mtllib ../beside.mtl\nusemtl a\n" + examples.mug().to_mesh().export(
        file_type="obj", include_texture=False
    )
    (root / "painted.obj").write_text(painted)
    assert "beside.mtl" in use("search", like="painted.obj").structured_content["notices"][0]
