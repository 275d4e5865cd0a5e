import json
import shutil
import zipfile
import zlib

import keras
import numpy as np
import pytest
from helpers import (
    ROOT,
    VERSION_1,
    VERSION_2,
    VERSION_3,
    VERSION_4,
    batch_at,
    compiled,
    solver,
    tiny_recipe,
)

import keras_lss
from keras_lss import InputError
from keras_lss.layers.basics import blank_weights
from keras_lss.migrate.formats import as_begun
from keras_lss.recipe.loading import load_recipe
from keras_lss.runtime.shipped import shipped_models
from keras_lss.storage import read_spec
from keras_lss.training.batches import Batches
from keras_lss.training.checkpoint import Position, restore_checkpoint, save_checkpoint
from keras_lss.training.run import compiled_model


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.keras"
    model = solver(modulus=5, operators=["MUL"], anchor="hidden")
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
        ({"format": 6, "novelty": 1}, "upgrade keras-lss"),
        ({"model": {"hidden_dim": 16}}, "weights do not fit"),
        ({"model": {"num_mlps": 5}}, "weights do not fit"),
        ({"task": {"modulus": "five"}}, "modulus"),
        ({"task": {"tables": {"MUL": "table.csv"}}}, "tables are not numbers"),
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


ANSWERS = {
    name if name in shipped_models() else folder / name: entries
    for folder in (VERSION_1, VERSION_2)
    for name, entries in json.loads((folder / "answers.json").read_text()).items()
    if name in shipped_models() or (folder / name).is_dir()
}
FOLDERS = [source for source in ANSWERS if not isinstance(source, str)]
PARTS = [
    "keras.layers.Dense",
    "gumbel.GumbelAnchor",
    "confident.StopWhenConfident",
    "own_block.Shift",
]
ANSWERS_4 = json.loads((VERSION_4 / "answers.json").read_text())
ANSWERS_3 = json.loads((VERSION_3 / "answers.json").read_text())


def label(source):
    return "/".join(str(source).split("/")[-2:])


@pytest.fixture(autouse=True)
def example_parts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "parts")
    monkeypatch.syspath_prepend(ROOT / "examples" / "addition")
    monkeypatch.syspath_prepend(VERSION_4)


@pytest.mark.parametrize("name", ANSWERS_4)
def test_a_model_of_version_4_gives_the_answers_that_it_gave(name):
    shipped = name.removeprefix("shipped:")
    model = keras_lss.load(VERSION_4 / name if name == shipped else shipped, allow_import=PARTS)
    for entry in ANSWERS_4[name]:
        solution = model.solve(
            entry["given"], 12 if name == shipped else 400, **entry.get("options", {})
        )
        found = json.loads(json.dumps(solution.as_dict()))
        # A Chomsky task now labels a wrong answer as not converged.
        keys = entry.keys() - {
            "given",
            "options",
            *["converged"] * (model.spec.task_table.kind == "chomsky"),
        }
        assert {key: found[key] for key in keys} == {key: entry[key] for key in keys}


@pytest.mark.parametrize("source", ANSWERS, ids=label)
def test_a_released_model_gives_the_answers_that_it_gave(source):
    model = keras_lss.load(source, allow_import=PARTS)
    texts = [entry["circuit"] for entry in ANSWERS[source]]
    found = zip(texts, model.solve_many(texts), strict=True)
    assert [{"circuit": text, **vars(solution)} for text, solution in found] == ANSWERS[source]


@pytest.mark.parametrize("name", ANSWERS_3)
def test_a_model_of_any_task_from_version_3_gives_the_answers_that_it_gave(name):
    model = keras_lss.load(VERSION_3 / name, allow_import="addition.Addition")
    for entry in ANSWERS_3[name]:
        solution = model.solve(entry["given"], 40)
        np.testing.assert_equal(solution.values, entry["values"])
        assert (solution.iterations, solution.converged) == (
            entry["iterations"],
            entry["converged"],
        )


def test_a_run_on_arrays_from_version_3_knows_its_data(tmp_path):
    folder = shutil.copytree(VERSION_3 / "arrays", tmp_path / "run")
    (folder / "metrics.json").unlink()
    task = keras_lss.ArrayTask.load(VERSION_3 / "parities.npz")
    assert task.digest == json.loads((folder / "run.json").read_text())["data"]
    run = keras_lss.train(folder / "recipe.toml", folder, data=VERSION_3 / "parities.npz")
    assert run.metrics["steps"] == 40


