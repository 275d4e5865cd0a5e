import copy
import csv
import json
import pickle
import shutil
import tomllib
from functools import partial

import keras
import numpy as np
import pytest
from helpers import ROOT, resume_from, solver, tiny_recipe

import keras_lss
from keras_lss import InputError
from keras_lss.circuits import parse, stack
from keras_lss.comparison import studies
from keras_lss.recipe.loading import load_recipe, to_toml
from keras_lss.runtime.shipped import find_model
from keras_lss.tasks.circuits import exact
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.tasks.circuits.task import TokenSolution
from keras_lss.training.api import lead, plan_run

BLOCK = "gated_block.GatedBlock"
PARTS = [BLOCK, "gumbel.GumbelAnchor", "confident.StopWhenConfident"]
SHORT = {
    "stages.all.steps": 20,
    "stages.all.one_step": False,
    "run.checkpoint_every": 10,
    "validation.sizes": [],
    "optimizer.kind": "adamw",
}


@pytest.fixture
def in_process(monkeypatch):
    """Do a study's jobs here, which spares a backend's start for each. Lists those done."""
    done = []

    def run_jobs(jobs, *_):
        for job in jobs:
            pickle.loads(pickle.dumps(job.call))()
            done.append(job.name)
        return {}

    monkeypatch.setattr("keras_lss.comparison.runs.run_jobs", run_jobs)
    return done


def test_a_users_parts_go_through_train_resume_save_load_and_compare(
    cli, tmp_path, monkeypatch, in_process
):
    for example in ("custom_block", "parts"):
        monkeypatch.syspath_prepend(ROOT / "examples" / example)
    sizes = {"hidden_dim": 16, "num_heads": 4, "value_dim": 24, "num_mlps": 4, "mlp_dim": 192}
    gated = tomllib.loads((ROOT / "examples/custom_block/gated.toml").read_text())["model"]
    block = gated | sizes | {"block_options": gated.get("block_options", {}) | {"num_mlps": 1}}
    own = load_recipe({"extends": ROOT / "examples/parts/own_parts.toml", "model": block}, SHORT)
    recipe, first = tmp_path / ".own.toml", tmp_path / "runs" / "own-seed0"
    recipe.write_text(to_toml(own))
    resume_from(10, monkeypatch, lambda: cli("train", recipe, "--out", first))
    trained = (first / "model.keras").read_bytes()

    result = keras_lss.compare(
        {"own": own.model_dump(exclude_none=True)}, tmp_path, sizes=[12], count=3
    )
    assert (result.failures, (first / "model.keras").read_bytes()) == ({}, trained)
    assert result.table == (tmp_path / "table.md").read_text()
    assert "| `own` † | 0 |" in result.table
    assert result.figure.axes[0].lines[0].get_xdata().tolist() == [12]
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    with (tmp_path / "circuits.csv").open() as file:
        depths = [int(row["depth"]) for row in csv.DictReader(file)]
    assert depths == [exact.depths(c).max() for c in own.task.task.generate(12, 3, seed=0)]

    named = shutil.copy(recipe, tmp_path / "own.toml")
    command = ("compare", named, "--sizes=12", "--count=3", "--out", tmp_path)
    assert cli(*command).out.endswith(result.table)
    assert in_process == ["own-seed0"]
    assert "different recipe" in cli(*command, "--set=loss.options.gamma=3").err
    next(tmp_path.glob("scores/*.csv")).write_text("nodes\n8\n")
    assert "delete it" in cli(*command).err

    refused = cli("solve", "-", "--model", first, "--allow-import", BLOCK, stdin=b"a = 1")
    assert (refused.status, f"--allow-import {PARTS[1]}" in refused.err) == (2, True)
    with pytest.raises(InputError, match="would import"):
        keras_lss.load(first, allow_import="another.Block")
    with pytest.raises((InputError, TypeError), match="if you trust"):
        keras.saving.load_model(first / "model.keras")
    model = copy.deepcopy(keras_lss.load(first, allow_import=PARTS))
    assert not np.allclose(model.block.gate.numpy(), 1)
    assert (model.anchor.temperature, model.stopping.threshold) == (0.5, 0.4)


