"""Which circuits a model takes, and how they become its arrays. No backend, and no answers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_lss import compat
from keras_lss.core.spec import ModelSpec, Shape
from keras_lss.core.task import Ending, Solution
from keras_lss.errors import InputError, located
from keras_lss.recipe.table import Table, validate
from keras_lss.runtime.limits import DEFAULT_MAX_NODES
from keras_lss.runtime.machine import refuse_over_memory, visible_gpus
from keras_lss.tasks.circuits.circuit import ABSENT, Batch, Circuit, Ints, blank_batch, stack
from keras_lss.tasks.circuits.inputs import INPUT_FIELDS, model_inputs, unstack
from keras_lss.tasks.circuits.models import Architecture, EndToEndModel, LookupModel
from keras_lss.tasks.circuits.parser import parse_for
from keras_lss.tasks.circuits.printer import as_written
from keras_lss.tasks.circuits.reader import Record, read_circuits
from keras_lss.tasks.circuits.settings import STORED_KEYS, Operations
from keras_lss.tasks.circuits.tables import with_plain_tables

_SMALLEST_SIZE = 32
_CPU_POSITIONS = 512  # A batch that stays in the processor's cache.


class _Checked(Table):
    task: Operations
    model: Architecture


def padded_size(nodes: int) -> int:
    """The next of 32, 48, 64, 96, 128, …: few compilations, and at most a third padding."""
    step = 2 ** max((nodes - 1).bit_length() - 2, 0)
    return max(_SMALLEST_SIZE, -(-nodes // step) * step)


def default_cap(nodes: Any) -> Any:
    """Iterations after which solving gives up: the deepest circuit needs nodes + 1."""
    return nodes + 8


class CircuitSpec(ModelSpec):
    noun = "circuit"
    input_fields = INPUT_FIELDS
    default_sizes = (32, 128)

    @classmethod
    def checked(cls, config: Mapping[str, Any]) -> Self:
        task = {key: value for key, value in config.items() if key in STORED_KEYS}
        model = {key: value for key, value in config.items() if key not in STORED_KEYS}
        checked = validate(_Checked, {"task": with_plain_tables(task), "model": model})
        return cls(checked.task, checked.model)

    def __getattr__(self, key: str) -> Any:
        table = vars(self).get("architecture")
        lacked = key in compat.VERSION_1_SETTINGS and not hasattr(table, key)
        if lacked and not isinstance(table, LookupModel | EndToEndModel):
            return compat.VERSION_1_SETTINGS[key]
        return super().__getattr__(key)

    @property
    def symbols(self) -> int:
        return self.modulus

    @property
    def reading_limit(self) -> int:
        """The most nodes that a parser takes. Under it, `check_size` gives the better message."""
        return max(self.name_capacity, DEFAULT_MAX_NODES)

    def example(self, given: object) -> Circuit:
        if isinstance(given, Record):
            return given.circuit
        if isinstance(given, str):
            return parse_for(given, self.signature, self.reading_limit)
        if not isinstance(given, Circuit):
            raise InputError(
                f"expected a circuit's text or a Circuit, not {type(given).__name__}; "
                "for a file, pass path.read_text()"
            )
        return given

    def read(self, path: Path, **flags: Any) -> Iterator[Record]:
        for flag in flags:
            raise InputError(f"--{flag} has no effect on circuits")
        for record in read_circuits(path, self.signature, self.reading_limit):
            with located(record.place):
                self.as_read(record.circuit)
            yield record

    def check_size(self, nodes: int) -> None:
        if nodes > self.name_capacity:
            raise InputError(
                f"a circuit of {nodes:,} nodes is over the model's {self.name_capacity:,} names"
            )
        if (needed := self.architecture.solving_bytes(nodes)) > 2**28 and not visible_gpus():
            refuse_over_memory(needed, f"a circuit of {nodes:,} nodes", "use a smaller one")

    def as_read(self, circuit: Circuit) -> Circuit:
        """The circuit as this model reads it. Refuses one that it would answer wrongly."""
        self._check_task(circuit)
        self.check_size(len(circuit))
        if not self.architecture.causal:
            return circuit
        circuit = as_written(circuit)
        for node, slot in np.argwhere(circuit.operands > np.arange(len(circuit))[:, None]):
            raise InputError(
                f"{circuit.names[circuit.operands[node, slot]]} is used before it is defined, "
                "and this model is causal; put each equation after those of its operands"
            )
        return circuit

    def _check_task(self, circuit: Circuit) -> None:
        if circuit.modulus != self.modulus:
            raise InputError(f"the circuit is mod {circuit.modulus}, the model mod {self.modulus}")
        if circuit.words != self.signature.words:
            theirs, ours = (
                f"tables for {', '.join(words)}" if words else "arithmetic"
                for words in (circuit.words, self.signature.words)
            )
            raise InputError(f"the circuit is of another task: it has {theirs}, the model {ours}")
        if (circuit.operands[:, self.max_operands :] != ABSENT).any():
            raise InputError(f"the model takes at most {self.max_operands} operands a node")
        for code, word in enumerate(circuit.operator_words):
            if word not in self.operators and (circuit.operators == code).any():
                raise InputError(
                    f"the circuit needs {word}, "
                    f"and the model was trained on {', '.join(self.operators)} only"
                )

    def shape(self, example: Circuit, padded: bool = False) -> Shape:
        return (padded_size(len(example)) if padded else len(example),)

    def inputs(self, examples: Sequence[Circuit], shape: Shape) -> Batch:
        return model_inputs(stack(examples, *shape))

    def blank_inputs(self, rows: int, shape: Shape | None = None) -> Batch:
        return model_inputs(blank_batch(rows, *shape or (2,)))

    def present(self, inputs: Mapping[str, Any]) -> Any:
        return inputs["names"] != ABSENT

    def rows_on_cpu(self, shape: Shape, count: int) -> int:
        """By the size alone, so that a circuit's neighbours cannot change even a rounding."""
        return max(1, _CPU_POSITIONS // (shape[0] * self.positions_a_node))

    def default_cap(self, example: Circuit) -> int:
        return default_cap(len(example))

    def solution(self, example: Circuit, as_read: Circuit, ending: Ending) -> Solution:
        """`as_read` may have its hidden nodes moved."""
        empty = example.modulus
        found = [None if v == empty else v for v in ending.values[: len(example)].tolist()]
        by_name = dict(zip(as_read.names, found, strict=False))
        named = by_name if as_read is example else {name: by_name[name] for name in example.names}
        return Solution(named, ending.iterations, ending.stopped and None not in found)

    def show(self, example: Any, solution: Solution) -> str:
        values = solution.values.items()
        return "\n".join(f"{name} = {'empty' if v is None else v}" for name, v in values)

    def unstack(self, batch: Any) -> list[Circuit] | None:
        stacked = isinstance(batch, Mapping) and "operands" in batch
        return unstack(batch, self.signature) if stacked else None

    def stacked(self, batch: Any, solutions: Iterable[Solution]) -> Ints:
        values = np.full(np.shape(batch["literals"]), ABSENT, np.int32)
        for row, solution in zip(values, solutions, strict=True):
            found = [ABSENT if value is None else value for value in solution.values.values()]
            row[: len(found)] = found
        return values
