"""Data for the trace page, made without a model."""

import random

MODULUS = 23


def build(equations, faults=(), *, operator="ADD", modulus=MODULUS, attention=True, **flags):
    """What a flawless model would do: each iteration, every node takes the sum of its operands.

    `equations` maps each name, operands first, to a literal or a list of operands. A fault is
    (name, value, iteration). Heads 0 to 2 attend to the operands, or to nothing.
    """
    rows, last_fault = [], max((row for *_, row in faults), default=0)
    while len(rows) < last_fault + 2 or rows[-1] != rows[-2]:
        row = dict.fromkeys(equations)
        if rows:
            row = {name: _value(terms, rows[-1], modulus) for name, terms in equations.items()}
        rows.append(row | {name: value for name, value, at in faults if at == len(rows)})

    nodes = {}
    for name, terms in equations.items():
        operands = terms if isinstance(terms, list) else []
        values = [row[name] for row in rows]
        injected = [row for faulted, _, row in faults if faulted == name]
        nodes[name] = {
            "name": name,
            "hidden": name.startswith("_") and name[1:].isdigit(),
            "operands": operands,
            "operators": [operator] * (len(operands) - 1),
            "depth": max((nodes[operand]["depth"] + 1 for operand in operands), default=0),
            "expected": values[-1],
            "values": values,
            "confidence": [None if row in (0, *injected) else 0.95 for row in range(len(rows))],
            "status": list(_statuses(values, injected)),
            "injected": injected,
        }
    data = {"modulus": modulus, "iterations": len(rows) - 1, "converged": True, **flags}
    data["nodes"] = list(nodes.values())
    if attention:
        index = {name: number for number, name in enumerate(nodes)}
        heads = [
            [node["operands"][head : head + 1] for node in nodes.values()] for head in range(3)
        ]
        attended = [[[index[names[0]] if names else 0] for names in head] for head in heads]
        weights = [[[100 if names else 0] for names in head] for head in heads]
        data["attended"] = [attended] * data["iterations"]
        data["attention"] = [weights] * data["iterations"]
    return data


def chain(length):
    """Each node uses the one before it, and two from further up."""
    equations = {"n0": 1, "n1": ["n0"], "n2": ["n1", "n0"]}
    for node in range(3, length):
        equations[f"n{node}"] = [f"n{node - 1}", f"n{max(0, node - 4)}", f"n{max(0, node - 9)}"]
    return equations


def layers(width, depth):
    """Each node uses two from the layer above it, chosen at random."""
    pick = random.Random(0).sample
    equations = {f"n{node}": node % MODULUS for node in range(width)}
    for node in range(width, width * depth):
        start = (node // width - 1) * width
        equations[f"n{node}"] = [f"n{above}" for above in pick(range(start, start + width), 2)]
    return equations


def _value(terms, before, modulus):
    if not isinstance(terms, list):
        return terms
    operands = [before[name] for name in terms]
    return None if None in operands else sum(operands) % modulus


def _statuses(values, injected):
    was_wrong = False
    for row, value in enumerate(values):
        if value == values[-1]:
            yield "repaired" if was_wrong else "right"
        else:
            was_wrong |= value is not None or row in injected
            yield "empty" if value is None else "wrong"
