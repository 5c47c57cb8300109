"""The stepping page, in a real browser."""

import shutil

import numpy as np
import pytest

import minigrad as mg
from tests.view.pictures import AWKWARD_NAMES, rnn_loss


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("pygraphviz")
    api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("There is no chromium on the PATH.")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser, tmp_path):
    """Open a thing's page, and check afterwards that it fetched nothing and raised nothing."""
    tab, path, fetched, errors = browser.new_page(offline=True), tmp_path / "page.html", [], []
    tab.on("request", lambda request: fetched.append(request.url))
    tab.on("pageerror", lambda error: errors.append(error))

    def open_(thing, **options):
        mg.draw(thing, path, **options)
        tab.goto(path.as_uri())
        return tab

    yield open_
    tab.close()
    assert (fetched, errors) == ([path.as_uri()], [])


def panel(tab):
    return " ".join(tab.inner_text("#panel").split())


def test_keys_and_buttons_step_through_both_passes(open_page):
    x = mg.Tensor(0.5, requires_grad=True, name="x")
    tab = open_page((3 * np.tanh(x).named("h")).named("y"))
    value, gradient = tab.locator("#n1 text", has_text="0.4621"), tab.locator("#n1 text").last
    assert tab.inner_text("#status") == "Forward pass, step 1 of 3"
    assert not value.is_visible()

    tab.keyboard.press("ArrowRight")
    assert panel(tab) == "local rule h = tanh(x) value 0.46212"
    assert value.is_visible() and not gradient.is_visible()

    for _ in range(3):
        tab.click("#next")
    assert tab.inner_text("#status") == "Backward pass, step 2 of 3"
    assert panel(tab) == "gradient ∇h 3 local rule ∇x += ∇h × (1 − h × h) 2.3593"
    assert gradient.is_visible()

    tab.keyboard.press("End")
    tab.keyboard.press("ArrowRight")
    assert panel(tab) == "gradient ∇x 2.3593"
    tab.click("#n2")
    assert "∇h += ∇y × 3" in panel(tab)
    tab.click("#first")
    assert not gradient.is_visible()
    assert x.grad is None


def test_names_stay_text(open_page):
    tab = open_page([mg.Tensor(1.0, name=name) for name in AWKWARD_NAMES])
    for name in AWKWARD_NAMES:
        assert name in panel(tab)
        tab.click("#next")
    assert tab.title() == "minigrad"


def test_a_folded_graph_can_be_stepped_through(open_page):
    tab = open_page(rnn_loss(50), max_nodes=100)
    tab.locator(".node", has_text="49 more times").click()
    assert "196 ops" in panel(tab)


def test_a_network_has_a_page_without_steps(open_page):
    tab = open_page(mg.MLP([2, 1]))
    assert tab.is_visible("svg") and not tab.is_visible("#next")
