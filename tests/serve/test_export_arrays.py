"""Models of sequences and grids. `export` itself compares the signature with `solve`."""

import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from graph_mode import GraphMode
from helpers import solver

from keras_lss import RunError
from keras_lss.export import ArrayEndpoint, compare, export

SEQUENCES = {"kind": "arrays", "size": 6, "options": {"symbols": 2, "input_symbols": 3}}


def tiny(task):
    keras.utils.set_random_seed(0)
    return solver(task=task, hidden_dim=8, num_layers=1, mlp_dim=8)


def traced(endpoint):
    function, inputs = endpoint.signatures["serving_default"]
    return tf.function(function, inputs, autograph=False)


@pytest.fixture(scope="module")
def sequences():
    model = tiny(SEQUENCES)
    endpoint = ArrayEndpoint(model, 50, None)
    return model, endpoint, traced(endpoint)


def test_an_exported_model_takes_any_length_and_agrees_with_predict(cli, sequences, tmp_path):
    model, out = sequences[0], tmp_path / "export"
    model.save(tmp_path / "model.keras")
    result = cli("export", "--model", tmp_path / "model.keras", "--out", out, "--max-cells", 50)
    assert (result.status, "50 cells and 108 iterations" in result.err) == (0, True), result.err
    about = json.loads((out / "assets.extra" / "keras_lss.json").read_text())
    assert (about["max_cells"], about["shape"]) == (50, None)

    x = np.random.default_rng(0).integers(3, size=(3, 50))
    reply, solutions = GraphMode(out).solve_arrays({"x": x}), list(model.solve_many(x))
    assert reply["values"] == model.predict(x).tolist()
    assert reply["iterations"] == [solution.iterations for solution in solutions]
    assert reply["converged"] == [solution.converged for solution in solutions]


def test_padding_lets_a_request_hold_several_lengths(sequences):
    solve = traced(ArrayEndpoint(sequences[0], 50, 4))
    alone, padded = solve([[0, 1, 2]]), solve([[0, 1, 2, -1, -1], [2] * 5])
    assert padded["values"].numpy()[0].tolist() == [*alone["values"].numpy()[0], -1, -1]


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ([[0, 1], [3, 0]], "example 1: x must be 0 to 2, or -1 for padding"),
        ([[-2]], "example 0: x must be"),
        ([[0], [-1]], "example 1: it is all padding"),
        (np.zeros((2, 0), np.int32), "the request is empty"),
        (np.zeros((1, 51), np.int32), "51 cells are over the limit of 50"),
        (np.zeros((6_000, 50), np.int32), "300000 cells are over the limit of 262144 in one"),
    ],
)
def test_a_bad_request_fails_with_a_message(sequences, x, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(cause)):
        sequences[2](x)


def test_a_reply_that_differs_from_solve_is_caught(sequences):
    _, endpoint, solve = sequences
    with pytest.raises(RunError, match="disagree on"):
        compare(endpoint, {"serving_default": lambda x: solve((x + 1) % 3)})


def test_a_task_of_one_shape_takes_no_other_and_sets_its_own_cap():
    solve = traced(ArrayEndpoint(tiny({"kind": "served_parts.Squares", "size": 4}), 100, None))
    assert solve(np.ones((2, 4, 4), np.int32))["iterations"].numpy().max() <= 3
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"must have the shape \[4, 4\]"):
        solve(np.ones((2, 4, 5), np.int32))


@pytest.mark.parametrize("lengths", [[2, 0, 1], [0, 1, 1], {}])
def test_an_export_lays_out_answers_of_another_length_and_ignores_padding(lengths):
    keras.utils.set_random_seed(0)
    options = {"symbols": 3, "input_symbols": 2, "lengths": lengths}
    model = solver(
        task={"kind": "arrays", "size": 4, "options": options},
        **{"block": "tape", "anchor": "symbols", "hidden_dim": 8, "mlp_dim": 8},
    )
    function, inputs = ArrayEndpoint(model, 64, None).signatures["serving_default"]
    served, x = (
        tf.function(function, inputs, autograph=False),
        np.array([[1, 0, -1, -1], [0, 1, 1, -1]], "int32"),
    )
    told = {} if lengths else {"answer_length": np.array([5, 2], "int32")}
    reply = served(x, *told.values())
    np.testing.assert_array_equal(reply["values"], model.predict(x, **told))
    assert reply["iterations"].numpy().tolist() == [
        s.iterations for s in model.solve_many(x, **told)
    ]
    with pytest.raises(tf.errors.InvalidArgumentError, match="padding must come last"):
        served(x[:, ::-1], *told.values())


def test_a_model_of_text_takes_and_gives_text(tmp_path):
    options = {"input_alphabet": " 07é😀", "output_alphabet": "8αβ", "room": [2, 1]}
    model = tiny({"kind": "text", "size": 4, "options": options})
    export(model, tmp_path / "export", max_size=40)
    saved, texts = GraphMode(tmp_path / "export"), ["007", "", "😀 é7 70é", "é0 "]
    reply = saved.run("solve_text", {"text": [text.encode() for text in texts]})
    reply["text"] = [text.decode() for text in reply["text"]]
    solutions = [solution.as_dict() for solution in model.solve_many(texts)]
    assert reply == {key: [solution[key] for solution in solutions] for key in solutions[0]}
    assert any("α" in text or "β" in text for text in reply["text"])
    for bad, cause in (("é0ü", "example 1: character 3 is ü"), ("0" * 40, "over the limit of 40")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            saved.run("solve_text", {"text": [b"00", bad.encode()]})
