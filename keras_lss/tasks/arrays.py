"""A user's own sequences or grids as a task: inputs and final answers, and nothing else."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_lss.errors import InputError, located
from keras_lss.runtime.importing import imported
from keras_lss.runtime.machine import MAX_MODULUS
from keras_lss.tasks.base import ABSENT, Ints, padded
from keras_lss.tasks.files import Columns, Row, all_rows, holds_arrays, read_arrays
from keras_lss.tasks.task import (
    AXES,
    FUNCTIONS,
    Example,
    Examples,
    Function,
    Given,
    Positions,
    SolveMany,
    Task,
    nesting,
    rows_drawn,
    rows_of,
    scored_length,
    symbols_of,
    unpadded,
)
from keras_lss.tasks.text import SelfEnding, Text, room_for

# The answer's length, as a model stores it: [a, b, c] for (a · n + b) // c, at the input's length
# n; or a length for each n at which the examples agree on one.
Rule = list[int] | dict[str, int]

_SAME, _LABEL = [1, 0, 1], [0, 1, 1]
_SAMPLED = 4_096  # Examples of a function's, from which its symbols and lengths are found.


class Arrays(Given):
    """What a model keeps of the arrays that it was trained on."""

    kind = "arrays"
    flags = ("answer_length", "columns")

    def __init__(
        self,
        positions: Positions = "sequence",
        symbols: int = 0,
        input_symbols: int = 0,
        lengths: Rule = _SAME,
        labels: bool = False,
        columns: Columns = None,
        function: str = "",
    ) -> None:
        if not symbols:
            raise InputError("needs examples: pass --data FILE.npz or FILE.csv, or task=…")
        self.positions, self.symbols, self.input_symbols = positions, symbols, input_symbols
        self.lengths, self.labels, self.columns, self.function = lengths, labels, columns, function

    @classmethod
    def load(cls, path: Path, **options: Any) -> Examples:
        """The examples to train on in a file or a folder, whether they are integers or text."""
        if not holds_arrays(path := Path(path)):
            return cls.dataset(all_rows(path, options.get("columns")), options)
        with located(path):
            rows = rows_of(*read_arrays(path, options.get("positions") == "grid"))
            return cls.dataset(rows, options)

    @classmethod
    def dataset(cls, rows: list[Row], options: Mapping[str, Any]) -> Examples:
        """`options` are a recipe's `task.options`."""
        if isinstance(rows[0].x, str):
            return Text.dataset(rows, options)
        known = {"positions", "symbols", "input_symbols", "columns", "open_ended", "room"}
        for key in options.keys() - known - {"lengths", "labels"}:
            raise InputError(f"task.options: unknown key {key!r}")
        task = _task_for(rows, **{key: options[key] for key in known & options.keys()})
        return Examples(task, _checked(task, rows))

    def answer_length(self, length: Any) -> Any:
        if isinstance(self.lengths, dict):
            return self.lengths.get(str(length))
        times, plus, over = self.lengths
        return (times * length + plus) // over

    def predicted(self, batch: Any, solve_many: SolveMany) -> Any:
        values = super().predicted(batch, solve_many)
        return values[:, 0] if self.labels and values is not None else values


class OpenEnded(SelfEnding):
    """Sequences of integers, whose answers the model ends itself."""

    kind, load = "open_ended", Arrays.load

    def as_example(self, given: object, largest: int = 0, **options: Any) -> Example:
        given = self.parse(given) if isinstance(given, str) else given
        if not isinstance(given, Example) or given.y is None:
            return super().as_example(given, **options)
        y = _answer_of(given.y, self.symbols - 1)
        return replace(super().as_example(replace(given, y=None), **options), y=y)

    def predicted(self, batch: Any, solve_many: SolveMany) -> Any:
        return padded([solution.values for solution in solve_many(batch)])


