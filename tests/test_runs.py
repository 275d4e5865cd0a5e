import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import COMMAND, QUICK, resume_from, run_process

import keras_lss
from keras_lss.recipe.loading import load_recipe
from keras_lss.training.run_folder import RunFolder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and /dev/full")

RECIPE = """
task = { modulus = 3, nodes = 8, leaves = 2 }
model = { hidden_dim = 32, num_heads = 2, num_mlps = 1, mlp_dim = 32 }
optimizer = { kind = "adamw" }
validation = { sizes = [8], count = 4 }
run = { checkpoint_every = 15 }
stages.first = { steps = 30, skew = [2, 0], one_step = { circuits = 4, faulty = 0.5 } }
stages.second = { steps = 120, one_step = { circuits = 4, faulty = 0.5 } }
"""


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(RECIPE)
    return path


@pytest.fixture(scope="module")
def unbroken(recipe):
    with contextlib.chdir(recipe.parent):
        keras_lss.train(recipe, seed=5)
    return recipe.parent / "runs" / "tiny-seed5"


def checkpoint_step(folder):
    if not (folder / "checkpoint.npz").exists():
        return 0
    with np.load(folder / "checkpoint.npz") as stored:
        return int(stored["step"])


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_run_killed_in_every_way_ends_with_the_weights_of_an_unbroken_one(
    cli, recipe, unbroken, tmp_path
):
    arguments = ["train", str(recipe), "--seed", "5", "--out", str(tmp_path)]

    def start(command=QUICK):
        return subprocess.Popen([*command, *arguments], stderr=subprocess.PIPE, text=True)

    for number, past, status in ((signal.SIGINT, 10, 130), (signal.SIGTERM, 40, 143)):
        with start(COMMAND if number == signal.SIGTERM else QUICK) as process:
            wait_until((tmp_path / "run.json").exists, process)
            if number == signal.SIGINT:
                assert "another process" in cli(*arguments).err
            wait_until(lambda past=past: checkpoint_step(tmp_path) > past, process)
            process.send_signal(number)
            assert "Traceback" not in process.communicate()[1]
            assert process.returncode == status

    # A pipe in place of the scratch file holds the next save half-way, for SIGKILL to land in.
    scratch, reached = tmp_path / ".partial-checkpoint.npz", checkpoint_step(tmp_path)
    scratch.unlink(missing_ok=True)
    os.mkfifo(scratch)
    pipe = os.open(scratch, os.O_RDWR | os.O_NONBLOCK)
    with start() as process:
        wait_until(lambda: select.select([pipe], [], [], 0)[0], process)
        process.kill()
    scratch.unlink()
    scratch.write_bytes(os.read(pipe, 1000))
    os.close(pipe)
    assert checkpoint_step(tmp_path) == reached < 150

    assert cli(*arguments).status == 0
    resumed, whole = (keras_lss.load(folder).get_weights() for folder in (tmp_path, unbroken))
    assert all(np.array_equal(a, b) for a, b in zip(resumed, whole, strict=True))
    starts = [start["step"] for start in json.loads((tmp_path / "run.json").read_text())["starts"]]
    assert 0 == starts[0] < starts[1] < starts[2] == starts[3] == reached


def test_a_run_records_its_seed_backend_versions_and_hardware(unbroken):
    record = json.loads((unbroken / "run.json").read_text())
    (start,) = record["starts"]
    assert (record["seed"], start["backend"]) == (5, keras.backend.backend())
    assert start["versions"]["keras"] == keras.__version__
    assert start["hardware"]["cores"] >= 1


def test_a_finished_run_is_left_alone_and_a_changed_recipe_refused(cli, recipe, unbroken):
    before = contents(unbroken)
    again = cli("train", recipe, "--seed", 5, "--out", unbroken)
    assert (again.status, "finished" in again.err, "accuracy" in again.out) == (0, True, True)
    changed = cli("train", recipe, "--seed", 5, "--out", unbroken, "--set", "model.mlp_dim=8")
    assert changed.status == 2
    assert "model.mlp_dim: 32 -> 8" in changed.err
    assert contents(unbroken) == before


def test_a_finished_run_needs_no_right_to_write(cli, recipe, unbroken, monkeypatch):
    monkeypatch.delattr("keras_lss.training.run_folder.FileLock")  # Permissions do not bind root.
    assert cli("train", recipe, "--seed", 5, "--out", unbroken).status == 0


