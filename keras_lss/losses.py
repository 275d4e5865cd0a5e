"""The losses, for use in a model of your own."""

from keras_lss.core.supervision import LatentSupervision, depth_targets, self_scheduled

__all__ = ["LatentSupervision", "depth_targets", "self_scheduled"]
