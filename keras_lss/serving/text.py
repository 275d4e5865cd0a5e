"""The authors' form, parsed by TensorFlow ops, so that a server needs no Python.

It takes what the authors' generator writes: an integer, or one to three names, then `= name`.
"""

import tensorflow as tf

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT, MAX_OPERANDS, OPERATORS
from keras_lss.circuits.parser import COMMENT, LINE_END, SEPARATOR, max_characters
from keras_lss.serving.checks import require, require_each

_SPACE = r"[\p{Z}\t\v\f\x{feff}\x{200b}]+"
_NAME = r"[\p{L}\p{Nl}_][\p{L}\p{Nl}\p{Mn}\p{Mc}\p{Nd}\p{Pc}]*"
_WORD = f"(?i:{'|'.join(OPERATORS)})"
_INTEGER = "[-+]?[0-9]{1,18}"
_EQUATION = f"({_INTEGER}|{_NAME}( {_WORD} {_NAME}){{0,2}}) = {_NAME}"
_GRAMMAR = (
    "expected an integer of at most 18 digits, "
    "or one to three names joined by ADD, SUB or MUL, then = and a name"
)
_CLEAN_UP = (
    (LINE_END, "\n"),
    (COMMENT, ""),
    (SEPARATOR, "\n"),
    ("−", "-"),
    ("=", " = "),
    (_SPACE, " "),
)


def parse_text(text: Tensor, number: Tensor, modulus: int, max_nodes: int) -> dict[str, Tensor]:
    """One circuit's `names` and arrays. `number` is its place in the request, for messages."""
    equations = _equations(text, number, max_nodes)
    well_formed = tf.strings.regex_full_match(equations, _EQUATION)
    with tf.control_dependencies([require_each({_GRAMMAR: well_formed}, equations, number)]):
        names = tf.strings.regex_replace(equations, ".* = ", "")
        left = tf.strings.regex_replace(equations, " = .*", "")
    words = tf.strings.split(left, " ").to_tensor("", shape=[None, 2 * MAX_OPERANDS - 1])

    leaf = tf.strings.regex_full_match(left, _INTEGER)
    integers = tf.strings.to_number(tf.where(leaf, left, "0"), tf.int64)
    operator_matches = tf.strings.upper(words[:, 1::2])[..., None] == list(OPERATORS)
    operators = tf.argmax(tf.cast(operator_matches, tf.int32), axis=2, output_type=tf.int32)

    # `unique` numbers strings as they first appear, so a defined name gets its equation's index.
    nodes = tf.size(names)
    operand_names = tf.where(leaf[:, None], "", words[:, ::2])
    _, indices = tf.unique(tf.concat([names, tf.reshape(operand_names, [-1])], 0))
    operands = tf.where(
        operand_names == "", ABSENT, tf.reshape(indices[nodes:], [-1, MAX_OPERANDS])
    )

    rules = {
        "an operator word cannot be a name": ~tf.strings.regex_full_match(names, _WORD),
        "the name is defined twice": indices[:nodes] == tf.range(nodes),
        "an operand is not defined": tf.reduce_all(operands < nodes, axis=1),
    }
    with tf.control_dependencies([require_each(rules, equations, number)]):
        return {
            "names": tf.identity(names),
            "literals": tf.where(leaf, tf.cast(integers % modulus, tf.int32), ABSENT),
            "operands": tf.identity(operands),
            "operators": tf.where(words[:, 1::2] == "", ABSENT, operators),
        }


def _equations(text: Tensor, number: Tensor, max_nodes: int) -> Tensor:
    short = tf.strings.length(text) <= max_characters(max_nodes)
    too_long = f" is over the limit of {max_characters(max_nodes)} bytes"
    with tf.control_dependencies([require(short, "circuit ", number, too_long)]):
        for pattern, replacement in _CLEAN_UP:
            text = tf.strings.regex_replace(text, pattern, replacement)
    lines = tf.strings.strip(tf.strings.split(text, "\n"))
    equations = tf.boolean_mask(lines, lines != "")
    nodes = tf.size(equations)
    too_many = f" nodes are over the limit of {max_nodes}"
    with tf.control_dependencies(
        [require(nodes <= max_nodes, "circuit ", number, ": ", nodes, too_many)]
    ):
        return tf.identity(equations)
