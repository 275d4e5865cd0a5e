"""The model's parts, as ordinary serialisable Keras layers."""

from keras_lss.blocks.equations import NameCode, NodeEmbedding
from keras_lss.blocks.nodes import RecurrentBlock
from keras_lss.core.anchors import DiscreteAnchor
from keras_lss.core.layers import ValueHead

__all__ = ["DiscreteAnchor", "NameCode", "NodeEmbedding", "RecurrentBlock", "ValueHead"]
