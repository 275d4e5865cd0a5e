"""Blocks: how a latent model reads a circuit, and what one iteration does with it."""

import keras

from keras_lss.blocks.lookup import LookupBlock
from keras_lss.blocks.nodes import NodeBlock
from keras_lss.blocks.tokens import TokenLayoutBlock
from keras_lss.blocks.user import UserBlock
from keras_lss.circuits.circuit import Signature
from keras_lss.core.block import Block
from keras_lss.recipe import models

_BY_TABLE: dict[type, type[Block]] = {
    models.NodeModel: NodeBlock,
    models.TokenModel: TokenLayoutBlock,
    models.LookupModel: LookupBlock,
    models.UserBlockModel: UserBlock,
}


def make_block(model: keras.Model, settings: models.LatentModel, signature: Signature) -> Block:
    return _BY_TABLE[type(settings)](model, settings, signature)
