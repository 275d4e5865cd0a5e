"""The authors' layout: `TokenBlock`, over the tokens of the equations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.encodings.tokens import Vocabulary, equation_tokens
from keras_lss.layers.blocks.block import Block, Inputs, Training, value_output_maps
from keras_lss.layers.common import EMBEDDING_SITE, dropout
from keras_lss.layers.hooks import Hooks
from keras_lss.layers.token_block import TokenBlock
from keras_lss.layers.token_embedding import TokenEmbedding


class TokenLayoutBlock(Block):
    def build(self) -> None:
        model, sizes = self.model, self.settings
        self.vocabulary, self.attention_layers = Vocabulary.of(self.signature), sizes.num_layers
        model.token_embedding = TokenEmbedding(
            self.vocabulary, sizes.name_capacity, sizes.hidden_dim, name="token_embedding"
        )
        model.token_embedding.build((None, None))
        model.block = token_block(sizes)

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        tokens, defined_at = equation_tokens(inputs, self.vocabulary, ops)
        return self.model.token_embedding(tokens), defined_at

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        tokens, defined_at = prepared
        sharpness, seed = training or (self.settings.sharpness, None)
        tokens = dropout(tokens, self.settings.embedding_dropout, seed, EMBEDDING_SITE)
        options = {"sharpness": sharpness, "seed": seed, "hooks": hooks}
        return self.model.block(state, tokens, defined_at, **options)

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

    def head_maps(self) -> list[np.ndarray]:
        return [head for layer in self.model.block.attentions for head in value_output_maps(layer)]

    def factor_tables(self) -> list[list[np.ndarray]]:
        tokens = self.model.token_embedding
        return [[table.numpy()] for table in (tokens.number, tokens.operator, tokens.variable)]


def token_block(sizes: Any) -> TokenBlock:
    rates = sizes.dropout, sizes.attention_dropout
    block = TokenBlock(
        sizes.num_layers, sizes.num_heads, sizes.mlp_dim, sizes.window, *rates, name="block"
    )
    block.build((None, None, sizes.hidden_dim))
    return block
