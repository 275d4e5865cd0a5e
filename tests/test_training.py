import keras
import numpy as np
import pytest
from helpers import batch_at, compiled, loss_function, tiny_recipe

from keras_lss import Unroll
from keras_lss.circuits import depths, evaluate
from keras_lss.loop import Training
from keras_lss.losses import depth_targets
from keras_lss.recipe.building import make_loss, make_unrolls
from keras_lss.recipe.loading import load_recipe
from keras_lss.tasks.circuits.inputs import unstack
from keras_lss.training.batches import Batches


def small_recipe(*overrides):
    unroll = "stages.all.unroll={circuits=8, min_nodes=2, faulty=0.5, fault_rate=0.2}"
    return load_recipe("smoke", ["model.num_mlps=1", "optimizer.kind=adamw", unroll, *overrides])


def plain_losses(model, examples, settings, smoothing):
    """Every term of the loss, from a Python loop and the paper's own definition of the target."""

    def iterate(x, state):
        training = Training(x["sharpness"], x["seed"][0])
        return model.iterate(model.encode(x, training), state, training)[:2]

    step = model.compiled_functions.get("plain", iterate)
    fields = ("sharpness", "seed", *model.task.input_fields)
    table, empty = model.anchor.table.numpy(), model.empty
    circuits, nodes = unstack(examples, model.spec.task_table.signature), examples["names"].shape[1]
    truth, depth = (
        np.stack([np.pad(f(c), (0, nodes - len(c))) for c in circuits]) for f in (evaluate, depths)
    )
    present, own = examples["names"] >= 0, getattr(settings, "states", "true") == "own"
    values = examples["start"]
    done = np.where(present & (values != empty), depth + 1, 0).max(axis=1, keepdims=True)
    state, faulted, count = (
        table[values],
        np.zeros_like(done, bool),
        np.max(examples.get("iterations", 1)),
    )
    for t in range(count):
        hit = examples["faults"][:, t] >= 0
        values = np.where(hit, examples["faults"][:, t], values)
        state = np.where(hit[..., None], table[values], state)
        faulted |= hit.any(axis=1, keepdims=True) & (settings.faults == "anywhere")
        logits, own_state = map(np.asarray, step({f: examples[f] for f in fields}, state))

        clean_target = depth_targets(truth, depth, done + t + 1, empty)
        target = np.where(faulted, model.task.correct_step(examples, values), clean_target)
        log_p = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
        picked = np.take_along_axis(log_p, target[..., None], -1)[..., 0]
        if t >= count - (getattr(settings, "gradient_iterations", None) or count):
            yield from -((1 - smoothing) * picked + smoothing * log_p.mean(-1))[present]
        values, state = (logits.argmax(-1), own_state) if own else (target, table[target])


@pytest.mark.parametrize(
    ("anchor", "cases"),
    [
        ("argmax", [["states=own"], ["states=true", "faults=latest", "faulty=1.0"]]),
        ("hidden", [["states=true"], ["states=own", "gradient_iterations=2"]]),
    ],
)
def test_the_compiled_loss_is_the_plain_one_under_every_switch(anchor, cases):
    model, _ = compiled(small_recipe(f"model.anchor={anchor}"))
    head = model.head.read_out.kernel
    head.assign(head * 20)  # So that the loss depends strongly on the state and the target.
    for switches in cases:
        changes = (f"stages.all.unroll.{switch}" for switch in switches)
        recipe = small_recipe("stages.all.one_step.circuits=8", *changes)
        batch, stage = batch_at(recipe, 0), recipe.stages["all"]
        model.compile("adam", make_loss(recipe.loss), make_unrolls(recipe, stage))
        assert (batch["unroll"]["faults"] >= 0).any()
        terms = [
            term
            for kind, part in batch.items()
            for term in plain_losses(model, part, stage.examples[kind], 0.05)
        ]
        assert loss_function(model)(Batches(recipe)(0)) == pytest.approx(np.mean(terms), rel=1e-4)


def test_the_unroll_is_as_long_as_the_batch_needs_or_of_a_random_length():
    def lengths(*changes):
        recipe = small_recipe(*(f"stages.all.unroll.{change}" for change in changes))
        return {batch_at(recipe, step)["unroll"]["iterations"][0] for step in range(20)}

    assert lengths("max_depth=1") == {3}
    assert lengths("iterations=4", "min_iterations=2") == {2, 3, 4}


@pytest.mark.both_backends
def test_gradients_flow_back_through_a_continuous_state_unless_they_are_cut():
    recipe = small_recipe("model.anchor=hidden", "stages.all={steps=1, unroll={circuits=4}}")
    model, batch = compiled(recipe)
    # The embedding of `empty` enters the first state, and through it moves every later loss.
    table, loss = model.anchor.table, loss_function(model)
    weights, before = model.get_weights(), table.numpy().copy()

    def gradient(**options):
        model.compile(
            keras.optimizers.SGD(1.0),
            make_loss(recipe.loss),
            {"unroll": Unroll(**options)},
            jit_compile=True,
        )
        model.fit(*batch, shuffle=False, verbose=0)
        step = before - table.numpy()
        model.set_weights(weights)
        return step

    size, losses = np.linalg.norm(whole := gradient()), []
    for sign in (1, -1):
        table.assign(before + sign * 0.02 * whole / size)
        losses.append(loss(batch))
    table.assign(before)
    assert (losses[0] - losses[1]) / 0.04 == pytest.approx(size, rel=0.02)
    if keras.backend.backend() == "jax":  # The damping is the same code under both.
        assert 0 < np.linalg.norm(gradient(state_gradient=0.5)) != pytest.approx(size)
        np.testing.assert_allclose(gradient(remat=True), whole, atol=1e-5)
    assert not gradient(gradient_iterations=1).any()  # The first state is out of its reach.


@pytest.mark.parametrize("kind", ["one_step", "unroll"])
def test_noise_on_the_state_follows_the_seed_and_a_norm_can_be_clipped(kind):
    stage = {"steps": 1, kind: {"circuits": 4, "state_noise": 1.0}}
    recipe = load_recipe(tiny_recipe(stages={"all": stage}, optimizer={"clip_norm": 0.5}))
    model, (x, y) = compiled(recipe)
    loss = loss_function(model)
    losses = [loss((x, {kind: y[kind] | {"seed": y[kind]["seed"] + more}})) for more in (0, 0, 1)]
    assert losses[0] == losses[1] != losses[2]
    assert model.optimizer.global_clipnorm == 0.5


def test_batches_follow_from_the_seed_and_the_step():
    def faults(seed, step):
        return batch_at(small_recipe(f"seed={seed}"), step)["unroll"]["faults"].tolist()

    assert faults(0, 7) == faults(0, 7)
    assert faults(0, 7) not in (faults(0, 8), faults(1, 7))


def test_skew_favours_small_values_and_fades():
    recipe = load_recipe("ds_ec")
    early, late = ((batch_at(recipe, s)["one_step"]["faults"] == 0).mean() for s in (0, 599))
    assert early > 0.25
    assert late == pytest.approx(1 / 24, abs=0.02)
