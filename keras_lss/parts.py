"""What a part of your own is made from: a task, a block, an anchor, a loss, faults or a rule."""

from keras_lss.faults import Faults, Occasion
from keras_lss.layers.anchors import Anchor
from keras_lss.losses import Lesson, Supervision, cross_entropy
from keras_lss.migrate.blocks import Block
from keras_lss.runtime.backend import uniform
from keras_lss.stopping import Iteration, StoppingRule
from keras_lss.tasks.graphs.task import TaskOnGraphs
from keras_lss.tasks.task import Example, Task

__all__ = [
    "Anchor",
    "Block",
    "Example",
    "Faults",
    "Iteration",
    "Lesson",
    "Occasion",
    "StoppingRule",
    "Supervision",
    "Task",
    "TaskOnGraphs",
    "cross_entropy",
    "uniform",
]
