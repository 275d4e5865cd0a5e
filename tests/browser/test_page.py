"""The trace page in Chromium. One file, so that one worker starts one browser."""

import json
import re
from collections import Counter
from functools import cache
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from looking import (
    boxes,
    click,
    find,
    focused,
    in_view,
    names,
    overlap,
    press,
    row_shown,
    slide,
    spilling,
    text,
    texts,
)
from traces import build, chain, layers, searched, traced

import keras_lss
from keras_lss.interpret import trace
from keras_lss.interpret.views import page_data
from keras_lss.tasks.chomsky import Chomsky
from keras_lss.tasks.given import Text
from keras_lss.tasks.grids.routes import ShortestPath
from keras_lss.tasks.task import Example


def test_a_fault_spreads_and_is_repaired(show):
    data = build({"a": 3, "b": ["a", "a", "a"], "c": ["b", "a"], "d": ["c"]}, [("b", 5, 4)])
    data["nodes"][2]["operators"] = ["SUB"]
    page = show(data)
    assert text(page, "#story") == (
        "Fault: b was set to 5 after iteration 4, and repaired to 9 at iteration 5. "
        "It made 2 nodes wrong: c (until 6), d (until 7). The last was repaired at iteration 7. "
        "All end right."
    )
    assert names(page, ".node.injected") == ["b"]
    for wrong in "bcd":
        assert names(page, ".node.wrong") == [wrong]
        press(page, ".")
    assert names(page, ".node.repaired") == ["b", "c", "d"]
    assert (names(page, ".node.injected"), names(page, ".node.faulted")) == ([], ["b"])
    assert text(page, "#legend") == "0 empty 1 right 0 wrong ✗ 3 repaired ✓"

    click(page, ".node[title=c]")
    assert text(page, "h2") == "c = b − a"
    assert len(boxes(page, ".head")) == 3
    assert {"a", "b"} <= set(texts(page, ".weight a"))


def test_the_page_opens_at_the_first_fault_and_leads_to_each_other(show):
    data = build(chain(40), [("n30", None, 35), ("n2", 9, 38), ("n3", None, 38)])
    page = show(data)
    assert row_shown(page) == "35"
    assert in_view(page, "n30")
    assert text(page, "#story").startswith("Fault 1 of 3: n30 was emptied after iteration 35")

    (slider,), marks = boxes(page, "#slider"), boxes(page, ".mark")
    centres = [mark["left"] + mark["width"] / 2 - slider["left"] - 8 for mark in marks]
    assert [round(x / (slider["width"] - 16) * data["iterations"]) for x in centres] == [35, 38]

    press(page, "f", "f")
    second, third = texts(page, "#story p")  # Of one iteration.
    assert (second[:16], third[:28]) == ("Fault 2 of 3: n2", "Fault 3 of 3: n3 was emptied")
    assert (row_shown(page), names(page, ".selected")) == ("38", ["n3"])
    assert in_view(page, "n3")
    click(page, ".mark")
    assert (row_shown(page), names(page, ".selected")) == ("35", ["n30"])


def test_a_fault_that_is_never_repaired_is_told_as_such(show):
    data = build({"a": 1}, [("a", 5, 0)], converged=False)
    data["nodes"][0] |= {"values": [5, 5, 5], "status": ["wrong"] * 3}
    data["faults"][0]["outcome"] = "lasting"
    page = show(data)
    assert text(page, "#story") == (
        "Fault: a was set to 5 at the start, and never reached its right value, 1. "
        "It upset no other node. The trace ends with 1 node not right."
    )
    press(page, ".", ".")
    assert text(page, "#summary") == "Iteration 2 of 2, not converged"


def test_each_fault_is_told_with_its_own_effects(show):
    faults = [("a", None, 0), ("c", 9, 3), ("b", 5, 6), ("b", 3, 7), ("a", None, 10)]
    page = show(build({"a": 3, "b": ["a"], "c": ["b", "a"]}, faults))
    stories = set()
    for _ in faults:
        press(page, "f")
        stories.add(text(page, "#story").partition(": ")[2].removesuffix(" All end right."))
    assert stories == {
        "a was emptied at the start, which changed nothing. It upset no other node.",
        "c was set to 9 after iteration 3, and repaired to 6 at iteration 4. "
        "It upset no other node.",
        "b was set to 5 after iteration 6, and another fault replaced that after iteration 7. "
        "It made 1 node wrong: c (until 8).",
        "b was set to 3 after iteration 7, which is its right value. It upset no other node.",
        "a was emptied after iteration 10, and repaired to 3 at iteration 11. "
        "It left 2 nodes empty: b (until 12), c (until 13). The last was repaired at iteration 13.",
    }


