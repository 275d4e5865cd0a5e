"""A user's own examples as a data set, and how their task is worked out from them."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from os import PathLike
from pathlib import Path

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.recipe.table import Keys, imported
from keras_lss.runtime.machine import MAX_MODULUS
from keras_lss.tasks import files, given
from keras_lss.tasks import task as tasks
from keras_lss.tasks.base import ABSENT, Array, Dataset, Ints, padded
from keras_lss.tasks.files import Columns, Example
from keras_lss.tasks.given import FUNCTIONS, LABEL, SAME, Function, Rule
from keras_lss.tasks.task import AXES, Pair, Positions, Task, nesting, rows_of, symbols_of

_SAMPLED = 4_096  # Examples of a function's, from which its symbols and lengths are found.
_TEXT_OPTIONS = {"input_alphabet", "output_alphabet", "room", "columns"}
_ARRAY_OPTIONS = {"positions", "symbols", "input_symbols", "open_ended", "room", "columns"}


class Examples(Dataset[Example]):
    """A user's examples, checked, with the task that a model of them keeps."""

    def __init__(self, task: Task, rows: list[Example]) -> None:
        examples = tasks.checked(task, [replace(row, answer_length=None) for row in rows])
        x, y = [e.x for e in examples], [task.evaluate(e) for e in examples]
        if np.unique(np.concatenate(y, axis=None)).tolist() == [ABSENT, 1]:
            raise InputError(
                "y holds only -1 and 1, and -1 means 'not scored', so always saying 1 would be "
                "right; write the two labels as 0 and 1"
            )
        self.task, self.kind = task, task.kind
        self.examples = [replace(e, y=answer) for e, answer in zip(examples, y, strict=True)]
        size = max(1, *map(task.size_of, examples))
        self.task_keys = {"kind": task.kind, "size": size, "options": task.options}
        if isinstance(task, given.OpenEnded):  # One may be far the longest.
            arrays = [np.array([*map(len, x + y)], np.int64), *x, *y]
        else:
            arrays = [np.array((wide := padded(x)).shape, np.int64), wide, padded(y)]
        self.digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    @staticmethod
    def load(path: Path, **options: Array) -> "Examples":
        """Those of a file or a folder, whether they are integers or text."""
        if not files.holds_arrays(path := Path(path)):
            return _dataset(_rows_in(path, options.get("columns")), options)
        with located(path):
            arrays = files.read_arrays(path, options.get("positions") == "grid")
            return _dataset(rows_of(*arrays), options)

    def as_pair(self) -> Pair:
        pairs = (
            (e.text, e.answer) if isinstance(e, given.TextExample) else (e.x, e.y) for e in self
        )
        x, y = map(list, zip(*pairs, strict=True))
        return x, y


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

    def __init__(
        self,
        x: Array,
        y: Array,
        positions: Positions | None = None,
        *,
        symbols: int | None = None,
        input_symbols: int | None = None,
        open_ended: bool | None = None,
    ) -> None:
        task = _array_task(rows := rows_of(x, y), positions, symbols, input_symbols, open_ended)
        super().__init__(task, rows)


class TextTask(Examples):
    """Your own strings, with their answers. The model decides where each answer ends.

    Args:
        inputs: The input strings. Or, without `outputs`, any iterable of dicts, such as a Hugging
            Face data set; or the path of a CSV, TSV or JSON Lines file.
        outputs: The answer to each input.
        columns: The keys or columns of the input and the answer, as `"word,plural"` or as a pair.
            By default they are `input` and `output`, or `x` and `y`.
        input_alphabet: The characters that the model reads. By default, those of `inputs`.
        output_alphabet: The characters that it writes. By default, those of `outputs`.
        room: `[a, b]`, for answers of up to a · n + b characters to an input of n. By default it
            is worked out from the examples.

    Examples:

        task = keras_lss.TextTask(["12+345", "8+9"], ["357", "17"])
        run = keras_lss.train("sequences", task=task, out="run")
        run.model.solve("98+4").text
    """

    def __init__(
        self,
        inputs: Iterable[str] | Iterable[Mapping[str, object]] | str | PathLike[str],
        outputs: Iterable[str] | None = None,
        *,
        columns: Columns = None,
        input_alphabet: str | None = None,
        output_alphabet: str | None = None,
        room: Sequence[int] | None = None,
    ) -> None:
        if isinstance(inputs, str | PathLike) and outputs is None:
            rows = _rows_in(Path(inputs), columns)
        else:
            rows = rows_of(inputs, outputs)
            rows = [_from_entry(row, columns) for row in rows] if outputs is None else rows
        super().__init__(_text_task(rows, input_alphabet, output_alphabet, room, columns), rows)


def name_of(function: Function) -> str:
    """The `task.kind` of a function that is given as an object. It may be a lambda or a closure."""
    named = function if hasattr(function, "__qualname__") else type(function)
    name = re.sub(r"[^\w.]", "", f"{named.__module__}.{named.__qualname__}")
    FUNCTIONS[name] = function
    return name


def function_task(name: str, size: int | None, options: Keys) -> Task | None:
    """The task whose examples come from `name(rng, size)`; `None` if that is no function."""
    function = FUNCTIONS.get(name) or imported(name)
    if isinstance(function, type) or not callable(function):
        return None
    if not size:
        raise InputError("needs task.size: the largest size that it is called with in training")
    FUNCTIONS[name] = function
    rng = np.random.default_rng(0)
    rows = [given.drawn_by(name, rng, 1 + n % size) for n in range(_SAMPLED)]
    task = _dataset(rows, options).task
    if task.answer_length(2**30) is None:
        task = _dataset(rows, {"open_ended": True, **options}).task
    return type(task)(**task.options, function=name)


