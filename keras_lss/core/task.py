"""What solving gives, and what the trainer and the scores ask of any task. No backend.

An example has an answer, one of the task's symbols, at each of its positions: a circuit's nodes,
a sequence's places or a grid's cells. The number `symbols` itself stands for empty.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ABSENT = -1  # Padding, or nothing.

Ints = NDArray[np.int32]
Batch = dict[str, Any]  # Arrays whose first axis is the examples.


@dataclass(frozen=True)
class Solution:
    """`converged` is true only if the model stopped by its rule, and left nothing empty.

    For a circuit, `values` maps each name to its value, or to `None` for empty. For a task on
    arrays, it has the input's shape, with −1 for empty.
    """

    values: Any
    iterations: int
    converged: bool

    def as_dict(self) -> dict[str, Any]:
        """What `solve --json` prints."""
        return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in vars(self).items()}


class Ending(NamedTuple):
    """Where a model left an example, which may be padded."""

    values: Ints
    iterations: int
    stopped: bool


class Attempt(NamedTuple):
    """A solution, marked against the right answers."""

    example: Any
    solution: Solution
    size: int
    right: np.ndarray  # For each answer.
    solved: bool  # The model stopped by itself, with a right answer.


class BaseTask(ABC):
    """Solving never asks a task for an answer."""

    symbols: int
    answer_kinds: tuple[str, ...] = ("answers",)  # The loss of each is logged.

    @abstractmethod
    def generate(self, size: int, count: int = 1, *, seed: int = 0) -> Iterator[Any]:
        """Seeded examples. It checks its arguments at once, and draws on demand."""

    @abstractmethod
    def evaluate(self, example: Any) -> Ints:
        """The right answer at each position."""

    @abstractmethod
    def mark(self, example: Any, solution: Solution) -> Attempt: ...

    def disputes(self, example: Any) -> bool:
        """Whether a file gives this example answers that the task knows to be wrong."""
        return False

    @abstractmethod
    def places(self, example: Any) -> tuple[Any, Ints]:
        """For a row of scores: the name and the depth of each answer that `mark` marks."""

    @abstractmethod
    def training_batch(
        self, rng: np.random.Generator, recipe: Any, stage: Any, done: float, given: Any
    ) -> dict[str, Batch]:
        """A batch for each of the stage's tables, when the share `done` of it has passed.

        Each holds the network's inputs and the arrays of `core.faults.schedule`. For each position
        it has `answers`, `start`, and `kinds` (ABSENT for padding). For each example it has
        `past` (the iterations that led to `start`), `sharpness` and `seed`.
        """

    @abstractmethod
    def target(self, batch: Mapping[str, Any], values: Any, xp: Any) -> Any:
        """What one correct iteration makes of `values`. `xp` is `numpy` or `keras.ops`."""
