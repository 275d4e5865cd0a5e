"""A user's own sequences or grids as a task: inputs and final answers, and nothing else."""

import hashlib
from collections.abc import Sequence, Sized
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from keras_lss.core.curriculum import Dataset
from keras_lss.core.task import ABSENT, Ints, padded
from keras_lss.errors import InputError, located
from keras_lss.runtime.files import replacing
from keras_lss.runtime.limits import MAX_MODULUS
from keras_lss.tasks.files import read_arrays, read_lines
from keras_lss.tasks.lengths import (
    SAME,
    Rule,
    fitted_rule,
    length_by,
    require_scored,
    rule_for_padded,
    symbols_of,
    unpadded,
)
from keras_lss.tasks.task import AXES, Example, Positions, Task

_LABEL = [0, 1, 1]


class Arrays(Task):
    """What a model keeps of the arrays that it was trained on."""

    given_only = True

    def __init__(
        self,
        positions: Positions = "sequence",
        symbols: int = 0,
        input_symbols: int = 0,
        lengths: Rule = SAME,
        labels: bool = False,
    ) -> None:
        if not symbols:
            raise InputError("needs arrays: pass --data FILE.npz, or task=ArrayTask(x, y)")
        self.positions, self.symbols, self.input_symbols = positions, symbols, input_symbols
        self.lengths, self.labels = lengths, labels

    def answer_length(self, length: Any) -> Any:
        return length_by(self.lengths, length)

    def draw(self, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        raise InputError("a model of given arrays can draw no more; pass --data, or data=(x, y)")

    def predicted(self, batch: Any, solve_many: Any) -> Ints | None:
        values = super().predicted(batch, solve_many)
        return values[:, 0] if self.labels and values is not None else values

    @classmethod
    def load(cls, path: Path, **options: Any) -> "ArrayTask":
        """From a .npz file, a folder of HRM's, or JSON Lines."""
        for key in options.keys() - {"positions", "symbols", "input_symbols", "lengths", "labels"}:
            raise InputError(f"task.options: unknown key {key!r}")
        options = {key: options[key] for key in options.keys() - {"lengths", "labels"}}
        if (path := Path(path)).suffix.lower() == ".npz" or path.is_dir():
            with located(path):
                return ArrayTask(*read_arrays(path, options.get("positions") == "grid"), **options)
        if not (lines := list(read_lines(path))):
            raise InputError(f"{path}: holds no example")
        x, y, places, _ = zip(*lines, strict=True)
        return ArrayTask(x, y, **options, places=places)


class ArrayTask(Arrays, Dataset):
    """`x` holds sequences or grids: in a list, or in an array that is padded with −1.

    Each `y` is one label, or has its input's shape, or is a sequence of another length. An answer
    of −1 is not scored. Symbols count from 0. `symbols` and `input_symbols` say how many `y` and
    `x` can hold, if that is more than they do.
    """

    kind = "arrays"

    def __init__(
        self,
        x: Any,
        y: Any,
        positions: Positions | None = None,
        *,
        symbols: int | None = None,
        input_symbols: int | None = None,
        places: Sequence[str] = (),
    ) -> None:
        """`places` names the examples in messages."""
        if positions not in (None, *AXES):
            raise InputError(f"positions is 'sequence' or 'grid', not {positions!r}")
        if y is None:
            raise InputError("has no answers, y")
        x, y = _listed("x", x), _listed("y", y)
        if len(x) != len(y):
            raise InputError(f"x has {len(x):,} examples, and y has {len(y):,}")
        positions = positions or ("grid" if _axes_of(x[0]) == 2 else "sequence")
        places = places or [f"example {row + 1}" for row in range(len(x))]
        inputs, answers, boxes, labels = [], [], [], _axes_of(y[0]) == 0
        for place, given, answer in zip(places, x, y, strict=True):
            with located(place):
                if answer is None or labels != (_axes_of(answer) == 0):
                    raise InputError(f"y should be {'one label' if labels else 'a list'}")
                axes = ("length",) if labels else AXES[positions]
                answer = [answer] if labels else answer
                inputs.append(symbols_of("x", given, AXES[positions], input_symbols or MAX_MODULUS))
                answers.append(symbols_of("y", answer, axes, symbols or MAX_MODULUS))
                boxes.append(unpadded(inputs[-1]))
                require_scored(answers[-1])
        largest = max(int(answer.max()) for answer in answers)

        self.options = {
            "positions": positions,
            "symbols": symbols or max(2, largest + 1),
            "input_symbols": input_symbols or max(int(each.max()) for each in inputs) + 1,
        }
        if labels:
            self.options |= {"lengths": _LABEL, "labels": True}
        elif positions == "sequence" and (rule := _rule_of(inputs, answers)) != SAME:
            self.options["lengths"] = rule
        super().__init__(**self.options)
        self.examples = []
        for given, answer, box, place in zip(inputs, answers, boxes, places, strict=True):
            with located(place):
                self.examples.append(self.trimmed(Example(given.copy(), answer.copy(), place), box))
        if np.unique(np.concatenate([e.y.ravel() for e in self])).tolist() == [ABSENT, 1]:
            raise InputError(
                "y holds only -1 and 1, and -1 means 'not scored', so always saying 1 would be "
                "right; write the two labels as 0 and 1"
            )

    @cached_property
    def x(self) -> Ints:
        """Padded with −1, as `y` is."""
        return padded([example.x for example in self])

    @cached_property
    def y(self) -> Ints:
        answers = padded([self.evaluate(example) for example in self])
        return answers[:, 0] if self.labels else answers

    def as_pair(self) -> tuple[Any, Any]:
        return [example.x for example in self], [example.y for example in self]

    def save(self, path: Path) -> None:
        with replacing(path) as scratch:
            np.savez_compressed(scratch, x=self.x, y=self.y)

    def draw(self, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        rows = rng.integers(len(self), size=count)
        return self.x[rows], self.y[rows]

    @cached_property
    def digest(self) -> str:  # type: ignore[override]
        shape = np.array((x := self.x).shape, np.int64)
        return hashlib.sha256(b"".join(a.tobytes() for a in (shape, x, self.y))).hexdigest()

    @property
    def task_keys(self) -> dict[str, Any]:  # type: ignore[override]
        return {"size": max(max(example.x.shape) for example in self), "options": self.options}


def _listed(name: str, given: Any) -> Sequence[Any]:
    if isinstance(given, list | tuple) and given:
        return given
    if not (array := np.asarray(given)).ndim or not len(array):
        raise InputError(f"{name} should hold examples, in a list or an array, not {given!r:.40}")
    return array  # type: ignore[return-value]


def _axes_of(given: Any) -> int:
    nested = isinstance(given, Sized) and not isinstance(given, str | dict) and np.size(given[:1])  # type: ignore[index]
    return 1 + _axes_of(given[0]) if nested else int(isinstance(given, list | tuple))


def _rule_of(inputs: list[Ints], answers: list[Ints]) -> Rule:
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
    sizes = [int((x != ABSENT).sum()) for x in inputs]
    if len({*map(len, answers)}) == 1 and any(y[-1] == ABSENT for y in answers):
        return rule_for_padded(sizes, np.stack(answers))
    return fitted_rule(sizes, [len(y) for y in answers])
