"""Check a model of circuits on every case: `prove` for the lookup block, and `verify` for any.

docs/proof.md gives the statement and the argument.
Each comparison is written so that NaN fails it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from math import prod
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_lss.errors import InputError
from keras_lss.following import chunks
from keras_lss.model import LatentSolver
from keras_lss.proof.bounds import FLOAT32_UNIT, Bounded, relative_error
from keras_lss.recipe.table import Keys
from keras_lss.rollout import Rollout
from keras_lss.runtime import progress
from keras_lss.runtime.backend import Tensor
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


def prove(model: LatentSolver, max_nodes: int) -> Keys:
    """The fields of a `Proof`. The lookup's are left out if a wrong step ends the proof first."""
    network = Network.of(model)
    fields = {"covers": f"circuit of up to {max_nodes:,} nodes", "max_nodes": max_nodes}
    if (steps := check_steps(model, network))["counterexample"]:
        return fields | steps
    names = check_names(model, network.lookup(max_nodes))
    return fields | steps | names | {"reason": names["reason"] or steps["reason"]}


def _first_failure(model: LatentSolver, circuits: Iterable[Circuit]) -> str | None:
    for circuit in circuits:
        solution = model.solve(circuit)
        if solution.values != model.task.answers(circuit) or not solution.converged:
            return to_text(circuit)
    return None


def check_names(model: LatentSolver, lookup: Lookup) -> Keys:
    """Each name must score higher against itself than against any other, by a margin.

    A name that the bound leaves in doubt is scored. After one loses, the rest read inf.
    """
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

    name, least, reason = margins.argmin(), margins.min(), None
    if not peak < _LARGEST:
        reason = f"the lookup's scores may reach {peak:.3g}, which can overflow float32"
    elif not least > 0:
        reason = f"the lookup confuses name {name} with another (a margin of {least:.3g})"
    elif not least > rounding:
        reason = f"name {name} wins by {least:.3g}, which is within rounding, {rounding:.3g}"
    return {
        "reason": reason,
        "counterexample": _first_failure(model, _confusions(model.task, lookup, margins)),
        "name_pairs": int(np.isfinite(margins).sum()) * lookup.count,
        "lookup_margin": float(least),
        "lookup_rounding": float(rounding),
    }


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
            literals = [int(name == loser) for name in range(max(loser, winner, 2) + 1)]
            yield _one_reader(task, literals, max({0, 1, 2} - {loser, winner}), [loser], ABSENT)


def _one_reader(
    task: CircuitTask,
    literals: list[int],
    node: int,
    operands: Sequence[int],
    operators: Ints | int,
) -> Circuit:
    """A circuit of leaves, but for `node`."""
    arrays = {key: array[0] for key, array in blank_batch(1, len(literals)).items()}
    arrays["literals"][:], arrays["literals"][node] = literals, ABSENT
    arrays["operands"][node, : len(operands)], arrays["operators"][node] = operands, operators
    names = tuple(f"x_{index}" for index in range(len(literals)))
    return Circuit(names, modulus=task.modulus, words=task.signature.words, **arrays)


def check_steps(model: LatentSolver, network: Network) -> Keys:
    """One iteration of a node must be right for every literal, operators and values found.

    A margin is the right class's logit, less the highest other. Each figure is the worst.
    """
    task = model.task
    in_layers = model.compiled_functions.get("cases", lambda given: _layer_logits(model, given))
    lows, highs, cases, wrong, early = [], [], 0, 0, 0
    failures: list[Circuit] = []
    with progress.shown("proving the step", task.modulus + sum(map(prod, _choices(task)))):
        for symbols, right in all_cases(task):
            double = Bounded.logits(network, symbols)
            padded = np.resize(symbols, (_CASES_AT_A_TIME, symbols.shape[1]))
            single = np.asarray(in_layers(padded))[: len(symbols)]
            margins = _margins(double.value, right)
            lows.append([margins.min(), _margins(single, right).min()])
            highs.append([4 * double.error.max(), double.peak, np.abs(single - double.value).max()])
            fails, waits = ~(margins > 0), right == task.modulus
            cases += len(symbols)
            wrong, early = wrong + fails.sum(), early + (fails & waits).sum()
            kept = symbols[fails & ~waits][: _TRIED - len(failures)]
            failures += [_as_circuit(task, case) for case in kept]
            progress.advance(len(symbols))

    margin, float32_margin = np.min(lows, axis=0).tolist()
    (rounding, peak, difference), reason = np.max(highs, axis=0).tolist(), None
    if wrong:
        reason = f"one step is wrong in {wrong:,} of {cases:,} cases"
        reason += f", {early:,} of them with an empty operand" if early else ""
    elif not peak < _LARGEST:
        reason = f"a step's numbers may reach {peak:.3g}, which can overflow float32"
    elif not margin > rounding:
        reason = f"a step's margin of {margin:.3g} is within rounding, {rounding:.3g}"
    elif not margin > 4 * difference:
        reason = f"float32 and float64 differ by {difference:.3g}, too near the margin"
    return {
        "reason": reason,
        "counterexample": _first_failure(model, failures),
        "step_cases": cases,
        "step_margin": margin,
        "step_rounding": rounding,  # The most by which a margin differs in another evaluation.
        "float32_step_margin": float32_margin,
        "float32_difference": difference,
    }


def _layer_logits(model: LatentSolver, symbols: Tensor) -> Tensor:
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


def _equations(task: CircuitTask, patterns: Iterable[tuple[int, ...]]) -> Iterator[_Equation]:
    codes = sorted(set(task.codes))
    for pattern in patterns:
        distinct = len(set(pattern))
        for values in product(range(task.modulus + 1), repeat=distinct):
            group = "distinct" if distinct == len(pattern) else "repeated"
            group = "empty" if task.modulus in values else group
            for operators in product(codes, repeat=len(pattern) - 1):
                yield _Equation(group, pattern, values, operators)
    for literal in range(task.modulus):
        yield _Equation("leaf", (), (literal,), ())


def verify(model: LatentSolver, seed: int = 0) -> Keys:
    """Count the cases and errors of each group, and list the wrong cases."""
    task, rng, wrong = model.task, np.random.default_rng(seed), []
    if task.modulus > _MAX_VERIFIED:
        raise InputError(f"verify takes a modulus up to {_MAX_VERIFIED}, not {task.modulus}")
    groups = {name: {"cases": 0, "errors": 0} for name in ("distinct", "repeated", "empty", "leaf")}
    symbols, operators, slots = task.modulus + 1, len(set(task.codes)), task.signature.max_operands
    patterns = [pattern for pattern in _PATTERNS if len(pattern) <= slots]
    total = task.modulus + sum(symbols ** len(set(p)) * operators ** (len(p) - 1) for p in patterns)
    # Each circuit has one source node for every slot and symbol, and then the cases.
    cases, sources = _equations(task, patterns), model.spec.task_table.max_operands * symbols
    model.spec.check_size(sources + 1)
    size = min(max(256, 2 * sources), model.spec.architecture.name_capacity)
    with progress.shown("verifying", total):
        while chunk := list(islice(cases, size - sources)):
            for case, own, right, found in _one_step(model, chunk, sources, size, rng):
                groups[case.group]["cases"] += 1
                if found != right:
                    groups[case.group]["errors"] += 1
                    wrong.append(_describe(case, task, own=own, expected=right, found=found))
            progress.advance(len(chunk))
    checked = sum(group["cases"] for group in groups.values())
    return {"cases": checked, "errors": len(wrong), "groups": groups, "wrong": wrong}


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


def _describe(case: _Equation, task: CircuitTask, **symbols: int) -> Keys:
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
