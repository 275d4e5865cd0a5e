"""What every task offers. A network is built from its `signature` alone."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from keras_lss.circuits import exact
from keras_lss.circuits.circuit import ABSENT, ADD, OPERATORS, SUB, Circuit, Ints, Signature
from keras_lss.circuits.generator import LEAVES, Sampler, Shape, draw
from keras_lss.errors import InputError


class Task(ABC):
    def __init__(self, signature: Signature, operators: tuple[str, ...]) -> None:
        self.signature = signature
        self.operators = operators  # Those that circuits are drawn with.
        self.modulus = signature.modulus
        words = signature.words or OPERATORS
        self.codes = [words.index(name) for name in operators]

    @abstractmethod
    def apply(self, left: Any, codes: Any, right: Any, xp: ModuleType = np) -> Any:
        """`left op right` for arrays of symbols and operator codes, all within range."""

    @abstractmethod
    def evaluate(self, circuit: Circuit) -> Ints:
        """The value of every node, hidden ones included."""

    def answers(self, circuit: Circuit) -> dict[str, int]:
        """The value of each named node."""
        return dict(zip(circuit.names, self.evaluate(circuit).tolist(), strict=False))

    def generate(
        self,
        nodes: int,
        count: int = 1,
        *,
        shape: Shape = "random",
        depth: int | None = None,
        seed: int = 0,
        leaves: int = LEAVES,
    ) -> Iterator[Circuit]:
        """As `circuits.generate`, with this task's symbols and operators."""
        sampler = Sampler(nodes, leaves, self.signature, self.operators)
        return draw(sampler, count, shape, depth, seed)

    def correct_step(self, batch: Mapping[str, Any], values: Any, xp: ModuleType = np) -> Any:
        """What one correct iteration makes of `values`, in which the modulus stands for empty.

        A leaf takes its literal. Any other node is computed from its operands' current
        values, right or wrong, and is empty if one of them is. Its own value plays no part.
        From the empty state, t steps fill exactly the nodes of depth under t.

        `values` is [batch, nodes]; `xp` is `numpy` or `keras.ops`.
        """
        empty = self.modulus

        def operand(slot: int) -> Any:
            return xp.take_along_axis(values, xp.maximum(batch["operands"][..., slot], 0), axis=1)

        result = xp.where(batch["operands"][..., 0] == ABSENT, empty, operand(0))
        result = xp.where(batch["literals"] == ABSENT, result, batch["literals"])
        for slot in range(1, self.signature.max_operands):
            codes, right = batch["operators"][..., slot - 1], operand(slot)
            symbols = xp.minimum(result, empty - 1), xp.minimum(right, empty - 1)
            applied = self.apply(symbols[0], xp.maximum(codes, 0), symbols[1], xp)
            applied = xp.where(xp.maximum(result, right) == empty, empty, applied)
            result = xp.where(codes == ABSENT, result, applied)
        return result


# The paper's task: +, − and × modulo a number.
class Arithmetic(Task):
    def apply(self, left: Any, codes: Any, right: Any, xp: ModuleType = np) -> Any:
        result = xp.where(codes == ADD, left + right, left * right)
        return xp.mod(xp.where(codes == SUB, left - right, result), self.modulus)

    def evaluate(self, circuit: Circuit) -> Ints:
        return exact.evaluate(circuit)


# A user's own operators, each a table whose row is the left operand and column the right.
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
