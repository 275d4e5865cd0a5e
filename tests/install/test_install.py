"""Install as a user would, and work in a folder far from the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from helpers import AUTHORS, ROOT, json_lines

UV = [sys.executable, "-m", "uv"]


def run(*command, **options):
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(*UV, "venv", "--python", sys.executable, folder)
    return folder / "bin"


def wheel(folder):
    run(*UV, "build", "--out-dir", folder, ROOT)  # By way of the sdist, so that is checked too.
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    source = folder / "source"
    for name in ("keras_lss", "recipes", "saved_models"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("make", [wheel, git_url])
def test_an_installed_copy_solves_and_trains(environment, tmp_path, make):
    python, program = environment / "python", environment / "keras-lss"
    install = ("pip", "install", "--python", python, "--reinstall-package", "keras-lss")
    run(*UV, *install, make(tmp_path))
    assert list(environment.parent.glob("lib/*/site-packages/keras_lss/py.typed"))

    scored = json.loads(run(program, "eval", "--data", AUTHORS, "--json", cwd=tmp_path))
    assert scored["solved"] == scored["circuits"] == 14
    solved = run(program, "solve", "-", "--json", input="a = 3; b = a * a", cwd=tmp_path)
    assert json_lines(solved)[0]["values"] == {"a": 3, "b": 9}

    short = "stages={only={steps=2, one_step={circuits=2}}}"
    settings = ("--set", short, "--set", "model.num_mlps=1", "--set", "validation.sizes=[]")
    run(program, "train", "ds_ec", *settings, cwd=tmp_path)
    assert (tmp_path / "runs" / "ds_ec-seed0" / "model.keras").is_file()
