"""Write docs/images/viewer.png with the bundled model. Run it as `python -m scripts.screenshot`."""

import shutil
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from benchmarks.server import serving

PICTURE = Path(__file__).parents[1] / "docs/images/viewer.png"


def ask(page: Page, question: str) -> None:
    answers = page.locator(".answer:not([aria-busy])")
    before = answers.count()
    page.get_by_label("Ask a question").fill(question)
    page.get_by_label("Send").click()
    expect(answers).to_have_count(before + 1, timeout=60_000)


def main() -> None:
    with serving() as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1180, "height": 700}, device_scale_factor=1.5)
        page.goto(server.url)
        page.get_by_role("button", name="chair").click()
        page.locator("[data-shown]").wait_for()
        ask(page, "Where is the backrest?")
        page.get_by_role("button", name="Clear").click()
        page.get_by_role("button", name="Name all parts").click()
        page.locator(".answer:not([aria-busy])").nth(2).wait_for()
        page.mouse.move(0, 0)
        page.wait_for_timeout(1000)  # buttons fade
        page.screenshot(path=PICTURE)
    print(PICTURE)


if __name__ == "__main__":
    main()
