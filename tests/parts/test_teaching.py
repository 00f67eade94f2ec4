"""Teaching words, scoring on meshes, and the data behind the default model."""

import hashlib
import json
import math
import tomllib

import numpy as np
import pytest
import trimesh
from safetensors.torch import save_file

import plotllm
from plotllm import examples
from plotllm.data.part_meshes import read_part_meshes
from plotllm.evaluation.part_masks import WORDINGS, evaluate_meshes
from plotllm.parts.knowledge import KIND_PROMPT
from plotllm.training.views.sightings import LABELS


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


def test_the_recipe_makes_a_model_from_labelled_faces(plotllm_command, general, tmp_path):
    entries = []
    for split, name in (("train", "chair"), ("val", "mug")):
        scene = examples.EXAMPLES[name]()
        examples.write_example(name, tmp_path / "wild")
        counts = [len(each.faces) for each in scene.geometry.values()]
        np.save(tmp_path / f"wild/{name}.npy", np.arange(len(counts), dtype=np.uint8).repeat(counts))
        entries.append(
            {"id": name, "file": f"{name}.glb", "category": name, "parts": [*scene.geometry], "split": split}
        )
    (tmp_path / "wild/index.json").write_text(json.dumps(entries))
    # Reading the lexicon takes minutes, so the run starts with the texts that the shipped model has read.
    known = general.eyes.knowledge
    texts = dict(zip(map(KIND_PROMPT.format, known.lexicon.kinds), known.kind_words, strict=True))
    texts |= zip(known.names, known.name_words, strict=True)
    ways = [*known.names, *(way for way, _ in known.lexicon.wordings)]
    texts |= zip(
        (f"meaning of {way}" for way in ways), [*known.name_meanings, *known.wording_meanings], strict=True
    )
    (tmp_path / "general").mkdir()
    save_file({text: row.clone() for text, row in texts.items()}, tmp_path / "general/texts.safetensors")

    changes = [
        word for each in ('library=""', "steps=25", "batch=2", "validations=1") for word in ("--set", each)
    ]
    status, out, _ = plotllm_command("train", "general", "--data", tmp_path, "--out", tmp_path, *changes)
    assert status == 0 and "up axis, at a glance" in json.loads(
        (tmp_path / "general/scores.json").read_text()
    )
    assert math.nextafter(0, 1) > 0, "denormal numbers are still flushed to zero"
    scores = evaluate_meshes(
        plotllm.load(out.strip(), "cpu"), read_part_meshes(tmp_path / "wild", "train"), False
    )
    assert scores["mIoU, given all the names"]["mean"] > 0.7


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
    lexicon = general.eyes.knowledge.lexicon
    taught = {way for parts in lexicon.ways.values() for ways in parts.values() for way in ways}
    taught |= {way for way, _ in lexicon.wordings}
    assert np.mean([ways[1] in taught for kind in kinds for ways in kind["parts"].values()]) < 0.1
