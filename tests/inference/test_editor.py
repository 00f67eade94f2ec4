"""Correcting parts by hand, with each kind of model."""

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from miniature import blob, tiny_model

import plotllm
from plotllm import examples
from plotllm.data.part_meshes import read_part_meshes
from plotllm.errors import SettingError
from plotllm.files import read_shape

FEET = [(0.21 * x, 0.15, 0.21 * z) for x in (-1, 1) for z in (-1, 1)]
SEAT = (0, 0.475, 0)


@pytest.fixture(scope="module")
def shape():
    return read_shape(examples.chair())


@pytest.fixture(scope="module")
def models():
    """Only the first has a finder: the paper's checkpoints have none."""
    return {"bundled": plotllm.load("bundled", "cpu", "float32"), "paper": tiny_model()}


@pytest.fixture(scope="module")
def chair(models, shape):
    return models["bundled"].open(shape, up="y")


def legs_in(selection):
    """How much of each leg it has, and how much of the rest."""
    xyz, mask = selection.object.shape.anchors, selection.mask
    legs = [(np.linalg.norm(xyz[:, ::2] - foot[::2], axis=1) < 0.05) & (xyz[:, 1] < 0.38) for foot in FEET]
    return [round(mask[each].mean()) for each in legs], round(mask[xyz[:, 1] > 0.44].mean(), 1)


def test_a_click_takes_one_leg_out_and_puts_it_back(chair):
    editor = chair.edit()
    editor.add(found := chair.find("the legs"))
    editor.click(FEET[0])
    assert legs_in(editor.part(0)) == ([0, 1, 1, 1], 0)
    assert not (editor.part(0).mask & ~found.mask).any()
    editor.click(FEET[0])
    assert legs_in(editor.part(0)) == ([1, 1, 1, 1], 0)
    assert [(each.name, each.confidence, each.edited) for each in editor.entries] == [
        ("leg", found.confidence, True)
    ]


@pytest.mark.parametrize("name", ["bundled", "paper"])
@pytest.mark.parametrize("kind", ["mesh", "cloud"])
def test_one_leg_gives_all_four(models, shape, name, kind):
    chair = models[name].open(shape if kind == "mesh" else shape.cloud.xyz[:30_000], up="y")
    editor = chair.edit()
    if (name, kind) == ("paper", "cloud"):  # its pieces are its regions, which are random here
        editor.brush(np.linspace((-0.22, 0, -0.22), (-0.193, 0.37, -0.193), 30), 0.035)
    else:
        editor.click(FEET[0])
        assert np.array_equal(editor.part(0).mask, chair.piece_at(FEET[0]).mask)
    assert legs_in(editor.part(0)) == ([1, 0, 0, 0], 0)
    editor.select_similar()
    assert legs_in(editor.part(0)) == ([1, 1, 1, 1], 0)


def test_a_piece_without_a_like_stays_alone(chair):
    seat = chair.piece_at(SEAT)
    assert np.array_equal(seat.similar().mask, seat.mask)
    assert np.ptp(chair.shape.anchors[seat.mask], axis=0) == pytest.approx([0.48, 0.05, 0.48])


def test_t_junctions_divide_no_piece(models):
    box = trimesh.creation.box().subdivide().subdivide()
    box = box.subdivide(np.arange(0, len(box.faces), 3)).apply_translation((0, 0, 2))
    whole = models["paper"].open(trimesh.util.concatenate(box, trimesh.creation.box()))
    assert np.array_equal(whole.piece_at((0, 0, 2.5)).mask, whole.shape.anchors[:, 2] > 1)


def test_a_part_gives_back_what_it_took(chair):
    editor = chair.edit()
    editor.add(chair.parts())
    before = editor.shares()
    assert sum(before.values()) == pytest.approx(1)
    editor.add(chair.find("the left half"))
    assert editor.shares()[len(before)] > 0.3
    editor.delete()
    assert editor.shares() == before

    editor.select([editor.named("Legs")])
    editor.click(SEAT)
    assert editor.shares()[editor.named("seat")] < 0.01
    editor.click(SEAT)
    assert editor.shares() == before


