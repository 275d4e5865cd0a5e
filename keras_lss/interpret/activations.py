"""Read and patch the activations inside each iteration, by name.

`model.activation_names` lists them. For a circuit of N nodes:

    state, input, after_attention_L, after_mlp_L     [N, hidden_dim]
    attention_L                                      [heads, N, N]
    heads_L                                          [heads, N, width of a head]
    logits                                           [N, modulus + 1]

In the token layout, all but `state` and `logits` have a position for each token, not each node.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from keras import ops

from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.spec import default_cap
from keras_lss.core.latent_solver import LatentSolver
from keras_lss.core.rollout import Patches, Rollout
from keras_lss.core.task import Ending, Solution
from keras_lss.errors import InputError
from keras_lss.runtime import progress
from keras_lss.runtime.backend import Tensor

# Given a copy of an activation and the iteration, from 1. It returns what takes the activation's
# place, or changes the copy and returns nothing.
Hook = Callable[[np.ndarray, int], Any]
Hooks = Mapping[str, Hook] | Iterable[tuple[str, Hook]]
Iterations = int | Iterable[int] | None  # Counted from 1.


def run_with_cache(
    model: LatentSolver,
    circuit: str | Circuit,
    names: str | Iterable[str] | None = None,
    *,
    hooks: Hooks = (),
    max_iterations: int | None = None,
) -> tuple[Solution, dict[str, np.ndarray]]:
    """Solve `circuit`, and keep the activations of `names` (by default all), after any hooks.

    Each array has a first axis for the iterations, so row 0 is iteration 1.
    """
    model.spec.refuse_baseline("reading activations")
    given = model.spec.example(circuit)
    as_read = model.spec.as_read(given)
    wanted = (
        model.activation_names if names is None else [names] if isinstance(names, str) else [*names]
    )
    pairs = list(hooks.items() if isinstance(hooks, Mapping) else hooks)
    for name in [*wanted, *(name for name, _ in pairs)]:
        if name not in model.activation_names:
            known = ", ".join(model.activation_names)
            raise InputError(f"the model has no activation {name!r}; it has {known}")
    if max_iterations is not None and max_iterations < 1:
        raise InputError(f"max_iterations must be at least 1, not {max_iterations}")

    rollout, steps = Rollout.of(model, [as_read]), []
    cap = max_iterations or default_cap(len(as_read))
    with progress.shown("iterating", cap):
        for step in rollout.steps(cap, wanted, patches_at=partial(as_patches, pairs)):
            steps.append(step)
            progress.advance(1)
            if step.stopped[0]:
                break
    ending = Ending(rollout.values[0], len(steps), bool(steps[-1].stopped[0]))
    cache = {name: np.stack([step.activations[name][0] for step in steps]) for name in wanted}
    return model.spec.solution(given, as_read, ending), cache


def run_with_hooks(
    model: LatentSolver, circuit: str | Circuit, hooks: Hooks, *, max_iterations: int | None = None
) -> Solution:
    """Solve `circuit` with `hooks` in place. The model itself is left as it was."""
    return run_with_cache(model, circuit, (), hooks=hooks, max_iterations=max_iterations)[0]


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


def as_patches(hooks: Collection[tuple[str, Hook]], iteration: int) -> Patches:
    """For a `Rollout` of one circuit. Hooks of one name run in order."""

    def apply(name: str, tensor: Tensor) -> Tensor:
        activation = np.array(tensor[0])
        for hook in (hook for at, hook in hooks if at == name):
            if (result := hook(activation, iteration)) is None:
                continue
            if np.shape(result) != activation.shape:
                raise InputError(
                    f"the hook on {name} returns shape {np.shape(result)}, not {activation.shape}"
                )
            activation = np.array(result, activation.dtype)
        return ops.convert_to_tensor(activation[None])

    return {name: partial(apply, name) for name, _ in hooks}
