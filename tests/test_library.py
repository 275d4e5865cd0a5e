"""Training and scoring from Python, and a solver's manners as a Keras model."""

import copy
import json
import os

import keras
import numpy as np
import pytest
from helpers import (
    ROOT,
    VERSION_1,
    batch_at,
    json_lines,
    logged,
    tiny_recipe,
)

import keras_lss
from keras_lss import InputError, parts
from keras_lss.circuits import evaluate, generate, stack
from keras_lss.recipe.loading import load_recipe
from keras_lss.training.api import plan_run
from keras_lss.training.batches import Batches, BatchPrefetcher


class Watcher(keras.callbacks.Callback):
    def __init__(self):
        self.events, self.tables = [], []

    def on_train_begin(self, logs=None):
        self.events.append("begin")

    def on_train_batch_end(self, batch, logs=None):
        self.events.append(batch)
        self.tables.append(self.model.anchor.table.numpy().copy())
        self.model.stop_training = batch == 6

    def on_epoch_end(self, epoch, logs=None):
        self.events.append(("epoch", epoch, "solved/n16" in logs))

    def on_train_end(self, logs=None):
        self.events.append("end")


@pytest.mark.both_backends
def test_train_takes_a_dict_and_callbacks_and_goes_on_from_a_model(tmp_path, capsys):
    watched, history = Watcher(), keras.callbacks.CSVLogger(tmp_path / "history.csv")
    recipe = tiny_recipe(
        task={"nodes": 16},
        validation={"sizes": [16], "count": 4, "every": 5},
        run={"keep_checkpoints": True},
    )
    run = keras_lss.train(recipe, tmp_path / "a", seed=1, callbacks=[watched, history])
    assert watched.events == [
        "begin",
        *range(5),
        ("epoch", 0, True),
        5,
        6,
        ("epoch", 1, False),
        "end",
    ]
    assert not np.array_equal(*watched.tables[-2:])
    np.testing.assert_array_equal(run.model.anchor.table.numpy(), watched.tables[-1])
    assert (run.metrics["steps"], run.metrics["seed"]) == (7, 1)
    assert len((tmp_path / "history.csv").read_text().splitlines()) == 3
    assert list(logged(run.path, "solved/n16")) == [5, 7]
    kept = keras_lss.load(run.path / "checkpoints" / "step-000005.keras")
    np.testing.assert_array_equal(kept.anchor.table.numpy(), watched.tables[4])
    said = capsys.readouterr().err
    assert ("undertrained" in said, "on cpu:0" in said) == (True, True)

    still = {"optimizer.learning_rate": 1e-12, "stages.all.steps": 1, "validation.sizes": [6]}
    further = keras_lss.train(tiny_recipe(), tmp_path / "b", init=run, overrides=still)
    assert list(logged(further.path, "solved/n6")) == [0, 1]
    np.testing.assert_allclose(further.model.anchor.table.numpy(), watched.tables[-1], atol=1e-6)


def test_a_model_that_does_not_fit_is_refused_and_leaves_no_folder(tmp_path):
    with pytest.raises(InputError, match="modulus: 23 -> 3"):
        keras_lss.train(tiny_recipe(), tmp_path / "run", init="ds_ec")
    assert not list(tmp_path.iterdir())


def test_train_takes_a_files_circuits_and_no_others(cli, tmp_path):
    data = tmp_path / "circuits.jsonl"
    data.write_text(
        '{"circuit": "b = a * a; a = 2"}\n{"circuit": "a = 1; b = a; c = b; d = c + a"}'
    )
    plan = plan_run(tiny_recipe(), {"run.data": data})
    answers = {
        tuple(row)
        for s in range(5)
        for row in batch_at(plan.recipe, s, plan.given)["one_step"]["values"]
    }
    assert answers == {(1, 2, 3, 3), (1, 1, 1, 2)}

    run = keras_lss.train(tiny_recipe(), tmp_path / "run", data=data)
    assert (run.recipe.task.nodes, run.recipe.task.max_depth) == (4, 3)
    (run.path / "metrics.json").unlink()
    data.write_text(data.read_text().replace("a = 2", "a = 0"))
    assert "has changed" in cli("train", run.path / "recipe.toml", "--out", run.path).err
    data.write_text('{"circuit": "a = 1", "values": {"a": 2}}')
    assert "line 1: its values" in cli("train", "smoke", "--data", data).err


