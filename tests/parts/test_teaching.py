"""Teaching words, scoring on meshes, and the data behind the default model."""

import hashlib
import json
import tomllib

import numpy as np
import pytest
import trimesh

import plotllm
from plotllm import examples
from plotllm.evaluation.part_masks import WORDINGS
from plotllm.training.views.examples import LABELS


@pytest.fixture(scope="module")
def mugs(tmp_path_factory, renamed):
    folder = tmp_path_factory.mktemp("mugs")
    for number, stretch in enumerate([0.8, 1.25]):
        scene = renamed(examples.mug(), body="vat", handle="zorp")
        scene.apply_transform(np.diag([1, stretch, 1, 1]))
        scene.export(folder / f"{number}.glb")
    trimesh.creation.box().export(folder / "nameless.glb")
    return folder


def test_a_new_word_is_learnt_and_nothing_is_forgotten(plotllm_command, mugs, chair, renamed, iou, tmp_path):
    status, out, notes = plotllm_command(
        "train", "teach", "--data", mugs, "--out", tmp_path, "--set", "passes=20"
    )
    assert status == 0 and "nameless.glb" in notes
    scores = json.loads((tmp_path / "teach/scores.json").read_text())
    assert scores["held out, after: mIoU, one name at a time"] > 0.85

    taught = plotllm.load(out.strip(), "cpu", "float32")
    mug = taught.open(renamed(examples.mug()), up="y")
    assert iou(mug.find("the zorp"), 1) > 0.85
    again = taught.open(chair.shape, up="y")
    assert not again.find("the zorp").mask.any()
    for phrase in ("the legs", "the part you sit on"):
        assert np.array_equal(again.find(phrase).scores, chair.find(phrase).scores)


def test_named_meshes_are_scored_without_their_names_and_with(plotllm_command, tmp_path):
    examples.write_example("chair", tmp_path / "meshes/chair")
    options = "--no-changes", "--out", tmp_path / "scores.json"
    assert plotllm_command("eval-parts", tmp_path / "meshes", *options)[0] == 0
    means = {name: each["mean"] for name, each in json.loads((tmp_path / "scores.json").read_text()).items()}
    assert means["mIoU, one phrase at a time"] > 0.9 and means["mIoU, with the file's names"] == 1
    assert means["Captions that begin by naming the kind"] == 1


def test_no_training_mesh_is_reserved_or_scored_on(shared):
    entries = json.loads((LABELS / "index.json").read_text())
    paths = {each["file"].replace("/", ":", 1) for each in entries}
    reserved = set((shared / "data/wild/reserved.txt").read_text().split())
    assert not reserved & {hashlib.sha256(path.encode()).hexdigest() for path in paths}
    wild, parts = (
        json.loads((shared / name).read_text())
        for name in ("data/wild/index.json", "data/parts/sweethome3d.json")
    )
    assert not paths & {*(each["source"]["path"] for each in wild), *(each["origin"] for each in parts)}
    assert {each["licence"] for each in entries} <= {"CC0-1.0", "CC-BY-3.0", "CC-BY-3.0-US"}


def test_few_held_out_descriptions_are_in_the_lexicon(general):
    kinds = tomllib.loads(WORDINGS.read_text(encoding="utf-8")).values()
    taught = {way for way, _ in general.eyes.knowledge.lexicon.wordings}
    assert np.mean([ways[1] in taught for kind in kinds for ways in kind["parts"].values()]) < 0.1
