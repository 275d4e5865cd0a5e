"""Check a model of circuits on every case: `prove` for the lookup block, and `verify` for any.

docs/proof.md gives the statement and the argument.
Each comparison is written so that NaN fails it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_lss.errors import InputError
from keras_lss.following import chunks
from keras_lss.model import LatentSolver
from keras_lss.proof.bounds import FLOAT32_UNIT, Bounded, relative_error
from keras_lss.rollout import Rollout
from keras_lss.runtime import progress
from keras_lss.tasks.circuits.circuit import (
    ABSENT,
    MAX_OPERANDS,
    OPERATORS,
    Circuit,
    Ints,
    blank_batch,
    to_text,
)
from keras_lss.tasks.circuits.inputs import renamed_inputs
from keras_lss.tasks.circuits.names import random_names
from keras_lss.tasks.circuits.network import NAMES_AT_A_TIME, Lookup, Network
from keras_lss.tasks.circuits.task import CircuitTask

_TENSOR_FLOAT_UNIT = 2.0**-10  # A GPU may cut the factors of a product to ten bits.
_LARGEST = 2.0**124  # A sixteenth of the largest float32.
_CASES_AT_A_TIME = 512
_TRIED = 16  # Failures from which a counterexample is sought.
_MAX_VERIFIED = 127  # The largest modulus that `verify` takes.

# Which operands are the same node: (0, 1, 0) is `a op b op a`.
_PATTERNS = ((0,), (0, 1), (0, 1, 2), (0, 0), (0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1))


def prove(model: LatentSolver, max_nodes: int) -> dict[str, Any]:
    """The fields of a `Proof`. The lookup's are `None` if a wrong step ends the proof first."""
    network = Network.of(model)
    steps, names = check_steps(model, network), None
    reason, counterexample = steps.fault, _first_failure(model, steps.failures)
    if not counterexample:
        lookup = network.lookup(max_nodes)
        names = check_names(lookup)
        reason = names.fault or reason
        counterexample = _first_failure(model, _confusions(model.task, lookup, names.margins))
    return {
        "covers": f"circuit of up to {max_nodes:,} nodes",
        "max_nodes": max_nodes,
        "reason": reason,
        "counterexample": counterexample,
        "step_cases": steps.cases,
        "step_margin": float(steps.margin),
        "step_rounding": float(steps.rounding),
        "float32_step_margin": float(steps.float32_margin),
        "float32_difference": float(steps.float32_difference),
        "name_pairs": names.covered * max_nodes if names else None,
        "lookup_margin": float(names.margins.min()) if names else None,
        "lookup_rounding": float(names.rounding) if names else None,
    }


def _first_failure(model: LatentSolver, circuits: Iterable[Circuit]) -> str | None:
    for circuit in circuits:
        solution = model.solve(circuit)
        if solution.values != model.task.answers(circuit) or not solution.converged:
            return to_text(circuit)
    return None


# The lookup: each name must score higher against itself than against any other.
class NameCheck(NamedTuple):
    margins: np.ndarray  # [names]: at most a name's score against itself, less its best other.
    rounding: float  # The most by which rounding moves a margin.
    peak: float  # No score, query or partial sum is larger.

    @property
    def covered(self) -> int:
        return int(np.isfinite(self.margins).sum())

    @property
    def fault(self) -> str | None:
        name, least = int(self.margins.argmin()), self.margins.min()
        if not self.peak < _LARGEST:
            return f"the lookup's scores may reach {self.peak:.3g}, which can overflow float32"
        if least > self.rounding:
            return None
        if least > 0:
            return f"name {name} wins by {least:.3g}, which is within rounding, {self.rounding:.3g}"
        return f"the lookup confuses name {name} with another (a margin of {least:.3g})"


def check_names(lookup: Lookup) -> NameCheck:
    """A name that the bound leaves in doubt is scored. After one loses, the rest read inf."""
    # A score is a sum of ±W's entries, each of which goes through two products of matrices.
    peak = np.abs(lookup.kernel).sum()
    error = relative_error(2, _TENSOR_FLOAT_UNIT) + relative_error(512, FLOAT32_UNIT)
    rounding = 2 * error * peak + 1e-30  # For two scores, and for numbers flushed to zero.

    margins = margin_bounds(lookup)
    doubtful = np.argsort(margins)[: np.count_nonzero(margins <= rounding)]
    margins[doubtful] = np.inf
    for names, _, rival in lookup.scan(doubtful, rivals_only=True):
        codes = lookup.codes(names)
        margins[names] = np.vecdot(codes @ lookup.kernel, codes) - rival
        if not (margins[names] > rounding).all():
            break
    return NameCheck(margins, rounding, peak)


