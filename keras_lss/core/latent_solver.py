"""The recurrent Transformer, put together from its parts. One iteration:

    hidden = Block(state, equations)
    logits = Head(hidden)
    state  = Anchor(hidden, logits)

and the stopping rule says whether to go on.
"""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_lss.blocks import LookupBlock, make_block
from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.incremental import solve_incrementally
from keras_lss.core.anchors import DiscreteAnchor, make_anchor
from keras_lss.core.batching import solve_in_rows
from keras_lss.core.block import Training
from keras_lss.core.layers import NO_HOOKS, Hooks, ValueHead
from keras_lss.core.model import Solver
from keras_lss.core.solution import Ending, default_cap
from keras_lss.core.stopping import FixedPoint, Iteration, make_stopping_rule
from keras_lss.errors import InputError, users_code
from keras_lss.recipe.table import is_import_path
from keras_lss.runtime.backend import Tensor


@keras.saving.register_keras_serializable(package="keras_lss")
class LatentSolver(Solver):
    """Calling it runs one iteration, from a dict of `model_inputs` and `values`, to logits."""

    kind = "latent"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        settings: Any = self.spec.architecture
        # Checkpoints hold the weights in the order in which they are made here.
        self.recurrence = make_block(self, settings, self.spec.signature)
        self.head = ValueHead(self.empty, name="value_head", dtype="float32")
        self.anchor = make_anchor(settings)
        self.stopping = make_stopping_rule(settings)
        self.head.build((None, None, settings.hidden_dim))
        self.anchor.build((None, None, self.empty + 1))
        self._try_users_parts()
        self.built = True

    def step(
        self,
        prepared: Any,
        state: Tensor,
        training: Training | None = None,
        *,
        hooks: Hooks = NO_HOOKS,
    ) -> tuple[Tensor, Tensor]:
        """One iteration, after `recurrence.prepare`. Returns the logits and the next state."""
        hidden = self.recurrence.iterate(prepared, hooks("state", state), training, hooks)
        hidden = ops.cast(hidden, "float32")
        logits = hooks("logits", self.head(hidden))
        return logits, self.anchor.next_state(hidden, logits, training.seed if training else None)

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        state = ops.cast(self.anchor.embed(inputs["values"]), "float32")
        return self.step(self.recurrence.prepare(inputs, None), state)[0]

    @property
    def activation_names(self) -> list[str]:
        """What `interpret.run` can record and patch, in the order of an iteration."""
        return ["state", *self.recurrence.activation_names, "logits"]

    @property
    def is_finite(self) -> bool:
        """As the settings' `is_finite`, of the parts that the model holds now."""
        parts = type(self.recurrence), type(self.anchor), type(self.stopping)
        return parts == (LookupBlock, DiscreteAnchor, FixedPoint)

    def solve_together(self, circuits: list[Circuit], max_iterations: int | None) -> list[Ending]:
        if self.is_finite:
            return solve_incrementally(self, circuits, _caps(circuits, max_iterations))
        return super().solve_together(circuits, max_iterations)

    def solve_at_size(
        self, circuits: list[Circuit], size: int, max_iterations: int | None
    ) -> list[Ending]:
        return solve_in_rows(self, circuits, size, _caps(circuits, max_iterations))

    def _try_users_parts(self) -> None:
        """A mistake shows now, under the part's name, and not inside a compiled loop."""
        spec = self.spec
        if not (is_import_path(spec.anchor) or is_import_path(spec.stopping)):
            return
        hidden, logits = (ops.ones((1, 2, size)) for size in (spec.hidden_dim, self.empty + 1))
        with users_code(f"model.anchor {spec.anchor}"):
            for seed in (None, 0):
                _require_shape(self.anchor.next_state(hidden, logits, seed), hidden.shape)
        values = ops.argmax(logits, axis=-1)
        iteration = Iteration(
            values, values, logits, ops.ones((1,), "int32"), values == 0, self.empty
        )
        with users_code(f"model.stopping {spec.stopping}"):
            _require_shape(ops.logical_not(self.stopping(iteration)), (1,))


def _require_shape(result: Tensor, shape: tuple[int, ...]) -> None:
    if tuple(result.shape) != tuple(shape):
        raise InputError(f"should return the shape {tuple(shape)} here, not {tuple(result.shape)}")


def _caps(circuits: list[Circuit], max_iterations: int | None) -> list[int]:
    return [min(max_iterations or default_cap(len(circuit)), 2**31 - 1) for circuit in circuits]
