import json
import re
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import AUTHORS, authors_circuits

from keras_lss import LatentSolver, RunError
from keras_lss.circuits import generate, parse, stack, to_text
from keras_lss.serving import endpoints
from keras_lss.serving.export import export

TENSORFLOW_ALONE = """
import json, sys
sys.modules.update(keras_lss=None, keras=None, jax=None)  # Importing these now fails.
import tensorflow as tf
texts = [json.loads(line)["circuit"] for line in open(sys.argv[2])]
reply = tf.saved_model.load(sys.argv[1]).signatures["solve_text"](circuit=tf.constant(texts))
print(json.dumps({k: v.numpy().tolist() for k, v in reply.items()}, default=bytes.decode))
"""


@pytest.fixture(scope="module")
def saved(exported):
    return tf.saved_model.load(str(exported))


def solve_text(saved, *texts):
    reply = saved.signatures["solve_text"](circuit=tf.constant(texts, tf.string))
    return {name: tensor.numpy().tolist() for name, tensor in reply.items()}


def test_tensorflow_alone_loads_it_and_agrees_with_solve(exported, shipped):
    command = [sys.executable, "-c", TENSORFLOW_ALONE, exported, AUTHORS]
    reply = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    for row, solution in enumerate(shipped.solve_many(e["circuit"] for e in authors_circuits())):
        spare = 256 - len(solution.values)
        assert reply["names"][row] == [*solution.values, *[""] * spare]
        assert reply["values"][row] == [*solution.values.values(), *[-1] * spare]
        assert (reply["iterations"][row], reply["converged"][row]) == (solution.iterations, True)


def test_text_is_read_as_solve_reads_it(saved):
    reply = solve_text(saved, "\ufeffα mul b=c # no; 1 = z\r\n\r\n30\xa0=\tα,-1 = b;", "7 = x")
    assert reply["names"] == [[b"c", "α".encode(), b"b"], [b"x", b"", b""]]
    assert reply["values"] == [[16, 7, 22], [7, -1, -1]]


def test_an_empty_batch_gets_an_empty_reply(saved):
    assert solve_text(saved) == {"names": [], "values": [], "iterations": [], "converged": []}


def test_the_iteration_limit_gives_an_unconverged_answer(saved):
    reply = solve_text(saved, to_text(next(generate(60, shape="chain"))))
    assert (reply["iterations"], reply["converged"], reply["values"][0][-1]) == ([40], [False], -1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "circuit 1 is empty"),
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
        solve_text(saved, "1 = fine", text)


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
    assert saved.signatures["serving_default"](**batch)["values"].numpy().tolist() == [[2, 4, -1]]
    batch[field][0][index] = value
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        saved.signatures["serving_default"](**batch)


def test_bad_shapes_fail_with_a_message(saved):
    circuit = parse("a = 2")
    for batch, cause in (
        (stack([circuit], 301), "over the limit of 300"),
        (stack([circuit]) | {"literals": np.ones((1, 2), np.int32)}, "differ in shape"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            saved.signatures["serving_default"](**batch)


@pytest.fixture
def add_only():
    keras.utils.set_random_seed(0)
    return LatentSolver(modulus=5, operators=["ADD"], state="continuous", hidden_dim=8, num_mlps=1)


def test_an_export_keeps_its_models_limits(add_only, tmp_path):
    export(add_only, tmp_path / "out", 16, 4)
    with pytest.raises(tf.errors.InvalidArgumentError, match="operators ADD only"):
        solve_text(tf.saved_model.load(str(tmp_path / "out")), "1 = a; a MUL a = b")


def test_an_export_that_disagrees_with_solve_leaves_nothing(add_only, tmp_path, monkeypatch):
    right = endpoints.model_inputs
    monkeypatch.setattr(
        endpoints, "model_inputs", lambda c, xp: right(c, xp) | {"literals": c["literals"] * 0}
    )
    with pytest.raises(RunError, match="disagree"):
        export(add_only, tmp_path / "out", 16, 4)
    assert not list(tmp_path.iterdir())


def test_the_token_layout_exports_and_stays_causal(tmp_path):
    keras.utils.set_random_seed(0)
    model = LatentSolver(layout="tokens", name_capacity=8, hidden_dim=8, num_layers=1)
    export(model, tmp_path / "out", 8, 2)
    with pytest.raises(tf.errors.InvalidArgumentError, match="b: an operand comes later"):
        solve_text(tf.saved_model.load(str(tmp_path / "out")), "a = b; 1 = a")
