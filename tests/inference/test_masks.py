"""What the bundled model's masks promise, on our own example objects."""

import json

import numpy as np
import pytest
import trimesh
from miniature import blob, tiny_model

import plotllm
from plotllm import examples


@pytest.fixture(scope="module")
def model():
    return plotllm.load("bundled", device="cpu")


@pytest.fixture(scope="module")
def chair(model):
    return model.open(examples.chair(), up="y")


def overlap(selection, part):
    shape = selection.object.shape
    groups, group = shape.groups()
    truth, rows = np.array([names[0] == part for names in groups])[group], shape.cloud_rows()
    return (selection.mask & truth)[rows].sum() / (selection.mask | truth)[rows].sum()  # by area


@pytest.mark.parametrize(
    ("phrase", "part"),
    [
        ("the backrest", "backrest"),
        ("LEGS", "leg"),
        ("Where would I sit down?", "seat"),
        ("A tall, flat backrest with a slight curve, rising above the seat.", "backrest"),
        ("whatever keeps it off the floor", "leg"),
        ("the teal part", "seat"),
        ("the topmost part", "backrest"),
    ],
)
def test_wordings_colours_and_places(chair, phrase, part):
    found = chair.find(phrase)
    assert overlap(found, part) > 0.85 and found.slots and not found.unsure
    assert found.scores.dtype == np.float32 and np.array_equal(found.mask, found.scores > 0.5)


def test_a_part_smaller_than_a_region_gets_a_mask_of_its_own(model):
    plane = model.open(examples.airplane(), up="y")
    rudder = plane.find("the vertical tail fin")
    assert overlap(rudder, "rudder") > max(0.6, overlap(plane.select(rudder.slots), "rudder"))


def test_instances_share_out_the_mask(chair):
    legs = chair.find("the legs")
    assert len(legs.instances) == 4 and all(each.slots for each in legs.instances)
    assert np.array_equal(sum(each.mask.astype(int) for each in legs.instances), legs.mask)
    front = chair.find("the front legs")
    assert len(front.instances) == 2 and (chair.shape.anchors[front.mask, 2] > 0).all()
    assert len(chair.find("the wing").instances) == 0


@pytest.mark.parametrize("phrase", ["the armrest", "a wing", "its propeller", "the purple part"])
def test_an_absent_part_is_empty_and_says_so(chair, phrase):
    found = chair.find(phrase)
    assert not found.slots and not found.mask.any() and "no such part" in found.text


def test_a_result_says_what_it_took_the_phrase_to_mean(chair):
    assert chair.find("whatever keeps it off the floor").meaning == "leg"
    assert "not understand" in chair.find("qzxv wrtpk").text


def test_naming_all_the_parts_exports_a_labelled_model(chair, tmp_path):
    chair.ask("Name all the parts.").save(tmp_path / "parts.json")
    parts = json.loads((tmp_path / "parts.json").read_text())["parts"]
    assert (
        [each["name"] for each in parts]
        == [each.name for each in chair.parts()]
        == ["backrest", "leg", "seat"]
    )
    assert [each["indices"] for each in parts] == [
        np.flatnonzero(each.mask).tolist() for each in chair.parts()
    ]


def test_follow_ups(chair):
    chat = chair.chat()
    assert chat.ask("Where are the legs?").parts[0].name == "leg"
    assert "leg" in chat.ask("What are they for?").text
    assert len(chat.ask("Just the front ones.").parts[0].instances) == 2
    chat.find("the backrest")
    assert "backrest" in chat.ask("What is it for?").text


