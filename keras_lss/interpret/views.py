"""A trace as one self-contained page, as text for the terminal, and as a picture."""

import json
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageOps

from keras_lss.errors import terminal_text
from keras_lss.interpret.tracing import Trace, as_json, palette
from keras_lss.runtime.files import replacing
from keras_lss.tasks.base import ABSENT, Ints, padded
from keras_lss.tasks.circuits.netlists import Netlist, format_value
from keras_lss.tasks.graphs.graph import Graph
from keras_lss.tasks.graphs.task import TaskOnGraphs
from keras_lss.tasks.layout import Json, Layout
from keras_lss.tasks.task import Task

_MARKS = {"wrong": "x", "repaired": "r"}
_LEGEND = "value and confidence; . empty, ! injected, x wrong, r repaired"
_MOST_FRAMES, _FRAME_MILLISECONDS, _CAPTION_PIXELS = 200, 100, 24
_MOST_LABELS = 80
# They become one script, in this order, and so share their top-level names.
_SCRIPTS = ("trace", "labels", "drawing", "graph", "lines", "details", "story", "controls")


def page_data(trace: Trace) -> Json:
    if isinstance(trace.task, TaskOnGraphs):
        return _graph_data(trace, trace.task)
    return as_json(trace) | {"sequence": trace.layout.x is not None and trace.answers.ndim == 1}


def _graph_data(trace: Trace, task: TaskOnGraphs) -> Json:
    """The model holds a value at each half of an edge. The page tells of whole nodes and edges."""
    count = len((graph := cast(Graph, trace.example)).names)
    neighbour, places, units = graph.layout.neighbour, graph.layout.places, graph.layout.node.copy()
    names = [position["name"] for position in trace.layout.positions]
    kept, value_names = places[:count], trace.layout.value_names
    if task.answers == "edges":  # They follow the nodes, and each answer stands at the tail's half.
        kept = places[: count + len(graph.edges)]
        units[places[count:]] = count + np.tile(np.arange(len(graph.edges)), 2)

    def read(values: Ints) -> Ints:
        """A pointer's value is its parent's number, or `count` if it says yes to several."""
        if task.answers != "pointers":
            return values[..., kept]
        chosen, parent = (np.add.reduceat((values == 1) * x, kept, axis=-1) for x in (1, neighbour))
        return np.select([chosen == 0, chosen == 1], [ABSENT, parent], count)

    positions: list[Json] = [{"name": names[at]} for at in kept]
    values, confidence = read(trace.values), trace.confidence[:, kept]
    if task.answers == "pointers":
        value_names = [*(names[at] for at in kept), "several"]
        confidence = np.minimum.reduceat(trace.confidence, kept, axis=-1)
        for row, at in np.argwhere((trace.values == 1) & (values == count)[:, units]).tolist():
            several = positions[units[at]].setdefault("several", {})
            several.setdefault(row, []).append(int(neighbour[at]))
    whole = replace(
        trace,
        layout=Layout(positions, value_names),
        faults=[fault._replace(node=int(units[fault.node])) for fault in trace.faults],
        answers=read(trace.answers),
        scored=trace.scored[kept],
        reruns={some: read(rerun) for some, rerun in trace.reruns.items()},
        values=values,
        confidence=confidence,
        symbols=None,
        attended=None,
    )
    data = as_json(whole)
    for told, (_, at, _) in zip(data["faults"], trace.faults, strict=True):
        if task.answers == "pointers" or at not in kept:
            told["part"] = {"name": names[at], "towards": int(neighbour[at])}
    x, edge_x = (features.tolist() for features in graph.features)
    data["graph"] = {
        "answers": task.answers,
        "directed": graph.directed,
        "edges": graph.edges.tolist(),
        "count": count,
        "source": x.index(1) if "source" in task.flags else None,
        "x": x if task.node_symbols > 1 else None,
        "edge_x": edge_x if task.edge_symbols > 1 else None,
        "part_values": trace.layout.value_names,
    }
    return data


