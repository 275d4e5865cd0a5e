"""Other tasks: random tables, the size that a modulus needs, and long products in S5.

python benchmarks/tasks.py [tables] [sizing] [s5]

Runs are kept in runs/, and resumed.
"""

import sys
from itertools import permutations
from typing import Any

import numpy as np
from measuring import run_chosen, start_as_a_command, timed

import keras_lss
from keras_lss.circuits import Circuit

PRODUCTS = 100_000


def train_and_prove(name: str, changes: dict[str, Any]) -> None:
    start_as_a_command()
    run = keras_lss.train("tables", f"runs/{name}", overrides=changes | {"validation.sizes": []})
    proof = keras_lss.prove(run.model)
    print(
        f"{name}: {run.metrics['parameters']:,} weights, {run.metrics['steps']:,} steps in "
        f"{run.metrics['training_seconds']:.0f} s; {proof.step_cases:,} cases, least margin "
        f"{proof.step_margin:.2f}: {'proved' if proof.proved else proof.reason}"
    )


def tables() -> None:
    """Two random operators, with the recipe `tables` as it ships."""
    for symbols in (3, 8, 16):
        first, second = np.random.default_rng(symbols).integers(symbols, size=(2, symbols, symbols))
        task = {"task.operators": ["F", "G"], "task.tables": {"F": first, "G": second}}
        train_and_prove(f"random-{symbols}", task | {"task.modulus": symbols})


def sizing() -> None:
    """+, − and × on two operands. A modulus that `tables` does not learn gets a larger model."""
    for modulus in (7, 23, 47):
        train_and_prove(f"mod-{modulus}", {"task.modulus": modulus})
    larger = {"model.hidden_dim": 96, "model.value_dim": 48, "stages.all.steps": 1_000}
    train_and_prove("mod-47-larger", larger | {"task.modulus": 47})


def s5() -> None:
    """Each node multiplies the one before it by one of 120 leaves, a leaf for each permutation."""
    start_as_a_command()
    model, group, rng = keras_lss.load("s5"), list(permutations(range(5))), np.random.default_rng(0)
    nodes, circuits, expected = 120 + PRODUCTS, [], []
    for factors in rng.integers(120, size=(8, PRODUCTS)):
        literals, operands, operators = (np.full((nodes, *s), -1) for s in ((), (3,), (2,)))
        literals[:120], operators[120:, 0] = range(120), 0
        operands[120:, 0], operands[120:, 1] = [0, *range(120, nodes - 1)], factors
        names = tuple(f"x_{node}" for node in range(nodes))
        circuits.append(Circuit(names, literals, operands, operators, 120, ("THEN",)))
        products = [group[0]]  # From the permutations themselves, not from the model's table.
        for factor in factors:
            products.append(tuple(group[factor][place] for place in products[-1]))
        expected.append([*group, *products[1:]])
    solutions, seconds = timed(lambda: list(model.solve_many(circuits)))
    right = sum(
        solution.converged and [group[value] for value in solution.values.values()] == products
        for solution, products in zip(solutions, expected, strict=True)
    )
    print(f"chains of {PRODUCTS:,} products: {right} of {len(circuits)}, in {seconds:.0f} s in all")


if __name__ == "__main__":
    run_chosen({measure.__name__: measure for measure in (tables, sizing, s5)}, sys.argv[1:])
