"""Faults to inject while a circuit is solved, written NODE=VALUE@ITERATION."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from keras_lss.errors import InputError
from keras_lss.tasks.circuits.circuit import Circuit
from keras_lss.tasks.circuits.printer import node_names

LATEST_ITERATION = 10_000

_FAULT = re.compile(r"(.+)=\s*(empty|[-+]?[0-9]{1,18})\s*@\s*([0-9]{1,18})\s*")


class Fault(NamedTuple):
    node: int
    value: int  # The modulus stands for empty.
    iteration: int  # It replaces what this iteration wrote; 0 is the starting state.


def parse_faults(texts: Iterable[str], circuit: Circuit) -> list[Fault]:
    names, faults = node_names(circuit), []
    for text in texts:
        if not (match := _FAULT.fullmatch(text)):
            raise InputError(f"fault {text!r}: expected NODE=VALUE@ITERATION, such as b=5@3")
        name, value, iteration = match.groups()
        name = name.strip()
        if name not in names:
            raise InputError(f"fault {text!r}: the circuit has no node {name!r}")
        if int(iteration) > LATEST_ITERATION:
            raise InputError(f"fault {text!r}: past the limit of {LATEST_ITERATION:,} iterations")
        if circuit.words and value != "empty" and not 0 <= int(value) < circuit.modulus:
            raise InputError(
                f"fault {text!r}: {value} is not a symbol of this task, "
                f"which has 0 to {circuit.modulus - 1}"
            )
        symbol = circuit.modulus if value == "empty" else int(value) % circuit.modulus
        faults.append(Fault(names.index(name), symbol, int(iteration)))
    return faults
