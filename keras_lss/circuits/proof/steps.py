"""One iteration of a node, on every combination of literal, operators and operand values."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod

import numpy as np

from keras_lss.circuits.circuit import ABSENT, MAX_OPERANDS, Circuit, Ints, blank_batch
from keras_lss.circuits.incremental import node_logits
from keras_lss.circuits.proof.rounding import BoundedOperations
from keras_lss.circuits.task import Task
from keras_lss.core.latent_solver import LatentSolver
from keras_lss.runtime import progress

_CASES_AT_A_TIME = 512
_KEPT = 16


@dataclass
class StepCheck:
    """A margin is the right class's logit, less the highest other. Each figure is the worst."""

    cases: int = 0
    wrong: int = 0  # In float32, as the model solves.
    margin: float = np.inf  # In float64,
    rounding: float = 0.0  # and a bound on how far that is from the real-valued margin.
    float32_margin: float = np.inf
    float32_difference: float = 0.0  # Between a float32 logit and the float64 one.
    failures: list[Circuit] = field(default_factory=list)  # The first wrong cases.


def check_steps(model: LatentSolver) -> StepCheck:
    task, check, bounded = model.task, StepCheck(), BoundedOperations()
    in_float32 = model.compiled_functions.get("node_logits", lambda x: node_logits(model, x))
    total = task.modulus + sum(prod(_choices(task, slots)) for slots in _slot_counts(task))
    with progress.shown("proving the step", total):
        for symbols, right in all_cases(task):
            padded = np.resize(symbols, (_CASES_AT_A_TIME, symbols.shape[1]))
            single = np.asarray(in_float32(padded))[: len(symbols)]
            double = node_logits(model, symbols, op=bounded)
            margins = _margins(single, right)
            wrong = np.flatnonzero(~(margins > 0))

            check.cases += len(symbols)
            check.wrong += len(wrong)
            check.margin = np.minimum(check.margin, _margins(double.value, right).min())
            check.rounding = np.maximum(check.rounding, 2 * double.error.max())
            check.float32_margin = np.minimum(check.float32_margin, margins.min())
            difference = np.abs(single - double.value).max()
            check.float32_difference = np.maximum(check.float32_difference, difference)
            kept = wrong[: _KEPT - len(check.failures)]
            check.failures += [_as_circuit(case, task) for case in symbols[kept]]
            progress.advance(len(symbols))
    return check


def all_cases(task: Task) -> Iterator[tuple[Ints, Ints]]:
    """Rows for `node_logits`, and the right value of each. Leaves come first."""
    for start in range(0, task.modulus, _CASES_AT_A_TIME):
        literals = np.arange(start, min(start + _CASES_AT_A_TIME, task.modulus), dtype=np.int32)
        yield np.pad(literals[:, None], [(0, 0), (0, 5)], constant_values=ABSENT), literals

    codes = np.unique(task.codes)
    for slots in _slot_counts(task):
        choices = _choices(task, slots)
        for start in range(0, prod(choices), _CASES_AT_A_TIME):
            numbers = np.arange(start, min(start + _CASES_AT_A_TIME, prod(choices)))
            digits = np.stack(np.unravel_index(numbers, choices), axis=1)
            operators, values = codes[digits[:, : slots - 1]], digits[:, slots - 1 :]
            symbols = np.full((len(numbers), 2 * MAX_OPERANDS), ABSENT, np.int32)
            symbols[:, 1:slots], symbols[:, MAX_OPERANDS : MAX_OPERANDS + slots] = operators, values
            right = values[:, 0]
            for slot in range(1, slots):
                right = task.apply(right, operators[:, slot - 1], values[:, slot])
            yield symbols, right.astype(np.int32)


def _slot_counts(task: Task) -> range:
    return range(1, task.signature.max_operands + 1)


def _choices(task: Task, slots: int) -> tuple[int, ...]:
    return (len(set(task.codes)),) * (slots - 1) + (task.modulus,) * slots


def _margins(logits: np.ndarray, right: Ints) -> np.ndarray:
    chosen = np.arange(logits.shape[1]) == right[:, None]
    return logits[chosen] - np.where(chosen, -np.inf, logits).max(axis=1)


def _as_circuit(case: Ints, task: Task) -> Circuit:
    """A leaf for each operand, and then the node."""
    values = [value for value in case[MAX_OPERANDS:] if value != ABSENT]
    arrays = {key: array[0] for key, array in blank_batch(1, len(values) + 1).items()}
    arrays["literals"][:] = [*values, case[0]]
    arrays["operands"][-1, : len(values)] = range(len(values))
    arrays["operators"][-1] = case[1:MAX_OPERANDS]
    names = (*(f"x_{slot}" for slot in range(len(values))), "x_result")
    return Circuit(names, modulus=task.modulus, words=task.signature.words, **arrays)
