import pickle
import re

import numpy as np
import pytest

from keras_lss import InputError
from keras_lss.circuits import Circuit, parse, stack, to_text
from keras_lss.tasks.circuits.circuit import topological_order

NONE = [-1, -1, -1]
GOOD = {
    "names": ["a", "b"],
    "literals": [3, -1],
    "operands": [NONE, [0, 0, -1]],
    "operators": [[-1, -1], [0, -1]],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"literals": [25, -1]}, "node 'a': the literal 25 is outside 0 to 22"),
        ({"literals": [2**32 + 3, -1]}, "the literal 4294967299"),
        ({"literals": [3, 3]}, "node 'b' has both"),
        ({"literals": [-1, -1]}, "node 'a' has neither"),
        ({"literals": [3.0, -1.0]}, "must hold integers"),
        ({"literals": []}, "empty"),
        ({"operands": [NONE, [0, -2, -1]]}, "node 'b': the operand -2"),
        ({"operands": [NONE, [0, 2, -1]]}, "node 'b': the operand 2"),
        ({"operands": [NONE, [0, -1, 0]]}, "node 'b' has a gap"),
        ({"operands": [NONE, [0, -1, -1]]}, "node 'b' has an operator with no operand"),
        ({"operands": [NONE, [0, 1, -1]]}, "a cycle: b -> b"),
        ({"operands": [NONE, [0, 0]]}, "ragged"),
        ({"operands": [NONE]}, "shape [2, 3]"),
        ({"operators": [[-1, -1], [-1, -1]]}, "node 'b' lacks the operator"),
        ({"operators": [[-1, -1], [1, -1]], "words": ["MAX"]}, "node 'b': the operator 1"),
        ({"names": ["a", "a"]}, "'a' twice"),
        ({"names": ["a", ""]}, "empty string"),
        ({"names": ["a", 2]}, "must be strings"),
        ({"names": ["a", "b", "c"]}, "3 names for 2 nodes"),
        ({"modulus": 7.5}, "modulus must be an integer"),
        ({"words": ["max", "MAX"]}, "differ in more than case"),
    ],
)
def test_an_invalid_circuit_cannot_be_made(change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Circuit(**GOOD | change)


def test_a_circuit_keeps_read_only_copies():
    literals = np.array([3, -1], np.int8)
    circuit = Circuit(**GOOD | {"literals": literals})
    literals[0] = 25
    for kept in (circuit, pickle.loads(pickle.dumps(circuit))):
        assert kept == parse("a = 3; b = a + a")
        assert (kept.literals.dtype, kept.literals.flags.writeable) == (np.int32, False)


def test_operands_come_first_in_topological_order():
    assert list(topological_order(parse("a = 1; b = 2; c = a + b"))) == [0, 1, 2]
    assert topological_order(parse("c = b * a; b = a + a; a = 1")) == [2, 1, 0]


def test_a_name_that_text_cannot_hold_is_not_printed():
    with pytest.raises(InputError, match="'7' is not an identifier"):
        to_text(Circuit(**GOOD | {"names": ["7", "b"]}))


@pytest.mark.parametrize(
    ("circuits", "nodes", "message"),
    [
        ([], None, "no circuit"),
        ([Circuit(**GOOD)], 1, "cannot be padded to 1"),
        ([Circuit(**GOOD), Circuit(**GOOD, modulus=7)], None, "circuit 2 is for arithmetic mod 7"),
        ([Circuit(**GOOD), Circuit(**GOOD, words=("MAX",))], None, "the operators MAX"),
    ],
)
def test_stack_refuses_what_makes_no_batch(circuits, nodes, message):
    with pytest.raises(InputError, match=message):
        stack(circuits, nodes)
