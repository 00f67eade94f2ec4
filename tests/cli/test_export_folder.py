import json

import numpy as np
import pytest
import trimesh
from files.made import write
from PIL import Image

from plotllm import examples
from plotllm.files import read_shape

BUNDLED = "--model", "bundled"


@pytest.fixture
def assets(tmp_path):
    examples.write_example("chair", tmp_path / "assets")
    examples.write_example("mug", tmp_path / "assets/kitchen")
    return tmp_path / "assets"


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file())


def rows(folder):
    return [json.loads(line) for line in (folder / "parts.jsonl").read_text().splitlines()]


def test_parts_splits_one_file(plotllm_command, assets, tmp_path):
    options = "--names", "leg, seat,backrest", "--out", tmp_path / "a.glb", *BUNDLED
    status, out, _ = plotllm_command("parts", assets / "chair.glb", *options)
    assert status == 0 and [line.split(":")[0] for line in out.splitlines()] == ["leg", "seat", "backrest"]
    saved = read_shape(tmp_path / "a.glb").saved_parts()
    assert list(saved) == ["leg", "seat", "backrest"] and np.all(sum(saved.values()) == 1)


def test_a_folder_is_exported_and_resumed(plotllm_command, assets):
    out = assets / "split"
    examples.mug().to_mesh().export(assets / "kitchen/mug.stl")

    def run(*more):
        return plotllm_command("parts", assets, "--out", out, "--up", "y", *more, *BUNDLED)[::2]

    assert run()[0] == 0
    assert listing(out) == ["chair.glb", "kitchen/mug.glb.glb", "kitchen/mug.stl.glb", "parts.jsonl"]
    results = rows(out)[0]["results"]
    assert list(read_shape(out / "chair.glb").saved_parts()) == [each["query"] for each in results]
    assert all(each["confidence"] and each["area"] and len(each["size"]) == 3 for each in results)
    assert sum(each["share"] for each in results) == pytest.approx(1, abs=0.03)

    (out / "chair.glb").unlink()
    assert "3 of 3 files answered, 2 of them earlier" in run()[1] and (out / "chair.glb").exists()
    assert "3 of them earlier" in run()[1] and len(rows(out)) == 3
    status, notes = run("--cap")
    assert status == 2 and "something other than answers" in notes


def test_find_exports_pictures_and_bare_parts_and_replaces_nobodys_file(plotllm_command, assets, tmp_path):
    out, formats = tmp_path / "out", ("--format", "stl", "--format", "PNG")
    mine = write(out / "kitchen/mug.stl", "my own")
    status, _, notes = plotllm_command("find", assets, "the legs", "--out", out, *formats, *BUNDLED)
    assert status == 1 and "mug.stl: it exists" in notes and mine.read_text() == "my own"
    assert trimesh.load(out / "chair.stl").area == pytest.approx(rows(out)[0]["area"], rel=1e-5)
    with Image.open(out / "chair.png") as picture:
        assert picture.width == 1400


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "{assets}"], "holds the input"),
        (["--out", "a.glb"], "give --out a folder"),
        (["--out", "a.jsonl", "--cap"], "give --out a folder"),
        (["--out", "out", "--format", "fbx"], "takes one of glb"),
        (["--format", "png"], "is a folder"),
        (["--only"], "need --out"),
        (["--names", " , "], "commas"),
    ],
)
def test_mistakes_write_nothing(plotllm_command, assets, monkeypatch, options, cause):
    monkeypatch.chdir(assets.parent)
    before = listing(assets.parent)
    status, _, notes = plotllm_command("parts", assets, *(each.format(assets=assets) for each in options))
    assert status == 2 and cause in notes and listing(assets.parent) == before
