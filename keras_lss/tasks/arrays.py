"""A user's own arrays as a task: inputs and final answers, and nothing else."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.runtime.files import replacing
from keras_lss.runtime.limits import MAX_MODULUS
from keras_lss.tasks.task import AXES, Example, Positions, Task, symbols_of


class Arrays(Task):
    """What a model keeps of the arrays that it was trained on."""

    def __init__(
        self, positions: Positions = "sequence", symbols: int = 0, input_symbols: int = 0
    ) -> None:
        if not symbols:
            raise InputError("needs arrays: pass --data FILE.npz, or task=ArrayTask(x, y)")
        self.positions, self.symbols, self.input_symbols = positions, symbols, input_symbols

    def draw(self, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        raise InputError("a model of given arrays can draw no more; pass --data, or data=(x, y)")


class ArrayTask(Arrays):
    """`x` and `y` are integer arrays of one shape: [examples, length] or [examples, height, width].

    Their symbols count from 0. `symbols` and `input_symbols` say how many `y` and `x` can hold,
    if that is more than they do.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        positions: Positions | None = None,
        *,
        symbols: int | None = None,
        input_symbols: int | None = None,
    ) -> None:
        if positions not in (None, *AXES):
            raise InputError(f"positions is 'sequence' or 'grid', not {positions!r}")
        positions = positions or ("grid" if getattr(x, "ndim", 2) == 3 else "sequence")
        axes = ("examples", *AXES[positions])
        self.x = symbols_of("x", x, axes, input_symbols or MAX_MODULUS).copy()
        self.y = symbols_of("y", y, axes, symbols or MAX_MODULUS).copy()
        if self.x.shape != self.y.shape:
            raise InputError(f"x and y must have one shape, not {self.x.shape} and {self.y.shape}")
        counts = symbols or max(2, int(self.y.max()) + 1), input_symbols or int(self.x.max()) + 1
        super().__init__(positions, *counts)
        self.options = dict(
            zip(("positions", "symbols", "input_symbols"), (positions, *counts), strict=True)
        )

    @classmethod
    def load(cls, path: Path, **options: Any) -> "ArrayTask":
        with located(path):
            return cls(*read_arrays(path, need_answers=True), **options)

    def save(self, path: Path) -> None:
        with replacing(path) as scratch:
            np.savez_compressed(scratch, x=self.x, y=self.y)

    def draw(self, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        rows = rng.integers(len(self.x), size=count)
        return self.x[rows], self.y[rows]

    def __iter__(self) -> Iterator[Example]:
        return map(Example, self.x, self.y)

    @cached_property
    def digest(self) -> str:
        shape = np.array(self.x.shape, np.int64)
        return hashlib.sha256(b"".join(a.tobytes() for a in (shape, self.x, self.y))).hexdigest()

    @property
    def task_keys(self) -> dict[str, Any]:
        return {"size": max(self.x.shape[1:]), "options": self.options}


def read_arrays(path: Path, need_answers: bool = False) -> tuple[Any, Any]:
    """The `x` of a .npz file, and its `y` or `None`."""
    try:
        with np.load(path, allow_pickle=False) as stored:
            for name in ("x", "y")[: 1 + need_answers]:
                if name not in stored:
                    raise InputError(
                        f"has no array named {name}, but {list(stored)}; "
                        "write it with numpy.savez(path, x=x, y=y)"
                    )
            return stored["x"], stored.get("y")
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, TypeError, ValueError):
        raise InputError(
            "is not a .npz file of integer arrays; write it with numpy.savez(path, x=x, y=y)"
        ) from None
