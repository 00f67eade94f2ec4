"""Pieces, places and colours, on shapes whose true parts are known."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plotllm.data.augment import Augmenter
from plotllm.data.built_shapes import assembled, box, built_shapes
from plotllm.data.labelled import facing
from plotllm.data.part_layout import PartLayout
from plotllm.geometry.colours import COLOURS, colour_names
from plotllm.geometry.surface import Qualifiers, Surface
from plotllm.model.config import Prompts
from plotllm.model.prompting import ABSENT, cited_slots
from plotllm.training.synthetic.slot_dialogues import Facts, Writer

SHAPES = built_shapes(3, seed=5)


def layout_of(shape, colours=None):
    xyz = shape.cloud.xyz.astype(np.float32)
    slots = np.linalg.norm(xyz[:, None] - xyz[:16], axis=2).argmin(axis=1)
    return PartLayout(Surface(xyz, colours, facing(shape)), shape.names, shape.part, slots, 16)


@pytest.mark.parametrize("number", range(3))
def test_a_chairs_legs_are_four_pieces_with_sides(number):
    layout = layout_of(SHAPES[number])
    legs, (x, y, _) = layout.named(["leg"]), layout.surface.xyz.T
    assert layout.pieces(legs).max() == 3
    assert np.array_equal(layout.narrowed(legs, Qualifiers("front")), legs & (y < y[legs].mean()))
    assert np.array_equal(layout.narrowed(legs, Qualifiers("left")), legs & (x > 0))  # the sitter's left
    assert np.array_equal(layout.narrowed(legs, Qualifiers("bottom")), legs)
    assert np.array_equal(layout.narrowed(None, Qualifiers("top")), layout.named(["backrest"]))


@pytest.mark.parametrize("floors", [False, True])
def test_touching_drawers_are_told_apart(floors):
    levels = (-0.3, 0, 0.3)
    drawers = [box((0, -0.26, z), (0.8, 0.02, 0.295)) for z in levels]
    drawers += [box((0, 0, z - 0.13), (0.76, 0.5, 0.01)) for z in levels if floors]
    handles = [box((0, -0.3, z), (0.3, 0.04, 0.03)) for z in levels if not floors]
    parts = {"body": [box((0, 0, 0), (0.84, 0.5, 0.94))], "drawer": drawers, "handle": handles}
    layout = layout_of(assembled("", "cabinet", parts, np.random.default_rng(0)))
    mask, heights = layout.named(["drawer"]), layout.surface.xyz[:, 2]
    storeys = np.digitize(heights, np.array([-0.15, 0.15]) * heights.max() / 0.47)
    for storey, place in enumerate(("bottom", "middle", "top")):
        found, truth = layout.narrowed(mask, Qualifiers(place)), mask & (storeys == storey)
        assert (found & truth).sum() / (found | truth).sum() > 0.85


def test_colour_chooses_among_pieces_and_can_rule_all_out():
    shape = SHAPES[0]
    legs = shape.part == shape.names.index("leg")
    red = legs & (shape.cloud.xyz[:, 0] > 0)
    layout = layout_of(shape, np.where(red, COLOURS.index("red"), COLOURS.index("white")))
    assert np.array_equal(layout.narrowed(legs, Qualifiers(colour="red")), red)
    assert (layout.narrowed(None, Qualifiers(colour="red")) != red).mean() < 0.005
    assert not layout.narrowed(legs, Qualifiers(colour="green")).any()
    colourless = layout_of(shape)
    assert np.array_equal(colourless.narrowed(legs, Qualifiers(colour="red")), legs)
    assert not colourless.narrowed(None, Qualifiers(colour="red")).any()


def test_the_web_colours_have_their_own_names():
    from PIL.ImageColor import getrgb

    spelt = [{"brown": "saddlebrown"}.get(name, name) for name in COLOURS]
    assert [COLOURS[i] for i in colour_names(np.array(list(map(getrgb, spelt))) / 255)] == list(COLOURS)


@given(st.integers(0, 2**32))
@settings(max_examples=25, deadline=None, derandomize=True)
def test_written_selections_agree_with_their_meanings(seed):
    shape = Augmenter(SHAPES).draw(np.random.default_rng(seed))
    layout = layout_of(shape, None if shape.cloud.rgb is None else colour_names(shape.cloud.rgb))
    facts = Facts.of(shape, layout.slots, shape.part, 16)
    written = Writer(SHAPES, Prompts()).conversations(facts, layout, False, 12, Random(seed))
    for turns, meaning in zip(*written, strict=True):
        assert len(turns) % 2 == 0 and not any("{" in turn for turn in turns)
        if meaning is not None and not meaning.anything:
            lies_in = set(layout.slots[layout.named(meaning.names)].tolist())
            assert set(cited_slots(turns[1])) <= lies_in and (lies_in or turns[1] == ABSENT)
