"""Pairs of strings as a task. Each character is a symbol, and the model ends its own answer."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from keras_lss.errors import InputError, located, terminal_text
from keras_lss.runtime.machine import MAX_MODULUS
from keras_lss.tasks.base import ABSENT, Attempt, Ending, Ints, Shape, Solution, padded
from keras_lss.tasks.files import (
    Columns,
    Row,
    all_rows,
    check_cells,
    column_names,
    from_dict,
    read_rows,
)
from keras_lss.tasks.task import Example, Examples, Given, SolveMany, rows_of

UNFILLED = "\ufffd"  # Stands in an answer where the model has left a cell empty.
_UNDECODED = re.compile(f"[{UNFILLED}\ud800-\udfff]")


@dataclass(frozen=True, eq=False)
class TextExample(Example):
    """`x` and `y` are the numbers of its characters."""

    text: str = ""
    answer: str | None = None


@dataclass(frozen=True)
class TextSolution(Solution):
    """`text` is the answer, and `values` holds its characters' places in the output alphabet."""

    values: Ints = field(repr=False, compare=False)
    text: str

    def as_dict(self) -> dict[str, Any]:
        return {"text": self.text, "iterations": self.iterations, "converged": self.converged}


class SelfEnding(Given):
    """A task whose answers the model ends itself, by writing `end_symbol`.

    With `room = [a, b]`, the answer to an input of n symbols may have up to a · n + b. The tape has
    one more cell, and is to hold the answer, and then the end symbol in every cell that is left.
    An example's `y` is the answer alone.
    """

    flags = ("columns",)

    def __init__(
        self,
        symbols: int = 0,
        input_symbols: int = 0,
        room: Sequence[int] = (1, 0),
        columns: Columns = None,
        function: str = "",
    ) -> None:
        _check_room(room)
        self.end_symbol, self.symbols, self.input_symbols = symbols, symbols + 1, input_symbols
        self.room, self.columns, self.function = room, columns, function
        self.symbol_names = [*map(str, range(symbols)), "end"]
        self.symbol_glyphs = [*self.symbol_names[:-1], "∎"]

    def answer_length(self, length: Any) -> Any:
        return self.room[0] * length + self.room[1] + 1

    def answers_in(self, examples: Sequence[Example], shape: Shape) -> Ints:
        def on_tape(example: Example) -> Example:
            tape = np.full(self.shape_of(example), self.end_symbol)
            y = example.y
            return example if y is None else replace(example, y=np.r_[y, tape][: len(tape)])

        return super().answers_in([on_tape(example) for example in examples], shape)

    def solution(self, x: Ints, ending: Ending) -> Solution:
        tape = super().solution(x, ending)
        ends = np.flatnonzero(tape.values == self.end_symbol)
        values = tape.values[: ends.min(initial=len(tape.values))]
        return Solution(values, tape.iterations, tape.converged and len(ends) > 0)

    def pictured(self, example: Example, solution: Solution) -> np.ndarray:
        return self.picture(example.x, np.r_[solution.values, self.end_symbol])

    def mark(self, example: Example, solution: Solution) -> Attempt:
        """The end counts as one more symbol of the answer."""
        y, values = (np.r_[a, self.end_symbol] for a in (self.evaluate(example), solution.values))
        right = (padded([values[: len(y)]], y.shape)[0] == y) & (y != ABSENT)
        solved = solution.converged and bool(right.all())
        return Attempt(example, solution, self.size_of(example), right, solved)

    def _scored(self, x: Ints, y: Ints | None) -> np.ndarray:
        return np.ones(1 if y is None else len(y) + 1, bool)


