"""Stopping rules: from what an iteration did, to whether each circuit stops."""

from keras_lss.errors import located
from keras_lss.importing import construct
from keras_lss.recipe.model_tables import LatentModel
from keras_lss.solving.stopping.count import Count
from keras_lss.solving.stopping.fixed_point import FixedPoint
from keras_lss.solving.stopping.none_empty import NoneEmpty
from keras_lss.solving.stopping.rule import StoppingRule

_BUILT_IN = {"fixed_point": FixedPoint, "none_empty": NoneEmpty, "count": Count}


def make_stopping_rule(settings: LatentModel) -> StoppingRule:
    name = settings.stopping_name
    with located(f"model.stopping {name}"):
        return construct(_BUILT_IN.get(name, name), settings.stopping_options, StoppingRule)
