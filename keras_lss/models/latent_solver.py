"""The recurrent Transformer, put together.

One iteration:

    hidden = Block(state + Embed(equation), names)
    logits = Head(hidden)
    state  = Embed(argmax(logits))   if discrete,   norm(hidden)   if continuous

Training, solving and export each run their own loop around `step`.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT, MAX_OPERANDS, Circuit
from keras_lss.circuits.names import CODE_BITS
from keras_lss.circuits.parser import parse
from keras_lss.layers import DiscreteAnchor, NameCode, NodeEmbedding, RecurrentBlock, ValueHead
from keras_lss.layers.common import rms_norm
from keras_lss.models.rollout import CompiledSteps
from keras_lss.models.solving import Solution, solve_all
from keras_lss.models.spec import ModelSpec
from keras_lss.recipe.loading import validate


class Equations(NamedTuple):
    """A batch as the block sees it; the same at every iteration."""

    embedding: Tensor  # [batch, nodes, hidden_dim]
    codes: Tensor  # [batch, nodes, 32]
    operand_codes: Tensor  # [batch, nodes, 3, 32]


class Iteration(NamedTuple):
    state: Tensor  # [batch, nodes, hidden_dim]
    values: Tensor  # [batch, nodes]
    stopped: Tensor  # [batch]
    logits: Tensor  # [batch, nodes, modulus + 1]


@keras.saving.register_keras_serializable(package="keras_lss")
class LatentSolver(keras.Model):
    """Takes as keywords `modulus`, `operators` and the settings of a recipe's [model] table.

    Calling it runs one iteration, from a dict of `model_inputs` and `values`, to logits.
    """

    def __init__(self, **kwargs: Any) -> None:
        settings = {key: kwargs.pop(key) for key in ModelSpec.model_fields if key in kwargs}
        super().__init__(**kwargs)
        self.spec = spec = validate(ModelSpec, settings)
        self.empty = spec.modulus
        self.name_code = NameCode(name="name_code")
        self.node_embedding = NodeEmbedding(spec.modulus, spec.hidden_dim, name="node_embedding")
        self.block = RecurrentBlock(
            spec.num_heads, spec.key_dim, spec.value_dim, spec.num_mlps, spec.mlp_dim, name="block"
        )
        self.head = ValueHead(spec.modulus, name="value_head")
        self.anchor = DiscreteAnchor(spec.hidden_dim, name="anchor")

        # No weight depends on the size of a circuit, so the model is built at once.
        hidden_shape = (None, None, spec.hidden_dim)
        self.name_code.build((None, None))
        self.node_embedding.build((None, None))
        self.block.build(hidden_shape, (None, None, MAX_OPERANDS, CODE_BITS))
        self.head.build(hidden_shape)
        self.anchor.build((None, None, spec.modulus + 1))
        self.built = True

    def encode(self, inputs: Mapping[str, Tensor]) -> Equations:
        return Equations(
            self.node_embedding(inputs["literals"], inputs["operators"]),
            self.name_code(inputs["names"]),
            self.name_code(inputs["operand_names"]),
        )

    def step(
        self, equations: Equations, state: Tensor, sharpness: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """One iteration. Returns the logits and the next state."""
        hidden = self.block(
            state + equations.embedding,
            equations.codes,
            equations.operand_codes,
            sharpness=self.spec.sharpness if sharpness is None else sharpness,
        )
        logits = self.head(hidden)
        return logits, self.anchor(logits) if self.spec.state == "discrete" else rms_norm(hidden)

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self.step(self.encode(inputs), self.anchor.embed(inputs["values"]))[0]

    def advance(self, inputs: Mapping[str, Tensor], state: Tensor, values: Tensor) -> Iteration:
        """One iteration of solving.

        A discrete model stops at a fixed point, a continuous one when no node is empty.
        """
        logits, state = self.step(self.encode(inputs), state)
        found = ops.argmax(logits, axis=-1)
        settled = found == values if self.spec.state == "discrete" else found != self.empty
        stopped = ops.all(settled | (inputs["names"] == ABSENT), axis=1)
        return Iteration(state, found, stopped, logits)

    @cached_property
    def compiled_steps(self) -> CompiledSteps:
        return CompiledSteps(self)

    def solve(self, circuit: str | Circuit, max_iterations: int | None = None) -> Solution:
        """Solve one circuit, given as text in either spelling or as a `Circuit`."""
        return next(self.solve_many([circuit], max_iterations))

    def solve_many(
        self, circuits: Iterable[str | Circuit], max_iterations: int | None = None
    ) -> Iterator[Solution]:
        """Solve circuits of any sizes together, and yield their solutions in order."""
        parsed = (parse(c, self.spec.modulus) if isinstance(c, str) else c for c in circuits)
        return solve_all(self, parsed, max_iterations)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self.spec.model_dump(mode="json")}
