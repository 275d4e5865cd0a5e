"""Does the model repair a fault? Each faulted run branches off a clean run of its circuit."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_lss.circuits import Circuit
from keras_lss.circuits.circuit import ABSENT, Ints
from keras_lss.circuits.spec import default_cap
from keras_lss.core.latent_solver import LatentSolver
from keras_lss.core.rollout import Rollout
from keras_lss.runtime import progress

_WRONG_SHARES = {"one_node": 0.0, "10_percent": 0.1, "50_percent": 0.5}


class Outcome(NamedTuple):
    solved: np.ndarray  # [circuits]: it stopped by itself with every node right
    iterations: np.ndarray  # [circuits]: from the first iteration of all


def fault_recovery(
    model: LatentSolver,
    circuits: Iterable[Circuit],
    *,
    seed: int = 0,
    max_iterations: int | None = None,
) -> dict[str, Outcome]:
    """The outcome of each circuit's `clean` run, and of one run for each kind of fault.

    - `one_node`, `10_percent`, `50_percent`: that many of the nodes take a wrong value,
      filled nodes before empty ones, after a random iteration of the clean run.
    - `edited_leaf`: a leaf's literal changes at that moment, and the right answers with it.
      Training never does this.
    - `random_start`: every node starts from a random symbol.

    `max_iterations` caps the clean run, and a faulted one from its fault on.
    """
    rng = np.random.default_rng(seed)
    batches = [
        _paired_runs(model, batch, max_iterations or default_cap(len(batch[0])), rng)
        for batch in model.equal_batches(circuits)
    ]
    return {
        kind: Outcome(*map(np.concatenate, zip(*(batch[kind] for batch in batches), strict=True)))
        for kind in (batches[0] if batches else ())
    }


def _paired_runs(
    model: LatentSolver, circuits: list[Circuit], cap: int, rng: np.random.Generator
) -> dict[str, Outcome]:
    answers = np.stack([model.task.evaluate(circuit) for circuit in circuits])
    history: list[Rollout] = []
    clean = _finish(Rollout.of(model, circuits), answers, 0, cap, history)
    outcomes = {"clean": clean}
    # While every circuit of the batch is still running, and after its leaves have filled.
    moment = min(int(rng.integers(1, max(clean.iterations.min(), 2))), len(history) - 1)

    for kind, share in _WRONG_SHARES.items():
        rollout = history[moment].fork()
        rollout.overwrite(_wrong_values(rollout, answers, share, rng))
        outcomes[kind] = _finish(rollout, answers, moment, cap)

    rollout = history[0].fork()
    rollout.overwrite(rng.integers(model.empty + 1, size=answers.shape, dtype=np.int32))
    outcomes["random_start"] = _finish(rollout, answers, 0, cap)

    rollout, edited = history[moment].fork(), [_edit_a_leaf(c, rng) for c in circuits]
    rollout.inputs["literals"] = np.stack([circuit.literals for circuit in edited])
    new_answers = np.stack([model.task.evaluate(circuit) for circuit in edited])
    outcomes["edited_leaf"] = _finish(rollout, new_answers, moment, cap)
    progress.advance(len(circuits))
    return outcomes


def _finish(
    rollout: Rollout, answers: Ints, done: int, cap: int, history: list[Rollout] | None = None
) -> Outcome:
    """The clean run is the one with a `history`, which gets the rollout before each iteration."""
    running = np.ones(len(answers), bool)
    solved, iterations = np.zeros_like(running), np.full(len(answers), done)
    before = rollout.fork()
    for step in rollout.steps(cap, until_still=history is None):
        if history is not None:
            history.append(before)
            before = rollout.fork()
        iterations += running
        stopping = step.stopped & running
        solved |= stopping & (rollout.values == answers).all(axis=1)
        running &= ~stopping
        if not running.any():
            break
    return Outcome(solved, iterations)


def _wrong_values(rollout: Rollout, answers: Ints, share: float, rng: np.random.Generator) -> Ints:
    modulus, shape = rollout.model.empty, answers.shape
    rank = np.argsort(np.argsort(rng.random(shape) + (rollout.values == modulus)))
    wrong = (answers + rng.integers(1, modulus, shape)) % modulus
    return np.where(rank < max(1, round(share * shape[1])), wrong, ABSENT)


def _edit_a_leaf(circuit: Circuit, rng: np.random.Generator) -> Circuit:
    literals = circuit.literals.copy()
    leaf = rng.choice(np.flatnonzero(literals != ABSENT))
    literals[leaf] = (literals[leaf] + rng.integers(1, circuit.modulus)) % circuit.modulus
    return replace(circuit, literals=literals)
