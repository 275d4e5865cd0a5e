"""A user's own operators, each a table whose row is the left operand and column the right."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from keras_lss.circuits import exact
from keras_lss.circuits.circuit import Circuit, Ints
from keras_lss.circuits.signature import Signature
from keras_lss.errors import InputError
from keras_lss.tasks.task import Task

Rows = Sequence[Sequence[int]]


class Tables(Task):
    def __init__(self, signature: Signature, tables: Sequence[Rows]) -> None:
        """`tables` stand in the order of the signature's words."""
        super().__init__(signature, signature.words or ())
        self._tables = tables
        self._entries = np.array(tables, np.int32).ravel()

    def apply(self, left: Any, codes: Any, right: Any, xp: ModuleType = np) -> Any:
        return xp.take(self._entries, (codes * self.modulus + left) * self.modulus + right, axis=0)

    def evaluate(self, circuit: Circuit) -> Ints:
        if (circuit.words, circuit.modulus) != (self.signature.words, self.modulus):
            raise InputError("the circuit is of another task")
        return exact.evaluate_with([_function(table) for table in self._tables], circuit)


def _function(table: Rows) -> exact.Function:
    return lambda left, right: table[left][right]
