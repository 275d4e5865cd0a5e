"""The one interface between a task and everything else. No backend.

A network sees an example as named integer arrays, the task's input fields, laid out over positions:
a circuit's nodes, a sequence's places, a grid's cells. Some positions are slots, which each hold
an answer. An answer is one of the task's symbols, and the number `symbols` itself stands for empty.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from keras_lss.errors import InputError
from keras_lss.tasks.layout import Layout

ABSENT = -1  # Padding, or nothing.

Ints = NDArray[np.int32]
Array: TypeAlias = Any  # Of NumPy or of the backend.
Batch = dict[str, Array]  # Arrays whose first axis is the examples.
Shape = tuple[int, ...]  # Of one example's positions.
ExampleT = TypeVar("ExampleT")
SolveMany = Callable[[Array], Iterator["Solution"]]


@dataclass(frozen=True)
class Solution:
    """`converged` is true only if the model stopped by its rule, and left nothing empty.

    For a circuit, `values` maps each name to its value, or to `None` for empty. For a task on
    arrays, it has an entry for each slot of the answer, with −1 for empty.
    """

    values: Any
    iterations: int
    converged: bool
    problem = cast(str | None, None)  # See `CheckedSolution`.

    def as_dict(self) -> dict[str, object]:
        """What `solve --json` prints."""
        known = ((key, entry) for key, entry in vars(self).items() if entry is not None)
        return {key: x.tolist() if isinstance(x, np.ndarray) else x for key, x in known}

    def _reply(self, **answer: object) -> dict[str, object]:
        """For a subclass that prints its answer in a form of its own."""
        return answer | {"iterations": self.iterations, "converged": self.converged}


@dataclass(frozen=True)
class CheckedSolution(Solution):
    """Of a task that checks a finished answer. `problem` says why it has not converged."""

    problem: str | None = field(default=None, kw_only=True)


class Ending(NamedTuple):
    """Where a model left an example, which may be padded."""

    values: Ints
    iterations: int
    stopped: bool
    factors_right: bool | None = None  # Whether a state of several factors still spells its input.


class Attempt(NamedTuple):
    """A solution, marked against the right answers."""

    example: Any
    solution: Solution
    size: int
    right: np.ndarray  # For each answer.
    solved: bool  # The model stopped by itself, with a right answer.


def padded_size(positions: int) -> int:
    """The next of 32, 48, 64, 96, 128, …: few compilations, and at most a third padding."""
    step = 2 ** max((positions - 1).bit_length() - 2, 0)
    return max(32, -(-positions // step) * step)


def enclosing(shapes: Iterable[Shape]) -> Shape:
    return tuple(map(max, zip(*shapes, strict=True)))


def padded(arrays: Sequence[np.ndarray], shape: Shape | None = None) -> Ints:
    """[arrays, *shape], with ABSENT past the end of each. By default the shape just holds them."""
    shape = shape or enclosing(array.shape for array in arrays)
    batch = np.full((len(arrays), *shape), ABSENT, np.int32)
    for row, array in zip(batch, arrays, strict=True):
        row[*map(slice, array.shape)] = array
    return batch


class BaseTask(ABC, Generic[ExampleT]):
    default_block: ClassVar[str] = "local"
    input_fields: ClassVar[tuple[str, ...]]  # All that a network is ever given of an example.
    noun: ClassVar[str] = "example"
    unit: ClassVar[str] = "cells"  # What its positions are called.
    answer_kinds: ClassVar[tuple[str, ...]] = ("answers",)  # The loss of each is logged.
    has_depths: ClassVar[bool] = False  # Whether `places` says how deep each answer lies.
    given_only: ClassVar[bool] = False  # It draws nothing; a user's examples settle it.

    flags: tuple[str, ...] = ()  # The options of `solve` that its reader takes.
    symbols: int

    def check_settings(self) -> None:
        """Raise `InputError` if a subclass has left an attribute unset."""

    @property
    def position_axes(self) -> tuple[str, ...]:
        return (self.unit,)

    @property
    def cell_symbols(self) -> int:
        """How many symbols a position can hold, if the input has one at each."""
        return 0

    # From what a user gives to a network's input, and back. None of these looks at an answer.

    @abstractmethod
    def as_example(self, given: object, largest: int, **options: object) -> ExampleT:
        """From text, or whatever else `solve` takes. A parser gives up past the size `largest`."""

    @abstractmethod
    def examples_in(self, path: Path, largest: int, **flags: object) -> Iterator[ExampleT]:
        """Those of a file, each with its `place` and any answers that the file gives."""

    @abstractmethod
    def check_example(self, example: ExampleT) -> None:
        """Refuse one that makes no sense, or is of another task."""

    def is_batch(self, given: object) -> bool:
        """Whether this is several examples."""
        return isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)

    @abstractmethod
    def shape_of(self, example: ExampleT) -> Shape: ...

    def size_of(self, example: ExampleT) -> int:
        """As `generate` counts it."""
        return max(self.shape_of(example))

    @abstractmethod
    def batch_of(self, examples: Sequence[ExampleT], shape: Shape) -> Batch:
        """The input fields, padded to `shape`."""

    def blank_batch(self, rows: int, shape: Shape | None = None) -> Batch:
        """Padding alone; by default of some small shape."""
        size = (rows, *(shape or (4,) * len(self.position_axes)))
        return {name: np.full(size, ABSENT, np.int32) for name in self.input_fields}

    def present_in(self, inputs: Mapping[str, Array]) -> Array:
        """[batch, *shape]: false for padding."""
        return inputs[self.input_fields[0]] != ABSENT

    def slots_in(self, inputs: Mapping[str, Array]) -> Array:
        """[batch, *shape]: true where an answer stands."""
        return self.present_in(inputs)

    @abstractmethod
    def cap_of(self, example: ExampleT) -> int:
        """The iterations after which solving gives up."""

    @abstractmethod
    def solution_of(self, example: ExampleT, as_read: ExampleT, ending: Ending) -> Solution:
        """`as_read` is the example in the order in which the model read it."""

    @abstractmethod
    def shown(self, example: ExampleT, solution: Solution) -> str:
        """For the terminal."""

    def paired(self, x: Array, y: Array = None) -> Iterator[ExampleT]:
        """The examples in whole arrays of inputs and, if they are known, answers."""
        raise InputError(f"(x, y) is for a task on arrays; pass a file of {self.noun}s")

    def predicted(self, batch: Array, solve_many: SolveMany) -> Array | None:
        """What `predict` gives; `None` if `batch` is the input of one call of the model."""
        return None

    # Examples with their answers, for training and scoring. Solving calls none of these.

    @abstractmethod
    def generate(self, size: int, count: int = 1, *, seed: int = 0) -> Iterator[ExampleT]:
        """Seeded examples. It checks its arguments at once, and draws on demand."""

    def how_drawn(self, shape: str, depth: int | None, leaves: int | None) -> dict[str, object]:
        """The keywords of `generate` for these flags."""
        if (shape, depth, leaves) != ("random", None, None):
            raise InputError("--shape, --depth or --leaves needs a model of circuits")
        return {}

    @abstractmethod
    def to_text(self, example: ExampleT) -> str:
        """What `generate` prints, and `examples_in` reads."""

    def training_examples(self, rng: np.random.Generator, size: int, count: int) -> list[ExampleT]:
        """With their answers."""
        raise NotImplementedError

    def training_shape(self, size: int) -> Shape:
        """What training examples of this size are padded to."""
        raise NotImplementedError

    @abstractmethod
    def answers_in(self, examples: Sequence[ExampleT], shape: Shape) -> Ints:
        """[batch, *shape]: the right answer in each slot; ABSENT where it is not known."""

    def target(self, batch: Mapping[str, Array], values: Array, xp: ModuleType) -> Array:
        """What one correct iteration makes of `values`. `xp` is `numpy` or `keras.ops`."""
        raise InputError('this task gives no correct step; use loss.kind = "self_scheduled"')

    @abstractmethod
    def mark(self, example: ExampleT, solution: Solution) -> Attempt: ...

    @abstractmethod
    def places(self, example: ExampleT) -> tuple[Array, Ints]:
        """For a row of scores: the name and the depth of each answer that `mark` marks."""

    def disputes(self, example: ExampleT) -> bool:
        """Whether a file gives other answers for it than the task works out."""
        return False

    def depths_of(self, example: ExampleT) -> np.ndarray:
        """Of each slot. Where there are no depths, its position's number in reading order."""
        return np.flatnonzero(self.slots_in(self.batch_of([example], self.shape_of(example))))

    def labels_of(self, example: ExampleT) -> dict[str, list[str]]:
        """The `labels` and `tokens` of a cache of activations, if it has any."""
        return {}

    @abstractmethod
    def layout_of(self, example: ExampleT) -> Layout:
        """How `trace` names and places its positions."""


class Dataset(Generic[ExampleT]):
    """A user's own examples, to train on in place of drawn ones."""

    kind: str  # Of the task that a model of them keeps.
    digest: str  # By which a run knows them.
    task_keys: dict[str, object]  # Their `size`, and that task's `options`.
    examples: list[ExampleT]
    validates: ClassVar[bool] = True  # Whether some of them are held out, and some are scored.

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, row: int) -> ExampleT:
        return self.examples[row]

    def __iter__(self) -> Iterator[ExampleT]:
        return iter(self.examples)

    def as_pair(self) -> tuple[Array, Array]:
        """Its inputs and answers, as a task's `paired` takes them."""
        raise NotImplementedError
