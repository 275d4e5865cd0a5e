"""`compare` and `reproduce`, from planted runs and measurements to their tables and figures."""

import csv
import pickle
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import keras_lss
from keras_lss.circuits import parse
from keras_lss.comparison import runs, studies
from keras_lss.comparison.report import Comparison, main_figures, main_tables
from keras_lss.recipe.loading import load_recipe
from keras_lss.runtime.files import write_json
from keras_lss.runtime.shipped import find_model
from keras_lss.scoring import attempts, row_of, row_writer, summarise
from keras_lss.tasks.base import Attempt

TASK = load_recipe("smoke").task.task


def plan(recipes, *arguments):
    return runs.entries_of(recipes, Path("nowhere"), *arguments)


@pytest.fixture
def entries(monkeypatch):
    """What `reproduce` would train and measure."""

    def complete(planned, *_):
        raise StopIteration(planned)

    def of(family, **keywords):
        with pytest.raises(StopIteration) as stop:
            keras_lss.reproduce("nowhere", family=family, **keywords)
        return stop.value.value

    monkeypatch.setattr(studies, "complete", complete)
    return of


def test_the_plan_is_every_recipe_by_every_grid_point_by_its_seeds():
    grid = ["model.num_heads=3,6", "validation.sizes=[8, 16],[32]"]
    planned = plan(["smoke", "ds_ec@7"], [0, 1], grid, ["loss.label_smoothing=0.2"])
    assert len({entry.name for entry in planned}) == 12
    last = planned[-1].recipe
    assert (last.seed, last.model.num_heads, [*last.validation.sizes]) == (7, 6, [32])
    assert last.loss.label_smoothing == 0.2
    names = [entry.name for entry in plan(["ds_ec", "ladder/ds_ec"])]
    assert names == ["ds_ec-seed0", "ladder-ds_ec-seed0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ds_ec", "ds_ec"], "listed twice"),
        (["ladder/feedforward", "--sharpness=2"], "no effect"),
        (["smoke", "--set=stages.all.one_step.circuits=100000000"], "GB of memory"),
        (["ds_ec", "--grid=model.heads=1,2"], "did you mean"),
        (["ds_ec", "--seeds=one"], "--seeds"),
        (["ladder/cot", "--sizes=512"], "128 names"),
        (["ds_ec", "--sizes=0"], "nodes"),
        (["ds_ec", "--dask="], "tcp://HOST:PORT"),
        (["ds_ec", "--data=missing.txt"], "expected a file"),
        (["ds_ec", "--set=model.anchor=__main__.Mine"], "move this to a module"),
        (["arrays", "--set=run.data=train.npz"], "nothing to score on"),
        (["arrays", "--set=run.data=train.npz", "--sizes=8"], "can draw no more"),
        (["arrays", "--set=run.data=train.npz", "--data=wide.npz"], "out of the range"),
        (["arrays", "--set=run.data=train.npz", "--data=unanswered.npz"], "has no answers"),
        (["ds_ec", "--shipped", "--seeds=1,2"], "no effect on models that are trained"),
        (["smoke", "--shipped"], "no such model"),
        (["arrays", "--data=train.npz"], "run.data"),
    ],
)
def test_a_bad_comparison_is_refused_before_anything_is_written(
    cli, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    bits = np.eye(4, dtype=int)
    np.savez("train.npz", x=bits, y=bits)
    np.savez("wide.npz", x=2 * bits, y=bits)
    np.savez("unanswered.npz", x=bits)
    result = cli("compare", *arguments, "--out", tmp_path / "out")
    assert (result.status, message in result.err) == (2, True), result.err
    assert not (tmp_path / "out").exists()


def planted_row(number, circuit, right, stops=True):
    solution = keras_lss.Solution({}, 3, stops)
    return row_of(number, Attempt(circuit, solution, len(right), np.array(right), all(right)), TASK)


def planted_result(entry, wrong_circuits):
    circuit = parse("c = b * b; b = a + a; a = 1")
    rows = [planted_row(i, circuit, [i >= wrong_circuits] * 2 + [True]) for i in range(4)]
    return runs.Result(entry.method, entry.seed, 1_000, [90], entry, {}, {3: rows})


def test_an_example_with_nothing_to_score_is_never_solved(capsys):
    class Unscored:
        def mark(self, example, solution):
            return Attempt(example, solution, 1, np.ones(example, bool), solved=True)

    def solve(examples):
        return (keras_lss.Solution({}, 1, True) for _ in examples)

    assert summarise(attempts(solve, [0, 2, 0], Unscored())).solved == 1
    assert "2 of 3 examples have no answer to score" in capsys.readouterr().err


def test_the_report_lists_every_seed_and_labels_what_is_not_ours():
    planned = plan({"ds": "ladder/ds@0,1", "ds_own": "ladder/ds_own"})
    results = [planted_result(e, wrong) for e, wrong in zip(planned, (0, 2, 0), strict=True)]
    row = results[1].rows[0]
    assert (row["first_wrong_node"], row["first_wrong_depth"], row["depth"]) == ("b", 1, 2)

    results[2].sets[3].pop()
    table = main_tables(results, {"ds-seed2": "the loss is NaN"}, 3)
    assert "| `ds` † | 0, 1 | 75.0 (100, 50.0) | 1,000 | 1.5 |" in table
    assert "| `ds_own` | 0 | 100 of 3 |" in table
    assert "| Examples |  | 4 |" in table
    assert "| `ds` † | 100 | 75.0 | 75.0 | – |" in table
    assert "Failed: `ds-seed2`: the loss is NaN" in table

    ours, theirs = main_figures(results)["figure"].axes
    (published,) = (line for line in theirs.lines if line.get_label() == "Discrete LSS")
    assert (published.get_ydata()[-1], "authors" in theirs.get_title()) == (94.1, True)
    assert published.get_color() == ours.lines[0].get_color() != ours.lines[1].get_color()
    assert {"ds (undertrained)", "ds_own"} == {text.get_text() for text in ours.get_legend().texts}


def test_a_model_of_tokens_stands_beside_the_authors_by_their_score_and_by_values():
    result = planted_result(plan(["tokens/ds"])[0], 0)
    rows = [row | {"all_factors": int(row["circuit"] > 0)} for row in result.rows]
    results = [replace(result, sets={128: rows})]
    table = main_tables(results, {}, 128)
    assert "| 100 |" in table
    assert "| `tokens-ds` | 75.0 |\n| The authors' Discrete LSS | 94.1 |" in table
    by_factors, by_values = main_figures(results)["figure"].axes[0].lines
    assert (*by_values.get_ydata(), *by_factors.get_ydata()) == (100, 75)


def test_a_recipes_name_stays_text_and_tasks_may_differ(tmp_path):
    name = "=1+2|x`<b>$\\bad$"
    results = [planted_result(entry, 0) for entry in plan({name: "ds_ec", "b": "smoke"})]
    table = main_tables(results, {}, 3)
    Comparison(tmp_path, results, {}, table, main_figures(results)).write()
    assert "| =1+2\\|x\\`&lt;b&gt;" in table
    assert "The tasks differ" in table
    for csv_name in ("circuits.csv", "figure.csv"):
        with (tmp_path / csv_name).open() as file:
            assert next(csv.DictReader(file))["method"] == f"'{name}"


def test_a_study_has_its_own_seeds_unless_rungs_and_seeds_are_chosen(entries):
    names = [entry.name for entry in entries("ladder")]
    assert len(names) == 23
    assert [name for name in names if "cot" in name] == ["ladder-cot-seed0", "ladder-cot-seed1"]
    for family in ("ladder", "tokens"):
        quick = entries(family, quick=True, seeds=[4], rungs=["ds", "continuous"])
        assert [(entry.recipe.task.modulus, entry.seed) for entry in quick] == [(5, 4)] * 2


def test_token_models_get_random_names_and_the_best_method_more_circuits(entries):
    chosen = entries("tokens", seeds=[3], rungs=["ds_own", "ds"])
    assert [entry.sweeps["size"].tests[128]["count"] for entry in chosen] == [256, 64]
    assert chosen[0].sweeps["size"].tests[128]["names_seed"] == 2030


def test_only_the_discrete_rungs_of_one_seed_share_their_start(entries):
    starts = {entry.name: entry.plan.shared_start for entry in entries("tokens", seeds=[1, 2])}
    sharing = {name for name, start in starts.items() if start == starts["tokens-ds-seed1"]}
    assert sharing == {"tokens-ds-seed1", "tokens-ds_own-seed1", "tokens-ds_ec-seed1"}
    assert len({*starts.values()}) == len(starts) - 4


def test_the_suite_scores_500_examples_of_each_task(entries):
    for entry in entries("chomsky", seeds=[0]):
        assert sum(test["count"] for test in entry.sweeps["size"].tests.values()) == 500


def test_the_table_counts_each_seeds_tries_and_the_minutes_of_them_all(tmp_path, planted):
    compare = partial(keras_lss.compare, ["smoke"], tmp_path, seeds=[0, 1], sizes=[8], count=2)
    compare(overrides={"run.tries": 3})
    tries = {"format": 1, "training_seconds": 60, "tries": [{"training_seconds": 60}] * 3}
    write_json(tmp_path / "runs" / "smoke-seed1" / "metrics.json", tries)
    table = compare(overrides={"run.tries": 3}).table
    assert "| Minutes | Tries |" in table
    assert "| 2.0 | 1, 3 |" in table


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--family=token", "ladder, tokens or chomsky"),
        ("--rungs=ds,ec", "no rung 'ec'"),
        ("--shipped --seeds=1", "trains nothing"),
    ],
)
def test_a_bad_study_is_refused(cli, tmp_path, flags, message):
    result = cli("reproduce", *flags.split(), "--out", tmp_path / "out")
    assert (result.status, message in result.err, (tmp_path / "out").exists()) == (2, True, False)


