"""What a part of your own is made from: an anchor, a supervision or a stopping rule."""

from keras_lss.backend.operations import uniform
from keras_lss.layers.anchors.anchor import Anchor
from keras_lss.losses.by_depth import cross_entropy
from keras_lss.losses.supervision import Lesson, Supervision
from keras_lss.solving.stopping.rule import Iteration, StoppingRule

__all__ = [
    "Anchor",
    "Iteration",
    "Lesson",
    "StoppingRule",
    "Supervision",
    "cross_entropy",
    "uniform",
]
