from looking import boxes, focused, names, press, text
from traces import build

# Written in another order than it is drawn: a b / c d / e.
CIRCUIT = {"a": 1, "b": 2, "d": ["b"], "e": ["d", "a"], "c": ["a"]}


def test_tab_and_the_arrows_follow_the_drawing(show):
    page = show(build(CIRCUIT))
    places = [(box["top"], box["left"]) for box in boxes(page, ".node")]
    assert places == sorted(places)
    keys = ["ArrowDown", "Tab", "Tab", "Tab", "Tab", "Home", "ArrowUp", "ArrowRight", "ArrowDown"]
    keys += ["ArrowLeft", "ArrowUp", "End"]
    visited = []
    for key in keys:
        press(page, key)
        visited.append(focused(page))
    assert "".join(visited) == "abcdeaabdcae"


def test_keys_select_follow_an_operand_and_close(show):
    page = show(build(CIRCUIT))
    press(page, "ArrowDown", "End", "Space")
    assert names(page, ".selected") == ["e"]
    press(page, "2")
    assert (names(page, ".selected"), focused(page)) == (["a"], "a")
    press(page, "Escape")
    assert names(page, ".selected") == []
    press(page, "ArrowDown", "Enter", "d", "Tab", "Tab", "Enter")  # Past Close, to the operand.
    assert (text(page, "h2"), focused(page)) == ("a = 1", "details")
    press(page, "Escape")
    assert focused(page) == "a"


def test_keys_step_and_search_but_not_while_typing(show):
    page = show(build(CIRCUIT))
    press(page, ",", ",", ".")
    assert text(page, "#summary") == "Iteration 3 of 4"
    press(page, "/", "p", ",")
    assert page.input_value("#search") == "p,"
    assert (text(page, "#summary"), text(page, "#play")) == ("Iteration 3 of 4", "Play")
    press(page, "Escape", "/", "d", "Enter", "Escape")
    assert (names(page, ".selected"), focused(page)) == (["d"], "d")