def _dataset(rows: list[Example], options: Keys) -> Examples:
    """`options` are a recipe's. A run's recipe also holds `lengths` and `labels`, found anew."""
    is_text = isinstance(rows[0].x, str)
    known = _TEXT_OPTIONS if is_text else _ARRAY_OPTIONS
    for key in options.keys() - known - {"lengths", "labels"}:
        raise InputError(f"task.options: unknown key {key!r}{' for text' * is_text}")
    chosen = {key: options[key] for key in known & options.keys()}
    return Examples(_text_task(rows, **chosen) if is_text else _array_task(rows, **chosen), rows)


def _rows_in(path: Path, columns: Columns) -> list[Example]:
    if not (rows := list(files.read_rows(path, columns))):
        raise InputError(f"{path}: holds no example")
    return rows


def _from_entry(row: Example, columns: Columns) -> Example:
    with located(row.place):
        if not isinstance(row.x, Mapping):
            raise InputError("expected a dict; for a list of inputs, pass their outputs too")
        return files.from_dict(row.x, columns, row.place)


def _text_task(
    rows: list[Example],
    input_alphabet: str | None = None,
    output_alphabet: str | None = None,
    room: Sequence[int] | None = None,
    columns: Columns = None,
) -> Task:
    texts, answers = [], []
    for row in rows:
        with located(row.place):
            texts.append(given.checked_text("input", row.x))
            answers.append(answer := given.checked_text("answer", row.y))
            for character in set(answer) - set(output_alphabet or answer):
                raise InputError(f"the answer holds {character!r}, which output_alphabet lacks")
    if not any(texts):
        raise InputError("every input is empty")
    options: Keys = {"columns": list(files.column_names(columns))} if columns else {}
    room = _room_for([*map(len, texts)], [*map(len, answers)], room)
    alphabets = _alphabet_of(input_alphabet or texts), _alphabet_of(output_alphabet or answers)
    return given.Text(*alphabets, room, **options)


def _alphabet_of(texts: Iterable[str]) -> str:
    characters = "".join(sorted(set().union(*texts)))
    if len(characters) >= MAX_MODULUS:
        raise InputError(f"{len(characters):,} different characters are over the limit of 999")
    return characters


def _array_task(
    rows: list[Example],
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
        open_ended = bool(room) or any(given.is_empty(row.y) for row in rows)
    inputs, answers, labels = [], [], nesting(rows[0].y)[0] == 0
    for row in rows:
        x, y = row.x, row.y
        with located(row.place):
            if y is None or labels != (nesting(y)[0] == 0):
                raise InputError(f"y should be {'one label' if labels else 'a list'}")
            inputs.append(symbols_of("x", x, AXES[positions], input_symbols or MAX_MODULUS))
            tasks.unpadded(inputs[-1])
            if open_ended:
                answers.append(given.open_answer(y, symbols or MAX_MODULUS))
            else:
                axes = ("length",) if labels else AXES[positions]
                answers.append(symbols_of("y", [y] if labels else y, axes, symbols or MAX_MODULUS))
    options: Keys = {
        "symbols": symbols or max(2, *(int(y.max(initial=0)) + 1 for y in answers)),
        "input_symbols": input_symbols or max(int(x.max()) for x in inputs) + 1,
    } | ({"columns": columns} if columns else {})
    sizes = [int((x != ABSENT).sum()) for x in inputs]
    if open_ended:
        return given.OpenEnded(**options, room=_room_for(sizes, [*map(len, answers)], room))
    if labels:
        options |= {"lengths": LABEL, "labels": True}
    elif positions == "sequence" and (rule := _rule_of(inputs, answers, sizes)) != SAME:
        options["lengths"] = rule
    return given.Arrays(positions=positions, **options)


def _rule_of(inputs: list[Ints], answers: list[Ints], sizes: list[int]) -> Rule:
    if all(x.shape == y.shape for x, y in zip(inputs, answers, strict=True)):
        under = [y[x == ABSENT] for x, y in zip(inputs, answers, strict=True)]
        rows = [row for row, y in enumerate(under) if (y != ABSENT).any()]
        if not rows:
            return SAME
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
    n, scored = np.array(sizes), np.array([tasks.scored_length(y) for y in answers])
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
        return SAME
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


def _room_for(
    inputs: Sequence[int], answers: Sequence[int], room: Sequence[int] | None
) -> list[int]:
    """The [a, b] for which a · n + b holds every answer, and should hold those to longer inputs.

    Unless the user gives a `room`, `a` is the least at which the longer half of the inputs needs no
    larger `b` than the shorter half.
    """
    n, m = np.unique([inputs, answers], axis=1)
    if room:
        room = given.checked_room(room)
        for short in np.flatnonzero(m > room[0] * n + room[1]):
            raise InputError(f"room {room} holds no answer of {m[short]} to an input of {n[short]}")
        return room
    longer = n >= max(np.median(np.unique(n)), 1)
    for times in count(1):
        excess = m - times * n
        if excess[longer].max(initial=0) <= (plus := int(excess[~longer].max(initial=0))):
            break
    return [times, plus]
