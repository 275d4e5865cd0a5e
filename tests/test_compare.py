import csv
import json

import keras
import numpy as np
import pytest
from helpers import ROOT, json_lines, resume_from

import keras_lss
from keras_lss import InputError, LatentSolver
from keras_lss.backend import compile_function
from keras_lss.circuits import parse, stack
from keras_lss.comparison.figure import solved_against_size
from keras_lss.comparison.plan import plan
from keras_lss.comparison.results import Result
from keras_lss.comparison.table import as_markdown
from keras_lss.comparison.workers import Job, run_jobs
from keras_lss.evaluation.rows import row_of
from keras_lss.evaluation.scores import Attempt
from keras_lss.models.inputs import model_inputs
from keras_lss.recipe.loading import load_recipe
from keras_lss.training.cost import training_flops

EXAMPLE = ROOT / "examples" / "custom_block"
BLOCK = "gated_block.GatedBlock"
SHORT = [
    "--set=stages.all.steps=20",
    "--set=run.checkpoint_every=10",
    "--set=validation.sizes=[]",
    "--set=model.block_options.num_mlps=1",
    "--set=optimizer.kind=adamw",
]


@pytest.mark.ci_backend("jax")
def test_a_users_block_goes_through_train_resume_and_compare(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLE), prepend=":")
    recipe, first = EXAMPLE / "gated.toml", tmp_path / "runs" / "gated-seed0"
    resume_from(10, monkeypatch, lambda: cli("train", recipe, "--out", first, *SHORT))
    trained = (first / "model.keras").read_bytes()

    command = ("compare", recipe, "--seeds=0,1", "--sizes=8,12", "--count=3", "--out", tmp_path)
    result = cli(*command, *SHORT)
    assert result.status == 0, result.err
    assert ("seed0: train" in result.err, "seed1: train" in result.err) == (False, True)
    assert (first / "model.keras").read_bytes() == trained
    assert result.out == (tmp_path / "table.md").read_text()
    assert "| `gated` † | 0, 1 |" in result.out
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    with (tmp_path / "circuits.csv").open() as file:
        rows = [(r["seed"], r["nodes"], r["nodes_by_depth"]) for r in csv.DictReader(file)]
    assert [row[:2] for row in rows[::3]] == [("0", "8"), ("0", "12"), ("1", "8"), ("1", "12")]
    assert [row[1:] for row in rows[:6]] == [row[1:] for row in rows[6:]]

    again = cli(*command, *SHORT)
    assert (again.out, "logged in" in again.err) == (result.out, False)
    assert "different recipe" in cli(*command).err
    next((tmp_path / "scores").iterdir()).write_text("nodes\n8\n")
    assert "delete it" in cli(*command, *SHORT).err

    refused = cli("solve", "-", "--model", first, stdin=b"a = 1")
    assert (refused.status, f"--allow-import {BLOCK}" in refused.err) == (2, True)
    with pytest.raises(InputError, match="would import"):
        keras_lss.load(first, allow_import="another.Block")
    with pytest.raises((InputError, TypeError), match="if you trust"):
        keras.saving.load_model(first / "model.keras")
    gate = keras_lss.load(first, allow_import=BLOCK).block.layer.gate.numpy()
    assert not np.allclose(gate, 1)


def test_a_plain_keras_layer_is_given_the_names():
    model = LatentSolver(block="keras.layers.Dense", block_options={"units": 96})
    inputs = model_inputs(stack([parse(f"a = 1; b = 2; c = {name}") for name in "ab"]))
    logits = np.asarray(compile_function(model, model)(inputs | {"values": inputs["literals"]}))
    assert not np.allclose(logits[0, 2], logits[1, 2])


@pytest.mark.parametrize(
    ("block", "options", "message"),
    [
        ("no_such_module.Block", {}, "PYTHONPATH"),
        ("json.loads", {}, "not a Keras layer"),
        ("keras.layers.Dense", {}, "block_options"),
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
        (["ds", "smoke"], "differ in modulus"),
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

    table = as_markdown(results, [3], {"ds-seed2": "the loss is NaN"})
    assert "| `ds` † | 0, 1 | 75.0 (100, 50.0) | 1,000 | 2 | 1.5 |" in table
    assert "| `ds_own` | 0 | 100 |" in table
    assert "| `ds` † | 100 | 75.0 | 75.0 |  |" in table
    assert "Failed: `ds-seed2`: the loss is NaN" in table

    lines = solved_against_size(results, [3]).axes[0].lines
    theirs, legend = (line for line in lines if line.get_linestyle() == "--")
    assert (theirs.get_ydata()[-1], "authors" in legend.get_label()) == (94.1, True)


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
        assert {int(r["iterations"]) - int(r["depth"]) for r in csv.DictReader(file)} == {2}
    assert cli("eval", "--iterations=many").status == 2
