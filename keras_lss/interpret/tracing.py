"""Every node's value and confidence at every iteration of one circuit."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from keras_lss.circuits import Circuit, depths, evaluate
from keras_lss.circuits.circuit import ABSENT, Ints
from keras_lss.circuits.faults import parse_faults
from keras_lss.core.latent_solver import LatentSolver
from keras_lss.core.rollout import Rollout
from keras_lss.core.solution import default_cap
from keras_lss.errors import InputError
from keras_lss.interpret.probes import attention_names, by_node
from keras_lss.runtime import progress
from keras_lss.runtime.machine import refuse_over_memory

# Of each head's attention from each node, this many of the largest weights are kept.
ATTENDED = 3

_BYTES_A_CELL = 200  # For a node at an iteration, once it is a table or JSON.


@dataclass(frozen=True, eq=False)
class Trace:
    """Row t of an array is the state after iteration t; row 0 is the start."""

    circuit: Circuit
    values: Ints  # [rows, nodes]; −1 is empty
    confidence: np.ndarray  # [rows, nodes]: the value's probability; NaN if not the model's
    injected: np.ndarray  # [rows, nodes]
    converged: bool
    attended: Ints | None  # [iterations, heads, nodes, 3]: node indices, most weight first
    attention: np.ndarray | None  # [iterations, heads, nodes, 3]: their weights
    expected: Ints | None = None  # [nodes]: the right values; by default, those of arithmetic
    has_sink: bool = True

    @property
    def answers(self) -> Ints:
        return evaluate(self.circuit) if self.expected is None else self.expected

    @property
    def iterations(self) -> int:
        return len(self.values) - 1

    @property
    def status(self) -> np.ndarray:
        """[rows, nodes]: empty, right, wrong, or repaired (right, after having been wrong).

        The exact values serve to label the finished trace, and play no part in making it.
        """
        empty, right = self.values == ABSENT, self.values == self.answers
        was_wrong = np.logical_or.accumulate(~right & (~empty | self.injected))
        return np.select([empty, ~right, was_wrong], ["empty", "wrong", "repaired"], "right")


def trace(
    model: LatentSolver,
    circuit: str | Circuit,
    faults: Iterable[str] = (),
    *,
    max_iterations: int | None = None,
    attention: bool = False,
) -> Trace:
    """Solve `circuit` and record it. Each fault reads `NODE=VALUE@ITERATION`.

    It runs until the model stops after the last fault. `attention` takes memory that grows
    with the square of the nodes.
    """
    model.spec.refuse_baseline("trace")
    circuit = model.spec.as_read(model.spec.circuit_from(circuit))
    planned = parse_faults(faults, circuit)
    last_fault = max((fault.iteration for fault in planned), default=0)
    cap = max_iterations or last_fault + default_cap(len(circuit))
    if cap < last_fault:
        raise InputError(f"the fault at iteration {last_fault} is past the cap of {cap}")

    length = min(cap, last_fault + int(depths(circuit).max()) + 2)  # If all goes well.
    work = f"a trace of {len(circuit):,} nodes over {length:,} iterations"
    refuse_over_memory(_BYTES_A_CELL * length * len(circuit), work, "set max_iterations")

    rollout = Rollout.of(model, [circuit])

    def row(iteration: int, confidence: np.ndarray) -> tuple[np.ndarray, ...]:
        """Inject this iteration's faults."""
        overrides = np.full(len(circuit), ABSENT, np.int32)
        for fault in planned:
            if fault.iteration == iteration:
                overrides[fault.node] = fault.value
        rollout.overwrite(overrides[None])
        hit = overrides != ABSENT
        return rollout.values[0], np.where(hit, np.nan, confidence), hit

    rows, attended, weights, stopped = [row(0, np.full(len(circuit), np.nan))], [], [], False
    record = ["logits", *(attention_names(model) if attention else [])]
    with progress.shown("tracing", length):
        for step in rollout.steps(cap, record, until_still=bool(planned)):
            logits = step.activations.pop("logits")[0]
            if attention:
                full = np.concatenate(by_node(rollout, step), axis=1)[0]
                attended.append(np.argsort(-full)[..., :ATTENDED].astype(np.int32))
                weights.append(np.take_along_axis(full, attended[-1], axis=-1))
            rows.append(
                row(step.number, 1 / np.exp(logits - logits.max(-1, keepdims=True)).sum(-1))
            )
            progress.advance(1)
            if stopped := bool(step.stopped[0]) and step.number > last_fault:
                break

    values, confidences, injected = map(np.stack, zip(*rows, strict=True))
    return Trace(
        circuit,
        values=np.where(values == model.empty, ABSENT, values),
        confidence=confidences,
        injected=injected,
        converged=stopped and model.empty not in values[-1],
        attended=np.stack(attended) if attention else None,
        attention=np.stack(weights) if attention else None,
        expected=model.task.evaluate(circuit),
        has_sink=model.recurrence.has_sink,
    )
