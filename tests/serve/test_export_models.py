"""Other models than the default. An export is slow, so one model stands for several choices.

`export` itself compares both signatures with `solve`.
"""

from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import solver

import keras_lss
from keras_lss import RunError
from keras_lss.circuits import evaluate, generate, parse, stack
from keras_lss.export import CircuitEndpoint, check_circuit, export, parse_text
from keras_lss.spec import ModelSpec

TABLES = {"MAX": [[0, 1, 2], [1, 1, 2], [2, 2, 2]], "ODD_1": [[2, 0, 1], [1, 1, 0], [0, 2, 1]]}


@pytest.fixture(scope="module")
def custom():
    """The token layout on a table task, with a user's anchor and stopping rule."""
    keras.utils.set_random_seed(0)
    task = {"modulus": 3, "operators": list(TABLES), "tables": TABLES, "max_operands": 2}
    parts = {"anchor": "served_parts.LeastLikely", "stopping": "served_parts.AfterTheNodeCount"}
    sizes = {"name_capacity": 8, "hidden_dim": 8, "num_layers": 1, "mlp_dim": 8}
    return solver(block="tokens", **task, **parts, **sizes)


@pytest.fixture(scope="module")
def saved(custom, tmp_path_factory):
    export(custom, out := tmp_path_factory.mktemp("custom") / "export", 8, 6)
    return tf.saved_model.load(str(out))


def solve_text(saved, *texts):
    reply = saved.signatures["solve_text"](circuit=tf.constant(texts))
    return {name: tensor.numpy().tolist() for name, tensor in reply.items()}


def every_op(function):
    """Those inside its loops too."""
    graph = function.graph.as_graph_def()
    return [*graph.node, *(op for body in graph.library.function for op in body.node_def)]


def test_a_table_task_is_read_in_its_own_words_and_stops_by_the_users_rule(custom, saved):
    text = "2 = add; 01 = b; add odd_1 b = c; c MAX b = d"
    reply = solve_text(saved, text, "0 = a")
    values = [-1 if value is None else value for value in custom.solve(text).values.values()]
    assert (reply["values"][0], reply["iterations"]) == (values, [4, 1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("3 = a", "3 = a: not a symbol of this task, which has 0 to 2"),
        ("-1 = a", "not a symbol"),
        ("-0 = a", "not a symbol"),
        ("1 = a; a ADD a = b", "joined by MAX or ODD_1"),
        ("1 = a; a MAX a MAX a = b", "one or two names"),
        ("1 = max", "operator word"),
        ("a = b; 1 = a", "b: an operand comes later"),
    ],
)
def test_text_outside_the_models_task_is_refused(saved, text, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        solve_text(saved, text)


def test_one_string_is_a_batch_of_one_and_another_shape_is_refused(saved):
    solve = saved.signatures["solve_text"]
    assert solve(circuit=tf.constant("0 = a"))["names"].numpy().tolist() == [[b"a"]]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"circuit must have the shape \[any"):
        solve(circuit=tf.constant([["0 = a"]]))


def test_advice_names_only_the_operators_that_the_model_knows():
    with pytest.raises(tf.errors.InvalidArgumentError, match="joined by ADD, then"):
        parse_text(
            tf.constant("1 = a\na + a = b"), 0, ModelSpec.from_config({"operators": ["ADD"]})
        )


def test_the_tables_are_in_neither_the_graph_nor_the_variables(custom, saved):
    ops = [op for function in saved.signatures.values() for op in every_op(function)]
    constants = [tf.make_ndarray(op.attr["value"].tensor) for op in ops if op.op == "Const"]
    held = b"".join(c.astype(np.float64).tobytes() for c in constants if c.dtype.kind in "iuf")
    assert held
    for table in TABLES.values():
        assert np.float64(table).tobytes() not in held
    assert sum(v.shape.num_elements() for v in saved.variables) == custom.count_params()


def test_an_export_that_disagrees_with_solve_leaves_nothing(custom, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(keras.export, "ExportArchive", mock.Mock())
    monkeypatch.setattr(tf.saved_model, "load", lambda folder: saved)
    weights = custom.head.get_weights()
    custom.head.set_weights([-weight for weight in weights])  # `saved` has the earlier ones.
    try:
        with pytest.raises(RunError, match="disagree"):
            export(custom, tmp_path / "out", 8, 6)
    finally:
        custom.head.set_weights(weights)
    assert not list(tmp_path.iterdir())


def test_an_export_cannot_take_more_nodes_than_the_model_has_names(cli, tmp_path):
    refused = cli("export", "--out", tmp_path / "out", "--max-nodes", 65_537)
    assert (refused.status, "over the model's limit of 65,536" in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("task", "cause"),
    [({"operators": ["ADD"]}, "operators ADD only"), ({"max_operands": 2}, "at most 2 operands")],
)
def test_arrays_are_checked_against_the_models_task(task, cause):
    batch = stack([parse("1 = a; a MUL a ADD a = b")])
    circuit = {field: tf.constant(array[0]) for field, array in batch.items()}
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        check_circuit(circuit, tf.constant(["a", "b"]), 0, ModelSpec.from_config(task))


def test_the_provable_model_looks_names_up_once_outside_the_solving_loop():
    endpoint = CircuitEndpoint(keras_lss.load("provable"), 256, 264)
    solve = tf.function(*endpoint.signatures["serving_default"], autograph=False)
    circuit = next(generate(200))  # More than one chunk of queries.
    assert solve(*stack([circuit]).values())["values"].numpy().tolist() == [
        evaluate(circuit).tolist()
    ]

    products = [op.name for op in every_op(solve.get_concrete_function()) if "MatMul" in op.op]
    (head,) = [name for name in products if "value_head" in name]
    solving_loop = head.partition("value_head")[0]  # An op's name starts with its loops' names.
    lookups = [name for name in products if "lookup" in name and "lookup_block" not in name]
    assert solving_loop.endswith("while/")
    assert lookups
    assert not [name for name in lookups if name.startswith(solving_loop)]


def test_the_papers_model_solves_in_a_graph():
    endpoint = CircuitEndpoint(model := keras_lss.load("tokens/continuous"), 32, 40)
    solve = tf.function(*endpoint.signatures["serving_default"], autograph=False)
    circuit = next(model.task.generate(12))
    assert solve(*stack([circuit]).values())["values"].numpy().tolist() == [
        evaluate(circuit).tolist()
    ]
