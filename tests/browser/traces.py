"""Data for the trace page, made without a model."""

import random

import numpy as np

from keras_lss.circuits import Circuit, depths
from keras_lss.interpret.tracing import judged
from keras_lss.interpret.views import page_data
from keras_lss.tasks.base import Ending
from keras_lss.tasks.circuits.circuit import OPERATORS, Signature
from keras_lss.tasks.circuits.task import Arithmetic
from keras_lss.tasks.graphs.algorithms import BreadthFirst


def traced(task, example, faults, step, iterations, **arrays):
    """Of a rule in place of a model: `step` gives the next values, with −1 for empty."""
    layout, shape = task.layout_of(example), task.shape_of(example)

    def values_under(faults):
        rows = np.full((iterations + 1, *shape), -1)
        for row, values in enumerate(rows):
            values[:] = step(rows[row - 1]) if row else -1
            for fault in (fault for fault in faults if fault.iteration == row):
                values.flat[fault.node] = fault.value
        return rows

    values = values_under(planned := layout.faults(faults))
    arrays |= {"values": values, "confidence": np.full(values.shape, 0.95)}
    for fault in planned:
        arrays["confidence"][fault.iteration].flat[fault.node] = np.nan
    ending = Ending(np.where(values[-1] < 0, task.symbols, values[-1]), iterations, True)
    solution = task.solution_of(example, example, ending)
    return page_data(judged(task, example, layout, planned, solution, arrays, values_under, True))


def searched(graph, source, faults=(), iterations=None):
    """Of a search that finds one more level of right pointers in each iteration."""
    task = BreadthFirst()
    example = task.as_example(graph, source=source)
    right, layout = task.answers_in([example], task.shape_of(example))[0], example.layout
    parents = task.evaluate(example)

    def step(values):
        found = np.bincount(layout.node, values == 1) > 0
        ready = (parents >= 0) & (found[parents] | (example.x == 1))
        return np.where(ready[layout.node], right, -1)

    return traced(task, example, faults, step, iterations or len(graph))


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
    iterations = max((row for *_, row in faults), default=0) + int(depths(circuit).max()) + 2
    texts = [f"{name}={'empty' if value is None else value}@{row}" for name, value, row in faults]

    def step(values):
        read = np.where(operands < 0, 0, values[operands])
        sums = np.where((read < 0).any(axis=1), -1, read.sum(axis=1) % modulus)
        return np.where(literals < 0, sums, literals)

    attended = np.tile(operands.T[..., None], (iterations, 1, 1, 1))
    looked = {"attended": attended, "attention": 1.0 * (attended >= 0)} if attention else {}
    task = Arithmetic(Signature(modulus), OPERATORS)
    return traced(task, circuit, texts, step, iterations, **looked) | {"sink": True} | changes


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
