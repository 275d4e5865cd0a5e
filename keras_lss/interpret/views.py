"""A trace as JSON, as text for the terminal, as an animation, and as one self-contained page."""

import json
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from keras_lss.errors import terminal_text
from keras_lss.interpret.symbols import palette, symbol_figure
from keras_lss.runtime.files import replacing
from keras_lss.runtime.machine import refuse_over_memory
from keras_lss.tasks.base import ABSENT

if TYPE_CHECKING:
    from keras_lss.interpret.tracing import Trace

Json = dict[str, Any]

FORMAT = 1

_BYTES_A_CELL = 200  # For a position at an iteration, once it is a table or JSON.
_MARKS = {"empty": " ", "right": " ", "wrong": "x", "repaired": "r"}
_LEGEND = "value and confidence; . empty, ! injected, x wrong, r repaired"
_MOST_FRAMES, _FRAME_MILLISECONDS, _CAPTION_PIXELS = 200, 100, 24
# They become one script, in this order, and so share their top-level names.
_SCRIPTS = ("trace.js", "labels.js", "drawing.js", "details.js", "story.js", "controls.js")


def as_json(trace: "Trace") -> Json:
    """Each position's lists have an entry for the start, and one for every iteration."""
    work = f"a trace of {trace.expected.size:,} positions over {trace.iterations:,} iterations"
    refuse_over_memory(_BYTES_A_CELL * trace.values.size, work, "set max_iterations")
    layout, nothing = trace.layout, np.array(None)
    columns = {
        "values": np.where(trace.values == ABSENT, nothing, trace.values),
        "confidence": np.where(
            trace.confidence >= 0, trace.confidence.astype(float).round(4), nothing
        ),
        "status": trace.status,
    }
    data = {"format": FORMAT, "unit": trace.task.unit, "value_names": layout.value_names}
    data |= {"iterations": trace.iterations, "converged": trace.converged, **layout.facts}
    if trace.symbols is not None:
        symbols, columns["symbols"], colours = palette(trace.symbols)
        data |= {"symbols": symbols.tolist(), "colours": colours.tolist()}
    if trace.attended is not None and trace.attention is not None:
        data |= {"sink": trace.has_sink, "summed": trace.is_summed}
        data["attended"] = np.where(trace.attention > 0, trace.attended, nothing).tolist()
        data["attention"] = trace.attention.astype(float).round(3).tolist()
    nodes: list[Json] = [
        position
        | {key: column[:, *index].tolist() for key, column in columns.items()}
        | {
            "expected": None if answer == ABSENT else int(answer),
            "known": bool(trace.expected[index] != ABSENT),
            "injected": np.flatnonzero(trace.injected[:, *index]).tolist(),
        }
        for position, (index, answer) in zip(
            layout.positions, np.ndenumerate(trace.answers), strict=True
        )
    ]
    faults = [
        {
            "node": nodes[fault.node]["name"],
            "value": nodes[fault.node]["values"][fault.iteration],
            "iteration": fault.iteration,
            "outcome": outcome,
            "until": until,
            "wrong": [nodes[node]["name"] for node in wrong],
            "emptied": [nodes[node]["name"] for node in emptied],
            "repairs": {nodes[node]["name"]: row for node, row in repairs.items()},
        }
        for fault, outcome, until, wrong, emptied, repairs in trace.effects
    ]
    return data | {
        "nodes": nodes,
        "faults": faults,
        "problem": getattr(trace.solution, "problem", None),
    }


def as_html(data: Json) -> str:
    """The HTML, CSS and scripts of the folder `page`, joined with the trace into one file."""

    def read(name: str) -> str:
        return resources.files(__package__).joinpath("page", name).read_text(encoding="utf-8")

    # With no "<" in it, nothing that a user named can end the script element.
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(map(read, _SCRIPTS))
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
    mark = "!" if row in node["injected"] else _MARKS[node["status"][row]]
    sure = "" if confidence is None else f"{confidence:.0%}"
    return f"{'.' if value is None else value:>4}{mark} {sure:<4}"


def as_dict(trace: "Trace") -> Json:
    """An array's trace, with each state in the array's shape."""
    faults = [
        {"position": f.position, "value": f.value, "iteration": f.iteration} for f in trace.faults
    ]
    arrays = {"x": trace.x.tolist(), "states": trace.values.tolist()}
    return {"format": FORMAT, **trace.solution.as_dict(), **arrays, "faults": faults}


def drawings(trace: "Trace") -> Iterator[str]:
    """An array at each iteration, for the terminal."""
    for row, values in enumerate(trace.values):
        yield f"{_caption(trace, row)}\n{trace.task.show(trace.x, values[trace.layout.drawn])}\n"


def _caption(trace: "Trace", row: int) -> str:
    hit = [trace.layout.positions[f.node]["name"] for f in trace.faults if f.iteration == row]
    caption = f"iteration {row}" + (f", with a fault at {' and '.join(hit)}" if hit else "")
    wrong = np.count_nonzero(_spoilt(trace, row))
    return caption + (f"; {wrong} wrong" if wrong else "")


def _spoilt(trace: "Trace", row: int) -> np.ndarray:
    return bool(trace.faults) & ~trace.right[row] & (trace.values[row] != ABSENT)


def write_image(trace: "Trace", path: Path) -> None:
    """A sequence's made-up symbols fit in one picture. Anything else is animated."""
    if trace.symbols is None or trace.x.ndim > 1 or path.suffix.lower() == ".gif":
        write_animation(trace, path)
    else:
        with replacing(path) as scratch:
            symbol_figure(trace, trace.symbols).savefig(scratch)


def write_animation(trace: "Trace", path: Path) -> None:
    """A long trace keeps evenly spaced iterations, and those with a fault."""
    spaced = np.linspace(0, trace.iterations, _MOST_FRAMES).round().astype(int).tolist()
    rows = sorted({*spaced, *(fault.iteration for fault in trace.faults)})
    first, *others = (_frame(trace, row) for row in rows)
    pauses = [row == rows[-1] or trace.injected[row].any() for row in rows]
    durations = [_FRAME_MILLISECONDS * (20 if pause else 1) for pause in pauses]
    with replacing(path) as scratch:
        first.save(scratch, save_all=True, append_images=others, duration=durations, loop=0)


def _frame(trace: "Trace", row: int) -> Image.Image:
    """The task's picture, with a frame round each wrong value and a ring round each fault."""
    drawn = trace.layout.drawn
    image = Image.fromarray(trace.task.picture(trace.x, trace.values[row][drawn])).convert("RGB")
    spoilt, hit = (
        np.atleast_2d(cells[drawn]) for cells in (_spoilt(trace, row), trace.injected[row])
    )
    pen, cell = ImageDraw.Draw(image), np.divide(image.size, hit.shape[::-1])
    for cells, outline, margin in ((spoilt, pen.rectangle, 0), (hit, pen.ellipse, 5)):
        for corner in np.argwhere(cells)[:, ::-1] * cell:
            outline([*(corner - margin), *(corner + cell + margin)], outline="red", width=2)
    image = ImageOps.expand(image, (0, _CAPTION_PIXELS, 0, 0), "white")
    ImageDraw.Draw(image).text((4, 4), _caption(trace, row), "black", font_size=14)
    return image
