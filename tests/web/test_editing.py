"""Correcting parts and saving them, in a real browser."""

import io
import zipfile

import numpy as np
import pytest
import trimesh
from playwright.sync_api import expect
from web.sites import cloud, eventually

from plotllm.files import PALETTE

LEFT_LEG, RIGHT_LEG, SEAT = (-0.21, 0.15, 0.21), (0.21, 0.15, 0.21), (0, 0.475, 0)


@pytest.fixture
def user(visit, site, chair_file):
    user = visit(site)
    user.open({"chair.glb": chair_file.read_bytes()})
    return user


def test_a_correction_is_kept_saved_and_restored(user, chair):
    user.button("Download").click()
    user.button("Selection as GLB").click()
    expect(user.banner).to_contain_text("Nothing is selected yet")
    user.find("the legs")
    expect(user.banner).to_be_hidden()
    user.click(RIGHT_LEG)
    eventually(lambda: user.sees(PALETTE[0], LEFT_LEG, RIGHT_LEG, SEAT) == [True, False, False])
    user.canvas.click(position={"x": 20, "y": 300})  # beside the object
    corrected = np.flatnonzero(chair.find("the legs").mask & ~chair.piece_at(RIGHT_LEG).mask).tolist()
    assert user.saved() == user.saved("Selection") == {"leg": corrected}

    user.page.keyboard.press("Control+z")
    eventually(lambda: user.sees(PALETTE[0], RIGHT_LEG) == [True])
    user.button("Redo").click()
    user.button("Rename leg").click()
    user.page.keyboard.type("Füße (3)\n")
    user.find("the seat")
    download = user.download("All parts as GLB")
    assert download.suggested_filename == "chair-parts.glb"

    user.open({"chair-parts.glb": download.path().read_bytes()})
    expect(user.selected).to_have_text(["Füße (3)", "seat"])
    eventually(lambda: user.sees(PALETTE[0], LEFT_LEG, RIGHT_LEG, SEAT) == [True, False, False])


def test_the_list_is_edited(user, chair):
    def covered(*positions):
        pixels = user.pixels()
        return [pixels[int(y), int(x)].min() < 250 for x, y, _ in user.projected(positions)]

    user.button("Name all parts").click()
    expect(user.selected).to_have_text(["backrest", "leg", "seat"])
    expect(user.page.locator(".confidence")).to_have_text(
        [f"{each.confidence:.2f}" for each in chair.parts()]
    )
    user.click(SEAT)
    expect(user.page.locator(".measures")).to_contain_text("0.48 × 0.48")
    user.button("Alone").click()
    eventually(lambda: covered(SEAT, RIGHT_LEG) == [True, False])
    user.click(SEAT)  # out of the only part that shows
    eventually(lambda: covered((-0.1, 0.475, 0.2)) == [False])
    user.button("Undo").click()
    user.button("Undo").click()
    user.button("Hide seat").click()
    eventually(lambda: covered((-0.1, 0.475, 0.2), RIGHT_LEG) == [False, True])
    user.button("Show seat").click()

    user.button("leg").click()
    user.button("Split").click()
    expect(user.selected).to_have_count(4)
    user.button("Exploded view").click()
    eventually(lambda: covered(LEFT_LEG) == [False])
    user.button("Exploded view").click()
    user.button("Merge").click()
    expect(user.names).to_have_text(["backrest", "leg", "seat"])
    user.button("Delete").click()
    expect(user.names).to_have_text(["backrest", "seat"])
    eventually(lambda: covered(RIGHT_LEG) == [True])
    user.click(RIGHT_LEG)
    user.button("Select similar").click()
    eventually(lambda: user.sees(PALETTE[1], LEFT_LEG) == user.sees(PALETTE[1], RIGHT_LEG) == [True])

    download = user.download("Selection as OBJ", "Leave out the rest")
    with zipfile.ZipFile(download.path()) as archive:
        legs = trimesh.load_mesh(io.BytesIO(archive.read("chair-part-1.obj")), "obj")
    assert legs.bounds[:, 1] == pytest.approx([0, 0.43], abs=0.01)


