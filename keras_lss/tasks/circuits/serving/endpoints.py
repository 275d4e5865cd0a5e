"""The two signatures of a circuit model: one takes arrays, and one text.

The request's size is checked first, and then every circuit. Each runs alone, without its padding,
so memory does not grow with the batch and no circuit waits for a deeper one.
"""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import tensorflow as tf
from keras import ops

from keras_lss.layers.basics import QUERY_CHUNK
from keras_lss.model import LatentSolver
from keras_lss.runtime.backend import Tensor
from keras_lss.serving.endpoints import Endpoints
from keras_lss.tasks.base import Solution
from keras_lss.tasks.circuits.circuit import ABSENT, MAX_OPERANDS, stack
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.tasks.circuits.printer import to_text
from keras_lss.tasks.circuits.serving.checks import Limits, check_circuit, check_shapes
from keras_lss.tasks.circuits.serving.text import one_equation_a_line, parse_text
from keras_lss.tasks.circuits.task import default_cap

# The shape and type of each array, for one circuit.
_FIELDS = {
    "literals": tf.TensorSpec([None], tf.int32),
    "operands": tf.TensorSpec([None, MAX_OPERANDS], tf.int32),
    "operators": tf.TensorSpec([None, MAX_OPERANDS - 1], tf.int32),
}
TENSOR_SIGNATURE = [tf.TensorSpec([None, *s.shape], s.dtype, name) for name, s in _FIELDS.items()]
TEXT_SIGNATURE = [tf.TensorSpec([None], tf.string, "circuit")]

_SAMPLE_SIZES = (1, 12, 32, QUERY_CHUNK + 8)


class CircuitEndpoints(Endpoints):
    usual_size = 4_096

    def __init__(self, model: LatentSolver, max_nodes: int, max_iterations: int | None) -> None:
        self.model = model
        self._limits = Limits.of(max_nodes, max_iterations or default_cap(max_nodes))
        self.limits = asdict(self._limits)
        self.signatures = {
            "serving_default": (self.solve_tensors, TENSOR_SIGNATURE),
            "solve_text": (self.solve_text, TEXT_SIGNATURE),
        }
        # One trace serves both signatures, so the graph holds the network once.
        arrays = {spec.name: spec for spec in TENSOR_SIGNATURE}
        labels = tf.TensorSpec([None, None], tf.string)
        self._solve_batch = tf.function(self._check_and_solve, [arrays, labels], autograph=False)

    def solve_tensors(
        self, literals: Tensor, operands: Tensor, operators: Tensor
    ) -> dict[str, Tensor]:
        batch = {"literals": literals, "operands": operands, "operators": operators}
        with tf.control_dependencies([check_shapes(batch, self._limits)]):
            batch = tf.nest.map_structure(tf.identity, batch)
        count, nodes = tf.unstack(tf.shape(batch["literals"]))
        labels = tf.strings.join(["node ", tf.as_string(tf.range(nodes))])
        return self._solve_batch(batch, tf.tile(labels[None], [count, 1]))

    def solve_text(self, circuit: Tensor) -> dict[str, Tensor]:
        texts = one_equation_a_line(circuit, self._limits)

        def parse(number: Tensor) -> dict[str, Tensor]:
            return parse_text(texts[number], number, self.model.task.signature)

        fields = {**_FIELDS, "names": tf.TensorSpec([None], tf.string)}
        ragged = {name: tf.RaggedTensorSpec(s.shape, s.dtype, 0) for name, s in fields.items()}
        parsed = tf.map_fn(parse, tf.range(tf.size(texts)), fn_output_signature=ragged)
        names = parsed.pop("names").to_tensor("")
        batch = {field: array.to_tensor(ABSENT) for field, array in parsed.items()}
        return {"names": names, **self._solve_batch(batch, names)}

    def trials(self, signatures: Any) -> Iterator[tuple[dict[str, Any], Any, Solution]]:
        circuits = [  # Under names that cannot be one of the task's operator words.
            replace(circuit, names=tuple(f"_{name}" for name in circuit.names))
            for size in sorted({min(size, self._limits.max_nodes) for size in _SAMPLE_SIZES})
            for circuit in self.model.task.generate(size, 2)
        ]
        replies = (
            signatures["serving_default"](**stack(circuits)),
            signatures["solve_text"](circuit=tf.constant([to_text(c) for c in circuits])),
        )
        for row, circuit in enumerate(circuits):
            cap = min(default_cap(len(circuit)), self._limits.max_iterations)
            solution = self.model.solve(circuit, cap)
            values = [ABSENT if value is None else value for value in solution.values.values()]
            for reply in replies:
                found = {key: tensor[row].numpy() for key, tensor in reply.items()}
                yield found | {"values": found["values"][: len(circuit)]}, values, solution

    def _check_and_solve(self, batch: dict[str, Tensor], labels: Tensor) -> dict[str, Tensor]:
        count = tf.shape(labels)[0]

        def check(number: Tensor) -> Tensor:
            circuit = {field: array[number] for field, array in batch.items()}
            return check_circuit(circuit, labels[number], number, self.model.spec)

        def solve(number: Tensor) -> dict[str, Tensor]:
            return self._solve(
                {f: array[number, : sizes[number]][None] for f, array in batch.items()}
            )

        sizes = tf.map_fn(check, tf.range(count), parallel_iterations=1)
        ragged = tf.RaggedTensorSpec([None], tf.int32, 0)
        types = {"values": ragged, "iterations": tf.int32, "converged": tf.bool}
        solutions = tf.map_fn(
            solve, tf.range(count), fn_output_signature=types, parallel_iterations=2
        )
        return solutions | {"values": solutions["values"].to_tensor(ABSENT, shape=tf.shape(labels))}

    def _solve(self, circuit: dict[str, Tensor]) -> dict[str, Tensor]:
        inputs = model_inputs(circuit, ops)
        nodes = tf.math.count_nonzero(inputs["names"] != ABSENT, dtype=tf.int32)
        reply = self.answer(inputs, tf.minimum(default_cap(nodes), self._limits.max_iterations))
        return {key: tensor[0] for key, tensor in reply.items()}
