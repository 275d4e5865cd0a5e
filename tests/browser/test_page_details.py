from looking import find, in_view, names, text
from traces import build, chain


def test_search_puts_the_exact_name_first_and_steps_through_the_rest(show):
    page = show(build(chain(40) | {"3": ["n39"]}))
    page.fill("#search", "N25")
    assert names(page, ".match") == ["n25"]
    assert in_view(page, "n25")

    find(page, "3")
    assert (names(page, ".selected"), text(page, "#found")) == (["3"], "1 of 14")
    page.keyboard.press("Enter")
    assert names(page, ".selected") == ["n3"]
    assert in_view(page, "n3")

    find(page, "a[")
    assert (names(page, ".match"), text(page, "#found")) == ([], "None found")


def test_operands_and_users_are_links_that_show_their_values(show):
    page = show(build({"a[3]": 7} | chain(30) | {"10": ["a[3]", "n29"]}, [("a[3]", 4, 2)]))
    find(page, "10")
    assert page.locator("#operands b").all_text_contents() == ["4✗", "empty"]
    page.fill("#slider", "3")
    assert page.locator("#operands b").all_text_contents() == ["7✓", "empty"]

    page.locator("#operands").get_by_role("link", name="a[3]").click()
    assert text(page, "h2") == "a[3] = 7"
    assert in_view(page, "a[3]")
    page.click("#users a")
    assert names(page, ".selected") == ["10"]


def test_the_sink_and_hidden_nodes_are_explained(show):
    page = show(build({"a": 1, "_1": ["a", "a"], "b": ["_1"]}))
    find(page, "_1")
    assert text(page, "h2") == "_1 = a + a"
    assert "A hidden node: it holds part of an expression" in text(page, "#details")
    assert "The sink takes the attention" in text(page, "#details")
    assert "Hidden nodes" in text(page, "#help")


def test_another_task_has_its_own_words_and_no_sink(show):
    equations = {"a": 1, "b": 0, "c": ["a", "b"]}
    data = build(equations | {"d": ["a", "b", "c"]}, modulus=2, arithmetic=False, sink=False)
    data["nodes"][3]["operators"] = ["NAND", "ADD"]
    page = show(data)
    find(page, "d")
    assert text(page, "h2") == "d = (a NAND b) ADD c"
    find(page, "c")
    assert text(page, "#size") == "4 nodes, 2 symbols"
    assert "other nodes" in text(page, "#attention")
    assert "sink" not in text(page, "aside")
    assert "Hidden" not in text(page, "aside")
