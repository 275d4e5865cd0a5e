from looking import boxes, find, node, overlap, spilling, text
from traces import build

LONG = "a_name_that_goes_on_and_on_" * 4


def test_labels_differ_and_fit(show):
    names = ["temperature_in", "temperature_out", "第一个输入温度", "第二个输入温度", "温度" * 20]
    names += [f"{LONG}{side}_{LONG}" for side in ("left", "right")]
    names += [f"{LONG}{a}{LONG}{b}{LONG}" for a in "xy" for b in "xy"]
    names += ["W" * 40, "W" * 41, "two\nlines", "two\tlines", "10", "a[3]"]
    page = show(build(dict.fromkeys(names, 999), [("10", 998, 1)], modulus=1000), width=390)
    labels = page.locator(".name").all_text_contents()
    assert len(set(labels)) == len(names)
    assert labels[0] == "temperature_in"
    assert "left" in labels[5]
    assert "right" in labels[6]
    assert spilling(page, ".name, .value") == []
    assert not overlap(boxes(page, ".node"))


def test_three_digits_and_a_mark_fit_under_a_short_name(show):
    page = show(build({"a": 999}, [("a", 888, 1)], modulus=1000))
    assert text(page, ".value") == "888✗"
    assert spilling(page, ".value") == []


def test_a_long_name_wraps_in_the_details_and_a_percentage_does_not(show):
    page = show(build({LONG: 1, "r": [LONG]}, [(LONG, 2, 1)]), width=390)
    find(page, "r")
    assert spilling(page, "html, aside, #story, .weight, .related a") == []
    assert text(page, ".percent") == "100%"
    assert boxes(page, ".weight bdi")[0]["height"] > 30
    lines = """e => { const range = new Range(); range.selectNodeContents(e);
                      return range.getClientRects().length; }"""
    assert page.eval_on_selector(".percent", lines) == 1


def test_right_to_left_names_keep_their_places_in_an_equation(show):
    operands = ["س", "ص", "\u2069\u202eflip"]
    page = show(build(dict.fromkeys(operands, 1) | {"ر": operands}, operator="SUB"))
    find(page, "ر")
    assert text(page, "h2") == f"ر = (س − ص) − {operands[2]}"
    lefts = [box["left"] for box in boxes(page, "h2 bdi")]
    assert len(lefts) == 4
    assert lefts == sorted(lefts)


def test_names_and_operators_stay_text(show):
    planted, *others = "</script><b id=planted>", "__proto__", "/*SCRIPT*/ /*STYLE*/ /*DATA*/"
    equations = {planted: 1, others[0]: 2, others[1]: [planted, others[0]]}
    page = show(build(equations, [(planted, 5, 2)], operator="<i id=planted>"))
    node(page, others[1]).click()
    assert text(page, "h2") == f"{others[1]} = {planted} <i id=planted> {others[0]}"
    assert planted in text(page, "#story")
    assert page.locator("#planted").count() == 0