@pytest.mark.parametrize(
    "folder", [*FOLDERS, *(VERSION_4 / n for n in ANSWERS_4 if ":" not in n)], ids=label
)
def test_a_released_checkpoint_puts_each_weight_in_its_place(folder):
    with blank_weights():
        model = compiled_model(Batches(load_recipe(folder / "recipe.toml")))
    assert restore_checkpoint(folder / "checkpoint.npz", model).step in (20, 40)
    stored = keras_lss.load(folder, allow_import=PARTS).get_weights()
    for ours, theirs in zip(model.get_weights(), stored, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.both_backends
@pytest.mark.parametrize(
    "folder",
    [VERSION_1 / "tokens", VERSION_2 / "lookup", VERSION_4 / "tape", VERSION_4 / "factors"],
    ids=label,
)
def test_keras_itself_opens_a_released_model_and_saves_it_anew(folder, tmp_path):
    weights = keras_lss.load(folder).get_weights()
    keras.saving.load_model(folder / "model.keras").save(tmp_path / "model.keras")
    for ours, theirs in zip(keras_lss.load(tmp_path).get_weights(), weights, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "twin",
    [
        VERSION_1 / "nodes",
        VERSION_2 / "ladder",
        VERSION_3 / "maze",
        *(VERSION_4 / n for n in ("nodes", "graph", "tape", "factors")),
    ],
    ids=label,
)
def test_a_run_begun_under_a_release_resumes_and_ends_as_it_would_have(cli, tmp_path, twin):
    half = f"{twin.name}_half" if twin.parent == VERSION_4 else "half_finished"
    folder = shutil.copytree(twin.with_name(half), tmp_path / "run")
    result = cli("train", folder / "recipe.toml", "--out", folder)
    assert (result.status, "resuming" in result.err) == (0, True)
    weights = (keras_lss.load(path).get_weights() for path in (folder, twin))
    for ours, theirs in zip(*weights, strict=True):
        # The loss of a state of factors has gained a term.
        np.testing.assert_allclose(ours, theirs, atol=0.1 if twin.name == "factors" else 1e-3)


@pytest.mark.parametrize(
    ("name", "checksum"),
    [
        (ROOT / "saved_models" / "ds_ec" / "recipe.toml", 1342938665),
        ({"extends": "ds"}, 1119924399),
        ({"extends": "self_scheduled"}, 2797375262),
    ],
    ids=label,
)
def test_a_seed_gives_the_batches_that_it_gave_under_version_1(name, checksum):
    keys = ("literals", "operands", "operators", "names", "values", "start", "faults", "sharpness")
    parts = batch_at(load_recipe(name), 3_000).values()
    arrays = (np.ascontiguousarray(part[key], "float32") for part in parts for key in keys)
    assert zlib.crc32(b"".join(array.tobytes() for array in arrays)) == checksum


def test_a_spec_has_the_settings_of_its_own_model_alone():
    spec = read_spec(VERSION_1 / "nodes" / "model.keras")
    assert (spec.modulus, spec.block, spec.anchor) == (3, "nodes", "argmax")
    assert [hasattr(spec, key) for key in ("sharpness", "num_layers", "rotary")] == [1, 0, 0]


def test_a_run_begun_under_a_name_since_revised_keeps_its_stored_recipe():
    begun = VERSION_1 / "tokens"
    assert as_begun(load_recipe, "paper/ds_ec", [], begun) == load_recipe(begun / "recipe.toml")
    hinted = as_begun(load_recipe, "tokens/ds", [], VERSION_3 / "factors")
    assert (hinted.seed, hinted.model.mark_definitions, hinted.model.key_context) == (0, True, 0)
    later = as_begun(load_recipe, "tokens/ds", [], VERSION_4 / "factors")
    assert (later.seed, later.model.block, later.model.mark_definitions) == (10, "factors", False)


def test_a_checkpoint_names_each_weight_by_its_attribute_path(tmp_path):
    model, _ = compiled(load_recipe(tiny_recipe(model={"num_mlps": 2})))
    save_checkpoint(tmp_path / "c.npz", model, Position())
    with np.load(tmp_path / "c.npz") as stored:
        np.testing.assert_array_equal(
            stored["block/mlps/1/up/kernel"], model.block.mlps[1].up.kernel
        )
        assert not [key for key in stored if "unnamed" in key]


@pytest.mark.parametrize("recipe", ["ds_ec", {"extends": "ds_ec"}])
def test_a_run_of_the_longer_ds_ec_is_taken_up_as_it_is(tmp_path, recipe):
    folder = shutil.copytree(ROOT / "saved_models" / "ds_ec", tmp_path / "run")
    assert keras_lss.train(recipe, folder).recipe.steps == 3_400 > load_recipe(recipe).steps


def test_a_comparison_reuses_a_run_of_the_longer_ds_ec(tmp_path):
    shutil.copytree(ROOT / "saved_models" / "ds_ec", tmp_path / "runs" / "ds_ec-seed0")
    (result,) = keras_lss.compare(["ds_ec"], tmp_path, sizes=[8], count=2).results
    assert result.entry.recipe.steps == 3_400