def as_wired(data: Json, netlist: Netlist) -> Json:
    """Add the author's inputs, outputs and gates, and the values that `simulate` would print."""
    nodes = {node["name"]: node for node in data["nodes"]}
    for node in nodes.values():
        node["hidden"] = True
    for wire in netlist.wires:
        is_input = wire.kind == "INPUT"
        gate = None if is_input else {"kind": wire.kind, "inputs": wire.operands, "text": wire.text}
        nodes[wire.name].update(hidden=False, input=is_input, output=wire.is_output, gate=gate)

    def number(bits: list[int | None]) -> str | None:
        value = sum(1 << place for place, bit in enumerate(bits) if bit)
        return None if None in bits else format_value(value, len(bits))

    given = [number([nodes[wire]["expected"] for wire in port]) for port in netlist.input_wires]
    found = [
        [number([nodes[wire]["values"][row] for wire in port]) for port in netlist.output_wires]
        for row in range(data["iterations"] + 1)
    ]
    return data | {"outputs": found[-1], "netlist": {"inputs": given, "outputs": found}}


def as_html(data: Json) -> str:
    """The HTML, CSS and scripts of the folder `page`, joined with the trace into one file."""

    def read(name: str) -> str:
        return resources.files(__package__).joinpath("page", name).read_text(encoding="utf-8")

    # With no "<" in it, nothing that a user named can end the script element.
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(read(f"{name}.js") for name in _SCRIPTS)
    page = read("page.html").replace("/*STYLE*/", read("page.css")).replace("/*SCRIPT*/", script)
    return page.replace("/*DATA*/", embedded)  # Last, since a name may look like a placeholder.


def as_table(data: Json) -> str:
    """A row for each position, shallowest first, and a column for each iteration."""
    nodes = sorted(data["nodes"], key=lambda node: node.get("depth", 0))
    titles, rows = [_title(node) for node in nodes], range(data["iterations"] + 1)
    width = max(map(len, ["node", *titles]))
    lines = [f"{'node':<{width}} depth" + "".join(f"{row:>4}      " for row in rows)]
    lines += [
        f"{title:<{width}} {node.get('depth', '-'):>5}" + "".join(_cell(node, row) for row in rows)
        for title, node in zip(titles, nodes, strict=True)
    ]
    if "outputs" in data:
        lines.append(" ".join(["outputs:", *(value or "empty" for value in data["outputs"])]))
    outcome = "converged" if data["converged"] else "did not converge"
    lines.append(f"{outcome} in {data['iterations']} iterations ({_LEGEND})")
    return "\n".join(line.rstrip() for line in lines)


def _title(node: Json) -> str:
    roles = [node["gate"]["kind"]] if node.get("gate") else []
    roles += [role for role in ("input", "output") if node.get(role)]
    return terminal_text(node["name"] + (f" ({', '.join(roles)})" if roles else ""))


def _cell(node: Json, row: int) -> str:
    value, confidence = node["values"][row], node["confidence"][row]
    mark = "!" if row in node["injected"] else _MARKS.get(node["status"][row], " ")
    sure = "" if confidence is None else f"{confidence:.0%}"
    return f"{'.' if value is None else value:>4}{mark} {sure:<4}"


def drawings(trace: Trace, task: Task) -> str:
    """An array at each iteration, for the terminal."""
    shown = (
        task.show(cast(Ints, trace.layout.x), values[trace.layout.drawn]) for values in trace.values
    )
    return "\n".join(f"{_caption(trace, row)}\n{text}\n" for row, text in enumerate(shown))


def _caption(trace: Trace, row: int) -> str:
    hit = [trace.layout.positions[f.node]["name"] for f in trace.faults if f.iteration == row]
    caption = f"iteration {row}" + (f", with a fault at {' and '.join(hit)}" if hit else "")
    wrong = np.count_nonzero(trace.status[row] == "wrong") if trace.faults else 0
    return caption + (f"; {wrong} wrong" if wrong else "")


