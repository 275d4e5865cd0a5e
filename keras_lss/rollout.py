"""A batch in mid-solve, held from Python so that it can be watched, upset and refilled."""

import copy
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from math import prod
from typing import NamedTuple, Self

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_lss import loop
from keras_lss.layers.basics import Hooks, where_rows
from keras_lss.runtime import progress
from keras_lss.runtime.backend import Tensor, accelerator_bytes
from keras_lss.runtime.machine import MAX_ITERATIONS
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import ABSENT, Batch, Ending, Ints, Shape, enclosing

Patches = Mapping[str, Callable[[Tensor], Tensor]]

_ACCELERATOR_POSITIONS = 2**18
_CPU_WORK = 2**24  # About a second, in the units of `_iterations_at_a_time`.
_ACCELERATOR_WORK = 2**34


class Step(NamedTuple):
    number: int  # From 1.
    stopped: np.ndarray  # [batch]: whether the model's rule says stop.
    activations: dict[str, np.ndarray]


class Rollout:
    """Starts with every position empty. `values` is [batch, *positions], as is `present`."""

    def __init__(self, model: keras.Model, inputs: Batch) -> None:
        self.model = model
        self.inputs = inputs
        shape = self.present.shape
        self.state: Tensor = np.zeros(model.state_shape(inputs, shape), np.float32)
        self.values: Ints = np.full(shape, model.empty, np.int32)
        self.iterations: Ints = np.zeros(shape[0], np.int32)
        self.stopped, self.factors_right = np.zeros(shape[0], bool), np.ones(shape[0], bool)
        # The state catches up with both when it next runs.
        self._restarted, self._overwritten = np.ones(shape[0], bool), np.zeros(shape, bool)
        self._functions: dict[Hashable, Callable[..., Tensor]] = {}

    @classmethod
    def of(cls, model: keras.Model, examples: Sequence[object]) -> Self:
        """`examples` have been through `spec.as_read`."""
        shape = enclosing(map(model.task.shape_of, examples))
        return cls(model, model.task.batch_of(examples, shape))

    @property
    def present(self) -> np.ndarray:
        return self.model.task.present_in(self.inputs)

    @property
    def slots(self) -> np.ndarray:
        return self.model.task.slots_in(self.inputs)

    def run(self, caps: ArrayLike, busy: int = 1, budget: int = MAX_ITERATIONS) -> None:
        """Go on without leaving the device; see `loop.iterate`."""
        caps = np.broadcast_to(np.minimum(caps, MAX_ITERATIONS), self.stopped.shape)
        limits = (np.array(number, np.int32) for number in (caps, busy, budget))
        self._take(self._compiled("run", _run)(*self._arguments(), *limits))

    def step(self, record: Iterable[str] = (), patches: Patches | None = None) -> Step:
        """One iteration of every example, stopped or not.

        It returns the activations named in `record`. With `patches` nothing is compiled, so
        they are plain Python, and always the ones given.
        """
        self.stopped = np.zeros_like(self.stopped)
        names, seen = tuple(record), {}
        if patches or names:
            once = partial(_once, names, patches or {})
            function = partial(once, self.model) if patches else self._compiled(names, once)
            now, seen = function(*self._arguments())
            self._take(now)
        else:
            self.run(MAX_ITERATIONS, budget=1)
        activations = {name: np.asarray(seen[name]) for name in names}
        return Step(int(self.iterations.max()), self.stopped, activations)

    def steps(
        self,
        limit: int | None = None,
        record: Iterable[str] = (),
        *,
        until_still: bool = False,
        patches_at: Callable[[int], Patches] = lambda number: {},
    ) -> Iterator[Step]:
        """Up to `limit` more iterations. The rollout may be changed between them.

        With `until_still`, an example counts as stopped only if no value moved either. That is for
        after a fault: a continuous model's rule would stop at once, as a wrong node is not empty.
        """
        for number in count(1) if limit is None else range(1, limit + 1):
            before = self.values
            step = self.step(record, patches_at(number))
            still = (self.values == before).reshape(len(before), -1).all(1) if until_still else True
            yield Step(number, step.stopped & still, step.activations)

    def overwrite(self, values: Ints) -> None:
        """Put `values` into the state, wherever they are not ABSENT."""
        hit = values != ABSENT
        self.values = np.where(hit, values, self.values).astype(np.int32)
        self._overwritten = self._overwritten | hit

    def restart(self, row: int, example: object) -> None:
        for field, array in self.model.task.batch_of([example], self.values.shape[1:]).items():
            self.inputs[field][row] = array[0]
        self.values[row], self.iterations[row], self.stopped[row] = self.model.empty, 0, False
        self._restarted[row], self._overwritten[row] = True, False

    def fork(self, rows: slice | Sequence[int] | np.ndarray = slice(None)) -> Self:
        """A copy that goes on by itself, with all the rows or only these."""
        twin = copy.copy(self)
        twin.inputs = {field: array[rows].copy() for field, array in self.inputs.items()}
        for name in (*loop.SolverState._fields, "_restarted", "_overwritten"):
            setattr(twin, name, np.asarray(getattr(self, name))[rows].copy())
        return twin

    def _compiled(self, key: Hashable, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        if key not in self._functions:
            bound = partial(function, self.model)
            self._functions[key] = self.model.compiled_functions.get(key, bound)
        return self._functions[key]

    def _arguments(self) -> tuple[Tensor, ...]:
        now = loop.SolverState(*(getattr(self, name) for name in loop.SolverState._fields))
        return self.inputs, now, self._restarted, self._overwritten

    def _take(self, now: loop.SolverState) -> None:
        self.state = now.state
        self.values, self.iterations, self.stopped, self.factors_right = map(np.array, now[1:])
        self._restarted = np.zeros_like(self._restarted)
        self._overwritten = np.zeros_like(self._overwritten)


def _current(
    model: keras.Model, inputs: Batch, now: loop.SolverState, restarted: Tensor, overwritten: Tensor
) -> tuple[loop.Encoded, loop.SolverState]:
    encoded = model.encode(inputs)
    state = where_rows(restarted, model.hold(encoded, now.values), now.state)
    state = model.overwrite(encoded, state, now.values, overwritten)
    return encoded, now._replace(state=state)


def _run(model: keras.Model, *arguments: Tensor) -> loop.SolverState:
    return loop.iterate(model, *_current(model, *arguments[:-3]), *arguments[-3:])


def _once(
    record: Sequence[str], patches: Patches, model: keras.Model, *arguments: Tensor
) -> tuple[loop.SolverState, dict[str, Tensor]]:
    seen: dict[str, Tensor] = {}

    def hook(name: str, activation: Tensor) -> Tensor:
        seen[name] = patches[name](activation) if name in patches else activation
        return seen[name]

    hooks = Hooks({name: partial(hook, name) for name in (*record, *patches)})
    current = _current(model, *keras.tree.map_structure(ops.convert_to_tensor, arguments))
    return loop.iterate_once(model, *current, hooks), seen


def batch_rows(spec: ModelSpec, shape: Shape, count: int, on_cpu: int | None = None) -> int:
    """How many of `count` examples to run together."""
    if (memory := accelerator_bytes()) is None:
        return on_cpu or spec.architecture.rows_on_cpu(prod(shape), count)
    by_positions = _ACCELERATOR_POSITIONS // (prod(shape) * spec.architecture.positions_a_node)
    by_memory = memory // 4 // spec.architecture.solving_bytes(prod(shape))
    return max(1, min(by_positions, by_memory, 1 << (count - 1).bit_length()))


def nodes_read_ahead() -> int:
    """A stream of examples is taken in about this many nodes at a time."""
    return 2**17 if accelerator_bytes() is None else 4 * _ACCELERATOR_POSITIONS


def solve_in_rows(
    model: keras.Model, examples: Sequence[object], shape: Shape, caps: list[int]
) -> list[Ending]:
    """Solve examples of one shape together. When some stop, those that wait take their rows."""
    rows = batch_rows(model.spec, shape, len(examples))
    rollout = Rollout(model, model.task.blank_batch(rows, shape))
    waiting = deque(range(len(examples)))
    running: dict[int, int] = {}  # From a row to its example.
    endings: dict[int, Ending] = {}
    reported = 0.0

    while waiting or running:
        for row in range(rows):
            if waiting and row not in running:
                running[row] = waiting.popleft()
                rollout.restart(row, examples[running[row]])
        # The last few may run far longer than the rest, and would carry the idle rows along.
        if not waiting and (fewer := batch_rows(model.spec, shape, len(running))) <= rows // 4:
            rollout = rollout.fork([*running, *[0] * (fewer - len(running))])
            rows, running = fewer, dict(enumerate(running.values()))

        # Come back when an eighth of the rows could take new examples. An idle row has no cap.
        row_caps = [caps[running[row]] if row in running else 0 for row in range(rows)]
        budget = _iterations_at_a_time(model.spec, rows, shape)
        rollout.run(row_caps, busy=rows - rows // 8 if waiting else 1, budget=budget)

        done, slots = 0.0, rollout.slots
        for row, index in list(running.items()):
            values, iterations = rollout.values[row], int(rollout.iterations[row])
            if (stopped := bool(rollout.stopped[row])) or iterations >= caps[index]:
                del running[row]
                right = bool(rollout.factors_right[row]) if model.factors else None
                endings[index] = Ending(values.copy(), iterations, stopped, right)
            else:
                filled = np.mean(values[slots[row]] != model.empty)
                done += max(0.95 * filled, iterations / caps[index])
        done = max(reported, done + len(endings))
        progress.advance(done - reported)
        reported = done
    return [endings[index] for index in range(len(examples))]


def _iterations_at_a_time(spec: ModelSpec, rows: int, shape: Shape) -> int:
    """Few enough that progress shows, and an interrupt is noticed."""
    positions = prod(shape) * spec.architecture.positions_a_node
    cost = positions + 1_024 if spec.architecture.attention_heads else 128
    work = _CPU_WORK if accelerator_bytes() is None else _ACCELERATOR_WORK
    return max(1, work // (rows * positions * cost))
