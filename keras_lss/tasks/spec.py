"""Which arrays a model takes, and how they become its input. No backend."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_lss.core.spec import ModelSpec, Shape
from keras_lss.core.task import ABSENT, Batch, Ending, Ints, Solution
from keras_lss.errors import InputError, located
from keras_lss.recipe.table import Table, validate
from keras_lss.runtime.machine import refuse_over_memory, visible_gpus
from keras_lss.tasks.arrays import read_arrays
from keras_lss.tasks.settings import Architecture, ArrayTaskTable
from keras_lss.tasks.task import AXES, MAX_CELLS, Example, symbols_of

_CPU_NUMBERS = 2**18  # In the state of a batch that stays in the processor's cache.


class _Checked(Table):
    task: ArrayTaskTable
    model: Architecture


class ArraySpec(ModelSpec):
    noun = "example"
    input_fields = ("x",)

    @classmethod
    def checked(cls, config: Mapping[str, Any]) -> Self:
        model = {key: value for key, value in config.items() if key != "task"}
        checked = validate(_Checked, {"task": config["task"], "model": model})
        return cls(checked.task, checked.model)

    @property
    def symbols(self) -> int:
        return self.task.symbols

    @property
    def input_symbols(self) -> int:
        return self.task.input_symbols

    @property
    def default_sizes(self) -> tuple[int, ...]:
        return (self.task_table.size,)

    @property
    def axes(self) -> tuple[str, ...]:
        return AXES[self.task.positions]

    def example(self, given: object) -> Example:
        if isinstance(given, str):
            given = self.task.parse(given)
        example = given if isinstance(given, Example) else Example(given)  # type: ignore[arg-type]
        # Only a task's own examples are padded.
        least = ABSENT if isinstance(given, Example) and not given.place else 0
        x, y = symbols_of("x", example.x, self.axes, self.input_symbols, least), example.y
        if y is not None:
            y = symbols_of("y", y, self.axes, self.symbols + (least < 0), least)
            if x.shape != y.shape:
                raise InputError(f"x and y must have one shape, not {x.shape} and {y.shape}")
        return Example(x, y, example.place)

    def as_read(self, example: Example) -> Example:
        self._check_cells(example.x.size)
        self.task.check(example.x)
        return example

    def read(self, path: Path, **flags: Any) -> Iterator[Example]:
        for flag in flags.keys() - set(self.task.flags):
            raise InputError(f"--{flag} has no effect on the task {self.task_table.kind}")
        if path.suffix.lower() == ".npz":
            with located(path):
                examples = self.paired(*read_arrays(path), f"{path}: ")
        else:
            examples = self.task.read(path, **flags)
        found = False
        for example in examples:
            with located(example.place or path):
                example, found = self.as_read(self.example(example)), True
            yield example
        if not found:
            raise InputError(f"{path}: holds no example")

    def paired(self, x: Any, y: Any = None, source: str = "") -> Iterator[Example]:
        """The examples in whole arrays of inputs and, if they are known, answers."""
        axes = ("examples", *self.axes)
        x = symbols_of("x", x, axes, self.input_symbols)
        if y is not None and (y := symbols_of("y", y, axes, self.symbols)).shape != x.shape:
            raise InputError(f"x and y must have one shape, not {x.shape} and {y.shape}")
        return (
            Example(x[row], None if y is None else y[row], f"{source}example {row + 1}")
            for row in range(len(x))
        )

    def check_size(self, size: int) -> None:
        self._check_cells(size ** len(self.axes))

    def _check_cells(self, cells: int) -> None:
        if cells > MAX_CELLS:
            raise InputError(f"{cells:,} cells are over the limit of {MAX_CELLS:,}")
        if (needed := self.solving_bytes(cells)) > 2**28 and not visible_gpus():
            refuse_over_memory(needed, f"an example of {cells:,} cells", "use a smaller one")

    def shape(self, example: Example, padded: bool = False) -> Shape:
        return example.x.shape

    def inputs(self, examples: Sequence[Example], shape: Shape) -> Batch:
        return {"x": np.stack([example.x for example in examples])}

    def blank_inputs(self, rows: int, shape: Shape | None = None) -> Batch:
        shape = shape or (self.task_table.size or 4,) * len(self.axes)
        return {"x": np.full((rows, *shape), ABSENT, np.int32)}

    def present(self, inputs: Mapping[str, Any]) -> Any:
        return inputs["x"] != ABSENT

    def rows_on_cpu(self, shape: Shape, count: int) -> int:
        """A power of two, so that few shapes are compiled."""
        fit = max(1, _CPU_NUMBERS // (prod(shape) * self.hidden_dim))
        return 1 << min(fit.bit_length() - 1, (count - 1).bit_length())

    def default_cap(self, example: Example) -> int:
        return self.task.max_iterations(example.x)

    def solution(self, example: Example, as_read: Example, ending: Ending) -> Solution:
        return self.task.solution(example.x, ending)

    def show(self, example: Example, solution: Solution) -> str:
        return self.task.show(example.x, solution.values)

    def unstack(self, batch: Any) -> list[Example] | None:
        return None if isinstance(batch, Mapping) else list(self.paired(batch))

    def stacked(self, batch: Any, solutions: Iterable[Solution]) -> Ints:
        return np.stack([solution.values for solution in solutions])
