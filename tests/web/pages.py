"""A person at the page."""

import base64
import io
import json
import re

import numpy as np
import trimesh
from PIL import Image
from playwright.sync_api import expect

FILE_TO_CLIP = """canvas => {
    const { camera, surface } = getElement(canvas.parentElement).orbit;
    camera.updateMatrixWorld();
    surface.updateMatrixWorld();
    const matrix = camera.projectionMatrix.clone().multiply(camera.matrixWorldInverse);
    matrix.multiply(surface.matrixWorld);
    return [matrix.transpose().elements, surface.centre, surface.radius];
}"""
DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, data] of Object.entries(files))
        dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
BARE = ".overlay, .pointed, .banner, svg { opacity: 0 !important } .stage { background: #fff !important }"


class Person:
    def __init__(self, page):
        self.page, self.canvas = page, page.locator("canvas")
        self.banner, self.names = page.get_by_role("alert"), page.locator(".rows button.name")
        self.selected = page.locator(".rows .selected button.name")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def upload(self, files):
        with self.page.expect_file_chooser() as dialog:
            self.button("Open").click()
        dialog.value.set_files(
            [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
        )

    def drop(self, files):
        self.button("Open").wait_for()
        self.page.evaluate(DROP, {name: base64.b64encode(data).decode() for name, data in files.items()})

    def open(self, files):
        self.upload(files)
        self.await_object(next(iter(files)))

    def await_object(self, name, up=""):
        expect(self.page.locator(".file")).to_have_text(name)
        expect(self.page.locator(".progress")).to_have_count(0)
        expect(self.page.get_by_label("Ask a question")).to_be_enabled()
        expect(self.page.locator(".canvas")).to_have_attribute("data-shown", re.compile(f"{up}$"))

    def enter(self, box, text):
        self.page.get_by_label(box).fill(text)
        self.page.get_by_label(box).press("Enter")

    def ask(self, text, box="Ask a question"):
        """Return the answer, once it is whole."""
        number = self.page.locator(".answer").count()
        self.enter(box, text)
        return self.answer(number)

    def find(self, phrase):
        return self.ask(phrase, "Find a part")

    def answer(self, number):
        found = self.page.locator(".answer:not([aria-busy])").nth(number)
        found.wait_for()
        return found

    def click(self, position):
        self.canvas.click(position=dict(zip("xy", self.projected([position])[0, :2], strict=True)))

    def drag(self, *positions):
        box = self.canvas.bounding_box()
        first, *rest = self.projected(positions)[:, :2] + [box["x"], box["y"]]
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for each in rest:
            self.page.mouse.move(*each, steps=3)
        self.page.mouse.up()

    def download(self, choice, *options):
        self.button("Download").click()
        for option in options:
            self.page.get_by_role("checkbox", name=option).click()
        with self.page.expect_download() as started:
            self.button(choice).click()
        expect(self.page.locator(".q-menu")).to_have_count(0)
        return started.value

    def saved(self, what="All parts"):
        """Return the faces or points of each downloaded part."""
        report = json.loads(self.download(f"{what} as JSON").path().read_text())
        return {part["name"]: part["indices"] for part in report["parts"]}

    def projected(self, positions):
        """Return the pixel and the depth (N, 3) of positions in the file's coordinates."""
        matrix, centre, radius = self.canvas.evaluate(FILE_TO_CLIP)
        clip = np.pad((np.array(positions) - centre) / radius, [(0, 0), (0, 1)], constant_values=1)
        clip = clip @ np.reshape(matrix, (4, 4)).T
        box = self.canvas.bounding_box()
        return (clip[:, :3] / clip[:, 3:] + [1, -1, 0]) * [box["width"] / 2, -box["height"] / 2, 1]

    def pixels(self):
        """The canvas alone, on white."""
        picture = self.page.screenshot(clip=self.canvas.bounding_box(), style=BARE)
        return np.asarray(Image.open(io.BytesIO(picture)).convert("RGB"), float)

    def showing(self, colour):
        """Return which pixels show a colour, in any shade."""
        pixels = self.pixels() + 1
        return pixels @ colour / np.linalg.norm(pixels, axis=2) / np.linalg.norm(colour) > 0.995

    def sees(self, colour, *positions):
        showing = self.showing(colour)
        return [bool(showing[int(y), int(x)]) for x, y, _ in self.projected(positions)]

    def drawn_from(self, file, name, step):
        """Return whether each `step`-th pixel would show the nodes of this name in a GLB."""
        scene, box = trimesh.load(file, "glb"), self.canvas.bounding_box()
        y, x = np.mgrid[: int(box["height"]) : step, : int(box["width"]) : step] + 0.5
        depths, named = np.full(x.shape, np.inf), np.zeros(x.shape, bool)
        for node in scene.graph.nodes_geometry:
            matrix, geometry = scene.graph[node]
            corners = trimesh.transform_points(scene.geometry[geometry].triangles.reshape(-1, 3), matrix)
            for triangle in self.projected(corners).reshape(-1, 3, 3):
                plane = np.column_stack([triangle[:, :2], np.ones(3)])
                if abs(np.linalg.det(plane)) > 1e-6:
                    weights = np.stack([x, y, np.ones_like(x)], axis=-1) @ np.linalg.inv(plane)
                    nearer = (weights >= 0).all(axis=-1) & (weights @ triangle[:, 2] < depths)
                    depths[nearer], named[nearer] = weights[nearer] @ triangle[:, 2], node.startswith(name)
        return named