class Text(SelfEnding):
    """What a model keeps of the text that it was trained on.

    The input is followed by one more symbol, which marks its end, so that it may be empty too.
    """

    kind = "text"

    def __init__(
        self,
        input_alphabet: str = "",
        output_alphabet: str = "",
        room: Sequence[int] = (1, 0),
        **rest: Any,
    ) -> None:
        if not input_alphabet:
            raise InputError("needs examples: pass --data FILE.csv, or task=TextTask(…)")
        super().__init__(len(output_alphabet), len(input_alphabet) + 1, room, **rest)
        self.input_alphabet, self.output_alphabet = input_alphabet, output_alphabet
        self.symbol_names, self.symbol_glyphs = [*output_alphabet, "end"], f"{output_alphabet}∎"
        self._inputs = {character: n for n, character in enumerate(input_alphabet)}
        self._outputs = {character: n for n, character in enumerate(output_alphabet)}

    @classmethod
    def load(cls, path: Path, **options: Any) -> Examples:
        return cls.dataset(all_rows(path, options.get("columns")), options)

    @classmethod
    def dataset(cls, rows: list[Row], options: Mapping[str, Any]) -> Examples:
        for key in options.keys() - {"input_alphabet", "output_alphabet", "room", "columns"}:
            raise InputError(f"task.options: {key!r} is no option for text")
        return TextTask(rows, **options)

    def answer_length(self, length: Any) -> Any:
        return super().answer_length(length - 1)  # The mark takes no room.

    def as_example(self, given: object, largest: int = 0, **options: Any) -> TextExample:
        """An answer may hold a character that the model cannot write, and is then never right."""
        for option in options:
            raise InputError(f"{option} has no effect: this model decides where its answer ends")
        if isinstance(given, TextExample):
            text, answer, place = given.text, given.answer, given.place
        else:
            row: Any = given if isinstance(given, Example) else Row(given)
            text, answer, place = row.x, row.y, row.place
        _check_text("input", text)
        if unknown := set(text) - self._inputs.keys():
            at = min(map(text.index, unknown))
            raise InputError(
                f"character {at + 1} is {text[at]!r} (U+{ord(text[at]):04X}), which the model has "
                f"not seen in an input; it knows {self.input_alphabet!r:.200}"
            )
        x = np.array([*map(self._inputs.get, text), len(self._inputs)], np.int32)
        y = None
        if answer is not None:
            _check_text("answer", answer)
            y = np.array([self._outputs.get(character, ABSENT) for character in answer], np.int32)
        return TextExample(x, y, place, self.answer_length(len(x)), text, answer)

    def read(self, path: Path, **flags: Any) -> Iterator[Example]:
        rows = read_rows(path, flags.get("columns", self.columns), self.input_alphabet)
        return (Example(*row) for row in rows)

    def is_batch(self, given: Any) -> bool:
        return isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)

    def size_of(self, example: Example) -> int:
        return len(example.x) - 1

    def solution(self, x: Ints, ending: Ending) -> TextSolution:
        found = super().solution(x, ending)
        characters = self.output_alphabet + UNFILLED
        text = "".join(characters[value] for value in found.values)
        return TextSolution(found.values, found.iterations, found.converged, text)

    def predicted(self, batch: Any, solve_many: SolveMany) -> Any:
        return [solution.as_dict()["text"] for solution in solve_many(batch)]

    def to_text(self, example: Example) -> str:
        example, (x, y) = self.as_example(example), column_names(self.columns or "input,output")
        return json.dumps({x: example.text, y: example.answer})

    def shown(self, example: Example, solution: Solution) -> str:
        return terminal_text(solution.as_dict()["text"])

    def show(self, x: Ints, values: Ints) -> str:
        return terminal_text("".join([*self.symbol_glyphs, "·"][value] for value in values))

    def cell_layout(self, symbol: int, place: tuple[int, ...]) -> dict[str, Any]:
        return {"given": self.input_alphabet[symbol:][:1] * (symbol != ABSENT), "place": None}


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
        inputs: Iterable[str] | Iterable[Mapping[str, object] | Row] | str | PathLike[str],
        outputs: Iterable[str] | None = None,
        *,
        columns: Columns = None,
        input_alphabet: str | None = None,
        output_alphabet: str | None = None,
        room: Sequence[int] | None = None,
    ) -> None:
        if isinstance(inputs, str | PathLike) and outputs is None:
            rows = all_rows(Path(inputs), columns)
        else:
            rows = rows_of(inputs, outputs)
            rows = [_from_entry(row, columns) for row in rows] if outputs is None else rows
        for row in rows:
            with located(row.place):
                _check_text("input", row.x)
                _check_text("answer", row.y)
                for character in set(row.y) - set(output_alphabet or row.y):
                    raise InputError(f"the answer holds {character!r}, which output_alphabet lacks")
        texts, answers = [row.x for row in rows], [row.y for row in rows]
        if not any(texts):
            raise InputError("every input is empty")
        task = Text(
            input_alphabet=_alphabet_of([input_alphabet] if input_alphabet else texts),
            output_alphabet=_alphabet_of([output_alphabet] if output_alphabet else answers),
            room=room_for([*map(len, texts)], [*map(len, answers)], room),
            **{"columns": list(column_names(columns))} if columns else {},
        )
        super().__init__(task, task.examples_of(rows))

    def as_pair(self) -> tuple[list[str], list[str]]:
        return [example.text for example in self], [example.answer for example in self]


def room_for(
    inputs: Sequence[int], answers: Sequence[int], room: Sequence[int] | None
) -> list[int]:
    """The [a, b] for which a · n + b holds every answer, and should hold those to longer inputs.

    Unless the user gives a `room`, `a` is the least at which the longer half of the inputs needs no
    larger `b` than the shorter half.
    """
    n, m = np.unique([inputs, answers], axis=1)
    if room:
        _check_room(room)
        for short in np.flatnonzero(m > room[0] * n + room[1]):
            raise InputError(f"room {room} holds no answer of {m[short]} to an input of {n[short]}")
        return list(room)
    longer = n >= max(np.median(np.unique(n)), 1)
    for times in count(1):
        excess = m - times * n
        if excess[longer].max(initial=0) <= (plus := int(excess[~longer].max(initial=0))):
            break
    return [times, plus]


def _check_room(room: Sequence[int]) -> None:
    if np.shape(room) != (2,) or {*map(type, room)} != {int} or room[0] < 1 or room[1] < 0:
        raise InputError(f"room is [a, b], with a from 1 and b from 0, not {room!r:.40}")


def _from_entry(row: Row, columns: Columns) -> Row:
    if isinstance(row.x, Row):  # It has been read from a file.
        return row.x
    with located(row.place):
        if not isinstance(row.x, Mapping):
            raise InputError("expected a dict; for a list of inputs, pass their outputs too")
        return from_dict(row.x, columns, row.place)


def _check_text(name: str, given: object) -> None:
    if given is None:
        raise InputError(f"has no {name}; give --columns A,B, with the names exactly as they stand")
    if not isinstance(given, str):
        raise InputError(f"the {name} must be a string, in quotes, not {given!r:.40}")
    check_cells(len(given))
    if found := _UNDECODED.search(given):
        raise InputError(f"character {found.end()} of the {name} is damaged; save it as UTF-8")


def _alphabet_of(texts: Iterable[str]) -> str:
    characters = "".join(sorted(set().union(*texts)))
    if len(characters) >= MAX_MODULUS:
        raise InputError(f"{len(characters):,} different characters are over the limit of 999")
    return characters
