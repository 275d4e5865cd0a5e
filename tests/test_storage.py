import json
import shutil
import zipfile
import zlib

import keras
import numpy as np
import pytest
from helpers import VERSION_1

import keras_lss
from keras_lss import InputError, LatentSolver
from keras_lss.recipe.loading import load_recipe
from keras_lss.runtime.shipped import shipped_models
from keras_lss.training.checkpoint import restore_checkpoint
from keras_lss.training.fitting import make_trainer
from keras_lss.training.plan import training_batch


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.keras"
    model = LatentSolver(modulus=5, operators=["MUL"], state="continuous")
    model.save(path)
    return model, path


@pytest.mark.parametrize("load", [keras_lss.load, keras.saving.load_model])
@pytest.mark.both_backends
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
        ({"format": 4, "novelty": 1}, "upgrade keras-lss"),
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


@pytest.mark.parametrize(
    "damage", [lambda d: b"", lambda d: d[: len(d) // 2], lambda d: d.replace(b"TREE", b"\xff" * 4)]
)
def test_damaged_weights_in_a_sound_archive_are_refused(saved, tmp_path, damage):
    with pytest.raises(InputError, match="corrupt"):
        keras_lss.load(edited(saved[1], tmp_path / "w.keras", weights=damage))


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


ANSWERS = json.loads((VERSION_1 / "answers.json").read_text())


@pytest.mark.parametrize("name", [n for n in shipped_models() if n.startswith(("ladder/", "prov"))])
def test_each_newer_shipped_model_solves(name):
    values = keras_lss.load(name).solve("a=7; b=5; c=1; d=2; e=3; f=4; g=a+b+f; h=g+c").values
    assert (values["g"], values["h"]) == (16, 17)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_of_version_1_gives_the_answers_that_it_gave(name):
    source = name if name in shipped_models() else VERSION_1 / name
    model = keras_lss.load(source, allow_import="keras.layers.Dense")
    texts = [entry["circuit"] for entry in ANSWERS[name]]
    found = zip(texts, model.solve_many(texts), strict=True)
    assert [{"circuit": text, **vars(solution)} for text, solution in found] == ANSWERS[name]


@pytest.mark.both_backends
@pytest.mark.parametrize("name", [name for name in ANSWERS if name not in shipped_models()])
def test_a_checkpoint_of_version_1_puts_each_weight_in_its_place(name):
    trainer = make_trainer(load_recipe(VERSION_1 / name / "recipe.toml"))
    assert restore_checkpoint(VERSION_1 / name / "checkpoint.npz", trainer).step == 40
    stored = keras_lss.load(VERSION_1 / name, allow_import="keras.layers.Dense").get_weights()
    for ours, theirs in zip(trainer.solver.get_weights(), stored, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_run_begun_under_version_1_resumes_and_ends_as_it_would_have(cli, tmp_path):
    folder = shutil.copytree(VERSION_1 / "half_finished", tmp_path / "run")
    result = cli("train", folder / "recipe.toml", "--out", folder)
    assert (result.status, "resuming" in result.err) == (0, True)
    weights = (keras_lss.load(path).get_weights() for path in (folder, VERSION_1 / "nodes"))
    for ours, theirs in zip(*weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "checksum"),
    [("ds_ec", 1342938665), ("ds", 1119924399), ("self_scheduled", 2797375262)],
)
def test_a_seed_gives_the_batches_that_it_gave_under_version_1(name, checksum):
    keys = ("literals", "operands", "operators", "names", "answers", "start", "faults", "sharpness")
    parts = training_batch(load_recipe(name), 3_000).values()
    arrays = (np.ascontiguousarray(part[key], "float32") for part in parts for key in keys)
    assert zlib.crc32(b"".join(array.tobytes() for array in arrays)) == checksum


def test_every_setting_of_version_1_is_still_on_the_spec(shipped):
    stored = json.loads(zipfile.ZipFile(shipped_models()["ds_ec"]).read("config.json"))["config"]
    for key in stored.keys() - {"name", "format", "operators"}:
        assert getattr(shipped.spec, key) == stored[key]
