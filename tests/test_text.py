"""A model of text, from a CSV file to every command."""

import json

import numpy as np
import pytest

import keras_lss

RECIPE = """
task.kind = "arrays"
model = { hidden_dim = 16, mlp_dim = 16, num_layers = 1 }
loss = { kind = "self_scheduled", options = { normalised = true, guess_weight = 1.0 } }
optimizer = { kind = "adamw", learning_rate = 0.03, weight_decay = 0.0, warmup_steps = 5 }
validation.count = 8
stages.all = { steps = 100, unroll = { batch = 16, iterations = 2, alpha = [0.3, 0.5] } }
"""


def draw(rng, size):
    """Digits and then spaces. The answer has no spaces, and 8 for 7."""
    text = "".join(rng.choice([*"07"], rng.integers(size + 1))).ljust(size)
    return text, text.strip().replace("7", "8")


def test_the_commands_speak_text(cli, tmp_path):
    rng, file, run = np.random.default_rng(0), tmp_path / "pairs.csv", tmp_path / "run"
    file.write_text("\n".join(["from,to", *(",".join(draw(rng, 4)) for _ in range(64))]))
    (recipe := tmp_path / "recipe.toml").write_text(RECIPE)
    trained = cli("train", recipe, "--data", file, "--columns", "from,to", "--out", run)
    assert trained.status == 0, trained.err

    model = keras_lss.load(run)
    assert model.predict(["007007  ", " ", ""]) == ["008008", "", ""]
    solved = cli("solve", "-", "--model", run, "--json", stdin=b"007 \n")
    reply = {"text": "008", "iterations": model.solve("007 ").iterations, "converged": True}
    assert (solved.status, json.loads(solved.out)) == (0, reply)
    scored = cli("eval", "--model", run, "--data", file, "--json", "--csv", tmp_path / "rows.csv")
    assert json.loads(scored.out)["solved"] == 64
    assert "008∎∎" in cli("trace", "-", "--model", run, stdin=b"007 \n").out
    refused = cli("solve", "-", "--model", run, stdin=b"0x7\n")
    assert (refused.status, "line 1: character 2 is 'x'" in refused.err) == (2, True)


def test_a_function_trains_a_model_that_opens_without_it(monkeypatch, tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text(RECIPE)
    run = keras_lss.train(recipe, tmp_path / "run", task=draw, overrides={"task.size": 4})
    assert keras_lss.score(run.model, sizes=[20], count=8)[0].accuracy == 1

    monkeypatch.setattr("keras_lss.tasks.given.FUNCTIONS", {})
    model = keras_lss.load(run.path)
    assert model.solve("770 ").text == "880"
    with pytest.raises(keras_lss.InputError, match=f"draws with {__name__}.draw"):
        model.task.generate(4)
