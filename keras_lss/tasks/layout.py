"""What a task tells a trace: how to name and place an example's positions. No backend."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from keras_lss.errors import InputError, located

LATEST_FAULT = 10_000

Json = dict[str, Any]

_FAULT = re.compile(r"(.+)=\s*(\S{1,40}?|\s)\s*@\s*([0-9]{1,18})\s*")


class Fault(NamedTuple):
    iteration: int  # It replaces what this iteration wrote; 0 is the starting state.
    node: int  # The position's number, in reading order.
    value: int  # −1 is empty.


@dataclass(frozen=True, eq=False)
class Layout:
    """Each position is a dict for the page, in reading order. Only its `name` is required.

    given      text for its input
    place      (x, y) in cells; without it, positions stand in bands by `depth`, or in a row
    shade      "light" or "dark", as for a clue or a wall
    operands   the names of those that it is computed from
    glyphs     a short text for each value, if they differ from the layout's own
    """

    positions: list[Json]
    value_names: Sequence[str]  # As a fault spells them.
    facts: Json = field(default_factory=dict)  # For the page: `glyphs`, `end`, and so on.
    wraps: bool = False  # Whether any whole number is a value, modulo their count.
    # An array is printed and animated as one drawing for each iteration, and not as a table.
    x: np.ndarray | None = None
    drawn: np.ndarray | EllipsisType = ...  # The values that the task's `show` and `picture` take.

    def faults(self, texts: Iterable[str]) -> list[Fault]:
        """From NODE=VALUE@ITERATION, in the order in which they happen."""
        planned: dict[tuple[int, int], Fault] = {}
        for text in texts:
            with located(f"fault {text!r}"):
                fault = self._fault(text)
                if planned.setdefault(fault[:2], fault) != fault:
                    raise InputError("another fault sets the same place after the same iteration")
        return sorted(planned.values())

    def _fault(self, text: str) -> Fault:
        names = [position["name"] for position in self.positions]
        values = {name: value for value, name in enumerate(self.value_names)} | {"empty": -1}
        if not (match := _FAULT.fullmatch(text)):
            raise InputError(f"expected NODE=VALUE@ITERATION, such as {names[0]}=empty@3")
        name, value, iteration = match[1].strip(), match[2], int(match[3])
        if name not in names and (name := name.replace(" ", "")) not in names:
            raise InputError(f"there is no node {name!r}; they go from {names[0]} to {names[-1]}")
        if self.wraps and re.fullmatch(r"[-+]?[0-9]+", value):
            value = str(int(value) % len(self.value_names))
        if value not in values:
            raise InputError(f"{value} is not a symbol; it is one of {', '.join(values):.200}")
        if iteration > LATEST_FAULT:
            raise InputError(f"is past the limit of {LATEST_FAULT:,} iterations")
        return Fault(iteration, names.index(name), values[value])
