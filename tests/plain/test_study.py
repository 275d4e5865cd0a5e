"""`reproduce`, from planted runs and measurements to its table and figures."""

import json

import pytest

import keras_lss
from keras_lss.circuits import parse
from keras_lss.comparison.folder import ComparisonFolder
from keras_lss.comparison.study import FULL, QUICK
from keras_lss.recipe.loading import to_toml
from keras_lss.scoring.rows import row_of, row_writer
from keras_lss.scoring.scores import Attempt


def test_the_study_has_three_seeds_a_rung_and_two_for_chain_of_thought():
    names = [entry.name for entry in FULL.entries(None)]
    assert (len(names), "ladder-cot-seed1" in names, "ladder-cot-seed2" in names) == (
        23,
        True,
        False,
    )
    assert {entry.recipe.task.modulus for entry in QUICK.entries([4])} == {5}


def plant_sweep(path, solved_by_size):
    with row_writer(path) as write:
        for nodes, solved in solved_by_size.items():
            circuit = parse(";".join(["x0 = 1", *(f"x{i} = x0" for i in range(1, nodes))]))
            for number in range(10):
                right = [True] * (nodes - 1) + [number < solved]
                write(row_of(number, Attempt(circuit, keras_lss.Solution({}, 3, True), right)))


def test_reproduce_reports_reach_and_repair_and_draws_four_figures(tmp_path, monkeypatch):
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
    for entry in QUICK.entries(None):
        run = folder.run(entry)
        run.path.mkdir(parents=True)
        (run.path / "recipe.toml").write_text(to_toml(entry.recipe))
        run.finish({"parameters": 1, "training_seconds": 60})
        plant_sweep(folder.scores(entry, "study.csv"), {8: 10, 16: 9, 32: 8, 64: 0})
        plant_sweep(folder.scores(entry, "sharpened.csv"), {64: 10, 128: 10})
        folder.scores(entry, "inside.json").write_text(json.dumps(inside))

    study = keras_lss.reproduce(tmp_path, quick=True)
    assert "| `ladder-ds` | 16 | ≥ 128 | 100 | 50.0 | 0.0 |" in study.table
    assert "| `ladder-cot` | 16 |  |  |  |  |" in study.table
    assert {path.stem for path in tmp_path.glob("*.png")} == set(study.figures)
    assert len(study.figures) == 4
    assert "Chain of thought" in [text.get_text() for text in study.figure.axes[0].texts]
    by_iterations = study.figures["iterations"].axes[0].lines[1].get_ydata()
    assert by_iterations[:4] == pytest.approx([0, 0, 90, 90])
