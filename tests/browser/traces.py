"""Data for the trace page, made without a model."""

import random

import numpy as np

from keras_lss.circuits import Circuit, depths
from keras_lss.tasks.circuits.analyses.tracing import Trace, with_effects
from keras_lss.tasks.circuits.analyses.views import as_json
from keras_lss.tasks.circuits.faults import Fault


def build(equations, faults=(), *, modulus=23, attention=True, **changes):
    """What a flawless model would do: each iteration, every node takes the sum of its operands.

    `equations` maps each name to a literal or a list of operands. A fault is (name, value or
    None, iteration). Heads 0 to 2 attend to the operands, or to nothing.
    """
    index = {name: node for node, name in enumerate(equations)}
    literals = np.array([-1 if isinstance(x, list) else x for x in equations.values()])
    parents = [[index[n] for n in x] if isinstance(x, list) else [] for x in equations.values()]
    operands = np.array([[*nodes, -1, -1, -1][:3] for nodes in parents])
    circuit = Circuit(tuple(index), literals, operands, np.minimum(operands[:, 1:], 0), modulus)
    planned = tuple(Fault(index[name], -1 if v is None else v, row) for name, v, row in faults)
    last_fault = max((row for *_, row in faults), default=0)

    def values_under(faults):
        rows = np.full((last_fault + depths(circuit).max() + 3, len(circuit)), -1)
        for row, values in enumerate(rows):
            read = np.where(operands < 0, 0, rows[row - 1][operands])
            sums = np.where((read < 0).any(axis=1), -1, read.sum(axis=1) % modulus)
            values[:] = np.where(literals < 0, sums, literals) if row else -1
            for node, value, _ in (fault for fault in faults if fault.iteration == row):
                values[node] = value
        return rows

    values = values_under(planned)
    injected = np.zeros(values.shape, bool)
    for node, _, row in planned:
        injected[row, node] = True
    attended = np.tile(operands.T[..., None], (len(values) - 1, 1, 1, 1))
    looked = (attended, 1.0 * (attended >= 0)) if attention else (None, None)
    trace = Trace(circuit, values, np.where(injected, np.nan, 0.95), injected, True, *looked)
    return as_json(with_effects(trace, planned, values_under)) | changes


def chain(length):
    """Each node uses the one before it, and two from further up."""
    equations = {"n0": 1, "n1": ["n0"], "n2": ["n1", "n0"]}
    for node in range(3, length):
        equations[f"n{node}"] = [f"n{node - 1}", f"n{max(0, node - 4)}", f"n{max(0, node - 9)}"]
    return equations


def layers(width, depth):
    """Each node uses two from the layer above it, chosen at random."""
    pick = random.Random(0).sample
    equations = {f"n{node}": node % 23 for node in range(width)}
    for node in range(width, width * depth):
        start = (node // width - 1) * width
        equations[f"n{node}"] = [f"n{above}" for above in pick(range(start, start + width), 2)]
    return equations
