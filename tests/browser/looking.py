"""What a reader would see on the page."""

import json


def click(page, selector):
    """With the mouse. Playwright's own `click` first waits for frames, which takes far longer."""
    box = boxes(page, selector)[0]
    page.mouse.click(box["left"] + box["width"] / 2, box["top"] + box["height"] / 2)


def _each(page, selector, expression):
    """They travel as one string, since Playwright is slow to pass many objects."""
    script = f"s => JSON.stringify([...document.querySelectorAll(s)].map(e => {expression}))"
    return json.loads(page.evaluate(script, selector))


def boxes(page, selector):
    return _each(page, selector, "e.getBoundingClientRect()")


def texts(page, selector):
    """The words in each element, with every kind of space made plain."""
    return [" ".join(words.split()) for words in _each(page, selector, "e.textContent")]


def text(page, selector):
    return texts(page, selector)[0]


def names(page, selector):
    return _each(page, selector, "e.title")


def focused(page):
    return page.evaluate("document.activeElement.title || document.activeElement.id")


def in_view(page, name):
    (box,), (view,) = boxes(page, f'.node[title="{name}"]'), boxes(page, "main")
    return view["top"] <= box["top"] and box["bottom"] <= view["bottom"]


def spilling(page, selector):
    """The text of those elements that are too narrow for it."""
    return [*filter(None, _each(page, selector, "e.scrollWidth > e.clientWidth && e.textContent"))]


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


def row_shown(page):
    return page.evaluate("slider.value")


def slide(page, row):
    script = "row => { slider.value = row; slider.dispatchEvent(new Event('input')); }"
    page.evaluate(script, row)


def find(page, name):
    page.evaluate("goToSearch()")
    page.keyboard.insert_text(name)
    press(page, "Enter")
