"""What is said and chosen on a machine with a GPU, which a stand-in for nvidia-smi reports."""

import os

import pytest

from keras_lss.runtime import machine
from keras_lss.runtime.machine import Cluster


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Two GPUs. Call it to install a distribution."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA H100'; echo 'NVIDIA H100'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path)
    for variable in ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS", "KERAS_BACKEND"):
        monkeypatch.delenv(variable, raising=False)
    machine.installed_gpus.cache_clear()

    def install(name):
        (tmp_path / f"{name}-1.dist-info").mkdir()
        (tmp_path / f"{name}-1.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 1")
        os.utime(tmp_path, (1, 1))  # So that its listing is read again.

    yield install
    machine.installed_gpus.cache_clear()


def test_an_unused_gpu_is_explained(installed, monkeypatch):
    why = machine.why_gpu_is_unused
    assert why("jax", "gpu:0 (NVIDIA H100)") is None
    assert "[cuda13-jax]" in why("jax", "cpu:0")
    assert "[cuda-tensorflow]" in why("tensorflow", "cpu:0")

    installed("jax_cuda13_plugin")
    assert "set KERAS_BACKEND=jax" in why("tensorflow", "cpu:0")
    assert "jax could not start it" in why("jax", "cpu:0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES hides it" in why("jax", "cpu:0")


def test_jax_is_chosen_where_it_was_installed_for_the_gpu(installed, monkeypatch):
    assert machine.better_backend() is None
    installed("jax_cuda12_plugin")
    assert machine.better_backend() == "jax"
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    assert machine.better_backend() is None


def test_ranks_on_one_host_take_different_gpus():
    ranks = [Cluster(2, 4, rank, "127.0.0.1:7000") for rank in range(4)]
    assert [rank.gpu_numbers(4) for rank in ranks] == [[0, 1], [2, 3], [0, 1], [2, 3]]
    assert ranks[1].gpu_numbers(0) is None
