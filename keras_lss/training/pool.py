"""A pool of the model's own states, which carries examples from one step to the next.

It is a ring of batches. A step takes the next batch, runs a few iterations from where each example
stands, and puts it back. So late iterations are trained at the cost of the first. An example that
has ended gives its row to a new one. The pool is made of variables, so a checkpoint holds it.
"""

from typing import Any

import keras
from keras import ops

from keras_lss.core.layers import where_rows
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime.backend import Tensor
from keras_lss.training.trainer import Examples

_FIRST = "only_first_replica"  # Every replica puts back the whole batch.
# These are not of an example.
_OF_THE_STEP = ("faults", "iterations", "rounding", "alpha", "seed", "sharpness", "rows")


class Pool(keras.layers.Layer):
    """It keeps everything as float32, which a GPU can hold under either backend."""

    def __init__(self, batches: int, examples: Examples, state_shape: tuple[int, ...]) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.batches = batches
        self.fields = sorted(examples.keys() - set(_OF_THE_STEP))
        rows, answers = state_shape[:1], examples["answers"].shape
        course = [state_shape, answers, answers, rows, rows, rows]
        self.course_types = ("float32", "int32", "int32", "bool", "int32", "bool")
        self.examples = [self._ring(examples[field].shape) for field in self.fields]
        self.course = [self._ring(shape) for shape in course]
        self.occupied = self._ring(rows)
        self.turn = self.add_weight((), "zeros", trainable=False, aggregation=_FIRST)
        self.built = True

    def _ring(self, shape: tuple[int, ...]) -> keras.Variable:
        return self.add_weight((self.batches, *shape), "zeros", trainable=False, aggregation=_FIRST)

    def take(self, new: Examples) -> tuple[Examples, list[Tensor], Tensor]:
        """This turn's examples, where they stand, and the rows in which they are `new`."""

        def read(ring: keras.Variable, dtype: Any) -> Tensor:
            batch = ops.take(ops.convert_to_tensor(ring), ops.cast(self.turn, "int32"), axis=0)
            share = batch.shape[0] != new["rows"].shape[0]  # Of one replica.
            return ops.cast(ops.take(batch, new["rows"], axis=0) if share else batch, dtype)

        vacant = ~read(self.occupied, "bool")
        taken = {
            field: where_rows(vacant, new[field], read(ring, new[field].dtype))
            for field, ring in zip(self.fields, self.examples, strict=True)
        }
        return {**new, **taken}, list(map(read, self.course, self.course_types)), vacant

    def packed(self, examples: Examples, course: Any, leaving: Tensor) -> list[Tensor]:
        values = (*(examples[field] for field in self.fields), *course, ~leaving)
        return [ops.stop_gradient(ops.cast(value, "float32")) for value in values]

    def put(self, packed: list[Tensor]) -> None:
        rings, turn = (*self.examples, *self.course, self.occupied), ops.cast(self.turn, "int32")
        for ring, value in zip(rings, packed, strict=True):
            corner = [turn, *[0] * len(value.shape)]
            ring.assign(ops.slice_update(ops.convert_to_tensor(ring), corner, value[None]))
        self.turn.assign(ops.cast(ops.mod(turn + 1, self.batches), "float32"))


class Pools(keras.layers.Layer):
    """Stages whose pools have one shape share it, so their examples run on."""

    def __init__(self, recipe: Recipe, solver: Any, given: Any = None) -> None:
        super().__init__()
        self.shapes: list[str] = []
        self.pools: list[Pool] = []
        for stage in recipe.stages.values():
            if not (settings := stage.examples.get("unroll")) or not settings.pool:
                continue
            for examples in recipe.task.unroll_samples(recipe, stage, given):
                if (shape := _shape(examples, settings)) not in self.shapes:
                    state_shape = solver.state_shape(examples["answers"].shape)
                    self.shapes.append(shape)
                    self.pools.append(Pool(settings.pool // settings.count, examples, state_shape))
        self.built = True

    def number_of(self, examples: Examples, settings: Any) -> int:
        return self.shapes.index(_shape(examples, settings))


def _shape(examples: Examples, settings: Any) -> str:
    return f"{settings.pool} {settings.count} {tuple(examples['answers'].shape[1:])}"
