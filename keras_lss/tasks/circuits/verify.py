"""Run one step of the network on every case that one step can meet.

A report: nothing in training imports this.
"""

from collections.abc import Iterator
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from keras_lss.errors import InputError
from keras_lss.model import LatentSolver
from keras_lss.rollout import Rollout
from keras_lss.runtime import progress
from keras_lss.tasks.circuits.circuit import OPERATORS, blank_batch
from keras_lss.tasks.circuits.inputs import renamed_inputs
from keras_lss.tasks.circuits.names import random_names
from keras_lss.tasks.circuits.task import CircuitTask

MAX_MODULUS = 127
GROUPS = ("distinct", "repeated", "empty", "leaf")

# Which operands are the same node: (0, 1, 0) is `a op b op a`.
_PATTERNS = ((0,), (0, 1), (0, 1, 2), (0, 0), (0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1))


class Case(NamedTuple):
    group: str
    pattern: tuple[int, ...]
    values: tuple[int, ...]  # Of each distinct operand, or a leaf's literal.
    operators: tuple[int, ...]


def _patterns(task: CircuitTask) -> list[tuple[int, ...]]:
    return [pattern for pattern in _PATTERNS if len(pattern) <= task.signature.max_operands]


def _count_cases(task: CircuitTask) -> int:
    symbols, operators = task.modulus + 1, len(set(task.codes))
    return sum(symbols ** len(set(p)) * operators ** (len(p) - 1) for p in _patterns(task))


def all_cases(task: CircuitTask) -> Iterator[Case]:
    codes = sorted(set(task.codes))
    for pattern in _patterns(task):
        distinct = len(set(pattern))
        for values in product(range(task.modulus + 1), repeat=distinct):
            group = "distinct" if distinct == len(pattern) else "repeated"
            for operators in product(codes, repeat=len(pattern) - 1):
                yield Case("empty" if task.modulus in values else group, pattern, values, operators)
    for literal in range(task.modulus):
        yield Case("leaf", (), (literal,), ())


def verify(model: LatentSolver, seed: int = 0) -> dict[str, Any]:
    """Count the cases and errors of each group, and list the wrong cases."""
    if model.task.modulus > MAX_MODULUS:
        raise InputError(f"verify takes a modulus up to {MAX_MODULUS}, not {model.task.modulus}")
    rng = np.random.default_rng(seed)
    groups = {group: {"cases": 0, "errors": 0} for group in GROUPS}
    wrong = []
    # Each circuit has one source node for every slot and symbol, and then the cases.
    sources = model.spec.task_table.max_operands * (model.task.modulus + 1)
    model.spec.check_size(sources + 1)
    size = min(max(256, 2 * sources), model.spec.architecture.name_capacity)
    cases = all_cases(model.task)
    with progress.shown("verifying", _count_cases(model.task)):
        while chunk := list(islice(cases, size - sources)):
            for case, own, expected, found in _one_step(model, chunk, sources, size, rng):
                groups[case.group]["cases"] += 1
                if found != expected:
                    groups[case.group]["errors"] += 1
                    wrong.append(
                        _describe(case, model.task, own=own, expected=expected, found=found)
                    )
            progress.advance(len(chunk))
    total = sum(group["cases"] for group in groups.values())
    return {"cases": total, "errors": len(wrong), "groups": groups, "wrong": wrong}


def _one_step(
    model: LatentSolver, cases: list[Case], sources: int, size: int, rng: np.random.Generator
) -> Iterator[tuple[Case, int, int, int]]:
    modulus, symbols = model.task.modulus, model.task.modulus + 1
    batch = blank_batch(1, size)
    values = rng.integers(symbols, size=(1, size), dtype=np.int32)
    values[0, :sources] = np.arange(sources) % symbols
    batch["literals"][0, :sources] = values[0, :sources] % modulus
    for node, case in enumerate(cases, sources):
        if case.group == "leaf":
            batch["literals"][0, node] = case.values[0]
        operands = [which * symbols + case.values[which] for which in case.pattern]
        batch["operands"][0, node, : len(operands)] = operands
        batch["operators"][0, node, : len(case.operators)] = case.operators

    names = random_names(rng, 1, size, model.spec.architecture.name_capacity)
    rollout = Rollout(model, renamed_inputs(batch, names))
    rollout.overwrite(values)
    rollout.step()
    columns = (values, model.task.correct_step(batch, values), rollout.values)
    return zip(cases, *(column[0, sources:].tolist() for column in columns), strict=False)


def _describe(case: Case, task: CircuitTask, **symbols: int) -> dict[str, Any]:
    """For example `a ADD b MUL a, a = 3, b = empty`."""
    empty = task.modulus
    words = ["abc"[case.pattern[0]]] if case.pattern else ["leaf a"]
    for code, which in zip(case.operators, case.pattern[1:], strict=True):
        words += [(task.signature.words or OPERATORS)[code], "abc"[which]]
    given = [
        f"{n} = {'empty' if v == empty else v}" for n, v in zip("abc", case.values, strict=False)
    ]
    shown = {key: None if value == empty else value for key, value in symbols.items()}
    return {"case": ", ".join([" ".join(words), *given]), **shown}
