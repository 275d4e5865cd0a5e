"""The base class for solvers: a model's task, `solve`, and the checks before `fit` and its kin."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby, islice
from math import prod
from typing import Any, NoReturn, Self

import keras
import numpy as np

from keras_lss import checks
from keras_lss.errors import InputError, check_cap, located
from keras_lss.layers.basics import blank_weights
from keras_lss.padding import without_padding
from keras_lss.pool import Targets
from keras_lss.recipe.table import Keys
from keras_lss.rollout import batch_rows, nodes_read_ahead
from keras_lss.runtime.backend import CompiledFunctions, Tensor, custom_objects
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import ABSENT, Dataset, Ending, Shape, Solution, enclosing
from keras_lss.trainer import Trainer
from keras_lss.unroll import Unroll

_FEW = 8  # So many examples are read ahead even if they are large, since they may share work.
_ANALYSIS_ROWS = 64
_KERAS_BATCH = 32
_LEAK = (
    "padding changes what the embedding or the block gives; "
    "let the layer that mixes positions take `mask` in its call"
)
Pair = tuple[object, object]  # An example as it was given, and as the model reads it.


class Solver(Trainer):
    """Base class for solvers: `LatentSolver`, and the baselines.

    Attributes:
        spec: The settings of a model that has a task, such as `spec.modulus`; else `None`.
        task: That task, which draws examples and scores answers; else `None`.
    """

    takes_a_list = False  # Whether a list holds several inputs, and not examples.

    def __init__(self, spec: ModelSpec | None, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.spec: Any = spec
        if spec:
            self.empty, self.answer_kinds = spec.symbols, spec.task.answer_kinds

    @classmethod
    def from_spec(cls, spec: ModelSpec, name: str | None = None) -> Self:
        """The model that these settings describe, with new weights."""
        return cls(spec, name=name)

    @property
    def task(self) -> Any:
        return self.spec and self.spec.task

    @cached_property
    def compiled_functions(self) -> CompiledFunctions:
        return CompiledFunctions(self)

    def solve(
        self, circuit: object, max_iterations: int | None = None, **options: object
    ) -> Solution:
        """Solves one example.

        Args:
            circuit: Text, a `Circuit`, an array or a graph, as the task takes them.
            max_iterations: When to give up, in place of the task's own limit.
            **options: The task's, such as a graph's `source`. With `names_seed`, a circuit's
                names are drawn at random, where equation i would take name i.
        """
        return next(self._solutions([self.read(circuit, **options)], max_iterations))

    def solve_many(
        self, circuits: Iterable[object], max_iterations: int | None = None, **options: object
    ) -> Iterator[Solution]:
        """Solve examples of any sizes together, and yield their solutions in order.

        An option holds for all of them, or is a list with an entry for each.
        """
        if not self.spec:
            raise InputError("solve_many needs a model with a task; use predict")
        if isinstance(circuits, str | bytes) or not isinstance(circuits, Iterable):
            raise InputError(f"solve_many takes several {self.task.noun}s; for one, use solve")
        return self._solutions(self.read_many(circuits, **options), max_iterations)

    def solve_together(
        self, examples: Sequence[object], max_iterations: int | None
    ) -> list[Ending]:
        """Examples of one padded shape run together."""
        by_shape: dict[Shape, list[int]] = defaultdict(list)
        for index, example in enumerate(examples):
            by_shape[self.padded_shape(example)].append(index)
        endings: dict[int, Ending] = {}
        for shape, indices in by_shape.items():
            found = self.solve_in_shape([examples[i] for i in indices], shape, max_iterations)
            endings.update(zip(indices, found, strict=True))
        return [endings[index] for index in range(len(examples))]

    def padded_shape(self, example: object) -> Shape:
        return self.spec.padded_shape(example)

    def solve_in_shape(
        self, examples: Sequence[object], shape: Shape, max_iterations: int | None
    ) -> list[Ending]:
        raise NotImplementedError

    def equal_batches(self, examples: Iterable[object]) -> Iterator[list[object]]:
        """Neighbours of one padded shape, as this model reads them, in batches for a `Rollout`."""
        for shape, run in groupby((self.read(given)[1] for given in examples), self.padded_shape):
            while batch := list(islice(run, batch_rows(self.spec, shape, _ANALYSIS_ROWS))):
                yield batch

    def read(self, given: object, names_seed: object = None, **options: object) -> Pair:
        example = self.spec.example(given, **{k: v for k, v in options.items() if v is not None})
        as_read = self.spec.as_read(example)
        return example, as_read if names_seed is None else self.spec.renamed(as_read, names_seed)

    def read_many(self, examples: Iterable[object], **options: object) -> Iterator[Pair]:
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

    def check_batch(self, x: Tensor, y: Targets | None = None) -> None:
        """Raise `InputError` unless the model can take these arrays."""
        if y is None or "seed" not in y:  # Only a recipe's batches bring one.
            raise InputError("a baseline takes its task's examples; use solve, score or train")

    def reserve_pool(self, x: Tensor, y: Targets, unroll: Unroll) -> None:
        """A baseline has no state to keep."""

    def predict(
        self, x: Tensor, *arguments: object, answer_length: object = None, **options: object
    ) -> np.ndarray:
        """Solves a batch of examples. In the result, −1 is padding, or empty."""
        if self.spec and not checks.is_stream(x):
            values = self.task.predicted(x, partial(self.solve_many, answer_length=answer_length))
            if values is not None:
                return values
        x, batch = self._looked_at(x)
        if not batch:  # A distributed data set.
            return super().predict(x, *arguments, **options)
        self.check_batch(first := batch[0])
        if (present := checks.leaking_padding(self, first)) is None:
            return super().predict(x, *arguments, **options)
        if checks.is_stream(x):
            raise InputError(_LEAK)
        values = np.full(present.shape, ABSENT, np.int32)
        for row in np.flatnonzero(present.reshape(len(present), -1).any(axis=1)).tolist():
            example, box = without_padding(x, present, row)
            values[box] = super().predict_on_batch(example)
        return values

    def predict_on_batch(self, x: Tensor) -> np.ndarray:
        return self.predict(x, verbose=0)

    def train_on_batch(self, x: Tensor, y: Tensor, *arguments: object, **options: object) -> Tensor:
        return super().train_on_batch(*self._checked(x, y, sys.maxsize), *arguments, **options)

    def test_on_batch(self, x: Tensor, y: Tensor, *arguments: object, **options: object) -> Tensor:
        return super().test_on_batch(*self._checked(x, y), *arguments, **options)

    def fit(
        self,
        x: Tensor = None,
        y: Tensor = None,
        batch_size: int | None = None,
        *arguments: object,
        **options: Any,
    ) -> keras.callbacks.History:
        """As `keras.Model.fit`. It first checks arrays, or the first batch of a data set."""
        x, y = self._checked(x, y, batch_size or _KERAS_BATCH)
        weights = options.get("sample_weight"), options.get("class_weight")
        if self.has_pool and any(each is not None for each in weights):
            raise InputError("a pool takes no sample_weight or class_weight")
        if (held_out := options.get("validation_data")) is not None:
            with located("validation_data"):
                given = held_out if isinstance(held_out, tuple | list) else (held_out, None)
                first, answers = self._checked(*given[:2])
            options["validation_data"] = first if answers is None else (first, answers, *given[2:])
        return super().fit(x, y, batch_size, *arguments, **options)

    def evaluate(
        self, x: Tensor = None, y: Tensor = None, *arguments: object, **options: object
    ) -> Tensor:
        """As `keras.Model.evaluate`. It solves each example, and reports the share `solved`."""
        if not any(key.startswith("_") for key in options):  # Or `fit` calls, and has checked.
            x, y = self._checked(x, y)
        return super().evaluate(x, y, *arguments, **options)

    def _looked_at(self, x: Tensor, y: Tensor = None) -> tuple[Tensor, tuple[Tensor, ...]]:
        """What to hand to Keras, and as NumPy arrays either all of it or its first batch."""
        if isinstance(x, list) and self.takes_a_list:
            x = tuple(x)
        if not checks.is_stream(x):
            return (x := checks.as_arrays("x", x)), (x, y)
        x, batch = checks.first_batch(x)
        if batch is None:
            return x, ()
        first, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
        return x, (checks.as_arrays("x", first), y)

    def _checked(self, x: Tensor, y: Tensor, pool_rows: int = 0) -> tuple[Tensor, Tensor]:
        """For training, `pool_rows` is a batch's size, and it makes any pools that are needed."""
        if pool_rows and not self.setup:
            raise InputError("call compile before fit")
        if not self.setup:
            self.compile()
        x, y = x.as_pair() if isinstance(x, Dataset) else (x, y)
        are_plain = not (isinstance(x, Mapping) or isinstance(y, Mapping) or checks.is_stream(x))
        if self.spec and are_plain:  # Graphs hold their own answers.
            examples = list(self.task.paired(x, y))
            shape = enclosing(map(self.task.shape_of, examples))
            x, y = self.task.batch_of(examples, shape), self.task.answers_in(examples, shape)
        x, batch = self._looked_at(x, y)
        if not batch:
            return x, y
        first, answers = batch[0], checks.as_arrays("y", batch[1])
        for inputs, targets, unroll in self.parts_of(first, answers):
            self.check_batch(inputs, targets)
            if checks.leaking_padding(self, checks.rows(inputs, 256)) is not None:
                raise InputError(_LEAK)
            if pool_rows and not (self.pools and "rows" in targets):  # Or a run has made them.
                count = None if checks.is_stream(x) else pool_rows
                self.reserve_pool(checks.rows(inputs, count), checks.rows(targets, count), unroll)
        return x, None if y is None else answers

    def quantize(self, *arguments: object, **options: object) -> NoReturn:
        raise InputError(
            "these models are not quantised: one flipped argmax spoils a circuit, and their files "
            "hold float32. Use `save` as it is; for speed, train with model.block = 'lookup'"
        )

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Keras's own goes through a file, and so could not bring a user's parts."""
        if self.spec and self.spec.is_recipes:
            return self.with_settings(self.spec)
        with keras.saving.custom_object_scope(custom_objects(self)):
            twin = self.from_config(self.get_config())
        twin.set_weights(self.get_weights())
        return twin

    def with_settings(self, spec: ModelSpec) -> Self:
        """A model of `spec` with these weights."""
        with blank_weights():
            twin = self.from_spec(spec, name=self.name)
        twin.set_weights(self.get_weights())
        return twin

    def get_config(self) -> dict[str, object]:
        return {"name": self.name, **self.spec.config()}

    @classmethod
    def from_config(cls, config: Keys) -> Self:
        return cls.from_spec(ModelSpec.without_imports(config), name=config.get("name"))

    def get_compile_config(self) -> Keys | None:
        """A recipe says how its model is trained."""
        return None if self.spec and self.spec.is_recipes else super().get_compile_config()
