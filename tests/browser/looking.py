"""What a reader would see on the page."""

import json


def node(page, name):
    return page.locator("#nodes").get_by_title(name, exact=True)


def boxes(page, selector):
    """They travel as one string, since Playwright is slow to pass many objects."""
    script = "all => JSON.stringify(all.map(e => e.getBoundingClientRect()))"
    return json.loads(page.eval_on_selector_all(selector, script))


def text(page, selector):
    """The words in an element, with every kind of space made plain."""
    return " ".join(page.eval_on_selector(selector, "e => e.textContent").split())


def names(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map(e => e.title)")


def focused(page):
    return page.evaluate("document.activeElement.title || document.activeElement.id")


def in_view(page, name):
    (box,), (view,) = boxes(page, f'.node[title="{name}"]'), boxes(page, "main")
    return view["top"] <= box["top"] and box["bottom"] <= view["bottom"]


def spilling(page, selector):
    """The text of those elements that are too narrow for it."""
    return page.eval_on_selector_all(
        selector, "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.textContent)"
    )


def overlap(rectangles):
    return any(
        a["top"] < b["bottom"]
        and b["top"] < a["bottom"]
        and a["left"] < b["right"]
        and b["left"] < a["right"]
        for index, a in enumerate(rectangles)
        for b in rectangles[:index]
    )


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def find(page, name):
    page.fill("#search", name)
    press(page, "Enter")
