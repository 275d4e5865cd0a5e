"""A circuit as the authors' tokens:  7 = x_1 <EQ_SEP> x_1 ADD x_1 = x_2 <EQ_SEP>"""

from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from keras_lss.layers.basics import Shape, embed, embedding_table, serializable
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.circuits.circuit import ABSENT, OPERATORS
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.tasks.circuits.tokens import (
    EQUATION_TOKENS,
    FIRST_OPERATOR,
    PAD,
    SEPARATOR,
    Vocabulary,
    equation_tokens,
)

SYNTAX = ("equals", "separator", "operator", "number", "name")


@serializable
class TokenFactors(keras.layers.Layer):
    """Writes the arrays of `circuits.stack` as tokens, and each token as four factors.

    The factors are value, syntax, name and operator. One that does not apply to a token is in its
    last class. Every name starts as empty, whether it is defined or used. This layer has no
    weights: the model's `FactorAnchor` embeds the factors, and they are its first state. The
    answers are read at the `places` of the tokens that define the nodes.

    Args:
        modulus: How many values a node may take.
        name_capacity: How many names there are.
        num_operators: How many operators there are.
    """

    handles_padding = True

    def __init__(
        self,
        modulus: int,
        name_capacity: int = 256,
        num_operators: int = len(OPERATORS),
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary, self.name_capacity = Vocabulary(modulus, num_operators), name_capacity
        self.built = True

    @property
    def classes(self) -> dict[str, int]:
        """How many symbols each factor has."""
        words = self.vocabulary
        sizes = words.modulus + 2, len(SYNTAX), self.name_capacity + 1, words.operators + 1
        return dict(zip(("value", "syntax", "name", "operator"), sizes, strict=True))

    def length_of(self, inputs: Mapping[str, Tensor]) -> int:
        """Room for three operands in each equation, unless a field `row` is shorter."""
        most = EQUATION_TOKENS * inputs["literals"].shape[1]
        return min(most, inputs["row"].shape[1]) if "row" in inputs else most

    def call(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        inputs, words = inputs if "names" in inputs else model_inputs(inputs, ops), self.vocabulary
        tokens, places = equation_tokens(inputs, words, ops)
        tokens = tokens[:, : inputs["row"].shape[1]] if "row" in inputs else tokens

        def among(first: int, count: int, otherwise: int) -> Tensor:
            inside = (tokens >= first) & (tokens < first + count)
            return ops.where(inside, tokens - first, otherwise)

        value = among(words.first_number, words.modulus, words.modulus + 1)
        firsts = (SEPARATOR, FIRST_OPERATOR, words.first_number, words.first_name)
        factors = {
            "value": ops.where(tokens >= words.first_name, words.modulus, value),
            "syntax": sum(ops.cast(tokens >= first, "int32") for first in firsts),
            "name": among(words.first_name, self.name_capacity, self.name_capacity),
            "operator": among(FIRST_OPERATOR, words.operators, words.operators),
        }
        factors = {name: ops.where(tokens == PAD, ABSENT, x) for name, x in factors.items()}
        return {"factors": factors, "places": places, "mask": tokens != PAD}

    def by_node(self, inputs: Mapping[str, np.ndarray], activation: np.ndarray) -> np.ndarray:
        """A node is the token that defines it. Attention is summed over each equation."""
        tokens, defined_at = equation_tokens(inputs, self.vocabulary)
        places = (defined_at[..., None] == np.arange(tokens.shape[1])).astype(np.float32)
        if activation.ndim == 3:
            return places @ activation
        # An equation ends one token after the name that it defines.
        ended = np.cumsum(np.pad(places.sum(axis=1), [(0, 0), (2, 0)])[:, :-2], axis=1)
        equations = (ended[..., None] == np.arange(defined_at.shape[1])).astype(np.float32)
        return places[:, None] @ activation @ equations[:, None]


class TokenEmbedding(keras.layers.Layer):
    """For the baselines: tokens [batch, length] -> [batch, length, hidden_dim].

    A factor that does not apply to a token adds nothing; its kind says as much.
    """

    def __init__(
        self, vocabulary: Vocabulary, name_capacity: int, hidden_dim: int, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary = vocabulary
        self.name_capacity = name_capacity
        self.hidden_dim = hidden_dim

    def build(self, tokens_shape: Shape) -> None:
        words = self.vocabulary
        self.kind = embedding_table(self, "kind", FIRST_OPERATOR + 3, self.hidden_dim)
        self.variable = embedding_table(self, "variable", self.name_capacity, self.hidden_dim)
        self.operator = embedding_table(self, "operator", words.operators, self.hidden_dim)
        self.number = embedding_table(self, "number", words.modulus, self.hidden_dim)

    def call(self, tokens: Tensor) -> Tensor:
        first_number, first_name = self.vocabulary.first_number, self.vocabulary.first_name
        kinds = ops.minimum(tokens, FIRST_OPERATOR)  # Then operator, number and name.
        kinds += ops.cast(tokens >= first_number, "int32") + ops.cast(tokens >= first_name, "int32")
        return (
            embed(self.kind, kinds)
            + embed(self.variable, tokens - first_name)
            + embed(self.operator, tokens - FIRST_OPERATOR)
            + embed(self.number, tokens - first_number)
        )
