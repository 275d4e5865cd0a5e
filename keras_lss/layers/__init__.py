"""The model's parts, as ordinary serialisable Keras layers."""

from keras_lss.layers.anchors.argmax import DiscreteAnchor
from keras_lss.layers.name_code import NameCode
from keras_lss.layers.node_embedding import NodeEmbedding
from keras_lss.layers.recurrent_block import RecurrentBlock
from keras_lss.layers.value_head import ValueHead

__all__ = ["DiscreteAnchor", "NameCode", "NodeEmbedding", "RecurrentBlock", "ValueHead"]
