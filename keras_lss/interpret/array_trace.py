"""Every position's value at every iteration of one sequence or grid."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_lss.core.rollout import Rollout
from keras_lss.core.task import ABSENT, Ending, Solution
from keras_lss.errors import InputError
from keras_lss.runtime.files import replacing
from keras_lss.tasks.task import Task

FORMAT = 1
MAX_CELLS = 256 * 256
MAX_RECORDED = 2**26  # Cells times iterations.
LATEST_FAULT = 10_000

_FAULT = re.compile(r"\s*(\d{1,9}(?:\s*,\s*\d{1,9})*)\s*=\s*(\S+?)\s*@\s*(\d{1,9})\s*")
_MOST_FRAMES = 200
_FRAME_MILLISECONDS, _LAST_FRAME_MILLISECONDS = 100, 2_000


class Fault(NamedTuple):
    position: tuple[int, ...]  # (x, y) on a grid.
    value: int  # −1 is empty.
    iteration: int  # It replaces what this iteration wrote; 0 is the starting state.


@dataclass(frozen=True, eq=False)
class ArrayTrace:
    """`values[t]` is the state after iteration t, with −1 for empty. Row 0 is the start."""

    task: Task
    x: np.ndarray
    values: np.ndarray
    faults: list[Fault]
    solution: Solution

    def as_dict(self) -> dict[str, Any]:
        arrays = {"x": self.x.tolist(), "states": self.values.tolist()}
        faults = [fault._asdict() for fault in self.faults]
        return {"format": FORMAT, **self.solution.as_dict(), **arrays, "faults": faults}

    def drawings(self) -> Iterator[str]:
        """For the terminal, one for each iteration."""
        for number, values in enumerate(self.values):
            hit = [",".join(map(str, f.position)) for f in self.faults if f.iteration == number]
            note = f", with a fault at {' and '.join(hit)}" if hit else ""
            yield f"iteration {number}{note}\n{self.task.show(self.x, values)}\n"

    def write_animation(self, path: Path) -> None:
        """A long trace keeps evenly spaced iterations, and those with a fault."""
        spaced = np.linspace(0, len(self.values) - 1, _MOST_FRAMES).round().astype(int).tolist()
        rows = sorted({*spaced, *(fault.iteration for fault in self.faults)})
        first, *others = (Image.fromarray(self.task.picture(self.x, self.values[t])) for t in rows)
        durations = [_FRAME_MILLISECONDS] * len(others) + [_LAST_FRAME_MILLISECONDS]
        with replacing(path) as scratch:
            first.save(scratch, save_all=True, append_images=others, duration=durations, loop=0)


def planned_faults(
    task: Task, x: np.ndarray, texts: Iterable[str], max_iterations: int | None
) -> list[Fault]:
    if x.size > MAX_CELLS:
        raise InputError(f"a trace takes up to {MAX_CELLS:,} cells, not {x.size:,}; use solve")
    names = getattr(task, "symbol_names", range(task.symbols))
    symbols = {str(name): symbol for symbol, name in enumerate(names)} | {"empty": ABSENT}
    form = "X,Y" if x.ndim == 2 else "POSITION"
    faults = []
    for text in texts:
        match = _FAULT.fullmatch(text)
        if not match or len(position := tuple(map(int, match[1].split(",")))) != x.ndim:
            raise InputError(f"fault {text!r}: expected {form}=VALUE@ITERATION, counted from 0")
        if any(np.greater_equal(position[::-1], x.shape)):
            sides = " × ".join(map(str, x.shape[::-1]))
            raise InputError(f"fault {text!r}: is outside the {sides} positions, counted from 0")
        if match[2] not in symbols:
            raise InputError(f"fault {text!r}: the value is one of {', '.join(symbols):.200}")
        if int(match[3]) > (latest := min(max_iterations or LATEST_FAULT, LATEST_FAULT)):
            raise InputError(f"fault {text!r}: is past the limit of {latest:,} iterations")
        faults.append(Fault(position, symbols[match[2]], int(match[3])))
    return faults


def trace_array(
    model: Any, example: Any, faults: Iterable[str] = (), *, max_iterations: int | None = None
) -> ArrayTrace:
    """Solve `example` and record it. It runs until the model stops after the last fault."""
    example = model.spec.as_read(model.spec.example(example))
    task, x = model.task, example.x
    planned = planned_faults(task, x, faults, max_iterations)
    last_fault = max((fault.iteration for fault in planned), default=0)
    cap = max_iterations or last_fault + task.max_iterations(x)
    rollout = Rollout.of(model, [example])

    def row(iteration: int) -> np.ndarray:
        """Inject this iteration's faults."""
        overrides = np.full(x.shape, ABSENT, np.int32)
        for position, value, when in planned:
            if when == iteration:
                overrides[position[::-1]] = model.empty if value == ABSENT else value
        rollout.overwrite(overrides[None])
        return np.where(rollout.values[0] == model.empty, ABSENT, rollout.values[0])

    rows, stopped = [row(0)], False
    for step in rollout.steps(cap, until_still=bool(planned)):
        rows.append(row(step.number))
        if stopped := bool(step.stopped[0]) and step.number > last_fault:
            break
        if len(rows) * x.size > MAX_RECORDED:
            raise InputError(
                f"the trace has passed {MAX_RECORDED:,} values with no end; "
                f"set --max-iterations to at most {step.number - 1:,}"
            )
    ending = Ending(rollout.values[0], len(rows) - 1, stopped)
    return ArrayTrace(task, x, np.stack(rows), planned, task.solution(x, ending))
