"""Every position's value at every iteration of one example, and what came of each fault."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from keras_lss.errors import InputError
from keras_lss.interpret.activations import by_node, per_layer, require_latent
from keras_lss.layers.anchors import SymbolAnchor
from keras_lss.model import LatentSolver
from keras_lss.recipe.models import LookupModel
from keras_lss.rollout import Rollout, Step
from keras_lss.runtime import progress
from keras_lss.runtime.machine import refuse_over_memory
from keras_lss.tasks.base import ABSENT, BaseTask, Ending, Ints, Solution
from keras_lss.tasks.circuits.network import Network
from keras_lss.tasks.layout import Fault, Json, Layout

FORMAT = 1
ATTENDED = 3  # Of each head's attention from each position, this many weights are kept.
MAX_RECORDED = 2**26  # Positions times iterations.

_BYTES_A_CELL = 200  # For a position at an iteration, once it is a table or JSON.
# From three components to two hues, and lightness.
_TO_RGB = np.array([[0.34, 0.06, -0.34], [0.2, -0.26, 0.2], [0.2, 0.24, 0.2]])


@dataclass(frozen=True, eq=False)
class Trace:
    """The record of one solve. Row t of an array is the state after iteration t; 0 is the start.

    Attributes:
        solution: What `model.solve` would return, after the faults.
        values: `[rows, *positions]`, with −1 for empty. `layout.positions` names the positions.
        confidence: Each value's probability, or NaN where the model did not write it.
        answers: `[*positions]`: the right values or, unless `known`, those at the clean run's end.
        scored: `[*positions]`: which of them hold a part of the answer.
        reruns: The values of runs with only some of the faults, keyed by those faults' numbers.
        symbols: `[rows, *positions, channels]`, if the model makes up its own.
        attended: `[iterations, heads, positions, 3]`: where each head attends most.
        attention: The weights of those.
    """

    task: BaseTask
    example: object
    layout: Layout
    faults: Sequence[Fault]
    solution: Solution
    answers: Ints
    known: bool
    scored: np.ndarray
    reruns: Mapping[tuple[int, ...], Ints]
    values: Ints
    confidence: np.ndarray
    symbols: np.ndarray | None = None
    attended: Ints | None = None
    attention: np.ndarray | None = None

    @property
    def iterations(self) -> int:
        return self.solution.iterations

    @property
    def converged(self) -> bool:
        return self.solution.converged

    @cached_property
    def injected(self) -> np.ndarray:
        """True where a fault wrote the value."""
        injected = np.zeros(self.values.shape, bool)
        for iteration, node, _ in self.faults:
            injected[iteration].flat[node] = True
        return injected

    @cached_property
    def right(self) -> np.ndarray:
        """The answers serve to label the finished trace, and play no part in making it."""
        clean = self.answers if self.known else self.reruns[()][: len(self.values)]
        return (self.values == self.answers) | (self.values == clean)

    @cached_property
    def status(self) -> np.ndarray:
        """For each value: empty, unscored, wrong, repaired (right, and wrong before) or right."""
        empty, wrong = self.values == ABSENT, ~self.right
        was_wrong = wrong & (~empty | self.injected)
        for row in range(1, len(was_wrong)):  # A right value that is injected is no repair.
            was_wrong[row] |= was_wrong[row - 1] & ~self.injected[row]
        cases = {"empty": empty, "unscored": ~self.scored, "wrong": wrong, "repaired": was_wrong}
        return np.select(list(cases.values()), list(cases), "right")

    def rows(self) -> list[Json]:
        """For a table: iteration, node, value, confidence and status, for each value in turn."""
        nodes = _nodes(self)
        return [
            {"iteration": row, "node": node["name"], "value": node["values"][row]}
            | {"confidence": node["confidence"][row], "status": node["status"][row]}
            for row in range(len(self.values))
            for node in nodes
        ]

    def as_dict(self) -> Json:
        """What `trace --json` prints."""
        if self.layout.x is None:
            return as_json(self)
        places = (np.unravel_index(f.node, self.answers.shape)[::-1] for f in self.faults)
        faults = [
            {"position": list(map(int, place)), "value": fault.value, "iteration": fault.iteration}
            for fault, place in zip(self.faults, places, strict=True)
        ]
        arrays = {"x": self.layout.x.tolist(), "states": self.values.tolist()}
        return {"format": FORMAT, **self.solution.as_dict(), **arrays, "faults": faults}


def trace(
    model: LatentSolver,
    circuit: object,
    faults: Iterable[str] = (),
    *,
    max_iterations: int | None = None,
    attention: bool = False,
    effects: bool = False,
) -> Trace:
    """Solve an example of any task, and record it until the model stops after the last fault.

    Args:
        model: A latent model.
        circuit: Whatever `model.solve` takes.
        faults: Each reads `NODE=VALUE@ITERATION`, and overwrites that node after that iteration.
        max_iterations: When to give up; by default as `solve` does, counted from the last fault.
        attention: Whether to keep any attention, in memory that is square in the positions.
        effects: Whether to find what each fault caused, which takes two more runs for each.

    Examples:
        pandas.DataFrame(trace(model, "a = 3; b = a * a", ["b=5@3"]).rows())
    """
    require_latent(model, "trace")
    task, given = model.task, model.spec.example(circuit)
    layout = task.layout_of(example := model.spec.as_read(given))
    planned = layout.faults(faults)
    last_fault = planned[-1].iteration if planned else 0
    cap = max_iterations or last_fault + task.cap_of(example)
    if cap < last_fault:
        raise InputError(f"the fault at iteration {last_fault} is past the cap of {cap}")

    def rerun(some: Sequence[Fault]) -> Ints:
        most = ending.iterations if some else cap  # The clean run goes on to its own end.
        return _record(model, example, some, ending.iterations, most)[0]["values"]

    with progress.shown("tracing", None):
        arrays, ending = _record(model, example, planned, last_fault + 1, cap, attention)
        if "attention" in arrays:
            layout.facts["sink"] = getattr(model.block, "has_sink", False)
            layout.facts["summed"] = model.spec.architecture.positions_a_node > 1
        solution = task.solution_of(given, example, ending)
        return judged(task, example, layout, planned, solution, arrays, rerun, effects)


def judged(
    task: BaseTask,
    example: object,
    layout: Layout,
    faults: Sequence[Fault],
    solution: Solution,
    arrays: Mapping[str, np.ndarray],
    rerun: Callable[[Sequence[Fault]], Ints],
    effects: bool,
) -> Trace:
    """The trace of recorded `arrays`, with the answers and the reruns that judge them."""
    last, every = arrays["values"][-1], tuple(range(len(faults)))
    answers = task.answers_in([example], last.shape)[0]
    known = bool((scored := answers != ABSENT).any())
    wanted: set[tuple[int, ...]] = {()} if effects or not known else set()
    for number in every if effects else ():
        wanted |= {(number,), every[:number] + every[number + 1 :]}
    reruns = {s: arrays["values"] if s == every else rerun([faults[n] for n in s]) for s in wanted}
    if not known:
        answers, scored = reruns[()][-1], task.slots_in(task.batch_of([example], last.shape))[0]
    elif solution.converged and (last != answers)[scored].any():
        answers = last if task.mark(example, solution).solved else answers  # Another right answer.
    if (end := layout.facts.get("end")) is not None:  # Nothing after an answer's end counts.
        ends = scored & (answers == end)
        scored = scored & (ends.cumsum() == ends)
    return Trace(task, example, layout, faults, solution, answers, known, scored, reruns, **arrays)


def _record(
    model: LatentSolver,
    example: object,
    faults: Sequence[Fault],
    fewest: int,
    most: int,
    attention: bool = False,
) -> tuple[dict[str, np.ndarray], Ending]:
    """The arrays of a `Trace`, from a run that stops after `fewest` to `most` iterations."""
    rollout, rows = Rollout.of(model, [example]), defaultdict(list)
    layers = per_layer(model, "attention") if attention else []
    has_symbols = isinstance(model.anchor, SymbolAnchor)
    names = ["logits", *layers, *["state"] * has_symbols]

    def inject_and_keep(iteration: int, confidence: np.ndarray | float) -> None:
        overrides = np.full(rollout.values.shape, ABSENT, np.int32)
        for fault in faults:
            if fault.iteration == iteration:
                overrides.flat[fault.node] = model.empty if fault.value == ABSENT else fault.value
        rollout.overwrite(overrides)
        values, hit = rollout.values[0], overrides[0] != ABSENT
        # Beside made-up symbols, what is read out of a position with no answer means nothing.
        idle = has_symbols & ~rollout.slots[0] & ~hit
        rows["values"].append(np.where((values == model.empty) | idle, ABSENT, values))
        rows["confidence"].append(np.where(hit, np.nan, confidence).astype(np.float32))

    inject_and_keep(0, np.nan)
    steps = rollout.steps(most, names, until_still=bool(faults))
    is_lookup = isinstance(model.spec.architecture, LookupModel) and model.is_as_built
    if is_lookup and model.supports_incremental_solve and not attention:
        steps = _lookup_steps(rollout, most)
    for number, stopped, seen in steps:
        inject_and_keep(number, softmax(seen["logits"][0], axis=-1).max(axis=-1))
        if has_symbols:  # An iteration starts from the symbols of the row before.
            rows["symbols"].append(np.rint(seen["state"][0]).astype(np.int8))
        if layers:
            weights = np.concatenate([by_node(rollout, seen[name])[0] for name in layers])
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


def _lookup_steps(rollout: Rollout, most: int) -> Iterator[Step]:
    """As `rollout.steps` for one circuit, with its logits, by the formulas that `solve` uses.

    The attention runs once, and a node is computed again only when what it found has changed.
    """
    network, inputs = Network.of(rollout.model), rollout.inputs
    equations = np.c_[inputs["literals"][0], inputs["operators"][0]]
    sources = network.lookup(len(equations)).find(inputs["operand_names"][0])
    logits, found = np.zeros((1, len(equations), network.empty + 1)), np.array(ABSENT - 1)
    for number in range(1, most + 1):
        before, found_before = rollout.values, found
        found = np.append(before, ABSENT)[sources]
        stale = (found != found_before).any(axis=1)
        logits[0, stale] = network.logits(np.c_[equations, found][stale])
        rollout.overwrite(logits.argmax(axis=-1))
        yield Step(number, (rollout.values == before).all(axis=1), {"logits": logits})


def _effect(trace: Trace, number: int) -> Json:
    """What came of a fault: where it hit, which positions it upset, and when those were repaired.

    A value that is not right is blamed on a fault if it would be another without that fault,
    or if that fault alone brings it about.
    """
    start, node, value = trace.faults[number]
    others = tuple(other for other in range(len(trace.faults)) if other != number)
    runs = (trace.reruns[some] for some in (others, (number,), ()))
    rows, answers = len(trace.values), trace.answers.ravel()
    seen, right, injected, without, alone, clean = (
        array[:rows].reshape(rows, -1)
        for array in (trace.values, trace.right, trace.injected, *runs)
    )
    # To be empty is no repair, even while the clean run is empty too.
    mended = right & ~injected & ((seen != ABSENT) | (answers == ABSENT))
    later = (row for row in range(start + 1, rows) if injected[row, node] or mended[row, node])
    if seen[start, node] == answers[node]:
        outcome, until = "right", None
    elif seen[start, node] == without[start, node]:
        outcome, until = "unchanged", None
    elif right[start, node] and seen[start, node] != ABSENT:  # As in the clean run, for now.
        outcome, until = "right", None
    elif (until := next(later, None)) is None:
        outcome = "lasting"
    else:
        outcome = "overwritten" if injected[until, node] else "repaired"

    blamed = (seen != without) | ((seen == alone) & (seen != clean))
    blamed &= ~right & ~injected & trace.scored.ravel()
    if outcome not in ("right", "unchanged"):  # The outcome tells of these rows.
        blamed[:until, node] = False
    upset, wrong = blamed.any(axis=0), (blamed & (seen != ABSENT)).any(axis=0)
    mended &= (upset & (seen != ABSENT)) | wrong
    mended &= blamed.cumsum(axis=0) == blamed.sum(axis=0)  # After the last.
    names = np.array([position["name"] for position in trace.layout.positions], object)
    return {
        "node": names[node],
        "value": None if value == ABSENT else value,
        "iteration": start,
        "outcome": outcome,
        "until": until,
        "wrong": names[wrong].tolist(),
        "emptied": names[upset & ~wrong].tolist(),
        "repairs": {names[n]: int(mended[:, n].argmax()) for n in np.flatnonzero(mended.any(0))},
    }


def palette(state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct symbols in `state` [..., channels], each position's number, and their colours.

    A colour is made of a symbol's first three principal components, so like symbols look alike.
    """
    symbols, numbers = np.unique(state.reshape(-1, state.shape[-1]), axis=0, return_inverse=True)
    centred = np.pad(symbols - symbols.mean(axis=0), [(0, 0), (0, 3)])
    components = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-4:-1]
    colours = 0.56 + np.tanh(components / (components.std(axis=0) + 1e-6)) @ _TO_RGB
    return symbols, numbers.reshape(state.shape[:-1]), (255 * colours.clip(0, 1)).astype(np.uint8)