def test_a_plain_keras_layer_is_given_the_names():
    model = solver(block="keras.layers.Dense", block_options={"units": 96})
    inputs = model_inputs(stack([parse(f"a = 1; b = 2; c = {name}") for name in "ab"]))
    encoded = model.encode(inputs)
    logits = np.asarray(model.iterate(encoded, model.hold(encoded, np.zeros((2, 3), "int32")))[0])
    assert not np.allclose(logits[0, 2], logits[1, 2])


@pytest.mark.parametrize(
    ("block", "options", "message"),
    [
        ("no_such_module.Block", {}, "PYTHONPATH"),
        ("json.loads", {}, "not a subclass of keras.layers.Layer"),
        ("keras.layers.Dense", {}, "these options"),
        ("keras.layers.Flatten", {}, "should return the shape"),
        ("keras.layers.Add", {}, "fails when called"),
    ],
)
def test_a_block_that_does_not_fit_is_refused(block, options, message):
    with pytest.raises(InputError, match=message):
        solver(block=block, block_options=options)


def test_compare_takes_a_users_arrays_and_scores_again_only_what_is_new(tmp_path, in_process):
    x, longer = (np.random.default_rng(0).integers(2, size=(16, length)) for length in (6, 20))
    short = {"stages": {"all": {"steps": 40, "unroll": {"batch": 8, "iterations": 1}}}}
    recipe = {"task": {"kind": "arrays"}, "loss": {"kind": "self_scheduled"}, **short}
    recipe["model"] = {"hidden_dim": 8, "num_layers": 1, "mlp_dim": 8}
    recipe["optimizer"] = {"kind": "adamw", "learning_rate": 0.05, "warmup_steps": 0}
    compare = partial(keras_lss.compare, {"flip": recipe}, tmp_path / "out")
    result = compare(task=keras_lss.ArrayTask(x, 1 - x), data=(longer, 1 - longer))
    assert result.table.startswith("% of examples solved")
    assert "| `flip` | 0 | 100 |" in result.table
    assert [bar.get_height() for bar in result.figure.axes[0].patches] == [100]
    assert result.figures["iterations"].axes[0].lines[0].get_ydata()[-1] == 100

    wrong = np.concatenate([longer[:4], 1 - longer[4:]])
    np.savez(tmp_path / "=test.npz", x=longer, y=wrong)
    for _ in range(2):
        result = compare(task=keras_lss.ArrayTask(x, 1 - x), data=tmp_path / "=test.npz")
    assert (result.results[0].solved("=test.npz"), in_process) == (0.75, ["flip-seed0"] * 2)
    with (tmp_path / "out" / "circuits.csv").open() as file:
        assert [row["file"] for row in csv.DictReader(file)] == ["'=test.npz"] * 16
    with pytest.raises(InputError, match="has changed"):
        compare(task=keras_lss.ArrayTask(x, x), data=(longer, longer))


def test_a_trained_models_scores_follow_its_weights(cli, tmp_path, in_process):
    run = shutil.copytree(find_model("provable").parent, tmp_path / "mine-seed0")
    lone = shutil.copy(run / "model.keras", tmp_path / "lone.keras")
    compare = partial(keras_lss.compare, [run, lone], tmp_path / "out", sizes=[12], count=4)
    for _ in range(2):
        before = compare()
    assert [(r.method, r.seed, r.solved(12)) for r in before.results] == [
        ("mine", 0, 1),
        ("lone", None, 1),
    ]
    assert in_process == ["mine-seed0", "lone"]

    model = keras_lss.load(run)
    model.set_weights([0 * weight for weight in model.get_weights()])
    model.save(run / "model.keras")
    assert [result.solved(12) for result in compare().results] == [0, 1]
    assert in_process[2:] == ["mine-seed0"]


