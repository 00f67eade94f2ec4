"""Phrases combine in the same way above either finder."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plotllm
from plotllm import examples

WORDS = [
    "the",
    "legs",
    "seat",
    "and",
    "except",
    "above",
    "part",
    "left",
    "red",
    "of",
    ",",
    "<part_2>",
    "between",
    "not",
]


@pytest.fixture(scope="module", params=["bundled", "general"])
def whole(request, chair):
    return (
        chair if request.param == "general" else plotllm.load("bundled", "cpu").open(examples.chair(), up="y")
    )


def test_lists_and_exceptions_are_exact(whole):
    legs, seat = (whole.find(each).mask for each in ("the legs", "the seat"))
    expected = {
        "the seat and the legs": legs | seat,
        "Seat, legs.": legs | seat,
        "everything except the legs": ~legs,
        "all but the legs and the seat": ~legs & ~seat,
        "the whole chair without its seat": ~seat,
        "everything that is not a leg": ~legs,
        "the legs and the wings": legs,
        "the front and back legs": legs,
    }
    for phrase, mask in expected.items():
        assert np.array_equal(whole.find(phrase).mask, mask), phrase


def test_relations(whole, iou):
    assert iou(whole.find("the part above the seat"), 2) > 0.85
    assert iou(whole.find("the part between the legs and the backrest"), 1) > 0.85
    assert not whole.find("the part above the wings").mask.any()


def test_given_names_share_out_the_object(whole, iou):
    parts = whole.parts(["leg", "seat", "backrest"])
    assert (sum(each.mask.astype(int) for each in parts) == 1).all() and iou(parts[1], 1) > 0.85


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=7))
def test_any_words_give_a_selection(whole, words):
    found = whole.find(" ".join(words))
    assert found.mask.shape == whole.labels.shape and (found.slots or not found.mask.any())
