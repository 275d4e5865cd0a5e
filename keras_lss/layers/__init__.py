"""Embeddings, blocks, heads and anchors. Each is an ordinary, serialisable Keras layer."""

from keras_lss.layers.anchors import (
    DiscreteAnchor,
    FactorAnchor,
    HiddenAnchor,
    SoftmaxAnchor,
    SymbolAnchor,
)
from keras_lss.layers.equations import CircuitEmbedding, NameCode, NodeEmbedding
from keras_lss.layers.graph import GraphBlock, GraphEmbedding
from keras_lss.layers.heads import FactorHead, ValueHead
from keras_lss.layers.local import CellEmbedding, LocalBlock
from keras_lss.layers.nodes import RecurrentBlock
from keras_lss.layers.tape import TapeBlock, TapeEmbedding
from keras_lss.layers.tokens import TokenFactors
from keras_lss.layers.transformer import TransformerBlock

__all__ = [
    "CellEmbedding",
    "CircuitEmbedding",
    "DiscreteAnchor",
    "FactorAnchor",
    "FactorHead",
    "GraphBlock",
    "GraphEmbedding",
    "HiddenAnchor",
    "LocalBlock",
    "NameCode",
    "NodeEmbedding",
    "RecurrentBlock",
    "SoftmaxAnchor",
    "SymbolAnchor",
    "TapeBlock",
    "TapeEmbedding",
    "TokenFactors",
    "TransformerBlock",
    "ValueHead",
]
