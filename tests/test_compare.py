import copy
import csv
import json
import shutil
import subprocess
import sys
from itertools import islice

import keras
import numpy as np
import pytest
from helpers import ROOT, json_lines, resume_from

import keras_lss
from keras_lss import InputError, LatentSolver
from keras_lss.circuits import parse, stack
from keras_lss.circuits.inputs import model_inputs
from keras_lss.comparison.plan import plan
from keras_lss.comparison.report import Comparison, solved_against_size
from keras_lss.comparison.results import Result
from keras_lss.comparison.table import as_markdown
from keras_lss.comparison.workers import Job, run_jobs, worker_environment
from keras_lss.recipe.loading import load_recipe, to_toml
from keras_lss.runtime.backend import compile_function
from keras_lss.scoring.rows import row_of
from keras_lss.scoring.scores import Attempt
from keras_lss.training.cost import training_flops

BLOCK = "gated_block.GatedBlock"
PARTS = [BLOCK, "gumbel.GumbelAnchor", "confident.StopWhenConfident"]
SHORT = {
    "stages.all.steps": 20,
    "stages.all.one_step": False,
    "run.checkpoint_every": 10,
    "validation.sizes": [],
    "optimizer.kind": "adamw",
}


def test_a_users_parts_go_through_train_resume_save_load_and_compare(cli, tmp_path, monkeypatch):
    for example in ("custom_block", "parts"):
        monkeypatch.syspath_prepend(ROOT / "examples" / example)
    sizes = {"hidden_dim": 16, "num_heads": 4, "value_dim": 24, "num_mlps": 4, "mlp_dim": 192}
    block = {"block": BLOCK, "block_options": {"num_mlps": 1}, **sizes}
    own = load_recipe({"extends": ROOT / "examples/parts/own_parts.toml", "model": block}, SHORT)
    recipe, first = tmp_path / ".own.toml", tmp_path / "runs" / "own-seed0"
    recipe.write_text(to_toml(own))
    resume_from(10, monkeypatch, lambda: cli("train", recipe, "--out", first))
    trained = (first / "model.keras").read_bytes()

    options = {"out": tmp_path, "seeds": [0, 1], "sizes": [8, 12], "count": 3}
    result = keras_lss.compare({"own": own.model_dump(exclude_none=True)}, **options)
    assert (result.failures, (first / "model.keras").read_bytes()) == ({}, trained)
    assert result.table == (tmp_path / "table.md").read_text()
    assert "| `own` † | 0, 1 |" in result.table
    assert result.figure.axes[0].lines[0].get_xdata().tolist() == [8, 12]
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    with (tmp_path / "circuits.csv").open() as file:
        rows = [(r["seed"], r["nodes"], r["nodes_by_depth"]) for r in csv.DictReader(file)]
    assert [row[:2] for row in rows[::3]] == [("0", "8"), ("0", "12"), ("1", "8"), ("1", "12")]
    assert [row[1:] for row in rows[:6]] == [row[1:] for row in rows[6:]]

    named = shutil.copy(recipe, tmp_path / "own.toml")
    command = ("compare", named, "--seeds=0,1", "--sizes=8,12", "--count=3", "--out", tmp_path)
    logs = [log.read_bytes() for log in sorted((tmp_path / "logs").iterdir())]
    assert cli(*command).out.endswith(result.table)
    assert [log.read_bytes() for log in sorted((tmp_path / "logs").iterdir())] == logs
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
        ("keras.layers.Flatten", {}, "must keep its input's shape"),
        ("keras.layers.Add", {}, "fails when called"),
    ],
)
def test_a_block_that_does_not_fit_is_refused(block, options, message):
    with pytest.raises(InputError, match=message):
        LatentSolver(block=block, block_options=options)


def test_the_plan_is_every_recipe_by_every_grid_point_by_its_seeds():
    grid = ["model.num_heads=3,6", "stages.skewed.skew=[3, 0],[0, 0]"]
    entries = plan(["ds", "ds_ec@7"], [0, 1], grid, ["loss.label_smoothing=0.2"])
    assert len({entry.name for entry in entries}) == 12
    last = entries[-1].recipe
    assert (last.seed, last.model.num_heads, last.stages["skewed"].skew) == (7, 6, [0, 0])
    assert last.loss.label_smoothing == 0.2
    assert [e.name for e in plan(["ds", "paper/ds"], [0], [], [])] == ["ds-seed0", "paper-ds-seed0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ds", "ds"], "listed twice"),
        (["feedforward", "--sharpness=2"], "no effect"),
        (["ds", "--set=stages.deep.unroll.circuits=100000000"], "GB of memory"),
        (["ds", "--grid=model.heads=1,2"], "did you mean"),
        (["ds", "--seeds=one"], "--seeds"),
        (["cot", "--sizes=512"], "256 names"),
        (["ds", "--sizes=0"], "nodes"),
    ],
)
def test_a_bad_comparison_is_refused_before_anything_is_written(cli, tmp_path, arguments, message):
    result = cli("compare", *arguments, "--out", tmp_path / "out")
    assert (result.status, message in result.err) == (2, True)
    assert not (tmp_path / "out").exists()


