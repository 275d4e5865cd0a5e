"""Any block on any shape of data, and the symbols that a model makes up."""

import json

import keras
import numpy as np
import pytest
from helpers import Stopped, json_lines, solver
from keras import ops

import keras_lss
from keras_lss import ArrayTask, interpret
from keras_lss.layers.tape import linear_scan
from keras_lss.losses import Final, Lesson, SelfScheduled
from keras_lss.rollout import Rollout
from keras_lss.runtime.backend import JAX


def untrained(block, lengths=(1, 0, 1), positions="sequence", **settings):
    keras.utils.set_random_seed(0)
    options = {"symbols": 3, "input_symbols": 3, "lengths": [*lengths], "positions": positions}
    task = {"kind": "arrays", "size": 4, "options": options}
    return solver(task=task, block=block, hidden_dim=16, mlp_dim=16, **settings)


@pytest.mark.parametrize(
    ("block", "anchor", "lengths", "positions"),
    [
        ("tape", "symbols", (2, 0, 1), "sequence"),
        ("local", "symbols", (1, 0, 1), "sequence"),
        ("transformer", "hidden", (0, 1, 1), "sequence"),
        ("transformer", "argmax", (0, 1, 1), "grid"),
    ],
)
def test_padding_never_changes_an_answer(block, anchor, lengths, positions):
    model, rng = untrained(block, lengths, positions, anchor=anchor), np.random.default_rng(0)
    sides, wide = ((3, 2), (5, 4)) if positions == "grid" else ((5,), (23,))
    examples = [model.read(x)[1] for x in rng.integers(3, size=(8, *sides))]
    tight = Rollout.of(model, examples)
    loose = Rollout(model, model.task.batch_of(examples, wide))
    inside = (slice(None), *map(slice, tight.values.shape[1:]))
    for _ in range(4):
        ours, theirs = (each.step(["logits"]).activations["logits"] for each in (tight, loose))
        np.testing.assert_allclose(ours, theirs[inside], atol=1e-4)


def test_padding_on_either_side_and_company_change_no_solution():
    model, rng = untrained("tape", (0, 1, 1), anchor="symbols"), np.random.default_rng(1)
    plain = [rng.integers(3, size=n) for n in rng.integers(1, 9, size=16)]
    wide = [np.pad(x, rng.integers(4, size=2), constant_values=-1) for x in plain]
    alone = [model.solve(x).as_dict() for x in plain]
    assert [solution.as_dict() for solution in model.solve_many(wide)] == alone


@pytest.mark.parametrize("rounding", [True, False])
def test_made_up_symbols_are_rounded_at_every_iteration(rounding):
    model = untrained("tape", anchor="symbols", anchor_options={"rounding": rounding})
    rollout = Rollout.of(model, [model.read([0, 1, 2, 1])[1]])
    for _ in rollout.steps(3):
        assert ({*np.unique(rollout.state)} <= {-1, 0, 1}) == rounding


@pytest.mark.both_backends
def test_the_scan_and_its_gradient_are_those_of_a_plain_loop():
    def plainly(kept, added):
        heard = [0 * added[:, 0]]
        for place in range(added.shape[1] - 1):
            heard.append(kept[:, place] * heard[-1] + added[:, place])
        return ops.stack(heard, axis=1)

    *given, weights = map(ops.convert_to_tensor, np.random.default_rng(0).random((3, 2, 7, 3), "f"))

    def gradients(scan):
        if JAX:
            import jax

            return jax.jit(jax.grad(lambda pair: ops.sum(weights * scan(*pair))))(given)
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(given)
            total = ops.sum(weights * scan(*given))
        return tape.gradient(total, given)

    np.testing.assert_allclose(linear_scan(*given), plainly(*given), atol=1e-5)
    np.testing.assert_allclose(gradients(linear_scan), gradients(plainly), atol=1e-5)


