"""Circuits as a task. A network sees their four input fields, and of the task its `signature`."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

import numpy as np

from keras_lss.errors import InputError
from keras_lss.tasks.base import Array, Attempt, BaseTask, Ending, Solution, padded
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
    blank_batch,
    node_names,
    stack,
)
from keras_lss.tasks.circuits.generator import LEAVES, Sampler, Shape, draw
from keras_lss.tasks.circuits.inputs import (
    INPUT_FIELDS,
    NamedCircuit,
    model_inputs,
    renamed_inputs,
    unstack,
)
from keras_lss.tasks.circuits.parser import parse_for
from keras_lss.tasks.circuits.reader import Record, as_record, read_circuits
from keras_lss.tasks.layout import Layout


@dataclass(frozen=True)
class TokenSolution(Solution):
    """`factors_right` says whether every token kept its four factors, the nodes' values apart.

    The authors count a circuit as solved only if it did. It is a label, and changes no answer.
    """

    factors_right: bool


def default_cap(nodes: Array) -> Array:
    """Iterations after which solving gives up: the deepest circuit needs nodes + 1."""
    return nodes + 8


class CircuitTask(BaseTask):
    default_block = "nodes"
    input_fields = INPUT_FIELDS
    noun, unit = "circuit", "nodes"
    answer_kinds = ("leaves", "one_operand", "two_operands", "three_operands")
    has_depths = True

    def __init__(self, signature: Signature, operators: tuple[str, ...]) -> None:
        self.signature = signature
        self.operators = operators  # Those that circuits are drawn with.
        self.symbols = self.modulus = signature.modulus
        words = signature.words or OPERATORS
        self.codes = [words.index(name) for name in operators]

    def as_example(self, given: object, largest: int, **options: object) -> Circuit:
        for option in options:
            raise InputError(f"{option} has no effect on circuits")
        if isinstance(given, Record):
            return given.circuit
        if isinstance(given, str):
            return parse_for(given, self.signature, largest)
        if not isinstance(given, Circuit):
            raise InputError(
                f"expected a circuit's text or a Circuit, not {type(given).__name__}; "
                "for a file, pass path.read_text()"
            )
        return given

    def examples_in(self, path: Path, largest: int, **flags: object) -> Iterator[Record]:
        return read_circuits(path, self.signature, largest)

    def check_example(self, circuit: Circuit) -> None:
        if circuit.modulus != self.modulus:
            raise InputError(f"the circuit is mod {circuit.modulus}, the model mod {self.modulus}")
        if circuit.words != self.signature.words:
            theirs, ours = (
                f"tables for {', '.join(words)}" if words else "arithmetic"
                for words in (circuit.words, self.signature.words)
            )
            raise InputError(f"the circuit is of another task: it has {theirs}, the model {ours}")
        if (circuit.operands[:, (most := self.signature.max_operands) :] != ABSENT).any():
            raise InputError(f"the model takes at most {most} operands a node")
        for code, word in enumerate(circuit.operator_words):
            if word not in self.operators and (circuit.operators == code).any():
                raise InputError(
                    f"the circuit needs {word}, "
                    f"and the model was trained on {', '.join(self.operators)} only"
                )

    def shape_of(self, example: Circuit) -> tuple[int]:
        return (len(example),)

    def batch_of(self, examples: Sequence[Circuit], shape: tuple[int, ...]) -> Batch:
        names = np.tile(np.arange(shape[0], dtype=np.int32), (len(examples), 1))
        for row, circuit in zip(names, examples, strict=True):
            if isinstance(circuit, NamedCircuit):
                row[: len(circuit)] = circuit.codes
        return renamed_inputs(stack(examples, *shape), names)

    def blank_batch(self, rows: int, shape: tuple[int, ...] | None = None) -> Batch:
        return model_inputs(blank_batch(rows, *shape or (2,)))

    def cap_of(self, example: Circuit) -> int:
        return default_cap(len(example))

    def solution_of(self, example: Circuit, as_read: Circuit, ending: Ending) -> Solution:
        empty = example.modulus
        found = [None if v == empty else v for v in ending.values[: len(example)].tolist()]
        by_name = dict(zip(as_read.names, found, strict=False))
        named = by_name if as_read is example else {name: by_name[name] for name in example.names}
        solution = named, ending.iterations, ending.stopped and None not in found
        if ending.factors_right is None:
            return Solution(*solution)
        return TokenSolution(*solution, ending.factors_right)

    def shown(self, example: Circuit, solution: Solution) -> str:
        values = solution.values.items()
        return "\n".join(f"{name} = {'empty' if v is None else v}" for name, v in values)

    def predicted(self, batch: Array, solve_many: Callable[..., Iterator[Solution]]) -> Ints | None:
        if not (isinstance(batch, Mapping) and "operands" in batch):
            return None
        solutions = solve_many(unstack(batch, self.signature))
        values = np.full(np.shape(batch["literals"]), ABSENT, np.int32)
        for row, solution in zip(values, solutions, strict=True):
            found = [ABSENT if value is None else value for value in solution.values.values()]
            row[: len(found)] = found
        return values

    @abstractmethod
    def apply(self, left: Array, codes: Array, right: Array, xp: ModuleType = np) -> Array:
        """`left op right` for arrays of symbols and operator codes, all within range."""

    @abstractmethod
    def evaluate(self, circuit: Circuit) -> Ints:
        """The value of every node, hidden ones included."""

    def answers(self, circuit: Circuit) -> dict[str, int]:
        """The value of each named node."""
        return dict(zip(circuit.names, self.evaluate(circuit).tolist(), strict=False))

    def answers_in(self, examples: Sequence[Circuit], shape: tuple[int, ...]) -> Ints:
        return padded([self.evaluate(circuit) for circuit in examples], shape)

    def mark(self, example: Circuit | Record, solution: Solution) -> Attempt:
        """Against the values that a file gives, and the exact ones for the rest."""
        circuit, given = example[:2] if isinstance(example, Record) else (example, {})
        answers = self.answers(circuit) | given
        right = np.array([solution.values[name] == answers[name] for name in circuit.names])
        solved = solution.converged and bool(right.all())
        return Attempt(circuit, solution, len(right), right, solved)

    def places(self, example: Circuit) -> tuple[Array, Ints]:
        return example.names, exact.depths(example)[: len(example.names)]

    def depths_of(self, example: Circuit) -> Ints:
        return exact.depths(example)

    def depth(self, circuit: Circuit) -> int:
        return int(exact.depths(circuit).max())

    def to_text(self, circuit: Circuit) -> str:
        """A line of JSON, with its values."""
        answers, depth = self.answers(circuit), self.depth(circuit)
        return json.dumps(as_record(circuit, self.signature, answers, depth))

    def disputes(self, example: Record) -> bool:
        given = example.values
        return bool(given) and not given.items() <= self.answers(example.circuit).items()

    def edited(self, example: Circuit, rng: np.random.Generator) -> Circuit:
        literals = example.literals.copy()
        leaf = rng.choice(np.flatnonzero(literals != ABSENT))
        literals[leaf] = (literals[leaf] + rng.integers(1, self.modulus)) % self.modulus
        return replace(example, literals=literals)

    def layout_of(self, example: Circuit) -> Layout:
        names, depths, words = node_names(example), exact.depths(example), example.operator_words
        nodes = [
            {
                "name": names[node],
                "hidden": node >= len(example.names),
                "operands": [names[parent] for parent in parents],
                "operators": [words[code] for code in example.operators[node] if code != ABSENT],
                "depth": int(depths[node]),
            }
            for node, parents in example.parents().items()
        ]
        facts = {"modulus": self.modulus, "arithmetic": example.words is None}
        return Layout(nodes, list(map(str, range(self.modulus))), facts, example.words is None)

    def labels_of(self, example: Circuit) -> dict[str, list[str]]:
        names, tokens = node_names(example), []
        for node, parents in example.parents().items():
            tokens.append(names[parents[0]] if parents else str(example.literals[node]))
            for code, parent in zip(example.operators[node], parents[1:], strict=False):
                tokens += [example.operator_words[code], names[parent]]
            tokens += ["=", names[node], "<EQ_SEP>"]
        return {"labels": names, "tokens": tokens}

    def how_drawn(self, shape: str, depth: int | None, leaves: int | None) -> dict[str, object]:
        return {"shape": shape, "depth": depth, "leaves": leaves}

    def generate(
        self,
        nodes: int,
        count: int = 1,
        *,
        shape: Shape = "random",
        depth: int | None = None,
        seed: int = 0,
        leaves: int | None = None,
    ) -> Iterator[Circuit]:
        """As `circuits.generate`, with this task's symbols and operators."""
        base = Sampler(nodes, LEAVES if leaves is None else leaves, self.signature, self.operators)
        return draw(base, count, shape, depth, seed, exact=leaves is not None)

    def correct_step(self, batch: Mapping[str, Array], values: Array, xp: ModuleType = np) -> Array:
        """What one correct iteration makes of `values`, in which the modulus stands for empty.

        A leaf takes its literal. Any other node is computed from its operands' current
        values, right or wrong, and is empty if one of them is. Its own value plays no part.
        From the empty state, t steps fill exactly the nodes of depth under t.

        `values` is [batch, nodes]; `xp` is `numpy` or `keras.ops`.
        """
        empty = self.modulus

        def operand(slot: int) -> Array:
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

    def apply(self, left: Array, codes: Array, right: Array, xp: ModuleType = np) -> Array:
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
        self.tables = dict(zip(self.operators, tables, strict=True))
        self._entries = np.array(tables, np.int32).ravel()

    def apply(self, left: Array, codes: Array, right: Array, xp: ModuleType = np) -> Array:
        return xp.take(self._entries, (codes * self.modulus + left) * self.modulus + right, axis=0)

    def evaluate(self, circuit: Circuit) -> Ints:
        if (circuit.words, circuit.modulus) != (self.signature.words, self.modulus):
            raise InputError("the circuit is of another task")
        return exact.evaluate_with([_function(table) for table in self.tables.values()], circuit)


def _function(table: Rows) -> exact.Function:
    return lambda left, right: table[left][right]
