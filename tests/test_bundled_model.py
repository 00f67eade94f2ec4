"""The shipped weights on objects that they never saw."""

import numpy as np
import pytest

import plotllm
from plotllm.data.generated.dialogues import Facts
from plotllm.data.labelled import read_part_shards
from plotllm.examples import write_example
from plotllm.metrics.slots import jaccard


@pytest.fixture(scope="module")
def model():
    return plotllm.load(device="cpu")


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
    overlaps, named = [], []
    for shape in read_part_shards(shared / "data/parts", "val"):
        opened = model.open(shape.cloud)
        facts = Facts.of(shape, opened.labels, shape.part, opened.k)
        gold = [facts.slots[name] for name in facts.kept]
        overlaps += map(jaccard, (found.slots for found in opened.find(facts.kept)), gold)
        descriptions = opened.ask_many(map(opened.describing, gold))
        named += [name in answer.text for name, answer in zip(facts.kept, descriptions, strict=True)]
    assert len(overlaps) > 150 and np.mean(overlaps) >= 0.6 and np.mean(named) >= 0.6
