"""Circuits: generate, parse, print and evaluate them exactly. NumPy only."""

from keras_lss.circuits.circuit import Circuit, stack
from keras_lss.circuits.exact import depths, evaluate
from keras_lss.circuits.generator import generate
from keras_lss.circuits.parser import parse
from keras_lss.circuits.printer import to_text

__all__ = ["Circuit", "depths", "evaluate", "generate", "parse", "stack", "to_text"]
