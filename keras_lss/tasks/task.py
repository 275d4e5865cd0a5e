"""A task on sequences or grids. Its one input field, `x`, has a symbol at each position.

By default every position needs an answer. If the answer has another length, input and answer lie
over each other on one tape, as long as the longer of them. A cell's symbol then also says whether
it is past the input, and whether it is a slot. An answer of a fixed length, such as one label,
stands at the tape's end, and any other at its start.
"""

import inspect
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Literal, Self

import numpy as np

from keras_lss.errors import InputError, located, refusing, users_code
from keras_lss.runtime.machine import MAX_CELLS
from keras_lss.tasks import files
from keras_lss.tasks.base import (
    ABSENT,
    Array,
    Attempt,
    BaseTask,
    Batch,
    Ending,
    Ints,
    Shape,
    Solution,
    SolveMany,
    padded,
)
from keras_lss.tasks.files import Columns, Example
from keras_lss.tasks.layout import Layout

Pair = tuple[Array, Array]  # Inputs, and their answers.
Draw = Callable[[np.random.Generator, int, int], Pair]
Positions = Literal["sequence", "grid"]

AXES = {"sequence": ("length",), "grid": ("height", "width")}
_CELLS_AT_A_TIME = 2**14
_MOST_TRACED = 256 * 256


