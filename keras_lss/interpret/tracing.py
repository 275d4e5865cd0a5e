"""Every node's value and confidence at every iteration of one circuit."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from keras import ops

from keras_lss.circuits import Circuit, evaluate, parse
from keras_lss.circuits.circuit import ABSENT, Ints
from keras_lss.circuits.faults import parse_faults
from keras_lss.errors import InputError
from keras_lss.models.latent_solver import LatentSolver
from keras_lss.models.rollout import Rollout
from keras_lss.models.spec import default_cap

# Of each head's attention from each node, this many of the largest weights are kept.
ATTENDED = 3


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

    @property
    def iterations(self) -> int:
        return len(self.values) - 1

    @property
    def status(self) -> np.ndarray:
        """[rows, nodes]: empty, right, wrong, or repaired (right, after having been wrong).

        The exact values serve to label the finished trace, and play no part in making it.
        """
        empty, right = self.values == ABSENT, self.values == evaluate(self.circuit)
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
    if isinstance(circuit, str):
        circuit = parse(circuit, model.spec.modulus)
    circuit = model.spec.admit(circuit)
    planned = parse_faults(faults, circuit)
    last_fault = max((fault.iteration for fault in planned), default=0)
    cap = max_iterations or last_fault + default_cap(len(circuit))
    if cap < last_fault:
        raise InputError(f"the fault at iteration {last_fault} is past the cap of {cap}")

    if attention:
        model.spec.refuse_user_block()

    rollout = Rollout.of(model, [circuit])
    rows, attended, weights = [], [], []
    confidence, stopped = np.full(len(circuit), np.nan), False
    for iteration in range(cap + 1):
        if iteration and attention:
            full = rollout.attention()[0]
            attended.append(np.argsort(-full)[..., :ATTENDED].astype(np.int32))
            weights.append(np.take_along_axis(full, attended[-1], axis=-1))
        if iteration:
            stops = rollout.settle() if planned else rollout.advance()
            stopped = bool(stops[0]) and iteration > last_fault
            confidence = ops.convert_to_numpy(ops.softmax(rollout.logits))[0].max(axis=-1)

        overrides = np.full(len(circuit), ABSENT, np.int32)
        for fault in planned:
            if fault.iteration == iteration:
                overrides[fault.node] = fault.value
        rollout.overwrite(overrides[None])
        hit = overrides != ABSENT
        rows.append((rollout.values[0], np.where(hit, np.nan, confidence), hit))
        if stopped:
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
    )
