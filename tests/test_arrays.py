"""Tasks on arrays: a user's own data, and their own task, block, faults and loss."""

import json

import keras
import numpy as np
import pytest
from helpers import ROOT, Stopped, compiled, json_lines, logged
from keras import ops

import keras_lss
from keras_lss import ArrayTask, InputError, parts
from keras_lss.recipe.loading import load_recipe
from keras_lss.training.batches import Batches, BatchPrefetcher
from keras_lss.training.run import compiled_model, fit_steps


def parities(count, length):
    x = np.random.default_rng(length).integers(2, size=(count, length))
    return x, x.cumsum(axis=1) % 2


def small(task=None, steps=300, **unroll):
    unroll = {"batch": 16, "iterations": 1, "pool": 32, "pool_iterations": 12} | unroll
    return {
        "task": task or {"kind": "arrays"},
        "model": {"hidden_dim": 16, "mlp_dim": 16, "num_layers": 1},
        "loss": {"kind": "self_scheduled", "options": {"normalised": True, "guess_weight": 1.0}},
        "optimizer": {"kind": "adamw", "learning_rate": 0.02, "weight_decay": 0.0},
        "validation": {"count": 8, "beyond": 0},
        "stages": {"all": {"steps": steps, "unroll": {"alpha": [0.5, 0.7], **unroll}}},
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    task = ArrayTask(*parities(64, 8), positions="sequence")
    return keras_lss.train(small(), tmp_path_factory.mktemp("arrays") / "run", task=task)


@pytest.mark.both_backends
def test_a_model_of_short_sequences_solves_longer_ones(run):
    x, y = parities(4, 40)
    np.testing.assert_array_equal(run.model.predict(x), y)
    [result] = keras_lss.score(run.model, data=(x, y))
    assert (result.accuracy, result.nodes, result.circuits) == (1, 40, 4)
    assert keras_lss.score(run.model, data=(x, 1 - y))[0].accuracy == 0
    assert (run.model.solve(x[0], max_iterations=3).values[20:] == -1).all()


def test_a_run_from_python_resumes_with_its_pool_from_the_command_line(cli, run, tmp_path):
    class Stop(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            raise Stopped

    x, y = parities(64, 8)
    with pytest.raises(Stopped):
        keras_lss.train(small(), tmp_path / "run", task=ArrayTask(x, y), callbacks=[Stop()])
    with pytest.raises(InputError, match="has changed"):
        keras_lss.train(small(), tmp_path / "run", task=ArrayTask(x[::-1], y[::-1]))
    np.savez(tmp_path / "data.npz", x=x.astype(bool), y=y.astype(np.uint8))
    folder = tmp_path / "run"
    resumed = cli("train", folder / "recipe.toml", "--out", folder, "--data", tmp_path / "data.npz")
    assert (resumed.status, "resuming" in resumed.err) == (0, True)
    assert all(map(np.array_equal, keras_lss.load(folder).get_weights(), run.model.get_weights()))


def test_the_commands_take_arrays(cli, run, tmp_path):
    x, y = parities(4, 40)
    np.savez(data := tmp_path / "data.npz", x=x, y=y)
    model = ("--model", run.path)
    scored = cli("eval", *model, "--data", data, "--csv", tmp_path / "rows.csv", "--json")
    assert json.loads(scored.out)["solved"] == 4
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 5
    assert [s["values"] for s in json_lines(cli("solve", data, *model, "--json").out)] == y.tolist()
    assert cli("solve", data, *model, "--image", tmp_path / "row.png").status == 0
    assert (tmp_path / "row-4.png").read_bytes().startswith(b"\x89PNG")
    shown = cli(
        "solve", "-", *model, "--max-iterations", 1, stdin=json.dumps(x[0].tolist()).encode()
    )
    assert (shown.status, shown.out.endswith(" . .\n")) == (1, True)

    np.savez(tmp_path / "other.npz", inputs=x)
    for arguments, cause in (
        (["eval", *model], "pass --data"),
        (["eval", *model, "--data", tmp_path / "other.npz"], "no array named x"),
        (["eval", *model, "--data", data, "--depth", 3], "needs a model of circuits"),
        (["solve", data, *model, "--start", "1,1"], "--start has no effect"),
        (["train", "arrays"], "--data FILE.npz"),
        (["train", "arrays", "--data", tmp_path / "rows.csv"], "has no key 'x'"),
    ):
        result = cli(*arguments)
        assert (result.status, cause in result.err) == (2, True), result.err


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[0, 1]], [[0, 1], [1]], "x has 1 examples, and y has 2"),
        ([[0, 1], [1, -1, 0]], [0, 1], r"example 2: x\[1\] is -1, which is padding"),
        ([[0, 1], [-1]], [0, 1], "example 2: x is all padding"),
        ([[0, 1], [1]], [0, [1]], "example 2: y should be one label"),
        ([[1, 1], [1, -1]], [[1, 1], [1, 0]], "example 2: y has symbols where x is padding"),
        ([[0, 1]], [[-1, -1]], "no answer is scored"),
        ([[0.5, 1]], [[0, 1]], "x must hold integers, not float64"),
        ([[0, 1]], [[0, -2]], r"example 1: y\[1\] is -2, out of the range"),
        ([0, 1], [0, 1], r"example 1: x should be \[length\]"),
        ([[0, 10**12]], [[0, 1]], "out of the range"),
    ],
)
def test_bad_arrays_are_refused_with_their_place(x, y, message):
    with pytest.raises(InputError, match=message):
        ArrayTask(x, y, positions="sequence")