@pytest.fixture
def planted(monkeypatch):
    """Studies with no backend. Of ten circuits, fewer are solved as the size or depth grows."""
    facts = {
        "recovered": {"one_node": 1.0, "10_percent": 0.5, "random_start": 0.0},
        "first_fill": [[0, 1, 2], [1, 1, 2], [6, 4, 2]],
        "never_filled": 0,
        "line": {"slope": 0.5, "intercept": 0.8, "r_squared": 0.75},
    }

    def lead(plan):
        (folder := plan.folder).path.mkdir(parents=True)
        folder.record_start(0, {})
        shutil.copy(find_model("provable"), folder.model)
        folder.finish({"training_seconds": 60})

    def score(model, csv, sizes, count, depth=None, sharpness=None, **_):
        solved = 10 if sharpness else {4: 10, 8: 7}.get(depth, 0) if depth else SOLVED.get(sizes, 0)
        with row_writer(csv) as write:
            for number in range(count):
                write(
                    planted_row(number, parse("a = 1; b = a"), [True, number < solved], solved > 0)
                )

    def repair_and_fill(model, faults, fills, seed):
        return facts if fills[1] else {"recovered": facts["recovered"]}

    def run_jobs(jobs, *_):
        for job in jobs:
            pickle.dumps(replace(job.call.args[0], probe=None))  # A run's process is sent this.
            job.call()
        return {}

    class Model:
        count_params = staticmethod(lambda: 5)

    monkeypatch.setattr(runs.Opened, "solver", Model)
    monkeypatch.setattr("keras_lss.comparison.studies._repair_and_fill", repair_and_fill)
    for stand_in in (lead, score, run_jobs):
        monkeypatch.setattr(runs, stand_in.__name__, stand_in)