def test_an_unscored_slot_may_hold_any_symbol_but_not_stay_empty():
    logits, targets = 20 * np.eye(3, dtype="float32")[None], np.full((1, 3), -1)
    losses = SelfScheduled().losses(targets, logits, Lesson(targets, None, np.float32(0.5)))
    np.testing.assert_allclose(losses, [[0, 0, np.log(2)]], atol=1e-4)


def test_the_baselines_loss_falls_on_the_last_iteration_alone():
    targets, logits = np.zeros((1, 1), int), np.zeros((1, 1, 2), "float32")
    lessons = (Lesson(targets, None, 0.0, left=left, length=3) for left in (2, 1, 0))
    loss = Final()
    losses = [
        float(loss.iteration_weight(e) * loss.losses(targets, logits, e)[0, 0]) for e in lessons
    ]
    assert losses == pytest.approx([0, 0, 3 * np.log(2)])


def first_symbols(lengths):
    """One label, which stands at the other end of the sequence."""
    rng = np.random.default_rng(0)
    x = [rng.integers(3, size=n).tolist() for n in lengths]
    return x, [each[0] for each in x]


def short(held_out):
    steps = {"stages.grow.steps": 60, "stages.round.steps": 60, "stages.exact.steps": 30}
    sizes = {"model.hidden_dim": 16, "model.mlp_dim": 32, "run.checkpoint_every": 100}
    return steps | sizes | {"optimizer.kind": "adamw", "validation.data": held_out}


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    """Longer, and with wrong labels."""
    path, pairs = (
        tmp_path_factory.mktemp("held") / "out.jsonl",
        zip(*first_symbols([20] * 8), strict=True),
    )
    path.write_text("".join(json.dumps({"x": x, "y": (y + 1) % 3}) + "\n" for x, y in pairs))
    return str(path)


@pytest.mark.tensorflow
def test_sequences_learns_a_label_from_mixed_lengths_resumes_and_warns(
    cli, capsys, held_out, tmp_path
):
    class Stop(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            if epoch == 0:
                raise Stopped

    options = {"task": ArrayTask(*first_symbols([*range(1, 9)] * 30)), "overrides": short(held_out)}
    with pytest.raises(Stopped):
        keras_lss.train("sequences", tmp_path, callbacks=[Stop()], **options)
    run = keras_lss.train("sequences", tmp_path, **options)
    said = capsys.readouterr().err
    assert ("resuming" in said, "fits what it trained on" in said) == (True, True)
    assert [(s["nodes"], s["accuracy"]) for s in run.metrics["validation"]] == [(8, 1), (20, 0)]

    x, y = first_symbols([3, 8, 12])
    assert run.model.predict(x).tolist() == y
    solved = cli(
        "solve", "-", "--model", tmp_path, "--json", stdin=json.dumps({"x": x[1]}).encode()
    )
    assert json_lines(solved.out)[0]["values"] == [y[1]]


def test_a_transformers_heads_can_be_read_and_switched_off():
    model = untrained("transformer", (0, 1, 1), anchor="hidden", num_layers=1, num_heads=2)
    solution, cache = interpret.run_with_cache(model, [0, 1, 2], max_iterations=2)
    assert cache["attention_0"].shape == (solution.iterations, 2, 3, 3)
    np.testing.assert_allclose(cache["attention_0"].sum(axis=-1), 1, atol=1e-5)
    for attention in model.block.attentions:  # So that the untrained heads decide the answers.
        attention.mix.kernel.assign(100 * attention.mix.kernel.numpy())
    model.head.read_out.kernel.assign(model.head.read_out.kernel.numpy() * [1, 1, 1, 0])
    x = first_symbols([3] * 16)[0]
    solutions = list(model.solve_many(x, 1))
    x, y = zip(
        *((a, s.values) for a, s in zip(x, solutions, strict=True) if s.converged), strict=True
    )
    shares = interpret.head_ablation(model, examples=(list(x), list(y)))
    assert (shares.shape, shares[0], shares.min() < 1) == ((3,), 1, True)
