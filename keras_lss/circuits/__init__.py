"""Circuits: generate, parse, print and evaluate them exactly. NumPy only.

Names load on first use, so code that solves never imports the evaluator.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from keras_lss.circuits.circuit import Circuit, stack
    from keras_lss.circuits.exact import depths, evaluate
    from keras_lss.circuits.generator import generate
    from keras_lss.circuits.netlists import Netlist, read_netlist
    from keras_lss.circuits.parser import parse
    from keras_lss.circuits.printer import to_text

__all__ = [
    "Circuit",
    "Netlist",
    "depths",
    "evaluate",
    "generate",
    "parse",
    "read_netlist",
    "stack",
    "to_text",
]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "circuit": ("Circuit", "stack"),
        "exact": ("depths", "evaluate"),
        "generator": ("generate",),
        "netlists": ("Netlist", "read_netlist"),
        "parser": ("parse",),
        "printer": ("to_text",),
    },
)