SOLVED = {8: 10, 16: 9, 24: 8}


def test_reproduce_reports_reach_repair_and_depth_and_draws_five_figures(tmp_path, planted):
    rungs = ["cot", "ds", "self_scheduled"]
    study = keras_lss.reproduce(tmp_path, quick=True, count=10, rungs=rungs)
    assert "| Method | Seeds | N = 8 | N = 16 | N = 24 | N = 32 | Parameters |" in study.table
    assert "| `ladder-ds` | 16 | ≥ 512 | 100 | 50.0 | 0.0 |" in study.table
    assert "| `ladder-cot` | 16 | – | – | – | – |" in study.table
    assert "| Method | Seeds | Depth 4 | Depth 8 | Depth 16 |" in study.table
    depth = study.figures["depth"].axes[0].lines[0].get_xydata().tolist()
    assert depth == [[4, 100], [8, 70], [16, 0]]
    assert {path.stem for path in tmp_path.glob("*.png")} == set(study.figures)
    assert len(study.figures) == 5
    assert "Chain of thought" in [t.get_text() for t in study.figure.axes[0].get_legend().texts]
    at_16 = study.figures["iterations"].axes[1].lines[0]
    assert (at_16.get_xdata()[:4].tolist(), *at_16.get_ydata()[:4]) == ([1, 2, 3, 4], 0, 0, 90, 90)


def test_the_suite_gives_up_on_a_transformer_that_never_stops(tmp_path, planted):
    rungs = ["parity_check-unrounded", "parity_check-transformer"]
    study = keras_lss.reproduce(tmp_path, family="chomsky", quick=True, rungs=rungs, count=2)
    assert [[*map(len, run.sets.values())] for run in study.results] == [[2, 2], [2, 0]]
    assert "past that it counts as 0" in study.table
    assert [len(axes.lines) for axes in study.figures["rounding"].axes] == [2]


def test_a_folder_from_the_last_release_is_reused_and_a_later_file_of_the_users_is_kept(
    tmp_path, planted, monkeypatch
):
    keras_lss.compare(["smoke"], tmp_path, sizes=[8], count=2)
    monkeypatch.delattr(runs, "lead")
    (tmp_path / "study.json").unlink()
    assert keras_lss.compare(["smoke"], tmp_path, sizes=[8], count=2).results[0].solved(8) == 1
    (tmp_path / "depth.png").write_text("precious")
    with pytest.raises(keras_lss.InputError, match=r"depth\.png was not written by keras-lss"):
        keras_lss.reproduce(tmp_path, quick=True)


def test_progress_is_read_from_a_runs_checkpoint(tmp_path):
    (entry,) = runs.entries_of(["smoke"], tmp_path)
    assert runs._done(entry) == 0
    entry.model.parent.mkdir(parents=True)
    np.savez(entry.model.with_name("checkpoint.npz"), step=entry.recipe.steps // 2)
    assert runs._done(entry) == 0.4
