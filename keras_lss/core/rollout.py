"""A batch in mid-solve, held from Python so that it can be watched and upset."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from keras_lss.core import loop
from keras_lss.core.block import Hooks
from keras_lss.core.layers import where_rows
from keras_lss.core.task import ABSENT, Batch, Ints, enclosing
from keras_lss.runtime.backend import Tensor

Patches = Mapping[str, Callable[[Tensor], Tensor]]

_MOST = 2**31 - 1


class Step(NamedTuple):
    number: int  # From 1.
    stopped: np.ndarray  # [batch]: whether the model's rule says stop.
    activations: dict[str, np.ndarray]


class Rollout:
    """Starts with every position empty. `values` is [batch, *positions], as is `present`."""

    def __init__(self, model: Any, inputs: Batch) -> None:
        self.model = model
        self.inputs = inputs
        shape = self.present.shape
        self.state: Tensor = np.zeros(model.state_shape(shape), np.float32)
        self.values: Ints = np.full(shape, model.empty, np.int32)
        self.iterations: Ints = np.zeros(shape[0], np.int32)
        self.stopped = np.zeros(shape[0], bool)
        # The state catches up with both when it next runs.
        self._restarted, self._overwritten = np.ones(shape[0], bool), np.zeros(shape, bool)
        self._functions: dict[Any, Callable[..., Any]] = {}

    @classmethod
    def of(cls, model: Any, examples: Sequence[Any]) -> Self:
        """`examples` have been through `spec.as_read`."""
        shape = enclosing(map(model.task.shape_of, examples))
        return cls(model, model.task.batch_of(examples, shape))

    @property
    def present(self) -> np.ndarray:
        return self.model.task.present_in(self.inputs)

    @property
    def slots(self) -> np.ndarray:
        return self.model.task.slots_in(self.inputs)

    def run(self, caps: Any, busy: int = 1, budget: int = _MOST) -> None:
        """Go on without leaving the device; see `loop.iterate`."""
        caps = np.broadcast_to(np.minimum(caps, _MOST), self.stopped.shape)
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
            standing, seen = function(*self._arguments())
            self._take(standing)
        else:
            self.run(_MOST, budget=1)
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

    def restart(self, row: int, example: Any) -> None:
        for field, array in self.model.task.batch_of([example], self.values.shape[1:]).items():
            self.inputs[field][row] = array[0]
        self.values[row], self.iterations[row], self.stopped[row] = self.model.empty, 0, False
        self._restarted[row], self._overwritten[row] = True, False

    def fork(self, rows: Any = slice(None)) -> Self:
        """A copy that goes on by itself, with all the rows or only these."""
        twin = copy.copy(self)
        twin.inputs = {field: array[rows].copy() for field, array in self.inputs.items()}
        for name in ("state", "values", "iterations", "stopped", "_restarted", "_overwritten"):
            setattr(twin, name, np.asarray(getattr(self, name))[rows].copy())
        return twin

    def _compiled(self, key: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        if key not in self._functions:
            self._functions[key] = self.model.compiled_functions.get(
                key, partial(function, self.model)
            )
        return self._functions[key]

    def _arguments(self) -> tuple[Any, ...]:
        standing = loop.Standing(self.state, self.values, self.iterations, self.stopped)
        return self.inputs, standing, self._restarted, self._overwritten

    def _take(self, standing: loop.Standing) -> None:
        self.state = standing.state
        self.values, self.iterations, self.stopped = map(np.array, standing[1:])
        self._restarted = np.zeros_like(self._restarted)
        self._overwritten = np.zeros_like(self._overwritten)


def _current(
    model: Any, inputs: Batch, standing: loop.Standing, restarted: Tensor, overwritten: Tensor
) -> tuple[loop.Prepared, loop.Standing]:
    prepared = loop.prepare(model, inputs)
    state = where_rows(restarted, model.hold(prepared.for_block, standing.values), standing.state)
    state = model.overwrite(prepared.for_block, state, standing.values, overwritten)
    return prepared, standing._replace(state=state)


def _run(model: Any, *arguments: Any) -> loop.Standing:
    return loop.iterate(model, *_current(model, *arguments[:-3]), *arguments[-3:])


def _once(
    record: Sequence[str], patches: Patches, model: Any, *arguments: Any
) -> tuple[loop.Standing, dict[str, Tensor]]:
    seen: dict[str, Tensor] = {}

    def hook(name: str, activation: Tensor) -> Tensor:
        seen[name] = patches[name](activation) if name in patches else activation
        return seen[name]

    hooks = Hooks({name: partial(hook, name) for name in (*record, *patches)})
    current = _current(model, *keras.tree.map_structure(ops.convert_to_tensor, arguments))
    return loop.iterate_once(model, *current, hooks), seen
