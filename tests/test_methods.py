"""Every method besides ds_ec, at a size that takes seconds."""

import keras
import numpy as np
import pytest
from helpers import json_lines, logged, resume_from
from keras import ops

import keras_lss
from keras_lss.backend import compile_function
from keras_lss.circuits import generate, stack
from keras_lss.circuits.generator import Distribution
from keras_lss.circuits.tokens import END, START, chain_of_thought
from keras_lss.losses import self_scheduled
from keras_lss.models.inputs import model_inputs
from keras_lss.models.spec import ModelSpec
from keras_lss.models.storage import build_model
from keras_lss.recipe.loading import load_recipe
from keras_lss.shipped import shipped_recipes
from keras_lss.training.examples import training_batch
from keras_lss.training.fitting import fit_steps, make_trainer

TASK = """
task = { modulus = 3, nodes = 4, leaves = 2, max_depth = 2 }
optimizer = { kind = "adamw", learning_rate = 0.01, weight_decay = 0.0, warmup_steps = 0 }
validation = { sizes = [4], count = 16 }
run = { checkpoint_every = 30 }
model.hidden_dim = 32
model.num_heads = 2
model.mlp_dim = 32
model.name_capacity = 32
stages.all.steps = 60
stages.all.unroll.circuits = 8
"""
METHODS = {
    "self_scheduled": [
        *(
            "model.state=continuous",
            "model.carry=softmax",
            "model.num_mlps=1",
            "loss.kind=self_scheduled",
        ),
        *("stages.all.unroll.iterations=3", "stages.all.unroll.alpha=[0, 0.5]"),
    ],
    "tokens": ["model.layout=tokens", "model.num_layers=1", "model.dropout=0.1"],
    "feedforward": ["model.kind=fixed_depth", "model.num_layers=1"],
    "recurrent": [
        *("model.kind=fixed_depth", "model.num_layers=1"),
        *("model.num_repeats=2", "model.rotary=true"),
    ],
    "cot": ["model.kind=cot", "model.layout=tokens", "model.num_layers=1", "model.dropout=0.1"],
}
PAPER = [name for name in shipped_recipes() if name.startswith("paper/")]


def under_one_backend(method):
    """TensorFlow also takes a step of each method in the paper recipes' test."""
    backend = "tensorflow" if method in ("recurrent", "cot") else "jax"
    return pytest.param(method, marks=pytest.mark.ci_backend(backend))


@pytest.mark.parametrize("method", [under_one_backend(method) for method in METHODS])
def test_a_method_learns_resumes_saves_and_solves(cli, tmp_path, monkeypatch, method):
    (tmp_path / "tiny.toml").write_text(TASK)
    out = tmp_path / "run"
    settings = [f"--set={setting}" for setting in METHODS[method]]
    resume_from(
        30, monkeypatch, lambda: cli("train", tmp_path / "tiny.toml", "--out", out, *settings)
    )
    losses = logged(out, "loss")
    assert losses[60] < losses[30]

    solved = cli("solve", "-", "--model", out, "--json", stdin=b"a = 1; b = (a + 1) * a")
    (solution,) = json_lines(solved.out)
    assert list(solution["values"]) == ["a", "b"]
    assert solved.status == (0 if solution["converged"] else 1)
    if method not in ("self_scheduled", "tokens"):
        assert "needs a latent model" in cli("verify", "--model", out).err


def test_all_seven_methods_have_a_paper_recipe():
    assert {name.removeprefix("paper/") for name in PAPER} == {
        *("ds_ec", "ds", "continuous", "self_scheduled", "feedforward", "recurrent", "cot")
    }


@pytest.mark.ci_backend("tensorflow")
@pytest.mark.parametrize("name", PAPER)
def test_a_paper_recipe_builds_and_takes_a_step(name):
    tiny = ["task={nodes=2, leaves=1, max_depth=1}", "stages.all.unroll.circuits=1"]
    recipe = load_recipe(name, tiny)
    trainer = make_trainer(recipe)
    trainer.run_eagerly = keras.backend.backend() == "tensorflow"  # Compiling takes far longer.
    before = trainer.solver.get_weights()[0].copy()
    assert np.isfinite(fit_steps(trainer, recipe, range(1))["loss"])
    assert not np.array_equal(trainer.solver.get_weights()[0], before)
    if name in ("paper/ds", "paper/ds_ec"):
        assert trainer.solver.count_params() == pytest.approx(7e6, rel=0.05)


