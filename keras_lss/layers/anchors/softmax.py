"""A soft anchor:  state = Embed(softmax(logits)).  Gradients pass; the paper has no such state."""

from keras import ops

from keras_lss.backend import Tensor
from keras_lss.layers.anchors.anchor import Anchor


class SoftmaxAnchor(Anchor):
    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        return ops.matmul(ops.softmax(logits), self.table)