def test_a_failed_job_is_reported_and_the_others_go_on(tmp_path):
    good, bad = ["generate", "--nodes=2"], ["solve", str(tmp_path / "missing")]
    jobs = [Job("bad", [bad, good], tmp_path / "bad"), Job("good", [good, good], tmp_path / "good")]
    failures = run_jobs(jobs, at_once=1)
    assert list(failures) == ["bad"]
    assert "cannot be read" in failures["bad"]
    assert "circuit" not in (tmp_path / "bad").read_text()
    assert len(json_lines((tmp_path / "good").read_text())) == 2


def planted_result(entry, wrong_circuits):
    circuit = parse("c = b * b; b = a + a; a = 1")
    solution = keras_lss.Solution({}, 4, converged=True)
    attempts = [Attempt(circuit, solution, [i >= wrong_circuits] * 2 + [True]) for i in range(4)]
    return Result(entry, 1_000, 2e12, 90, [row_of(i, a) for i, a in enumerate(attempts)])


def test_the_report_lists_every_seed_and_labels_what_is_not_ours():
    entries = plan(["ds@0,1", "ds_own"], [0], [], [])
    results = [planted_result(e, wrong) for e, wrong in zip(entries, (0, 2, 0), strict=True)]
    row = results[1].rows[0]
    assert (row["first_wrong_node"], row["first_wrong_depth"], row["depth"]) == ("b", 1, 2)

    table = as_markdown(results, {"ds-seed2": "the loss is NaN"}, 3)
    assert "| `ds` † | 0, 1 | 75.0 (100, 50.0) | 1,000 | 2 | 1.5 |" in table
    assert "| `ds_own` | 0 | 100 |" in table
    assert "| `ds` † | 100 | 75.0 | 75.0 |  |" in table
    assert "Failed: `ds-seed2`: the loss is NaN" in table

    ours, theirs = solved_against_size(results).axes
    (published,) = (line for line in theirs.lines if line.get_label() == "Discrete LSS")
    assert (published.get_ydata()[-1], "authors" in theirs.get_title()) == (94.1, True)
    assert published.get_color() == ours.lines[0].get_color() != ours.lines[1].get_color()
    assert {"ds (undertrained)", "ds_own"} < {text.get_text() for text in ours.texts}


def test_a_recipes_name_stays_text_and_tasks_may_differ(tmp_path):
    name = "=1+2|x`<b>$\\bad$"
    results = [planted_result(entry, 0) for entry in plan({name: "ds", "b": "smoke"}, [0], [], [])]
    table = as_markdown(results, {}, 3)
    Comparison(tmp_path, results, {}, table, {"figure": solved_against_size(results)}).write()
    assert "| =1+2\\|x\\`&lt;b&gt;" in table
    assert "The tasks differ" in table
    with (tmp_path / "circuits.csv").open() as file:
        assert next(csv.DictReader(file))["method"] == f"'{name}"


def test_workers_end_with_their_parent(tmp_path):
    """The worker would print circuits for ever, into a pipe whose end shows when it dies."""
    parent = (
        "import pathlib, subprocess, time; from keras_lss.comparison import workers\n"
        "job = workers.Job('j', [['generate', '--nodes=8', '--count=999999999']], "
        "pathlib.Path('/dev/stdout'))\n"
        "worker = workers._start(job, 0, 1); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", parent], stdout=subprocess.PIPE) as process:
        assert b"circuit" in process.stdout.readline()
        process.kill()
        assert sum(1 for _ in islice(process.stdout, 100_000)) < 100_000


def test_workers_share_the_gpus_and_take_memory_as_they_need_it(monkeypatch):
    monkeypatch.setattr("keras_lss.runtime.machine.installed_gpus", lambda: ["H100"] * 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3")
    environments = [worker_environment(slot) for slot in range(3)]
    assert [each["CUDA_VISIBLE_DEVICES"] for each in environments] == ["1", "3", "1"]
    assert environments[0]["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert environments[0]["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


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
