"""A pool of the model's own states, which carries examples from one step to the next.

It is a ring of batches. A step takes the next batch, runs a few iterations from where each example
stands, and puts it back. So late iterations are trained at the cost of the first. An example that
has ended gives its row to a new one. The pool is made of variables, so a checkpoint holds it.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.core.layers import where_rows
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime.backend import Tensor
from keras_lss.training.trainer import Examples

_OF_THE_STEP = ("faults", "iterations", "alpha", "seed", "sharpness")  # Not of an example.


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
        self.turn = self.add_weight((), "zeros", trainable=False)
        self.built = True

    def _ring(self, shape: tuple[int, ...]) -> keras.Variable:
        return self.add_weight((self.batches, *shape), "zeros", trainable=False)

    def _read(self, ring: keras.Variable, dtype: Any) -> Tensor:
        return ops.cast(
            ops.take(ops.convert_to_tensor(ring), ops.cast(self.turn, "int32"), axis=0), dtype
        )

    def take(self, new: Examples) -> tuple[Examples, list[Tensor], Tensor]:
        """This turn's examples, where they stand, and the rows in which they are `new`."""
        vacant = ~self._read(self.occupied, "bool")
        taken = {
            field: where_rows(vacant, new[field], self._read(ring, new[field].dtype))
            for field, ring in zip(self.fields, self.examples, strict=True)
        }
        return {**new, **taken}, list(map(self._read, self.course, self.course_types)), vacant

    def put(self, examples: Examples, course: Any, leaving: Tensor) -> None:
        rings, turn = (*self.examples, *self.course, self.occupied), ops.cast(self.turn, "int32")
        values = (*(examples[field] for field in self.fields), *course, ~leaving)
        for ring, value in zip(rings, values, strict=True):
            value = ops.stop_gradient(ops.cast(value, "float32"))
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
            if (settings := stage.examples.get("unroll")) and settings.pool:
                rng = np.random.default_rng(0)
                examples = solver.task.training_batch(rng, recipe, stage, 0.0, given)["unroll"]
                if (shape := _shape(examples, settings)) not in self.shapes:
                    state_shape = solver.state_shape(examples["answers"].shape)
                    self.shapes.append(shape)
                    self.pools.append(Pool(settings.pool // settings.count, examples, state_shape))
        self.built = True

    def of(self, examples: Examples, settings: Any) -> Pool | None:
        if not getattr(settings, "pool", None):
            return None
        return self.pools[self.shapes.index(_shape(examples, settings))]


def _shape(examples: Examples, settings: Any) -> str:
    return f"{settings.pool} {tuple(examples['answers'].shape)}"
