"""Circuits as a task: drawing them, and their answers. A network sees the `signature` alone."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from keras_lss.core.task import Attempt, BaseTask, Solution
from keras_lss.errors import InputError
from keras_lss.tasks.circuits import exact
from keras_lss.tasks.circuits.circuit import (
    ABSENT,
    ADD,
    OPERATORS,
    SUB,
    Batch,
    Circuit,
    Ints,
    Signature,
)
from keras_lss.tasks.circuits.examples import training_batch
from keras_lss.tasks.circuits.generator import LEAVES, Sampler, Shape, draw
from keras_lss.tasks.circuits.reader import Record, as_record


class CircuitTask(BaseTask):
    answer_kinds = ("leaves", "one_operand", "two_operands", "three_operands")

    def __init__(self, signature: Signature, operators: tuple[str, ...]) -> None:
        self.signature = signature
        self.operators = operators  # Those that circuits are drawn with.
        self.symbols = self.modulus = signature.modulus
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

    def mark(self, example: Circuit | Record, solution: Solution) -> Attempt:
        """Against the values that a file gives, and the exact ones for the rest."""
        circuit, given = example[:2] if isinstance(example, Record) else (example, {})
        answers = self.answers(circuit) | given
        right = np.array([solution.values[name] == answers[name] for name in circuit.names])
        solved = solution.converged and bool(right.all())
        return Attempt(circuit, solution, len(right), right, solved)

    def places(self, example: Circuit) -> tuple[Any, Ints]:
        return example.names, exact.depths(example)[: len(example.names)]

    def depth(self, circuit: Circuit) -> int:
        return int(exact.depths(circuit).max())

    def to_text(self, circuit: Circuit) -> str:
        """A line of JSON, with its values."""
        answers, depth = self.answers(circuit), self.depth(circuit)
        return json.dumps(as_record(circuit, self.signature, answers, depth))

    def disputes(self, example: Record) -> bool:
        given = example.values
        return bool(given) and not given.items() <= self.answers(example.circuit).items()

    def training_batch(
        self, rng: np.random.Generator, recipe: Any, stage: Any, done: float, given: Any
    ) -> dict[str, Batch]:
        return training_batch(rng, recipe, stage, done, given)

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

    target = correct_step


class Arithmetic(CircuitTask):
    """The paper's task: +, − and × modulo a number."""

    def apply(self, left: Any, codes: Any, right: Any, xp: ModuleType = np) -> Any:
        result = xp.where(codes == ADD, left + right, left * right)
        return xp.mod(xp.where(codes == SUB, left - right, result), self.modulus)

    def evaluate(self, circuit: Circuit) -> Ints:
        return exact.evaluate(circuit)


Rows = Sequence[Sequence[int]]


class Tables(CircuitTask):
    """A user's own operators, each a table whose row is the left operand and column the right."""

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
