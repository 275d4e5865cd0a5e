"""The recurrent Transformer, put together.

One iteration:

    hidden = Block(state + Embed(equation), names)
    logits = Head(hidden)
    state  = Embed(argmax(logits))      if discrete
             norm(hidden)               if continuous
             Embed(softmax(logits))     if continuous, with the softmax carry

Training, solving and export each run their own loop around `step`.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT, MAX_OPERANDS, Circuit
from keras_lss.circuits.names import CODE_BITS
from keras_lss.circuits.tokens import equation_tokens
from keras_lss.layers import DiscreteAnchor, NameCode, NodeEmbedding, RecurrentBlock, ValueHead
from keras_lss.layers.common import rms_norm
from keras_lss.layers.token_block import TokenBlock
from keras_lss.layers.token_embedding import TokenEmbedding
from keras_lss.layers.user_block import UserBlock
from keras_lss.models.iterating import iterate_until_stopped
from keras_lss.models.rollout import CompiledSteps
from keras_lss.models.solver import Solver
from keras_lss.models.solving import Ending


class Equations(NamedTuple):
    """A batch as the block sees it; the same at every iteration."""

    embedding: Tensor  # Added to the state.
    context: tuple[Tensor, Tensor]  # The block's next two arguments.


class Iteration(NamedTuple):
    state: Tensor  # [batch, nodes, hidden_dim]
    values: Tensor  # [batch, nodes]
    stopped: Tensor  # [batch]
    logits: Tensor  # [batch, nodes, modulus + 1]


@keras.saving.register_keras_serializable(package="keras_lss")
class LatentSolver(Solver):
    """Takes as keywords `modulus`, `operators` and the settings of a recipe's [model] table.

    Calling it runs one iteration, from a dict of `model_inputs` and `values`, to logits.
    """

    kind = "latent"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        spec = self.spec
        hidden_shape = (None, None, spec.hidden_dim)
        if spec.layout == "tokens":
            self._build_token_layout(hidden_shape)
        else:
            self._build_node_layout(hidden_shape)
        # In float32 under mixed precision too, and so are the state, the loss and the argmax.
        self.head = ValueHead(spec.modulus, name="value_head", dtype="float32")
        self.anchor = DiscreteAnchor(spec.hidden_dim, name="anchor", dtype="float32")
        self.head.build(hidden_shape)
        self.anchor.build((None, None, spec.modulus + 1))
        self.built = True

    def _build_node_layout(self, hidden_shape: tuple[None, None, int]) -> None:
        spec = self.spec
        self.name_code = NameCode(name="name_code")
        self.node_embedding = NodeEmbedding(spec.modulus, spec.hidden_dim, name="node_embedding")
        self.name_code.build((None, None))
        self.node_embedding.build((None, None))
        if spec.block:
            options = spec.block_options or {}
            self.block = UserBlock(spec.block, options, spec.hidden_dim, name="block")
            return
        self.block = RecurrentBlock(
            spec.num_heads, spec.key_dim, spec.value_dim, spec.num_mlps, spec.mlp_dim, name="block"
        )
        self.block.build(hidden_shape, (None, None, MAX_OPERANDS, CODE_BITS))

    def _build_token_layout(self, hidden_shape: tuple[None, None, int]) -> None:
        spec = self.spec
        self.token_embedding = TokenEmbedding(
            spec.modulus, spec.name_capacity, spec.hidden_dim, name="token_embedding"
        )
        self.block = TokenBlock(
            spec.num_layers, spec.num_heads, spec.mlp_dim, spec.window, spec.dropout, name="block"
        )
        self.token_embedding.build((None, None))
        self.block.build(hidden_shape)

    def encode(self, inputs: Mapping[str, Tensor]) -> Equations:
        if self.spec.layout == "tokens":
            tokens, defined_at = equation_tokens(inputs, self.spec.modulus, ops)
            return Equations(0.0, (self.token_embedding(tokens), defined_at))
        embedding = self.node_embedding(inputs["literals"], inputs["operators"])
        return Equations(
            ops.cast(embedding, "float32"),
            (self.name_code(inputs["names"]), self.name_code(inputs["operand_names"])),
        )

    def step(self, equations: Equations, state: Tensor, **options: Tensor) -> tuple[Tensor, Tensor]:
        """One iteration. Returns the logits and the next state.

        Training passes `options` on to the block: a `sharpness`, and a `seed` for dropout.
        """
        options.setdefault("sharpness", self.spec.sharpness)
        hidden = self.block(state + equations.embedding, *equations.context, **options)
        hidden = ops.cast(hidden, "float32")
        logits = self.head(hidden)
        if self.spec.state == "discrete":
            return logits, self.anchor(logits)
        if self.spec.carry == "softmax":
            return logits, ops.matmul(ops.softmax(logits), self.anchor.table)
        return logits, rms_norm(hidden)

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

    def solve_at_size(
        self, circuits: list[Circuit], size: int, max_iterations: int | None
    ) -> list[Ending]:
        return iterate_until_stopped(self, circuits, size, max_iterations)
