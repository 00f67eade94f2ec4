import csv
import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

import plotllm
from plotllm import examples
from plotllm.files import part_colour
from plotllm.library import signs, store
from plotllm.library.forms import SAME_FORM, form_of

BICYCLE, CHAIR, MUG, AIRPLANE, BALL = "1.glb", "2.glb", "more/3.glb", "more/4.glb", "5.obj"


def names(hits):
    return [hit.name for hit in hits]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ({"text": "a bike"}, BICYCLE),
        ({"text": "Something to drink coffee from"}, MUG),
        ({"text": "a red ball"}, BALL),
        ({"text": "a blue bicycle"}, BICYCLE),
        ({"has": ["the wings"]}, AIRPLANE),
        ({"has": "backrest"}, CHAIR),
        ({"has": ["wheels", "what you steer with"]}, BICYCLE),
        ({"text": "a vehicle", "without": ["wing"]}, BICYCLE),
        ({"text": "a vehicle", "has": ["wing"]}, AIRPLANE),
    ],
)
def test_the_best_hit(library, query, best):
    hits = library.search(**query)
    assert hits[0].file == library.folder / best
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert 0 < hits[-1].score <= hits[0].score <= 1


def test_parts_narrow_the_hits(library):
    assert BALL not in names(library.search(has=["wing"]))
    assert set(names(library.search(without=["backrest"]))) == {BICYCLE, MUG, AIRPLANE, BALL}
    assert len(library.search("anything", top=2)) == 2


def test_searching_opens_no_file(copied):
    folder, index = copied
    shutil.rmtree(folder)
    library = plotllm.Library(index)
    assert library.search("a two-wheeler", has=["rubber tyre thingy"])[0].name == BICYCLE
    assert library.picture(BICYCLE, ["wheel"]).size == (208, 208)


def test_like_a_file_or_one_of_its_parts(library, tmp_path):
    assert library.search(like=library.folder / CHAIR)[0].score == pytest.approx(1, abs=0.01)
    mug = trimesh.util.concatenate(examples.mug().dump()).apply_scale((80, 95, 80))
    trimesh.Trimesh(mug.vertices, mug.faces).export(tmp_path / "tall.glb")
    assert library.search(like=tmp_path / "tall.glb")[0].name == MUG
    (best, *_) = library.search(like=tmp_path / "tall.glb", part="handle")
    assert best.name == MUG and list(best.matched) == ["handle"]
    with pytest.raises(plotllm.PlotLLMError, match="no wheel is seen"):
        library.search(like=library.folder / MUG, part="wheel")


def test_the_command_prints_and_saves(library, plotllm_command, tmp_path):
    status, out, _ = plotllm_command("search", library.index, "a bicycle", "--has", "wheel")
    assert (
        status == 0 and out.split()[:4] == ["score", "file", "wheel", "caption"] and out.split()[5] == BICYCLE
    )
    saving = ("--out", tmp_path / "hits.png", "--out", tmp_path / "hits.jsonl")
    _, out, _ = plotllm_command("search", library.index, "--has", "wing", "--top", 1, "--json", *saving)
    assert json.loads(out)["file"] == str(library.folder / AIRPLANE)
    assert out == (tmp_path / "hits.jsonl").read_text()
    picture = np.asarray(Image.open(tmp_path / "hits.png"), float)[60:]  # below the legend
    hues = picture / picture.sum(axis=2, keepdims=True).clip(1)
    lit = np.abs(hues - np.divide(part_colour(0), sum(part_colour(0)))).max(axis=2) < 0.03
    assert 500 < lit.sum() < 0.8 * (picture[:208].min(axis=2) < 245).sum()


def test_commas_separate_parts(library, plotllm_command):
    _, out, _ = plotllm_command("search", library.index, "--has", "wheels, saddle", "--json", "--top", 1)
    assert list(json.loads(out)["matched"]) == ["wheels", "saddle"]


def test_an_index_of_only_bad_files_is_empty(tmp_path):
    (tmp_path / "broken.stl").touch()
    assert len(plotllm.update_index(tmp_path, tmp_path / "index").problems) == 1
    empty = plotllm.Library(tmp_path / "index")
    assert empty.search("a mug", has="handle") == empty.duplicates() == list(empty) == []


def test_mistakes_get_one_message(library, plotllm_command, tmp_path):
    for arguments, reason in [
        ((library.index,), "say what to search for"),
        ((library.index, "--has", " "), "nothing to search for"),
        ((library.index, "a" * 5000), "too long"),
        ((library.index, "--part", "handle"), "part needs like"),
        ((library.index, "--like", tmp_path / "none.glb"), "no such file"),
        ((library.index, "a mug", "--out", tmp_path / "hits.glb"), "must end in"),
        ((library.folder, "a mug"), "is not an index"),
    ]:
        status, out, err = plotllm_command("search", *arguments)
        assert (status, out) == (2, "") and reason in err