def write_image(trace: Trace, task: Task, path: Path) -> None:
    """A sequence's made-up symbols fit in one picture. Anything else is animated."""
    with replacing(path) as scratch:
        if trace.symbols is not None and trace.answers.ndim == 1 and path.suffix.lower() == ".png":
            _symbol_figure(trace, trace.symbols).savefig(scratch)
            return
        # A long trace keeps evenly spaced iterations, and those with a fault.
        spaced = np.linspace(0, trace.iterations, _MOST_FRAMES).round().astype(int).tolist()
        pauses = {trace.iterations, *(fault.iteration for fault in trace.faults)}
        rows = sorted({*spaced, *pauses})
        first, *others = (_frame(trace, task, row) for row in rows)
        durations = [_FRAME_MILLISECONDS * (20 if row in pauses else 1) for row in rows]
        first.save(scratch, save_all=True, append_images=others, duration=durations, loop=0)


def _frame(trace: Trace, task: Task, row: int) -> Image.Image:
    """The task's picture, with a ring round each fault."""
    values, hit = (array[row][trace.layout.drawn] for array in (trace.values, trace.injected))
    image = Image.fromarray(task.picture(cast(Ints, trace.layout.x), values)).convert("RGB")
    cell = np.divide(image.size, (hit := np.atleast_2d(hit)).shape[::-1])
    for corner in np.argwhere(hit)[:, ::-1] * cell:
        ImageDraw.Draw(image).ellipse([*(corner - 5), *(corner + cell + 5)], outline="red", width=2)
    image = ImageOps.expand(image, (0, _CAPTION_PIXELS, 0, 0), "white")
    ImageDraw.Draw(image).text((4, 4), _caption(trace, row), "black", font_size=14)
    return image


def _symbol_figure(trace: Trace, state: np.ndarray) -> Figure:
    """Position against iteration, with the input above and the model's answer below."""
    (symbols, numbers, colours), length = palette(state), state.shape[1]
    height = np.clip(8 * len(state) / length, 2, 5)
    figure = Figure((9, height + 1.8), dpi=130, layout="constrained")
    above, middle, below = figure.subplots(3, sharex=True, height_ratios=[0.25, height, 0.25])
    middle.imshow(colours[numbers], aspect="auto", interpolation="nearest")
    middle.set_ylabel("iteration")
    middle.locator_params(integer=True)
    for fault in trace.faults:
        middle.plot(fault.node, fault.iteration, "X", color="black", markeredgecolor="white", ms=10)
    x, answer = padded([cast(Ints, trace.layout.x)], (length,))[0], trace.values[-1]
    _strip(above, "input", x, [position.get("given", "") for position in trace.layout.positions])
    glyphs = trace.layout.facts["glyphs"]
    _strip(below, "answer", np.where(trace.scored, answer, ABSENT), [glyphs[v] for v in answer])
    below.set_xlabel("position")
    ending = "converges" if trace.converged else "does not converge"
    above.set_title(f"The model uses {len(symbols):,} symbols, a colour for each, and {ending}")
    return figure


def _strip(axes: Axes, label: str, values: Ints, texts: Sequence[str]) -> None:
    labelled, shown = len(values) <= _MOST_LABELS, np.ma.masked_equal(values[None], ABSENT)
    darkest = max(values.max(), 1) * (2 if labelled else 1)
    axes.imshow(
        shown, "Greys", aspect="auto", vmin=-0.1 * darkest, vmax=darkest, interpolation="nearest"
    )
    axes.set_yticks([0], [label])
    axes.tick_params(left=False, bottom=label == "answer")
    for position in np.flatnonzero(labelled & (values != ABSENT)).tolist():
        axes.text(position, 0, texts[position], ha="center", va="center_baseline", fontsize=8)
