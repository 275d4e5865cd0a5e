import copy
import csv
import filecmp
import json
import pickle
import re
import shutil
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial

import keras
import numpy as np
import psutil
import pytest
from distributed import LocalCluster
from helpers import ROOT, resume_from, tiny_recipe

import keras_lss
from keras_lss import InputError, LatentSolver
from keras_lss.circuits import parse, stack
from keras_lss.comparison import measuring
from keras_lss.comparison.folder import rows_by
from keras_lss.comparison.study import Study
from keras_lss.layers.basics import blank_weights
from keras_lss.spec import ModelSpec
from keras_lss.storage import build_model
from keras_lss.recipe.loading import load_recipe, to_toml
from keras_lss.runtime.backend import compile_function
from keras_lss.tasks.circuits import exact
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.training.plan import training_flops
from keras_lss.training.run_folder import RunFolder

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
            for call in pickle.loads(pickle.dumps(job.calls)):
                call()
            done.append(job.name)
        return {}

    monkeypatch.setattr("keras_lss.comparison.folder.run_jobs", run_jobs)
    return done


def test_a_users_parts_go_through_train_resume_save_load_and_compare(
    cli, tmp_path, monkeypatch, in_process
):
    for example in ("custom_block", "parts"):
        monkeypatch.syspath_prepend(ROOT / "examples" / example)
    sizes = {"hidden_dim": 16, "num_heads": 4, "value_dim": 24, "num_mlps": 4, "mlp_dim": 192}
    block = {"block": BLOCK, "block_options": {"num_mlps": 1}, **sizes}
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
    next((tmp_path / "scores").iterdir()).write_text("nodes\n8\n")
    assert "delete it" in cli(*command).err

    refused = cli("solve", "-", "--model", first, "--allow-import", BLOCK, stdin=b"a = 1")
    assert (refused.status, f"--allow-import {PARTS[1]}" in refused.err) == (2, True)
    with pytest.raises(InputError, match="would import"):
        keras_lss.load(first, allow_import="another.Block")
    with pytest.raises((InputError, TypeError), match="if you trust"):
        keras.saving.load_model(first / "model.keras")
    model = copy.deepcopy(keras_lss.load(first, allow_import=PARTS))
    assert not np.allclose(model.block.layer.gate.numpy(), 1)
    assert (model.anchor.temperature, model.stopping.threshold) == (0.5, 0.4)


def test_each_example_of_a_part_is_short_and_its_recipe_loads():
    files = list((ROOT / "examples" / "parts").glob("*.py"))
    assert [len(file.read_text().splitlines()) < 40 for file in files] == [True] * 3
    assert load_recipe(ROOT / "examples" / "custom_block" / "gated.toml").model.imports == [BLOCK]


def test_a_plain_keras_layer_is_given_the_names():
    model = LatentSolver(block="keras.layers.Dense", block_options={"units": 96})
    inputs = model_inputs(stack([parse(f"a = 1; b = 2; c = {name}") for name in "ab"]))
    logits = np.asarray(compile_function(model, model)(inputs | {"values": inputs["literals"]}))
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
        LatentSolver(block=block, block_options=options)


def test_a_run_resumes_when_its_dask_worker_is_killed_and_the_table_is_the_local_one(
    cli, tmp_path, request
):
    recipe, run = tmp_path / "tiny.toml", tmp_path / "cluster" / "runs" / "tiny-seed0"
    stages = {"all": {"steps": 300, "one_step": {"circuits": 4}}}
    tiny = tiny_recipe(stages=stages, run={"checkpoint_every": 20})
    recipe.write_text(to_toml(load_recipe(tiny)))
    command = ("compare", recipe, "--sizes=6", "--count=32", "--out")

    def kill_the_busy_worker():
        while not (run / "checkpoint.npz").exists() and workers[0].poll() is None:
            time.sleep(0.005)
        next(worker for worker in workers if worker.children()).kill()

    with dask_cluster(tmp_path) as (address, workers):
        threading.Thread(target=kill_the_busy_worker, daemon=True).start()
        on_cluster = cli(*command, tmp_path / "cluster", "--dask", address)
    assert on_cluster.status == 0, on_cluster.err
    first, second = json.loads((run / "run.json").read_text())["starts"]
    assert 0 == first["step"] < second["step"] < 300

    request.getfixturevalue("in_process")
    local = cli(*command, tmp_path / "local")
    minutes = re.compile(r"[0-9.]+ \|\n\n% of nodes")
    assert minutes.sub("", on_cluster.out) == minutes.sub("", local.out)
    assert filecmp.cmp(*(tmp_path / out / "circuits.csv" for out in ("cluster", "local")), False)


