"""A batch's answers are neither lost, stale nor doubled, and no file is passed over in silence."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from files.made import QUADRANTS, png, square_obj, write
from miniature import blob

from plotllm.atomic import locked
from plotllm.model.checkpoints.locating import BUNDLED, Source

needs_unix = pytest.mark.skipif(sys.platform != "linux", reason="needs links and /dev/full")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/a.npy", blob(0))
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def describe(plotllm_command, tiny_folder, out):
    """Return a run's status and its notes."""
    options = "--model", tiny_folder, "--max-new-tokens", 2, "--out", out
    return lambda *arguments: plotllm_command("describe", *arguments, *options)[::2]


def rows(out):
    return [json.loads(line) for line in out.read_text().splitlines()]


def test_a_second_batch_on_one_output_is_refused(describe, folder, out):
    describe(folder)
    before = out.read_bytes()
    np.save(folder / "b.npy", blob(1))
    with locked(out, is_folder=False):
        status, notes = describe(folder)
    assert status == 2 and "another plotllm command is writing" in notes and out.read_bytes() == before
    assert describe(folder)[0] == 0 and len(rows(out)) == 2


@pytest.mark.filterwarnings("ignore:.*is missing")
def test_side_files_that_change_appear_or_go_are_noticed(describe, tmp_path, out):
    path, texture = square_obj(tmp_path / "in", "map_Kd ../maps/a.png"), tmp_path / "maps/a.png"
    describe(path)
    for change in (
        lambda: write(texture, png(QUADRANTS)),
        lambda: write(texture, png([[(1, 2, 3)]])),
        texture.unlink,
        lambda: write(path.with_suffix(".mtl"), "newmtl paint\nKd 1 0 0"),
    ):
        assert "earlier" in describe(path)[1]
        change()
        assert "earlier" not in describe(path)[1] and len(rows(out)) == 1


@pytest.mark.parametrize("is_old", [False, True])
def test_resuming_from_another_folder_or_after_a_move_adds_no_rows(
    describe, folder, out, monkeypatch, is_old
):
    monkeypatch.chdir(folder.parent)
    describe("in")
    if is_old:  # as 0.2.0 wrote it
        (row,) = rows(out)
        del row["path"]
        out.write_text(json.dumps(row) + "\n")
    before = out.read_bytes()
    monkeypatch.chdir(folder)
    assert "1 of 1 files answered, 1 of them earlier" in describe(".", folder / "a.npy")[1]
    assert "earlier" in describe(folder.rename(folder.with_name("moved")))[1]
    assert out.read_bytes() == before


@needs_unix
def test_links_are_followed_once_and_broken_ones_are_reported(describe, folder, out, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    np.save(tmp_path / "elsewhere/b.npy", blob(1))
    for name, target in {
        "linked": "../elsewhere",
        "up": "..",
        "loop": "loop",
        "self.npy": "self.npy",
    }.items():
        (folder / name).symlink_to(target)
    with pytest.warns(UserWarning, match="up is not followed"):
        status, notes = describe(folder)
    assert status == 1 and "loop: cannot be listed" in notes
    found = {os.path.relpath(row["file"], folder): "error" in row for row in rows(out)}
    assert found == {"a.npy": False, "self.npy": True, "linked/b.npy": False}


def test_an_unreadable_subfolder_fails_the_batch(describe, folder, out, monkeypatch):
    def scandir(path, listing=os.scandir):  # permissions do not stop the root user
        if str(path).endswith("private"):
            raise PermissionError(13, "Permission denied", path)
        return listing(path)

    (folder / "private").mkdir()
    monkeypatch.setattr(os, "scandir", scandir)
    status, notes = describe(folder)
    assert status == 1 and "private: cannot be listed" in notes and len(rows(out)) == 1


@needs_unix
def test_a_full_disk_gets_one_message(describe, folder, out, monkeypatch):
    def opened(path, mode="r", *arguments, plain=Path.open, **options):
        return plain(Path("/dev/full") if mode == "a" else path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", opened)
    status, notes = describe(folder)
    assert status == 2 and f"cannot write {out}: No space left" in notes


def test_other_columns_give_another_answer(describe, tmp_path, out):
    path = tmp_path / "a.csv"
    np.savetxt(path, np.tile(blob(0)[:, :3], 2), delimiter=",", header="x1,y1,z1,x2,y2,z2", comments="")
    assert describe(path)[0] == 1 and "--columns x1,y1,z1" in rows(out)[0]["error"]
    assert describe(path, "--columns", "x2,y2,z2")[0] == 0
    assert "earlier" in describe(path, "--columns", "x2,y2,z2")[1]
    assert "earlier" not in describe(path, "--columns", "x1,y1,z1")[1] and len(rows(out)) == 1


def test_a_file_of_another_model_is_left_intact_and_the_old_default_is_named(describe, folder, out):
    old = '{"settings": "0123456789abcdef", "file": "in/a.npy", "stamp": "1-2"}\n'
    write(out, old)
    status, notes = describe(folder)
    assert status == 2 and "--model bundled" in notes and out.read_text() == old


@pytest.mark.filterwarnings("error::UserWarning")
def test_phrases_are_not_reported_as_missing_folders(plotllm_command, tiny_folder, folder):
    assert plotllm_command("find", folder, "lid", "foot", "--model", tiny_folder)[0] == 0


def test_a_folder_named_bundled_counts_only_with_a_model_in_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "bundled/notes.json", "{}")
    assert Source.find("bundled").folder == BUNDLED
    write(tmp_path / "bundled/plotllm.json", "{}")
    assert Source.find("bundled").folder == Path("bundled")
