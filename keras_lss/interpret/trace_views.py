"""A trace as JSON, as a terminal table, and as one self-contained page."""

from typing import Any

import numpy as np

from keras_lss.circuits import depths
from keras_lss.circuits.circuit import ABSENT
from keras_lss.circuits.printer import node_names
from keras_lss.interpret.page import render
from keras_lss.interpret.tracing import Trace

FORMAT = 1

_MARKS = {"empty": " ", "right": " ", "wrong": "x", "repaired": "r"}
_LEGEND = "value and confidence; . empty, ! injected, x wrong, r repaired"


def as_json(trace: Trace) -> dict[str, Any]:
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
    summary = {"iterations": trace.iterations, "converged": trace.converged}
    task = {"modulus": circuit.modulus, "arithmetic": circuit.words is None}
    return {"format": FORMAT, **task, **summary, "nodes": nodes}


def as_table(trace: Trace) -> str:
    """A row for each node, shallowest first, and a column for each iteration."""
    nodes = sorted(as_json(trace)["nodes"], key=lambda node: node["depth"])
    rows = range(trace.iterations + 1)
    width = max(len("node"), *(len(node["name"]) for node in nodes))
    lines = [f"{'node':<{width}} depth" + "".join(f"{row:>4}      " for row in rows)]
    lines += [
        f"{node['name']:<{width}} {node['depth']:>5}" + "".join(_cell(node, row) for row in rows)
        for node in nodes
    ]
    outcome = "converged" if trace.converged else "did not converge"
    lines.append(f"{outcome} in {trace.iterations} iterations ({_LEGEND})")
    return "\n".join(line.rstrip() for line in lines)


def _cell(node: dict[str, Any], row: int) -> str:
    value, confidence = node["values"][row], node["confidence"][row]
    mark = "!" if row in node["injected"] else _MARKS[node["status"][row]]
    sure = "" if confidence is None else f"{confidence:.0%}"
    return f"{'.' if value is None else value:>4}{mark} {sure:<4}"


def as_html(trace: Trace) -> str:
    data = as_json(trace) | {"sink": trace.has_sink}
    if trace.attended is not None and trace.attention is not None:
        data["attended"] = trace.attended.tolist()
        data["attention"] = np.rint(100 * trace.attention).astype(int).tolist()
    return render(data)
