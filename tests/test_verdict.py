"""Training checks itself: what it holds out, what it says, and when it tries again."""

import json

import numpy as np
import pytest
from helpers import Stopped, logged

import keras_lss
from keras_lss import ArrayTask, InputError
from keras_lss.tasks.given import Arrays
from keras_lss.training import run as running
from keras_lss.training.api import plan_run

RECIPE = {
    "task": {"kind": "arrays"},
    "model": {"hidden_dim": 8, "mlp_dim": 8, "message_dim": 2, "num_layers": 1},
    "loss": {"kind": "self_scheduled"},
    "optimizer": {"kind": "adamw", "learning_rate": 0.05, "warmup_steps": 0},
    "run": {"checkpoint_every": 10},
    "stages": {"all": {"steps": 40, "unroll": {"batch": 8, "iterations": 2}}},
}


def negations(lengths):
    x = [np.random.default_rng(row).integers(2, size=n) for row, n in enumerate(lengths)]
    return ArrayTask(x, [1 - bits for bits in x])


@pytest.mark.parametrize(
    ("lengths", "trained", "held"),
    [
        ([*range(1, 25)] * 4, {*range(1, 20)}, {*range(20, 25)}),
        ([8] * 50, {8}, {8}),
        ([3] * 5 + [8] * 45, {3, 8}, {3, 8}),
        ([3, 4, 5], {3, 4, 5}, set()),
    ],
)
def test_the_largest_examples_are_held_out_and_never_trained_on(lengths, trained, held):
    plan = plan_run(RECIPE, task=negations(lengths))
    assert [{len(example.x) for example in part} for part in plan.split] == [trained, held]
    assert not {*map(id, plan.split[0])} & {*map(id, plan.split[1])}
    drawn = (plan.batches(step)[0]["unroll"]["x"] for step in range(40))
    assert max((x >= 0).sum(axis=1).max() for x in drawn) == plan.recipe.task.size == max(trained)


def test_a_users_own_validation_file_takes_their_place(tmp_path):
    (tmp_path / "v.jsonl").write_text('{"x": [0, 1], "y": [1, 0]}')
    plan = plan_run(
        RECIPE, {"validation.data": str(tmp_path / "v.jsonl")}, task=negations(range(1, 25))
    )
    assert [*map(len, plan.split), "validation" in plan.folder.digests] == [24, 1, True]


def test_examples_of_one_size_give_a_verdict_that_says_so(tmp_path):
    verdict = keras_lss.train(RECIPE, tmp_path, task=negations([6] * 50)).verdict
    assert verdict == (
        "Trained on lengths up to 6. All 10 held-out examples of length 6 are right. "
        "Greater lengths were not tested."
    )


def test_a_task_that_draws_is_validated_on_larger_examples(tmp_path):
    def draw(rng, size):
        return (bits := rng.integers(2, size=size)), 1 - bits

    changes = {"task.size": 6, "validation.count": 8}
    verdict = keras_lss.train(RECIPE, tmp_path, task=draw, overrides=changes).verdict
    assert verdict == "Trained on lengths up to 6. All 8 new examples of length 24 are right."


def test_tries_give_up_early_go_on_after_a_kill_and_keep_the_best(tmp_path, monkeypatch):
    stuck = {"optimizer.learning_rate": 1e-9, "run.retry": [{"optimizer": {"learning_rate": 0.05}}]}
    task, save = negations([4, 5, 6, 6, 9] * 10), running.save_checkpoint

    def train():
        return keras_lss.train(RECIPE, tmp_path, task=task, overrides=stuck, tries=3)

    def save_then_stop(path, model, position):
        save(path, model, position)
        if (path.parent.name, position.step) == ("2", 10):
            raise Stopped

    monkeypatch.setattr(running, "save_checkpoint", save_then_stop)
    with pytest.raises(Stopped):
        train()
    run = train()
    tries = [(each["seed"], each["steps"], each["gave_up"]) for each in run.metrics["tries"]]
    assert tries == [(0, 20, True), (1_000, 40, False)]
    assert "undertrained" in run.metrics["tries"][0]["verdict"]
    assert run.verdict == (
        "Kept try 2 of 2. Trained on lengths up to 6. "
        "All 10 held-out examples of length 9 are right."
    )
    starts = json.loads((tmp_path / "tries" / "2" / "run.json").read_text())["starts"]
    assert [start["step"] for start in starts] == [0, 10]
    assert list(logged(tmp_path / "tries" / "2", "solved/held_out")) == [40]
    assert run.model.solve([0, 1] * 20).values.tolist() == [1, 0] * 20


def test_tries_need_something_to_validate_on_and_good_settings(tmp_path):
    with pytest.raises(InputError, match="something to validate on"):
        keras_lss.train(RECIPE, tmp_path / "a", task=negations([3, 4]), tries=2)
    changes = {"run.retry": [{"model": {"width": 3}}]}
    with pytest.raises(InputError, match="for try 2: unknown key"):
        keras_lss.train(
            RECIPE, tmp_path / "a", task=negations([3] * 20), overrides=changes, tries=2
        )
    assert not list(tmp_path.iterdir())


def test_a_recipes_own_tries_give_way_when_nothing_can_be_held_out():
    plan = plan_run(RECIPE, {"run.tries": 3}, task=negations([3, 4]))
    assert plan.recipe.run.tries == 1


def test_columns_add_to_the_options_of_a_task():
    task = Arrays(symbols=2, input_symbols=2, function="unknown")
    options = plan_run(RECIPE, task=task, keys={"columns": ("word", "plural")}).recipe.task.options
    assert options == task.options | {"columns": ["word", "plural"]}
