"""Every node's value and confidence at every iteration of one circuit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from keras_lss.core.latent_solver import LatentSolver
from keras_lss.core.rollout import Rollout, Step
from keras_lss.errors import InputError
from keras_lss.runtime import progress
from keras_lss.runtime.machine import refuse_over_memory
from keras_lss.tasks.circuits.analyses.probes import attention_names, by_node
from keras_lss.tasks.circuits.circuit import ABSENT, Circuit, Ints
from keras_lss.tasks.circuits.exact import depths, evaluate
from keras_lss.tasks.circuits.faults import Fault, parse_faults
from keras_lss.tasks.circuits.task import default_cap

# Of each head's attention from each node, this many of the largest weights are kept.
ATTENDED = 3

_BYTES_A_CELL = 200  # For a node at an iteration, once it is a table or JSON.


class Effect(NamedTuple):
    """What came of one fault. Its `outcome` for the node that it hit is one of these:

    unchanged     the node held that value anyway
    right         the value put in is the right one
    repaired      the model put the node right, at iteration `until`
    overwritten   another fault came first, after iteration `until`
    lasting       the node was never right again
    """

    fault: Fault
    outcome: str
    until: int | None
    wrong: list[int]  # The other nodes that it made wrong,
    emptied: list[int]  # and those that it only left empty, where they would have held a value.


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
    effects: Sequence[Effect] = ()

    @property
    def answers(self) -> Ints:
        return evaluate(self.circuit) if self.expected is None else self.expected

    @property
    def iterations(self) -> int:
        return len(self.values) - 1

    @property
    def status(self) -> np.ndarray:
        """[rows, nodes]: empty, right, wrong, or repaired (wrong until the model put it right).

        The exact values serve to label the finished trace, and play no part in making it.
        """
        empty, right = self.values == ABSENT, self.values == self.answers
        was_wrong = ~right & (~empty | self.injected)
        for row in range(1, len(was_wrong)):  # A right value that is injected is no repair.
            was_wrong[row] |= was_wrong[row - 1] & ~self.injected[row]
        return np.select([empty, ~right, was_wrong], ["empty", "wrong", "repaired"], "right")


def trace(
    model: LatentSolver,
    circuit: str | Circuit,
    faults: Iterable[str] = (),
    *,
    max_iterations: int | None = None,
    attention: bool = False,
    effects: bool = False,
) -> Trace:
    """Solve `circuit` and record it. Each fault reads `NODE=VALUE@ITERATION`.

    It runs until the model stops after the last fault. `attention` takes memory that grows
    with the square of the nodes. `effects` takes up to two more runs for each fault.
    """
    model.spec.require_circuits("interpret.trace")
    model.spec.refuse_baseline("trace")
    circuit = model.spec.as_read(model.spec.example(circuit))
    by_place = {(fault.iteration, fault.node): fault for fault in parse_faults(faults, circuit)}
    planned = tuple(by_place[place] for place in sorted(by_place))
    last_fault = max((fault.iteration for fault in planned), default=0)
    cap = max_iterations or last_fault + default_cap(len(circuit))
    if cap < last_fault:
        raise InputError(f"the fault at iteration {last_fault} is past the cap of {cap}")

    length = min(cap, last_fault + int(depths(circuit).max()) + 2)  # If all goes well.
    work = f"a trace of {len(circuit):,} nodes over {length:,} iterations"
    refuse_over_memory(_BYTES_A_CELL * length * len(circuit), work, "set max_iterations")

    def values_under(faults: tuple[Fault, ...]) -> Ints:
        rows = islice(_rows(model, circuit, faults, attention=False), len(result.values))
        return np.stack([row.values for row in rows])

    with progress.shown("tracing", length * (1 + effects * (2 * len(planned) - 1) * bool(planned))):
        rows = []
        for number, row in enumerate(_rows(model, circuit, planned, attention)):
            rows.append(row)
            if (stopped := row.stopped and number > last_fault) or number == cap:
                break
        values, confidence, injected, _, attended, weights = zip(*rows, strict=True)
        result = Trace(
            circuit,
            values=np.stack(values),
            confidence=np.stack(confidence),
            injected=np.stack(injected),
            converged=stopped and ABSENT not in values[-1],
            attended=np.stack(attended[1:]) if attention else None,
            attention=np.stack(weights[1:]) if attention else None,
            expected=model.task.evaluate(circuit),
            has_sink=model.block.has_sink,
        )
        return with_effects(result, planned, values_under) if effects else result


class _Row(NamedTuple):
    values: Ints
    confidence: np.ndarray
    injected: np.ndarray
    stopped: bool
    attended: Ints | None = None
    attention: np.ndarray | None = None


def _rows(
    model: LatentSolver, circuit: Circuit, faults: Sequence[Fault], attention: bool
) -> Iterator[_Row]:
    """The start, and then every iteration for ever, each with its faults put in."""
    rollout = Rollout.of(model, [circuit])

    def faulted(iteration: int, confidence: np.ndarray, stopped: bool) -> _Row:
        overrides = np.full(len(circuit), ABSENT, np.int32)
        for fault in faults:
            if fault.iteration == iteration:
                overrides[fault.node] = fault.value
        rollout.overwrite(overrides[None])
        values = np.where(rollout.values[0] == model.empty, ABSENT, rollout.values[0])
        hit = overrides != ABSENT
        return _Row(values, np.where(hit, np.nan, confidence), hit, stopped)

    yield faulted(0, np.full(len(circuit), np.nan), stopped=False)
    record = ["logits", *(attention_names(model) if attention else [])]
    for step in rollout.steps(None, record, until_still=bool(faults)):
        logits = step.activations.pop("logits")[0]
        confidence = 1 / np.exp(logits - logits.max(-1, keepdims=True)).sum(-1)
        row = faulted(step.number, confidence, bool(step.stopped[0]))
        progress.advance(1)
        yield row._replace(**_largest_weights(rollout, step)) if attention else row


def _largest_weights(rollout: Rollout, step: Step) -> dict[str, Any]:
    weights = np.concatenate(by_node(rollout, step), axis=1)[0]
    attended = np.argsort(-weights)[..., :ATTENDED].astype(np.int32)
    return {"attended": attended, "attention": np.take_along_axis(weights, attended, axis=-1)}


def with_effects(
    trace: Trace, faults: tuple[Fault, ...], values_under: Callable[[tuple[Fault, ...]], Ints]
) -> Trace:
    """Find each fault's own effects by running again, without it and with it alone.

    A value that is not right is blamed on a fault if it would be another without that fault, or
    if that fault alone brings it about.
    """
    seen = trace.values
    run = cache(lambda some: seen if some == faults else values_under(some))
    blameable, effects = (seen != trace.answers) & ~trace.injected, []
    for fault in faults:
        without, alone = run(tuple(other for other in faults if other != fault)), run((fault,))
        blamed = blameable & ((seen != without) | ((seen == alone) & (seen != run(()))))
        blamed[:, fault.node] = False
        wrong = (blamed & (seen != ABSENT)).any(axis=0)
        spread = (np.flatnonzero(nodes).tolist() for nodes in (wrong, blamed.any(axis=0) & ~wrong))
        effects.append(Effect(fault, *_outcome(trace, fault, without), *spread))
    return replace(trace, effects=effects)


def _outcome(trace: Trace, fault: Fault, without: Ints) -> tuple[str, int | None]:
    values, answer = trace.values[:, fault.node], trace.answers[fault.node]
    if values[fault.iteration] == answer:
        return "right", None
    if values[fault.iteration] == without[fault.iteration, fault.node]:
        return "unchanged", None
    for row in range(fault.iteration + 1, len(values)):
        if trace.injected[row, fault.node]:
            return "overwritten", row
        if values[row] == answer:
            return "repaired", row
    return "lasting", None
