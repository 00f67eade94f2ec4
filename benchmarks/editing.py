"""The viewer in Chromium: from a click or a stroke to the frame that shows it, on 200,000 faces.

The baseline is what recolouring the mesh itself would cost on top of the same work: drawing all its faces.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import trimesh
from playwright.sync_api import Page, sync_playwright

from benchmarks.server import serving
from plotllm import examples

FACES, ROUNDS = 200_000, 7
# Reading a pixel waits until the frame has been drawn.
WATCH = """canvas => {
    const { orbit } = getElement(canvas.parentElement), context = orbit.renderer.getContext();
    const pixel = new Uint8Array(4);
    const finish = () => context.readPixels(0, 0, 1, 1, context.RGBA, context.UNSIGNED_BYTE, pixel);
    addEventListener("pointerup", (event) => (window.started = event.timeStamp), true);
    new MutationObserver(() => (finish(), window.taken.push(performance.now() - window.started)))
        .observe(canvas.parentElement, { attributeFilter: ["data-revision"] });
    window.taken = [];
    window.redrawn = () => {
        const start = performance.now();
        orbit.moved = true;
        orbit.settle();
        finish();
        return performance.now() - start;
    };
}"""


def dense_chair() -> trimesh.Scene:
    """The example, with its faces quartered until they are about `FACES`."""
    scene = examples.chair()
    for name, mesh in scene.geometry.items():
        wanted = FACES // len(scene.geometry)
        while (missing := (wanted - len(mesh.faces)) // 3 + 1) > 1:
            mesh = mesh.subdivide(np.argsort(-mesh.area_faces)[:missing])
        scene.geometry[name] = mesh
    return scene


def _timed(page: Page, moves: int) -> float:
    """Press in the middle of the canvas, drag a little `moves` times, and let go."""
    box, taken = page.locator("canvas").bounding_box(), []
    assert box is not None
    for number in range(ROUNDS):
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2 - 4 * number * bool(moves)
        page.mouse.move(x, y)
        page.wait_for_timeout(400)  # the last edit's measurements arrive
        page.mouse.down()
        for move in range(moves):
            page.mouse.move(x + 10 * move, y)
        page.evaluate("taken.length = 0")
        page.mouse.up()
        page.wait_for_timeout(400)
        taken.append(page.wait_for_function("taken[0]").json_value())
    return float(np.median(taken))


def run() -> tuple[list[dict[str, object]], float]:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        dense_chair().export(file := Path(folder, "chair.glb"))
        with serving(file) as server:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1000, "height": 700})
            page.goto(server.url)
            page.get_by_role("button", name="Name all parts").click(timeout=120_000)
            page.get_by_role("button", name="leg", exact=True).click()
            page.locator("canvas").evaluate(WATCH)
            click = _timed(page, 0)
            page.get_by_role("button", name="Hide backrest").click()
            hidden = _timed(page, 0)
            page.get_by_role("button", name="Show backrest").click()
            page.get_by_role("button", name="Exploded view").click()
            exploded = _timed(page, 0)
            page.get_by_role("button", name="Exploded view").click()
            page.get_by_role("button", name="New", exact=True).click()
            page.get_by_role("button", name="Brush").click()
            stroke = _timed(page, 6)
            redraw = float(np.median([page.evaluate("redrawn()") for _ in range(ROUNDS)]))
    rows = {"a click": click, "with a part hidden": hidden, "in the exploded view": exploded}
    rows |= {"a stroke, once let go": stroke, "drawing every face": redraw}
    return [{"what": what, "median ms": ms} for what, ms in rows.items()], (click + redraw) / click
