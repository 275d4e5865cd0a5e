"""The provable block: its proof, which can fail, and its quicker way of solving."""

import copy
import json
from fractions import Fraction

import keras
import numpy as np
import pytest
from helpers import json_lines, run_process
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import quick

import keras_lss
from keras_lss import InputError, LatentSolver, interpret
from keras_lss.circuits import generate, parse, to_text
from keras_lss.circuits.incremental import node_logits
from keras_lss.circuits.proof.names import check_names, margin_bounds, scored_margins
from keras_lss.circuits.proof.rounding import FLOAT32_UNIT, BoundedOperations
from keras_lss.circuits.proof.steps import all_cases
from keras_lss.circuits.verify import verify
from keras_lss.core.batching import solve_in_rows
from keras_lss.core.solution import solution_of

SMALL = {"block": "lookup", "hidden_dim": 16, "num_mlps": 1, "mlp_dim": 16}


@pytest.fixture(scope="module")
def gates():
    return keras_lss.load("boolean")


@pytest.fixture(scope="module")
def untrained():
    keras.utils.set_random_seed(0)
    return LatentSolver(modulus=3, **SMALL)


def assert_solve_goes_wrong(cli, model, tmp_path, max_nodes):
    """`prove` says no, and what it prints is a circuit that `solve` gets wrong."""
    model.save(path := tmp_path / "model.keras")
    options = ("--model", path, "--max-nodes", max_nodes)
    refused, report = cli("prove", *options), json.loads(cli("prove", *options, "--json").out)
    assert (refused.status, report["proved"]) == (1, False)
    circuit = model.spec.circuit_from(report["counterexample"])
    (solution,) = json_lines(
        cli("solve", "-", *options[:2], "--json", stdin=refused.out.encode()).out
    )
    assert solution["values"].keys() == set(circuit.names)
    assert solution["values"] != model.task.answers(circuit)
    return report, circuit


