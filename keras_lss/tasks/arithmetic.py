"""The paper's task: +, − and × modulo a number."""

from types import ModuleType
from typing import Any

import numpy as np

from keras_lss.circuits import exact
from keras_lss.circuits.circuit import ADD, SUB, Circuit, Ints
from keras_lss.tasks.task import Task


class Arithmetic(Task):
    def apply(self, left: Any, codes: Any, right: Any, xp: ModuleType = np) -> Any:
        result = xp.where(codes == ADD, left + right, left * right)
        return xp.mod(xp.where(codes == SUB, left - right, result), self.modulus)

    def evaluate(self, circuit: Circuit) -> Ints:
        return exact.evaluate(circuit)
