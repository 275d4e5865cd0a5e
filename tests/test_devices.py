import json
import re
import runpy
import shutil
import socket
import subprocess
import sys
from unittest import mock

import keras
import numpy as np
import pytest
from helpers import (
    QUICK,
    ROOT,
    compiled,
    json_lines,
    logged,
    run_process,
    tiny_recipe,
)

import keras_lss
from keras_lss.circuits import generate
from keras_lss.recipe.loading import load_recipe
from keras_lss.rollout import Rollout, batch_rows
from keras_lss.runtime.backend import compile_function
from keras_lss.spec import ModelSpec
from keras_lss.training import run

VALIDATED = ("--set=validation={sizes=[8], count=2, every=2}", "--workers=1")
JAX = keras.backend.backend() == "jax"

# Circuits differ in size and depth, so the shards differ in padding. They share a pool.
RECIPE = """
task = { modulus = 3, nodes = 8, leaves = 2, max_depth = 3 }
model = { hidden_dim = 32, num_heads = 2, num_mlps = 1, mlp_dim = 32 }
optimizer = { kind = "adamw", warmup_steps = 0, weight_decay = 0.0 }
validation = { sizes = [] }
run = { checkpoint_every = 1 }

[stages.all]
steps = 4
unroll = {circuits = 4, min_nodes = 1, faulty = 0.5, iterations = 2, pool = 4, pool_iterations = 4}
"""


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(RECIPE)
    return path


@pytest.fixture(scope="module")
def alone(recipe):
    """The run on one device. Its checkpoint after each step is kept beside it."""
    save = run.save_checkpoint

    def save_and_keep(path, trainer, position):
        save(path, trainer, position)
        shutil.copy(path, recipe.with_name(f"{position.step}.npz"))

    with mock.patch.object(run, "save_checkpoint", save_and_keep):
        return keras_lss.train(recipe, recipe.with_name("alone")).path


