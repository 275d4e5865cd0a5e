import re
from pathlib import Path

import numpy as np
import pytest
from helpers import authors_circuits, solver
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import circuits, quick

import keras_lss
from keras_lss import InputError
from keras_lss.circuits import generate, parse, to_text
from keras_lss.layers.basics import blank_weights
from keras_lss.proof.circuits import verify
from keras_lss.scoring import attempts, summarise, wilson_interval


def constant_model(answer, **settings):
    """A model that gives every node the same answer."""
    with blank_weights():
        model = solver(modulus=3, hidden_dim=8, num_mlps=1, **settings)
    model.embedding.node_embedding.first.assign(np.ones((4, 8)))
    model.head.read_out.kernel.assign(np.tile(np.eye(4)[answer], (8, 1)))
    return model


@pytest.mark.both_backends
def test_the_shipped_model_solves_the_authors_circuits_and_stops_by_itself(shipped):
    entries = authors_circuits()
    solutions = shipped.solve_many(entry["circuit"] for entry in entries)
    for entry, solution in zip(entries, solutions, strict=True):
        assert solution == keras_lss.Solution(entry["values"], entry["depth"] + 2, True)


@pytest.mark.parametrize(("nodes", "shape"), [(128, "chain"), (256, "wide"), (1024, "random")])
def test_the_shipped_model_solves_extremes(shipped, nodes, shape):
    assert keras_lss.score(shipped, [nodes], 1, shape=shape)[0].solved == 1


def test_the_shipped_model_solves_algebra(shipped):
    assert shipped.solve("a = 3; b = a * a; c = -(a - b) * 2").values == {"a": 3, "b": 9, "c": 12}
    assert shipped.solve("a = 0").values == {"a": 0}


def test_the_shipped_model_gets_every_single_step_right(shipped):
    report = verify(shipped)
    assert report["groups"]["distinct"]["cases"] == 111_113
    assert (report["errors"], report["wrong"]) == (0, [])


def test_verify_lists_the_wrong_cases():
    report = verify(constant_model(0, operators=["ADD"]))
    # A third of all sums mod 3 are zero.
    assert report["groups"]["distinct"] == {"cases": 39, "errors": 26}
    assert report["groups"]["empty"]["cases"] == report["groups"]["empty"]["errors"]
    wrong = {entry["case"]: entry["expected"] for entry in report["wrong"]}
    assert wrong["a ADD b ADD a, a = 1, b = 2"] == 1
    assert wrong["a, a = empty"] is None


@settings(quick, max_examples=25)
@given(circuits, st.randoms(use_true_random=False))
def test_order_and_names_change_no_answer(shipped, circuit, random):
    equations = re.sub(r"x_(\d+)", r"né\1", to_text(circuit)).split(" <EQ_SEP> ")
    random.shuffle(equations)
    values = shipped.solve("\n".join(equations)).values
    assert {name.replace("né", "x_"): v for name, v in values.items()} == shipped.task.answers(
        circuit
    )


@pytest.mark.parametrize("anchor", ["argmax", "hidden"])
def test_neighbours_change_nothing_even_in_an_untrained_model(anchor):
    model = solver(anchor=anchor, hidden_dim=16, num_heads=2, num_mlps=1, mlp_dim=16)
    mixed = [c for nodes in (40, 3, 32, 17) for c in generate(nodes, 8)]
    assert list(model.solve_many(mixed, 6)) == [model.solve(circuit, 6) for circuit in mixed]


def test_a_capped_run_is_not_converged(shipped):
    text = "a = 1; b = a; c = b"
    assert shipped.solve(text, 2) == keras_lss.Solution({"a": 1, "b": 1, "c": None}, 2, False)
    assert not shipped.solve(text, 3).converged
    assert shipped.solve(text, 4).converged


@pytest.mark.parametrize(
    ("anchor", "answer", "iterations", "converged"),
    [
        ("argmax", 1, 2, True),
        ("argmax", 3, 1, False),
        ("hidden", 1, 1, True),
        ("hidden", 3, 10, False),
    ],
)
@pytest.mark.both_backends
def test_each_kind_of_state_stops_by_its_own_rule(anchor, answer, iterations, converged):
    solution = constant_model(answer, anchor=anchor).solve("a = 2; b = a")
    assert (solution.iterations, solution.converged) == (iterations, converged)


def test_a_model_refuses_circuits_beyond_it():
    model = constant_model(0, operators=["ADD"], name_capacity=3)
    for circuit, cause in (
        ("a = 1; b = a * a", "needs MUL"),
        ("a = 1; b = a; c = a; d = a", "4 nodes"),
        (parse("a = 1"), "mod 23"),
    ):
        with pytest.raises(InputError, match=cause):
            model.solve(circuit)


@pytest.mark.parametrize("given", [Path("c.txt"), b"a = 1", None])
def test_what_is_no_circuit_is_refused_with_its_place(shipped, given):
    with pytest.raises(InputError, match="expected a circuit's text"):
        shipped.solve(given)
    with pytest.raises(InputError, match="circuit 2: expected"):
        list(shipped.solve_many(["a = 1", given]))


def test_a_recipe_can_name_a_set_count_as_its_stopping_rule():
    model = constant_model(1, stopping="count", stopping_options={"iterations": 5})
    assert model.solve("a = 2").iterations == 5


def test_solving_never_touches_the_evaluator_a_table_or_a_depth(shipped, provable, monkeypatch):
    gates = keras_lss.load("boolean")

    def forbidden(*_):
        raise AssertionError("solving asked for an answer")

    for name in ("exact.evaluate", "exact.evaluate_with", "exact.depths"):
        monkeypatch.setattr(f"keras_lss.tasks.circuits.{name}", forbidden)
    for name in ("correct_step", "target", "answers", "answers_in", "depths_of"):
        monkeypatch.setattr(f"keras_lss.tasks.circuits.task.CircuitTask.{name}", forbidden)
    gates.task._entries = None
    for rows in gates.spec.tables.values():
        rows.clear()
    for model in (shipped, provable):
        assert model.solve("a = 3; b = a * a; c = b - a").values == {"a": 3, "b": 9, "c": 6}
    assert gates.solve("1 = a; 0 = b; a XOR b NAND a = c").values == {"a": 1, "b": 0, "c": 0}
    with pytest.raises(AssertionError, match="asked for an answer"):
        keras_lss.score(shipped, [8], 1)


def test_scores_count_whole_circuits_and_single_nodes():
    both = [parse("a = 1; b = a", 3), parse("a = 1; b = a + a", 3)]
    model = constant_model(1)
    result = summarise(attempts(model.solve_many, both, model.task))
    assert (result.solved, result.node_accuracy, result.converged) == (1, 0.75, 2)
    assert wilson_interval(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
