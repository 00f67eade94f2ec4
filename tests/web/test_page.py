import base64
import io
import json
import re

import numpy as np
import trimesh
from PIL import Image
from playwright.sync_api import expect
from web.sites import cloud, eventually, magenta_png, square, unanswered

from plotllm.files import PALETTE, part_colour

MARKUP = "<img src=x onerror=document.title=1> {{ 6 * 7 }}"


def upload(page, files):
    with page.expect_file_chooser() as dialog:
        button(page, "Open").click()
    dialog.value.set_files([{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()])


def drawn(page, up=""):
    expect(page.locator(".canvas")).to_have_attribute("data-shown", re.compile(f"{up}$"))


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def enter(page, box, text):
    page.get_by_label(box).fill(text)
    page.get_by_label(box).press("Enter")


def answer(page, number):
    found = page.locator(".answer:not([aria-busy])").nth(number)
    found.wait_for()
    return found


def selected(page):
    return [int(text) for text in page.locator(".strip [aria-pressed=true]").all_inner_texts()]


def download(page, choice):
    button(page, "Download").click()
    with page.expect_download() as started:
        button(page, choice).click()
    return started.value


def shares(page, *colours):
    """How much of the stage's middle shows each colour, in any shade."""
    expect(page.locator(".canvas")).to_have_attribute("aria-busy", "false")
    box = page.locator("canvas").bounding_box()
    clip = box | {"y": box["y"] + 70, "height": box["height"] - 150}
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB"), float) + 1
    pixels /= np.linalg.norm(pixels, axis=2, keepdims=True)
    return np.array([(pixels @ each / np.linalg.norm(each) > 0.997).mean() for each in colours])


def test_upload_click_ask_highlight_and_download(visit, site, chair_file, chair):
    page = visit(site)
    expect(page.locator(".model")).to_contain_text("bundled")
    upload(page, {"chair.glb": chair_file.read_bytes()})
    drawn(page)

    page.locator("canvas").click()
    button(page, "Describe 1 region").click()
    (slot,) = selected(page)
    expect(answer(page, 0)).to_have_text(chair.describe([slot]))
    assert shares(page, part_colour(slot)) > 0.001
    button(page, "Use in question").click()
    expect(page.get_by_label("Ask a question")).to_have_value(f"<part_{slot}> ")

    button(page, "New chat").click()
    expect(page.locator(".message")).to_have_count(0)
    enter(page, "Ask a question", "Name all the parts.")
    parts = chair.ask("Name all the parts.").parts
    chips = answer(page, 0).locator(".chip")
    expect(chips.locator(".name")).to_have_text([part.name for part in parts])
    assert (shares(page, *PALETTE[:2]) > 0.001).tolist() == [True, True]
    chips.nth(1).hover()
    assert (shares(page, *PALETTE[:2]) > 0.001).tolist() == [False, True]
    chips.nth(0).click()
    eventually(lambda: selected(page) == parts[0].slots)

    report = json.loads(download(page, "Selection as JSON").path().read_text())
    assert report["parts"][0]["indices"] == np.flatnonzero(parts[0].mask).tolist()
    everything = download(page, "All named parts as GLB")
    assert everything.suggested_filename == "chair-parts.glb"
    assert {part.name for part in parts} <= set(trimesh.load(everything.path(), "glb").graph.nodes)

    enter(page, "Find a part", "the seat")
    answer(page, 2)
    assert selected(page) == chair.find("the seat").slots


def test_a_click_gives_the_region_under_it_even_within_one_face(visit, site, model, tmp_path):
    """The camera looks at a spot just below the middle, whatever the up axis."""
    for name, content in square().items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "paint.png").write_bytes(magenta_png())
    page = visit(site)
    drop = """files => {
        const dataTransfer = new DataTransfer();
        for (const [name, data] of Object.entries(files))
            dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    button(page, "Open").wait_for()
    page.evaluate(
        drop, {file.name: base64.b64encode(file.read_bytes()).decode() for file in tmp_path.iterdir()}
    )
    drawn(page)
    assert shares(page, (255, 0, 255)) > 0.1

    for up, label, spot in (("y", "+Y up", (0.5, 0.457, 0)), ("-y", "−Y up", (0.5, 0.543, 0))):
        button(page, "+Y up").click()
        page.get_by_text(label).last.click()
        drawn(page, f" {up}")
        page.locator("canvas").click()
        whole = model.open(tmp_path / "square.obj", up=up)
        close = np.linalg.norm(whole.shape.cloud.xyz - spot, axis=1) < 0.01
        eventually(lambda: selected(page))
        assert selected(page)[0] in whole.cloud_labels[close]

    button(page, "Clear").click()
    button(page, "Regions").click()
    eventually(lambda: shares(page, (255, 0, 255)) == 0)
    assert (shares(page, *PALETTE) > 0.002).sum() >= 8


def test_a_bad_file_is_explained_and_markup_stays_text(visit, site):
    page = visit(site, width=380, height=700)
    upload(page, {f"{MARKUP}.glb": b"not a model"})
    expect(page.get_by_role("alert")).to_contain_text(f"{MARKUP}.glb: ")
    upload(page, {f"{MARKUP}.npy": cloud()})
    drawn(page)
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator(".file")).to_have_text(f"{MARKUP}.npy")
    page.locator("canvas").click()  # points can be clicked too
    eventually(lambda: selected(page))

    enter(page, "Ask a question", f"{MARKUP} <part_99>")
    expect(answer(page, 0)).to_contain_text("there is no <part_99>")
    expect(page.locator(".question")).to_have_text(f"{MARKUP} <part_99>")
    assert page.locator("img").count() == 0 and page.title() == "plotllm"
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    for control in (page.get_by_label("Send"), button(page, "Download"), page.locator(".strip .chip").last):
        expect(control).to_be_in_viewport(ratio=1)


def test_users_are_apart_and_answers_can_be_stopped(visit, slow_site):
    def talk(page):
        enter(page, "Ask a question", "A secret")
        expect(page.locator(".answer[aria-busy]")).not_to_be_empty()

    first = visit(slow_site)
    upload(first, {"large.npy": cloud(points=30_000)})
    expect(first.get_by_role("alert")).to_contain_text("limit of 1 MB")
    upload(first, {"secret.npy": cloud()})
    drawn(first)
    talk(first)

    second = visit(slow_site)
    expect(second.get_by_text("Drop a 3D file here")).to_be_visible()
    assert "secret" not in second.content()
    first.get_by_label("Stop").click()
    expect(answer(first, 0)).to_contain_class("stopped")
    assert slow_site.status()["answers_running"] == 0

    # The page's answer would outlast this one, unless closing the page stops it.
    path = slow_site.open({"blob.npy": cloud()})
    with slow_site.start(f"{path}/ask", {"question": "Well?", "max_new_tokens": 400}) as shorter:
        talk(first)
        first.close()
        slow_site.await_running(1)
        assert unanswered(shorter)


def test_the_commands_file_is_shown(visit, partless_site):
    page = visit(partless_site)
    drawn(page, " -x")
    expect(page.locator(".file")).to_have_text("chair.glb")
    expect(page.get_by_label("Find a part")).to_be_hidden()
    button(page, "Examples").click()
    page.get_by_text("Mug", exact=True).click()
    expect(page.locator(".file")).to_have_text("mug.glb")


def test_the_openapi_page_needs_no_network(visit, site):
    expect(visit(site, "docs").get_by_text("/api/objects/{id}/find")).to_be_visible()


def test_the_default_model_finds_and_saves_a_bicycles_parts(visit, general_site):
    page = visit(general_site)
    expect(page.locator(".model")).to_contain_text("general")
    button(page, "bicycle").click()
    expect(page.get_by_label("Find a part")).to_be_enabled(timeout=120_000)
    enter(page, "Find a part", "what it rolls on")
    expect(answer(page, 0)).to_contain_text("taken as")
    drawn(page)
    eventually(lambda: shares(page, PALETTE[0]) > 0.001)
    report = json.loads(download(page, "All named parts as JSON").path().read_text())
    faces = [face for part in report["parts"] for face in part["indices"]]
    assert "frame" in [part["name"] for part in report["parts"]] and sorted(faces) == list(range(len(faces)))
