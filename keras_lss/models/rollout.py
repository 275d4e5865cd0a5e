"""A batch of circuits in mid-solve, stepped from Python so that it can be watched and upset."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from keras import ops

from keras_lss.backend import Tensor, compile_function
from keras_lss.circuits.circuit import ABSENT, Batch, Circuit, Ints, stack
from keras_lss.models.inputs import model_inputs
from keras_lss.models.spec import ModelSpec

if TYPE_CHECKING:
    from keras_lss.models.latent_solver import LatentSolver


def equal_batches(spec: ModelSpec, circuits: Iterable[Circuit]) -> Iterator[list[Circuit]]:
    """Neighbours of one size, as the model reads them, a batch at a time."""
    for nodes, run in groupby(map(spec.admit, circuits), len):
        while batch := list(islice(run, spec.batch_rows(nodes))):
            yield batch


class CompiledSteps:
    """Functions of (inputs, state, values, fresh). Where `fresh`, the state is the value's."""

    def __init__(self, model: "LatentSolver") -> None:
        def current(state: Tensor, values: Tensor, fresh: Tensor) -> Tensor:
            return ops.where(fresh[..., None], model.anchor.embed(values), state)

        def advance(inputs: Batch, state: Tensor, values: Tensor, fresh: Tensor) -> Any:
            return model.advance(inputs, current(state, values, fresh), values)

        def block_arguments(inputs: Batch, *state: Tensor) -> tuple[Tensor, ...]:
            embedding, context = model.encode(inputs)
            return current(*state) + embedding, *context, model.spec.sharpness

        def attention(inputs: Batch, *state: Tensor) -> Tensor:
            return model.block.attention_weights(*block_arguments(inputs, *state))

        def stream(inputs: Batch, *state: Tensor) -> Tensor:
            return ops.stack(model.block.residual_stream(*block_arguments(inputs, *state)))

        self.advance = compile_function(advance, model)
        self.attention = compile_function(attention, model)
        self.stream = compile_function(stream, model)


class Rollout:
    """Starts with every node empty. `values` is [batch, nodes], with the modulus for empty."""

    def __init__(self, model: "LatentSolver", inputs: Batch) -> None:
        self.model = model
        self.inputs = inputs
        shape = inputs["names"].shape
        self.values: Ints = np.full(shape, model.empty, np.int32)
        self.state: Tensor = np.zeros((*shape, model.spec.hidden_dim), np.float32)
        self.logits: Tensor = None
        self._fresh = np.ones(shape, bool)

    @classmethod
    def of(cls, model: "LatentSolver", circuits: Sequence[Circuit]) -> Self:
        """`circuits` have been through `spec.admit`."""
        return cls(model, model_inputs(stack(circuits)))

    def advance(self) -> np.ndarray:
        """Run one iteration. Returns, for each circuit, whether the model's rule says stop."""
        self.state, values, stopped, self.logits = self.model.compiled_steps.advance(
            *self._arguments()
        )
        self.values, self._fresh = np.array(values), np.zeros_like(self._fresh)
        return np.asarray(stopped)

    def settle(self) -> np.ndarray:
        """`advance`, for after a fault: a circuit stops only if no value moved either.

        A continuous model's own rule would stop at once, since a wrong node is not empty.
        """
        before = self.values
        return self.advance() & (self.values == before).all(axis=1)

    def attention(self) -> np.ndarray:
        """The weights that the next iteration will use: [batch, heads, nodes, nodes]."""
        return np.asarray(self.model.compiled_steps.attention(*self._arguments()))

    def residual_stream(self) -> np.ndarray:
        """Within the next iteration: [attention and each MLP, batch, nodes, hidden_dim]."""
        return np.asarray(self.model.compiled_steps.stream(*self._arguments()))

    def overwrite(self, values: Ints) -> None:
        """Put `values` into the state, wherever they are not ABSENT."""
        hit = values != ABSENT
        self.values, self._fresh = (
            np.where(hit, values, self.values).astype(np.int32),
            self._fresh | hit,
        )

    def restart(self, row: int, circuit: Circuit) -> None:
        for field, array in model_inputs(stack([circuit], self.values.shape[1])).items():
            self.inputs[field][row] = array[0]
        self.values[row], self._fresh[row] = self.model.empty, True

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin.inputs, twin.values, twin._fresh = copy.deepcopy(
            (self.inputs, self.values, self._fresh)
        )
        return twin

    def _arguments(self) -> tuple[Any, ...]:
        return self.inputs, self.state, self.values, self._fresh
