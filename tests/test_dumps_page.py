"""graph.html in headless Chromium. With REQUIRE_BROWSER=1, a missing browser is a failure."""

import itertools
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from support.dumps import HOSTILE, dump, hostile_picture, split_model
from tfbridge.dumps import page as pages
from tfbridge.dumps.picture import Box, Link, Picture


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") == "1" else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page offline. It must ask for nothing else, and log no error."""
    page, requests, errors = browser.new_page(offline=True, viewport={"width": 1400, "height": 1000}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    path = tmp_path / "alone.html"

    def show(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert (requests, errors) == ([path.as_uri()], [])


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return (dump(tmp_path_factory.mktemp("dumps"), *split_model()) / "graph.html").read_text(encoding="utf-8")


def overlap(a, b):
    return all(a[at] < b[at] + b[size] and b[at] < a[at] + a[size] for at, size in (("x", "width"), ("y", "height")))


def test_it_shows_clusters_reasons_and_crossings(show, split):
    page = show(split)
    assert page.locator(".box.cluster").count() == 2 and page.locator(".box.offloaded").count() == 0
    assert "float32[8,64] · 2,048 Bshared, no copy" in page.locator(".label.shared").all_text_contents()
    assert page.locator(".label.once").count() == 2 and page.locator(".label.copied").count() == 0
    page.click(".box.declined")
    assert "MatrixDeterminant" in page.inner_text("#reasons") and "stays in TensorFlow" in page.inner_text("#details")


def test_a_cluster_opens_and_closes_and_holds_its_assignment(show, split):
    page = show(split)
    cluster = page.locator(".box.cluster", has_text="1 assignment")
    cluster.click()
    assert cluster.locator(".assignment").is_visible() and page.locator(".box.assignment").count() == 1
    page.click("#expand")
    outer = [each.bounding_box() for each in page.locator("#world > g > .box > rect, .label").all()]
    assert len(outer) > 8 and not any(overlap(*pair) for pair in itertools.combinations(outer, 2))
    cluster.locator("> .title").click()
    assert not cluster.locator(".assignment").is_visible()


def test_search_opens_the_cluster_that_holds_a_match(show, split):
    page = show(split)
    page.click("#search")
    page.keyboard.type("SOFTMAX")
    assert page.locator("#found button").count() == 1
    page.click("#found button")
    assert page.locator(".cluster.open .selected.match").get_attribute("data-name") == "head/scores"
    page.fill("#search", "(nothing")
    assert page.text_content("#found h2") == "0 matches" and page.locator(".match").count() == 0


def test_hostile_names_stay_text(show):
    page = show(pages.text(hostile_picture(), HOSTILE[0], HOSTILE[1]))
    page.click("#expand")
    for number, text in enumerate(HOSTILE):
        page.locator("#reasons button").nth(number).click()
        assert page.text_content("#details h3") == text
    assert page.text_content("#headline") == HOSTILE[1]
    assert page.locator("script").count() == 2 and page.locator("img").count() == 0
    assert page.evaluate("window.ran") is None


def test_two_thousand_nodes_can_be_searched_and_read(show):
    links = [Link(max(box - back, 0), box, "data") for box in range(1, 2000) for back in ((1,), (1, 3))[box % 3 == 0]]
    inside = Picture([Box(f"layer_{at}/add", "offloaded", "AddV2", f"layer_{at}/add") for at in range(2000)], links)
    page = show(pages.text(Picture([Box("big", "cluster", "big", "", inside=inside)], []), "", ""))
    page.fill("#search", "layer_1777/")
    page.press("#search", "Enter")
    assert page.locator(".box.offloaded").count() == 2000
    found = page.locator(".box.selected").bounding_box()
    assert found["width"] > 150 and overlap(found, page.locator("#canvas").bounding_box())


def test_an_empty_graph_has_a_page(show):
    assert show(pages.text(Picture([], []), "empty", "Nothing.")).inner_text("#headline") == "Nothing."