def test_the_shipped_provable_model_is_proved_for_every_circuit(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # Here the work outweighs the compiling.
    result = run_process("prove", "--json")
    proof = json.loads(result.stdout)
    assert (result.returncode, proof["proved"], proof["max_nodes"]) == (0, True, 65_536)
    assert (proof["name_pairs"], proof["step_cases"]) == (65_536**2, 111_113 + 23)
    assert proof["step_margin"] > 10 * proof["step_rounding"] > 0
    assert proof["lookup_margin"] > 10 * proof["lookup_rounding"] > 0


@pytest.mark.parametrize("name", [pytest.param("boolean", marks=pytest.mark.both_backends), "s5"])
def test_the_shipped_table_models_are_proved(cli, name):
    result = cli("prove", "--model", name)
    assert (result.status, "up to 262,144 nodes" in result.out) == (0, True)


def test_the_bound_on_a_margin_is_never_above_it_and_a_weak_long_name_is_found(gates):
    noisy = copy.deepcopy(gates)
    kernel = noisy.block.lookup.query.kernel
    kernel.assign(
        kernel.numpy() + np.random.default_rng(0).normal(0, 1, (64, 64)).astype("float32")
    )
    ((names, scored),) = scored_margins(noisy, np.arange(0, 2**14, 64), 2**14)
    assert (margin_bounds(noisy, 2**14)[names] <= scored).all()
    assert scored.min() < 0
    assert check_names(noisy, 2**16 + 1).margins.min() < 0


def test_an_untrained_model_is_not_proved(cli, untrained, tmp_path):
    report, _ = assert_solve_goes_wrong(cli, untrained, tmp_path, 64)
    assert "one step is wrong" in report["reason"]


def test_one_planted_wrong_case_is_found(cli, gates, tmp_path):
    """The weights are right for the old table, and so wrong for one entry of the new."""
    tables = gates.spec.tables | {"NOR": [[1, 0], [1, 0]]}
    planted = LatentSolver(**gates.get_config() | {"tables": tables})
    planted.set_weights(gates.get_weights())
    report, circuit = assert_solve_goes_wrong(cli, planted, tmp_path, 64)
    assert "wrong in 1 of 28 cases" in report["reason"]
    assert to_text(circuit) == "1 = x_0 <EQ_SEP> 0 = x_1 <EQ_SEP> x_0 NOR x_1 = x_result"


def test_one_confusable_pair_of_names_is_found(cli, gates, tmp_path):
    """The first 64 codes are orthogonal, so this moves one score among them and no other."""
    planted = copy.deepcopy(gates)
    asked, rival = np.asarray(planted.name_code(np.array([40, 7])))
    kernel = planted.block.lookup.query.kernel
    lead = asked @ kernel.numpy() @ (asked - rival)
    kernel.assign(kernel.numpy() + 1.1 * lead * np.outer(asked, rival) / 64**2)
    report, circuit = assert_solve_goes_wrong(cli, planted, tmp_path, 64)
    assert ("confuses name 40" in report["reason"], len(circuit)) == (True, 41)
    assert keras_lss.prove(planted, max_nodes=40).proved


def test_a_margin_within_rounding_is_no_proof(gates):
    planted = copy.deepcopy(gates)
    unseen = np.asarray(planted.name_code(np.array([63])))[0]  # Orthogonal to the names checked.
    kernel = planted.block.lookup.query.kernel
    kernel.assign(kernel.numpy() + 2_000 * np.outer(unseen, unseen))
    proof = keras_lss.prove(planted, max_nodes=32)
    assert (proof.proved, proof.counterexample) == (False, None)
    assert "within rounding" in proof.reason


def test_the_bound_for_float32_holds_for_what_float32_computes(untrained):
    for symbols, _ in all_cases(untrained.task):
        bounded = node_logits(untrained, symbols, op=BoundedOperations(FLOAT32_UNIT))
        found = np.asarray(node_logits(untrained, symbols))
        distances = np.linalg.norm(found - bounded.value, axis=1)
        assert (distances > 0).any()
        assert (distances <= bounded.error[:, 0]).all()


def test_each_bound_covers_the_worst_of_many_perturbed_inputs(untrained):
    rng, op, dense = np.random.default_rng(0), BoundedOperations(), untrained.head.read_out
    exact = op.embed(untrained.anchor.table, np.zeros(2_000, int))
    shifts = rng.normal(size=exact.value.shape)
    shifts *= 0.1 / np.linalg.norm(shifts, axis=1, keepdims=True)
    moved = exact.then(exact.value + shifts, exact.error + 0.1, 1)
    for function in (op.silu, op.rms_norm, lambda x: x * x, lambda x: op.linear(dense, x + x)):
        wrong, right = function(moved), function(exact)
        distances = np.linalg.norm(wrong.value - right.value, axis=1)
        assert 0.1 < (distances / wrong.error[:, 0]).max() <= 1

    product = op.linear(dense, exact)
    columns = dense.kernel.numpy().T.tolist()
    true = [
        sum(Fraction(x) * Fraction(w) for x, w in zip(exact.value[0], c, strict=True))
        for c in columns
    ]
    assert (
        max(abs(Fraction(x) - t) for x, t in zip(product.value[0], true, strict=True))
        < product.error[0, 0]
    )


def test_a_kind_of_model_that_it_cannot_judge_is_bad_input():
    with pytest.raises(InputError, match="the softmax anchor"):
        keras_lss.prove(LatentSolver(anchor="softmax", **SMALL))


@pytest.mark.both_backends
@settings(quick, max_examples=20)
@given(
    trained=st.booleans(),
    sizes=st.lists(st.integers(1, 32), min_size=1, max_size=3),
    shape=st.sampled_from(["random", "chain", "wide"]),
    cap=st.none() | st.integers(1, 12),
    random=st.randoms(use_true_random=False),
)
def test_solving_by_changes_equals_the_plain_loop(
    provable, untrained, trained, sizes, shape, cap, random
):
    model, circuits = provable if trained else untrained, []
    for nodes in sizes:
        (circuit,) = model.task.generate(nodes, shape=shape, seed=random.randrange(1_000))
        equations = to_text(circuit).split(" <EQ_SEP> ")
        random.shuffle(equations)
        circuits.append(parse(";".join(equations), model.empty))
    plain = solve_in_rows(model, circuits, 32, [cap or len(c) + 8 for c in circuits])
    assert list(model.solve_many(circuits, cap)) == list(
        map(solution_of, circuits, circuits, plain)
    )


def test_a_long_chain_computes_each_node_a_few_times(provable, monkeypatch):
    from keras_lss.circuits import incremental

    computed, compute = [], incremental.node_values(provable)
    counting = lambda symbols: (computed.append(len(symbols)), compute(symbols))[1]  # noqa: E731
    monkeypatch.setattr(incremental, "node_values", lambda _: counting)
    (circuit,) = generate(2_500, shape="chain")
    solution = provable.solve(circuit)
    assert (solution.values, solution.converged) == (provable.task.answers(circuit), True)
    assert sum(computed) < 4 * 2_500


def test_the_lookup_comes_from_the_weights(provable):
    damaged, (circuit,) = copy.deepcopy(provable), generate(64)
    assert damaged.solve(circuit).values == provable.task.answers(circuit)
    kernel = damaged.block.lookup.query.kernel
    kernel.assign(np.roll(kernel.numpy(), 1, axis=0))
    assert damaged.solve(circuit).values != provable.task.answers(circuit)


def test_limits_follow_the_model(cli):
    text = "".join(f"x{node} = 1\n" for node in range(65_537)).encode()
    refused = cli("solve", "-", "--model", "provable", stdin=text)
    assert (refused.status, "65,536" in refused.err) == (2, True)
    spec = keras_lss.load("provable_long").spec
    assert len(spec.as_read(spec.circuit_from(text.decode()))) == 65_537


@pytest.mark.both_backends
def test_it_traces_and_recovers_from_every_fault(provable):
    traced = interpret.trace(provable, "a = 3; b = 4; c = b - a", ["a=9@1"], attention=True)
    assert (traced.values[-1].tolist(), traced.converged) == ([3, 4, 1], True)
    assert traced.attended[0, :2, 2, 0].tolist() == [1, 0]
    outcomes = interpret.fault_recovery(provable, generate(32, 16))
    assert all(outcome.solved.all() for outcome in outcomes.values())


def test_verify_and_the_report_take_a_table_task(cli, gates, tmp_path):
    assert verify(gates)["groups"]["distinct"] == {"cases": 2 + 6 * 4, "errors": 0}
    report = cli(
        "interpret", "--model=boolean", "--beside=boolean", "--nodes=32", "--out", tmp_path
    )
    assert (report.out.count("Confirmed"), report.out.count("needs modular arithmetic")) == (2, 6)
