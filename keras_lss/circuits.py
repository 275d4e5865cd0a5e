"""Circuits: generate, parse, print and evaluate them exactly. NumPy only."""

from keras_lss.tasks.circuits.circuit import Circuit, stack
from keras_lss.tasks.circuits.exact import depths, evaluate
from keras_lss.tasks.circuits.generator import generate
from keras_lss.tasks.circuits.netlists import Netlist, read_netlist
from keras_lss.tasks.circuits.parser import parse
from keras_lss.tasks.circuits.printer import to_text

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
