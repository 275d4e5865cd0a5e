"""Mechanism 2, latent supervision: a loss on every node, after every iteration."""

from keras_lss.errors import located
from keras_lss.importing import construct
from keras_lss.losses.by_depth import ByDepth, LatentSupervision, depth_targets
from keras_lss.losses.self_scheduling import SelfScheduled, self_scheduled
from keras_lss.losses.supervision import Supervision
from keras_lss.recipe.settings import Loss

__all__ = ["LatentSupervision", "depth_targets", "self_scheduled"]

_BUILT_IN = {"supervised": ByDepth, "self_scheduled": SelfScheduled}


def make_supervision(settings: Loss) -> Supervision:
    name, smoothing = settings.kind, settings.label_smoothing
    with located(f"loss.kind {name}"):
        found = _BUILT_IN.get(name, name)
        return construct(found, settings.options, Supervision, label_smoothing=smoothing)
