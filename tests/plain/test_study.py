"""`compare` and `reproduce`, from planted runs and measurements to their tables and figures."""

import csv
import json

import numpy as np
import pytest

import keras_lss
from keras_lss.circuits import parse
from keras_lss.comparison.figures import against_size
from keras_lss.comparison.folder import ComparisonFolder
from keras_lss.comparison.plan import plan
from keras_lss.comparison.results import Comparison, Result
from keras_lss.comparison.study import study_of
from keras_lss.comparison.tables import main_tables
from keras_lss.tasks.base import Attempt
from keras_lss.recipe.loading import load_recipe, to_toml
from keras_lss.scoring.rows import row_of, row_writer

TASK = load_recipe("smoke").task.task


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
        (["ds", "--dask="], "tcp://HOST:PORT"),
        (["ds", "--data=missing.txt"], "expected a file"),
        (["ds", "--set=model.anchor=__main__.Mine"], "move this to a module"),
        (["arrays", "--set=run.data=train.npz"], "nothing to score on"),
        (["arrays", "--set=run.data=train.npz", "--sizes=8"], "can draw no more"),
        (["arrays", "--set=run.data=train.npz", "--data=wide.npz"], "out of the range"),
        (["arrays", "--set=run.data=train.npz", "--data=unanswered.npz"], "has no answers"),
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


def planted_row(number, circuit, right):
    attempt = Attempt(
        circuit, keras_lss.Solution({}, 3, True), len(right), np.array(right), all(right)
    )
    return row_of(number, attempt, TASK)


def planted_result(entry, wrong_circuits):
    circuit = parse("c = b * b; b = a + a; a = 1")
    rows = [planted_row(i, circuit, [i >= wrong_circuits] * 2 + [True]) for i in range(4)]
    return Result(entry, 1_000, 2e12, 90, {3: rows})


def test_the_report_lists_every_seed_and_labels_what_is_not_ours():
    entries = plan(["ds@0,1", "ds_own"], [0], [], [])
    results = [planted_result(e, wrong) for e, wrong in zip(entries, (0, 2, 0), strict=True)]
    row = results[1].rows[0]
    assert (row["first_wrong_node"], row["first_wrong_depth"], row["depth"]) == ("b", 1, 2)

    table = main_tables(results, {"ds-seed2": "the loss is NaN"}, 3)
    assert "| `ds` † | 0, 1 | 75.0 (100, 50.0) | 1,000 | 2 | 1.5 |" in table
    assert "| `ds_own` | 0 | 100 |" in table
    assert "| `ds` † | 100 | 75.0 | 75.0 |  |" in table
    assert "Failed: `ds-seed2`: the loss is NaN" in table

    ours, theirs = against_size(results).axes
    (published,) = (line for line in theirs.lines if line.get_label() == "Discrete LSS")
    assert (published.get_ydata()[-1], "authors" in theirs.get_title()) == (94.1, True)
    assert published.get_color() == ours.lines[0].get_color() != ours.lines[1].get_color()
    assert {"ds (undertrained)", "ds_own"} == {text.get_text() for text in ours.get_legend().texts}


def test_a_recipes_name_stays_text_and_tasks_may_differ(tmp_path):
    name = "=1+2|x`<b>$\\bad$"
    results = [planted_result(entry, 0) for entry in plan({name: "ds", "b": "smoke"}, [0], [], [])]
    table = main_tables(results, {}, 3)
    Comparison(tmp_path, results, {}, table, {"figure": against_size(results)}).write()
    assert "| =1+2\\|x\\`&lt;b&gt;" in table
    assert "The tasks differ" in table
    with (tmp_path / "circuits.csv").open() as file:
        assert next(csv.DictReader(file))["method"] == f"'{name}"


def test_the_ladder_has_three_seeds_a_rung_and_two_for_chain_of_thought():
    names = [entry.name for entry in study_of("ladder", quick=False).entries(None, None)]
    assert len(names) == 23
    assert [name for name in names if "cot" in name] == ["ladder-cot-seed0", "ladder-cot-seed1"]
    quick = study_of("ladder", quick=True).entries([4], ["ds", "cot"])
    assert [(entry.recipe.task.modulus, entry.recipe.seed) for entry in quick] == [(5, 4)] * 2


