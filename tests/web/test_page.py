"""Opening objects and talking about them, in a real browser."""

import io
import re

import numpy as np
import trimesh
from playwright.sync_api import expect
from web.conftest import running
from web.sites import cloud, eventually, magenta_png, square, unanswered

from plotllm.files import PALETTE

MARKUP = "<img src=x onerror=document.title=1> {{ 6 * 7 }}"
MAGENTA = (255, 0, 255)
# In the page, since a miniature model may finish before a click from outside arrives.
STOP_WHILE_GROWING = """new MutationObserver(() => {
    const text = document.querySelector(".answer[aria-busy]")?.innerText;
    if (text && (window.first ??= text) !== text) document.querySelector("[aria-label=Stop]").click();
}).observe(document.querySelector(".log"), { childList: true, subtree: true })"""


def npy(points):
    np.save(stream := io.BytesIO(), points)
    return stream.getvalue()


def test_answers_light_their_parts_and_follow_the_selection(visit, site, chair_file, chair):
    user = visit(site, width=800, height=700)
    expect(user.page.locator(".model")).to_contain_text("bundled")
    user.open({"chair.glb": chair_file.read_bytes()})
    box = user.canvas.bounding_box()
    assert box["width"] * box["height"] > 0.55 * 800 * 700

    chips = user.ask("Name all the parts.").locator(".chip")
    expect(chips.locator(".name")).to_have_text(
        [part.name for part in chair.ask("Name all the parts.").parts]
    )
    eventually(lambda: all(user.showing(each).any() for each in PALETTE[:2]))
    expect(user.names).to_have_count(0)  # asking changes nothing
    chips.nth(1).hover()
    eventually(lambda: not user.showing(PALETTE[2]).any())

    user.page.get_by_label("Find a part").fill("the backrest")
    user.button("Search").click()
    expect(user.selected).to_have_text(["backrest"])
    expect(user.ask("What is it for?")).to_contain_text("backrest")
    expect(user.ask("What is the selected part?")).to_contain_text("backrest")

    question = user.page.get_by_label("Ask a question")
    question.fill("Is wooden?")
    question.evaluate("box => box.setSelectionRange(2, 2)")
    user.button("Use in question").click()
    expect(question).to_have_value(re.compile(r"^Is <part_\d+>.*> wooden\?$"))

    user.page.locator(".scroller").evaluate("list => (list.scrollTop = -9999)")
    expect(user.ask("Where are the wings?")).to_be_in_viewport(ratio=1)
    expect(user.selected).to_have_count(0)
    eventually(lambda: user.sees((52, 128, 134), (0, 0.475, 0)) == [True])  # the seat's own colour

    chip = user.find("the legs" + ", and the legs" * 40).locator(".chip")
    assert chip.bounding_box()["height"] < 40
    user.button("New chat").click()
    expect(user.page.locator(".message")).to_have_count(0)


def test_regions_are_clicked_even_within_one_face(visit, site, model, tmp_path):
    files = square() | {"paint.png": magenta_png()}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    user = visit(site)
    user.drop(files | {"measurements.csv": b"part,width\nlid,3\n"})
    user.await_object("square.obj")
    assert user.showing(MAGENTA).mean() > 0.1

    user.button("+Y up").click()
    user.page.get_by_text("−Y up").click()
    user.await_object("square.obj", " -y")
    whole, spot = model.open(tmp_path / "square.obj", up="-y"), (0.3, 0.6, 0)
    user.button("Regions").click()
    eventually(lambda: not user.showing(MAGENTA).any())
    user.click(spot)
    slot = int(user.page.locator(".strip [aria-pressed=true]").inner_text())
    assert slot in whole.cloud_labels[np.linalg.norm(whole.shape.cloud.xyz - spot, axis=1) < 0.02]
    user.button("Describe the part").click()
    expect(user.answer(0)).to_have_text(whole.describe([slot]))


def test_side_files_and_columns_can_follow_their_model(visit, site):
    user, (obj, mtl) = visit(site), square().items()
    user.open(dict([obj]))
    expect(user.banner).to_contain_text("square.mtl")
    user.click((0.5, 0.5, 0))
    expect(user.names).to_have_count(1)
    user.upload(dict([mtl]))
    expect(user.banner).to_contain_text("paint.png")
    user.upload({"paint.png": magenta_png()})
    expect(user.banner).to_be_hidden()
    user.await_object("square.obj")
    expect(user.names).to_have_count(1)
    user.page.keyboard.press("Escape")
    eventually(lambda: user.showing(MAGENTA).mean() > 0.1)

    rows = np.random.default_rng(0).random((500, 6))
    user.upload(
        {
            "scan.csv": (
                "a_x,a_y,a_z,b_x,b_y,b_z\n" + "\n".join(",".join(map(str, row)) for row in rows)
            ).encode()
        }
    )
    user.enter("Columns", "4,5,6")
    user.await_object("scan.csv")


