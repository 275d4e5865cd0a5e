"""Read and patch the activations inside each iteration, by name.

`model.activation_names` lists them, and docs/inside.md gives their shapes.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from keras import ops

from keras_lss.core.latent_solver import LatentSolver
from keras_lss.core.rollout import Patches, Rollout
from keras_lss.core.task import Ending
from keras_lss.errors import InputError, check_cap
from keras_lss.runtime import progress
from keras_lss.runtime.backend import Tensor
from keras_lss.runtime.machine import refuse_over_memory

# Given a copy of an activation and the iteration, from 1. It returns what takes the activation's
# place, or changes the copy and returns nothing.
Hook = Callable[[np.ndarray, int], Any]
Hooks = Mapping[str, Hook] | Iterable[tuple[str, Hook]]
Iterations = int | Iterable[int] | None  # Counted from 1.

_UNCHECKED_BYTES = 2**28


class Cache(dict[str, np.ndarray]):
    """Activations by name. Each has a first axis for the iterations, so row 0 is iteration 1.

    For a circuit, `labels` names every node in the arrays' order, hidden nodes included, and
    `tokens` spells the positions of the token layout. For a batch, each holds a list an example.
    """

    labels: list[Any] | None = None
    tokens: list[Any] | None = None


def run_with_cache(
    model: LatentSolver,
    circuit: Any,
    names: str | Iterable[str] | None = None,
    *,
    hooks: Hooks = (),
    max_iterations: int | None = None,
) -> tuple[Any, Cache]:
    """Solve an example, and keep the activations of `names` (by default all), after any hooks.

    `circuit` is whatever `model.solve` takes, or a batch of those. A batch gives a list of
    solutions, and its activations have an axis for the examples, in the cache and in hooks.
    It runs until the last example stops. Smaller examples are padded.
    """
    model.spec.refuse_baseline("reading activations")
    pairs = list(hooks.items() if isinstance(hooks, Mapping) else hooks)
    names = model.activation_names if names is None else names
    wanted = [names] if isinstance(names, str) else list(names)
    for name in [*wanted, *(name for name, _ in pairs)]:
        if name not in model.activation_names:
            known = ", ".join(model.activation_names)
            raise InputError(f"the model has no activation {name!r}; it has {known}")
    check_cap(max_iterations)

    batched = model.task.is_batch(circuit)
    rows: Any = slice(None) if batched else 0
    if not (read := [*model.read_many(circuit)] if batched else [model.read(circuit)]):
        raise InputError(f"the batch holds no {model.task.noun}")
    given, as_read = zip(*read, strict=True)
    shapes = set(map(model.task.shape_of, as_read))
    if len(shapes) > 1 and not model.spec.architecture.ignores_padding:
        raise InputError(f"a batch for this block has one shape, not {sorted(shapes)}")
    caps = [max_iterations or model.task.cap_of(example) for example in as_read]
    patches_at = partial(as_patches, pairs, rows=rows)
    endings, seen = _run(Rollout.of(model, as_read), caps, wanted, patches_at)

    cache = Cache({name: np.stack([each[name][rows] for each in seen]) for name in wanted})
    names_of = [model.task.labels_of(example) for example in as_read]
    for key in names_of[0]:
        if key != "tokens" or model.spec.architecture.positions_a_node > 1:
            setattr(cache, key, [each[key] for each in names_of][rows])
    return list(map(model.task.solution_of, given, as_read, endings))[rows], cache


def run_with_hooks(
    model: LatentSolver, circuit: Any, hooks: Hooks, *, max_iterations: int | None = None
) -> Any:
    """Solve an example or a batch with `hooks` in place. The model itself is left as it was."""
    return run_with_cache(model, circuit, (), hooks=hooks, max_iterations=max_iterations)[0]


def _run(
    rollout: Rollout, caps: list[int], record: list[str], patches_at: Callable[[int], Patches]
) -> tuple[list[Ending], list[dict[str, np.ndarray]]]:
    """Where each example ends, and the activations of each iteration."""
    endings: dict[int, Ending] = {}
    seen = []
    with progress.shown("iterating", max(caps)):
        for number, stopped, activations in rollout.steps(None, record, patches_at=patches_at):
            seen.append(activations)
            if (size := number * sum(x.nbytes for x in activations.values())) > _UNCHECKED_BYTES:
                refuse_over_memory(size, f"a cache of {number:,} iterations", "pass fewer names")
            for row in np.flatnonzero(stopped | np.equal(caps, number)).tolist():
                endings.setdefault(row, Ending(rollout.values[row], number, bool(stopped[row])))
            progress.advance(1)
            if len(endings) == len(caps):
                break
    return [endings[row] for row in range(len(caps))], seen


def ablate(index: Any = ..., iterations: Iterations = None) -> Hook:
    """A hook that zeroes `activation[index]`, such as one head, at these iterations or at all."""
    return _setting(index, iterations, lambda activation, _: np.zeros_like(activation))


def patch(source: np.ndarray, index: Any = ..., iterations: Iterations = None) -> Hook:
    """A hook that takes `activation[index]` from another run's cache, whose last row lasts."""

    def row(activation: np.ndarray, iteration: int) -> np.ndarray:
        if source.shape[1:] != activation.shape:
            raise InputError(f"the source has shape {source.shape[1:]}, not {activation.shape}")
        return source[min(iteration, len(source)) - 1]

    return _setting(index, iterations, row)


def _setting(index: Any, iterations: Iterations, new: Hook) -> Hook:
    """A hook that does `activation[index] = new(activation, iteration)[index]`."""
    numbers = None if iterations is None else _iteration_numbers(iterations)

    def hook(activation: np.ndarray, iteration: int) -> None:
        try:
            part = new(activation, iteration)[index]
        except IndexError as error:
            raise InputError(
                f"the index {index!r} does not fit an activation of shape "
                f"{activation.shape}: {error}"
            ) from None
        if numbers is None or iteration in numbers:
            activation[index] = part

    return hook


def _iteration_numbers(iterations: int | Iterable[int]) -> Collection[int]:
    if isinstance(iterations, range) and 0 < iterations.start <= iterations.stop:
        return iterations  # It may be too long to list.
    numbers = list(iterations) if isinstance(iterations, Iterable) else [iterations]
    if bad := [n for n in numbers if not isinstance(n, Integral) or int(n) < 1]:
        raise InputError(
            f"iterations are whole numbers that count from 1, not {bad[0]!r}; "
            "row 0 of a cache is iteration 1"
        )
    return numbers


def as_patches(hooks: Collection[tuple[str, Hook]], iteration: int, rows: Any = 0) -> Patches:
    """For a `Rollout`, whose `rows` the hooks are shown. Hooks of one name run in order."""

    def apply(name: str, tensor: Tensor) -> Tensor:
        activation = np.array(tensor)[rows]
        for hook in (hook for at, hook in hooks if at == name):
            if (result := hook(activation, iteration)) is None:
                continue
            if np.shape(result) != activation.shape:
                raise InputError(
                    f"the hook on {name} returns shape {np.shape(result)}, not {activation.shape}"
                )
            activation = np.array(result, activation.dtype)
        return ops.convert_to_tensor(activation.reshape(tensor.shape))

    return {name: partial(apply, name) for name, _ in hooks}
