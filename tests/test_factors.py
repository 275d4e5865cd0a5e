"""The paper's model: four factors of every token, and the recall switch."""

import json

import keras
import numpy as np
import pytest
from helpers import logged, tiny_recipe
from keras_lss.tasks.circuits.analyses import heads, layers

import keras_lss
from keras_lss import InputError, LatentSolver, interpret
from keras_lss.circuits import parse
from keras_lss.interpret import report
from keras_lss.recipe.loading import differences, load_recipe
from keras_lss.rollout import Rollout
from keras_lss.runtime.backend import compile_function

SMALL = {"block": "factors", "hidden_dim": 24, "value_dim": 4, "mlp_dim": 8, "name_capacity": 8}


@pytest.fixture(scope="module")
def model():
    return keras_lss.load("tokens/ds_ec")


@pytest.mark.both_backends
def test_the_shipped_model_solves_past_its_trained_size_and_depth(model):
    circuits = [*model.task.generate(48, 2, depth=15)]
    for circuit, solution in zip(circuits, model.solve_many(circuits), strict=True):
        assert (solution.values, solution.iterations) == (model.task.answers(circuit), 17)


@pytest.mark.parametrize("rung", ["continuous", "self_scheduled"])
def test_a_state_that_is_never_rounded_carries_the_equations_to_the_end(rung):
    (result,) = keras_lss.score(f"tokens/{rung}", sizes=[16], count=8)
    assert result.solved >= 7


def test_it_refuses_what_it_cannot_read(model):
    with pytest.raises(InputError, match="256"):
        model.solve("; ".join(f"n{index} = 1" for index in range(257)))
    with pytest.raises(InputError, match="b is used before it is defined"):
        model.solve("a = 1; c = b + a; b = a")


def test_every_factor_of_every_token_is_read_out_and_rounded(model):
    _, cache = interpret.run_with_cache(model, "7 = a; a ADD a = b")
    found = {f: cache[f"{f}_logits"][-1].argmax(-1)[:10].tolist() for f in model.factors.names}
    assert found["value"] == [7, 24, 7, 24, 23, 24, 23, 24, 14, 24]  # A used name stays empty.
    assert found["name"] == [256, 256, 0, 256, 0, 256, 0, 256, 1, 256]
    assert found["syntax"] == [3, 0, 4, 1, 4, 2, 4, 0, 4, 1]
    assert len(set(found["operator"][:5])) == 1
    assert found["operator"][5] == 0
    tables = model.factors.embeddings()
    afresh = sum(tables[factor][symbols] for factor, symbols in found.items())
    np.testing.assert_allclose(cache["input"][-1][:10], afresh, atol=1e-4)


@pytest.mark.both_backends
def test_a_sampled_token_is_updated_as_in_solving_and_the_others_stay():
    keras.utils.set_random_seed(0)
    model = LatentSolver(**SMALL, anchor="hidden", recall=False)
    inputs = model.task.batch_of(
        [parse("a = 1; b = a + a + a; c = b"), parse("a = 2; b = a")], (3,)
    )

    def both(inputs):
        text = model.encode(inputs)
        state, sample = model.hold(text, 0 * inputs["names"]), model.factors.sample(text)
        return state, sample.positions, model.step(text, state), model.step(sample, state)

    before, positions, whole, sampled = keras.tree.map_structure(
        np.asarray, compile_function(both, model)(inputs)
    )
    assert positions[:, :3].tolist() == [[2, 10, 14], [2, 6, 23]]  # The last token is padding.
    assert set(positions[0, 3:]).isdisjoint(positions[0, :3])
    assert np.digitize(positions[0, 3:], [0, 4, 12, 16]).tolist() == [1, 2, 3]
    np.testing.assert_allclose(sampled[0], whole[0], atol=1e-4)
    chosen = np.isin(np.arange(24), positions[0])[:, None]
    np.testing.assert_allclose(sampled[1][0], np.where(chosen, whole[1][0], before[0]), atol=1e-4)


@pytest.mark.parametrize("recall", [True, False])
def test_without_recall_only_the_state_carries_the_equations(recall):
    keras.utils.set_random_seed(0)
    model = LatentSolver(**SMALL, anchor="hidden", recall=recall)
    rollout = Rollout.of(model, [parse("a = 1; b = a + a"), parse("a = 2; b = a + a")])
    rollout.step()
    rollout.state = np.asarray(rollout.state)[[0, 0]]
    first, second = rollout.step(["logits"]).activations["logits"]
    assert np.allclose(first, second, atol=1e-5) != recall


