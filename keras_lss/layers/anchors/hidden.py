"""No anchoring, as in the paper's continuous models:  state = norm(hidden)."""

from keras_lss.backend import Tensor
from keras_lss.layers.anchors.anchor import Anchor
from keras_lss.layers.common import rms_norm


class HiddenAnchor(Anchor):
    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        return rms_norm(hidden)
