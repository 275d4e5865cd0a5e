"""What a part of your own is made from: an anchor, a supervision or a stopping rule."""

from keras_lss.core.anchors import Anchor
from keras_lss.core.stopping import Iteration, StoppingRule
from keras_lss.core.supervision import Lesson, Supervision, cross_entropy
from keras_lss.runtime.backend import uniform

__all__ = [
    "Anchor",
    "Iteration",
    "Lesson",
    "StoppingRule",
    "Supervision",
    "cross_entropy",
    "uniform",
]