def test_the_self_scheduled_loss_is_the_formula():
    p = np.array([[0.1, 0.2, 0.7]] * 3, "float32")
    alpha = np.array([0.0, 0.5, 0.5], "float32")
    losses = ops.convert_to_numpy(self_scheduled(np.array([1, 1, -1]), np.log(p), alpha))
    np.testing.assert_allclose(losses, [-np.log(0.2), -np.log(0.2 + 0.5 * 0.7), 0], rtol=1e-5)


def test_self_scheduled_batches_are_made_without_depths(monkeypatch):
    sample = Distribution.sample
    monkeypatch.setattr(Distribution, "sample", lambda *a: (sample(*a)[0], None))
    recipe = load_recipe("self_scheduled")
    for step in (0, recipe.steps - 1):
        batch = training_batch(recipe, step)
        one_step = batch["one_step"]
        assert ((one_step["start"] == 23) == (one_step["literals"] < 0)).all()
    assert set(batch["unroll"]["iterations"]) == {recipe.stages["abstaining"].unroll.iterations}
    assert (batch["unroll"]["start"] == 23).all()
    with pytest.raises(TypeError):  # The same trap does catch a recipe that uses them.
        training_batch(load_recipe("ds"), 0)


def test_the_self_scheduled_loss_never_asks_which_nodes_are_ready(monkeypatch):
    monkeypatch.delattr("keras_lss.training.latent_trainer.correct_step")
    sizes = ["model.num_mlps=1", "stages.abstaining.unroll.iterations=1"]
    recipe = load_recipe("self_scheduled", sizes)
    trainer = make_trainer(recipe)
    examples = training_batch(recipe, recipe.steps - 1)["unroll"]
    loss = compile_function(trainer.objective, trainer)({"unroll": examples}).loss
    # An untrained model gives each class about 1/24, and abstaining earns alpha of that too.
    assert float(loss) == pytest.approx(
        np.log(24) - 0.95 * np.log(1 + examples["alpha"][0]), abs=0.1
    )


def test_alpha_follows_its_schedule():
    recipe = load_recipe("self_scheduled", ["stages.abstaining.unroll.alpha=[0.2, 0.6]"])
    middle = recipe.steps - recipe.stages["abstaining"].steps // 2
    assert training_batch(recipe, middle)["unroll"]["alpha"] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("recipe", "override", "message"),
    [
        ("self_scheduled", "stages.abstaining.unroll.states=true", "may not see depths"),
        ("ds", "loss.kind=self_scheduled", "may not see depths"),
        ("ds", "stages.deep.unroll.alpha=[0.5, 0.5]", "needs loss.kind"),
        ("feedforward", "stages.deep.unroll.faulty=0.5", "needs a latent model"),
        ("ds", "model.num_layers=2", "no effect with the node layout"),
        ("ds", "model.layout=tokens", "name_capacity"),
        ("cot", "model.num_heads=5", "multiple of 5"),
        ("cot", "validation.sizes=[300]", "too small"),
    ],
)
def test_parts_that_do_not_fit_are_refused(recipe, override, message):
    with pytest.raises(keras_lss.InputError, match=message):
        load_recipe(recipe, [override])


def test_cached_decoding_writes_what_the_plain_model_predicts():
    keras.utils.set_random_seed(0)
    sizes = {"hidden_dim": 32, "num_heads": 2, "mlp_dim": 32, "num_layers": 2, "name_capacity": 8}
    model = build_model(ModelSpec(kind="cot", layout="tokens", **sizes))
    kernel = model.read_out.kernel
    kernel.assign(kernel.numpy() * (np.arange(kernel.shape[1]) != END))  # So that it goes on.
    inputs = model_inputs(stack(list(generate(8))))
    prompt = chain_of_thought(inputs, None, 23).astype(np.int32)
    tokens = np.asarray(compile_function(model.decode, model)(prompt))
    predicted = np.asarray(compile_function(model, model)(tokens)).argmax(-1)[0]

    row = tokens[0].tolist()
    first = row.index(START) + 1
    assert len(set(row[first:])) > 2
    assert row[first:] == predicted[first - 1 : -1].tolist()