class ArrayTask(Examples):
    """Your own sequences or grids of integers, with their final answers.

    Args:
        x: The inputs, in a list, or in one array that is padded with −1. Symbols count from 0.
        y: For each input one label, or an answer of the input's shape, or a sequence of another
            length. An entry of −1 or −100 is not scored.
        positions: `"sequence"` or `"grid"`. By default it follows the inputs' shape.
        symbols: How many symbols an answer can hold, if that is more than `y` shows.
        input_symbols: The same for `x`.
        open_ended: Whether the model decides where its answer ends. By default it does so only
            if some answer is empty, and is otherwise told the length.

    Examples:

        task = keras_lss.ArrayTask([[1, 0, 1], [1, 0]], [0, 1])
        run = keras_lss.train("sequences", task=task, out="parity")
    """

    load = Arrays.load

    def __init__(
        self,
        x: Any,
        y: Any,
        positions: Positions | None = None,
        *,
        symbols: int | None = None,
        input_symbols: int | None = None,
        open_ended: bool | None = None,
    ) -> None:
        task = _task_for(rows := rows_of(x, y), positions, symbols, input_symbols, open_ended)
        super().__init__(task, _checked(task, rows))


def name_of(function: Function) -> str:
    """The `task.kind` of a function that is given as an object. It may be a lambda or a closure."""
    named = function if hasattr(function, "__qualname__") else type(function)
    name = re.sub(r"[^\w.]", "", f"{named.__module__}.{named.__qualname__}")
    FUNCTIONS[name] = function
    return name


def function_task(name: str, size: int | None, options: Mapping[str, Any]) -> Task | None:
    """The task whose examples come from `name(rng, size)`; `None` if that is no function."""
    function = FUNCTIONS.get(name) or imported(name)
    if isinstance(function, type) or not callable(function):
        return None
    if not size:
        raise InputError("needs task.size: the largest size that it is called with in training")
    FUNCTIONS[name] = function
    rows = rows_drawn(name, np.random.default_rng(0), [1 + n % size for n in range(_SAMPLED)])
    task = Arrays.dataset(rows, options).task
    if task.answer_length(2**30) is None:
        task = Arrays.dataset(rows, {"open_ended": True, **options}).task
    return type(task)(**task.options, function=name)


def _checked(task: Task, rows: list[Row]) -> list[Example]:
    examples = task.examples_of(row._replace(answer_length=None) for row in rows)
    answers = np.concatenate([task.evaluate(example).ravel() for example in examples])
    if np.unique(answers).tolist() == [ABSENT, 1]:
        raise InputError(
            "y holds only -1 and 1, and -1 means 'not scored', so always saying 1 would be "
            "right; write the two labels as 0 and 1"
        )
    return examples


def _answer_of(y: ArrayLike, limit: int) -> Ints:
    """An open-ended answer, which may be empty, or padded."""
    answer = np.zeros(0, np.int32) if _is_empty(y) else symbols_of("y", y, ("length",), limit)
    if ABSENT in answer[: (length := np.count_nonzero(answer != ABSENT))]:
        raise InputError("y has a -1 before its end, and every symbol of this answer is scored")
    return answer[:length]


