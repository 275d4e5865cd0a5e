"""The lookup model: its proof, which can fail, and its quicker way of solving."""

import json
from fractions import Fraction

import numpy as np
import pytest
from helpers import json_lines, solver
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import quick

import keras_lss
from keras_lss import InputError, interpret
from keras_lss.circuits import generate, parse, to_text
from keras_lss.layers.basics import blank_weights
from keras_lss.proof.bounds import Bounded
from keras_lss.proof.circuits import all_cases, verify
from keras_lss.rollout import solve_in_rows
from keras_lss.spec import ModelSpec
from keras_lss.tasks.circuits.network import Network

SMALL = {"block": "lookup", "hidden_dim": 16, "num_mlps": 1, "mlp_dim": 16}


@pytest.fixture(scope="module")
def loaded_gates():
    return keras_lss.load("boolean")


@pytest.fixture
def gates(loaded_gates):
    """A test may change its weights. They are put back, and its compiled functions are kept."""
    weights = loaded_gates.get_weights()
    yield loaded_gates
    loaded_gates.set_weights(weights)


@pytest.fixture(scope="module")
def untrained():
    with blank_weights():
        model, rng = solver(modulus=3, **SMALL), np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.5, weight.shape) for weight in model.weights])
    return model


def with_settings(model, task=(), **settings):
    config = model.spec.config()
    config["task"] |= task
    config["model"] |= settings
    return model.with_settings(ModelSpec.from_config(config))


def assert_solve_goes_wrong(cli, model, tmp_path):
    """`prove` says no, and what it prints is a circuit that `solve` gets wrong."""
    model.save(path := tmp_path / "model.keras")
    refused = cli("prove", "--model", path, "--max-nodes", 64)
    circuit = model.spec.example(refused.out)
    solved = cli("solve", "-", "--model", path, "--json", stdin=refused.out.encode())
    (solution,) = json_lines(solved.out)
    assert (refused.status, solution["values"].keys()) == (1, set(circuit.names))
    assert solution["values"] != model.task.answers(circuit)
    return refused.out, circuit


def test_the_shipped_provable_model_is_proved_for_every_circuit(cli):
    result = cli("prove", "--json")
    proof = json.loads(result.out)
    assert (result.status, proof["proved"], proof["max_nodes"]) == (0, True, 65_536)
    assert proof["name_pairs"] == 65_536**2
    assert proof["step_cases"] == 23 + 24 + 3 * 24**2 + 9 * 24**3
    assert proof["step_margin"] > 10 * proof["step_rounding"] > 0
    assert proof["lookup_margin"] > 10 * proof["lookup_rounding"] > 0


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        pytest.param("boolean", "262,144", marks=pytest.mark.both_backends),
        ("s5", "262,144"),
        ("provable_long", "1,048,576"),
    ],
)
def test_the_other_shipped_lookup_models_are_proved(cli, name, nodes):
    result = cli("prove", "--model", name)
    assert (result.status, f"up to {nodes} nodes" in result.out) == (0, True)


def changes(weight, rng):
    """The weight at scales up to the edges of float32, with noise, and with one entry moved."""
    edge = 3.4e38 / float(np.abs(weight).max())
    for scale in (0, 1e-39, 1e-20, 1e-3, 0.7, 1.5, 1e3, 1e12, 1e19, 0.03 * edge, 0.99 * edge, -1):
        yield weight.astype(float) * scale
    for size in (0.01, 0.1, 0.3, 1, 3):
        yield weight + size * weight.std() * rng.normal(size=weight.shape)
    for size in (30, 1e7):
        entry = np.arange(weight.size).reshape(weight.shape) == rng.integers(weight.size)
        yield weight + size * entry


