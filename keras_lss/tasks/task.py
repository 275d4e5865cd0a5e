"""A task on arrays: each position of a sequence or a grid has an input, and needs an answer."""

import inspect
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from keras_lss.core.faults import Occasion, schedule
from keras_lss.core.task import ABSENT, Attempt, BaseTask, Batch, Ending, Ints, Solution
from keras_lss.errors import InputError, located, users_code
from keras_lss.runtime.files import numbered_lines, open_text, source_name, source_of

Positions = Literal["sequence", "grid"]

AXES = {"sequence": ("length",), "grid": ("height", "width")}
MAX_CELLS = 2**25

_CELLS_AT_A_TIME = 2**14
_LONGEST_LINE = 2**28


@dataclass(frozen=True, eq=False)
class Example:
    x: Ints
    y: Ints | None = None  # The right answers, if they are known.
    place: str = ""  # Where a file holds it.


class Task(BaseTask):
    """Subclass it, set the first three attributes, and write `draw`. The rest is optional.

    A recipe names it in `task.kind`, and gives its constructor's arguments in `task.options`.
    """

    symbols: int  # An answer is from 0 to symbols − 1.
    input_symbols: int
    positions: Positions = "sequence"
    flags: tuple[str, ...] = ()  # The options of `solve` that `read` takes.
    options: dict[str, Any]  # What it was constructed with.

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        task = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        task.options = dict(zip(names, arguments, strict=False)) | keywords
        return task

    def draw(self, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        """Inputs and final answers: integer arrays of one shape, with `count` examples each.

        An input of −1 is padding.
        """
        raise NotImplementedError("a task defines draw(rng, size, count)")

    def draw_for_training(self, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        """It is called at every step, so a task whose examples are dear may reuse some here."""
        return self.draw(rng, size, count)

    def correct_step(self, x: Any, values: Any, xp: Any) -> Any:
        """What one correct iteration makes of a batch of `values`, for `loss.kind = "supervised"`.

        `xp` is `numpy` or `keras.ops`, and `symbols` stands for empty.
        """
        raise InputError('this task gives no correct step; use loss.kind = "self_scheduled"')

    def is_right(self, x: Ints, y: Ints | None, values: Ints) -> bool:
        """For scoring. A task with several right answers, or that needs no `y`, overrides it."""
        if y is None:
            raise InputError("has no answers, y, to score against")
        return bool(np.all((values == y) | (x == ABSENT)))

    def max_iterations(self, x: Ints) -> int:
        """After how many solving gives up."""
        return 2 * x.size + 8

    def check(self, x: Ints) -> None:
        """Raise `InputError` for an input whose symbols are in range, and which makes no sense."""

    def solution(self, x: Ints, ending: Ending) -> Solution:
        """It may label the finished answer, and must never change it."""
        values = np.where((ending.values == self.symbols) | (x == ABSENT), ABSENT, ending.values)
        full = bool(np.all((values != ABSENT) | (x == ABSENT)))
        return Solution(values, ending.iterations, ending.stopped and full)

    def parse(self, text: str) -> Any:
        """One input, from the text that `model.solve` is given."""
        return _from_json(text).x

    def read(self, path: Path, **flags: Any) -> Iterator[Example]:
        """The examples in a file. By default, each line is JSON, with `x` and perhaps `y`."""
        name = source_name(path)
        with located(name), open_text(source_of(path)) as file:
            for number, line in numbered_lines(file, _LONGEST_LINE):
                if line.strip():
                    with located(f"line {number}"):
                        example = _from_json(line)
                    yield Example(example.x, example.y, f"{name}: line {number}")

    def to_text(self, example: Example) -> str:
        """What `generate` prints, and `read` takes."""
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

    # What the core asks, in terms of the above.

    def generate(self, size: int, count: int = 1, *, seed: int = 0) -> Iterator[Example]:
        cells = size ** len(AXES[self.positions])
        if size < 1 or cells > MAX_CELLS or count < 0 or seed < 0:
            raise InputError(f"a size is from 1, up to {MAX_CELLS:,} cells; a count or seed from 0")
        # Whole chunks of a fixed size: a larger count extends the list and changes none of it.
        rng, chunk = np.random.default_rng([seed, size]), np.clip(_CELLS_AT_A_TIME // cells, 1, 16)
        first = self._drawn(self.draw, rng, size, int(chunk))

        def examples() -> Iterator[Example]:
            x, y = first
            for number in range(count):
                if number and not number % chunk:
                    x, y = self._drawn(self.draw, rng, size, int(chunk))
                yield Example(x[number % chunk], y[number % chunk])

        return examples()

    def evaluate(self, example: Example) -> Ints:
        if example.y is None:
            raise InputError(f"{example.place or 'the example'}: has no answers, y")
        return example.y

    def mark(self, example: Example, solution: Solution) -> Attempt:
        x, y = example.x, example.y
        with located(example.place or "the example"):
            is_right = bool(self.is_right(x, y, solution.values))
        right = np.full(x.shape, is_right) if is_right or y is None else solution.values == y
        solved = solution.converged and is_right
        return Attempt(example, solution, max(x.shape), right[x != ABSENT], solved)

    def places(self, example: Example) -> tuple[Any, Ints]:
        cells = np.argwhere(example.x != ABSENT)
        return cells, np.zeros(len(cells), np.int32)

    def training_batch(
        self, rng: np.random.Generator, recipe: Any, stage: Any, done: float, given: Any
    ) -> dict[str, Batch]:
        examples, count = stage.unroll, stage.unroll.batch
        draw = (given or self).draw_for_training
        x, y = self._drawn(draw, rng, examples.size or recipe.task.size, count)
        shape = (count, examples.iterations if examples.faulty else 1, *x.shape[1:])

        def random_symbols() -> Ints:
            return rng.integers(self.symbols, size=shape, dtype=np.int32)

        rates = examples.faulty, examples.fault_rate
        occasion = Occasion(shape, y, self.symbols, *rates, random_symbols)
        part = schedule(rng, examples, done, occasion, examples.iterations) | {
            "x": x,
            "answers": np.where(x == ABSENT, 0, y),
            "start": np.full_like(x, self.symbols),
            "kinds": np.minimum(x, 0),
            "past": np.zeros(count, np.int32),
            "sharpness": np.ones(count, np.float32),
            "seed": rng.integers(2**30, size=count, dtype=np.int32),
        }
        return {"unroll": part}

    def target(self, batch: Mapping[str, Any], values: Any, xp: Any) -> Any:
        return self.correct_step(batch["x"], values, xp)

    def _drawn(self, draw: Any, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        with users_code(f"{type(self).__name__}.draw"):
            x, y = draw(rng, size, count)
            axes = ("examples", *AXES[self.positions])
            x = symbols_of("x", x, axes, self.input_symbols, least=ABSENT)
            y = symbols_of("y", y, axes, self.symbols + 1, least=ABSENT)
            if x.shape != y.shape or len(x) != count:
                raise InputError(f"should give {count} examples, and gives {x.shape} and {y.shape}")
        return x, y


def symbols_of(name: str, given: Any, axes: tuple[str, ...], limit: int, least: int = 0) -> Ints:
    """`given` as an array with these axes, of whole numbers from `least` and under `limit`."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{name} is ragged: its rows differ in length") from None
    if array.ndim != len(axes) or not array.size:
        raise InputError(f"{name} should be [{', '.join(axes)}], not of shape {array.shape}")
    if array.dtype.kind not in "biu":
        advice = "; if they are whole, use .astype(int)" * (array.dtype.kind == "f")
        raise InputError(f"{name} must hold integers, not {array.dtype} values{advice}")
    if array.min() < least or array.max() >= limit:
        place = np.argwhere((array < least) | (array >= limit))[0]
        raise InputError(
            f"{name}{place.tolist()} is {array[*place]}, out of the range 0 to {limit - 1}"
        )
    return array.astype(np.int32, copy=False)


def _from_json(text: str) -> Example:
    try:
        entry = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"expected a JSON list, or an object with x and y ({error})") from None
    fields: Any = entry if isinstance(entry, dict) else {"x": entry}
    return Example(fields.get("x"), fields.get("y"))
