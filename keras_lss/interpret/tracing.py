"""Every position's value at every iteration of one example, and what came of each fault."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from keras_lss.core.layout import Fault, Layout
from keras_lss.errors import InputError
from keras_lss.interpret import views
from keras_lss.layers.anchors import SymbolAnchor
from keras_lss.model import LatentSolver
from keras_lss.rollout import Rollout
from keras_lss.runtime import progress
from keras_lss.tasks.base import ABSENT, Ending, Ints, Solution

ATTENDED = 3  # Of each head's attention from each position, this many weights are kept.
MAX_RECORDED = 2**26  # Positions times iterations.

Faults = tuple[Fault, ...]


class Effect(NamedTuple):
    """What came of one fault."""

    fault: Fault
    outcome: str  # Where it hit: unchanged, right, repaired, overwritten or lasting.
    until: int | None  # When it was repaired or overwritten.
    wrong: list[int]  # The other positions that it made wrong,
    emptied: list[int]  # and those that it only left empty.
    repairs: dict[int, int]  # For those of both that were put right, the iteration.


@dataclass(frozen=True, eq=False)
class Trace:
    """Row t of an array is the state after iteration t; row 0 is the start."""

    task: Any
    circuit: Any  # Or the example of any other task.
    layout: Layout
    faults: Sequence[Fault]
    solution: Solution
    expected: Ints  # [*positions]: the right values; −1 where they are not known
    clean: Ints  # The values of the run without faults, which stand in for those not known
    values: Ints  # [rows, *positions]; −1 is empty
    confidence: np.ndarray  # The same: the value's probability; NaN if it is not the model's
    injected: np.ndarray  # The same
    symbols: np.ndarray | None = None  # [rows, *positions, channels], if the model makes them up
    attended: Ints | None = None  # [iterations, heads, positions, 3]: most weight first
    attention: np.ndarray | None = None  # The same: their weights
    effects: Sequence[Effect] = ()
    has_sink: bool = True  # Whether attention may rest on no position at all,
    is_summed: bool = False  # and whether it is summed over each position's tokens.

    as_dict, drawings, write_animation = views.as_dict, views.drawings, views.write_animation

    @property
    def x(self) -> Any:
        return self.layout.x

    @property
    def iterations(self) -> int:
        return self.solution.iterations

    @property
    def converged(self) -> bool:
        return self.solution.converged

    @property
    def answers(self) -> Ints:
        return np.where(self.expected == ABSENT, self.clean[-1], self.expected)

    @cached_property
    def right(self) -> np.ndarray:
        """The answers serve to label the finished trace, and play no part in making it."""
        as_clean = (self.expected == ABSENT) & (self.values == self.clean[: len(self.values)])
        return as_clean | (self.values == self.answers)

    @property
    def status(self) -> np.ndarray:
        """Empty, right, wrong, or repaired (wrong until the model put it right)."""
        empty, wrong = self.values == ABSENT, ~self.right
        was_wrong = wrong & (~empty | self.injected)
        for row in range(1, len(was_wrong)):  # A right value that is injected is no repair.
            was_wrong[row] |= was_wrong[row - 1] & ~self.injected[row]
        return np.select([empty, wrong, was_wrong], ["empty", "wrong", "repaired"], "right")


def trace(
    model: LatentSolver,
    circuit: Any,
    faults: Iterable[str] = (),
    *,
    max_iterations: int | None = None,
    attention: bool = False,
    effects: bool = False,
) -> Trace:
    """Solve an example of any task and record it. Each fault reads `NODE=VALUE@ITERATION`.

    It runs until the model stops after the last fault. `attention` takes memory that grows
    with the square of the positions. `effects` takes up to two more runs for each fault.
    """
    model.spec.refuse_baseline("trace")
    if attention and not model.block.attention_layers:
        model.block.refuse_if_closed()
    task, given = model.task, model.spec.example(circuit)
    layout = task.layout_of(example := model.spec.as_read(given))
    planned = tuple(layout.faults(faults))
    last_fault = planned[-1].iteration if planned else 0
    cap = max_iterations or last_fault + task.cap_of(example)
    if cap < last_fault:
        raise InputError(f"the fault at iteration {last_fault} is past the cap of {cap}")

    def values_under(some: Faults, most: int | None = None) -> Ints:
        return _record(model, example, some, last, most or last)[0]["values"]

    with progress.shown("tracing", None):
        arrays, ending = _record(model, example, planned, last_fault + 1, cap, attention)
        last, expected = ending.iterations, task.answers_in([example], ending.values.shape)[0]
        clean = values_under((), cap) if planned and ABSENT in expected else arrays["values"]
        arrays["has_sink"] = model.block.has_sink
        arrays["is_summed"] = model.spec.architecture.positions_a_node > 1
        solution = task.solution_of(given, example, ending)
        result = Trace(task, example, layout, planned, solution, expected, clean, **arrays)
        return with_effects(result, values_under) if effects else result


def trace_array(model: Any, example: Any, faults: Iterable[str] = (), **options: Any) -> Trace:
    """Another name for `trace`."""
    return trace(model, example, faults, **options)


def _record(
    model: LatentSolver,
    example: Any,
    faults: Faults,
    fewest: int,
    most: int,
    attention: bool = False,
) -> tuple[dict[str, Any], Ending]:
    """The arrays of a `Trace`, from a run that stops after `fewest` to `most` iterations."""
    rollout, rows = Rollout.of(model, [example]), defaultdict(list)
    layers = [f"attention_{layer}" for layer in range(model.block.attention_layers * attention)]
    has_symbols = isinstance(model.anchor, SymbolAnchor)
    names = ["logits", *layers, *["state"] * has_symbols]
    by_node = getattr(model.block, "by_node", lambda inputs, weights: weights)

    def inject_and_keep(iteration: int, confidence: Any) -> None:
        overrides = np.full(rollout.values.shape, ABSENT, np.int32)
        for fault in faults:
            if fault.iteration == iteration:
                overrides.flat[fault.node] = model.empty if fault.value == ABSENT else fault.value
        rollout.overwrite(overrides)
        values, hit = rollout.values[0], overrides[0] != ABSENT
        # Beside made-up symbols, what is read out of a position with no answer means nothing.
        idle = has_symbols & ~rollout.slots[0] & ~hit
        rows["values"].append(np.where((values == model.empty) | idle, ABSENT, values))
        rows["confidence"].append(np.where(hit, np.nan, confidence))
        rows["injected"].append(hit)

    inject_and_keep(0, np.nan)
    for number, stopped, seen in rollout.steps(most, names, until_still=bool(faults)):
        inject_and_keep(number, softmax(seen["logits"][0], axis=-1).max(axis=-1))
        if has_symbols:  # An iteration starts from the symbols of the row before.
            rows["symbols"].append(np.rint(seen["state"][0]).astype(np.int8))
        if layers:
            weights = np.concatenate([by_node(rollout.inputs, seen[name])[0] for name in layers])
            rows["attended"].append(np.argsort(-weights)[..., :ATTENDED].astype(np.int32))
            rows["attention"].append(np.take_along_axis(weights, rows["attended"][-1], axis=-1))
        progress.advance(1)
        if done := bool(stopped[0]) and number >= fewest:
            break
        if number * rollout.values.size > MAX_RECORDED:
            raise InputError(
                f"the trace has passed {MAX_RECORDED:,} values with no end; "
                f"set --max-iterations to at most {number - 1:,}"
            )
    ending = Ending(rollout.values[0], number, done)
    if has_symbols:
        rows["symbols"].append(np.rint(rollout.step(names).activations["state"][0]).astype(np.int8))
    return {name: np.stack(arrays) for name, arrays in rows.items()}, ending


def with_effects(trace: Trace, values_under: Callable[[Faults], Ints]) -> Trace:
    """Find each fault's own effects by running again, without it and with it alone.

    A value that is not right is blamed on a fault if it would be another without that fault, or
    if that fault alone brings it about.
    """
    faults, flat, effects = tuple(trace.faults), (len(trace.values), -1), []
    seen, right, injected = (a.reshape(flat) for a in (trace.values, trace.right, trace.injected))
    run = cache(lambda some: seen if some == faults else values_under(some).reshape(flat))

    def outcome(node: int, start: int, without: Ints) -> tuple[str, int | None]:
        if seen[start, node] == trace.answers.flat[node]:
            return "right", None
        if seen[start, node] == without[start, node]:
            return "unchanged", None
        for row in range(start + 1, len(seen)):
            if injected[row, node] or right[row, node]:
                return "overwritten" if injected[row, node] else "repaired", row
        return "lasting", None

    for fault in faults:
        without, alone = run(tuple(other for other in faults if other != fault)), run((fault,))
        blamed = ~right & ~injected & ((seen != without) | ((seen == alone) & (seen != run(()))))
        blamed[:, fault.node] = False
        upset, wrong = blamed.any(axis=0), (blamed & (seen != ABSENT)).any(axis=0)
        mended = upset & right & (blamed.cumsum(axis=0) == blamed.sum(axis=0))  # After the last.
        repairs = {int(n): int(mended[:, n].argmax()) for n in np.flatnonzero(mended.any(axis=0))}
        spread = np.flatnonzero(wrong).tolist(), np.flatnonzero(upset & ~wrong).tolist()
        how, until = outcome(fault.node, fault.iteration, without)
        effects.append(Effect(fault, how, until, *spread, repairs))
    return replace(trace, effects=effects)
