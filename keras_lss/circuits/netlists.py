"""Boolean netlists, and their values as `simulate` prints them."""

from keras_lss.tasks.circuits.netlists import Netlist, format_value, read_netlist

__all__ = ["Netlist", "format_value", "read_netlist"]
