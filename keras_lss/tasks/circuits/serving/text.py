"""The authors' form, parsed by TensorFlow ops, so that a server needs no Python.

It takes what the authors' generator writes: an integer, or one to three names, then `= name`.
"""

import tensorflow as tf

from keras_lss.runtime.backend import Tensor
from keras_lss.serving.endpoints import require_each
from keras_lss.tasks.circuits.circuit import ABSENT, MAX_OPERANDS, OPERATORS, Signature
from keras_lss.tasks.circuits.parser import COMMENT, LINE_END, SEPARATOR
from keras_lss.tasks.circuits.serving.checks import Limits, check_bytes, check_nodes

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


def one_equation_a_line(texts: Tensor, limits: Limits) -> Tensor:
    """A request's circuits, without comments or blank lines. Refuses a request over the limits."""
    with tf.control_dependencies([check_bytes(tf.strings.length(texts), limits)]):
        texts = tf.identity(texts)
    for pattern, replacement in _CLEAN_UP:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    texts = tf.strings.strip(texts)
    # Counted without splitting, which takes many times the memory of the text.
    joined = tf.strings.regex_replace(texts, "\n", "")
    nodes = tf.strings.length(texts) - tf.strings.length(joined) + 1
    with tf.control_dependencies([check_nodes(nodes, limits)]):
        return tf.identity(texts)


def parse_text(text: Tensor, number: Tensor, signature: Signature) -> dict[str, Tensor]:
    """The `names` and arrays of one of those circuits. `number` is its place, for messages."""
    text = tf.strings.regex_replace(tf.strings.regex_replace(text, "−", "-"), " ?= ?", " = ")
    lines = tf.strings.strip(tf.strings.split(text, "\n"))
    equations = tf.boolean_mask(lines, lines != "")
    operator_words = signature.words or OPERATORS
    any_word = f"(?i:{'|'.join(operator_words)})"
    expression = f"{_NAME}( {any_word} {_NAME}){{0,{signature.max_operands - 1}}}"
    well_formed = tf.strings.regex_full_match(equations, f"({_INTEGER}|{expression}) = {_NAME}")
    grammar = require_each({_grammar(signature): well_formed}, equations, number)
    with tf.control_dependencies([grammar]):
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
    with tf.control_dependencies([require_each(rules, equations, number)]):
        return {
            "names": tf.identity(names),
            "literals": tf.where(leaf, tf.cast(integers % signature.modulus, tf.int32), ABSENT),
            "operands": tf.identity(operands),
            "operators": tf.identity(operators),
        }


def _grammar(signature: Signature) -> str:
    *others, last = signature.words or OPERATORS
    words = f"{', '.join(others)} or {last}" if others else last
    count = "one to three" if signature.max_operands == MAX_OPERANDS else "one or two"
    return (
        "expected an integer of at most 18 digits, "
        f"or {count} names joined by {words}, then = and a name"
    )
