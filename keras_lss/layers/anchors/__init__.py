"""Anchors: from an iteration's hidden vectors and logits to the next state."""

from keras_lss.errors import located
from keras_lss.importing import construct
from keras_lss.layers.anchors.anchor import Anchor
from keras_lss.layers.anchors.argmax import DiscreteAnchor
from keras_lss.layers.anchors.hidden import HiddenAnchor
from keras_lss.layers.anchors.softmax import SoftmaxAnchor
from keras_lss.recipe.model_tables import LatentModel

_BUILT_IN = {"argmax": DiscreteAnchor, "softmax": SoftmaxAnchor, "hidden": HiddenAnchor}


def make_anchor(settings: LatentModel) -> Anchor:
    name, options = settings.anchor_name, settings.anchor_options
    # In float32 under mixed precision too, and so are the state, the loss and the argmax.
    given = {"hidden_dim": settings.hidden_dim, "name": "anchor", "dtype": "float32"}
    with located(f"model.anchor {name}"):
        return construct(_BUILT_IN.get(name, name), options, Anchor, **given)
