"""graph.html in headless Chromium. With REQUIRE_BROWSER=1, a missing browser is a failure."""

import itertools
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from playwright.sync_api import sync_playwright

import tfbridge
from support.devices import DEVICE_BACKEND, require
from support.dumps import HOSTILE, dump, hostile_picture, loop_with_a_branch, split_model, training_step
from tfbridge import events
from tfbridge.dumps import page as pages
from tfbridge.dumps.boxes import Box, Link, Picture


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") == "1" else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page offline, in a small window. It must ask for nothing else, and log no error."""
    page, requests, errors = browser.new_page(offline=True, viewport={"width": 1280, "height": 600}), [], []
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


def page_of(root, fn, *args):
    return (dump(root, fn, *args) / "graph.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return page_of(tmp_path_factory.mktemp("dumps"), *split_model())


def drawn(picture, title="", headline=""):
    return pages.text(picture, title, {"headline": headline, "status": "", "clusters": []})


def search(page, text):
    page.click("#search")
    page.keyboard.press("Control+a")
    page.keyboard.type(text)


def in_sight(page, selector, within="#canvas"):
    inner, outer = page.locator(selector).first.bounding_box(), page.locator(within).bounding_box()
    sides = (("x", "width"), ("y", "height"))
    return all(outer[at] <= inner[at] and inner[at] + inner[size] <= outer[at] + outer[size] for at, size in sides)


def overlap(a, b):
    return all(a[at] < b[at] + b[size] and b[at] < a[at] + a[size] for at, size in (("x", "width"), ("y", "height")))


def test_it_shows_clusters_reasons_and_crossings(show, split):
    page = show(split)
    assert page.locator(".box.cluster").count() == 2 and page.locator(".box.offloaded").count() == 0
    assert "float32[8,64] · 2,048 Bshared, no copy" in page.locator(".label.shared").all_text_contents()
    assert page.locator(".label.once").count() == 2 and page.locator(".label.copied").count() == 0
    page.click(".box.declined")
    assert "Svd" in page.inner_text("#reasons") and "stays in TensorFlow" in page.inner_text("#details")
    for width in (1280, 800):
        page.set_viewport_size({"width": width, "height": 600})
        assert in_sight(page, "#details", "body") and in_sight(page, "#details dd", "#details")


def test_a_cluster_opens_and_closes_and_holds_its_assignment(show, split):
    page = show(split)
    page.set_viewport_size({"width": 1600, "height": 1400})
    page.click("#fit")
    cluster = page.locator(".box.cluster", has_text="1 assigned")
    cluster.click()
    assert cluster.locator(".assignment").is_visible() and page.locator(".box.assignment").count() == 1
    page.click("#expand")
    outer = [each.bounding_box() for each in page.locator("#world > g > .box > rect, .label").all()]
    assert len(outer) > 8 and not any(overlap(*pair) for pair in itertools.combinations(outer, 2))
    cluster.locator("> .title").click()
    assert not cluster.locator(".assignment").is_visible()


def test_search_opens_the_cluster_that_holds_a_match(show, split):
    page = show(split)
    search(page, "SOFTMAX")
    assert page.locator("#found button").count() == 1
    page.click("#found button")
    assert page.locator(".cluster.open .selected.match").get_attribute("data-name") == "head/scores"
    search(page, "(nothing")
    assert page.text_content("#found h2") == "0 matches" and page.locator(".match").count() == 0


def test_stepping_marks_and_counts_the_match_and_escape_clears(show, split):
    page = show(split)
    search(page, "head/")
    names = page.locator("#found button small").all_text_contents()
    for key, at in [("Enter", 0), ("Enter", 1), ("Shift+Enter", 0), ("Shift+Enter", len(names) - 1), ("Enter", 0)]:
        page.keyboard.press(key)
        assert page.text_content("#found h2") == f"{at + 1} of {len(names)} matches"
        assert page.get_attribute(".box.current", "data-name") == names[at] and in_sight(page, ".box.current")
        assert page.text_content("#found [aria-current] small") == names[at]
    page.keyboard.press("Escape")
    assert page.input_value("#search") == "" and page.locator(".box.match, .box.current").count() == 0
    assert page.is_hidden("#found") and page.is_visible("#details")
    page.click("#opened button")
    assert page.locator(".box.open, .box.selected").count() == 0 and page.is_hidden("#details")


def test_the_keyboard_reaches_boxes_and_moves_the_view(show, split):
    page = show(split)
    page.click("#search")
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.locator(".box.cluster:focus", has_text="1 assigned").count():
            break
    assert in_sight(page, ".box.cluster:focus")
    for key in ("Enter", "Tab", "Tab", "Space"):
        page.keyboard.press(key)
    assert page.get_attribute(".cluster.open .selected.box", "data-name") == "head/logits"

    def after(key):
        page.keyboard.press(key)
        return page.locator(".box.selected").bounding_box()

    start = after("Shift")
    assert after("ArrowRight")["x"] < start["x"] and after("ArrowUp")["y"] > start["y"]
    assert after("+")["width"] > start["width"] > after("0")["width"]
    page.keyboard.type("/0+")
    assert page.input_value("#search") == "0+"


CONTRASTS = """(elements) => elements.map((element) => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
  return light(getComputedStyle(element.parentNode).backgroundColor) / light(getComputedStyle(element).color);
})"""


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_small_text_has_contrast_in_every_colour(show, theme):
    page = show(drawn(hostile_picture()))
    page.emulate_media(color_scheme=theme)
    contrasts = page.locator("aside button small").evaluate_all(CONTRASTS)
    contrasts = contrasts if theme == "light" else [1 / each for each in contrasts]
    assert len(contrasts) > 2 * len(HOSTILE) and min(contrasts) >= 4.5


def test_each_variable_is_listed_once_and_the_assigned_are_marked(show, tmp_path):
    page = show(page_of(tmp_path / "dumps", *training_step()))
    assert page.text_content("#variables h2") == "4 variables · 3 assigned · 8,240 B"
    page.click("#variables summary")
    names = page.locator("#variables button").evaluate_all("(all) => all.map((each) => each.firstChild.data)")
    assert names == ["count", "dense/kernel", "table", "rate"]
    rows = page.locator("#variables button small").all_text_contents()
    assert sorted(rows) == ["float32[5,2] assigned", "float32[64,32] assigned", "float32[] assigned", "float32[] read"]
    assert "2 assigned" in page.text_content("#clusters button") and "(2 assigned)" in page.text_content(".box.weights")
    assert "2 tensors · 8,196 Bshared, no copy" in page.locator(".label").all_text_contents()
    page.click("#variables button:has-text('dense/')")
    assert page.text_content("#details h3") == "AssignSubVariableOp" and in_sight(page, ".box.current")


def test_a_loop_and_a_branch_are_boxes_and_the_first_cluster_is_in_view(show, tmp_path):
    page = show(page_of(tmp_path / "dumps", *loop_with_a_branch()))
    assert in_sight(page, ".loop .box.cluster") and page.locator(".box.cluster").first.bounding_box()["width"] > 150
    reason = page.text_content("#blocks button small")
    assert page.locator("#blocks button.stayed").count() == 2 and reason[:15] in page.text_content(".box.loop > .note")
    order = ("Enter", "Merge", "LoopCond", "Switch", "NextIteration")
    tops = [page.locator(".loop > g > .declined > .title", has_text=op).bounding_box()["y"] for op in order]
    assert tops == sorted(tops)
    assert page.locator("#blocks button").last.text_content().startswith("Branch steps/")
    assert page.locator("#blocks button small").last.text_content().startswith("stays, since")
    page.locator("#clusters button").last.click()
    assert in_sight(page, ".loop .branch .cluster.selected")
    page.click("#fit")
    assert page.locator(".box text:visible").count() == 0  # It would be too small, so tags take its place.
    page.locator("#tags .cluster").first.click()
    assert page.locator(".box.selected").bounding_box()["width"] > 150


def test_a_whole_offloaded_loop_opens_to_its_own_nodes(show, tmp_path):
    lstm, x = tf.keras.layers.LSTM(4), tf.ones([2, 8, 3])
    lstm(x)
    page = show(page_of(tmp_path / "dumps", lstm, x))
    assert page.text_content("#blocks button small") == "offloaded whole"
    search(page, "sigmoid")
    page.keyboard.press("Enter")
    assert in_sight(page, ".cluster .loop .offloaded.current") and page.locator(".box.stayed").count() == 0
    assert "tfbridge" not in page.get_attribute(".box.current", "data-name")


def test_the_index_leads_to_a_page_that_says_what_happened(browser, tmp_path):
    folder = dump(tmp_path, *split_model())
    events.exiting.announce()
    with browser.new_page(offline=True) as page:
        page.goto((tmp_path / "index.html").as_uri())
        page.click("a")
        page.click("#clusters button")
        assert page.url == (folder / "graph.html").as_uri() and "ended" in page.text_content("#status")
        assert page.text_content(".cluster.selected > .note") == "runs in cpu · 1 call"
        assert "calls in the backend\n1, at " in page.inner_text("#details")


@pytest.fixture
def device():
    """Ask for it before `show`, which fails a test that skips without opening a page."""
    require(DEVICE_BACKEND)


def test_a_page_shows_a_device_and_its_real_copies(device, show, tmp_path):
    folder = dump(tmp_path / "dumps", *split_model(), backend=DEVICE_BACKEND)
    events.exiting.announce()
    page = show((folder / "graph.html").read_text(encoding="utf-8"))
    page.click("#clusters button")
    assert "float32[8,64] · 2,048 Bcopied to the device" in page.locator(".label.copied").all_text_contents()
    assert "copies to the backend\n1, of 2,048 B in all" in page.inner_text("#details")


def test_hostile_names_stay_text(show):
    page = show(drawn(hostile_picture(), HOSTILE[0], HOSTILE[1]))
    page.click("#expand")
    for number, text in enumerate(HOSTILE):
        page.locator("#reasons button").nth(number).click()
        assert page.text_content("#details h3") == text
    assert page.text_content("#headline") == HOSTILE[1]
    assert page.locator("script").count() == 3 and page.locator("img").count() == 0
    assert page.evaluate("window.ran") is None


def test_two_thousand_nodes_can_be_searched_and_read(show):
    links = [Link(max(box - back, 0), box, "data") for box in range(1, 2000) for back in ((1,), (1, 3))[box % 3 == 0]]
    inside = Picture([Box(f"layer_{at}/add", "offloaded", "AddV2", f"layer_{at}/add") for at in range(2000)], links)
    page = show(drawn(Picture([Box("big", "cluster", "big", "", inside=inside)], [])))
    search(page, "layer_1777/")
    page.press("#search", "Enter")
    assert page.locator(".box.offloaded").count() == 2000
    found = page.locator(".box.selected").bounding_box()
    assert found["width"] > 150 and overlap(found, page.locator("#canvas").bounding_box())
    assert not in_sight(page, ".cluster > .title") and in_sight(page, "#opened button", "body")
    page.click("#opened button")
    assert in_sight(page, ".box.cluster")


def test_an_empty_graph_has_a_page(show):
    assert show(drawn(Picture([], []), "empty", "Nothing.")).inner_text("#headline") == "Nothing."


def chain(length):
    boxes = [Box(f"layer_{at}", "offloaded", "AddV2", f"layer_{at}") for at in range(length)]
    inside = Picture(boxes, [Link(at, at + 1, "data") for at in range(length - 1)])
    return Picture([Box("a cluster with a long name", "cluster", "a cluster with a long name", "", inside=inside)], [])


def test_closing_a_cluster_after_fit_makes_the_rest_readable(show):
    page = show(drawn(chain(100)))
    page.set_viewport_size({"width": 1024, "height": 600})
    page.click(".box.cluster")
    assert page.is_visible("#details") and in_sight(page, "#opened button", "#opened")
    page.click("#fit")
    page.click("#opened button")
    assert in_sight(page, ".box.cluster") and page.locator(".box.cluster").bounding_box()["width"] > 150


def test_a_node_is_found_before_its_weights_and_a_clicked_variable_stays_in_sight(show, tmp_path):
    page = show(page_of(tmp_path / "dumps", *training_step()))
    search(page, "dense/kernel")
    kinds = page.locator("#found button").evaluate_all("(all) => all.map((each) => each.className)")
    assert kinds[-1] == "weights" != kinds[0]
    page.keyboard.press("Escape")
    page.click("#variables summary")
    page.click("#variables button:has-text('rate')")
    assert page.is_visible("#found") and in_sight(page, "#variables button:has-text('rate')", "#contents")


def test_an_assignment_outside_clusters_and_shapes_behind_a_numpy_function(show, tmp_path):
    count = tf.Variable(0.0)

    def fn(x):
        count.assign_add(tf.numpy_function(lambda: np.float32(1), [], tf.float32))
        return tf.tanh(tf.numpy_function(lambda x: x[:3], [x], tf.float32)) * 2

    folder = dump(tmp_path / "dumps", fn, tf.ones([8, 5]), min_cluster_size=2)
    events.exiting.announce()
    page = show((folder / "graph.html").read_text(encoding="utf-8"))
    assert page.text_content(".box.write > .title") == "AssignAddVariableOp"
    assert page.locator(".label.shared").all_text_contents() == ["float32[3,5] · 60 Bshared, no copy"] * 2


def test_the_cause_of_a_loop_that_stays_comes_before_what_follows_from_it(show, tmp_path):
    def fn(xs):
        return tf.exp(tf.map_fn(lambda x: tf.numpy_function(np.sin, [x * 2], tf.float32, name="culprit"), xs))

    page = show(page_of(tmp_path / "dumps", fn, tf.ones([4, 2])))
    first, *others = page.locator("#reasons button").all()
    assert first.text_content().endswith("1 node: PyFunc") and "follows" not in first.get_attribute("class")
    following = page.locator("#reasons .follows").all_text_contents()
    assert any("TensorList" in text for text in following) and any("Merge" in text for text in following)
    assert not any("TensorList" in each.text_content() for each in others[len(following) :])


def test_a_profile_puts_times_on_the_page_which_survives_a_reload_and_leads_back(browser, tmp_path):
    tfbridge.profile(*split_model(), dump_dir=tmp_path, policy="strict", min_cluster_size=1)
    with browser.new_page(offline=True) as page:
        page.goto(next(tmp_path.glob("*/graph.html")).as_uri())
        assert page.locator("#slowest button.cluster").count() == 2 and "A call of" in page.text_content("#timing")
        assert page.text_content(".box.declined > .time").endswith(" ms")
        page.locator("#slowest button.offloaded").first.click()
        page.click("#in")
        name, place = page.get_attribute(".box.selected", "data-name"), page.locator(".box.selected").bounding_box()
        page.reload()
        assert page.get_attribute(".box.selected", "data-name") == name
        assert page.locator(".box.selected").bounding_box() == place
        page.click("#index")
        assert page.url == (tmp_path / "index.html").as_uri()
