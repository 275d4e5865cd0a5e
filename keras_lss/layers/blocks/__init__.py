"""Blocks: how a latent model reads a circuit, and what one iteration does with it."""

import keras

from keras_lss.circuits.signature import Signature
from keras_lss.layers.blocks.block import Block
from keras_lss.layers.blocks.lookup import LookupBlock
from keras_lss.layers.blocks.nodes import NodeBlock
from keras_lss.layers.blocks.tokens import TokenLayoutBlock
from keras_lss.layers.blocks.user import UserBlock
from keras_lss.recipe import model_tables

_BY_TABLE: dict[type, type[Block]] = {
    model_tables.NodeModel: NodeBlock,
    model_tables.TokenModel: TokenLayoutBlock,
    model_tables.LookupModel: LookupBlock,
    model_tables.UserBlockModel: UserBlock,
}


def make_block(
    model: keras.Model, settings: model_tables.LatentModel, signature: Signature
) -> Block:
    return _BY_TABLE[type(settings)](model, settings, signature)