def _task_for(
    rows: list[Row],
    positions: Positions | None = None,
    symbols: int | None = None,
    input_symbols: int | None = None,
    open_ended: bool | None = None,
    room: Sequence[int] | None = None,
    columns: Columns = None,
) -> Task:
    """Work out from the examples what the user has left unsaid."""
    if positions not in (None, *AXES):
        raise InputError(f"positions is 'sequence' or 'grid', not {positions!r}")
    is_grid = any(nesting(row.x)[0] == 2 and len(row.x) > 1 for row in rows)
    positions = positions or ("grid" if is_grid else "sequence")
    if open_ended is None:
        open_ended = bool(room) or any(_is_empty(row.y) for row in rows)
    inputs, answers, labels = [], [], nesting(rows[0].y)[0] == 0
    for x, y, place, _ in rows:
        with located(place):
            if y is None or labels != (nesting(y)[0] == 0):
                raise InputError(f"y should be {'one label' if labels else 'a list'}")
            inputs.append(symbols_of("x", x, AXES[positions], input_symbols or MAX_MODULUS))
            unpadded(inputs[-1])
            if open_ended:
                answers.append(_answer_of(y, symbols or MAX_MODULUS))
            else:
                axes = ("length",) if labels else AXES[positions]
                answers.append(symbols_of("y", [y] if labels else y, axes, symbols or MAX_MODULUS))
    options: dict[str, Any] = {
        "symbols": symbols or max(2, *(int(y.max(initial=0)) + 1 for y in answers)),
        "input_symbols": input_symbols or max(int(x.max()) for x in inputs) + 1,
    } | ({"columns": columns} if columns else {})
    sizes = [int((x != ABSENT).sum()) for x in inputs]
    if open_ended:
        return OpenEnded(**options, room=room_for(sizes, [*map(len, answers)], room))
    if labels:
        options |= {"lengths": _LABEL, "labels": True}
    elif positions == "sequence" and (rule := _rule_of(inputs, answers, sizes)) != _SAME:
        options["lengths"] = rule
    return Arrays(positions=positions, **options)


def _is_empty(y: object) -> bool:
    return isinstance(y, list | tuple | np.ndarray) and nesting(y)[0] == 1 and not len(y)


def _rule_of(inputs: list[Ints], answers: list[Ints], sizes: list[int]) -> Rule:
    if all(x.shape == y.shape for x, y in zip(inputs, answers, strict=True)):
        under = [y[x == ABSENT] for x, y in zip(inputs, answers, strict=True)]
        rows = [row for row, y in enumerate(under) if (y != ABSENT).any()]
        if not rows:
            return _SAME
        if all(ABSENT not in y for y in under):
            raise InputError(
                f"example {rows[0] + 1}: y has symbols where x is padding; if they are padding "
                "too, make them -1, and if the answer is longer, give x and y as lists"
            )
    if len({*map(len, answers)}) > 1 or all(y[-1] != ABSENT for y in answers):
        return _fitted_rule(sizes, [len(y) for y in answers])
    # In a padded y, a last −1 is padding or an unscored slot, which a model must not be told of.
    # So an answer is as long as the longest for inputs of its length. If that gives no formula,
    # every answer is taken to be longer than its input by as much as y is wider than x.
    n, scored = np.array(sizes), np.array([scored_length(y) for y in answers])
    longest, plus = np.zeros(n.max() + 1, int), len(answers[0]) - max(sizes)
    np.maximum.at(longest, n, scored)
    rule = _fitted_rule(sizes, longest[n].tolist())
    if isinstance(rule, dict) and plus >= 0 and len({*sizes}) > 2 and (scored <= n + plus).all():
        return [1, plus, 1]
    return rule


def _fitted_rule(inputs: Sequence[int], answers: Sequence[int]) -> Rule:
    """Two lengths settle a constant, and three a line. Fewer would be a guess, but for a label."""
    pairs = np.unique([inputs, answers], axis=1)
    lengths, counts = np.unique_counts(pairs[0])
    n, m = pairs
    if (n == m).all():
        return _SAME
    if (len(lengths) > 1 or m[0] == 1) and (m == m[0]).all():
        return [0, int(m[0]), 1]
    for over in (1, 2) if len(n) == len(lengths) > 2 else ():
        times = round(over * (m[-1] - m[0]) / (n[-1] - n[0]))
        plus = over * m[0] - times * n[0] + np.arange(over)
        fitting = [[times, int(b), over] for b in plus if ((times * n + b) // over == m).all()]
        if times > 0 and len(fitting) == 1:
            return fitting[0]
    agreed = np.isin(n, lengths[counts == 1])
    return {str(length): answer for length, answer in pairs[:, agreed].T.tolist()}