def test_a_story_can_name_every_node_that_a_fault_upset(show):
    page = show(build(chain(12), [("n0", 5, 13)], attention=False))
    assert len(texts(page, "#story a")) == 1 + 6
    click(page, ".more")
    assert texts(page, "#story a") == [f"n{node}" for node in range(12)]
    assert "n11 (until 25). The last was repaired at iteration 25." in text(page, "#story")


def test_a_map_shows_every_pointer_and_is_judged_against_the_clean_run(show):
    task, x = ShortestPath(), np.array([[2, 1, 1], [1, 0, 3]])

    def step(values):
        return task.correct_step(x[None], np.maximum(values, 0)[None], np)[0]

    page = show(traced(task, Example(x), ["1,0=left@2"], step, 8), width=360)
    assert "The file gives no answers" in text(page, "#basis")
    assert names(page, ".node.wrong") == ["1,0"]
    assert text(page, "#story").startswith(
        "Fault: (1,0) was set to left after iteration 2, and never reached its last value in the "
        "clean run, path_right."
    )
    slide(page, 8)
    assert "".join(texts(page, ".value")) == "►◄↓↑·★"
    assert (texts(page, ".kind"), names(page, ".dark")) == (["S", "G"], ["1,1"])
    assert not overlap(boxes(page, ".node"))
    click(page, "#more")
    assert boxes(page, "#search")[0]["width"] > 100
    press(page, "f", "ArrowDown", "ArrowRight")
    assert (text(page, "h2"), focused(page)) == ("Cell 2,1", "2,1")


def test_a_sequence_shows_its_symbols_and_judges_only_its_answer(show):
    task = Chomsky("parity_check")
    symbols = np.zeros((4, 3, 2), np.int8)
    symbols[2:, 1] = [1, -1]
    example = task.as_example(Example([1, 0, 1], [0]))
    page = show(traced(task, example, ["0=1@1"], lambda _: [-1, -1, 0], 3, symbols=symbols))
    assert text(page, "#story") == (
        "Fault: 0 was given the symbol that stands for 1 after iteration 1. "
        "It upset no other answer. All end right."
    )
    assert text(page, "#legend") == "0 empty 1 right 0 wrong ✗ 0 repaired ✓"
    click(page, "#symbols")
    assert (row_shown(page), text(page, "#symbol")) == ("2", "Symbol 1: +−")
    strips = page.evaluate(
        "[...document.querySelectorAll('.node .symbol')].map(e => e.style.cssText)"
    )
    assert strips[0] == strips[2] != strips[1]


def arrows(page):
    return set(texts(page, "#pointers title"))


def test_a_graph_is_drawn_with_its_source_and_a_tree_that_grows(show):
    graph = nx.connected_watts_strogatz_graph(20, 4, 0.3, seed=1)
    depths = nx.single_source_shortest_path_length(graph, 7)
    parents = {n: min(graph[n], key=lambda m: (depths[m], m)) for n in graph} | {7: 7}
    page = show(searched(graph, 7, iterations=5), 360, 640)
    assert (text(page, "#size"), names(page, ".source")) == ("20 nodes, 40 edges", ["7"])
    assert (len(boxes(page, ".node")), len(boxes(page, "#edges path"))) == (20, 40)
    assert not overlap(boxes(page, ".node"))
    assert all(in_view(page, node) for node in graph)
    for row in range(6):
        slide(page, row)
        assert arrows(page) == {f"{n}'s parent is {parents[n]}" for n in graph if depths[n] < row}
    click(page, '.node[title="11"]')
    assert text(page, "#holds").startswith(f"11's parent is {parents[11]} ")
    assert len(boxes(page, "#edges .chosen")) == len(texts(page, "#links a")) == len(graph[11])
    press(page, "Escape", "ArrowUp", "ArrowDown")
    assert focused(page) in map(str, graph)