def _nodes(trace: Trace, **more: np.ndarray) -> list[Json]:
    """A dict for each position, whose lists have an entry for the start and for every iteration."""
    work = f"a trace of {trace.answers.size:,} positions over {trace.iterations:,} iterations"
    refuse_over_memory(_BYTES_A_CELL * trace.values.size, work, "set max_iterations")
    confidence, nothing = trace.confidence.astype(float).round(4), np.array(None)
    columns = {
        "values": np.where(trace.values == ABSENT, nothing, trace.values),
        "confidence": np.where(np.isnan(confidence), nothing, confidence),
        "status": trace.status,
    }
    lists = {key: x.reshape(len(x), -1).T.tolist() for key, x in (columns | more).items()}
    answers, scored = trace.answers.ravel().tolist(), trace.scored.ravel().tolist()
    nodes: list[Json] = [
        position
        | {key: column[node] for key, column in lists.items()}
        | {"expected": None if answers[node] == ABSENT else answers[node], "injected": []}
        | {"known": trace.known and scored[node], "scored": scored[node]}
        for node, position in enumerate(trace.layout.positions)
    ]
    for iteration, node in sorted({fault[:2] for fault in trace.faults}):
        nodes[node]["injected"].append(iteration)
    return nodes


def as_json(trace: Trace) -> Json:
    """All that the table and the page show. It tells of the faults if their effects were found."""
    layout, more = trace.layout, {}
    data = {"format": FORMAT, "unit": trace.task.unit, "value_names": layout.value_names}
    data |= {"iterations": trace.iterations, "converged": trace.converged, **layout.facts}
    if trace.symbols is not None:
        symbols, more["symbols"], colours = palette(trace.symbols)
        data |= {"symbols": symbols.tolist(), "colours": colours.tolist()}
    if trace.attended is not None and trace.attention is not None:
        data["attended"] = np.where(trace.attention > 0, trace.attended, np.array(None)).tolist()
        data["attention"] = trace.attention.astype(float).round(3).tolist()
    faults = [_effect(trace, n) for n in range(len(trace.faults)) if (n,) in trace.reruns]
    data |= {"nodes": _nodes(trace, **more), "faults": faults}
    return data | {"problem": trace.solution.problem}
