"""What every block offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np

from keras_lss.circuits.circuit import Signature
from keras_lss.core.layers import Hooks
from keras_lss.runtime.backend import Tensor

Inputs = Mapping[str, Tensor]


class Training(NamedTuple):
    """What a block is told in training. When solving, it is told nothing."""

    sharpness: Tensor  # [batch]: a factor on attention logits.
    seed: Tensor  # An integer, for dropout.


class Block(ABC):
    """Puts its layers on `model`, under the attribute names by which files store their weights."""

    has_sink: ClassVar[bool] = False
    attention_layers = 1

    def __init__(self, model: keras.Model, settings: Any, signature: Signature) -> None:
        self.model = model
        self.settings = settings
        self.signature = signature
        self.build()

    @abstractmethod
    def build(self) -> None: ...

    @abstractmethod
    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        """Whatever is the same at every iteration of a circuit."""

    @abstractmethod
    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        """The hidden vectors, of the state's shape, [batch, nodes, hidden_dim]."""

    @property
    def stream_names(self) -> list[str]:
        """The residual stream after the first attention, and after each MLP."""
        mlps = range(len(self.model.block.mlps))
        return ["after_attention_0", *(f"after_mlp_{index}" for index in mlps)]

    @property
    def activation_names(self) -> list[str]:
        stems, layers = ("attention", "heads", "after_attention"), range(self.attention_layers)
        inside = [f"{stem}_{index}" for index in layers for stem in stems]
        return ["input", *inside, *self.stream_names[1:]]

    def refuse_if_closed(self) -> None:  # noqa: B027
        """Raise `InputError` if its heads and MLPs cannot be inspected."""

    def by_node(self, inputs: Mapping[str, np.ndarray], activation: np.ndarray) -> np.ndarray:
        """A residual stream, or attention weights, with one position for each node."""
        return activation

    @abstractmethod
    def head_maps(self) -> list[np.ndarray]:
        """Each head's map from what it attends to, to what it writes: [hidden_dim, hidden_dim]."""

    @abstractmethod
    def factor_tables(self) -> list[list[np.ndarray]]:
        """The embeddings that a head can read: of literals, of operators and of names."""


def value_output_maps(attention: keras.layers.Layer) -> list[np.ndarray]:
    values = np.split(attention.value.kernel.numpy(), attention.num_heads, axis=1)
    outputs = np.split(attention.mix.kernel.numpy(), attention.num_heads)
    return [value @ output for value, output in zip(values, outputs, strict=True)]
