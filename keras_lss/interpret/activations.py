"""Read and patch the activations inside each iteration, by name.

`model.activation_names` lists them, and docs/inside.md gives their shapes.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from numbers import Integral
from types import EllipsisType

import numpy as np
from keras import ops

from keras_lss.errors import InputError, check_cap
from keras_lss.model import LatentSolver
from keras_lss.rollout import Patches, Rollout
from keras_lss.runtime import progress
from keras_lss.runtime.backend import Tensor
from keras_lss.runtime.machine import refuse_over_memory
from keras_lss.tasks.base import Ending, Solution
from keras_lss.tasks.circuits.tokens import equation_tokens

# Given a copy of an activation and the iteration, from 1. It returns what takes the activation's
# place, or changes the copy and returns nothing.
Hook = Callable[[np.ndarray, int], np.ndarray | None]
Hooks = Mapping[str, Hook] | Iterable[tuple[str, Hook]]
_AxisIndex = int | slice | EllipsisType | list[int] | np.ndarray
Index = _AxisIndex | tuple[_AxisIndex, ...]
Iterations = int | Iterable[int] | None  # Counted from 1.

_UNCHECKED_BYTES = 2**28


class Cache(dict[str, np.ndarray]):
    """Activations by name. Each has a first axis for the iterations, so row 0 is iteration 1.

    Attributes:
        labels: For a circuit, every node's name in the arrays' order, hidden nodes included.
        tokens: For a token model, the text of each token. In a batch, both hold a list an example.
        mask: `[*positions]` of the state, or `[examples, *positions]`; false where a smaller
            example of a batch is padded. What an activation holds there means nothing.
    """

    labels: list[str] | list[list[str]] | None = None
    tokens: list[str] | list[list[str]] | None = None
    mask: np.ndarray


def run_with_cache(
    model: LatentSolver,
    circuit: object,
    names: str | Iterable[str] | None = None,
    *,
    hooks: Hooks = (),
    max_iterations: int | None = None,
) -> tuple[Solution | list[Solution], Cache]:
    """Solve an example, and keep its activations at every iteration.

    Args:
        model: A latent model.
        circuit: Whatever `model.solve` takes, or a list of those, which adds an axis for the
            examples, in the cache and in hooks. A batch runs until its last example stops.
        names: Which of `model.activation_names` to keep; by default all.
        hooks: A function of `(activation, iteration)` for any of those names. They run first.
        max_iterations: When to give up; by default as `solve` does.

    Returns:
        The solution, or a list of them, and a `Cache`.

    Examples:
        solution, cache = run_with_cache(model, "a = 3; b = a * a", "attention_0")
    """
    require_latent(model, "reading activations")
    pairs = list(hooks.items() if isinstance(hooks, Mapping) else hooks)
    names = model.activation_names if names is None else names
    wanted = [names] if isinstance(names, str) else list(names)
    for name in [*wanted, *(name for name, _ in pairs)]:
        if name not in model.activation_names:
            known = ", ".join(model.activation_names)
            raise InputError(f"the model has no activation {name!r}; it has {known}")
    check_cap(max_iterations)

    batch = circuit if isinstance(circuit, Iterable) and model.task.is_batch(circuit) else None
    rows: int | slice = 0 if batch is None else slice(None)
    if not (read := [model.read(circuit)] if batch is None else [*model.read_many(batch)]):
        raise InputError(f"the batch holds no {model.task.noun}")
    given, as_read = zip(*read, strict=True)
    shapes = set(map(model.task.shape_of, as_read))
    if len(shapes) > 1 and not model.spec.architecture.ignores_padding:
        raise InputError(f"a batch for this block has one shape, not {sorted(shapes)}")
    caps = [max_iterations or model.task.cap_of(example) for example in as_read]
    mask = state_mask(rollout := Rollout.of(model, as_read))
    # A token model has room for the longest equation at every node. What is left over is cut off.
    tokens = int(mask.sum(axis=-1).max()) if model.factors else None
    endings, seen = _run(rollout, caps, wanted, partial(as_patches, pairs, rows, tokens))

    cache = Cache({n: np.stack([_shown(n, at[n], rows, tokens) for at in seen]) for n in wanted})
    cache.mask = mask[rows, ..., :tokens]
    names_of = list(map(model.task.labels_of, as_read))
    for key in names_of[0]:
        if key != "tokens" or model.spec.architecture.positions_a_node > 1:
            setattr(cache, key, [each[key] for each in names_of][rows])
    return list(map(model.task.solution_of, given, as_read, endings))[rows], cache


def run_with_hooks(
    model: LatentSolver, circuit: object, hooks: Hooks, *, max_iterations: int | None = None
) -> Solution | list[Solution]:
    """As `run_with_cache`, but return only the solution. The model itself is left as it was."""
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


def ablate(index: Index = ..., iterations: Iterations = None) -> Hook:
    """Make a hook that zeroes a part of an activation.

    Args:
        index: A NumPy index of that part, such as a head's number; by default the whole.
        iterations: When to do it, counted from 1; by default always.
    """
    return _setting(index, iterations, lambda activation, _: np.zeros_like(activation))


def patch(source: np.ndarray, index: Index = ..., iterations: Iterations = None) -> Hook:
    """Make a hook that takes a part of an activation from another run.

    Args:
        source: That activation in the other run's cache. Its last iteration serves from then on.
        index: As for `ablate`.
        iterations: As for `ablate`.
    """
    return _setting(index, iterations, lambda _, number: source[min(number, len(source)) - 1])


def _setting(index: Index, iterations: Iterations, new: Callable[..., np.ndarray]) -> Hook:
    """A hook that does `activation[index] = new(activation, iteration)[index]`."""
    numbers = None if iterations is None else _iteration_numbers(iterations)

    def hook(activation: np.ndarray, iteration: int) -> None:
        source = new(activation, iteration)
        try:
            fits = source.ndim == activation.ndim and source[index].shape == activation[index].shape
        except IndexError as error:
            raise InputError(f"the index {index!r} does not fit the activation: {error}") from None
        if not fits:
            raise InputError(f"the source has shape {source.shape}, not {activation.shape}")
        if numbers is None or iteration in numbers:
            activation[index] = source[index]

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


def as_patches(
    hooks: Collection[tuple[str, Hook]], rows: int | slice, tokens: int | None, iteration: int
) -> Patches:
    """For a `Rollout`, whose `rows` the hooks are shown. Hooks of one name run in order."""

    def apply(name: str, tensor: Tensor) -> Tensor:
        activation = _shown(name, whole := np.array(tensor), rows, tokens)
        for hook in (hook for at, hook in hooks if at == name):
            if (result := hook(activation, iteration)) is None:
                continue
            if np.shape(result) != activation.shape:
                raise InputError(
                    f"the hook on {name} returns shape {np.shape(result)}, not {activation.shape}"
                )
            activation[...] = result
        return ops.convert_to_tensor(whole)

    return {name: partial(apply, name) for name, _ in hooks}


def _shown(name: str, activation: np.ndarray, rows: int | slice, tokens: int | None) -> np.ndarray:
    """A view of these examples, and of so many tokens. `logits` are of nodes, not of tokens."""
    if name.startswith(("scores_", "attention_")):
        return activation[rows, ..., :tokens, :tokens]
    return activation[rows] if name == "logits" else activation[rows, ..., :tokens, :]


def require_latent(model: LatentSolver, action: str) -> None:
    if not model.spec:
        raise InputError(f"{action} needs a model that has a task; give LatentSolver task=…")
    model.spec.refuse_baseline(action)


def require_open(model: LatentSolver) -> None:
    """Refuse a model whose heads and MLPs are unknown."""
    if not hasattr(model.block, "head_maps"):
        raise InputError(f"the heads and MLPs inside {model.spec.block} cannot be inspected")


def per_layer(model: LatentSolver, kind: str) -> list[str]:
    """The activations of one kind, such as `heads`, of each attention layer."""
    return [f"{kind}_{layer}" for layer in range(getattr(model.block, "attention_layers", 0))]


def by_node(rollout: Rollout, activation: np.ndarray) -> np.ndarray:
    """A residual stream, or attention weights, with one position for each node."""
    if rollout.model.spec.architecture.positions_a_node > 1:
        return rollout.model.embedding.by_node(rollout.inputs, activation)
    return activation


def state_mask(rollout: Rollout) -> np.ndarray:
    """[batch, *positions of the state]: false for padding."""
    if not rollout.model.factors:
        return rollout.present
    return equation_tokens(rollout.inputs, rollout.model.embedding.vocabulary)[0] > 0
