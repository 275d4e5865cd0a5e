"""How a solve unfolds, for any task: when answers fill, how faults heal, and what drifts.

`circuits` are the examples. For a task on arrays they are what the task draws, an `ArrayTask`, or a
tuple `(x, y)`. A node is then a position of the sequence or the grid.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from keras_lss.errors import InputError
from keras_lss.interpret.activations import require_latent, state_mask
from keras_lss.model import LatentSolver
from keras_lss.rollout import Rollout
from keras_lss.runtime import progress
from keras_lss.tasks.base import ABSENT, Attempt, Ending, Ints

_WRONG_SHARES = {"one_node": 0.0, "10_percent": 0.1, "50_percent": 0.5}


class FirstFill(NamedTuple):
    """An array has no depths, so `depth` numbers its positions in reading order."""

    depth: np.ndarray  # [nodes of all the examples]
    iteration: np.ndarray  # The same; NaN for a node that never fills.


class Line(NamedTuple):
    slope: float
    intercept: float
    r_squared: float


class Recovery(NamedTuple):
    solved: np.ndarray  # [examples]: it stopped by itself with a right answer
    iterations: np.ndarray  # [examples]: from the first iteration of all


class Drift(NamedTuple):
    """[solved examples, iterations + 1]; column 0 is the iteration at which the model stopped."""

    distance: np.ndarray  # |state − state at the stop| / |state at the stop|
    right: np.ndarray  # The share of nodes that are right.


def first_fill(model: LatentSolver, circuits: Iterable[object]) -> FirstFill:
    """Find when each node first holds a value. A model that works depth by depth draws a line.

    Examples:
        fit_line(*first_fill(model, model.task.generate(64, 8)))
    """
    all_depths: list[np.ndarray] = []
    all_fills = []
    for batch in batches_of(model, circuits, "first_fill"):
        rollout, running = Rollout.of(model, batch), np.ones(len(batch), bool)
        fills, present = np.full(rollout.values.shape, np.nan), rollout.slots
        for step in rollout.steps(_cap(model, batch)):
            new = np.isnan(fills) & (rollout.values != model.empty)
            new[~running] = False
            fills[new] = step.number
            running &= ~step.stopped
            if not (running.any() and np.isnan(fills[present]).any()):
                break
        progress.advance(len(batch))
        all_depths += map(model.task.depths_of, batch)
        all_fills.append(fills[present])
    return FirstFill(np.concatenate(all_depths), np.concatenate(all_fills))


def fit_line(depth: np.ndarray, iteration: np.ndarray) -> Line | None:
    """Least squares over the nodes that filled; `None` if they span fewer than two depths."""
    x, y = depth[~np.isnan(iteration)], iteration[~np.isnan(iteration)]
    if len(np.unique(x)) < 2:
        return None
    slope, intercept = np.polyfit(x, y, 1)
    r_squared = np.corrcoef(x, y)[0, 1] ** 2 if y.var() else 0.0
    return Line(float(slope), float(intercept), float(r_squared))


def fault_recovery(
    model: LatentSolver,
    circuits: Iterable[object],
    *,
    seed: int = 0,
    max_iterations: int | None = None,
) -> dict[str, Recovery]:
    """The outcome of each example's `clean` run, and of one run for each kind of fault.

    - `one_node`, `10_percent`, `50_percent`: that many of the nodes take a wrong value,
      filled nodes before empty ones, after a random iteration of the clean run.
    - `edited_leaf`, for circuits: a leaf's literal changes at that moment, and the right answers
      with it. Training never does this.
    - `random_start`: every node starts from a random symbol.

    Args:
        model: A latent model.
        circuits: The examples.
        seed: Draws the faults.
        max_iterations: Caps the clean run, and a faulted one from its fault on.
    """
    rng, runs = np.random.default_rng(seed), defaultdict(list)
    for batch in batches_of(model, circuits, "fault_recovery"):
        for kind, outcome in _runs(model, batch, max_iterations or _cap(model, batch), rng):
            runs[kind].append(outcome)
        progress.advance(len(batch))
    return {kind: Recovery(*map(np.hstack, zip(*runs[kind], strict=True))) for kind in runs}


def _runs(
    model: LatentSolver, batch: list[object], cap: int, rng: np.random.Generator
) -> Iterator[tuple[str, Recovery]]:
    start = Rollout.of(model, batch)
    finished, halfway = start.fork(), start.fork()
    yield "clean", (clean := _finish(finished, batch, cap, faulted=False))
    answers = model.task.answers_in(batch, shape := finished.values.shape[1:])
    answers = np.where(answers == ABSENT, finished.values, answers)  # Where a file gives none.
    # While every example of the batch is still running, and after a circuit's leaves have filled.
    moment = min(int(rng.integers(1, max(clean.iterations.min(), 2))), clean.iterations.max() - 1)
    for _ in range(moment):
        halfway.step()

    for kind, share in _WRONG_SHARES.items():
        rollout = halfway.fork()
        rollout.overwrite(_wrong_values(rollout, answers, share, rng))
        yield kind, _finish(rollout, batch, cap)

    symbols = rng.integers(model.empty + 1, size=answers.shape, dtype=np.int32)
    start.overwrite(np.where(start.present, symbols, ABSENT))
    yield "random_start", _finish(start, batch, cap)

    if hasattr(model.task, "edited"):
        edited = [model.task.edited(example, rng) for example in batch]
        halfway.inputs = model.task.batch_of(edited, shape)
        yield "edited_leaf", _finish(halfway, edited, cap)


def _finish(rollout: Rollout, batch: list[object], cap: int, faulted: bool = True) -> Recovery:
    running = np.ones(len(batch), bool)
    solved, iterations = np.zeros_like(running), rollout.iterations.astype(int)
    for step in rollout.steps(cap, until_still=faulted):
        iterations += running
        for row in np.flatnonzero(step.stopped & running):
            solved[row] = _marked(rollout.model, batch[row], rollout.values[row]).solved
        running &= ~step.stopped
        if not running.any():
            break
    return Recovery(solved, iterations)


def _wrong_values(rollout: Rollout, answers: Ints, share: float, rng: np.random.Generator) -> Ints:
    symbols, rows = rollout.model.empty, len(answers)
    # Where the state is not the answers, any position can hold a fault.
    present = rollout.slots if rollout.model.supports_incremental_solve else rollout.present
    present = present.reshape(rows, -1)
    order = rng.random(present.shape) + (rollout.values == symbols).reshape(rows, -1) + 2 * ~present
    counts = np.maximum(1, np.rint(share * present.sum(axis=1, keepdims=True)))
    hit = (np.argsort(np.argsort(order)) < counts).reshape(answers.shape)
    return np.where(hit, (answers + rng.integers(1, symbols, answers.shape)) % symbols, ABSENT)


def state_drift(model: LatentSolver, circuits: Iterable[object], iterations: int) -> Drift:
    """Follow each example that the model solves for `iterations` past its stop."""
    batches = batches_of(model, circuits, "state_drift")
    tracks = [track for batch in batches for track in _follow(model, batch, iterations)]
    both = np.reshape(tracks, (len(tracks), iterations + 1, 2))
    return Drift(both[..., 0], both[..., 1])


def _follow(
    model: LatentSolver, batch: list[object], iterations: int
) -> Iterator[list[tuple[float, float]]]:
    rollout, cap = Rollout.of(model, batch), _cap(model, batch)
    running, real = set(range(len(batch))), state_mask(rollout)  # Padding may wander.
    followed: dict[int, tuple[np.ndarray, Ints, list[tuple[float, float]]]] = {}
    for step in rollout.steps():
        state, values = np.asarray(rollout.state) * real[..., None], rollout.values
        stopping = {row for row in running if step.stopped[row]}
        solved = (row for row in stopping if _marked(model, batch[row], values[row]).solved)
        followed |= {row: (state[row], values[row], []) for row in solved}
        running = running - stopping if step.number < cap else set()

        for row, (origin, answers, track) in list(followed.items()):
            distance = np.linalg.norm(state[row] - origin) / np.linalg.norm(origin)
            kept = np.array_equal(values[row], answers)
            right = 1.0 if kept else _marked(model, batch[row], values[row]).right.mean()
            track.append((float(distance), right))
            progress.advance(1 / (iterations + 1))
            if len(track) > iterations:
                yield followed.pop(row)[-1]
        if not (followed or running):
            return


def batches_of(model: LatentSolver, examples: object, action: str) -> Iterator[list[object]]:
    """The examples as the model reads them, in batches for a `Rollout`."""
    require_latent(model, action)
    if isinstance(examples, str) or not isinstance(examples, Iterable):
        raise InputError(f"{action} takes several {model.task.noun}s, such as a list of them")
    match examples:
        case tuple((x, y)) if model.task.is_batch(x):
            examples = model.task.paired(x, y)
    return model.equal_batches(examples)


def _cap(model: LatentSolver, batch: list[object]) -> int:
    return max(map(model.task.cap_of, batch))


def _marked(model: LatentSolver, example: object, values: Ints) -> Attempt:
    """As if the model had stopped at `values`."""
    solution = model.task.solution_of(example, example, Ending(values, 0, stopped=True))
    return model.task.mark(example, solution)
