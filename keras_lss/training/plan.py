"""Everything about a run that can be checked before a backend starts or a folder is made."""

from dataclasses import dataclass
from pathlib import Path

from keras_lss.circuits.given_circuits import GivenCircuits
from keras_lss.core.spec import ModelSpec, read_allowed_spec
from keras_lss.errors import InputError, located
from keras_lss.recipe.checking import validate
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime.machine import Cluster
from keras_lss.runtime.shipped import find_model
from keras_lss.training.cost import refuse_what_cannot_fit


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    given: GivenCircuits | None
    cluster: Cluster
    workers: int | None = None  # Processes that draw batches; by default, as the device needs.

    def check(self, fresh: bool) -> None:
        """`fresh` says that the run has no checkpoint yet."""
        recipe = self.recipe
        for key, examples in recipe.all_examples():
            if examples.circuits % self.cluster.replicas:
                raise InputError(
                    f"{key}.circuits is {examples.circuits}, which does not split evenly over "
                    f"{self.cluster.replicas} devices; change it with --set"
                )
        refuse_what_cannot_fit(recipe)
        with located("validation.sizes"):
            ModelSpec.of(recipe).check_size(max(recipe.validation.sizes, default=1))
        if fresh and recipe.run.init:
            with located("--init"):
                read_allowed_spec(find_model(recipe.run.init), recipe.model.imports)


def with_given_circuits(recipe: Recipe) -> tuple[Recipe, GivenCircuits | None]:
    """Read `run.data`. The recipe's task takes the size and depth of those circuits."""
    if not recipe.run.data:
        return recipe, None
    given = GivenCircuits.read(Path(recipe.run.data), ModelSpec.of(recipe))
    settings = recipe.model_dump(exclude_none=True)
    nodes, depth = given.depths.shape[1], max(int(given.depths.max()), 1)
    settings["task"] |= {"nodes": nodes, "max_depth": depth, "leaves": 1}
    for stage in settings["stages"].values():
        for examples in (stage[kind] for kind in ("one_step", "unroll") if kind in stage):
            for key in ("nodes", "leaves", "min_nodes", "max_depth"):  # They shape drawn circuits.
                examples.pop(key, None)
    return validate(Recipe, settings), given