def test_a_model_refuses_symbols_that_it_has_not_seen(run):
    with pytest.raises(InputError, match=r"example 2: x\[0\] is 2, out of the range 0 to 1"):
        run.model.predict([[0, 1], [2, 0]])


class Shift(parts.Task):
    """Every cell takes the input at the top of its column."""

    positions, size = "grid", 4

    def __init__(self, symbols=2):
        self.symbols = self.input_symbols = symbols

    def draw(self, rng, size, count):
        x = rng.integers(self.symbols, size=(count, size, size))
        return x, np.repeat(x[:, :1], size, axis=1)

    def correct_step(self, x, values, xp):
        return xp.concatenate([x[:, :1], values[:, :-1]], axis=1)


class Above(parts.Block):
    def __init__(self, spec, gain=1.0):
        super().__init__(spec)
        self.embedding = keras.layers.Embedding(spec.input_symbols, spec.hidden_dim)
        self.dense, self.gain = keras.layers.Dense(spec.hidden_dim), gain

    def prepare(self, inputs, training):
        return self.gain * self.embedding(inputs["x"][:, :1])

    def iterate(self, prepared, state, training, hooks):
        return self.dense(ops.concatenate([prepared, state[:, :-1]], axis=1))


class Corner(parts.Faults):
    def __init__(self, value):
        self.value = value

    def __call__(self, rng, occasion):
        faults = np.full(occasion.shape, -1)
        faults[..., 0, 0] = self.value
        return faults


def test_a_users_task_block_and_faults_train_save_and_ask_for_consent(cli, tmp_path):
    faults = {"faulty": 1.0, "faults": f"{__name__}.Corner", "faults_options": {"value": 1}}
    recipe = small(steps=100, alpha=[0, 0], states="true", **faults) | {"loss": {}}
    recipe["model"] = {"hidden_dim": 8, "block": f"{__name__}.Above", "block_options": {"gain": 9}}
    run = keras_lss.train(recipe, tmp_path, task=Shift(3))
    assert (Batches(run.recipe)(0)[1]["unroll"]["faults"][..., 0, 0] == 1).all()
    assert keras_lss.score(run.model, sizes=[9], count=4)[0].accuracy == 1

    with pytest.raises(InputError, match=f"import and run {__name__}.Shift and {__name__}.Above"):
        keras_lss.load(tmp_path)
    consent = [f"--allow-import={name}" for name in run.recipe.imports]
    drawn = cli("generate", "--model", tmp_path, "--size", 9, "--count", 4, *consent).out
    scored = cli(
        "eval", "--model", tmp_path, "--data", "-", "--json", *consent, stdin=drawn.encode()
    )
    assert json.loads(scored.out)["solved"] == 4


