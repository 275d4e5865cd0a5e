"""A trace as JSON, and that as a terminal table or as one self-contained page."""

import json
from importlib import resources
from typing import Any

import numpy as np

from keras_lss.errors import terminal_text
from keras_lss.tasks.circuits.analyses.tracing import Effect, Trace
from keras_lss.tasks.circuits.circuit import ABSENT
from keras_lss.tasks.circuits.exact import depths
from keras_lss.tasks.circuits.netlists import Netlist, format_value
from keras_lss.tasks.circuits.printer import node_names

Json = dict[str, Any]

FORMAT = 1

_MARKS = {"empty": " ", "right": " ", "wrong": "x", "repaired": "r"}
_LEGEND = "value and confidence; . empty, ! injected, x wrong, r repaired"
# They become one script, in this order, and so share their top-level names.
_SCRIPTS = ("trace.js", "labels.js", "drawing.js", "details.js", "controls.js")


def as_json(trace: Trace, netlist: Netlist | None = None) -> Json:
    """Each node's lists have an entry for the start, and one for every iteration."""
    circuit, status = trace.circuit, trace.status
    names, exact, depth = node_names(circuit), trace.answers, depths(circuit)
    nodes = [
        {
            "name": names[node],
            "hidden": node >= len(circuit.names),
            "operands": [names[parent] for parent in parents],
            "operators": [
                circuit.operator_words[code] for code in circuit.operators[node] if code != ABSENT
            ],
            "depth": int(depth[node]),
            "expected": int(exact[node]),
            "values": [None if v == ABSENT else v for v in trace.values[:, node].tolist()],
            "confidence": [
                None if np.isnan(p) else round(p, 4) for p in trace.confidence[:, node].tolist()
            ],
            "status": status[:, node].tolist(),
            "injected": np.flatnonzero(trace.injected[:, node]).tolist(),
        }
        for node, parents in circuit.parents().items()
    ]
    data = {
        "format": FORMAT,
        "modulus": circuit.modulus,
        "arithmetic": circuit.words is None,
        "iterations": trace.iterations,
        "converged": trace.converged,
        "nodes": nodes,
        "faults": [_fault(effect, nodes) for effect in trace.effects],
    }
    if trace.attended is not None and trace.attention is not None:
        data["sink"] = trace.has_sink
        data["attended"] = np.where(trace.attention > 0, trace.attended, np.array(None)).tolist()
        data["attention"] = trace.attention.astype(float).round(3).tolist()
    return _as_wired(data, netlist) if netlist else data


def _fault(effect: Effect, nodes: list[Json]) -> Json:
    hit, iteration = nodes[effect.fault.node], effect.fault.iteration
    return {
        "node": hit["name"],
        "value": hit["values"][iteration],
        "iteration": iteration,
        "outcome": effect.outcome,
        "until": effect.until,
        "wrong": [nodes[node]["name"] for node in effect.wrong],
        "emptied": [nodes[node]["name"] for node in effect.emptied],
    }


def _as_wired(data: Json, netlist: Netlist) -> Json:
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


def as_table(data: Json) -> str:
    """A row for each node, shallowest first, and a column for each iteration."""
    nodes = sorted(data["nodes"], key=lambda node: node["depth"])
    titles, rows = [_title(node) for node in nodes], range(data["iterations"] + 1)
    width = max(map(len, ["node", *titles]))
    lines = [f"{'node':<{width}} depth" + "".join(f"{row:>4}      " for row in rows)]
    lines += [
        f"{title:<{width}} {node['depth']:>5}" + "".join(_cell(node, row) for row in rows)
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


def as_html(data: Json) -> str:
    """The HTML, CSS and scripts of the folder `page`, joined with the trace into one file."""

    def read(name: str) -> str:
        return resources.files(__package__).joinpath("page", name).read_text(encoding="utf-8")

    # With no "<" in it, nothing that a user named can end the script element.
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(map(read, _SCRIPTS))
    page = read("page.html").replace("/*STYLE*/", read("page.css")).replace("/*SCRIPT*/", script)
    return page.replace("/*DATA*/", embedded)  # Last, since a name may look like a placeholder.
