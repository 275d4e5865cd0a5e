"""What a model keeps of a user's own examples, or of the function that drew them."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from keras_lss.errors import InputError, terminal_text, users_code
from keras_lss.tasks import base
from keras_lss.tasks.base import ABSENT, Array, Attempt, Ending, Ints, Shape, Solution, SolveMany
from keras_lss.tasks.files import Columns, Example, check_cells, column_names, read_rows
from keras_lss.tasks.task import Draw, Positions, Task, checked, nesting, symbols_of

Function = Callable[[np.random.Generator, int], tuple[object, object]]
# The answer's length, as a model stores it: [a, b, c] for (a · n + b) // c, at the input's length
# n; or a length for each n at which the examples agree on one.
Rule = list[int] | dict[str, int]
SAME, LABEL = [1, 0, 1], [0, 1, 1]

# The functions that this process has been asked to train on. A model only names its function, and
# never imports it, so it can draw examples only if the function is here.
FUNCTIONS: dict[str, Function] = {}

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

    def as_dict(self) -> dict[str, object]:
        return self._reply(text=self.text)


class Arrays(Task):
    """Sequences or grids of integers, for which the model is told how long its answer is."""

    kind = "arrays"
    given_only = True
    flags: tuple[str, ...] = ("answer_length", "columns")

    def __init__(
        self,
        positions: Positions = "sequence",
        symbols: int = 0,
        input_symbols: int = 0,
        lengths: Rule = SAME,
        labels: bool = False,
        columns: Columns = None,
        function: str = "",
    ) -> None:
        if not symbols:
            raise InputError("needs examples: pass --data FILE.npz or FILE.csv, or task=…")
        self.positions, self.symbols, self.input_symbols = positions, symbols, input_symbols
        self.lengths, self.labels, self.columns, self.function = lengths, labels, columns, function

    def answer_length(self, length: Array) -> Array:
        if isinstance(self.lengths, dict):
            return self.lengths.get(str(length))
        times, plus, over = self.lengths
        return (times * length + plus) // over

    def predicted(self, batch: Array, solve_many: SolveMany) -> Array | None:
        values = super().predicted(batch, solve_many)
        return values[:, 0] if self.labels and values is not None else values

    def training_shape(self, size: int) -> Shape:
        """A function's examples of one size may differ in length."""
        examples = self.training_examples(np.random.default_rng(0), size, 256)
        return base.enclosing(map(self.shape_of, examples))

    def _drawn(self, draw: Draw, rng: np.random.Generator, size: int, count: int) -> list[Example]:
        if self.function not in FUNCTIONS:
            advice = f"; `generate --recipe` draws with {self.function}" * bool(self.function)
            raise InputError(f"this model can draw no more examples, so pass --data{advice}")
        return checked(self, [drawn_by(self.function, rng, size) for _ in range(count)])


class OpenEnded(Arrays):
    """Sequences whose answers the model ends itself, by writing `end_symbol`.

    With `room = [a, b]`, the answer to an input of n symbols may have up to a · n + b. The tape has
    one more cell, and is to hold the answer, and then the end symbol in every cell that is left.
    An example's `y` is the answer alone.
    """

    kind = "open_ended"
    flags = ("columns",)

    def __init__(
        self,
        symbols: int = 0,
        input_symbols: int = 0,
        room: Sequence[int] = (1, 0),
        columns: Columns = None,
        function: str = "",
    ) -> None:
        times, plus = checked_room(room)
        rule = [times, plus + 1, 1]
        super().__init__("sequence", symbols + 1, input_symbols, rule, False, columns, function)
        self.end_symbol = symbols
        self.symbol_names = [*map(str, range(symbols)), "end"]
        self.symbol_glyphs = [*self.symbol_names[:-1], "∎"]

    def as_example(self, given: object, largest: int = 0, **options: object) -> Example:
        given = self.parse(given) if isinstance(given, str) else given
        if not isinstance(given, Example) or given.y is None:
            return super().as_example(given, largest, **options)
        y = open_answer(given.y, self.symbols - 1)
        return replace(super().as_example(replace(given, y=None), largest, **options), y=y)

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

    def mark(self, example: Example, solution: Solution) -> Attempt:
        """The end counts as one more symbol of the answer."""
        y, values = (np.r_[a, self.end_symbol] for a in (self.evaluate(example), solution.values))
        right = (base.padded([values[: len(y)]], y.shape)[0] == y) & (y != ABSENT)
        solved = solution.converged and bool(right.all())
        return Attempt(example, solution, self.size_of(example), right, solved)

    def _scored(self, x: Ints, y: Ints | None) -> np.ndarray:
        return np.ones(1 if y is None else len(y) + 1, bool)