def test_score_has_the_keys_of_eval(cli, shipped):
    printed = json_lines(cli("eval", "--sizes=12,32", "--count=8", "--json").out)
    scores = keras_lss.score(shipped, sizes=[12, 32], count=8)
    for score, row in zip(scores, printed, strict=True):
        assert json.loads(json.dumps({key: getattr(score, key) for key in row})) == row


def test_workers_draw_the_batches_that_a_thread_does():
    batches = Batches(load_recipe(tiny_recipe()))
    with BatchPrefetcher(batches, end=10, workers=2) as ahead:
        drawn = [*ahead.batches(range(3, 6)), *ahead.batches(range(6, 10))]
    np.testing.assert_equal(drawn, [batches(step) for step in range(3, 10)])


class Flat(parts.Anchor):
    def next_state(self, hidden, logits, seed):
        return logits


class ByNode(parts.StoppingRule):
    def __call__(self, iteration):
        return iteration.values == iteration.before


class Mean(parts.Supervision):
    def losses(self, targets, logits, lesson):
        return keras.ops.mean(logits)


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("model.anchor", f"{__name__}.Flat", "should return the shape"),
        ("model.anchor", "keras.layers.Identity", "not a subclass of keras_lss.parts.Anchor"),
        ("model.stopping", f"{__name__}.ByNode", "should return the shape"),
        ("model.stopping", "count", "does not take these options"),
        ("model.block", "keras.layers.Flatten", "should return the shape"),
    ],
)
def test_a_part_that_does_not_fit_is_refused_by_name(tmp_path, key, name, message):
    with pytest.raises(InputError, match=f"{key} {name}: .*{message}"):
        keras_lss.train(tiny_recipe(), tmp_path, overrides={key: name})


def test_a_loss_that_does_not_fit_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"the loss Mean: .*a loss for each node"):
        keras_lss.train(tiny_recipe(), tmp_path, overrides={"loss.kind": f"{__name__}.Mean"})


@pytest.mark.parametrize(
    "source",
    [
        *("provable", "ladder/recurrent", "ladder/cot"),
        *(path.parent for path in sorted(VERSION_1.glob("*/model.keras"))),
    ],
    ids=lambda source: str(source).rpartition("/")[2],
)
def test_summary_counts_the_weights(source):
    model, lines = keras_lss.load(source, allow_import="keras.layers.Dense"), []
    model.summary(print_fn=lambda text, **_: lines.append(text))
    assert f"Total params: {model.count_params():,}" in "".join(lines)


@pytest.mark.both_backends
def test_predict_solves_stacked_circuits_and_survives_bad_input(shipped):
    circuits = [*generate(9), *generate(12)]
    for bad in (np.zeros((2, 3)), stack(circuits) | {"literals": np.full((2, 12), 25)}):
        with pytest.raises(InputError):
            shipped.predict(bad)
    values = shipped.predict_on_batch(stack(circuits))
    assert values.tolist() == [[*evaluate(circuits[0]), -1, -1, -1], [*evaluate(circuits[1])]]


def test_a_recipes_model_is_evaluated_and_fitted_as_any_keras_model(shipped):
    circuits = list(generate(9, 4))
    x, y = stack(circuits), np.stack([evaluate(circuit) for circuit in circuits])
    model = copy.deepcopy(shipped)
    assert model.evaluate(x, y, return_dict=True, verbose=0)["solved"] == 1
    model.compile(keras.optimizers.SGD(0.1), unroll=keras_lss.Unroll(iterations=1))
    model.fit(x, y, verbose=0)
    assert not np.array_equal(model.anchor.table.numpy(), shipped.anchor.table.numpy())
    with pytest.raises(InputError, match="Use `save`"):
        model.quantize("int8")
    with pytest.raises(InputError, match="a baseline takes"):
        keras_lss.load("ladder/recurrent").evaluate(x, y)


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # Here the work outweighs the compiling.
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    notebook = nbformat.read(ROOT / "examples" / "tutorial.ipynb", as_version=4)
    check = "assert scores[0].accuracy > 0.9 and 2 in answers.values() and 1 in answers.values()"
    check += " and own.accuracy > 0.9 and scores[-1].accuracy > 0.85"  # Past the trained sizes.
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    nbclient.NotebookClient(notebook, timeout=600).execute(
        env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert any(
        "image/png" in o.get("data", ()) for c in notebook.cells for o in c.get("outputs", ())
    )