def test_nodes_out_of_reach_end_right_and_a_fault_is_told_of_its_node(show):
    graph = nx.Graph([("a", "b"), ("b", "c"), ("a", "<d>"), ("x", "y")])
    page = show(searched(graph, "a", ["b>c=yes@3", "c>b=no@5"], 7))
    assert text(page, "#story") == (
        "Fault 1 of 2: b's pointer to c was set to yes after iteration 3, and its parent was "
        "right at iteration 4. It upset no other node. All end right."
    )
    assert {"b's parent is a", "b's parent is c"} < arrows(page)
    assert text(page, "#legend") == "2 without a parent 3 right 1 wrong ✗ 0 repaired ✓"


def test_a_large_graph_is_shown_around_the_chosen_node(show):
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(40, 40))
    page = show(searched(graph, 0, iterations=3))
    for centre in (0, 820):
        find(page, str(centre))
        drawn = set(map(int, names(page, ".node")))
        assert {centre, *graph[centre]} < drawn
        assert text(page, "#part").startswith(f"{len(drawn)} of 1,600 nodes, around {centre}.")
        assert set(map(int, names(page, ".cut"))) == {n for n in drawn if set(graph[n]) - drawn}
        assert len(boxes(page, "#edges path")) == graph.subgraph(drawn).number_of_edges()
        assert (overlap(boxes(page, ".node")), focused(page)) == (False, str(centre))
    assert text(page, "#legend").startswith("1594 without a parent 6 right")


@pytest.mark.parametrize("answers", ["nodes", "edges"])
def test_answers_stand_on_a_graphs_nodes_or_on_its_edges(show, answers):
    graph = nx.DiGraph([("a", "b"), ("b", "c"), ("c", "a")])
    for number, item in enumerate(getattr(graph, answers).values()):
        item["y"] = number
    (example,) = task = keras_lss.GraphTask([graph])
    right = task.answers_in([example], task.shape_of(example))[0]
    page = show(traced(task, example, ["b<a=2@1"], lambda _: right, 2))
    assert texts(page, ".value") == ["0", "1", "2"]
    assert len(boxes(page, "#edges [marker-end]")) == 3
    assert "half-edge b<a was set to 2 after iteration 1" in text(page, "#story")
    assert text(page, "#legend") == "0 empty 3 right 0 wrong ✗ 0 repaired ✓"


def test_a_sequence_has_its_input_and_its_answer_each_on_one_line(show):
    task = Chomsky("binary_addition")
    x, y = [1] + [0] * 59 + [2, 1], [0, 1, 2] + [-1] * 60
    found = [0, 1, 2] + [1] * 60
    for example in (Example(x, y), Example(x)):
        page = show(traced(task, task.as_example(example), [], lambda _: found, 2), 360, 640)
        assert texts(page, "#input, #answer") == ["".join(map(str, x)), "01∎"]
        assert all(line["height"] < 30 for line in boxes(page, "#lines p"))
        assert text(page, "#legend").startswith("0 empty 3 ")  # Nothing after the end counts.
        assert spilling(page, "html") == []


def test_text_is_shown_as_text_up_to_the_end_that_the_model_writes(show):
    task = Text("<b> a", "<b a")
    example = task.as_example(Example("<b> a", "<b a"))
    right = task.answers_in([example], task.shape_of(example))[0]
    page = show(traced(task, example, ["1=end@1", "0= @1"], lambda _: right, 2))
    assert texts(page, "#input, #expected") == ["<b> a", "<b a∎"]
    assert page.evaluate("answer.textContent") == " ∎"
    assert "0 was set to ␣ after iteration 1" in text(page, "#story")
    press(page, ".")
    assert (text(page, "#answer"), texts(page, ".value")[:4]) == ("<b a∎", ["<✓", "b✓", "␣", "a"])
    assert text(page, "#legend") == "0 empty 3 right 0 wrong ✗ 2 repaired ✓"