def assert_same_run(folder, alone, steps):
    assert json.loads((folder / "run.json").read_text())["starts"][0]["replicas"] == 2
    losses = logged(alone, "loss")
    expected = {step: losses[step] for step in steps}
    assert logged(folder, "loss") == pytest.approx(expected, rel=1e-4)
    weights = (keras_lss.load(path).get_weights() for path in (folder, alone))
    for ours, theirs in zip(*weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.tensorflow
def test_two_devices_train_as_one_does(recipe, alone, tmp_path):
    result = run_process("train", recipe, "--out", tmp_path, "--devices", 2, *VALIDATED)
    assert result.returncode == 0, result.stderr
    assert_same_run(tmp_path, alone, [1, 2, 3, 4])
    assert list(logged(tmp_path, "solved/n8")) == [2, 4]


CIRCUITS = {"modulus": 3, "nodes": 4, "leaves": 2, "max_depth": 2}
SMALL = {"hidden_dim": 8, "num_heads": 1, "mlp_dim": 8, "name_capacity": 4}
POOL = {"iterations": 1, "pool": 4, "pool_iterations": 3}
STEPS = {
    "lengths": (
        {"kind": "chomsky", "size": 8, "options": {"name": "parity_check"}},
        {"anchor": "symbols", "hidden_dim": 8, "mlp_dim": 8, "num_layers": 1},
        {"unroll": POOL | {"batch": 4, "min_size": 6}},
    ),
    "baseline": (
        CIRCUITS,
        SMALL | {"kind": "end_to_end", "num_layers": 1, "num_mlps": 1},
        {"unroll": {"circuits": 4}},
    ),
    "cot": (
        CIRCUITS,
        SMALL | {"kind": "cot", "num_layers": 1},
        {"unroll": {"circuits": 4}},
    ),
}
LOSSES = """
import json, sys
from keras_lss.recipe.loading import load_recipe
from keras_lss.runtime.machine import Cluster
from keras_lss.runtime.parallel import data_parallel, join
from keras_lss.training.batches import Batches, BatchPrefetcher
from keras_lss.training.run import compiled_model, fit_steps

def loss(recipe):
    with BatchPrefetcher(batches := Batches(recipe), recipe.steps) as ahead:
        return fit_steps(compiled_model(batches), recipe, range(recipe.steps), ahead)["loss"]

join(Cluster(devices=2))
for devices in (1, 2):
    with data_parallel(Cluster(devices)):
        print([loss(load_recipe(recipe)) for recipe in json.loads(sys.argv[1])])
"""


def test_each_other_kind_of_step_is_the_same_on_two_devices():
    recipes = [
        tiny_recipe()
        | {"task": task, "model": model, "stages": {"all": {"steps": 6, **stage}}}
        | {"loss": {"kind": "self_scheduled"} if name == "lengths" else {}}
        for name, (task, model, stage) in STEPS.items()
    ]
    printed = subprocess.check_output(
        [sys.executable, "-c", LOSSES, json.dumps(recipes)], text=True
    )
    on_one, on_two = json_lines(printed)
    assert on_two == pytest.approx(on_one, rel=1e-3)


@pytest.mark.skipif(not JAX, reason="TensorFlow refuses, as the next test shows")
def test_two_processes_resume_as_one_does_and_only_one_writes(recipe, alone, tmp_path):
    (tmp_path / "0").mkdir()
    shutil.copy(recipe, tmp_path / "0" / "recipe.toml")
    (tmp_path / "0" / "run.json").write_text('{"format": 1}')
    shutil.copy(recipe.with_name("1.npz"), tmp_path / "0" / "checkpoint.npz")
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = ["--processes=2", f"--coordinator=127.0.0.1:{free.getsockname()[1]}"]
    processes = [
        subprocess.Popen(
            [*QUICK, "train", recipe, *cluster, f"--rank={rank}", f"--out={tmp_path}/{rank}"],
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=300)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()
    assert [path.name for path in tmp_path.iterdir()] == ["0"]
    assert_same_run(tmp_path / "0", alone, [2, 3, 4])


@pytest.mark.skipif(JAX, reason="JAX runs it")
@pytest.mark.both_backends
def test_tensorflow_refuses_several_workers(cli, recipe, tmp_path, monkeypatch):
    out = tmp_path / "new" / "run"
    by_flags = cli("train", recipe, "--out", out, "--processes=2", "--coordinator=127.0.0.1:1")
    assert not out.parent.exists()
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": {"worker": ["127.0.0.1:1"] * 2}}))
    for result in (by_flags, cli("train", recipe, "--out", tmp_path)):
        assert (result.status, "MultiWorkerMirroredStrategy" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--devices=3"], "does not split evenly"),
        (["--processes=2"], "go together"),
        (["--rank=1"], "--processes"),
        (["--processes=2", "--coordinator=localhost"], "HOST:PORT"),
    ],
)
def test_a_cluster_that_cannot_work_is_refused(cli, recipe, tmp_path, flags, message):
    result = cli("train", recipe, "--out", tmp_path, *flags)
    assert (result.status, message in result.err) == (2, True)


@pytest.mark.both_backends
def test_mixed_precision_follows_float32_and_keeps_loss_and_argmax_in_it(
    cli, recipe, alone, tmp_path
):
    mixed = "run.precision=mixed_bfloat16"
    assert cli("train", recipe, "--out", tmp_path, "--set", mixed).status == 0
    assert logged(tmp_path, "loss") != logged(alone, "loss")
    assert logged(tmp_path, "loss") == pytest.approx(logged(alone, "loss"), rel=0.05)

    model, (x, y) = compiled(load_recipe(recipe, [mixed]))
    assert model.block.compute_dtype == "bfloat16"

    def first_logits(x, values):
        return model.iterate(encoded := model.encode(x), model.hold(encoded, values))[0]

    logits = compile_function(first_logits, model)(x["unroll"], y["unroll"]["start"])
    assert keras.backend.standardize_dtype(logits.dtype) == "float32"
    assert keras.config.dtype_policy().name == "float32"


def test_the_loop_stays_on_the_device_and_an_accelerator_gets_large_batches(shipped, monkeypatch):
    circuits, trips = list(generate(32, 40, shape="chain")), []
    take = Rollout._take
    monkeypatch.setattr(Rollout, "_take", lambda *a: (trips.append(len(a[1].values)), take(*a)))
    on_cpu = list(shipped.solve_many(circuits))
    assert ({s.iterations for s in on_cpu}, trips) == ({28}, [16, 16, 16])

    monkeypatch.setattr("keras_lss.rollout.accelerator_bytes", lambda: 80 * 2**30)
    assert (list(shipped.solve_many(circuits)), trips[3:]) == (on_cpu, [64])
    assert batch_rows(ModelSpec.of(load_recipe("paper/ds_ec")), (128,), count=1_024) >= 64


@pytest.mark.skipif(not JAX, reason="it is written for JAX")
def test_the_gpu_benchmark_runs_on_a_cpu(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr("sys.argv", ["gpu.py", "--tiny"])
    benchmark = runpy.run_path(ROOT / "benchmarks" / "gpu.py")
    for part in ("train", "draw", "solve"):
        for work in benchmark["PARTS"][part]():
            benchmark["report"](work)
    said = capsys.readouterr().out
    rates = re.findall(r": ([0-9,.]+) (steps|batches|circuits)/s", said)
    assert [unit for rate, unit in rates if float(rate.replace(",", "")) > 0] == [
        "steps",
        "batches",
        "circuits",
    ]
    assert "2 of 2 right" in said