def test_however_a_weight_is_scaled_or_perturbed_proved_implies_that_solving_is_right(gates):
    rng, task, verdicts = np.random.default_rng(0), gates.task, []
    circuits = [*task.generate(128, 3, leaves=16), *task.generate(32, shape="chain")]
    answers = [task.answers(circuit) for circuit in circuits]
    after_two = [solution.values for solution in gates.solve_many(circuits, 2)]
    for variable in gates.weights:
        weight = variable.numpy()
        for changed in changes(weight, rng):
            variable.assign(changed.astype("float32"))
            verdicts.append(keras_lss.prove(gates, max_nodes=128).proved)
            if verdicts[-1]:
                solutions = list(gates.solve_many(circuits))
                assert [(s.values, s.converged) for s in solutions] == [(a, True) for a in answers]
                assert [s.values for s in gates.solve_many(circuits, 2)] == after_two
                (in_layers,) = solve_in_rows(gates, circuits[:1], (128,), [136])
                assert gates.task.solution_of(circuits[0], circuits[0], in_layers) == solutions[0]
        variable.assign(weight)
    assert 0.25 < np.mean(verdicts) < 0.75


def test_weights_that_can_overflow_float32_are_not_proved(gates):
    for kernel, scale, cause in (
        (gates.embedding.lookup.query.kernel, 2.538e36, "the lookup's scores"),
        (gates.head.read_out.kernel, 1e37, "a step's numbers"),
    ):
        kernel.assign((weight := kernel.numpy()) * scale)
        proof = keras_lss.prove(gates, max_nodes=1_024)
        assert (proof.proved, cause in proof.reason, "overflow" in proof.reason) == (0, 1, 1)
        kernel.assign(weight)


def test_a_model_that_takes_empty_for_zero_is_not_proved(gates):
    gates.anchor.table.assign(gates.anchor.table.numpy()[[0, 1, 0]])
    assert None not in gates.solve("1 = a; a XOR a = b", 1).values.values()
    assert "31 of them with an empty operand" in keras_lss.prove(gates, max_nodes=64).reason


def test_an_untrained_model_is_not_proved(cli, untrained, tmp_path):
    assert "one step is wrong" in assert_solve_goes_wrong(cli, untrained, tmp_path)[0]


def test_one_planted_wrong_case_is_found(gates):
    """The weights are right for the old table, and so wrong for one entry of the new."""
    tables = gates.spec.task_table.tables | {"NOR": [[1, 0], [1, 0]]}
    proof = keras_lss.prove(with_settings(gates, {"tables": tables}))
    assert (proof.proved, proof.reason) == (False, "one step is wrong in 1 of 59 cases")
    assert proof.counterexample == "1 = x_0 <EQ_SEP> 0 = x_1 <EQ_SEP> x_0 NOR x_1 = x_2"


def test_one_confusable_pair_of_names_is_found(cli, gates, tmp_path):
    """The first 64 codes are orthogonal, so this moves one score among them and no other."""
    asked, rival = Network.of(gates).lookup(64).codes(np.array([40, 7]))
    kernel = gates.embedding.lookup.query.kernel
    lead = asked @ kernel.numpy() @ (asked - rival)
    kernel.assign(kernel.numpy() + 1.1 * lead * np.outer(asked, rival) / 64**2)
    printed, circuit = assert_solve_goes_wrong(cli, gates, tmp_path)
    assert ("confuses name 40" in printed, len(circuit)) == (True, 41)
    assert keras_lss.prove(gates, max_nodes=40).proved


def test_a_margin_within_rounding_is_no_proof(gates):
    (unseen,) = Network.of(gates).lookup(64).codes(np.array([63]))  # Orthogonal to the others.
    kernel = gates.embedding.lookup.query.kernel
    kernel.assign(kernel.numpy() + 2_000 * np.outer(unseen, unseen))
    proof = keras_lss.prove(gates, max_nodes=32)
    assert (proof.proved, proof.counterexample) == (False, None)
    assert "within rounding" in proof.reason


def test_a_kind_of_model_that_it_cannot_judge_is_bad_input():
    with pytest.raises(InputError, match="the softmax anchor"), blank_weights():
        keras_lss.prove(solver(anchor="softmax", **SMALL))


@pytest.mark.both_backends
def test_a_replaced_layer_is_what_solves_and_is_not_judged(gates):
    changed = with_settings(gates)
    assert changed.solve("0 = a").values == {"a": 0}
    call = changed.head.read_out.call
    changed.head.read_out.call = lambda hidden: call(hidden)[..., ::-1]
    assert changed.solve("0 = a").values == {"a": None}
    with pytest.raises(InputError, match="replaced"):
        keras_lss.prove(changed)


