"""What every model shares: its settings, `solve`, and its manners as a Keras model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import keras
import numpy as np

from keras_lss.circuits.circuit import ABSENT, Circuit
from keras_lss.circuits.inputs import unstack
from keras_lss.core.batching import equal_batches, nodes_read_ahead, padded_size
from keras_lss.core.layers import blank_weights
from keras_lss.core.solution import Ending, Solution, solution_of
from keras_lss.core.spec import KEYS, ModelSpec
from keras_lss.errors import InputError, located
from keras_lss.runtime.backend import CompiledFunctions

if TYPE_CHECKING:
    from keras_lss.circuits.task import Task

_FEW = 8  # So many circuits are read ahead even if they are large, since they may share work.


class Solver(keras.Model):
    """Takes as keywords `modulus`, `operators`, `max_operands`, `tables` and a recipe's [model].

    No weight depends on the size of a circuit, so every model is built at once.
    """

    kind: ClassVar[str]

    def __init__(self, **kwargs: Any) -> None:
        settings = {key: kwargs.pop(key) for key in KEYS if key in kwargs}
        super().__init__(**kwargs)
        self.spec = ModelSpec.from_config({"kind": self.kind} | settings)
        if self.spec.kind != self.kind:
            raise InputError(f"a {type(self).__name__} cannot be of kind {self.spec.kind!r}")
        self.empty = self.spec.modulus

    @property
    def task(self) -> "Task":
        """For drawing circuits and scoring answers. Solving never touches it."""
        return self.spec.operations.task

    @cached_property
    def compiled_functions(self) -> CompiledFunctions:
        return CompiledFunctions(self)

    def solve(self, circuit: str | Circuit, max_iterations: int | None = None) -> Solution:
        """Solve one circuit, given as text in either spelling or as a `Circuit`."""
        return next(self._solutions([self._read(circuit)], max_iterations))

    def solve_many(
        self, circuits: Iterable[str | Circuit], max_iterations: int | None = None
    ) -> Iterator[Solution]:
        """Solve circuits of any sizes together, and yield their solutions in order."""
        if isinstance(circuits, str | bytes) or not isinstance(circuits, Iterable):
            raise InputError("solve_many takes several circuits; for one, use solve")

        def numbered() -> Iterator[tuple[Circuit, Circuit]]:
            for number, circuit in enumerate(circuits, 1):
                with located(f"circuit {number}"):
                    both = self._read(circuit)
                yield both

        return self._solutions(numbered(), max_iterations)

    def solve_together(self, circuits: list[Circuit], max_iterations: int | None) -> list[Ending]:
        """Circuits of one padded size run together."""
        by_size: dict[int, list[int]] = defaultdict(list)
        for index, circuit in enumerate(circuits):
            by_size[self.padded_size(len(circuit))].append(index)
        endings: dict[int, Ending] = {}
        for size, indices in by_size.items():
            found = self.solve_at_size([circuits[i] for i in indices], size, max_iterations)
            endings.update(zip(indices, found, strict=True))
        return [endings[index] for index in range(len(circuits))]

    def padded_size(self, nodes: int) -> int:
        return padded_size(nodes)

    def solve_at_size(
        self, circuits: list[Circuit], size: int, max_iterations: int | None
    ) -> list[Ending]:
        raise NotImplementedError

    def equal_batches(self, circuits: Iterable[str | Circuit]) -> Iterator[list[Circuit]]:
        """The circuits as this model reads them, in batches for a `Rollout`."""
        return equal_batches(self.spec.architecture, (self._read(c)[1] for c in circuits))

    def _read(self, given: object) -> tuple[Circuit, Circuit]:
        circuit = self.spec.circuit_from(given)
        return circuit, self.spec.as_read(circuit)

    def _solutions(
        self, circuits: Iterable[tuple[Circuit, Circuit]], cap: int | None
    ) -> Iterator[Solution]:
        if cap is not None and not (isinstance(cap, int | np.integer) and cap >= 1):
            raise InputError(f"max_iterations must be at least 1, not {cap!r}")
        for window in _windows(circuits):
            endings = self.solve_together([as_read for _, as_read in window], cap)
            for (circuit, as_read), ending in zip(window, endings, strict=True):
                yield solution_of(circuit, as_read, ending)

    def predict(self, x: Any, *arguments: Any, **options: Any) -> Any:
        """Solve the arrays of `circuits.stack`. Gives [batch, nodes]; −1 is padding, or empty."""
        if not (isinstance(x, Mapping) and "operands" in x):
            return super().predict(self._checked_for_call(x), *arguments, **options)
        circuits = unstack(x, self.spec.signature)
        values = np.full(np.shape(x["literals"]), ABSENT, np.int32)
        for row, solution in zip(values, self.solve_many(circuits), strict=True):
            row[: len(solution.values)] = [-1 if v is None else v for v in solution.values.values()]
        return values

    def _checked_for_call(self, x: Any) -> Any:
        """Under JAX, an error inside Keras's `predict` would leave the model without weights."""
        try:
            self(keras.tree.map_structure(lambda array: array[:1], x))
        except Exception:
            raise InputError(
                "predict takes the arrays of circuits.stack(circuits); for text, use solve"
            ) from None
        return x

    def export(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(
            "Keras's export would hold one pass and no solving loop; save the model, "
            "and run `keras-lss export --model model.keras --out DIR`"
        )

    def quantize(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(
            "these models are not quantised: one flipped argmax spoils a circuit, and their files "
            "hold float32. Use `save` as it is; for speed, train with model.block = 'lookup'"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Keras's own goes through a file, and so could not bring a user's parts."""
        with blank_weights():
            twin = type(self)(**self.get_config())
        twin.set_weights(self.get_weights())
        return twin

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self.spec.config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        spec = ModelSpec.from_config({key: config[key] for key in KEYS if key in config})
        if imports := spec.architecture.imports:  # Keras's loader has no way to ask for consent.
            raise InputError(
                f"this model imports {' and '.join(imports)}; if you trust that code, "
                f"use keras_lss.load(path, allow_import={imports!r})"
            )
        return cls(**config)


def _windows(circuits: Iterable[tuple[Circuit, Circuit]]) -> Iterator[list[Any]]:
    window, nodes, enough = [], 0, nodes_read_ahead()
    for both in circuits:
        window.append(both)
        nodes += padded_size(len(both[0]))
        if nodes >= enough * (1 if len(window) >= _FEW else _FEW):
            yield window
            window, nodes = [], 0
    if window:
        yield window
