"""Write docs/images/viewer.png. Run it as `python -m scripts.screenshot garden-hut.obj`.

The garden hut is among Scopia's models in Debian's `sweethome3d-furniture`.
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.server import serving

PICTURE = Path(__file__).parents[1] / "docs/images/viewer.png"


def main(file: str) -> None:
    with serving(file) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 700}, device_scale_factor=1.5)
        page.set_default_timeout(120_000)
        page.goto(server.url)
        page.get_by_role("button", name="Exploded view").click()
        page.get_by_role("button", name="door", exact=True).click()
        page.get_by_label("Ask a question").fill("How big is it?")
        page.get_by_label("Send").click()
        page.locator(".answer:not([aria-busy])").wait_for()
        page.mouse.move(0, 0)
        page.wait_for_timeout(2000)  # buttons fade
        page.screenshot(path=PICTURE)
    print(PICTURE)


if __name__ == "__main__":
    main(sys.argv[1])
