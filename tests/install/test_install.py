"""Install as a user would, and work in a folder far from the checkout."""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest
from helpers import AUTHORS, ROOT, json_lines

UV = [sys.executable, "-m", "uv"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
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


def install(environment, *what):
    run(*UV, "pip", "install", "--python", environment / "python", *what)


def test_a_wheel_solves_trains_and_proves_where_tensorflow_is_not_installed(
    environment, tmp_path, monkeypatch
):
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = [
        name for name in project["dependencies"] if not name.startswith(("tensorflow", "keras-"))
    ]
    install(environment, *needed)
    install(environment, "--no-deps", "--reinstall", wheel(tmp_path))
    assert not list(environment.parent.glob("lib/*/site-packages/tensorflow"))
    assert list(environment.parent.glob("lib/*/site-packages/keras_lss/py.typed"))

    program = environment / "keras-lss"
    scored = json.loads(
        run(program, "eval", "--data", AUTHORS, "--model=provable", "--json", cwd=tmp_path)
    )
    assert scored["solved"] == scored["circuits"] == 14

    short = ("--set=stages.all.steps=2", "--set=optimizer.kind=adamw", "--set=validation.sizes=[]")
    run(program, "train", "boolean", "--init=boolean", *short, cwd=tmp_path)
    proving = ("prove", "--model=runs/boolean-seed0", "--max-nodes=256", "--json")
    assert json.loads(run(program, *proving, cwd=tmp_path))["proved"]


def test_a_copy_from_git_carries_its_models_recipes_and_page(environment, tmp_path, monkeypatch):
    source = git_url(tmp_path)
    install(environment, "--reinstall-package", "keras-lss", source)
    program = environment / "keras-lss"
    traced = ("trace", "-", "--json", "--html", "trace.html")
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    (trace,) = json_lines(run(program, *traced, input="a = 3; b = a * a", cwd=tmp_path))
    assert [node["values"][-1] for node in trace["nodes"]] == [3, 9]
    assert "THEN" in run(program, "generate", "--recipe=s5", "--nodes=16", cwd=tmp_path)
