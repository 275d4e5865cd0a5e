"""The recurrent model, put together from its parts. One iteration:

    hidden = Block(state, input)
    logits = Head(hidden)
    state  = Anchor(hidden, logits)

and the stopping rule says whether to go on.
"""

from pkgutil import resolve_name
from typing import Any

import keras
from keras import ops

from keras_lss.core.anchors import DiscreteAnchor, make_anchor
from keras_lss.core.batching import solve_in_rows
from keras_lss.core.block import NO_HOOKS, Block, Hooks, Inputs, Training
from keras_lss.core.layers import ValueHead
from keras_lss.core.model import Solver
from keras_lss.core.spec import ModelSpec
from keras_lss.core.stopping import FixedPoint, Iteration, make_stopping_rule
from keras_lss.core.task import Ending, Shape
from keras_lss.errors import InputError, users_code
from keras_lss.recipe.table import is_import_path
from keras_lss.runtime.backend import Tensor, code_of
from keras_lss.runtime.importing import construct, imported


@keras.saving.register_keras_serializable(package="keras_lss")
class LatentSolver(Solver):
    """Calling it runs one iteration, from a dict of its inputs and `values`, to logits."""

    kind = "latent"

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        spec = self.spec
        # Checkpoints hold the weights in the order in which they are made here.
        self.block = _make_block(spec)
        self.head = self.block.make_head() or _linear_head(spec)
        self.factors = self.block.make_factors()
        self.anchor = (
            self.factors.anchors[0]
            if self.factors
            else make_anchor(spec.architecture, self.empty + 1, spec.hidden_dim)
        )
        self.stopping = make_stopping_rule(spec.architecture)
        if spec.architecture.imports:
            self._try_users_parts()
        self._built_code = self._code()
        self.built = True

    def step(
        self,
        prepared: Any,
        state: Tensor,
        training: Training | None = None,
        *,
        hooks: Hooks = NO_HOOKS,
    ) -> tuple[Tensor, Tensor]:
        """One iteration, after `block.prepare`. Returns the answers' logits and the next state."""
        if self.factors:
            return self.factors.step(self, prepared, hooks("state", state), training, hooks)
        hidden = self.block.iterate(prepared, hooks("state", state), training, hooks)
        hidden, seed = ops.cast(hidden, "float32"), training.seed if training else None
        logits = hooks("logits", self.head(hidden))
        return logits, self.anchor.next_state(hidden, logits, seed)

    def hold(self, prepared: Any, values: Tensor) -> Tensor:
        """The state in which the answers are `values`."""
        if self.factors:
            return self.factors.hold(prepared, values)
        state = self.anchor.embed(values)
        if self.spec.architecture.recall and not self.block.starts_from_input:
            return state
        return self.anchor.rounded(self.block.with_input(prepared, state), 1.0)

    def overwrite(self, prepared: Any, state: Tensor, values: Tensor, where: Tensor) -> Tensor:
        """`state`, with `values` put in at the answers that `where` marks."""
        where = where[..., None]
        if self.factors:
            where = self.factors.at_positions(prepared, ops.cast(where, "float32")) > 0
        return ops.where(where, self.hold(prepared, values), state)

    def state_shape(self, values_shape: Shape) -> Shape:
        *others, last = values_shape
        positions = last * self.factors.positions_a_node if self.factors else last
        return (*others, positions, self.spec.hidden_dim)

    def call(self, inputs: Inputs) -> Tensor:
        prepared = self.block.prepare(inputs, None)
        return self.step(prepared, ops.cast(self.hold(prepared, inputs["values"]), "float32"))[0]

    @property
    def activation_names(self) -> list[str]:
        """What `interpret` can record and patch, in the order of an iteration."""
        factors = self.factors.logit_names if self.factors else []
        return ["state", *self.block.activation_names, *factors, "logits"]

    @property
    def is_finite(self) -> bool:
        """As the settings' `is_finite`, of the parts that the model holds now."""
        settings = self.spec.architecture
        parts = type(self.block), type(self.anchor), type(self.stopping)
        own_block = settings.is_finite and resolve_name(settings.block_class)
        return parts == (own_block, DiscreteAnchor, FixedPoint)

    @property
    def is_as_built(self) -> bool:
        """Whether no part, layer or `call` has been replaced, so that the weights say it all."""
        return self._code() == self._built_code

    def _code(self) -> int:
        layers = self.block, self.head, self.anchor
        inside = (item for layer in layers for item in code_of(layer, set()))
        return hash(tuple(map(id, (*layers, *inside, type(self.stopping), vars(self).get("step")))))

    def solve_together(self, examples: list[Any], max_iterations: int | None) -> list[Ending]:
        caps = self._caps(examples, max_iterations)
        endings = self.block.solve_finite(self, examples, caps) if self.is_finite else None
        return endings or super().solve_together(examples, max_iterations)

    def solve_in_shape(
        self, examples: list[Any], shape: Shape, max_iterations: int | None
    ) -> list[Ending]:
        return solve_in_rows(self, examples, shape, self._caps(examples, max_iterations))

    def _caps(self, examples: list[Any], cap: int | None) -> list[int]:
        return [min(cap or self.task.cap_of(example), 2**31 - 1) for example in examples]

    def _try_users_parts(self) -> None:
        """A mistake shows now, under the part's name, and not inside a compiled loop.

        This also builds any layer of theirs that waits for its first call.
        """
        settings, size = self.spec.architecture, self.spec.task_table.size
        shape = (size,) * len(self.spec.axes) if "x" in self.task.input_fields and size else None
        inputs = keras.tree.map_structure(ops.convert_to_tensor, self.task.blank_batch(1, shape))
        present = self.task.present_in(inputs)
        values = ops.zeros_like(present, "int32")
        classes, hidden = (ops.ones((*values.shape, size)) for size in self.anchor.table.shape)
        logits = ops.ones((*values.shape, self.empty + 1))
        if is_import_path(block := getattr(settings, "block", None)):
            with users_code(f"model.block {block}"):
                prepared = self.block.prepare(inputs, None)
                state = self.hold(prepared, values)
                _require_shape(self.block.iterate(prepared, state, None, NO_HOOKS), state.shape)
        with users_code(f"model.anchor {settings.anchor}"):
            for seed in (None, 0):
                _require_shape(self.anchor.next_state(hidden, classes, seed), hidden.shape)
        iteration = Iteration(values, values, logits, ops.ones((1,), "int32"), present, self.empty)
        with users_code(f"model.stopping {settings.stopping}"):
            _require_shape(ops.logical_not(self.stopping(iteration)), (1,))


def _make_block(spec: ModelSpec) -> Block:
    settings = spec.architecture
    if not is_import_path(name := getattr(settings, "block", None) or ""):
        return resolve_name(settings.block_class)(spec)
    with users_code(f"model.block {name}"):
        found = imported(name)
        if settings.block_class and not (isinstance(found, type) and issubclass(found, Block)):
            return resolve_name(settings.block_class)(spec)  # It wraps a plain Keras layer.
        return construct(found, settings.block_options, Block, spec=spec)


def _linear_head(spec: ModelSpec) -> ValueHead:
    head = ValueHead(spec.symbols, name="value_head", dtype="float32")
    head.build((None, None, spec.hidden_dim))
    return head


def _require_shape(result: Tensor, shape: Shape) -> None:
    if tuple(result.shape) != tuple(shape):
        raise InputError(f"should return the shape {tuple(shape)} here, not {tuple(result.shape)}")