@pytest.mark.parametrize("change", ["turned", "colourless", "sparse"])
def test_results_hold_for_other_forms_of_the_object(model, chair, change):
    cloud, (groups, group) = chair.shape.cloud, chair.shape.groups()
    points = np.hstack([cloud.xyz, cloud.rgb])
    truth = np.array([names[0] == "backrest" for names in groups])[group][chair.shape.cloud_rows()]
    if change == "turned":
        points[:, :3] = points[:, :3] @ trimesh.transformations.rotation_matrix(0.7, [0, 1, 0])[:3, :3]
    rows = np.random.default_rng(0).permutation(len(points))[: 1000 if change == "sparse" else None]
    mask = model.open(points[rows, : 3 if change == "colourless" else 6], up="y").find("the backrest").mask
    assert (mask & truth[rows]).sum() / (mask | truth[rows]).sum() > 0.85


def test_an_unfamiliar_object_is_flagged_and_not_named(model):
    ring = model.open(trimesh.creation.torus(1, 0.3))
    answer = ring.ask("What is this?")
    assert answer.unsure and answer.to_dict()["unsure"] and ring.find("the handle").unsure
    assert "not sure" in answer.text and "3D-PLOT-LLM-7B" in answer.text and not ring.parts()


def test_masks_ignore_row_order_and_points_that_are_not_finite(model, chair):
    points = chair.shape.cloud.xyz[::20].copy()
    points[3] = np.nan
    order = np.random.default_rng(1).permutation(len(points))
    first, second = (model.open(each, up="y").find("the seat") for each in (points, points[order]))
    assert np.array_equal(first.scores[order], second.scores) and first.scores[3] == 0


def test_without_a_head_the_mask_is_the_union_of_the_slots():
    whole = tiny_model().open(blob())
    chosen = whole.select([1, 4])
    assert np.array_equal(chosen.scores, np.isin(whole.labels, [1, 4])) and not chosen.unsure
    assert np.array_equal(sum(each.mask.astype(int) for each in chosen.instances), chosen.mask)


@pytest.mark.parametrize(
    ("question", "part", "corner"),
    [
        ("Show me the blue bit", "seat", None),
        ("Where is the back left leg?", "leg", [1, -1]),  # the signs of x and z: the chair faces +Z
        ("Where are the legs?", "leg", None),
    ],
)
def test_answers_cite_the_true_part(chair, question, part, corner):
    (groups, group), rows = chair.shape.groups(), chair.shape.cloud_rows()
    truth = np.array([names[0] == part for names in groups])[group]
    if corner:
        truth &= (np.sign(chair.shape.anchors[:, [0, 2]]) == corner).all(axis=1)
    answer, chat = chair.ask(question), chair.chat()
    mask = answer.parts[0].mask
    assert (mask & truth)[rows].sum() / (mask | truth)[rows].sum() > 0.8
    inside, sizes = (np.bincount(chair.labels[rows], weights, chair.k) for weights in (truth[rows], None))
    assert set(np.flatnonzero(inside > 0.7 * sizes)) <= set(answer.slots) <= set(np.flatnonzero(inside))
    assert "".join(chat.stream(question)) == answer.written and chat.last == answer
    assert chair.respondent.network.text.tokenizer.decode(answer.token_ids) == answer.written
    assert answer.corrected == answer.to_dict()["corrected"] == (answer.written != answer.text)
    assert len(chair.ask(question, max_new_tokens=3).token_ids) == 3


def test_colours_are_read_off_the_points(model, chair):
    answers = chair.ask_many(f"What colour is the {name}?" for name in ("seat", "backrest"))
    assert [each.text for each in answers] == ["The seat is blue.", "The backrest is brown."]
    assert "no colours" in model.open(chair.shape.cloud.xyz, up="y").ask("What colour is the seat?").text


def test_corners_sides_and_tokens(chair):
    x, _, z = chair.shape.anchors[chair.find("the front left leg").mask].T  # the chair faces +Z
    assert len(x) and (x > 0).all() and (z > 0).all()
    assert (chair.shape.anchors[chair.find("the right side").mask, 0] < 0.02).all()
    assert np.array_equal(chair.find("<part_3>").mask, chair.labels == 3)