def test_what_is_lit_is_what_is_downloaded_on_a_coarse_mesh(visit, site):
    """The back posts are single boxes from the floor to the top, so every border runs through faces."""
    posts = [((0.04, 0.9, 0.04), (x, 0.45, -0.2)) for x in (-0.2, 0.2)]
    legs = [((0.04, 0.43, 0.04), (x, 0.215, 0.2)) for x in (-0.2, 0.2)]
    boxes = [*posts, *legs, ((0.44, 0.04, 0.44), (0, 0.45, 0)), ((0.36, 0.25, 0.02), (0, 0.77, -0.2))]
    chair = trimesh.util.concatenate(
        [trimesh.creation.box(size).apply_translation(middle) for size, middle in boxes]
    )
    user = visit(site)
    user.open({"coarse.glb": chair.export(file_type="glb")})
    user.find("the legs")
    user.button("Brush").click()
    user.drag((-0.12, 0.47, 0.1), (0.1, 0.47, 0.05), (0.1, 0.47, -0.1))
    eventually(lambda: user.sees(PALETTE[0], (0.1, 0.47, 0.05)) == [True])
    user.button("Erase").click()
    user.drag((0.2, 0.2, 0.22))
    places = (0.2, 0.2, 0.22), (0.2, 0.05, 0.22), (0.2, 0.8, -0.18), (-0.15, 0.47, -0.1)
    eventually(lambda: user.sees(PALETTE[0], *places) == [False, True, False, False])

    lit = user.showing(PALETTE[0])[::4, ::4]
    saved = user.drawn_from(user.download("Selection as GLB").path(), "leg", 4)
    assert lit.sum() > 200 and (lit & saved).sum() / (lit | saved).sum() > 0.97


def test_the_keyboard_reaches_everything(user):
    keyboard, reached = user.page.keyboard, set()
    user.canvas.focus()
    for key in ("ArrowUp", "ArrowUp", "Enter"):
        keyboard.press(key)
    expect(user.selected).to_have_text(["part 1"])
    user.names.focus()
    keyboard.press("F2")
    keyboard.type("board\n")
    expect(user.button("board")).to_be_focused()

    for _ in range(45):
        keyboard.press("Tab")
        reached.add(
            user.page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.innerText")
        )
    controls = user.page.locator("button:visible:enabled, input:visible:enabled, canvas")
    assert set(controls.evaluate_all("all => all.map((each) => each.ariaLabel ?? each.innerText)")) <= reached

    user.button("board").press("Delete")
    expect(user.names).to_have_count(0)


def test_a_model_that_names_no_parts_says_so(visit, site):
    user = visit(site)
    user.open({"blob.npy": cloud()})
    user.button("Download").click()
    user.button("All parts as GLB").click()
    expect(user.banner).to_contain_text("names no parts")
    expect(user.page.locator(".message")).to_have_count(0)


def test_the_default_model_finds_and_saves_a_bicycles_parts(visit, general_site):
    user = visit(general_site)
    expect(user.page.locator(".model")).to_contain_text("general")
    user.button("bicycle").click()
    user.page.locator(".canvas[data-shown] .progress").wait_for()  # it is drawn while the model looks
    user.await_object("bicycle.glb")
    expect(user.find("what it rolls on")).to_contain_text("taken as")
    eventually(lambda: user.showing(PALETTE[0]).mean() > 0.001)
    expect(user.ask("How many are there?")).to_contain_text("2")
    expect(user.selected).to_have_count(1)
    user.ask("Where are the wings?")
    expect(user.selected).to_have_count(0)
    user.button("Name all parts").click()
    expect(user.button("frame")).to_be_visible()
    faces = [face for part in user.saved().values() for face in part]
    assert sorted(faces) == list(range(len(faces)))