def margin_bounds(lookup: Lookup) -> np.ndarray:
    """A lower bound on each name's margin, from its query q and its code c.

    Against a name whose code differs in the bits D, the score is lower by 2 Σ qᵢcᵢ over D.
    D has at least as many bits as the code's least distance, so take that many of the
    smallest terms, and any others that are negative.
    """
    distance, bounds = np.bitwise_count(lookup.words[1:]).min(), []
    for codes in map(lookup.codes, chunks(np.arange(lookup.count), NAMES_AT_A_TIME)):
        terms = np.sort(codes @ lookup.kernel * codes, axis=1)
        bounds.append(terms[:, :distance].sum(1) + np.minimum(terms[:, distance:], 0).sum(1))
    return 2 * np.concatenate(bounds)


def _confusions(task: CircuitTask, lookup: Lookup, margins: np.ndarray) -> Iterator[Circuit]:
    """For names that lose: a circuit in which one node copies that name, whose value is unique."""
    losers = np.flatnonzero(margins <= 0)[:_TRIED]
    for loser, winner in zip(losers.tolist(), lookup.find(losers).tolist(), strict=True):
        if winner != loser:  # It may happen to win a tie.
            literals = np.arange(max(loser, winner, 2) + 1) == loser
            yield _one_reader(task, literals, max({0, 1, 2} - {loser, winner}), [loser], ABSENT)


def _one_reader(
    task: CircuitTask, literals: Any, node: int, operands: Any, operators: Any
) -> Circuit:
    """A circuit of leaves, but for `node`."""
    arrays = {key: array[0] for key, array in blank_batch(1, len(literals)).items()}
    arrays["literals"][:], arrays["literals"][node] = literals, ABSENT
    arrays["operands"][node, : len(operands)], arrays["operators"][node] = operands, operators
    names = tuple(f"x_{index}" for index in range(len(literals)))
    return Circuit(names, modulus=task.modulus, words=task.signature.words, **arrays)


# The step: one iteration of a node, on every combination of literal, operators and values found.
@dataclass
class StepCheck:
    """A margin is the right class's logit, less the highest other. Each figure is the worst."""

    cases: int = 0
    wrong: int = 0
    early: int = 0  # Of the wrong ones, those that give a value though an operand is empty.
    margin: float = np.inf
    rounding: float = 0.0  # The most by which a margin differs in another float64 evaluation.
    peak: float = 0.0
    float32_margin: float = np.inf  # Of the Keras layers.
    float32_difference: float = 0.0  # Between a logit of theirs and the float64 one.
    failures: list[Circuit] = field(default_factory=list)  # The first wrong cases.

    @property
    def fault(self) -> str | None:
        if self.wrong:
            early = f", {self.early:,} of them with an empty operand" if self.early else ""
            return f"one step is wrong in {self.wrong:,} of {self.cases:,} cases{early}"
        if not self.peak < _LARGEST:
            return f"a step's numbers may reach {self.peak:.3g}, which can overflow float32"
        if not self.margin > self.rounding:
            return f"a step's margin of {self.margin:.3g} is within rounding, {self.rounding:.3g}"
        if not self.margin > 4 * (difference := self.float32_difference):
            return f"float32 and float64 differ by {difference:.3g}, too near the margin"
        return None


def check_steps(model: LatentSolver, network: Network) -> StepCheck:
    task, check = model.task, StepCheck()
    in_layers = model.compiled_functions.get("cases", lambda cases: _layer_logits(model, cases))
    with progress.shown("proving the step", task.modulus + sum(map(prod, _choices(task)))):
        for symbols, right in all_cases(task):
            double = network.logits(symbols, Bounded)
            padded = np.resize(symbols, (_CASES_AT_A_TIME, symbols.shape[1]))
            single = np.asarray(in_layers(padded))[: len(symbols)]
            margins = _margins(double.value, right)
            wrong, early = ~(margins > 0), right == task.modulus

            check.cases += len(symbols)
            check.wrong += int(wrong.sum())
            check.early += int((wrong & early).sum())
            check.margin = np.minimum(check.margin, margins.min())
            check.rounding = np.maximum(check.rounding, 4 * double.error.max())
            check.peak = np.maximum(check.peak, double.peak)
            check.float32_margin = np.minimum(check.float32_margin, _margins(single, right).min())
            difference = np.abs(single - double.value).max()
            check.float32_difference = np.maximum(check.float32_difference, difference)
            kept = symbols[wrong & ~early][: _TRIED - len(check.failures)]
            check.failures += [_as_circuit(task, case) for case in kept]
            progress.advance(len(symbols))
    return check


def _layer_logits(model: LatentSolver, symbols: Any) -> Any:
    """The step that traces and the export run. Its slots attend to a node for each symbol."""
    literals, operators, values = symbols[:, 0], symbols[:, 1:3], symbols[:, 3:]
    attention = ops.transpose(values[:, : model.spec.task_table.max_operands])[None, ..., None]
    embedding = model.embedding.node_embedding(literals[None], operators[None])
    state = model.anchor.embed(ops.arange(model.empty + 1, dtype="int32")[None])
    return model.head(model.block(state, embedding, attention))[0]


