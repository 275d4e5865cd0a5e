"""Every method besides ds_ec, at a size that takes seconds."""

from functools import partial

import keras
import numpy as np
import pytest
from helpers import batch_at, compiled, json_lines, logged, loss_function, resume_from, solver
from keras import ops

import keras_lss
from keras_lss.circuits import depths, stack
from keras_lss.layers.basics import blank_weights
from keras_lss.losses import self_scheduled
from keras_lss.recipe.loading import load_recipe
from keras_lss.runtime.backend import compile_function
from keras_lss.runtime.shipped import shipped_recipes
from keras_lss.spec import ModelSpec
from keras_lss.storage import build_model
from keras_lss.tasks.circuits.generator import Sampler
from keras_lss.tasks.circuits.inputs import model_inputs, unstack
from keras_lss.tasks.circuits.tokens import END, START, chain_of_thought

TASK = """
task = { modulus = 2, nodes = 3, leaves = 2, max_depth = 1, operators = ["ADD"] }
optimizer = { kind = "adamw", learning_rate = 0.01, weight_decay = 0.0, warmup_steps = 0 }
validation = { sizes = [] }
run = { checkpoint_every = 100 }
model = { hidden_dim = 32, num_heads = 2, mlp_dim = 32, name_capacity = 3 }

# XOR has no first-order signal under uniform values, so they start skewed, as in the real recipes.
[stages.all]
steps = 500
skew = [3.0, 0.0]
unroll = { circuits = 16, operand_weights = [0, 1, 0], repeats = 0.0 }
"""
ONE_LAYER = "model.num_layers=1"
METHODS = {
    "self_scheduled": [
        *("model.anchor=hidden", "model.num_mlps=1", "loss.kind=self_scheduled"),
        *("stages.all.unroll.iterations=2", "stages.all.unroll.alpha=[0, 0.1]"),
        *("model.recall=false", "model.num_heads=4", "stages.all.unroll.circuits=32"),
        "optimizer.learning_rate=0.003",  # At 0.01, most seeds never learn the sum.
    ],
    "end_to_end": ["model.kind=end_to_end", ONE_LAYER, "model.num_repeats=2", "model.num_mlps=1"],
    "recurrent": ["model.kind=fixed_depth", ONE_LAYER, "model.num_repeats=2", "model.rotary=true"],
    "cot": [
        *("model.kind=cot", "model.mixing=4", "model.working=values"),
        *("model.num_layers=2", "model.num_heads=4"),  # With less, some seeds never learn to copy.
        *("optimizer.learning_rate=0.005", "optimizer.warmup_steps=20"),
        *("stages.all.steps=600", "stages.all.unroll.row_length=48"),
    ],
}
PAPER = [name for name in shipped_recipes() if name.startswith("paper/")]


@pytest.mark.parametrize("method", METHODS)
def test_a_method_learns_resumes_saves_and_solves(cli, tmp_path, monkeypatch, method):
    (tmp_path / "tiny.toml").write_text(TASK)
    out = tmp_path / "run"
    settings = [f"--set={setting}" for setting in METHODS[method]]
    train = partial(cli, "train", tmp_path / "tiny.toml", "--out", out, *settings)
    if method in ("self_scheduled", "end_to_end"):  # The others keep their state in the same way.
        resume_from(100, monkeypatch, train)
    else:
        assert train().status == 0
    losses = logged(out, "loss")
    assert losses[500] < losses[100]

    pairs = [(0, 0), (0, 1), (1, 0), (1, 1)]
    texts = (f'{{"circuit": "a = {a}; b = {b}; c = a + b"}}\n' for a, b in pairs)
    solved = cli("solve", "-", "--model", out, "--json", stdin="".join(texts).encode())
    found = [solution["values"] for solution in json_lines(solved.out)]
    assert (solved.status, found) == (0, [{"a": a, "b": b, "c": a ^ b} for a, b in pairs])
    if method != "self_scheduled":
        assert "needs a latent model" in cli("verify", "--model", out).err


@pytest.mark.parametrize("rung", ["feedforward", "recurrent", "cot"])
def test_the_shipped_baselines_solve_small_circuits(rung):
    (result,) = keras_lss.score(f"ladder/{rung}", sizes=[8], count=16)
    assert result.solved >= 15


def test_all_seven_methods_have_a_paper_recipe():
    assert {name.removeprefix("paper/") for name in PAPER} == {
        *("ds_ec", "ds_ec_corrupted", "ds", "ds_own", "continuous", "self_scheduled"),
        *("feedforward", "recurrent", "cot", "base", "small"),
    }


@pytest.mark.parametrize("name", sorted({*PAPER} - {"paper/small", "paper/base"}))
def test_a_paper_recipe_builds_at_full_size(name):
    with blank_weights():
        model = build_model(ModelSpec.of(load_recipe(name)))
    sizes = {"ds": 8.4e6, "feedforward": 7.5e6, "recurrent": 1.65e6, "cot": 25e6}
    expected = next((n for key, n in sizes.items() if name.startswith(f"paper/{key}")), 1.95e6)
    assert model.spec.name_capacity == 128
    assert model.count_params() == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    "name",
    [
        "ds_ec_corrupted",
        pytest.param("feedforward", marks=pytest.mark.both_backends),
        "recurrent",
        pytest.param("cot", marks=pytest.mark.both_backends),
    ],
)
def test_a_paper_recipe_made_small_has_a_loss_that_dropout_moves(name):
    small = {"model.hidden_dim": 32, "model.mlp_dim": 8, "model.num_layers": 1, "task.nodes": 8}
    recipe = load_recipe(f"paper/{name}", small | {"stages.all.unroll.circuits": 2})
    model, (x, y) = compiled(recipe)
    loss = loss_function(model)
    losses = [
        loss((x, {"unroll": y["unroll"] | {"seed": y["unroll"]["seed"] * 0 + s}}))
        for s in (1, 1, 2)
    ]
    assert losses[0] == losses[1] != losses[2]


