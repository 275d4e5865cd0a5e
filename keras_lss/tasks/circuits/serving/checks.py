"""Refuse bad requests inside the graph. The checks pass nothing they learn to the network."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import tensorflow as tf

from keras_lss.runtime.backend import Tensor
from keras_lss.serving.endpoints import REQUEST_POSITIONS, require, require_each
from keras_lss.spec import ModelSpec
from keras_lss.tasks.circuits.circuit import ABSENT, MAX_OPERANDS, OPERATORS
from keras_lss.tasks.circuits.parser import max_characters

_REQUEST_BYTES = 64 * REQUEST_POSITIONS  # A generated equation takes under 50 bytes.


@dataclass(frozen=True)
class Limits:
    """What the export of a circuit model refuses."""

    max_nodes: int
    max_iterations: int
    max_circuit_bytes: int
    max_request_nodes: int  # Circuits × the nodes of the largest, to which a reply is padded.
    max_request_bytes: int

    @classmethod
    def of(cls, max_nodes: int, max_iterations: int) -> Self:
        """A request always has room for one circuit of `max_nodes`."""
        circuit_bytes = max_characters(max_nodes)
        return cls(
            max_nodes,
            max_iterations,
            max_circuit_bytes=circuit_bytes,
            max_request_nodes=max(REQUEST_POSITIONS, max_nodes),
            max_request_bytes=max(_REQUEST_BYTES, circuit_bytes),
        )


def check_bytes(lengths: Tensor, limits: Limits) -> Tensor:
    """`lengths` are those of a request's texts."""
    total, most = tf.reduce_sum(tf.cast(lengths, tf.int64)), limits.max_request_bytes
    over = f" bytes are over the limit of {most} in one request; send fewer circuits at a time"
    with tf.control_dependencies([_check_each(lengths, limits.max_circuit_bytes, "bytes")]):
        whole = require(total <= most, total, over)
    with tf.control_dependencies([whole]):  # Too many texts, however short.
        return _check_padded_size(tf.size(lengths, tf.int64), 1, limits)


def check_nodes(nodes: Tensor, limits: Limits) -> Tensor:
    """`nodes` counts the equations of each text."""
    with tf.control_dependencies([_check_each(nodes, limits.max_nodes, "nodes")]):
        return _check_padded_size(tf.size(nodes), tf.reduce_max(nodes), limits)


def check_shapes(batch: dict[str, Tensor], limits: Limits) -> Tensor:
    shape = tf.shape(batch["literals"], tf.int64)
    agree = [tf.shape(batch[field], tf.int64)[:2] == shape for field in ("operands", "operators")]
    count, nodes, most = shape[0], shape[1], limits.max_nodes
    first = [
        require(tf.reduce_all(agree), "literals, operands and operators differ in shape"),
        require(nodes <= most, nodes, f" nodes are over the limit of {most}"),
    ]
    with tf.control_dependencies(first):
        return _check_padded_size(count, nodes, limits)


def _check_each(amounts: Tensor, most: int, unit: str) -> Tensor:
    amounts = tf.pad(amounts, [[0, 1]])  # An empty request has a largest too.
    number = tf.argmax(amounts)
    largest, over = tf.gather(amounts, number), f" {unit} are over the limit of {most}"
    return require(largest <= most, "circuit ", number, ": ", largest, over)


def _check_padded_size(count: Tensor, nodes: Tensor, limits: Limits) -> Tensor:
    count, nodes = tf.cast(count, tf.int64), tf.maximum(tf.cast(nodes, tf.int64), 1)
    most = limits.max_request_nodes
    over = f" nodes are over the limit of {most} in one request; send fewer circuits at a time"
    return require(count <= most // nodes, count, " circuits x ", nodes, over)


def check_circuit(
    circuit: dict[str, Tensor], labels: Tensor, number: Tensor, spec: ModelSpec
) -> Tensor:
    """Check one circuit's arrays. Returns its size, less the padding at its end."""
    literals, operands, operators = (circuit[f] for f in ("literals", "operands", "operators"))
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
    with tf.control_dependencies([not_empty, require_each(rules, labels, number)]):
        return tf.reduce_max(tf.where(present, tf.range(nodes) + 1, 0))
