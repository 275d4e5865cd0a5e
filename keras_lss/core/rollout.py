"""A batch of circuits in mid-solve, held from Python so that it can be watched and upset."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
from keras import ops

from keras_lss.circuits.circuit import ABSENT, Batch, Circuit, Ints, stack
from keras_lss.circuits.inputs import model_inputs
from keras_lss.core import loop
from keras_lss.core.layers import Hooks
from keras_lss.runtime.backend import Tensor

Patches = Mapping[str, Callable[[Tensor], Tensor]]

_MOST = 2**31 - 1


class Step(NamedTuple):
    number: int  # From 1.
    stopped: np.ndarray  # [batch]: whether the model's rule says stop.
    activations: dict[str, np.ndarray]


class Rollout:
    """Starts with every node empty. `values` is [batch, nodes], with the modulus for empty."""

    def __init__(self, model: loop.Recurrent, inputs: Batch) -> None:
        self.model = model
        self.inputs = inputs
        rows, nodes = inputs["names"].shape
        self.state: Tensor = np.zeros((rows, nodes, model.anchor.hidden_dim), np.float32)
        self.values: Ints = np.full((rows, nodes), model.empty, np.int32)
        self.iterations: Ints = np.zeros(rows, np.int32)
        self.stopped = np.zeros(rows, bool)
        self._overwritten = np.ones((rows, nodes), bool)  # There the state is the value's.
        self._functions: dict[Any, Callable[..., Any]] = {}

    @classmethod
    def of(cls, model: loop.Recurrent, circuits: Sequence[Circuit]) -> Self:
        """`circuits` have been through `spec.as_read`."""
        return cls(model, model_inputs(stack(circuits)))

    def run(self, caps: Any, busy: int = 1, budget: int = _MOST) -> None:
        """Go on without leaving the device; see `loop.iterate`."""
        caps = np.broadcast_to(np.minimum(caps, _MOST), self.stopped.shape)
        limits = (np.array(number, np.int32) for number in (caps, busy, budget))
        self._take(self._compiled("run", _run)(*self._arguments(), *limits))

    def step(self, record: Iterable[str] = (), patches: Patches | None = None) -> Step:
        """One iteration of every circuit, stopped or not.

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

        With `until_still`, a circuit counts as stopped only if no value moved either. That is for
        after a fault: a continuous model's rule would stop at once, as a wrong node is not empty.
        """
        for number in count(1) if limit is None else range(1, limit + 1):
            before = self.values
            step = self.step(record, patches_at(number))
            still = (self.values == before).all(axis=1) if until_still else True
            yield Step(number, step.stopped & still, step.activations)

    def overwrite(self, values: Ints) -> None:
        """Put `values` into the state, wherever they are not ABSENT."""
        hit = values != ABSENT
        self.values = np.where(hit, values, self.values).astype(np.int32)
        self._overwritten = self._overwritten | hit

    def restart(self, row: int, circuit: Circuit) -> None:
        for field, array in model_inputs(stack([circuit], self.values.shape[1])).items():
            self.inputs[field][row] = array[0]
        self.values[row], self._overwritten[row] = self.model.empty, True
        self.iterations[row], self.stopped[row] = 0, False

    def fork(self) -> Self:
        twin = copy.copy(self)
        for name in ("inputs", "values", "iterations", "stopped", "_overwritten"):
            setattr(twin, name, copy.deepcopy(getattr(self, name)))
        return twin

    def _compiled(self, key: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        if key not in self._functions:
            self._functions[key] = self.model.compiled_functions.get(
                key, partial(function, self.model)
            )
        return self._functions[key]

    def _arguments(self) -> tuple[Any, ...]:
        standing = loop.Standing(self.state, self.values, self.iterations, self.stopped)
        return self.inputs, standing, self._overwritten

    def _take(self, standing: loop.Standing) -> None:
        self.state = standing.state
        self.values, self.iterations, self.stopped = map(np.array, standing[1:])
        self._overwritten = np.zeros_like(self._overwritten)


def _current(model: loop.Recurrent, standing: loop.Standing, overwritten: Tensor) -> loop.Standing:
    embedded = model.anchor.embed(standing.values)
    return standing._replace(state=ops.where(overwritten[..., None], embedded, standing.state))


def _run(
    model: loop.Recurrent, inputs: Batch, standing: loop.Standing, overwritten: Tensor, *limits: Any
) -> loop.Standing:
    return loop.iterate(model, inputs, _current(model, standing, overwritten), *limits)


def _once(
    record: Sequence[str], patches: Patches, model: loop.Recurrent, *arguments: Any
) -> tuple[loop.Standing, dict[str, Tensor]]:
    inputs = {field: ops.convert_to_tensor(array) for field, array in arguments[0].items()}
    standing = loop.Standing(*map(ops.convert_to_tensor, arguments[1]))
    seen: dict[str, Tensor] = {}

    def hook(name: str, activation: Tensor) -> Tensor:
        seen[name] = patches[name](activation) if name in patches else activation
        return seen[name]

    hooks = Hooks({name: partial(hook, name) for name in (*record, *patches)})
    prepared, old = model.recurrence.prepare(inputs, None), _current(model, standing, arguments[2])
    return loop.iterate_once(model, inputs, prepared, old, hooks), seen