class Task(BaseTask[Example]):
    """A task of your own. Subclass it, set `symbols` and `input_symbols`, and write `draw`.

    The other methods, down to `cell_layout`, are optional. A recipe names the class in
    `task.kind`, and gives its constructor's arguments in `task.options`.

    Examples:

        class Reverse(keras_lss.parts.Task):
            input_symbols = symbols = 2

            def draw(self, rng, size, count):
                x = rng.integers(2, size=(count, size))
                return x, x[:, ::-1]
    """

    symbols: int  # An answer is from 0 to symbols − 1.
    input_symbols: int
    positions: Positions = "sequence"
    options: dict[str, object]  # What it was constructed with.
    symbol_names: Sequence[str] = ()  # For `trace`, in place of their numbers,
    symbol_glyphs: Sequence[str] = ()  # and a character for each, if a name would not fit a cell.
    end_symbol: int | None = None  # Nothing after this symbol is part of an answer.

    kind = ""  # The name of a built-in task for a user's examples.
    columns: Columns = None  # The names of the input and the answer in its files.
    input_fields = ("x",)
    flags: tuple[str, ...] = ("answer_length",)
    reads_npz = False  # Whether its own `read` is asked for a .npz file too.

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        task = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        task.options = dict(zip(names, arguments, strict=False)) | keywords
        return task

    def draw(self, rng: np.random.Generator, size: int, count: int) -> Pair:
        """Inputs and final answers: integer arrays with `count` examples each.

        An input of −1 is padding, and an answer of −1 is not scored.
        """
        raise NotImplementedError("a task defines draw(rng, size, count)")

    def draw_for_training(self, rng: np.random.Generator, size: int, count: int) -> Pair:
        """It is called at every step, so a task whose examples are dear may reuse some here."""
        return self.draw(rng, size, count)

    def answer_length(self, length: Array) -> Array:
        """For an input of this length; 1 for a label. The export calls it with a tensor."""
        return length

    def correct_step(self, x: Array, values: Array, xp: ModuleType) -> Array:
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

    def parse(self, text: str) -> Example | Array:
        """One input, from the text that `model.solve` is given."""
        return files.from_json(text)

    def read(self, path: Path, *, columns: Columns = None, **flags: object) -> Iterator[Example]:
        """The examples in a .npz file, in a folder of HRM's, or in JSON Lines."""
        if files.holds_arrays(path):
            with located(path):
                return self.paired(*files.read_arrays(path, self.positions == "grid"), f"{path}: ")
        return files.read_rows(path, columns or self.columns)

    def to_text(self, example: Example) -> str:
        return json.dumps({"x": example.x.tolist(), "y": np.asarray(example.y).tolist()})

    def show(self, x: Ints, values: Ints) -> str:
        """For the terminal. In `values`, −1 is empty."""
        rows = np.atleast_2d(values).tolist()
        return "\n".join(" ".join("." if v == ABSENT else str(v) for v in row) for row in rows)

    def picture(self, x: Ints, values: Ints) -> np.ndarray:
        """Bytes [height, width, 3], for `--image`. In `values`, −1 is empty."""
        from matplotlib import colormaps

        cells = np.atleast_2d(values if values.size else ABSENT)
        colours = colormaps["viridis"](cells / max(self.symbols - 1, 1), bytes=True)[..., :3]
        colours[cells == ABSENT] = 255
        scale = max(1, 512 // max(cells.shape))
        return colours.repeat(scale, axis=0).repeat(scale, axis=1)

    def cell_layout(self, symbol: int, place: tuple[int, ...]) -> dict[str, object]:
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

    def on_tape(self, x: Array, lengths: Array, xp: ModuleType = np) -> Array:
        """The field, from inputs [batch, cells] and the lengths [batch, 1] of their answers."""
        blank, place = self.input_symbols, xp.cumsum(xp.ones_like(x), axis=1)
        cells = xp.where((x == ABSENT) & (place <= lengths), blank, x)
        rank = xp.cumsum(xp.minimum(cells + 1, 1), axis=1)
        at_end = self.answer_length(2) == self.answer_length(1_000) is not None
        slots = rank > rank[:, -1:] - lengths if at_end else rank <= lengths
        return xp.where(slots & (cells != ABSENT), cells + blank + 1, cells)

    def slots_in(self, inputs: Mapping[str, Array]) -> Array:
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

    def size_of(self, example: Example) -> int:
        return max(example.x.shape)

    def as_example(self, given: object, largest: int = 0, **options: object) -> Example:
        for option in options.keys() - {"answer_length"}:
            raise InputError(f"{option} has no effect on sequences and grids")
        given = self.parse(given) if isinstance(given, str) else given
        example = given if isinstance(given, Example) else Example(given)
        x, y = symbols_of("x", example.x, self.position_axes, self.input_symbols), example.y
        drawn = isinstance(given, Example) and not given.place  # Its padding may be anywhere.
        box = ... if drawn and self.is_aligned else unpadded(x)
        told = options.get("answer_length", example.answer_length)
        if not (told is None or (isinstance(told, int | np.integer) and 0 < told <= MAX_CELLS)):
            raise InputError(f"answer_length is a whole number from 1, not {told!r}")
        if y is not None:
            axes = self.position_axes if self.is_aligned else ("length",)
            y = symbols_of("y", [y] if np.isscalar(y) else y, axes, self.symbols + drawn)
        if not self.is_aligned:
            example = self._with_length(x[box], y, example.place, int(told or 0))
        elif told not in (None, x[box].size):
            raise InputError("answer_length has no effect: this model answers at every position")
        elif y is None or y.shape == x[box].shape:
            example = Example(x[box], y, example.place)
        elif y.shape == x.shape:
            example = Example(x[box], y[box], example.place)
        else:
            raise InputError(f"x and y must have one shape, not {x.shape} and {y.shape}")
        if not drawn and example.y is not None and (example.y == ABSENT).all():
            raise InputError(  # Any answer at all would be right.
                "no answer is scored, since -1 in y means 'not scored'; "
                "labels count from 0, so write labels of -1 and 1 as 0 and 1"
            )
        return example

    def _with_length(self, x: Ints, y: Ints | None, place: str = "", told: int = 0) -> Example:
        own = self.answer_length(x.size)
        if told and self.answer_length(2**30) is not None and told != max(own, 1):
            raise InputError(f"answer_length is {told}, but this task's answer has {own}")
        if (length := told or own) is None:
            if y is None:
                raise InputError(
                    f"the training data do not settle the answer's length for an input of "
                    f"{x.size}; give answer_length"
                )
            length = len(y)
        length = max(int(length), 1)
        if y is not None and not scored_length(y) <= length <= len(y):
            raise InputError(
                f"y should have {length} entries for an input of {x.size}, not {len(y)}"
            )
        return Example(x, y if y is None else y[:length], place, length)

    def examples_in(self, path: Path, largest: int, **flags: Array) -> Iterator[Example]:
        options = {key: flags.pop(key) for key in {"answer_length"} & flags.keys()}
        passed_over = path.suffix.lower() == ".npz" and not self.reads_npz
        for example in (Task.read if passed_over else type(self).read)(self, path, **flags):
            with located(example.place or path):
                checked = self.as_example(example, largest, **options)
            yield checked

    def check_example(self, example: Example) -> None:
        self.check(example.x)

    def is_batch(self, given: object) -> bool:
        """A list of numbers is one sequence; a list of those is one grid or several sequences."""
        if not isinstance(given, list | tuple | np.ndarray):
            return super().is_batch(given)
        axes, first = nesting(given)
        return axes > len(self.position_axes) or not isinstance(first, Number | np.bool_)

    def paired(self, x: Array, y: Array = None, source: str = "") -> Iterator[Example]:
        if not self.is_batch(x):
            raise InputError(f"x should be [examples, {', '.join(self.position_axes)}]")
        return iter(checked(self, rows_of(x, y, source)))

    def predicted(self, batch: Array, solve_many: SolveMany) -> Array | None:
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
        facts = {"glyphs": list(self.symbol_glyphs or names), "end": self.end_symbol}
        return Layout(cells, names, facts, x=example.x, drawn=... if self.is_aligned else slots)

    def generate(self, size: int, count: int = 1, *, seed: int = 0) -> Iterator[Example]:
        cells = size ** len(self.position_axes)
        if size < 1 or cells > MAX_CELLS or count < 0 or seed < 0:
            raise InputError(f"a size is from 1, up to {MAX_CELLS:,} cells; a count or seed from 0")
        # Whole chunks of a fixed size: a larger count extends the list and changes none of it.
        rng, chunk = np.random.default_rng([seed, size]), np.clip(_CELLS_AT_A_TIME // cells, 1, 16)
        chunks = (self._drawn(self.draw, rng, size, int(chunk)) for _ in itertools.count())
        examples = itertools.chain(next(chunks), itertools.chain.from_iterable(chunks))
        return itertools.islice(examples, count)

    def training_examples(self, rng: np.random.Generator, size: int, count: int) -> list[Example]:
        return self._drawn(self.draw_for_training, rng, size, count)

    def training_shape(self, size: int) -> Shape:
        (largest,) = self.training_examples(np.random.default_rng(0), size, 1)
        return self.shape_of(largest)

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
        return Attempt(example, solution, self.size_of(example), right[self._scored(x, y)], solved)

    def places(self, example: Example) -> tuple[Array, Ints]:
        cells = np.argwhere(self._scored(example.x, example.y))
        return cells, np.zeros(len(cells), np.int32)

    def target(self, batch: Mapping[str, Array], values: Array, xp: ModuleType) -> Array:
        return self.correct_step(batch["x"], values, xp)

    def _scored(self, x: Ints, y: Ints | None) -> np.ndarray:
        if self.is_aligned:
            return (x != ABSENT) & (y is None or y != ABSENT)
        return np.ones(self.answer_length(x.size) or 0, bool) if y is None else y != ABSENT

    def _drawn(self, draw: Draw, rng: np.random.Generator, size: int, count: int) -> list[Example]:
        with users_code(f"{type(self).__name__}.draw"):
            x, y = draw(rng, size, count)
            axes = ("examples", *self.position_axes)
            x = symbols_of("x", x, axes, self.input_symbols)
            if not self.is_aligned:
                y, axes = np.reshape(y, (np.shape(y)[0], -1)), ("examples", "length")
            y = symbols_of("y", y, axes, self.symbols + 1)
            if not len(x) == len(y) == count or (self.is_aligned and x.shape != y.shape):
                raise InputError(f"should give {count} examples, and gives {x.shape} and {y.shape}")
            if self.is_aligned:
                return list(map(Example, x, y))
            return [self._with_length(a[unpadded(a)], b) for a, b in zip(x, y, strict=True)]


def checked(task: Task, rows: list[Example]) -> list[Example]:
    """The examples as the task takes them. An error names the place of the first bad one."""
    examples = []
    for row in rows:
        with located(row.place):
            examples.append(task.as_example(row))
    return examples


def nesting(given: Array) -> tuple[int, object]:
    """How many lists deep its first entry lies, and that entry."""
    axes = 0
    while isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0:
        given, axes = given[0] if len(given) else None, axes + 1
    return axes, given


def rows_of(x: object, y: object, source: str = "") -> list[Example]:
    """Pair each input with its answer. `source` names their file."""
    inputs = _listed("x", x)
    answers = [None] * len(inputs) if y is None else _listed("y", y)
    if len(inputs) != len(answers):
        raise InputError(f"x has {len(inputs):,} examples, and y has {len(answers):,}")
    pairs = enumerate(zip(inputs, answers, strict=True), 1)
    return [Example(*pair, f"{source}example {number}") for number, pair in pairs]


def _listed(name: str, given: Array) -> list[object]:
    advice = f"{name} should hold examples, in a list or an array"
    with refusing(advice, TypeError):
        listed = list(np.asarray(given) if hasattr(given, "__array__") else given)
    if not listed or isinstance(given, str | Mapping):
        raise InputError(f"{advice}, not {given!r:.40}")
    return listed


def symbols_of(name: str, given: object, axes: tuple[str, ...], limit: int) -> Ints:
    """`given` as an array with these axes, of whole numbers from −1 and under `limit`.

    A sequence may come as a row of 1 × N. In an answer, −100 is taken for −1.
    """
    with refusing(f"{name} is ragged, or is nested too deeply", ValueError):
        array = np.asarray(given)
    if axes == ("length",) and array.ndim == 2 and len(array) == 1:
        array = array[0]
    if array.ndim != len(axes) or not array.size:
        raise InputError(f"{name} should be [{', '.join(axes)}], not of shape {array.shape}")
    files.check_cells(array[0].size if axes[0] == "examples" else array.size)
    if array.dtype.kind not in "biu":
        advice = "; if they are whole, use .astype(int)" * (array.dtype.kind == "f")
        raise InputError(f"{name} must hold integers, not {array.dtype} values{advice}")
    if name == "y" and array.dtype.kind == "i":
        array = np.where(array == files.IGNORED_BY_TORCH, ABSENT, array)
    if array.min() < ABSENT or array.max() >= limit:
        place = np.argwhere((array < ABSENT) | (array >= limit))[0]
        raise InputError(
            f"{name}{place.tolist()} is {array[*place]}, out of the range 0 to {limit - 1}"
        )
    return array.astype(np.int32)


def unpadded(x: Ints) -> tuple[slice, ...]:
    """The part of one input that is no padding, which may stand before it or after it."""
    if x.min() != ABSENT:
        return tuple(slice(0, side) for side in x.shape)
    if x.max() == ABSENT:
        raise InputError("x is all padding")
    box = tuple(slice(axis.min(), axis.max() + 1) for axis in np.nonzero(x != ABSENT))
    for hole in np.argwhere(x[box] == ABSENT)[:1] + [side.start for side in box]:
        raise InputError(f"x{hole.tolist()} is -1, which is padding, but symbols stand around it")
    return box


def scored_length(y: Ints) -> int:
    return int(np.flatnonzero(y != ABSENT).max(initial=0)) + 1
