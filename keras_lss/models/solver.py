"""What every model shares: its settings, and `solve`."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

import keras

from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.parser import parse
from keras_lss.errors import InputError
from keras_lss.models.solving import Ending, Solution, solve_all
from keras_lss.models.spec import ModelSpec
from keras_lss.recipe.loading import validate


class Solver(keras.Model):
    """Takes as keywords `modulus`, `operators` and the settings of a recipe's [model] table.

    No weight depends on the size of a circuit, so every model is built at once.
    """

    kind: ClassVar[str]

    def __init__(self, **kwargs: Any) -> None:
        settings = {key: kwargs.pop(key) for key in ModelSpec.model_fields if key in kwargs}
        super().__init__(**kwargs)
        self.spec = validate(ModelSpec, {"kind": self.kind} | settings)
        if self.spec.kind != self.kind:
            raise InputError(f"a {type(self).__name__} cannot be of kind {self.spec.kind!r}")
        self.empty = self.spec.modulus

    def solve(self, circuit: str | Circuit, max_iterations: int | None = None) -> Solution:
        """Solve one circuit, given as text in either spelling or as a `Circuit`."""
        return next(self.solve_many([circuit], max_iterations))

    def solve_many(
        self, circuits: Iterable[str | Circuit], max_iterations: int | None = None
    ) -> Iterator[Solution]:
        """Solve circuits of any sizes together, and yield their solutions in order."""
        parsed = (parse(c, self.spec.modulus) if isinstance(c, str) else c for c in circuits)
        return solve_all(self, parsed, max_iterations)

    def solve_at_size(
        self, circuits: list[Circuit], size: int, max_iterations: int | None
    ) -> list[Ending]:
        """Run `circuits`, each padded to `size` nodes."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self.spec.model_dump(mode="json", exclude_none=True)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if block := config.get("block"):  # Keras's loader has no way to ask for consent.
            raise InputError(
                f"this model imports {block}; if you trust that code, "
                f"use keras_lss.load(path, allow_import={block!r})"
            )
        return cls(**config)
