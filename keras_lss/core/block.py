"""Mechanism 1, recurrence: one block, which every iteration applies."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

import keras

from keras_lss.core.spec import ModelSpec
from keras_lss.core.task import Ending
from keras_lss.errors import InputError
from keras_lss.runtime.backend import Tensor

Inputs = Mapping[str, Tensor]


class Hooks:
    """Named points inside an iteration, at which an activation can be read or replaced.

    `x = hooks("name", x)` hands `x` to the function of that name, if there is one.
    """

    def __init__(
        self, functions: Mapping[str, Callable[[Tensor], Tensor]], suffix: str = ""
    ) -> None:
        self._functions = functions
        self._suffix = suffix

    def __call__(self, name: str, x: Tensor) -> Tensor:
        return self._functions[name + self._suffix](x) if name in self else x

    def __contains__(self, name: str) -> bool:
        return name + self._suffix in self._functions

    def of_layer(self, index: int) -> "Hooks":
        """Here `attention` means `attention_0`, say."""
        return Hooks(self._functions, f"_{index}")


NO_HOOKS = Hooks({})


def recording(names: Iterable[str], seen: dict[str, Tensor]) -> Hooks:
    """Hooks that put the activations of these names into `seen`."""
    return Hooks({name: partial(seen.setdefault, name) for name in names})


class Training(NamedTuple):
    """What a block is told in training. When solving, it is told nothing."""

    sharpness: Tensor  # [batch]: a factor on attention logits.
    seed: Tensor  # An integer, for `parts.uniform`.
    rounding: Tensor = 1.0  # How far made-up symbols are rounded at this step, from 0 to 1.


class Block(keras.layers.Layer):
    """Subclass it, make its layers in `__init__`, and write `prepare` and `iterate`."""

    has_sink: ClassVar[bool] = False  # Whether attention may rest on no node at all.
    starts_from_input: ClassVar[bool] = False  # With recall too, the first state is `with_input`.
    attention_layers = 0

    def __init__(self, spec: ModelSpec[Any, Any], name: str = "block", **kwargs: Any) -> None:
        """`spec` has the model's settings, such as `hidden_dim` and `symbols`."""
        super().__init__(name=name, **kwargs)
        self.spec = spec
        self.built = True

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        """Whatever is the same at every iteration of an example: any nest of tensors."""
        raise NotImplementedError("a block defines prepare(inputs, training)")

    def at_iteration(self, prepared: Any, number: Tensor) -> Any:
        """`prepared` as iteration `number` [batch] takes it, for a block that needs a clock."""
        return prepared

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        """The hidden vectors, of the state's shape, [batch, *positions, hidden_dim]."""
        raise NotImplementedError("a block defines iterate(prepared, state, training, hooks)")

    def with_input(self, prepared: Any, state: Tensor) -> Tensor:
        """Without recall, a state that holds given symbols must hold the input too."""
        raise NotImplementedError("recall = false needs a block with with_input(prepared, state)")

    @property
    def activation_names(self) -> list[str]:
        """The names that `iterate` hands to `hooks`, in order."""
        return []

    def make_head(self) -> keras.layers.Layer | None:
        """A built layer from hidden vectors to logits, in place of the linear head."""
        return None

    def make_factors(self) -> keras.layers.Layer | None:
        """`Factors`, if the state holds more than one symbol a position."""
        return None

    def solve_finite(self, model: Any, examples: list[Any], caps: list[int]) -> list[Ending] | None:
        """What the plain loop would give for a discrete state, with less work; or `None`."""
        return None

    def refuse_if_closed(self) -> None:
        """Raise `InputError` unless the analyses know its heads and MLPs."""
        block = self.spec.architecture.block
        raise InputError(f"the heads and MLPs inside {block} cannot be inspected")