@pytest.mark.parametrize(
    "changes",
    [
        ["stages.all.one_step.circuits=100000000"],
        ["model.hidden_dim=4096", "model.mlp_dim=16384", "model.num_mlps=64"],
    ],
)
def test_work_that_cannot_fit_is_refused_with_its_estimate_and_leaves_no_folder(tmp_path, changes):
    capped = ["sh", "-c", 'ulimit -v 4000000; exec "$@"', "sh", *COMMAND, "train", "smoke"]
    settings = [f"--set={change}" for change in changes]
    result = subprocess.run([*capped, *settings], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert re.search(r"about [0-9,.]+ GB of memory, and the limit here is 4.1 GB", result.stderr)


def test_a_run_that_took_no_step_gives_way_to_another_recipe(recipe, unfinished):
    folder = RunFolder(unfinished, load_recipe(recipe, ["seed=6"]), {})
    with pytest.raises(keras_lss.InputError, match="different recipe"):
        folder.refuse_other_content()
    folder.checkpoint.unlink()
    with folder.claim():
        folder.record_start(0, {})
    assert load_recipe(unfinished / "recipe.toml").seed == 6


def test_a_run_with_data_and_first_weights_resumes_after_its_project_has_moved(
    cli, recipe, unbroken, tmp_path, monkeypatch
):
    shutil.copytree(unbroken, tmp_path / "old" / "first")
    monkeypatch.chdir(tmp_path / "old")
    Path("data.jsonl").write_text(cli("generate", "--nodes", 8, "--modulus", 3).out)
    command = ("train", recipe, "--out", "run", "--data", "data.jsonl", "--init", "first")
    command += ("--set", "stages.second=false")
    assert cli(*command).status == 0
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "new"))
    for again in (command, ("train", "run/recipe.toml", "--out", "run")):
        Path("run/metrics.json").unlink()
        assert "resuming" in cli(*again).err
    Path("data.jsonl").unlink()
    assert "accuracy" in cli(*command).out


def test_someone_elses_folder_is_refused(cli, recipe, tmp_path):
    (tmp_path / "model.keras").write_text("precious")
    assert "not empty" in cli("train", recipe, "--out", tmp_path).err
    assert [path.name for path in tmp_path.iterdir()] == ["model.keras"]


@pytest.fixture
def unfinished(unbroken, tmp_path):
    folder = Path(shutil.copytree(unbroken, tmp_path / "run"))
    (folder / "metrics.json").unlink()
    (folder / "model.keras").unlink()
    with np.load(folder / "checkpoint.npz") as stored:
        arrays = dict(stored) | {"step": 135}
    np.savez(folder / "checkpoint.npz", **arrays)
    return folder


def assert_stops_and_keeps_the_checkpoint(cli, folder, status, cause):
    before = (folder / "checkpoint.npz").read_bytes()
    result = cli("train", folder / "recipe.toml", "--out", folder)
    assert result.status == status
    assert cause in result.err.splitlines()[-1]
    assert (folder / "checkpoint.npz").read_bytes() == before
    assert not (folder / "model.keras").exists()


def test_a_full_disk_stops_the_run(cli, unfinished):
    (unfinished / ".partial-checkpoint.npz").symlink_to("/dev/full")
    assert_stops_and_keeps_the_checkpoint(cli, unfinished, 1, "No space left on device")


def test_a_nan_loss_stops_the_run(cli, unfinished):
    recipe = unfinished / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("learning_rate = 0.007", "learning_rate = 1e30"))
    with np.load(unfinished / "checkpoint.npz") as stored:  # Rewind the schedule from its zero.
        arrays = {
            key: array * 0 if array.shape == () and key.startswith("optimizer") else array
            for key, array in stored.items()
        }
    np.savez(unfinished / "checkpoint.npz", **arrays)
    assert_stops_and_keeps_the_checkpoint(cli, unfinished, 1, "NaN")


def test_a_corrupt_checkpoint_is_reported(cli, unfinished):
    (unfinished / "checkpoint.npz").write_bytes(b"PK\x03\x04 and no more")
    assert_stops_and_keeps_the_checkpoint(cli, unfinished, 2, "corrupt")


@pytest.mark.tensorflow
def test_a_resumed_run_ends_as_an_unbroken_one_and_solves_under_the_other_backend(
    cli, recipe, unbroken, tmp_path, monkeypatch
):
    resume_from(45, monkeypatch, lambda: cli("train", recipe, "--seed", 5, "--out", tmp_path))
    resumed, whole = (keras_lss.load(folder).get_weights() for folder in (tmp_path, unbroken))
    assert all(map(np.array_equal, resumed, whole))

    command, text = ("solve", "-", "--model", tmp_path / "model.keras", "--json"), "a = 2; b = a"
    other = "jax" if keras.backend.backend() == "tensorflow" else "tensorflow"
    elsewhere = run_process(*command, input=text, backend=other)
    assert json.loads(elsewhere.stdout) == json.loads(cli(*command, stdin=text.encode()).out)