def test_a_bad_file_is_explained_and_markup_stays_text(visit, site):
    user = visit(site, width=380, height=700)
    page = user.page
    user.open({f"{MARKUP}.npy": cloud()})
    user.canvas.click()  # points can be clicked too
    expect(user.selected).to_have_count(1)
    user.button("Rename part 1").click()
    page.keyboard.type(f"{MARKUP}\n")
    expect(user.names).to_have_text([MARKUP])

    user.upload({f"{MARKUP}.glb": b"glTF\2\0\0\0\x20\0\0\0\x0c\0\0\0JSON{broken json"})
    expect(user.banner.locator("> div")).to_have_text(f"{MARKUP}.glb: is truncated, damaged or not GLB data")
    user.await_object(f"{MARKUP}.npy")
    expect(user.names).to_have_text([MARKUP])

    expect(user.ask(f"{MARKUP} <part_99>")).to_contain_text("there is no <part_99>")
    expect(page.locator(".question")).to_have_text(f"{MARKUP} <part_99>")
    expect(page.get_by_label("Ask a question")).to_have_value(f"{MARKUP} <part_99>")
    assert page.locator("img").count() == 0 and page.title() == "plotllm"
    assert page.evaluate("document.documentElement.scrollWidth") == 380

    page.route("**/surface", lambda route: route.fulfill(body=b"damaged on the way"), times=1)
    user.upload({"other.npy": cloud(1)})
    expect(user.banner).to_have_text(re.compile("^other.npy could not be drawn"))
    user.await_object(f"{MARKUP}.npy")


def test_the_later_choice_wins_and_an_upload_can_be_cancelled(visit, site):
    user, held = visit(site), []
    user.page.route("**/api/uploads", held.append)
    user.upload({"large.npy": cloud()})
    expect(user.page.get_by_role("status")).to_contain_text("Uploading large.npy")
    with user.page.expect_event("requestfailed"):
        user.button("Cancel").click()
    user.upload({"large.npy": cloud()})
    with user.page.expect_event("requestfailed"):
        user.button("mug").click()
    user.await_object("mug.glb")
    expect(user.banner).to_be_hidden()

    user.canvas.click()
    expect(user.names).to_have_count(1)
    user.button("Examples").click()
    user.page.get_by_text("Chair", exact=True).click()
    user.await_object("chair.glb")
    user.button("Back to mug.glb").click()  # where there is unsaved work
    user.await_object("mug.glb")
    expect(user.names).to_have_count(1)


def test_the_object_is_framed_and_a_black_one_shows_its_form(visit, site):
    def covered():
        return (user.pixels().min(axis=2) < 250).mean()

    user, points = visit(site), np.load(io.BytesIO(cloud()))
    points[0, :3] = 1e5
    user.open({"far.npy": npy(points)})
    eventually(lambda: covered() > 0.05)
    user.canvas.focus()
    for _ in range(3):
        user.page.mouse.move(10, 300)
        user.page.mouse.down(button="right")
        user.page.mouse.move(500, 300)
        user.page.mouse.up(button="right")
    eventually(lambda: covered() == 0)
    user.button("Frame the object").click()
    eventually(lambda: covered() > 0.05)

    box = trimesh.creation.box()
    box.visual = trimesh.visual.TextureVisuals(
        material=trimesh.visual.material.PBRMaterial(baseColorFactor=[0, 0, 0, 255])
    )
    user.open({"black.glb": box.export(file_type="glb")})
    sides = user.projected([(0.5, 0, 0), (0, 0.5, 0), (0, 0, 0.5)]).astype(int)
    eventually(lambda: np.diff(np.sort(user.pixels()[sides[:, 1], sides[:, 0], 0])).min() > 4)


def test_users_are_apart_and_closing_a_page_stops_its_answer(visit, slow_site):
    first = visit(slow_site)
    first.upload({"large.npy": cloud(points=30_000)})
    expect(first.banner).to_contain_text("limit of 1 MB")
    first.open({"secret.npy": cloud()})
    expect(first.banner).to_be_hidden()

    second = visit(slow_site).page
    expect(second.get_by_text("Drop a 3D file here")).to_be_visible()
    assert "secret" not in second.content()

    # The page's answer would outlast this one, unless closing the page stops it.
    path = slow_site.open({"blob.npy": cloud()})
    with slow_site.start(f"{path}/ask", {"question": "Well?", "max_new_tokens": 400}) as shorter:
        first.enter("Ask a question", "A secret")
        expect(first.page.locator(".answer[aria-busy]")).not_to_be_empty()
        first.page.close()
        slow_site.await_running(1)
        assert unanswered(shorter)


def test_a_released_checkpoint_streams_an_answer_that_can_be_stopped(visit, weights, chair_file, tmp_path):
    with running(tmp_path, chair_file, "--model", weights("full")) as site:
        user = visit(site)
        user.await_object("chair.glb")
        user.page.evaluate(STOP_WHILE_GROWING)
        stopped = user.ask("What is this?")
        expect(stopped).to_contain_class("stopped")
        expect(stopped).not_to_be_empty()
        assert site.status()["answers_running"] == 0

        user.click((0.21, 0.15, 0.21))  # it has no masks of its own, but the editor needs none
        user.button("Select similar").click()
        eventually(lambda: user.sees(PALETTE[0], (-0.21, 0.15, 0.21), (0, 0.475, 0)) == [True, False])
        user.page.context.close()


def test_the_commands_file_is_shown(visit, partless_site):
    user = visit(partless_site)
    user.await_object("chair.glb", " -x")
    expect(user.page.get_by_label("Find a part")).to_be_hidden()


def test_the_openapi_page_needs_no_network(visit, site):
    expect(visit(site, "docs").page.get_by_text("/api/objects/{id}/find")).to_be_visible()
