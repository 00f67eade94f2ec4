import io
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect
from web.conftest import running
from web.sites import TOKEN

import plotllm

MARKUP = "<img src=x onerror=alert(1)> & #1?.glb"


@pytest.fixture(scope="module")
def library_site(indexed, tmp_path_factory):
    """Beside the indexed files lies one that came later."""
    folder = tmp_path_factory.mktemp("gallery")
    home = shutil.copytree(indexed, folder / "home")
    (home / "assets/2.glb").rename(home / "assets" / MARKUP)
    plotllm.update_index(home / "assets", home / "assets.index")
    shutil.copy(home / "assets/1.glb", home / "assets/later.glb")
    with running(folder, home / "assets.index", token=TOKEN) as site:
        yield site


def test_the_api_searches(library_site):
    asked = {"text": "furniture", "has": ["backrest"], "top": 1}
    response = library_site.post("/api/library/search", json=asked)
    (hit,) = response.json()
    assert hit["name"] == MARKUP and hit["matched"]["backrest"] > 0.5
    assert str(library_site.scratch.parent) not in response.text
    lit, plain = (
        library_site.get(each).content for each in (hit["thumbnail"], hit["thumbnail"].split("?")[0])
    )
    assert Image.open(io.BytesIO(lit)).size == (208, 208) and lit != plain
    assert (
        library_site.post("/api/library/search", json={"like": "more/3.glb"}).json()[0]["name"]
        == "more/3.glb"
    )


def test_the_api_reaches_only_indexed_files(library_site):
    inside = library_site.scratch.parent / "home/assets"
    for name in ("later.glb", "paint.mtl", "../assets/later.glb", str(inside / "later.glb"), ""):
        refused = library_site.post("/api/library/search", json={"like": name})
        assert refused.status_code == 422 and "not in the index" in refused.json()["detail"]
        assert library_site.get(f"/api/library/thumbnails/{name.encode().hex()}").is_client_error
    assert library_site.get("/api/library/thumbnails/1.glb").is_client_error
    assert library_site.post("/api/library/search", json={}).status_code == 422
    stranger = {"Authorization": ""}
    assert (
        library_site.post("/api/library/search", json={"text": "a mug"}, headers=stranger).status_code == 401
    )


def test_a_click_in_the_gallery_opens_the_asset_with_the_part_lit(library_site, visit):
    person = visit(library_site)
    cards = person.page.locator(".gallery .opener")
    expect(cards).to_have_count(5)
    expect(cards.nth(2)).to_contain_text(MARKUP)
    expect(cards.first.locator("img")).to_have_js_property("naturalWidth", 208)
    person.enter("Has", "wings")
    expect(cards.first).to_contain_text("4.glb")
    cards.first.click()
    person.await_object("4.glb")
    expect(person.selected).to_contain_text("wing")

    person.button("Library").click()
    person.enter("Has", "")
    expect(cards).to_have_count(5)
    person.button("Similar").nth(3).click()
    expect(cards.first).to_contain_text("3.glb")
