import json
import zipfile

import keras
import numpy as np
import pytest
from helpers import ROOT, authors_circuits

import keras_lss
from keras_lss import InputError, LatentSolver
from keras_lss.models.spec import ModelSpec
from keras_lss.recipe.loading import load_recipe


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.keras"
    model = LatentSolver(modulus=5, operators=["MUL"], state="continuous")
    model.save(path)
    return model, path


@pytest.mark.parametrize("load", [keras_lss.load, keras.saving.load_model])
def test_a_saved_model_comes_back_whole(saved, load):
    model, path = saved
    loaded = load(path)
    assert loaded.spec == model.spec
    for ours, theirs in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def edited(source, target, edit=lambda config: None, weights=lambda data: data):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        config = json.loads(old.read("config.json"))
        edit(config)
        new.writestr("config.json", json.dumps(config))
        new.writestr("model.weights.h5", weights(old.read("model.weights.h5")))
    return target


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2, "novelty": 1}, "upgrade keras-lss"),
        ({"hidden_dim": 16}, "weights do not fit"),
        ({"num_mlps": 5}, "weights do not fit"),
        ({"modulus": "five"}, "modulus"),
    ],
)
def test_settings_that_do_not_fit_are_refused(saved, tmp_path, change, message):
    path = edited(saved[1], tmp_path / "m.keras", lambda stored: stored["config"].update(change))
    with pytest.raises(InputError, match=message):
        keras_lss.load(path)


@pytest.mark.parametrize(
    "damage",
    [lambda d: b"", lambda d: d[: len(d) // 2], lambda d: d[:9000] + b"\xff" * 9 + d[9009:]],
)
def test_a_damaged_file_is_refused(saved, tmp_path, damage):
    (tmp_path / "m.keras").write_bytes(damage(saved[1].read_bytes()))
    with pytest.raises(InputError, match="corrupt"):
        keras_lss.load(tmp_path / "m.keras")
    with pytest.raises(InputError, match="corrupt"):
        keras_lss.load(edited(saved[1], tmp_path / "w.keras", weights=lambda d: damage(d)[:5000]))


def test_another_keras_model_is_refused(tmp_path):
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save(tmp_path / "m.keras")
    with pytest.raises(InputError, match="not a keras-lss model"):
        keras_lss.load(tmp_path / "m.keras")


def test_loading_imports_nothing_that_the_file_names(saved, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    planted = {"module": "planted", "class_name": "X", "registered_name": "X", "config": {}}

    def plant(stored):
        stored.update(module="planted", compile_config={"optimizer": planted})
        stored["config"]["dtype"] = planted

    assert keras_lss.load(edited(saved[1], tmp_path / "m.keras", plant)).spec == saved[0].spec
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("folder", sorted((ROOT / "saved_models").iterdir()), ids=lambda f: f.name)
def test_each_shipped_model_is_its_recipes_and_solves(folder):
    recipe = load_recipe(folder.name)
    assert load_recipe(folder / "recipe.toml") == recipe
    model = keras_lss.load(folder.name)
    assert model.spec == ModelSpec.of(recipe)
    assert model.solve("7 = a; 5 = b; a ADD b MUL a = c").values["c"] == 15
    if folder.name != "continuous_hidden":  # It fails on most circuits, as the docs report.
        entry = authors_circuits()[0]
        assert model.solve(entry["circuit"]).values == entry["values"]
