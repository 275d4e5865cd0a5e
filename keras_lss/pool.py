"""A pool of the model's own states, which carries examples from one step to the next.

It is a ring of batches. A step takes the next batch, runs a few iterations from where each example
stands, and puts it back. So late iterations are trained at the cost of the first. An example that
has ended gives its row to a new one. The pool is made of variables, so a checkpoint holds it.
"""

from collections.abc import Mapping, Sequence

import keras
from keras import ops

from keras_lss.layers.basics import where_rows
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.base import Shape

Targets = Mapping[str, Tensor]
# These entries of `y` are of the step, and not of an example.
_OF_THE_STEP = ("faults", "iterations", "rounding", "alpha", "seed", "sharpness", "rows")
_STATE_TYPES = ("float32", "int32", "int32", "bool", "int32", "bool")  # Of an `UnrollState`.


class Pool:
    """It keeps everything as float32, which a GPU can hold under either backend."""

    def __init__(self, size: int, x: Tensor, y: Targets, state_shape: Shape) -> None:
        self.batches, values = size // state_shape[0], y["values"].shape
        fields = keras.tree.flatten_with_path(_example(x, y))
        self.examples = {"/".join(map(str, path)): self._ring(a.shape) for path, a in fields}
        rows = state_shape[:1]
        self.states = [self._ring(s) for s in (state_shape, values, values, rows, rows, rows)]
        self.occupied, self.turn = self._ring(rows), _variable(())

    def _ring(self, shape: Shape) -> keras.Variable:
        return _variable((self.batches, *shape))

    @property
    def variables(self) -> dict[str, keras.Variable]:
        states = {f"state/{index}": ring for index, ring in enumerate(self.states)}
        return self.examples | states | {"occupied": self.occupied, "turn": self.turn}

    def take(self, x: Tensor, y: Targets) -> tuple[tuple[Tensor, Targets], list[Tensor], Tensor]:
        """This turn's examples, where they stand, and the rows in which they are the new ones."""

        def read(ring: keras.Variable, dtype: str) -> Tensor:
            batch = ops.take(ops.convert_to_tensor(ring), ops.cast(self.turn, "int32"), axis=0)
            share = batch.shape[0] != y["values"].shape[0]  # Of one replica.
            return ops.cast(ops.take(batch, y["rows"], axis=0) if share else batch, dtype)

        new, vacant = _example(x, y), ~read(self.occupied, "bool")
        pairs = zip(self.examples.values(), keras.tree.flatten(new), strict=True)
        old = keras.tree.pack_sequence_as(new, [read(ring, a.dtype) for ring, a in pairs])
        taken = where_rows(vacant, new, old)
        return (taken["x"], {**y, **taken["y"]}), list(map(read, self.states, _STATE_TYPES)), vacant

    def packed(
        self, x: Tensor, y: Targets, states: Sequence[Tensor], leaving: Tensor
    ) -> list[Tensor]:
        values = (*keras.tree.flatten(_example(x, y)), *states, ~leaving)
        return [ops.stop_gradient(ops.cast(value, "float32")) for value in values]

    def put(self, packed: Sequence[Tensor]) -> None:
        rings = (*self.examples.values(), *self.states, self.occupied)
        turn = ops.cast(self.turn, "int32")
        for ring, value in zip(rings, packed, strict=True):
            corner = [turn, *[0] * len(value.shape)]
            ring.assign(ops.slice_update(ops.convert_to_tensor(ring), corner, value[None]))
        self.turn.assign(ops.cast(ops.mod(turn + 1, self.batches), "float32"))


def _example(x: Tensor, y: Targets) -> dict[str, Tensor]:
    return {"x": x, "y": {key: y[key] for key in y if key not in _OF_THE_STEP}}


def _variable(shape: Shape) -> keras.Variable:
    """Every replica puts back the whole batch."""
    options = {"trainable": False, "autocast": False, "aggregation": "only_first_replica"}
    return keras.Variable("zeros", shape, "float32", **options)