def test_splitting_and_merging_keep_the_surface(chair):
    editor = chair.edit()
    editor.add(chair.find(["legs", "seat"]))
    legs = editor.part(0).mask
    editor.split([0])
    assert [each.number for each in editor.entries] == [0, 2, 3, 4, 1]
    assert sorted(sum(legs_in(each)[0]) for each in editor.parts(editor.selected)) == [1] * 4
    editor.merge()
    assert [each.name for each in editor.entries] == ["leg", "seat"]
    assert np.array_equal(editor.part(0).mask, legs)


def test_the_brush_paints_within_a_face_and_spares_what_is_hidden(models):
    box = models["paper"].open(trimesh.creation.box((1, 1, 1)))
    editor = box.edit()
    editor.brush([(0.2, -0.1, 0.5)], 0.1)
    assert editor.shares()[0] == pytest.approx(np.pi * 0.01 / 6, rel=0.05)
    editor.hide()
    editor.new("lid")
    editor.brush([(0.2, -0.1, 0.5)], 0.2)
    assert editor.shares()[1] == pytest.approx(3 * editor.shares()[0], rel=0.05)
    editor.brush([(0, 0, 0)], 1, erase=True)
    assert [each.name for each in editor.parts()] == ["part 1"]


def test_a_saved_list_opens_again_and_teaches(models, chair, tmp_path):
    editor = chair.edit()
    editor.add(chair.find("the legs"))
    editor.click(FEET[0])
    editor.new("inlay")
    editor.brush([SEAT], 0.1)
    (file,) = editor.parts().save(tmp_path / "chair.glb")

    again = models["bundled"].open(file).edit()
    assert [each.name for each in again.entries] == ["leg", "inlay"] and not again.can_undo
    assert [each.area for each in again.parts()] == pytest.approx([each.area for each in editor.parts()])
    assert sorted(read_part_meshes(tmp_path)[0].read().names) == ["inlay", "leg"]


def test_a_picture_of_what_was_chosen_by_hand_has_no_doubt(models):
    """Its heading is that from a model which never doubts."""

    def heading(selection):
        return selection.picture().crop((0, 0, 800, 90)).tobytes()

    doubted, plain = (model.open(blob(0, 2000)) for model in models.values())
    assert doubted.unsure and not plain.unsure
    expected = heading(plain.select([1], "top"))
    assert heading(doubted.select([1], "top")) == heading(doubted.piece_at((0, 0, 0), "top")) == expected
    assert heading(doubted.find("top")) != expected


PLACES = st.sampled_from([*FEET, SEAT, (0, 0.8, -0.24)])
EDITS = st.one_of(
    st.tuples(st.sampled_from(["new", "merge", "split", "delete", "hide", "select_similar"])),
    st.tuples(st.just("click"), PLACES),
    st.tuples(st.just("brush"), PLACES, st.floats(0.01, 0.3)),
    st.tuples(st.just("rename"), st.integers(0, 3), st.sampled_from(["a", " ", "leg"])),
    st.tuples(st.just("select"), st.lists(st.integers(0, 3), max_size=3)),
)


@pytest.fixture(scope="module")
def parts(chair):
    return chair.parts()


@given(st.lists(EDITS, max_size=6))
def test_undo_and_redo_cover_every_edit(chair, parts, edits):
    def state():
        return editor.entries, editor.shares()

    editor = chair.edit()
    states = [state()]
    for name, *arguments in [("add", parts), *edits]:
        try:
            getattr(editor, name)(*arguments)
        except SettingError:
            assert state() == states[-1]
        if state() != states[-1]:
            states.append(state())
        assert sum(each.mask.astype(int) for each in editor.parts() or parts[:1]).max() <= 1
    for walk, expected in ((editor.undo, states[-2::-1]), (editor.redo, states[1:])):
        for each in expected:
            walk()
            assert state() == each


@pytest.mark.parametrize("position", [(1, 2), (0, 0, np.nan), "here", None])
def test_a_bad_position_is_refused(chair, position):
    with pytest.raises(SettingError, match="three finite numbers"):
        chair.piece_at(position)