class Clock(parts.Supervision):
    """Its loss is the iteration's number, and alpha."""

    def targets(self, lesson):
        return lesson.answers

    def losses(self, targets, logits, lesson):
        return 0 * logits[..., 0] + ops.cast(lesson.number, "float32") + lesson.alpha


def test_a_pool_carries_each_example_on_until_its_time_is_up():
    task = {"kind": f"{__name__}.Shift", "size": 3}
    settings = small(task, iterations=2, pool_iterations=6, alpha=[0.5, 0.5])
    settings["model"] |= {"stopping": "count", "stopping_options": {"iterations": 99}}
    recipe = load_recipe(settings | {"loss": {"kind": f"{__name__}.Clock"}})
    model = compiled_model(batches := Batches(recipe))
    with BatchPrefetcher(batches, 8) as ahead:
        losses = [fit_steps(model, recipe, range(n, n + 1), ahead)["loss"] for n in range(8)]
    assert losses == pytest.approx([2, 2, 4, 4, 6, 6, 2, 2])  # Two batches take turns.


def test_an_example_may_leave_its_pool_at_its_first_wrong_value():
    settings = small({"kind": f"{__name__}.Shift", "size": 3}, pool=16, pool_until="wrong")
    settings["model"] |= {"stopping": "count", "stopping_options": {"iterations": 99}}
    model, (x, y) = compiled(load_recipe(settings))
    _, found = map(np.asarray, model.objective((x, y))[1][1])
    wrong = ((found != y["unroll"]["values"]) & (found != model.empty)).reshape(16, -1)
    y["unroll"]["values"][:8] = np.where(found == model.empty, 0, found)[:8]  # These are right.
    (kept,) = model.objective((x, y))[1][2].values()
    assert wrong[8:].any()
    assert np.asarray(kept[-1]).tolist() == [1] * 8 + (~wrong[8:].any(axis=1)).tolist()


class Wild(Shift):
    def draw(self, rng, size, count):
        return np.full((2, count, size, size), 7)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"task.kind": f"{__name__}.Wild"}, r"Wild.draw: x\[0, 0, 0\] is 7"),
        ({"task.kind": f"{__name__}.Corner"}, "not a subclass of keras_lss.parts.Task"),
        ({"task.kind": "mase"}, "'maze'|import path"),
        ({"model.block": f"{__name__}.Shift"}, "not a subclass of"),
        (
            {"stages.all.unroll.faults": f"{__name__}.Corner"}
            | {"stages.all.unroll.faults_options": {"value": 9}},
            "Corner: should give -1 to 2",
        ),
        ({"stages.all.unroll.pool": 20}, "multiple of the 16"),
    ],
)
def test_a_part_that_does_not_fit_is_refused_and_leaves_no_folder(tmp_path, overrides, message):
    recipe = small({"kind": f"{__name__}.Shift", "size": 3})
    with pytest.raises(InputError, match=message):
        keras_lss.train(recipe, tmp_path / "run", overrides=overrides)
    assert not list(tmp_path.iterdir())


def test_the_example_task_is_one_file_and_a_recipe(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(folder := ROOT / "examples" / "addition")
    changes = {"stages": small(steps=200)["stages"], "validation.sizes": []}
    changes |= {key: small()[key] for key in ("model", "optimizer")}
    run = keras_lss.train(folder / "addition.toml", tmp_path, overrides=changes)
    assert logged(tmp_path, "loss")[200] < logged(tmp_path, "loss")[100]
    (example,) = run.model.task.generate(40)
    first, second, total = (
        bits @ 2 ** np.arange(40) for bits in (example.x % 2, example.x // 2, example.y)
    )
    assert (first + second) % 2**40 == total
