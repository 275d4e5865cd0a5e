import os
import shutil
from dataclasses import replace

import pytest
from helpers import authors_circuits
from playwright.sync_api import expect, sync_playwright

from keras_lss.circuits import parse
from keras_lss.interpret import trace
from keras_lss.interpret.trace_views import as_html

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not (CHROMIUM or os.getenv("CI")), reason="no Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert errors == []
    assert all(url.startswith("file:") for url in requests)


def test_a_fault_spreads_and_is_repaired_on_the_page(cli, page, tmp_path):
    arguments = ("trace", "-", "--fault", "b=5@4", "--html", tmp_path / "t.html")
    assert cli(*arguments, stdin=b"a = 3; b = a * a; c = b - a; d = c").status == 0
    page.goto((tmp_path / "t.html").as_uri())
    expect(page.locator(".node.repaired .name")).to_have_text(["b", "c", "d"])

    for iteration, wrong in ((4, "b"), (5, "c"), (6, "d")):
        page.locator("#slider").fill(str(iteration))
        expect(page.locator(".node.wrong .name")).to_have_text([wrong])
        expect(page.locator(".node.injected")).to_have_count(int(iteration == 4))

    page.locator(".node").nth(2).click()
    expect(page.locator("#details h2")).to_have_text("c = b − a")
    expect(page.locator(".head")).to_have_count(4)
    assert {"a", "b"} <= set(page.locator(".weight span:first-child").all_inner_texts())

    page.locator("#play").click()
    expect(page.locator("#summary")).to_contain_text("Iteration 8 of 8, converged", timeout=30_000)
    expect(page.locator("#play")).to_have_text("Play")


def test_256_nodes_fit_the_width_without_overlap(shipped, page):
    page.set_content(as_html(trace(shipped, authors_circuits()[-1]["circuit"], attention=True)))
    boxes = page.locator(".node rect").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect())"
    )
    assert len(boxes) == 256
    assert max(box["right"] for box in boxes) < page.locator("aside").bounding_box()["x"]
    assert not any(
        abs(a["x"] - b["x"]) < a["width"] and abs(a["y"] - b["y"]) < a["height"]
        for index, a in enumerate(boxes)
        for b in boxes[:index]
    )
    page.locator(".node").last.click()
    expect(page.locator("#arcs path").first).to_be_attached()


def test_names_stay_text(shipped, page):
    names = ("</script><b id=planted>", "__proto__", "/*SCRIPT*/")
    circuit = replace(parse("a = 3; b = a; c = a + b"), names=names)
    page.set_content(as_html(trace(shipped, circuit, attention=True)))
    page.locator(".node").last.click()
    expect(page.locator("#details h2")).to_have_text(f"{names[2]} = {names[0]} + {names[1]}")
    expect(page.locator("#planted")).to_have_count(0)
