from itertools import combinations

from looking import boxes, find, in_view, overlap, spilling, text
from traces import build, chain, layers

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