def test_the_catalogue_keeps_text_as_text(copied, plotllm_command, tmp_path):
    folder, index = copied
    odd = ["=1+1.glb", "@x, é.glb", *([os.fsdecode(b"caf\xe9\n.glb")] if sys.platform == "linux" else [])]
    for name in odd:
        shutil.copy(folder / MUG, folder / name)
    plotllm.update_index(folder, index)
    assert plotllm_command("catalogue", index, "--out", tmp_path / "all.csv")[0] == 0
    with (tmp_path / "all.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    assert len(rows) == 5 + len(odd) and {"'=1+1.glb", "'@x, é.glb"} < rows.keys()
    assert (
        "bi" in rows[BICYCLE]["kind"]
        and "wheel" in rows[BICYCLE]["parts"]
        and "wheel" in rows[BICYCLE]["caption"]
    )
    size = [float(rows[CHAIR][f"size_{axis}"]) for axis in "xyz"]
    assert size == pytest.approx(examples.chair().extents, rel=1e-4)
    listed = [json.loads(line) for line in plotllm_command("catalogue", index)[1].splitlines()]
    assert {*odd} < {each["name"] for each in listed} and all(Path(each["file"]).exists() for each in listed)
    assert len(plotllm_command("duplicates", index)[1].splitlines()) == 2 + len(odd)


def test_duplicates_in_another_format_pose_and_scale(copied, plotllm_command):
    folder, index = copied
    assert plotllm.Library(index).duplicates() == []
    chair = trimesh.util.concatenate(examples.chair().dump()).subdivide()
    turned = Rotation.from_euler("yx", [90, 90], degrees=True).apply(chair.vertices)
    trimesh.Trimesh(turned * 1000 + 5, chair.faces).export(folder / "print.stl")
    shutil.copy(folder / MUG, folder / "copy.glb")
    plotllm.update_index(folder, index)
    groups = [
        json.loads(line)["files"] for line in plotllm_command("duplicates", index, "--json")[1].splitlines()
    ]
    assert groups == [
        [str(folder / each) for each in pair] for pair in ((CHAIR, "print.stl"), ("copy.glb", MUG))
    ]


@given(st.integers(0, 2**32 - 1), st.floats(1e-3, 1e4))
def test_a_form_ignores_pose_and_scale_but_not_proportions(seed, scale):
    rng = np.random.default_rng(seed)
    points = rng.random((2000, 3)) ** rng.uniform(1, 3, 3)
    moved = Rotation.from_quat(rng.normal(size=4)).apply(points) * scale + rng.normal(size=3) * 100
    assert np.linalg.norm(form_of(moved) - form_of(points)) < 1e-3
    assert np.linalg.norm(form_of(points * [2, 1, 1]) - form_of(points)) > SAME_FORM


def test_the_shortlist_holds_the_exact_best_after_changes(copied):
    rng, count = np.random.default_rng(0), 3 * store.BLOCK
    with store.opened(copied[1]) as opened:
        entry = opened.entry(1)
        summaries = entry.summary + rng.normal(size=(count, 768)) * 0.02
        with opened.writing():
            for number, summary in enumerate(summaries):
                opened.add(f"x{number}", store.Contents(str(number), "", ""), replace(entry, summary=summary))
        with opened.writing():
            for number in range(0, count, 2):
                opened.unlink(f"x{number}")
            opened.prune()
        query = rng.normal(size=768).astype(np.float32)
        found = {name for name, _ in opened.names(signs.shortlist(opened.blocks(), query, 0, 200))}
    assert len(found) == 200
    assert {f"x{2 * row + 1}" for row in np.argsort(-summaries[1::2] @ query)[:5]} < found


def test_an_index_of_format_version_1_opens_whole():
    stored = plotllm.Library(Path(__file__).parents[1] / "stored/library_v1")
    assert [(each.name, each.kind) for each in stored] == [("airplane.glb", "airplane"), ("mug.glb", "mug")]
    assert names(stored.search("a cup", has=["handle"]))[0] == "mug.glb"
    assert names(plotllm.Library(stored.index, "general").search("a cup"))[0] == "mug.glb"
    assert stored.picture("airplane.glb", ["wing"]) != stored.picture("airplane.glb")
    assert stored.duplicates() == []