SEEN = """() => JSON.stringify([...Array(trace.iterations + 1).keys()].map((row) => {
    goTo(row);
    const all = (selector, read) => [...document.querySelectorAll(selector)].map(read);
    all(".more", (button) => button.click());
    return {
        boxes: Object.fromEntries(all(".node", (box) => [box.title, [...box.classList]])),
        counts: Object.fromEntries(
            all("[data-status]", (key) => [key.dataset.status, +key.firstChild.textContent])),
        stories: all("#story p", (story) => story.textContent.replaceAll("\\u00a0", " ")),
    };
}))"""


def random_case(kind, rng):
    """An example, and a model's trace of it under three random faults."""
    model = loaded(kind)
    size = 9 if kind == "sudoku" else 12
    (example,) = model.task.generate(size, seed=int(rng.integers(2**30)))
    if kind == "sudoku":  # With no answers, so that the clean run judges.
        example = Example(example.x)
    layout = model.task.layout_of(example)
    places = rng.choice(layout.positions, 3, replace=False)
    values = rng.choice([*layout.value_names, "empty"], 3)
    faults = [f"{p['name']}={v}@{rng.integers(1, 5)}" for p, v in zip(places, values, strict=True)]
    return trace(model, example, faults, effects=True, max_iterations=14)


loaded = cache(keras_lss.load)


@pytest.mark.parametrize(("kind", "cases"), [("sudoku", 4), ("ds_ec", 3), ("bfs", 2)])
def test_every_count_and_time_agrees_with_the_boxes_under_random_faults(show, kind, cases):
    rng, times = np.random.default_rng(0), 0
    for _ in range(cases):
        data = page_data(random_case(kind, rng))
        page = show(data)
        rows = json.loads(page.evaluate(SEEN))

        def status(name, row, rows=rows):
            (found,) = set(rows[int(row)]["boxes"][name.strip("()")]) & set(rows[0]["counts"])
            return "right" if found == "repaired" else found

        for row in rows:
            drawn = Counter(word for words in row["boxes"].values() for word in words)
            assert row["counts"] == {word: drawn[word] for word in row["counts"]}
        stories = {story for row in rows for story in row["stories"]}
        assert len(stories) == 3
        for story in stories:
            own = r": (\S+?)(?:'s| was) [^.]*(?:repaired to \S+|was right) at iteration (\d+)"
            for name, row in re.findall(own, story):
                assert status(name, row) == "right" != status(name, int(row) - 1), story
                times += 1
            for count, what, listed in re.findall(r"It \w+ (\d+) \w+ ([a-z ]+): ([^.]*)", story):
                entries = re.findall(r"(\S+?)(?: \((until|[a-z ]+ at) (\d+)\))?(?:, |$)", listed)
                claimed = "wrong" if what == "wrong" else "empty"
                assert len(entries) == int(count), story
                for name, word, row in entries:
                    assert claimed in {status(name, at) for at in range(len(rows))}, story
                    ends = "right" if word in ("until", "right at") else "empty"
                    assert not row or status(name, row) == ends, story
                    assert word != "until" or status(name, int(row) - 1) == claimed, story
                    times += bool(row)
        left = sum(n["scored"] and n["values"][-1] != n["expected"] for n in data["nodes"])
        told = f"ends with {left} " if left else "All end "
        assert any(told in story for story in rows[-1]["stories"])
    assert times > 0


def test_on_a_small_phone_a_grid_keeps_most_of_the_screen_and_help_is_near(show):
    task, x = ShortestPath(), np.pad([[2, 3]], [(0, 14), (0, 13)], constant_values=1)
    faults = ["1,1=left@2", "2,2=up@2"]
    page = show(traced(task, Example(x), faults, lambda _: 0, 4) | {"title": LONG}, 360, 640)
    press(page, "f")
    (picture,), cells = boxes(page, "main"), boxes(page, ".node")
    assert names(page, ".selected") == ["2,2"]
    assert picture["height"] > 640 * 0.55
    assert all(picture["top"] < cell["top"] < cell["bottom"] < picture["bottom"] for cell in cells)
    assert spilling(page, "html, header") == []
    page.evaluate("more.focus()")
    press(page, "Tab", "Enter")
    assert page.evaluate("help.open && document.activeElement.parentElement.id") == "help"


