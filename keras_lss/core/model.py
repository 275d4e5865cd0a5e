"""What every model shares: its settings, `solve`, and its manners as a Keras model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import groupby, islice
from math import prod
from typing import Any, ClassVar, NoReturn, Self

import keras
import numpy as np

from keras_lss import compat
from keras_lss.core.batching import batch_rows, nodes_read_ahead
from keras_lss.core.layers import blank_weights
from keras_lss.core.spec import KERAS_KEYS, ModelSpec
from keras_lss.core.task import Ending, Shape, Solution
from keras_lss.errors import InputError, check_cap, located
from keras_lss.recipe.registry import refuse_missing_fields
from keras_lss.runtime.backend import CompiledFunctions

_FEW = 8  # So many examples are read ahead even if they are large, since they may share work.
_ANALYSIS_ROWS = 64
_ADVICE = {
    "predict": "predict takes the arrays of circuits.stack(circuits); for text, use solve",
    "fit": "Keras's fit would train one pass and no loop; use keras_lss.train(recipe, init=…)",
    "evaluate": "Keras's evaluate would score one pass and no loop; use keras_lss.score(model)",
}

Pair = tuple[Any, Any]  # An example as it was given, and as the model reads it.


class Solver(keras.Model):
    """Takes as keywords a recipe's [model], and its task.

    For circuits that is `modulus`, `operators`, `max_operands` and `tables`. Any other task is
    one table, as in `task={"kind": "maze"}`. No weight depends on the size of an example, so
    every model is built at once.
    """

    kind: ClassVar[str]

    def __init__(self, **settings: Any) -> None:
        super().__init__(**{key: settings.pop(key) for key in KERAS_KEYS if key in settings})
        self.spec: ModelSpec[Any, Any] = ModelSpec.from_config({"kind": self.kind} | settings)
        if self.spec.kind != self.kind:
            raise InputError(f"a {type(self).__name__} cannot be of kind {self.spec.kind!r}")
        refuse_missing_fields(type(self.spec.architecture), self.task.input_fields)
        self.empty = self.spec.symbols

    @property
    def task(self) -> Any:
        """For drawing examples and scoring answers."""
        return self.spec.task

    @cached_property
    def compiled_functions(self) -> CompiledFunctions:
        return CompiledFunctions(self)

    def solve(self, circuit: Any, max_iterations: int | None = None, **options: Any) -> Solution:
        """Solve one example: a circuit's text or a `Circuit`, an array, or a graph.

        `options` are the task's, such as `answer_length`.
        """
        return next(self._solutions([self.read(circuit, **options)], max_iterations))

    def solve_many(
        self, circuits: Iterable[Any], max_iterations: int | None = None, **options: Any
    ) -> Iterator[Solution]:
        """Solve examples of any sizes together, and yield their solutions in order.

        An option holds for all of them, or is a list with an entry for each.
        """
        if isinstance(circuits, str | bytes) or not isinstance(circuits, Iterable):
            raise InputError(f"solve_many takes several {self.task.noun}s; for one, use solve")
        return self._solutions(self.read_many(circuits, **options), max_iterations)

    def solve_together(self, examples: list[Any], max_iterations: int | None) -> list[Ending]:
        """Examples of one padded shape run together."""
        by_shape: dict[Shape, list[int]] = defaultdict(list)
        for index, example in enumerate(examples):
            by_shape[self.padded_shape(example)].append(index)
        endings: dict[int, Ending] = {}
        for shape, indices in by_shape.items():
            found = self.solve_in_shape([examples[i] for i in indices], shape, max_iterations)
            endings.update(zip(indices, found, strict=True))
        return [endings[index] for index in range(len(examples))]

    def padded_shape(self, example: Any) -> Shape:
        return self.spec.padded_shape(example)

    def solve_in_shape(
        self, examples: list[Any], shape: Shape, max_iterations: int | None
    ) -> list[Ending]:
        raise NotImplementedError

    def equal_batches(self, examples: Iterable[Any]) -> Iterator[list[Any]]:
        """Neighbours of one padded shape, as this model reads them, in batches for a `Rollout`."""
        for shape, run in groupby((self.read(given)[1] for given in examples), self.padded_shape):
            while batch := list(islice(run, batch_rows(self.spec, shape, _ANALYSIS_ROWS))):
                yield batch

    def read(self, given: object, **options: Any) -> Pair:
        example = self.spec.example(given, **{k: v for k, v in options.items() if v is not None})
        return example, self.spec.as_read(example)

    def read_many(self, examples: Iterable[Any], **options: Any) -> Iterator[Pair]:
        lists = {key: x for key, x in options.items() if isinstance(x, list | np.ndarray)}
        for index, given in enumerate(examples):
            with located(f"{self.task.noun} {index + 1}"):
                for key in (key for key, entries in lists.items() if len(entries) <= index):
                    raise InputError(f"{key} has no entry for it")
                pair = self.read(given, **options | {k: x[index] for k, x in lists.items()})
            yield pair

    def _solutions(self, pairs: Iterable[Pair], cap: int | None) -> Iterator[Solution]:
        check_cap(cap)
        for window in self._windows(pairs):
            endings = self.solve_together([as_read for _, as_read in window], cap)
            for pair, ending in zip(window, endings, strict=True):
                yield self.task.solution_of(*pair, ending)

    def _windows(self, pairs: Iterable[Pair]) -> Iterator[list[Pair]]:
        window, nodes, enough = [], 0, nodes_read_ahead()
        for pair in pairs:
            window.append(pair)
            nodes += prod(self.padded_shape(pair[0]))
            if nodes >= enough * (1 if len(window) >= _FEW else _FEW):
                yield window
                window, nodes = [], 0
        if window:
            yield window

    def predict(self, x: Any, *arguments: Any, answer_length: Any = None, **options: Any) -> Any:
        """Solve an array of examples, or those of `circuits.stack`. −1 is padding, or empty."""
        values = self.task.predicted(x, partial(self.solve_many, answer_length=answer_length))
        if values is None:
            return super().predict(self._checked(x, "predict"), *arguments, **options)
        return values

    def predict_on_batch(self, x: Any) -> Any:
        return self.predict(x, verbose=0)

    def fit(self, x: Any = None, *arguments: Any, **options: Any) -> Any:
        return super().fit(self._checked(x, "fit"), *arguments, **options)

    def evaluate(self, x: Any = None, *arguments: Any, **options: Any) -> Any:
        return super().evaluate(self._checked(x, "evaluate"), *arguments, **options)

    def _checked(self, x: Any, method: str) -> Any:
        """Keras's methods run one pass. Under JAX, an error in one leaves the model weightless."""
        try:
            if method != "predict" and not self.compiled:
                raise ValueError("it is not compiled")
            self(keras.tree.map_structure(lambda array: array[:1], x))
        except Exception:
            raise InputError(_ADVICE[method]) from None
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
        return self.with_settings(self.spec)

    def with_settings(self, spec: ModelSpec) -> Self:
        """A model of `spec` with these weights."""
        with blank_weights():
            twin = type(self)(name=self.name, **spec.config())
        twin.set_weights(self.get_weights())
        return twin

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self.spec.config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        spec = ModelSpec.from_config({k: v for k, v in config.items() if k not in KERAS_KEYS})
        if imports := spec.imports:  # Keras's loader has no way to ask for consent.
            raise InputError(
                f"this model imports {' and '.join(imports)}; if you trust that code, "
                f"use keras_lss.load(path, allow_import={imports!r})"
            )
        model = cls(**config)
        compat.expect_old_weights(model, config.get("format"))
        return model