def test_the_shipped_study_trains_nothing_and_sets_the_authors_curve_beside_ours(
    cli, tmp_path, monkeypatch, in_process
):
    monkeypatch.setitem(studies._STUDIES["shipped"], "counts", {8: 2, 16: 99, 2**30: 1})
    result = cli("reproduce", "--shipped", "--rungs=ds", "--count=3", "--out", tmp_path)
    assert (result.status, (tmp_path / "runs").exists()) == (0, False), result.err
    with (tmp_path / "figure.csv").open() as file:
        rows = list(csv.DictReader(file))
    ours = [(r["method"], r["nodes"], r["circuits"], r["solved"]) for r in rows[:2]]
    assert ours == [("ladder-ds", "8", "2", "100.0"), ("ladder-ds", "16", "3", "100.0")]
    assert [rows[-1][key] for key in ("source", "nodes", "all_factors")] == [
        "authors",
        "128",
        "94.1",
    ]


def test_a_rung_that_starts_from_anothers_steps_ends_as_it_would_alone(tmp_path, capsys):
    def trained(name, states, shares=True, seed=0):
        last = {"steps": 3, "unroll": {"circuits": 4, "iterations": 2, "states": states}}
        plan = plan_run(tiny_recipe(stages={"last": last}), {"seed": seed}, tmp_path / name)
        run = lead(studies._sharing_its_start(plan) if shares else plan)
        return "resuming" in capsys.readouterr().err, run.model.get_weights()

    first, second = trained("first", "true"), trained("second", "own")
    alone = trained("alone", "own", shares=False)
    assert (first[0], second[0], trained("other", "own", seed=1)[0]) == (False, True, False)
    assert all(map(np.array_equal, second[1], alone[1]))
    assert not all(map(np.array_equal, first[1], alone[1]))
    assert load_recipe(tmp_path / "second" / "recipe.toml").stages["last"].unroll.states == "own"


def test_the_study_measures_repair_and_when_nodes_first_fill(shipped):
    found = studies._repair_and_fill(shipped, faults=(32, 8), fills=(32, 8), seed=2026)
    assert (set(found["recovered"].values()), found["never_filled"]) == ({1}, 0)
    assert sum(found["first_fill"][2]) == 8 * 32
    assert found["line"]["slope"] == pytest.approx(1, abs=0.05)


def test_all_factors_is_the_stricter_score_and_names_are_drawn_on_request(
    shipped, monkeypatch, tmp_path
):
    def solve_many(self, circuits, max_iterations, names_seed):
        for number, circuit in enumerate(circuits):
            yield TokenSolution(self.task.answers(circuit), names_seed, number != 0, number != 1)

    monkeypatch.setattr(keras_lss.LatentSolver, "solve_many", solve_many)
    (result,) = keras_lss.score(shipped, 8, 4, names_seed=7, csv=tmp_path / "rows.csv")
    assert (result.solved, result.all_factors, result.names_seed) == (3, 2, 7)
    assert result.max_iterations == 7
    with (tmp_path / "rows.csv").open() as file:
        assert [row["all_factors"] for row in csv.DictReader(file)] == ["0", "0", "1", "1"]


def test_the_diagnostic_runs_a_set_number_of_iterations(cli, tmp_path):
    def evaluate(iterations):
        flags = (
            "--sizes=32",
            "--count=16",
            "--iterations",
            iterations,
            "--csv",
            tmp_path / "c.csv",
        )
        return json.loads(cli("eval", *flags, "--json").out)

    short, enough = evaluate(2), evaluate("depth+2")
    assert (short["solved"], short["mean_iterations"]) == (0, 2)
    assert (enough["solved"], enough["diagnostic"]) == (16, "iterations=depth+2")
    with (tmp_path / "c.csv").open() as file:
        rows = {
            (int(r["iterations"]) - int(r["depth"]), r["diagnostic"]) for r in csv.DictReader(file)
        }
    assert rows == {(2, "iterations=depth+2")}
    assert cli("eval", "--iterations=many").status == 2
