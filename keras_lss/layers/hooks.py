"""Named points inside an iteration, at which an activation can be read or replaced."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from keras_lss.backend import Tensor
from keras_lss.layers.common import ATTENTION_SITES, dropout


class Hooks:
    """`x = hooks("name", x)` hands `x` to the function of that name, if there is one."""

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


def attention_dropout(rate: float, seed: Tensor | None, layer: int) -> Hooks:
    site = ATTENTION_SITES + layer
    return Hooks({"attention": partial(dropout, rate=rate, seed=seed, site=site)})
