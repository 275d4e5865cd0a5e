"""A command replaces only what keras-lss wrote, or a named output that it does not read."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, ROOT

from keras_lss import InputError
from keras_lss.cli.solving import _save_picture
from keras_lss.recipe.loading import load_recipe
from keras_lss.runtime import files
from keras_lss.runtime.shipped import find_model
from keras_lss.training.run_folder import RunFolder

MAP = "type octile\nheight 2\nwidth 2\nmap\n..\n..\n"
SCENARIOS = "version 1\n0\tm.map\t2\t2\t0\t0\t1\t1\t2\n"
ON_A_MAP = "m.map --model run --scenarios m.scen"
MAP_INPUTS = ("m.map", "m.scen", "run/model.keras")
INPUTS_OF = {
    f"eval --data {ON_A_MAP} --csv": MAP_INPUTS,
    f"solve {ON_A_MAP} --image": MAP_INPUTS,
    "trace m.map --model run --start 0,0 --goal 1,1 --html": ("m.map", "run/model.keras"),
    "trace m.map --model run --start 0,0 --goal 1,1 --image": ("m.map", "run/model.keras"),
    "eval --model run --data set --csv": ("set/dataset.json",),
}


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(find_model("shortest_path").parent, "run")
    Path("set").mkdir()
    for name, text in {"m.map": MAP, "m.scen": SCENARIOS, "set/dataset.json": "{}"}.items():
        Path(name).write_text(text)


def assert_refused(cli, command, cause):
    before = contents()
    result = cli(*command.split())
    assert (result.status, cause in result.err) == (2, True), result.err
    assert contents() == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("command", "source"), [(c, source) for c, sources in INPUTS_OF.items() for source in sources]
)
def test_no_output_flag_replaces_an_input(cli, project, command, source, link):
    link(source, "out.png")
    assert_refused(cli, f"{command} out.png", "would overwrite")
    if not command.endswith("--image"):
        assert_refused(cli, f"{command} set/../{source}", "would overwrite")


def test_a_further_picture_replaces_only_one_that_we_drew(project):
    pixels = np.zeros((2, 2, 3), np.uint8)
    for _ in range(2):
        _save_picture(pixels, Path("a.png"), 2)
    Path("a-2.png").write_text("precious")
    with pytest.raises(InputError, match="not written by keras-lss"):
        _save_picture(pixels, Path("a.png"), 2)


def test_a_file_on_standard_input_is_an_input(project, monkeypatch):
    with Path("m.map").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        with pytest.raises(InputError, match="would overwrite standard input"):
            files.check_output_file("--csv", Path("m.map"), Path("-"))


@pytest.mark.parametrize("command", ["export", "interpret"])
def test_a_new_folder_never_takes_the_place_of_a_model(cli, project, command):
    assert_refused(cli, f"{command} --model run --out run", "not empty")


@pytest.mark.parametrize("mode", [0o400, 0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "rows.csv").touch()
    path.chmod(mode)
    files.write_text(path, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


@pytest.mark.parametrize("recipe", ["exp/recipe.toml", "child.toml", "smoke"])
@pytest.mark.parametrize("beside", ["model.keras", ".hidden"])
def test_train_keeps_a_handwritten_recipe_and_the_model_beside_it(cli, project, recipe, beside):
    Path("exp").mkdir()
    Path("exp/recipe.toml").write_text('# My notes.\nextends = "smoke"\n')
    Path("exp", beside).write_text("precious")
    Path("child.toml").write_text('extends = "exp/recipe.toml"\n')
    assert_refused(cli, f"train {recipe} --out exp", "was not written by keras-lss")


def test_a_run_that_starts_again_keeps_the_comments_in_its_recipe(tmp_path):
    folder = RunFolder(tmp_path, load_recipe("smoke"), {})
    folder.record_start(0, {})
    (recipe := tmp_path / "recipe.toml").write_text(f"# My notes.\n{recipe.read_text()}")
    folder.record_start(0, {})
    assert recipe.read_text().startswith("# My notes.")


@pytest.mark.parametrize("key", ["data", "init", "validation"])
def test_a_finished_run_is_refused_after_a_file_that_it_read_has_changed(tmp_path, key):
    recipe = load_recipe("smoke", {"run.init": "base", "run.data": "a", "validation.data": "b"})
    digests = {"data": "1", "init": "2", "validation": "3"}
    folder = RunFolder(tmp_path, recipe, digests)
    folder.record_start(0, {})
    folder.finish({})
    folder.refuse_other_content()
    with pytest.raises(InputError, match="has changed since the run"):
        RunFolder(tmp_path, recipe, digests | {key: "4"}).refuse_other_content()


@pytest.mark.parametrize("command", ["compare smoke", "reproduce --quick --rungs ds"])
@pytest.mark.parametrize("name", ["table.md", "figure.png", "circuits.csv"])
def test_a_study_keeps_a_users_files_even_beside_runs(cli, project, command, name):
    Path("runs").mkdir()
    Path(name).write_text("precious")
    assert_refused(cli, f"{command} --out .", f"its {name} was not written by keras-lss")


def test_nothing_is_imported_from_the_working_folder(tmp_path):
    for name in ("random", "signal", "typer"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")
    pool = "from keras_lss.runtime.machine import local_pool; import os\n"
    pool += "assert local_pool(1).submit(abs, -1).result() and 'PYTHONSAFEPATH' not in os.environ"
    (script := tmp_path / "bin" / "script.py").parent.mkdir()
    script.write_text(pool)
    for command in ([sys.executable, script], [*COMMAND, "list"]):
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True)
    assert not (tmp_path / "imported").exists()