def all_cases(task: CircuitTask) -> Iterator[tuple[Ints, Ints]]:
    """Rows for `Network.logits`, and the right value of each: empty, if an operand is."""
    empty, codes = task.modulus, np.unique(task.codes)
    for literals in chunks(np.arange(empty, dtype=np.int32), _CASES_AT_A_TIME):
        yield np.pad(literals[:, None], [(0, 0), (0, 5)], constant_values=ABSENT), literals

    for slots, choices in enumerate(_choices(task), 1):
        for start in range(0, prod(choices), _CASES_AT_A_TIME):
            numbers = np.arange(start, min(start + _CASES_AT_A_TIME, prod(choices)))
            digits = np.stack(np.unravel_index(numbers, choices), axis=1)
            operators, values = codes[digits[:, : slots - 1]], digits[:, slots - 1 :]
            symbols = np.full((len(numbers), 2 * MAX_OPERANDS), ABSENT, np.int32)
            symbols[:, 1:slots], symbols[:, MAX_OPERANDS : MAX_OPERANDS + slots] = operators, values
            right = values[:, 0] % empty
            for slot in range(1, slots):
                right = task.apply(right, operators[:, slot - 1], values[:, slot] % empty)
            yield symbols, np.where((values == empty).any(axis=1), empty, right).astype(np.int32)


def _choices(task: CircuitTask) -> list[tuple[int, ...]]:
    """For one operand, two and so on: how many ways there are to pick each operator and value."""
    operators, symbols = len(set(task.codes)), task.modulus + 1
    return [(operators,) * n + (symbols,) * (n + 1) for n in range(task.signature.max_operands)]


def _margins(logits: np.ndarray, right: Ints) -> np.ndarray:
    chosen = np.arange(logits.shape[1]) == right[:, None]
    return logits[chosen] - np.where(chosen, -np.inf, logits).max(axis=1)


def _as_circuit(task: CircuitTask, case: Ints) -> Circuit:
    """A leaf for each operand, and then the node. A leaf's own case gets a node that copies it."""
    values = [value for value in (case[0], *case[MAX_OPERANDS:]) if value != ABSENT]
    return _one_reader(task, [*values, 0], len(values), range(len(values)), case[1:MAX_OPERANDS])


# `verify`: one step of any latent model on every case, in real circuits under random names.
class _Equation(NamedTuple):
    group: str
    pattern: tuple[int, ...]
    values: tuple[int, ...]  # Of each distinct operand, or a leaf's literal.
    operators: tuple[int, ...]


def _equations(task: CircuitTask) -> Iterator[_Equation]:
    codes = sorted(set(task.codes))
    for pattern in _patterns(task):
        distinct = len(set(pattern))
        for values in product(range(task.modulus + 1), repeat=distinct):
            group = "distinct" if distinct == len(pattern) else "repeated"
            group = "empty" if task.modulus in values else group
            for operators in product(codes, repeat=len(pattern) - 1):
                yield _Equation(group, pattern, values, operators)
    for literal in range(task.modulus):
        yield _Equation("leaf", (), (literal,), ())


def _patterns(task: CircuitTask) -> list[tuple[int, ...]]:
    return [pattern for pattern in _PATTERNS if len(pattern) <= task.signature.max_operands]


def _count_cases(task: CircuitTask) -> int:
    symbols, operators = task.modulus + 1, len(set(task.codes))
    return sum(symbols ** len(set(p)) * operators ** (len(p) - 1) for p in _patterns(task))


def verify(model: LatentSolver, seed: int = 0) -> dict[str, Any]:
    """Count the cases and errors of each group, and list the wrong cases."""
    if model.task.modulus > _MAX_VERIFIED:
        raise InputError(f"verify takes a modulus up to {_MAX_VERIFIED}, not {model.task.modulus}")
    rng = np.random.default_rng(seed)
    groups = {
        group: {"cases": 0, "errors": 0} for group in ("distinct", "repeated", "empty", "leaf")
    }
    wrong = []
    # Each circuit has one source node for every slot and symbol, and then the cases.
    sources = model.spec.task_table.max_operands * (model.task.modulus + 1)
    model.spec.check_size(sources + 1)
    size = min(max(256, 2 * sources), model.spec.architecture.name_capacity)
    cases = _equations(model.task)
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
    model: LatentSolver, cases: list[_Equation], sources: int, size: int, rng: np.random.Generator
) -> Iterator[tuple[_Equation, int, int, int]]:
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


def _describe(case: _Equation, task: CircuitTask, **symbols: int) -> dict[str, Any]:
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
