import gc
import os
import shutil
from contextlib import contextmanager
from itertools import count

import pytest
from playwright.sync_api import sync_playwright

from keras_lss.interpret.views import as_html

# That import loads the backend, whose objects take seconds to scan, at exit above all.
gc.freeze()


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not (chromium or os.getenv("CI")):
        pytest.skip("no Chromium on PATH")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="session")
def tab(browser):
    """One tab serves most tests, since opening it costs more than they do."""
    return browser.new_page()


@pytest.fixture
def page(tab):
    with _watched(tab):
        yield tab


@pytest.fixture(scope="session")
def stopped_tab(browser):
    """A faked clock cannot be removed again, so it has a tab of its own."""
    tab = browser.new_page()
    tab.clock.install(time=0)
    tab.clock.pause_at(3600)
    return tab


@pytest.fixture
def show(page, tmp_path):
    """Open the page for some data, in a window of that width."""
    return _opener(page, tmp_path)


@pytest.fixture
def show_stopped(stopped_tab, tmp_path):
    """As `show`, but time passes only in `page.clock.run_for`."""
    with _watched(stopped_tab):
        yield _opener(stopped_tab, tmp_path)


def _opener(page, folder):
    numbers = count()

    def open_page(data, width=1100, height=700):
        file = folder / f"{next(numbers)}.html"
        file.write_text(as_html(data), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": height})
        page.goto(file.as_uri())
        return page

    return open_page


@contextmanager
def _watched(page):
    """Fails a test whose page throws, or asks for anything beyond its own file."""
    errors, requests = [], []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert errors == []
    assert all(url.startswith("file:") and url.endswith(".html") for url in requests)