def test_the_self_correcting_token_models_get_more_circuits_and_the_table_says_so():
    study = study_of("tokens", quick=False)
    assert [study.of_rung(f"tokens-{rung}").counts[128] for rung in ("ds_own", "ds")] == [1_024, 64]
    many, few = (planted_result(entry, 0) for entry in plan(["ds_own", "ds"], [0], [], []))
    few.sets[3].pop()
    assert "| `ds` | 0 | 100 of 3 |" in main_tables([many, few], {}, 3)


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--family=token", "ladder, tokens or chomsky"), ("--rungs=ds,ec", "no rung 'ec'")],
)
def test_a_bad_study_is_refused(cli, tmp_path, flag, message):
    result = cli("reproduce", flag, "--out", tmp_path / "out")
    assert (result.status, message in result.err, (tmp_path / "out").exists()) == (2, True, False)


def test_progress_is_read_from_a_runs_checkpoint(tmp_path, monkeypatch):
    (entry,), folder, shares = plan(["smoke"], [0], [], []), ComparisonFolder(tmp_path), []

    def run_jobs(jobs, *_):
        shares.append(jobs[0].share_done())
        folder.run(entry).path.mkdir()
        np.savez(folder.run(entry).checkpoint, step=entry.recipe.steps // 2)
        shares.append(jobs[0].share_done())
        return {}

    monkeypatch.setattr("keras_lss.comparison.folder.run_jobs", run_jobs)
    folder.fill([entry], print, lambda _: [], None, None)
    assert shares == [0, 0.4]


def plant_sweep(path, solved_by_size, chain=False):
    with row_writer(path) as write:
        for nodes, solved in solved_by_size.items():
            later = (f"x{i} = x{i - 1 if chain else 0}" for i in range(1, nodes))
            circuit = parse(";".join(["x0 = 1", *later]))
            for number in range(10):
                right = [True] * (nodes - 1) + [number < solved]
                write(planted_row(number, circuit, right))


def test_reproduce_reports_reach_repair_and_depth_and_draws_five_figures(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_lss.comparison.folder.training_flops", lambda *_: 1e12)
    folder = ComparisonFolder(tmp_path)
    (tmp_path / "scores").mkdir()
    inside = {
        "format": 1,
        "recovered": {"one_node": 1.0, "10_percent": 0.5, "random_start": 0.0},
        "first_fill": [[0, 1, 2], [1, 1, 2], [6, 4, 2]],
        "never_filled": 0,
        "line": {"slope": 0.5, "intercept": 0.8, "r_squared": 0.75},
    }
    for entry in study_of("ladder", quick=True).entries(None, None):
        run = folder.run(entry)
        run.path.mkdir(parents=True)
        (run.path / "recipe.toml").write_text(to_toml(entry.recipe))
        run.finish({"parameters": 1, "training_seconds": 60})
        plant_sweep(folder.scores(entry, "study.csv"), {8: 10, 16: 9, 32: 8, 64: 0})
        plant_sweep(folder.scores(entry, "sharpened.csv"), {64: 10, 128: 10})
        plant_sweep(folder.scores(entry, "depth.csv"), {5: 10, 9: 7}, chain=True)
        folder.scores(entry, "inside.json").write_text(json.dumps(inside))

    study = keras_lss.reproduce(tmp_path, quick=True)
    assert "| `ladder-ds` | 16 | ≥ 128 | 100 | 50.0 | 0.0 |" in study.table
    assert "| `ladder-cot` | 16 |  |  |  |  |" in study.table
    assert "| Method | Depth 4 | Depth 8 |" in study.table
    assert "| `ladder-ds` | 100 | 70.0 |" in study.table
    assert study.figures["depth"].axes[0].lines[0].get_xydata().tolist() == [[4, 100], [8, 70]]
    assert {path.stem for path in tmp_path.glob("*.png")} == set(study.figures)
    assert len(study.figures) == 5
    assert "Chain of thought" in [
        text.get_text() for text in study.figure.axes[0].get_legend().texts
    ]
    by_iterations = study.figures["iterations"].axes[0].lines[1].get_ydata()
    assert by_iterations[:4] == pytest.approx([0, 0, 90, 90])
