"""Boolean netlists: read them, and build the circuit that a model of gates solves."""

from keras_lss.tasks.circuits.netlists.formats import is_netlist, read_netlist
from keras_lss.tasks.circuits.netlists.netlist import Gate, Netlist, Table, Wire, format_value

__all__ = ["Gate", "Netlist", "Table", "Wire", "format_value", "is_netlist", "read_netlist"]
