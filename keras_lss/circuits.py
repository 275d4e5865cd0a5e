"""Circuits: generate, parse, print and evaluate them exactly. NumPy only."""

from keras_lss.tasks.circuits.circuit import Circuit, stack, to_text
from keras_lss.tasks.circuits.exact import depths, evaluate
from keras_lss.tasks.circuits.generator import generate
from keras_lss.tasks.circuits.netlist_files import read_netlist
from keras_lss.tasks.circuits.netlists import Netlist, format_value
from keras_lss.tasks.circuits.parser import parse

__all__ = [
    "Circuit",
    "Netlist",
    "depths",
    "evaluate",
    "format_value",
    "generate",
    "parse",
    "read_netlist",
    "stack",
    "to_text",
]
