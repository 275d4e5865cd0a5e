import os
import re
from pathlib import Path

import pytest
from helpers import ROOT

from keras_lss import InputError
from keras_lss.migrate.formats import as_begun
from keras_lss.recipe.loading import differences, load_recipe, to_toml, with_steps
from keras_lss.runtime.shipped import shipped_models, shipped_recipes
from keras_lss.spec import ModelSpec
from keras_lss.storage import read_spec
from keras_lss.training.run_folder import RunFolder

CSV = "examples/own_task/beats.csv"


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_recipes_stay_in_range_and_survive_being_written(name, tmp_path):
    recipe = load_recipe(name)
    if recipe.task.kind == "circuits":
        assert (recipe.task.nodes <= 32, recipe.task.max_depth <= 6) == (True, True)
    (tmp_path / "r.toml").write_text(to_toml(recipe))
    assert load_recipe(tmp_path / "r.toml") == recipe


@pytest.mark.parametrize("name", shipped_models())
def test_each_shipped_model_is_the_first_seed_of_its_shipped_recipe(name):
    path = shipped_models()[name]
    recipe = as_begun(load_recipe, name, [], path.parent) or load_recipe(name)
    assert differences(load_recipe(path.with_name("recipe.toml")), recipe) == []
    assert read_spec(path) == ModelSpec.of(recipe)


@pytest.mark.parametrize(
    ("lower", "upper", "keys"),
    [
        ("continuous", "ds", {"anchor", "states"}),
        ("ds", "ds_own", {"states"}),
        ("ds_own", "ds_ec", {"faulty", "fault_rate"}),
        ("continuous", "self_scheduled", {"kind", "iterations", "alpha"}),
    ],
)
def test_each_rung_differs_from_the_one_before_in_one_mechanism(lower, upper, keys):
    recipes = [load_recipe(f"ladder/{name}") for name in (lower, upper)]
    assert {change.split(":")[0].split(".")[-1] for change in differences(*recipes)} == keys
    for recipe in recipes:
        assert recipe.task.operators == ("ADD",)
        assert {recipe.model.sharpness, *(s.max_sharpness for s in recipe.stages.values())} == {1}


@pytest.mark.parametrize("name", ["ladder/ds_own", "paper/ds_own"])
def test_a_recipe_copied_out_of_its_folder_does_not_extend_a_namesake(name, tmp_path):
    (tmp_path / "mine.toml").write_text(shipped_recipes()[name].read_text())
    with pytest.raises(InputError, match=r"extends ds\.toml: .* no such recipe file"):
        load_recipe(tmp_path / "mine.toml")


def test_a_recipe_extends_one_beside_it_or_a_shipped_one(tmp_path):
    (tmp_path / "smoke.toml").write_text('extends = "smoke"\nmodel.num_mlps = 1')
    (tmp_path / "top.toml").write_text('extends = "smoke"\nmodel.anchor = "softmax"')
    assert differences(load_recipe("smoke"), load_recipe(tmp_path / "top.toml")) == [
        "model.anchor: argmax -> softmax",
        "model.num_mlps: 2 -> 1",
    ]
    shorter = load_recipe({"extends": "ds_ec", "stages": {"uniform": False}})
    assert list(shorter.stages) == ["skewed", "self_correction"]

    (tmp_path / "a.toml").write_text('extends = "b"')
    (tmp_path / "b.toml").write_text('extends = "a.toml"')
    with pytest.raises(InputError, match="in a circle"):
        load_recipe(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ('extends = "continuous"', ("nodes", "softmax", "none_empty")),
        ('extends = "continuous"\nmodel.carry = "hidden"', ("nodes", "hidden", "none_empty")),
        ('extends = "continuous"\nmodel.state = "discrete"', ("nodes", "argmax", "fixed_point")),
        (
            'extends = "ds"\nmodel = {state = "continuous", anchor = "my.A"}',
            ("nodes", "my.A", "none_empty"),
        ),
        ('extends = "layout_tokens"', ("tokens", "argmax", "fixed_point")),
        ('format = 4\nextends = "tokens/ds_own"', ("factors", "argmax", "fixed_point")),
        ('format = 4\nextends = "transformer"', ("old_transformer", "hidden", "none_empty")),
        ('format = 4\nextends = "arrays"\nmodel.block = "tape"', ("tape", "argmax", "fixed_point")),
        ('format = 5\nextends = "arrays"\nmodel.block = "tape"', ("tape", "symbols", "settled")),
    ],
)
def test_a_stored_recipe_means_what_it_meant_even_if_its_base_has_gone(tmp_path, text, parts):
    (tmp_path / "r.toml").write_text(text)
    model = load_recipe(tmp_path / "r.toml").model
    assert (model.block, model.anchor, model.stopping_name) == parts


@pytest.mark.parametrize(("stamp", "hints"), [(4, True), (5, False)])
def test_only_an_old_recipe_has_the_hints_by_default(stamp, hints):
    stages = {"all": {"steps": 200, "one_step": {"circuits": 2}}}
    model = load_recipe({"format": stamp, "model": {"block": "factors"}, "stages": stages}).model
    assert (model.mark_definitions, model.start_on_operands) == (hints, hints)


