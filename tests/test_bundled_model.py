"""The shipped weights on objects that they never saw."""

import json

import numpy as np
import pytest
from small_data import write_part_shards

import plotllm
from plotllm.data.labelled import read_part_shards
from plotllm.evaluation.part_clouds import evaluate_parts
from plotllm.examples import write_example


@pytest.fixture(scope="module")
def model():
    return plotllm.load("bundled", device="cpu")


@pytest.fixture(scope="module")
def chair(model, tmp_path_factory):
    return model.open(write_example("chair", tmp_path_factory.mktemp("example")))


@pytest.mark.parametrize(
    ("phrase", "part"), [("the backrest", "backrest"), ("LEGS", "leg"), ("the part you sit on", "seat")]
)
def test_it_finds_and_describes_the_parts_of_the_example(chair, phrase, part):
    groups, group = chair.shape.groups()
    truth = np.array([names[0] == part for names in groups])[group]
    found, rows = chair.find(phrase), chair.shape.cloud_rows()  # rows weigh each face by its area
    assert (found.mask & truth)[rows].sum() / (found.mask | truth)[rows].sum() > 0.6
    assert part in chair.describe(found.slots)


def test_it_names_the_object_and_its_parts_and_no_others(chair):
    assert "chair" in chair.describe()
    assert {part.name for part in chair.parts()} == {"backrest", "leg", "seat"}
    assert chair.find("the wing").slots == []


def test_validation_scores_meet_their_floors(model, shared):
    scores = evaluate_parts(model, read_part_shards(shared / "data/parts", "val")[::2], changes=False)
    floors = {
        "Jaccard": 0.78,
        "Jaccard, asked in a chat": 0.82,  # 0.79 without the mask head
        "Mask mIoU, asked in a chat": 0.78,  # 0.65 without it
        "Jaccard, held-out wordings": 0.55,
        "Mask mIoU": 0.6,
        "Descriptions that name the part": 0.7,
        "Absent parts left empty: held-out wordings": 0.9,
        "Absent parts left empty: names from other categories": 0.9,
    }
    assert scores["Jaccard"]["count"] > 100
    assert {name: floor for name, floor in floors.items() if scores[name]["mean"] < floor} == {}


def test_the_command_scores_labelled_shards(plotllm_command, tmp_path):
    parts = write_part_shards(tmp_path / "parts")
    status, out, _ = plotllm_command(
        "eval-parts", parts, "--model", "bundled", "--out", tmp_path / "scores.json"
    )
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert status == 0 and f"{scores['Mask mIoU']['mean']:.3f}" in out
    assert (
        min(scores[f"Mask mIoU{change}"]["sources"]["own"] for change in ("", ", turned", ", 1000 points"))
        > 0.6
    )