def test_ten_heads_have_ten_colours_and_summed_weights_are_said_to_be(show):
    data = build({"a": 1, "b": ["a"]}, summed=True)
    for key in ("attended", "attention"):
        data[key] = [heads[:1] * 10 for heads in data[key]]
    page = show(data)
    find(page, "b")
    strokes = page.evaluate("[...arcs.children].map(e => getComputedStyle(e).stroke)")
    assert len(set(strokes)) == 10
    assert "the sum over the tokens of an equation" in text(page, "#attention")


def test_a_faults_marker_is_large_enough_and_shows_in_forced_colours(show):
    page = show(build(chain(3), [("n1", 9, 2)]))
    (mark,) = boxes(page, ".mark")
    assert min(mark["width"], mark["height"]) >= 24
    page.emulate_media(forced_colors="active")
    colours = page.evaluate("""[[marks.firstChild, '::before'], [document.body]]
        .map(([e, part]) => getComputedStyle(e, part).backgroundColor)""")
    page.emulate_media(forced_colors="none")
    assert colours == ["rgb(0, 0, 0)", "rgb(255, 255, 255)"]


def test_a_netlist_is_shown_as_its_author_wrote_it(cli, page, tmp_path):
    (tmp_path / "n.bench").write_text(
        "INPUT(en)\nINPUT(a)\nINPUT(b)\nOUTPUT(off)\nOUTPUT(y)\nOUTPUT(a)\n"
        "off = NOT(en)\ny = NAND(a, b, off)\n"
    )
    arguments = (tmp_path / "n.bench", "--input", "0b011")
    cut_short = ("--fault", "b=1@6", "--max-iterations", 7)
    assert cli("trace", *arguments, *cut_short, "--html", tmp_path / "t.html").status == 1
    page.set_viewport_size({"width": 1100, "height": 700})
    page.goto((tmp_path / "t.html").as_uri())
    assert text(page, "#story").endswith("The trace ends with 1 hidden part not right.")
    slide(page, 7)
    assert (names(page, ".node.wrong"), names(page, ".parts-wrong")) == ([], ["y"])
    assert text(page, "#legend").endswith("1 hidden part wrong")
    assert page.title() == text(page, "h1") == "boolean on n.bench"
    assert text(page, "#ports") == "Input 0x3 gives 0x6"
    assert names(page, ".input") == ["en", "a", "b"]
    assert names(page, ".output") == ["a", "off", "y"]
    assert texts(page, ".kind") == ["input"] * 3 + ["NOT", "NAND"]
    for wire, heading in {
        "off": "off = NOT(en)",
        "y": "y = NAND(a, b, off)",
        "a": "Input a",
    }.items():
        click(page, f".node[title={wire}]")
        assert text(page, "h2") == heading
    assert text(page, "#attention") == "AttentionIt reads nothing."
    slide(page, 1)
    assert text(page, "#outputs") == "empty"

    page.select_option("#speed", "25")
    with page.expect_event("load"):
        click(page, "#parts")
    assert (names(page, ".selected"), focused(page)) == (["a"], "parts")
    assert page.input_value("#speed") == "25"
    click(page, ".node.hidden")
    assert (text(page, "h2"), row_shown(page)) == ("_1 = a AND b", "1")
    assert "part of the gate y" in text(page, "#details")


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


def test_operands_are_links_that_show_the_values_that_this_iteration_read(show):
    page = show(build({"a[3]": 7} | chain(30) | {"10": ["a[3]", "n29"]}, [("a[3]", 4, 2)]))
    find(page, "10")
    assert texts(page, "#operands b") == ["7", "empty"]
    slide(page, 3)
    assert texts(page, "#operands b") == ["4✗", "empty"]
    assert "Iteration 3 reads what its operands held after iteration 2" in text(page, "#details")

    click(page, "#operands a")
    assert text(page, "h2") == "a[3] = 7"
    assert in_view(page, "a[3]")
    click(page, "#users a")
    assert names(page, ".selected") == ["10"]


def test_the_sink_and_hidden_nodes_are_explained(show):
    data = build({"a": 1, "_1": ["a", "a"], "b": ["_1"]})
    data["nodes"][1]["hidden"] = True
    page = show(data)
    find(page, "_1")
    assert text(page, "h2") == "_1 = a + a"
    assert "A hidden node: it holds part of an expression" in text(page, "#details")
    assert "The sink takes the attention" in text(page, "#details")
    assert "Hidden nodes" in text(page, "#help")