def test_the_authors_corruption_hits_only_the_latest_values():
    recipe = load_recipe("paper/ds_ec_corrupted", {"stages.all.unroll.faulty": 0.5})
    batches = [batch_at(recipe, step)["unroll"] for step in range(20)]
    hit = [batch for batch in batches if (batch["faults"] >= 0).any()]
    assert 4 < len(hit) < 16
    depth = np.stack([depths(circuit) for circuit in unstack(hit[0], recipe.task.signature)])
    rows, iterations, nodes = np.nonzero(hit[0]["faults"] >= 0)
    assert (depth[rows, nodes] == iterations - 1).all()
    assert len(rows) / depth.size == pytest.approx(0.5, abs=0.05)


def test_the_self_scheduled_loss_is_the_formula():
    p = np.array([[0.1, 0.2, 0.7]] * 3, "float32")
    alpha = np.array([0.0, 0.5, 0.5], "float32")
    losses = ops.convert_to_numpy(self_scheduled(np.array([1, 1, -1]), np.log(p), alpha))
    np.testing.assert_allclose(losses, [-np.log(0.2), -np.log(0.2 + 0.5 * 0.7), 0], rtol=1e-5)


def test_self_scheduled_batches_are_made_without_depths(monkeypatch):
    sample = Sampler.sample
    recipe, by_depth = load_recipe("ladder/self_scheduled"), load_recipe("ladder/ds")
    steps = (0, recipe.steps - 1)
    plain = [*(batch_at(recipe, step) for step in steps), batch_at(by_depth, 1_000)]
    monkeypatch.setattr(Sampler, "sample", lambda *a: (*(drawn := sample(*a))[:1], 0 * drawn[1]))
    for step, before in zip(steps, plain, strict=False):
        np.testing.assert_equal(batch := batch_at(recipe, step), before)
        one_step = batch["one_step"]
        assert ((one_step["start"] == 23) == (one_step["literals"] < 0)).all()
    assert "iterations" not in batch["unroll"]
    assert (batch["unroll"]["start"] == 23).all()
    with pytest.raises(AssertionError):  # False depths do change a recipe that uses them.
        np.testing.assert_equal(batch_at(by_depth, 1_000), plain[-1])


def test_the_self_scheduled_loss_never_asks_which_nodes_are_ready(monkeypatch):
    sizes = ["model.num_mlps=1", "stages.deep.unroll.iterations=1", "stages.deep.one_step=false"]
    recipe = load_recipe("ladder/self_scheduled", sizes)
    model, batch = compiled(recipe, recipe.steps - 1)
    monkeypatch.delattr("keras_lss.tasks.circuits.task.CircuitTask.target")
    # An untrained model gives each class about 1/24, and abstaining earns alpha of that too.
    expected = np.log(24) - 0.95 * np.log(1 + batch[1]["unroll"]["alpha"][0])
    assert loss_function(model)(batch) == pytest.approx(expected, abs=0.1)


def test_alpha_follows_its_schedule():
    recipe = load_recipe("ladder/self_scheduled", ["stages.deep.unroll.alpha=[0.2, 0.6]"])
    middle = recipe.steps - recipe.stages["deep"].steps // 2
    assert batch_at(recipe, middle)["unroll"]["alpha"] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("recipe", "override", "message"),
    [
        ("self_scheduled", "stages.deep.unroll.states=true", "may not see depths"),
        ("ds", "loss.kind=self_scheduled", "may not see depths"),
        ("ds", "stages.deep.unroll.alpha=[0.5, 0.5]", "needs loss.kind"),
        ("feedforward", "stages.any_size.unroll.faulty=0.5", "needs a latent model"),
        ("ds", "stages.deep.unroll.tokens=100", "needs model.block"),
        ("ds", "model.num_layers=3", "no effect with the nodes block"),
        ("cot", "model.name_capacity=5000", "at most 4,096"),
        ("cot", "model.num_heads=5", "multiple of 10"),
        ("cot", "validation.sizes=[300]", "too small"),
    ],
)
def test_parts_that_do_not_fit_are_refused(recipe, override, message):
    with pytest.raises(keras_lss.InputError, match=message):
        load_recipe(f"ladder/{recipe}", [override])


def untrained_decoder():
    keras.utils.set_random_seed(0)
    sizes = {"hidden_dim": 32, "num_heads": 2, "mlp_dim": 32, "num_layers": 1, "name_capacity": 8}
    model = solver(kind="cot", **sizes)
    kernel = model.read_out.kernel
    kernel.assign(kernel.numpy() * (np.arange(kernel.shape[1]) != END))  # So that it goes on.
    return model


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(untrained_decoder, marks=pytest.mark.both_backends),
        lambda: keras_lss.load("ladder/cot"),
    ],
)
def test_cached_decoding_writes_what_the_plain_model_predicts(make):
    model = make()
    inputs = model_inputs(stack(list(model.task.generate(8))))
    prompt = chain_of_thought(inputs, None, model.spec.working, model.vocabulary)
    tokens = np.asarray(compile_function(model.decode, model)(prompt))
    predicted = np.asarray(compile_function(model, model)(tokens)).argmax(-1)[0]

    row = tokens[0].tolist()
    first = row.index(START) + 1
    last = [*row, END].index(END)
    assert len(set(row[first:last])) > 2
    assert row[first:last] == predicted[first - 1 : last - 1].tolist()
