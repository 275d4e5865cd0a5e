"""The endpoint of a model of circuits: one signature takes arrays, and one takes text.

The request's size is checked first, and then every circuit. Each runs alone, without its padding,
so memory does not grow with the batch and no circuit waits for a deeper one.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_lss.export.endpoint import (
    REQUEST_POSITIONS,
    Endpoint,
    Tensors,
    Trial,
    after,
    numbered,
    require,
    require_each,
)
from keras_lss.layers.basics import QUERY_CHUNK
from keras_lss.runtime.backend import Tensor
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import ABSENT, padded
from keras_lss.tasks.circuits.circuit import MAX_OPERANDS, OPERATORS, stack, to_text
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.tasks.circuits.parser import COMMENT, LINE_END, SEPARATOR, max_characters
from keras_lss.tasks.circuits.task import default_cap

# The shape of each array, for one circuit.
_FIELDS: dict[str, list[int | None]] = {
    "literals": [None],
    "operands": [None, MAX_OPERANDS],
    "operators": [None, MAX_OPERANDS - 1],
}
_REQUEST_BYTES = 64 * REQUEST_POSITIONS  # A generated equation takes under 50 bytes.
_SAMPLE_SIZES = (1, 12, 32, QUERY_CHUNK + 8)
_FEWER = "in one request; send fewer circuits at a time"

_SPACE = r"[\p{Z}\t\v\f\x{feff}\x{200b}]+"
_NAME = r"[\p{L}\p{Nl}_][\p{L}\p{Nl}\p{Mn}\p{Mc}\p{Nd}\p{Pc}]*"
_INTEGER = "[-+]?[0-9]{1,18}"
_CLEAN_UP = (
    (LINE_END, "\n"),
    (COMMENT, ""),
    (SEPARATOR, "\n"),
    (_SPACE, " "),
    (" ?\n[ \n]*", "\n"),
)


class CircuitEndpoint(Endpoint):
    usual_size = 4_096

    def __init__(self, model: keras.Model, max_size: int, max_iterations: int | None) -> None:
        super().__init__(model, max_size, max_iterations or default_cap(max_size))
        self.limits = {  # A request always has room for one circuit of the largest size.
            "max_nodes": max_size,
            "max_circuit_bytes": max_characters(max_size),
            "max_request_nodes": max(REQUEST_POSITIONS, max_size),
            "max_request_bytes": max(_REQUEST_BYTES, max_characters(max_size)),
        }
        arrays = {f: tf.TensorSpec([None, *shape], tf.int32, f) for f, shape in _FIELDS.items()}
        self.add("serving_default", self.solve_arrays, *arrays.values())
        self.add("solve_text", self.solve_text, tf.TensorSpec([None], tf.string, "circuit"))
        # One trace serves both signatures, so the graph holds the network once.
        labels = tf.TensorSpec([None, None], tf.string)
        self._solve_batch = tf.function(self._check_and_solve, [arrays, labels], autograph=False)

    def solve_arrays(self, literals: Tensor, operands: Tensor, operators: Tensor) -> Tensors:
        shape, most = tf.shape(literals, tf.int64), self.max_size
        agree = [tf.shape(array, tf.int64)[:2] == shape for array in (operands, operators)]
        checks = [
            require(agree, "literals, operands and operators differ in shape"),
            require(shape[1] <= most, shape[1], f" nodes are over the limit of {most}"),
        ]
        count, nodes = self._within_a_request(*after(checks, tf.unstack(shape)))
        labels = tf.tile(numbered("node", nodes)[None], [count, 1])
        batch = {"literals": literals, "operands": operands, "operators": operators}
        return self._solve_batch(batch, labels)

    def solve_text(self, circuit: Tensor) -> Tensors:
        texts = self.one_equation_a_line(circuit)

        def parse(number: Tensor) -> Tensors:
            return parse_text(texts[number], number, self.model.spec)

        ragged = {name: tf.RaggedTensorSpec(shape, tf.int32, 0) for name, shape in _FIELDS.items()}
        ragged["names"] = tf.RaggedTensorSpec([None], tf.string, 0)
        parsed = tf.map_fn(parse, tf.range(tf.size(texts)), fn_output_signature=ragged)
        names = parsed.pop("names").to_tensor("")
        batch = {field: array.to_tensor(ABSENT) for field, array in parsed.items()}
        return {"names": names, **self._solve_batch(batch, names)}

    def one_equation_a_line(self, texts: Tensor) -> Tensor:
        """The circuits without comments or blank lines. It refuses a request over the limits."""
        lengths, most = tf.strings.length(texts), self.limits["max_request_bytes"]
        longest = _largest(lengths, self.limits["max_circuit_bytes"], "bytes")
        total = after([longest], tf.reduce_sum(tf.cast(lengths, tf.int64)))
        whole = require(total <= most, total, f" bytes are over the limit of {most} {_FEWER}")
        texts = after(self._within_a_request(after([whole], tf.size(texts)), 1), texts)
        for pattern, replacement in _CLEAN_UP:
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        texts = tf.strings.strip(texts)
        # Counted without splitting, which takes many times the memory of the text.
        joined = tf.strings.regex_replace(texts, "\n", "")
        nodes = tf.strings.length(texts) - tf.strings.length(joined) + 1
        largest = _largest(nodes, self.max_size, "nodes")
        return after(self._within_a_request(tf.size(texts), largest), texts)

    def _within_a_request(self, count: Tensor, nodes: Tensor) -> list[Tensor]:
        """Both numbers, once it is known that a reply of that shape is not too large."""
        shape, most = (
            [tf.cast(n, tf.int64) for n in (count, nodes)],
            self.limits["max_request_nodes"],
        )
        count, nodes = shape[0], tf.maximum(shape[1], 1)
        over = f" nodes are over the limit of {most} {_FEWER}"
        return after([require(count <= most // nodes, count, " circuits x ", nodes, over)], shape)

    def _check_and_solve(self, batch: Tensors, labels: Tensor) -> Tensors:
        def check(number: Tensor) -> Tensor:
            circuit = {field: array[number] for field, array in batch.items()}
            return check_circuit(circuit, labels[number], number, self.model.spec)

        def solve(number: Tensor) -> Tensors:
            circuit = {
                field: array[number, : sizes[number]][None] for field, array in batch.items()
            }
            inputs = model_inputs(circuit, ops)
            nodes = tf.math.count_nonzero(inputs["names"] != ABSENT, dtype=tf.int32)
            return {key: rows[0] for key, rows in self.answer(inputs, default_cap(nodes)).items()}

        numbers = tf.range(tf.shape(labels)[0])
        sizes = tf.map_fn(check, numbers, parallel_iterations=1)
        ragged = tf.RaggedTensorSpec([None], tf.int32, 0)
        types = {"values": ragged, "iterations": tf.int32, "converged": tf.bool}
        reply = tf.map_fn(solve, numbers, fn_output_signature=types, parallel_iterations=2)
        return reply | {"values": reply["values"].to_tensor(ABSENT, shape=tf.shape(labels))}

    def trials(self) -> Iterator[Trial]:
        circuits = [  # Under names that cannot be one of the task's operator words.
            replace(circuit, names=tuple(f"_{name}" for name in circuit.names))
            for size in sorted({min(size, self.max_size) for size in _SAMPLE_SIZES})
            for circuit in self.task.generate(size, 2)
        ]
        found = [self.model.solve(c, int(self.capped(default_cap(len(c))))) for c in circuits]
        values = [[ABSENT if v is None else v for v in s.values.values()] for s in found]
        answers, texts = {"values": padded([*map(np.array, values)])}, [*map(to_text, circuits)]
        yield Trial("serving_default", stack(circuits), found, answers)
        yield Trial("solve_text", {"circuit": np.array(texts, object)}, found, answers)


def _largest(amounts: Tensor, most: int, unit: str) -> Tensor:
    """The largest of an amount for each circuit, which must be at most `most`."""
    amounts = tf.pad(amounts, [[0, 1]])  # An empty request has a largest too.
    number, largest = tf.argmax(amounts), tf.reduce_max(amounts)
    over = f" {unit} are over the limit of {most}"
    return after([require(largest <= most, "circuit ", number, ": ", largest, over)], largest)


def parse_text(text: Tensor, number: Tensor, spec: ModelSpec) -> Tensors:
    """The `names` and arrays of a circuit in the authors' form, with an equation on each line.

    TensorFlow's own ops parse it, so that a server needs no Python.
    """
    signature, place = spec.task_table.signature, ("circuit ", number, ": ")
    text = tf.strings.regex_replace(tf.strings.regex_replace(text, "−", "-"), " ?= ?", " = ")
    lines = tf.strings.strip(tf.strings.split(text, "\n"))
    equations = tf.boolean_mask(lines, lines != "")
    operator_words = signature.words or OPERATORS
    any_word = f"(?i:{'|'.join(operator_words)})"
    expression = f"{_NAME}( {any_word} {_NAME}){{0,{signature.max_operands - 1}}}"
    well_formed = tf.strings.regex_full_match(equations, f"({_INTEGER}|{expression}) = {_NAME}")
    count = "one to three" if signature.max_operands == MAX_OPERANDS else "one or two"
    grammar = (
        f"expected an integer of at most 18 digits, or {count} names joined by "
        f"{' or '.join(spec.task_table.operators)}, then = and a name"
    )
    equations = after([require_each({grammar: well_formed}, equations, *place)], equations)
    names = tf.strings.regex_replace(equations, ".* = ", "")
    left = tf.strings.regex_replace(equations, " = .*", "")
    words = tf.strings.split(left, " ").to_tensor("", shape=[None, 2 * MAX_OPERANDS - 1])

    leaf = tf.strings.regex_full_match(left, _INTEGER)
    digits = tf.where(leaf, left, "0")
    integers = tf.strings.to_number(digits, tf.int64)
    between = words[:, 1::2]
    operators = tf.fill(tf.shape(between), ABSENT)
    for code, word in enumerate(operator_words):
        operators = tf.where(tf.strings.regex_full_match(between, f"(?i:{word})"), code, operators)

    # `unique` numbers strings as they first appear, so a defined name gets its equation's index.
    nodes = tf.size(names)
    operand_names = tf.where(leaf[:, None], "", words[:, ::2])
    _, indices = tf.unique(tf.concat([names, tf.reshape(operand_names, [-1])], 0))
    operands = tf.where(
        operand_names == "", ABSENT, tf.reshape(indices[nodes:], [-1, MAX_OPERANDS])
    )

    rules = {
        "an operator word cannot be a name": ~tf.strings.regex_full_match(names, any_word),
        "the name is defined twice": indices[:nodes] == tf.range(nodes),
        "an operand is not defined": tf.reduce_all(operands < nodes, axis=1),
    }
    if signature.words:  # A table's symbols are no residues, so nothing reduces to one.
        cause = f"not a symbol of this task, which has 0 to {signature.modulus - 1}"
        unsigned = tf.strings.regex_full_match(digits, "[0-9]+")
        rules[cause] = unsigned & (integers < signature.modulus)
    literals = tf.where(leaf, tf.cast(integers % signature.modulus, tf.int32), ABSENT)
    parsed = {"names": names, "literals": literals, "operands": operands, "operators": operators}
    return after([require_each(rules, equations, *place)], parsed)


def check_circuit(circuit: Tensors, labels: Tensor, number: Tensor, spec: ModelSpec) -> Tensor:
    """Check one circuit's arrays. Returns its size, less the padding at its end."""
    literals, operands, operators = (circuit[f] for f in _FIELDS)
    nodes = tf.size(literals)
    leaf, used = literals != ABSENT, operands != ABSENT
    present = leaf | used[:, 0]
    safe_operands = tf.clip_by_value(operands, 0, nodes)  # Row `nodes` is an extra False.

    def every_operand(flags: Tensor) -> Tensor:
        return tf.reduce_all(~used | tf.gather(tf.pad(flags, [[0, 1]]), safe_operands), axis=1)

    # Peel off the nodes whose operands are known; what is left lies on or after a cycle.
    _, grounded = tf.while_loop(
        lambda old, new: tf.reduce_any(old != new),
        lambda _, new: (new, tf.reshape(every_operand(new), tf.shape(new))),
        (tf.zeros_like(leaf), leaf),
    )
    table = spec.task_table
    allowed = [ABSENT, *map((table.signature.words or OPERATORS).index, table.operators)]
    in_range = (literals >= ABSENT) & (literals < table.modulus)
    packed = (used[:, :-1] | ~used[:, 1:]) & (used[:, 1:] == (operators != ABSENT))
    known = tf.reduce_any(operators[..., None] == allowed, axis=2)
    each = partial(tf.reduce_all, axis=1)
    rules = {
        f"a literal must be -1 or 0 to {table.modulus - 1}": in_range,
        "a leaf can have no operand": ~(leaf & used[:, 0]),
        "operands must fill the first slots, with one operator between each two": each(packed),
        "an operand is not the index of a node": each(operands >= ABSENT) & every_operand(present),
        f"the model knows the operators {', '.join(table.operators)} only": each(known),
        "depends on a cycle": grounded | ~present,
    }
    if table.max_operands < MAX_OPERANDS:
        rules[f"the model takes at most {table.max_operands} operands"] = ~used[:, -1]
    if spec.architecture.causal_tokens:
        earlier = operands < tf.range(nodes)[:, None]
        rules["an operand comes later, and the model is causal"] = each(earlier)
    not_empty = require(tf.reduce_any(present), "circuit ", number, " is empty")
    checks = not_empty, require_each(rules, labels, "circuit ", number, ": ")
    return after(checks, tf.reduce_max(tf.where(present, tf.range(nodes) + 1, 0)))