def test_another_task_has_its_own_words_and_no_sink(show):
    equations = {"a": 1, "b": 0, "c": ["a", "b"]}
    data = build(equations | {"d": ["a", "b", "c"]}, modulus=2, arithmetic=False, sink=False)
    data["nodes"][3]["operators"] = ["NAND", "ADD"]
    data["attention"][-1][0][2] = [0.6]
    page = show(data)
    find(page, "d")
    assert text(page, "h2") == "d = (a NAND b) ADD c"
    find(page, "c")
    assert text(page, "#size") == "4 nodes, 2 symbols"
    assert texts(page, ".weight") == ["a60%", "other nodes40%", "b100%"]
    assert "sink" not in text(page, "aside")
    assert "Hidden" not in text(page, "aside")


LONG = "a_name_that_goes_on_and_on_" * 4


def test_labels_differ_and_fit(show):
    names = ["temperature_in", "temperature_out", "第一个输入温度", "第二个输入温度", "温度" * 20]
    names += [f"{LONG}{side}_{LONG}" for side in ("left", "right")]
    names += [f"{LONG}{a}{LONG}{b}{LONG}" for a in "xy" for b in "xy"]
    names += ["W" * 40, "W" * 41, "two\nlines", "two\tlines", "10", "a[3]"]
    names += [f"{a}coder_layer_{b}_attention_output" for a in ("de", "en") for b in (1, 2, 12)]
    page = show(build(dict.fromkeys(names, 999), [("10", 998, 1)], modulus=1000), width=390)
    labels = texts(page, ".name")
    assert len(set(labels)) == len(names)
    assert labels[0] == "temperature_in"
    assert "left" in labels[5]
    assert "right" in labels[6]
    kept = [(label[:3], re.findall(r"\d+", label)) for label in labels[-6:]]
    assert kept == [(a, [b]) for a in ("dec", "enc") for b in ("1", "2", "12")]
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
    page = show(build(dict.fromkeys(operands, 1) | {"ر": operands}))
    find(page, "ر")
    assert text(page, "h2") == f"ر = (س + ص) + {operands[2]}"
    lefts = [box["left"] for box in boxes(page, "h2 bdi")]
    assert len(lefts) == 4
    assert lefts == sorted(lefts)


def test_names_and_operators_stay_text(show):
    planted, *others = "</script><b id=planted>", "__proto__", "/*SCRIPT*/ /*STYLE*/ /*DATA*/"
    equations = {planted: 1, others[0]: 2, others[1]: [planted, others[0]]}
    data = build(equations, [(planted, 5, 2)])
    data["nodes"][2]["operators"] = ["<i id=planted>"]
    page = show(data)
    find(page, others[1])
    assert text(page, "h2") == f"{others[1]} = {planted} <i id=planted> {others[0]}"
    assert planted in text(page, "#details")
    assert "…" in text(page, "#story a")
    assert len(boxes(page, "#planted")) == 0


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
    press(page, "Escape", "/", "d", "Enter")
    assert (names(page, ".selected"), focused(page)) == (["d"], "d")


def test_the_focus_follows_a_search_and_a_fault(show):
    page = show(build(CIRCUIT, [("c", 9, 2)]))
    press(page, "ArrowDown", "f", "ArrowRight")
    assert (names(page, ".selected"), focused(page)) == (["d"], "d")
    find(page, "a")
    press(page, "ArrowRight")
    assert (names(page, ".selected"), focused(page)) == (["b"], "b")


POINTS_ALONG = """all => all.map(path => [0.25, 0.5, 0.75].map(share => {
    const point = path.getPointAtLength(share * path.getTotalLength());
    return point.matrixTransform(path.getScreenCTM()).x;
}))"""


def test_a_phone_has_the_circuit_at_full_width_and_the_details_below(show):
    page = show(build(layers(12, 5), [("n3", 9, 2)]), width=390)
    find(page, "n59")
    (circuit,), (panel,) = boxes(page, "main"), boxes(page, "aside")
    assert circuit["width"] == panel["width"] == 390
    assert circuit["height"] > 200
    assert circuit["bottom"] <= panel["top"] < panel["bottom"] <= 700
    assert in_view(page, "n59")
    controls = "#timeline > *, #options > *, #summary, #legend .key, #fault > *"
    assert not overlap(boxes(page, controls))
    assert spilling(page, "html, header, main, aside") == []


