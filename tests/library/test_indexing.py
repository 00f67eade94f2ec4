import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trimesh
from processes import ENVIRONMENT, kill_when, torchrun
from safetensors.torch import load_file, save_file

import plotllm
from plotllm.atomic import locked
from plotllm.library.store import is_index
from plotllm.parts.knowledge import GENERAL


def catalogue(index):
    return [asset.to_dict() | {"file": None} for asset in plotllm.Library(index)]


def counts(changes):
    return changes.added, changes.moved, changes.removed, changes.unchanged


def test_an_asset_takes_under_50_kb(indexed):
    assert sum(file.stat().st_size for file in (indexed / "assets.index").iterdir()) < 5 * 50_000


def test_unchanged_moved_and_bad_files_need_no_model(copied):
    folder, index = copied
    (folder / "more").rename(folder / "renamed")
    (folder / "broken.glb").write_bytes(b"glTF and no more")
    script = (
        "import sys, plotllm; print(plotllm.update_index(*sys.argv[1:])); assert 'torch' not in sys.modules"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *copied], env=ENVIRONMENT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "added=0, moved=2, removed=0, unchanged=3" in done.stdout and "broken.glb" in done.stderr
    assert plotllm.Library(index)["renamed/3.glb"].file == folder / "renamed/3.glb"


def test_changed_deleted_and_copied_files(copied):
    folder, index = copied
    before = plotllm.Library(index)["1.glb"].kind
    shutil.copy(folder / "1.glb", folder / "2.glb")  # the chair is overwritten
    os.utime(folder / "1.glb", (1, 1))
    (folder / "more/3.glb").unlink()
    assert counts(plotllm.update_index(folder, index)) == (0, 2, 1, 2)
    library = plotllm.Library(index)
    assert [each.name for each in library] == ["1.glb", "2.glb", "5.obj", "more/4.glb"]
    assert library["2.glb"].kind == before
    assert len(library.search("a chair")) == 4 and not library.search(has="backrest")
    assert counts(plotllm.update_index(folder, index)) == (0, 0, 0, 4)


def test_side_files_count(copied):
    folder, index = copied
    assert plotllm.Library(index)["5.obj"].caption.startswith("Red")
    for name in ("5.obj", "paint.mtl"):
        (folder / name).rename(folder / "more" / name)
    assert counts(plotllm.update_index(folder, index)) == (0, 1, 0, 4)
    (folder / "more/paint.mtl").write_text("newmtl paint\nKd 0.05 0.1 0.9\n")
    assert counts(plotllm.update_index(folder, index)) == (1, 0, 0, 4)
    assert plotllm.Library(index)["more/5.obj"].caption.startswith("Blue")


def test_bad_files_are_reported_and_passed_over(copied, plotllm_command):
    folder, index = copied
    (folder / "2.glb").write_bytes((folder / "2.glb").read_bytes()[:900])
    (folder / "a.stl").touch()
    trimesh.PointCloud(trimesh.creation.box((1, 2, 3)).sample(3000)).export(folder / "cloud.ply")
    status, out, err = plotllm_command("index", folder, "--out", index)
    assert (status, out) == (1, "") and "2.glb" in err and "a.stl" in err
    assert "1 indexed, 4 unchanged, 2 could not be read" in err
    library = plotllm.Library(index)
    assert "2.glb" not in [each.name for each in library]
    assert library["cloud.ply"].points == 3000 and library["cloud.ply"].size == pytest.approx([1, 2, 3])


def test_a_killed_run_can_be_searched_and_resumed(indexed, tmp_path):
    index = tmp_path / "killed.index"
    kill_when(
        lambda: is_index(index) and len(plotllm.Library(index)), "index", indexed / "assets", "--out", index
    )
    written = len(plotllm.Library(index))
    assert 0 < written < 5 and plotllm.Library(index).search("a bicycle")[0].name == "1.glb"
    assert counts(plotllm.update_index(indexed / "assets", index)) == (5 - written, 0, 0, written)
    assert catalogue(index) == catalogue(indexed / "assets.index")


def test_two_processes_write_the_same_index(indexed, tmp_path):
    torchrun("index", indexed / "assets", "--out", tmp_path / "shared.index")

    def dump(index):
        with closing(sqlite3.connect(index / "library.sqlite")) as db:
            return [line for line in db.iterdump() if "relative" not in line]

    assert dump(tmp_path / "shared.index") == dump(indexed / "assets.index")


def test_what_would_lose_work_is_refused(copied, indexed, tmp_path, plotllm_command):
    folder, index = copied
    before, other = catalogue(index), tmp_path / "taught"
    shutil.copytree(GENERAL, other)
    weights = load_file(other / "finder.safetensors")
    save_file(weights | {"head.bank": weights["head.bank"] * 2}, other / "finder.safetensors")
    (tmp_path / "empty").mkdir()
    for arguments, reason in [
        ((folder, "--out", index, "--model", other), "made with the model general"),
        ((folder, "--out", index, "--model", "bundled"), "bundled cannot index"),
        ((folder, "--out", index, "--up", "y"), "made without --up"),
        ((folder / "more", "--out", index), "holds one folder"),
        ((tmp_path / "empty", "--out", index), "has no 3D files"),
        ((tmp_path / "missing", "--out", index), "is not a folder"),
        ((folder, "--out", folder), "is not an index"),
        ((folder, "--out", folder / "1.glb"), "is not an index"),
    ]:
        status, _, err = plotllm_command("index", *arguments)
        assert status == 2 and reason in err
    with locked(index):
        assert "another plotllm command" in plotllm_command("index", folder, "--out", index)[2]
    assert "made with the model general" in plotllm_command("search", index, "a mug", "--model", other)[2]
    assert catalogue(index) == before


def test_a_newer_or_damaged_index_is_refused_with_the_fix(copied, plotllm_command):
    folder, index = copied
    with closing(sqlite3.connect(index / "library.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    commands = [("index", folder, "--out", index), ("search", index, "a mug"), ("catalogue", index)]
    for fix in ("Upgrade plotllm", "index the files again"):
        for command in commands:
            status, _, err = plotllm_command(*command)
            assert status == 2 and fix in err
        (index / "library.sqlite").write_bytes(b"no database" * 500)


def test_an_up_axis_is_remembered_for_files_that_declare_none(tmp_path):
    box = trimesh.creation.box((1, 2, 3))
    box.export(tmp_path / "declared.glb")
    plotllm.update_index(tmp_path, tmp_path / "inside.index", up="-x")
    box.export(tmp_path / "bare.stl")
    plotllm.update_index(tmp_path, tmp_path / "inside.index")
    assert [each.up for each in plotllm.Library(tmp_path / "inside.index")] == ["-x", "y"]


def test_the_folder_or_the_index_may_move(copied, tmp_path):
    folder, index = copied
    plotllm.update_index(folder, index)
    index = index.rename(tmp_path / "elsewhere.index")
    assert plotllm.Library(index)["1.glb"].file == folder / "1.glb"
    folder = folder.rename(tmp_path / "new home")
    assert counts(plotllm.update_index(folder, index)) == (0, 0, 0, 5)
    assert plotllm.Library(index)["1.glb"].file == folder / "1.glb"