def test_the_bound_on_rounding_covers_batches_of_every_shape(provable):
    network = Network.of(provable)
    *_, (symbols, _) = all_cases(provable.task)
    bounded = Bounded.logits(network, symbols[:64])
    for size in (1, 8, 64):
        found = np.concatenate(
            [network.logits(part) for part in np.split(symbols[:64], 64 // size)]
        )
        assert (np.linalg.norm(found - bounded.value, axis=1) <= 2 * bounded.error[:, 0]).all()


def test_each_bound_covers_the_worst_of_many_perturbed_inputs():
    rng = np.random.default_rng(0)
    kernel, exact = rng.normal(size=(16, 4)), Bounded.exact(rng.normal(size=(1, 16)))
    shifts = rng.normal(size=(2_000, 16))
    shifts *= 0.1 / np.linalg.norm(shifts, axis=1, keepdims=True)
    moved = Bounded(exact.value + shifts, np.full((2_000, 1), 0.1))
    for function in (Bounded.silu, Bounded.rms_norm, lambda x: x * x, lambda x: (x + x) @ kernel):
        wrong, right = function(moved), function(exact)
        distances = np.linalg.norm(wrong.value - right.value, axis=1)
        assert 0.1 < (distances / wrong.error[:, 0]).max() <= 1

    product, as_fractions = exact @ kernel, np.vectorize(Fraction)
    true = as_fractions(exact.value) @ as_fractions(kernel)
    assert 0 < np.abs(as_fractions(product.value) - true).max() < product.error[0, 0]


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
    plain = solve_in_rows(model, circuits, (32,), [cap or len(c) + 8 for c in circuits])
    assert list(model.solve_many(circuits, cap)) == list(
        map(model.task.solution_of, circuits, circuits, plain)
    )


def test_solving_reads_the_codes_that_training_does(gates, provable):
    for model in (gates, provable):
        names = np.random.default_rng(0).integers(model.spec.architecture.name_capacity, size=64)
        codes = Network.of(model).lookup(model.spec.architecture.name_capacity).codes(names)
        assert np.array_equal(codes, model.embedding.name_code(names))


def test_a_long_chain_computes_each_node_a_few_times(provable, monkeypatch):
    computed, values = [], Network.values
    counting = lambda *given: (computed.append(given[1].size), values(*given))[1]  # noqa: E731
    monkeypatch.setattr(Network, "values", counting)
    (circuit,) = generate(1_000, shape="chain")
    solution = provable.solve(circuit)
    assert (solution.values, solution.converged) == (provable.task.answers(circuit), True)
    assert sum(computed) < 4 * 1_000


def test_the_lookup_comes_from_the_weights(gates):
    (circuit,) = gates.task.generate(64)
    assert gates.solve(circuit).values == gates.task.answers(circuit)
    kernel = gates.embedding.lookup.query.kernel
    kernel.assign(np.roll(kernel.numpy(), 1, axis=0))
    assert gates.solve(circuit).values != gates.task.answers(circuit)


def test_limits_follow_the_model(provable):
    (circuit,) = generate(65_537)
    with pytest.raises(InputError, match="65,536"):
        provable.solve(circuit)
    solution = keras_lss.load("provable_long").solve(circuit)
    assert (solution.values, solution.converged) == (provable.task.answers(circuit), True)


def test_a_saved_model_simulates_with_the_weights_that_were_proved(gates, tmp_path):
    gates.save(path := tmp_path / "model.keras")
    read, held = Network.read(path, gates.spec), Network.of(gates)
    assert np.array_equal(read.query, held.query)
    for symbols, _ in all_cases(gates.task):
        assert np.array_equal(read.logits(symbols), held.logits(symbols))


def test_any_other_model_of_gates_simulates_too(gates, tmp_path):
    (netlist := tmp_path / "and.bench").write_text("INPUT(a)\nINPUT(b)\nOUTPUT(c)\nc = AND(a, b)")
    for model, iterations in ((gates, 3), (with_settings(gates, stopping="none_empty"), 2)):
        results = keras_lss.simulate_many(netlist, [[1], [3]], model)
        assert [(r.wires["c"], r.iterations) for r in results] == [(0, iterations), (1, iterations)]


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