@pytest.mark.parametrize("window", [(667, 375), (390, 700)])
def test_a_small_window_shows_the_details_and_all_of_the_faults_line(show, window):
    page = show(build({LONG: 1, f"{LONG}2": [LONG], "r": [LONG]}, [(LONG, 2, 1)]), *window)
    find(page, "r")
    for box in boxes(page, "#story, h2 > bdi, .selected"):
        assert 0 <= box["left"] < box["right"] <= window[0]
        assert 0 <= box["top"] < box["bottom"] <= window[1]
    page.evaluate("more.click()")
    assert page.evaluate("story.scrollHeight <= story.clientHeight")
    assert in_view(page, "r")


def test_1024_nodes_fit_the_width_without_overlap(show):
    page = show(build(layers(256, 4), attention=False))
    nodes = boxes(page, ".node")
    assert len(nodes) == 1024
    assert max(box["right"] for box in nodes) < boxes(page, "aside")[0]["left"]
    assert not overlap(nodes)
    assert text(page, "#size") == "1,024 nodes, mod 23"


def test_a_resize_lays_out_anew_and_keeps_the_selected_node_in_view(show):
    page = show(build(layers(12, 8)))
    find(page, "n90")
    wide = boxes(page, ".node")
    page.set_viewport_size({"width": 390, "height": 700})
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    narrow = boxes(page, ".node")
    assert len({box["top"] for box in narrow}) > len({box["top"] for box in wide})
    assert all(0 < box["left"] < box["right"] < 390 for box in narrow)
    assert not overlap(narrow)
    assert in_view(page, "n90")


def test_lines_on_a_chain_bow_apart_and_pass_behind_the_boxes(show):
    page = show(build(chain(30)), width=390)
    find(page, "n20")
    (box,) = boxes(page, ".selected")
    near, *far = page.eval_on_selector_all("#arcs path", POINTS_ALONG)
    assert len(far) == 2
    assert all(box["left"] < x < box["right"] for x in near)
    assert all(0 < x < box["left"] or box["right"] < x < 390 for line in far for x in line)
    assert all(abs(a[1] - b[1]) > 10 for a, b in combinations([near, *far], 2))

    stack = page.evaluate(
        "([x, y]) => document.elementsFromPoint(x, y).map(e => e.localName)",
        [box["left"] + 10, box["top"] + 10],
    )
    assert stack.index("button") < stack.index("svg")


def test_play_has_a_speed_and_the_view_follows(show_stopped):
    page = show_stopped(build(chain(200), attention=False))
    press(page, "p")
    page.clock.run_for(1000)
    assert text(page, "#summary") == "Iteration 10 of 201"

    page.select_option("#speed", "100")
    page.clock.run_for(400)
    assert text(page, "#summary") == "Iteration 50 of 201"
    assert in_view(page, "n48")

    page.uncheck("#follow")
    page.clock.run_for(2000)
    assert text(page, "#summary") == "Iteration 201 of 201, converged"
    assert text(page, "#play") == "Play"
    assert in_view(page, "n48")


def test_moving_the_slider_pauses_play(show_stopped):
    page = show_stopped(build(chain(8)))
    click(page, "#play")
    assert (text(page, "#summary"), text(page, "#play")) == ("Iteration 0 of 9", "Pause")
    page.fill("#slider", "3")
    page.clock.run_for(5000)
    assert (text(page, "#summary"), text(page, "#play")) == ("Iteration 3 of 9", "Play")


def test_back_returns_to_the_same_iteration_and_node(show):
    page = show(build(chain(8)))
    find(page, "n5")
    page.fill("#slider", "3")
    show(build({"elsewhere": 1}))
    page.go_back()
    assert row_shown(page) == "3"
    assert text(page, "#summary") == "Iteration 3 of 9"
    assert names(page, ".node.right") == ["n0", "n1", "n2"]
    assert names(page, ".selected") == ["n5"]
