"""A task on sequences or grids. Its one input field, `x`, has a symbol at each position.

By default every position needs an answer. If the answer has another length, input and answer lie
over each other on one tape, as long as the longer of them. A cell's symbol then also says whether
it is past the input, and whether it is a slot. An answer of a fixed length, such as one label,
stands at the tape's end, and any other at its start.
"""

import inspect
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from keras_lss.core.layout import Layout
from keras_lss.core.task import (
    ABSENT,
    Attempt,
    BaseTask,
    Batch,
    Ending,
    Ints,
    Shape,
    Solution,
    padded,
)
from keras_lss.errors import InputError, located, users_code
from keras_lss.runtime.limits import MAX_CELLS
from keras_lss.tasks.files import from_json, read_arrays, read_lines
from keras_lss.tasks.lengths import require_scored, scored_length, symbols_of, unpadded

Positions = Literal["sequence", "grid"]

AXES = {"sequence": ("length",), "grid": ("height", "width")}

_CELLS_AT_A_TIME = 2**14
_MOST_TRACED = 256 * 256


@dataclass(frozen=True, eq=False)
class Example:
    x: Ints
    y: Ints | None = None  # The right answers, if they are known. −1 is not scored.
    place: str = ""  # Where a file holds it.
    answer_length: int | None = None  # If the task does not settle it.


