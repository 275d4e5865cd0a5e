"""The export of the default model, in a graph-mode session."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from graph_mode import GraphMode
from helpers import authors_circuits

from keras_lss.circuits import generate, parse, stack, to_text
from keras_lss.export import CircuitEndpoint
from keras_lss.tasks.circuits.circuit import blank_batch


@pytest.fixture(scope="module")
def saved(exported):
    return GraphMode(exported)


def test_it_solves_the_authors_circuits(saved):
    entries = authors_circuits()
    reply = saved.solve_text(*(entry["circuit"] for entry in entries))
    for entry, names, values in zip(entries, reply["names"], reply["values"], strict=True):
        found = dict(zip(map(bytes.decode, names), values, strict=True))
        assert found.pop("", -1) == -1
        assert found == entry["values"]
    assert all(reply["converged"])


def test_the_graph_needs_neither_python_nor_xla(saved):
    """TensorFlow Serving has no Python, and by default switches XLA off."""
    ops = [op for body in saved.functions() for op in body]
    assert any("MatMul" in op.op for op in ops)
    assert not [op.op for op in ops if "PyFunc" in op.op or "Xla" in op.op]
    assert not [
        op.name for op in ops if "_XlaMustCompile" in op.attr and op.attr["_XlaMustCompile"].b
    ]


def test_the_limits_are_stated_beside_the_graph(exported):
    about = json.loads((exported / "assets.extra" / "keras_lss.json").read_text())
    assert about.pop("model")["task"]["modulus"] == 23
    assert about == {
        "format": 1,
        "max_nodes": 300,
        "max_iterations": 40,
        "max_circuit_bytes": 4_000_000,
        "max_request_nodes": 262_144,
        "max_request_bytes": 16_777_216,
    }


def test_text_is_read_as_solve_reads_it(saved):
    reply = saved.solve_text("\ufeffα mul b=c # no; 1 = z\r\n\r\n30\xa0=\tα,-1 = b;", "7 = x")
    assert reply["names"] == [[b"c", "α".encode(), b"b"], [b"x", b"", b""]]
    assert reply["values"] == [[16, 7, 22], [7, -1, -1]]


def test_an_empty_batch_gets_an_empty_reply(saved):
    assert saved.solve_text() == {"names": [], "values": [], "iterations": [], "converged": []}


def test_the_iteration_limit_gives_an_unconverged_answer(saved):
    reply = saved.solve_text(to_text(next(generate(60, shape="chain"))))
    assert (reply["iterations"], reply["converged"], reply["values"][0][-1]) == ([40], [False], -1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "circuit 1 is empty"),
        (" ; # nothing", "circuit 1 is empty"),
        ("1 = a; a ADD z = b", "circuit 1: a ADD z = b: an operand is not defined"),
        ("1 = a; 2 = a", "defined twice"),
        ("1 = a; a ADD c = b; b = c", "b: depends on a cycle"),
        ("a = 1", "then = and a name"),
        ("1.5 = a", "then = and a name"),
        ("1 = a; a + a = b", "then = and a name"),
        ("1 = a; a ADD a ADD a ADD a = b", "one to three names"),
        ("9" * 19 + " = a", "18 digits"),
        ("1 = sub", "operator word"),
        (b"1 = \xff", "then = and a name"),
        (";".join(f"1 = x{i}" for i in range(301)), "301 nodes are over the limit of 300"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_text_fails_with_a_message(saved, text, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(cause)):
        saved.solve_text("1 = fine", text)


@pytest.mark.parametrize(
    ("field", "index", "value", "cause"),
    [
        ("literals", 0, 23, "node 0: a literal must be"),
        ("literals", 1, 3, "a leaf can have no operand"),
        ("operands", (1, 0), 99, "not the index of a node"),
        ("operands", (1, 0), -2, "not the index of a node"),
        ("operands", (1, 0), 2, "not the index of a node"),
        ("operands", (1, 0), 1, "cycle"),
        ("operands", (1, 0), -1, "first slots"),
        ("operators", (1, 0), -1, "one operator between"),
        ("operators", (1, 0), 3, "knows the operators"),
    ],
)
def test_bad_tensors_fail_with_a_message(saved, field, index, value, cause):
    batch = stack([parse("a = 2; b = a * a")], 3)
    assert saved.solve_arrays(batch)["values"] == [[2, 4, -1]]
    batch[field][0][index] = value
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        saved.solve_arrays(batch)


def test_bad_shapes_fail_with_a_message(saved):
    circuit = parse("a = 2")
    for batch, cause in (
        (stack([circuit], 301), "over the limit of 300"),
        (stack([circuit]) | {"literals": np.ones((1, 2), np.int32)}, "differ in shape"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            saved.solve_arrays(batch)


def test_a_request_over_the_limits_is_refused_before_its_circuits_are_read(saved):
    """The first circuit of each is bad too, and would be named if it were read."""
    large = ";".join(f"1 = x{i}" for i in range(300))
    for texts, cause in (
        (
            ["bad", large, *["3=a"] * 10_000],
            "10002 circuits x 300 nodes are over the limit of 262144",
        ),
        ([""] * 262_145, "262145 circuits x 1 nodes are over"),
        (["bad", "#" * 4_000_001], "circuit 1: 4000001 bytes are over the limit of 4000000"),
        (["bad", *["#" * 2**21] * 8], "16777219 bytes are over the limit of 16777216"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            saved.solve_text(*texts)
    for count, nodes, cause in (
        (1_025, 256, "1025 circuits x 256 nodes are over the limit of 262144"),
        (1_024, 256, "circuit 0 is empty"),
        (2**31, 0, "over the limit of 262144"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            saved.solve_arrays(blank_batch(count, nodes))


def test_a_request_has_room_for_64_circuits_of_4096_nodes_and_for_one_of_any_size(shipped):
    endpoint = CircuitEndpoint(shipped, 4_096, 1)
    assert 64 * len(to_text(next(generate(4_096)))) <= endpoint.limits["max_request_bytes"]
    text = "1=a;" * 4_096 + " <EQ_SEP> \n\n# Blank lines; and comments, are no nodes."
    texts = endpoint.one_equation_a_line(tf.constant([text] * 64))
    assert [text.count(b"\n") + 1 for text in texts.numpy()] == [4_096] * 64
    limits = CircuitEndpoint(shipped, 2**22, 1).limits
    assert limits["max_request_nodes"] == 2**22
    assert limits["max_request_bytes"] == limits["max_circuit_bytes"]