def test_each_factor_adds_to_the_loss_and_the_model_learns(tmp_path):
    recipe = tiny_recipe() | {"model": SMALL}
    losses = []
    for weight in (0.0, 1.0):
        keras_lss.train(recipe, tmp_path / str(weight), overrides={"loss.factor_weight": weight})
        losses.append(logged(tmp_path / str(weight), "loss"))
    assert losses[1][5] > losses[0][5]
    assert losses[1][10] < losses[1][5]


@pytest.mark.parametrize(
    ("rung", "before", "keys"),
    [
        ("self_scheduled", "continuous", {"kind", "alpha"}),
        ("ds", "continuous", {"anchor", "states"}),
        ("ds_own", "ds", {"states"}),
        ("ds_ec", "ds_own", {"faulty", "fault_rate"}),
    ],
)
def test_the_rungs_are_one_switch_apart(rung, before, keys):
    changes = differences(load_recipe(f"tokens/{before}"), load_recipe(f"tokens/{rung}"))
    assert {change.split(":")[0].split(".")[-1] for change in changes} == keys


def test_the_command_confirms_what_each_layer_brings_and_only_after_training(
    cli, monkeypatch, tmp_path
):
    monkeypatch.setattr(heads, "_BASES", 1)
    monkeypatch.setattr(layers, "_SUM_PROBES", 256)
    monkeypatch.setattr(layers, "_PATCHED_CIRCUITS", 1)
    monkeypatch.setattr(heads, "_VARIANTS", 8)
    monkeypatch.setattr(heads, "_LEAVES", 15)
    monkeypatch.setattr(report, "EXAMPLES", 1)
    monkeypatch.setattr(report, "_DRIFT_ITERATIONS", 1)
    every = layers.sections  # The other sections are tested on the node layout, which is quicker.
    monkeypatch.setattr(layers, "sections", lambda *given: every(*given)[::4])
    command = ("interpret", "--model", "tokens/ds_own", "--beside", "tokens/ds_own", "--size", 8)

    said = cli(*command, "--out", tmp_path / "trained").out
    found = json.loads((tmp_path / "trained" / "layers.json").read_text())
    for ordinal in ("first", "second", "third"):
        assert f"Layer 1 brings the {ordinal} operand's name" in said
        assert f"Layer 2 brings the {ordinal} operand's value" in said
        shares = [found[f"layer {layer}, {ordinal}"] for layer in (1, 2)]
        assert np.round(shares).tolist() == [[1, 0], [0, 1]]
    assert "on, those frequencies decide the answer" in said

    monkeypatch.setattr(layers, "sections", lambda *given: every(*given)[:1])
    before = cli(*command, "--untrained", "--out", tmp_path / "untrained")
    assert (before.status, "Not confirmed" in before.out, "Confirmed" in before.out) == (
        0,
        True,
        False,
    )


@pytest.mark.parametrize("marked", [False, True])
def test_every_name_starts_as_empty_unless_definitions_are_marked(marked):
    model = LatentSolver(**SMALL, recall=False, mark_definitions=marked)
    text = model.block.prepare(model.task.batch_of([parse("7 = a; a = b")], (2,)), None)
    values = model.factors.symbols(text, np.full((1, 2), 23, "int32"))[0]
    assert np.asarray(values)[0, [2, 4, 6]].tolist() == [23, 23 + marked, 23]


@pytest.mark.parametrize("name", ["tokens/continuous", "tokens/ds_own", "paper/ds_ec"])
def test_the_papers_recipes_give_no_hint(name):
    model = load_recipe(name).model
    assert (model.mark_definitions, getattr(model, "start_on_operands", False)) == (False, False)


def test_a_trace_shows_it_repair_a_fault(cli):
    text = b"a = 3; b = a + a; c = b + a"
    result = cli("trace", "-", "--model", "tokens/ds_ec", "--fault", "b=5@3", stdin=text)
    assert (result.status, "6r" in result.out, "9r" in result.out) == (0, True, True)


@pytest.mark.parametrize("equation", ["x{} = x0", "x{} = x0 + x0 + x0"])
def test_attention_in_runs_that_skip_padding_is_the_whole_attention(model, equation):
    circuit = parse("; ".join(["x0 = 1", *map(equation.format, range(1, 64))]))
    start = Rollout.of(model, [circuit])
    start.overwrite(np.pad([[1]], [(0, 0), (0, 63)], constant_values=-1))
    in_runs, whole = (start.fork().step(["logits", *more]) for more in ([], ["attention_1"]))
    np.testing.assert_allclose(*(s.activations["logits"] for s in (in_runs, whole)), atol=1e-3)


def test_padding_does_not_count_as_drift(model):
    distance, right = interpret.state_drift(model, [parse("a = 3; b = a + a; c = b + a")], 8)
    assert (distance.tolist(), right.tolist()) == ([[0] * 9], [[1] * 9])