@pytest.mark.parametrize("steps", [3, 7, 36, 1_000, 10_001])
def test_steps_scales_the_stages_and_the_warm_up(steps):
    recipe, whole = with_steps(load_recipe("ds_ec"), steps), load_recipe("ds_ec")
    assert (recipe.steps, recipe.optimizer.warmup_steps) == (steps, round(50 * steps / 2_150))
    for name, stage in recipe.stages.items():
        assert abs(stage.steps - whole.stages[name].steps * steps / 2_150) <= 1
    with pytest.raises(InputError, match="at least 3"):
        with_steps(whole, 2)


def test_steps_scales_the_steps_of_later_tries():
    whole = load_recipe("chomsky/parity_check")
    (before,), (after,) = whole.run.retry, with_steps(whole, whole.steps // 2).run.retry
    halved = {name: {"steps": stage["steps"] // 2} for name, stage in before["stages"].items()}
    assert after == before | {"stages": halved}


def test_a_short_run_gets_a_warm_up_that_fits():
    assert load_recipe("smoke", ["stages.all.steps=36"]).optimizer.warmup_steps == 9


def test_a_misspelt_key_is_blamed_and_not_the_table_that_it_spoils():
    with pytest.raises(InputError, match=r"'task\.Modulus'; did you mean 'task\.modulus'"):
        load_recipe({"extends": "tables", "task": {"Modulus": 3, "tables": {"T": ROOT / CSV}}})


def test_overrides_take_toml_values_and_bare_words():
    overrides = [
        "model.anchor=hidden",
        "task.operators=[ADD]",
        "optimizer.weight_decay = 1",
        "stages.self_correction.unroll.states=true",
    ]
    assert differences(load_recipe("ds_ec"), load_recipe("ds_ec", overrides)) == [
        "task.operators: ('ADD', 'SUB', 'MUL') -> ('ADD',)",
        "model.anchor: argmax -> hidden",
        "optimizer.weight_decay: 0.4 -> 1.0",
        "stages.self_correction.unroll.states: own -> true",
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.hiden_dim=8", "unknown key 'model.hiden_dim'; did you mean 'model.hidden_dim'?"),
        ("optimiser.weight_decay=0", "did you mean 'optimizer'?"),
        ("model.modulus=5", "did you mean 'task.modulus'?"),
        ("stages.uniform.one_step.fault=1", "did you mean 'stages.uniform.one_step.faulty'?"),
        ("run.zzz=1", "the keys here are checkpoint_every"),
        ("stages.unifrom.steps=1", "there are: skewed, uniform"),
        ("stages.uniform.steps=0", "stages.uniform.steps: Input should be greater than 0"),
        ("stages.uniform.steps=true", "valid integer"),
        ("optimizer.learning_rate=nan", "finite"),
        ("stages.uniform.one_step.max_depth=7", "exceeds task.max_depth"),
        ("task.leaves=32", "less than task.nodes"),
        ("seed.x=1", "not a table"),
        ('task.operators=["DIV"]', "the operator 'DIV' has no table"),
        ("stages.uniform.skew=[1,", "not valid TOML"),
        ("model.stopping=never", "'fixed_point', 'none_empty', 'count' or an import path"),
        ("model.kind=rnn", "kind is latent"),
        ("model.recall=false", 'needs anchor = "hidden"'),
        ("stages.self_correction.unroll.pool=8", "need iterations"),
        ("stages.uniform.one_step.batch=8", "unknown key"),
        ("steps", "section.key=value"),
    ],
)
def test_bad_settings_are_refused_with_help(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_recipe("ds_ec", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("seed = 1\n[task", "not valid TOML"),
        ("format = 6", "upgrade"),
        ("seed = 1", "stages is missing"),
        ("[stages.a]\nsteps = 1", "needs a one_step table"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = to_toml(load_recipe("smoke")).replace("\n", "\r\n").replace(" = ", "\xa0=\t")
    (tmp_path / "r.toml").write_bytes(text.encode(encoding))
    assert load_recipe(tmp_path / "r.toml") == load_recipe("smoke")


def test_a_recipe_from_a_pipe_gets_the_changes_for_its_anchor():
    reader, writer = os.pipe()
    with os.fdopen(writer, "w") as pipe:
        pipe.write('extends = "arrays"\nmodel.anchor = "hidden"')
    piped = load_recipe(f"/dev/fd/{reader}")
    os.close(reader)
    assert piped == load_recipe("arrays", {"model.anchor": "hidden"})
    assert piped.stages != load_recipe("arrays").stages


def test_a_run_knows_its_held_out_data_after_its_project_has_moved(tmp_path, monkeypatch):
    def folder():
        return RunFolder(Path("run"), load_recipe("smoke", {"validation.data": "held.jsonl"}), {})

    (tmp_path / "old" / "run").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "old")
    folder().record_start(0, {})
    folder().finish({})
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    folder().refuse_other_content()
    assert Path(load_recipe("run/recipe.toml").validation.data).resolve().parent == Path.cwd()