@contextmanager
def dask_cluster(folder):
    """A scheduler and two worker processes, all on loopback."""
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=quiet) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        command += ["--no-nanny", "--nthreads=1", f"--local-directory={folder / 'dask'}"]
        workers = [psutil.Popen(command) for _ in range(2)]
        try:
            yield cluster.scheduler_address, workers
        finally:
            for worker in workers:
                if worker.poll() is None:
                    worker.kill()
                    worker.wait()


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


def test_the_study_measures_sizes_depths_repair_and_filling(shipped, tmp_path):
    study = Study({}, {32: 99, 2**30: 1}, {32: 8}, {6: 8, 20: 99}, large_nodes=32).with_at_most(8)
    files = {key: tmp_path / key for key in ("solved", "depth", "sharpened", "inside")}
    measuring.measure(shipped, study, files)

    shallow, deep = rows_by("depth", files["depth"]).values()
    assert [(row["nodes"], row["depth"], row["solved"]) for row in deep] == [(32, 20, 1)] * 8
    assert max(row["iterations"] for row in shallow) < 20 < min(row["iterations"] for row in deep)
    assert list(rows_by("nodes", files["solved"])) == [32]  # The other size has too many names.
    assert files["sharpened"].read_text() == files["solved"].read_text()  # It ships sharpened.
    inside = json.loads(files["inside"].read_text())
    assert (set(inside["recovered"].values()), inside["never_filled"]) == ({1}, 0)
    assert sum(inside["first_fill"][2]) == 8 * 32
    assert inside["line"]["slope"] == pytest.approx(1, abs=0.05)


def test_a_sweep_ends_where_none_is_solved(shipped, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "iteration_cap", lambda nodes: 2)
    measuring.measure(shipped, Study({}, {32: 8, 64: 8}, {}, {}), {"solved": tmp_path / "s"})
    assert list(rows_by("nodes", tmp_path / "s")) == [32]


def save_untrained(recipe, out, task):
    folder = RunFolder(out, load_recipe(recipe))
    out.mkdir()
    with blank_weights():
        build_model(ModelSpec.of(folder.recipe)).save(out / "model.keras")
    shutil.copy(recipe, out / "recipe.toml")
    folder.finish({"parameters": 1, "training_seconds": 60})


def test_the_suite_gives_up_on_a_transformer_that_never_stops(tmp_path, monkeypatch, in_process):
    def never_stopping(examples):
        return (keras_lss.Solution(np.array([-1]), 9, False) for _ in examples)

    monkeypatch.setattr("keras_lss.api.comparing.train", save_untrained)
    monkeypatch.setattr("keras_lss.api.scoring._solver", lambda *_: never_stopping)
    rungs = ["parity_check-unrounded", "parity_check-transformer"]
    study = keras_lss.reproduce(tmp_path, family="chomsky", quick=True, rungs=rungs, count=2)
    assert [[*map(len, run.sets.values())] for run in study.results] == [[2, 2], [2, 0]]
    assert "count as 0 past the first size at which no example stopped" in study.table
    assert [len(axes.lines) for axes in study.figures["rounding"].axes] == [2]


def test_flops_count_each_weight_and_attention():
    recipe = load_recipe("smoke")  # 500 steps of 48 circuits of 12 nodes; heads of 32 + 12.
    assert training_flops(recipe, 1_000) == 500 * 48 * 3 * 2 * 12 * (1_000 + 12 * 4 * 44)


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
