from looking import boxes, in_view, names, node, press, text
from traces import build, chain


def test_a_fault_spreads_and_is_repaired_in_a_page_from_the_command(cli, page, tmp_path):
    arguments = ("trace", "-", "--fault", "b=5@4", "--html", tmp_path / "t.html")
    assert cli(*arguments, stdin=b"a = 3; b = a * a; c = b - a; d = c").status == 0
    page.goto((tmp_path / "t.html").as_uri())
    assert text(page, "#story") == (
        "Fault: b was set to 5 after iteration 4, and repaired to 9 at iteration 5. "
        "Downstream, 2 nodes went wrong. All end right."
    )
    assert names(page, ".node.injected") == ["b"]
    for wrong in "bcd":
        assert names(page, ".node.wrong") == [wrong]
        press(page, ".")
    assert names(page, ".node.repaired") == ["b", "c", "d"]
    assert (names(page, ".node.injected"), names(page, ".node.faulted")) == ([], ["b"])
    assert text(page, "#legend") == "0 empty 1 right 0 wrong ✗ 3 repaired ✓"

    node(page, "c").click()
    assert text(page, "h2") == "c = b − a"
    assert page.locator(".head").count() == 4
    assert {"a", "b"} <= set(page.locator(".weight a").all_text_contents())


def test_the_page_opens_at_the_first_fault_and_leads_to_each_other(show):
    data = build(chain(40), [("n30", None, 35), ("n2", 9, 38), ("n3", None, 38)])
    page = show(data)
    assert page.input_value("#slider") == "35"
    assert in_view(page, "n30")
    assert text(page, "#story").startswith("Fault 1 of 3: n30 was emptied after iteration 35")

    (slider,), marks = boxes(page, "#slider"), boxes(page, ".mark")
    centres = [mark["left"] + mark["width"] / 2 - slider["left"] - 8 for mark in marks]
    assert [round(x / (slider["width"] - 16) * data["iterations"]) for x in centres] == [35, 38]

    press(page, "f", "f")
    assert text(page, "#story").startswith("Fault 3 of 3: n3 was emptied")
    assert (page.input_value("#slider"), names(page, ".selected")) == ("38", ["n3"])
    assert in_view(page, "n3")
    page.locator(".mark").first.click()
    assert (page.input_value("#slider"), names(page, ".selected")) == ("35", ["n30"])


def test_a_fault_that_is_never_repaired_is_told_as_such(show):
    data = build({"a": 1}, [("a", 5, 0)])
    data["converged"] = False
    data["nodes"][0] |= {"values": [5, 5, 5], "status": ["wrong"] * 3}
    page = show(data)
    assert text(page, "#story") == (
        "Fault: a was set to 5 at the start, and never reached its right value, 1. "
        "The trace ends with 1 node not right."
    )
    press(page, ".", ".")
    assert text(page, "#summary") == "Iteration 2 of 2, not converged"