class Text(OpenEnded):
    """Pairs of strings, in which each character is a symbol.

    The input is followed by one more symbol, which marks its end, so that it may be empty too.
    """

    kind = "text"
    is_batch = base.BaseTask.is_batch

    def __init__(
        self,
        input_alphabet: str = "",
        output_alphabet: str = "",
        room: Sequence[int] = (1, 0),
        columns: Columns = None,
        function: str = "",
    ) -> None:
        if not input_alphabet:
            raise InputError("needs examples: pass --data FILE.csv, or task=TextTask(…)")
        super().__init__(len(output_alphabet), len(input_alphabet) + 1, room, columns, function)
        self.lengths = [room[0], room[1] + 1 - room[0], 1]  # The mark takes no room.
        self.input_alphabet, self.output_alphabet = input_alphabet, output_alphabet
        self.symbol_names, self.symbol_glyphs = [*output_alphabet, "end"], f"{output_alphabet}∎"
        self._inputs = {character: n for n, character in enumerate(input_alphabet)}
        self._outputs = {character: n for n, character in enumerate(output_alphabet)}

    def as_example(self, given: object, largest: int = 0, **options: object) -> TextExample:
        """An answer may hold a character that the model cannot write, and is then never right."""
        for option in options:
            raise InputError(f"{option} has no effect: this model decides where its answer ends")
        row = given if isinstance(given, Example) else Example(given)
        text, answer = (row.text, row.answer) if isinstance(row, TextExample) else (row.x, row.y)
        text = checked_text("input", text)
        if unknown := set(text) - self._inputs.keys():
            at = min(map(text.index, unknown))
            raise InputError(
                f"character {at + 1} is {text[at]!r} (U+{ord(text[at]):04X}), which the model has "
                f"not seen in an input; it knows {self.input_alphabet!r:.200}"
            )
        x = np.array([*map(self._inputs.get, text), len(self._inputs)], np.int32)
        y = None
        if answer is not None:
            answer = checked_text("answer", answer)
            y = np.array([self._outputs.get(character, ABSENT) for character in answer], np.int32)
        return TextExample(x, y, row.place, self.answer_length(len(x)), text, answer)

    def read(self, path: Path, *, columns: Columns = None, **flags: object) -> Iterator[Example]:
        return read_rows(path, columns or self.columns, self.input_alphabet)

    def size_of(self, example: Example) -> int:
        return len(example.x) - 1

    def solution(self, x: Ints, ending: Ending) -> TextSolution:
        found = super().solution(x, ending)
        characters = self.output_alphabet + UNFILLED
        text = "".join(characters[value] for value in found.values)
        return TextSolution(found.values, found.iterations, found.converged, text)

    def predicted(self, batch: Array, solve_many: SolveMany) -> list[object]:
        return [solution.as_dict()["text"] for solution in solve_many(batch)]

    def to_text(self, example: Example) -> str:
        example, (x, y) = self.as_example(example), column_names(self.columns or "input,output")
        return json.dumps({x: example.text, y: example.answer})

    def shown(self, example: Example, solution: Solution) -> str:
        return terminal_text(str(solution.as_dict()["text"]))

    def show(self, x: Ints, values: Ints) -> str:
        return terminal_text("".join([*self.symbol_glyphs, "·"][value] for value in values))

    def cell_layout(self, symbol: int, place: tuple[int, ...]) -> dict[str, object]:
        return {"given": self.input_alphabet[symbol:][:1] * (symbol != ABSENT), "place": None}


def drawn_by(name: str, rng: np.random.Generator, size: int) -> Example:
    """One example from a function of `FUNCTIONS`."""
    with users_code(place := f"{name}(rng, {size})"):
        pair = FUNCTIONS[name](rng, size)
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"should return an input and its answer, not {pair!r:.40}")
    return Example(*pair, place)


def open_answer(y: object, limit: int) -> Ints:
    """An open-ended answer, which may be empty, or padded."""
    answer = np.zeros(0, np.int32) if is_empty(y) else symbols_of("y", y, ("length",), limit)
    if ABSENT in answer[: (length := np.count_nonzero(answer != ABSENT))]:
        raise InputError("y has a -1 before its end, and every symbol of this answer is scored")
    return answer[:length]


def is_empty(y: object) -> bool:
    return isinstance(y, list | tuple | np.ndarray) and nesting(y)[0] == 1 and not len(y)


def checked_room(room: Sequence[int]) -> list[int]:
    if np.shape(room) != (2,) or {*map(type, room)} != {int} or room[0] < 1 or room[1] < 0:
        raise InputError(f"room is [a, b], with a from 1 and b from 0, not {room!r:.40}")
    return list(room)


def checked_text(name: str, given: object) -> str:
    if given is None:
        raise InputError(f"has no {name}; give --columns A,B, with the names exactly as they stand")
    if not isinstance(given, str):
        raise InputError(f"the {name} must be a string, in quotes, not {given!r:.40}")
    check_cells(len(given))
    if found := _UNDECODED.search(given):
        raise InputError(f"character {found.end()} of the {name} is damaged; save it as UTF-8")
    return given