class Task(BaseTask):
    """Subclass it, set the first three attributes, and write `draw`. The rest is optional.

    A recipe names it in `task.kind`, and gives its constructor's arguments in `task.options`.
    """

    symbols: int  # An answer is from 0 to symbols − 1.
    input_symbols: int
    positions: Positions = "sequence"
    options: dict[str, Any]  # What it was constructed with.
    symbol_names: Sequence[str] = ()  # For `trace`, in place of their numbers,
    symbol_glyphs: Sequence[str] = ()  # and a character for each, if a name would not fit a cell.

    input_fields = ("x",)
    flags: tuple[str, ...] = ("answer_length",)
    reads_npz = False  # Whether its own `read` is asked for a .npz file too.
    endpoints = "keras_lss.tasks.serving.ArrayEndpoints"

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        task = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        task.options = dict(zip(names, arguments, strict=False)) | keywords
        return task

    def draw(self, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        """Inputs and final answers: integer arrays with `count` examples each.

        An input of −1 is padding, and an answer of −1 is not scored.
        """
        raise NotImplementedError("a task defines draw(rng, size, count)")

    def draw_for_training(self, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        """It is called at every step, so a task whose examples are dear may reuse some here."""
        return self.draw(rng, size, count)

    def answer_length(self, length: Any) -> Any:
        """For an input of this length; 1 for a label. The export calls it with a tensor."""
        return length

    def correct_step(self, x: Any, values: Any, xp: Any) -> Any:
        """What one correct iteration makes of a batch of `values`, for `loss.kind = "supervised"`.

        `xp` is `numpy` or `keras.ops`, and `symbols` stands for empty.
        """
        return super().target({}, values, xp)

    def is_right(self, x: Ints, y: Ints | None, values: Ints) -> bool:
        """For scoring. A task with several right answers, or that needs no `y`, overrides it."""
        if y is None:
            raise InputError("has no answers, y, to score against")
        scored = self._scored(x, y)
        return bool(scored.any() and np.all((values == y)[scored]))

    def max_iterations(self, x: Ints) -> int:
        """After how many solving gives up. If the answer is longer, `x` is the whole tape."""
        return 2 * x.size + 8

    def check(self, x: Ints) -> None:
        """Raise `InputError` for an input whose symbols are in range, and which makes no sense."""

    def solution(self, x: Ints, ending: Ending) -> Solution:
        """It may label the finished answer, and must never change it."""
        padding = self.is_aligned and x == ABSENT
        values = np.where((ending.values == self.symbols) | padding, ABSENT, ending.values)
        full = bool(np.all((values != ABSENT) | padding))
        return Solution(values, ending.iterations, ending.stopped and full)

    def parse(self, text: str) -> Any:
        """One input, from the text that `model.solve` is given."""
        return Example(*from_json(text))

    def read(self, path: Path, **flags: Any) -> Iterator[Example]:
        """The examples in a .npz file, in a folder of HRM's, or in JSON Lines."""
        if path.suffix.lower() == ".npz" or path.is_dir():
            with located(path):
                return self.paired(*read_arrays(path, self.positions == "grid"), f"{path}: ")
        return (Example(*fields) for fields in read_lines(path))

    def to_text(self, example: Example) -> str:
        return json.dumps({"x": example.x.tolist(), "y": np.asarray(example.y).tolist()})

    def show(self, x: Ints, values: Ints) -> str:
        """For the terminal. In `values`, −1 is empty."""
        rows = np.atleast_2d(values).tolist()
        return "\n".join(" ".join("." if v == ABSENT else str(v) for v in row) for row in rows)

    def picture(self, x: Ints, values: Ints) -> np.ndarray:
        """Bytes [height, width, 3], for `--image`. In `values`, −1 is empty."""
        from matplotlib import colormaps

        cells = np.atleast_2d(values)
        colours = colormaps["viridis"](cells / max(self.symbols - 1, 1), bytes=True)[..., :3]
        colours[cells == ABSENT] = 255
        scale = max(1, 512 // max(cells.shape))
        return colours.repeat(scale, axis=0).repeat(scale, axis=1)

    def cell_layout(self, symbol: int, place: tuple[int, ...]) -> dict[str, Any]:
        """How the trace page shows the cell at (x, y), whose input is `symbol`; see `Layout`."""
        given = "" if symbol == ABSENT else str(symbol)
        return {"given": given, "place": place if self.positions == "grid" else None}

    # The tape.

    @property
    def is_aligned(self) -> bool:
        """Whether every position of the input has an answer, and no other does."""
        return all(self.answer_length(length) == length for length in (2, 1_000))

    @property
    def cell_symbols(self) -> int:
        return self.input_symbols if self.is_aligned else 2 * (self.input_symbols + 1)

    def on_tape(self, x: Any, lengths: Any, xp: Any = np) -> Any:
        """The field, from inputs [batch, cells] and the lengths [batch, 1] of their answers."""
        blank, place = self.input_symbols, xp.cumsum(xp.ones_like(x), axis=1)
        cells = xp.where((x == ABSENT) & (place <= lengths), blank, x)
        rank = xp.cumsum(xp.minimum(cells + 1, 1), axis=1)
        at_end = self.answer_length(2) == self.answer_length(1_000) is not None
        slots = rank > rank[:, -1:] - lengths if at_end else rank <= lengths
        return xp.where(slots & (cells != ABSENT), cells + blank + 1, cells)

    def slots_in(self, inputs: Mapping[str, Any]) -> Any:
        return inputs["x"] > (ABSENT if self.is_aligned else self.input_symbols)

    def shape_of(self, example: Example) -> Shape:
        *others, last = example.x.shape
        return (*others, max(last, example.answer_length or 0))

    def batch_of(self, examples: Sequence[Example], shape: Shape) -> Batch:
        x = padded([example.x for example in examples], shape)
        if not self.is_aligned:
            lengths = np.array([[example.answer_length] for example in examples])
            x = self.on_tape(x.reshape(len(x), -1), lengths).reshape(x.shape)
        return {"x": x}

    def answers_in(self, examples: Sequence[Example], shape: Shape) -> Ints:
        answers = np.full((len(examples), *shape), ABSENT, np.int32)
        slots = self.slots_in(self.batch_of(examples, shape))
        for row, where, example in zip(answers, slots, examples, strict=True):
            if (y := example.y) is not None:
                row[where] = y[example.x != ABSENT] if self.is_aligned else y
        return answers

    def solution_of(self, example: Example, as_read: Example, ending: Ending) -> Solution:
        shape = self.shape_of(example)
        values = ending.values[*map(slice, shape)]
        if not self.is_aligned:
            values = values[self.slots_in(self.batch_of([example], shape))[0]]
        return self.solution(example.x, ending._replace(values=values))

    def cap_of(self, example: Example) -> int:
        return self.max_iterations(padded([example.x], self.shape_of(example))[0])

    # The rest of what the core asks, in terms of the above.

    def check_settings(self) -> None:
        for key in ("symbols", "input_symbols"):
            if not (type(count := getattr(self, key, None)) is int and count > 0):
                raise InputError(f"must set {key} to a whole number from 1, not {count!r}")
        if self.positions not in AXES:
            raise InputError(f"positions is 'sequence' or 'grid', not {self.positions!r}")
        if self.positions == "grid" and not self.is_aligned and self.answer_length(1_000) != 1:
            raise InputError("the answer to a grid has the grid's shape, or is one label")

    @property
    def position_axes(self) -> tuple[str, ...]:
        return AXES[self.positions]

    def positions_at(self, size: int) -> int:
        return size ** len(self.position_axes)

    def as_example(self, given: object, largest: int = 0, **options: Any) -> Example:
        for option in options.keys() - {"answer_length"}:
            raise InputError(f"{option} has no effect on sequences and grids")
        given = self.parse(given) if isinstance(given, str) else given
        example = given if isinstance(given, Example) else Example(given)  # type: ignore[arg-type]
        x, y = symbols_of("x", example.x, self.position_axes, self.input_symbols), example.y
        drawn = isinstance(given, Example) and not given.place  # Its padding may be anywhere.
        box = ... if drawn and self.is_aligned else unpadded(x)
        length: Any = options.get("answer_length", example.answer_length)
        fits = isinstance(length, int | np.integer) and 0 < length <= MAX_CELLS
        if not (length is None or fits):
            raise InputError(f"answer_length is a whole number from 1, not {length!r}")
        if y is not None:
            axes = self.position_axes if self.is_aligned else ("length",)
            y = symbols_of("y", [y] if np.isscalar(y) else y, axes, self.symbols + drawn)
        example = self.trimmed(Example(x, y, example.place, length and int(length)), box)
        if not drawn and example.y is not None:
            require_scored(example.y)
        return example

    def trimmed(self, example: Example, box: Any) -> Example:
        """Cut a checked example to the `box` of its input that is no padding."""
        x, y = example.x, example.y
        if not self.is_aligned:
            return self._with_length(replace(example, x=x[box]))
        if example.answer_length not in (None, x[box].size):
            raise InputError("answer_length has no effect: this model answers at every position")
        if y is not None and x.shape != y.shape != x[box].shape:
            raise InputError(f"x and y must have one shape, not {x.shape} and {y.shape}")
        return Example(x[box], y[box] if y is not None and y.shape == x.shape else y, example.place)

    def _with_length(self, example: Example) -> Example:
        y, size = example.y, example.x.size
        told, own = example.answer_length, self.answer_length(size)
        if told and self.answer_length(2**30) is not None and told != max(own, 1):
            raise InputError(f"answer_length is {told}, but this task's answer has {own}")
        length = told or own
        if length is None and y is None:
            raise InputError(
                f"the training data do not settle the answer's length for an input of {size}; "
                "give answer_length"
            )
        length = max(int(len(y) if length is None else length), 1)  # type: ignore[arg-type]
        if y is not None and not scored_length(y) <= length <= len(y):
            raise InputError(f"y should have {length} entries for an input of {size}, not {len(y)}")
        return replace(example, y=y if y is None else y[:length], answer_length=length)

    def examples_in(self, path: Path, largest: int, **flags: Any) -> Iterator[Example]:
        options = {key: flags.pop(key) for key in {"answer_length"} & flags.keys()}
        passed_over = path.suffix.lower() == ".npz" and not self.reads_npz
        for example in (Task.read if passed_over else type(self).read)(self, path, **flags):
            with located(example.place or path):
                checked = self.as_example(example, **options)
            yield checked

    def check_example(self, example: Example) -> None:
        self.check(example.x)

    def is_batch(self, given: Any) -> bool:
        """A list of numbers is one sequence; a list of those is one grid or several sequences."""
        if not isinstance(given, list | tuple | np.ndarray):
            return super().is_batch(given)
        axes = 0
        while isinstance(given, list | tuple | np.ndarray) and len(given):
            given, axes = given[0], axes + 1
        return axes > len(self.position_axes) or not isinstance(given, Number | np.bool_)

    def paired(self, x: Any, y: Any = None, source: str = "") -> Iterator[Example]:
        axes = ("examples", *self.position_axes)
        if not (isinstance(x, list | tuple) and self.is_batch(x) and x):
            x = symbols_of("x", x, axes, self.input_symbols)
        if y is not None and (count := len(y) if isinstance(y, Iterable) else 0) != len(x):  # type: ignore[arg-type]
            raise InputError(f"x has {len(x):,} examples, and y has {count:,}")
        examples = []
        for row in range(len(x)):
            with located(place := f"example {row + 1}"):
                given = Example(x[row], None if y is None else y[row], source + place)
                examples.append(self.as_example(given))
        return iter(examples)

    def predicted(self, batch: Any, solve_many: Any) -> Ints | None:
        if isinstance(batch, Mapping):
            return None
        found = [solution.values for solution in solve_many(batch)] if self.is_batch(batch) else []
        if not found:
            raise InputError("predict takes several examples; for one, use solve")
        if not self.is_aligned:
            return padded(found)
        values = padded([np.asarray(x) for x in batch])
        values[values != ABSENT] = np.concatenate([each.ravel() for each in found])
        return values

    def shown(self, example: Example, solution: Solution) -> str:
        return self.show(example.x, solution.values)

    def pictured(self, example: Example, solution: Solution) -> np.ndarray:
        return self.picture(example.x, solution.values)

    def layout_of(self, example: Example) -> Layout:
        x = padded([example.x], self.shape_of(example))[0]
        if x.size > _MOST_TRACED:
            raise InputError(f"a trace takes up to {_MOST_TRACED:,} cells, not {x.size:,}")
        slots = self.slots_in(self.batch_of([example], x.shape))[0]
        cells = [
            {"name": ",".join(map(str, index[::-1])), "slot": bool(slots[index])}
            | self.cell_layout(int(symbol), index[::-1])
            for index, symbol in np.ndenumerate(x)
        ]
        names = list(map(str, self.symbol_names or range(self.symbols)))
        facts = {"glyphs": list(self.symbol_glyphs or names)}
        return Layout(cells, names, facts, x=example.x, drawn=... if self.is_aligned else slots)

    def generate(self, size: int, count: int = 1, *, seed: int = 0) -> Iterator[Example]:
        cells = self.positions_at(size)
        if size < 1 or cells > MAX_CELLS or count < 0 or seed < 0:
            raise InputError(f"a size is from 1, up to {MAX_CELLS:,} cells; a count or seed from 0")
        # Whole chunks of a fixed size: a larger count extends the list and changes none of it.
        rng, chunk = np.random.default_rng([seed, size]), np.clip(_CELLS_AT_A_TIME // cells, 1, 16)
        first = self._drawn(self.draw, rng, size, int(chunk))

        def examples() -> Iterator[Example]:
            drawn = first
            for number in range(count):
                if number and not number % chunk:
                    drawn = self._drawn(self.draw, rng, size, int(chunk))
                yield drawn[number % chunk]

        return examples()

    def training_examples(self, rng: np.random.Generator, size: int, count: int) -> list[Example]:
        return self._drawn(self.draw_for_training, rng, size, count)

    def training_shape(self, size: int) -> Shape:
        (largest,) = self.training_examples(np.random.default_rng(0), size, 1)
        return self.shape_of(largest)

    def dataset_of(self, examples: list[Example]) -> Any:
        from keras_lss.tasks.arrays import ArrayTask

        x, y = [e.x for e in examples], [self.evaluate(example) for example in examples]
        counts: Any = {"symbols": self.symbols, "input_symbols": self.input_symbols}
        if self.answer_length(2) == self.answer_length(1_000) == 1:
            y = [label for (label,) in y]
        return ArrayTask(x, y, self.positions, **counts)

    def evaluate(self, example: Example) -> Ints:
        if example.y is None:
            raise InputError(f"{example.place or 'the example'}: has no answers, y")
        return example.y

    def mark(self, example: Example, solution: Solution) -> Attempt:
        x, y, values = example.x, example.y, solution.values
        with located(example.place or "the example"):
            is_right = bool(self.is_right(x, y, values))
        right = np.full(values.shape, is_right) if is_right or y is None else values == y
        solved = solution.converged and is_right
        return Attempt(example, solution, max(x.shape), right[self._scored(x, y)], solved)

    def places(self, example: Example) -> tuple[Any, Ints]:
        cells = np.argwhere(self._scored(example.x, example.y))
        return cells, np.zeros(len(cells), np.int32)

    def target(self, batch: Mapping[str, Any], values: Any, xp: Any) -> Any:
        return self.correct_step(batch["x"], values, xp)

    def _scored(self, x: Ints, y: Ints | None) -> np.ndarray:
        if self.is_aligned:
            return (x != ABSENT) & (y is None or y != ABSENT)
        return np.ones(self.answer_length(x.size) or 0, bool) if y is None else y != ABSENT

    def _drawn(self, draw: Any, rng: np.random.Generator, size: int, count: int) -> list[Example]:
        with users_code(f"{type(self).__name__}.draw"):
            x, y = draw(rng, size, count)
            axes = ("examples", *self.position_axes)
            x = symbols_of("x", x, axes, self.input_symbols)
            if not self.is_aligned:
                y, axes = np.reshape(y, (len(y), -1)), ("examples", "length")
            y = symbols_of("y", y, axes, self.symbols + 1)
            if not len(x) == len(y) == count or (self.is_aligned and x.shape != y.shape):
                raise InputError(f"should give {count} examples, and gives {x.shape} and {y.shape}")
            if self.is_aligned:
                return list(map(Example, x, y))
            return [
                self._with_length(Example(a[unpadded(a)], b)) for a, b in zip(x, y, strict=True)
            ]
