"""A study's jobs on each kind of executor, with small scripts in place of training."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import partial
from multiprocessing import get_context

import pytest
from distributed import LocalCluster

import keras_lss
from keras_lss import InputError, RunError
from keras_lss.comparison import running
from keras_lss.comparison.running import Job, run_jobs, share_of_the_machine
from keras_lss.runtime.machine import cores

EXECUTORS = {
    "default": nullcontext,
    "threads": partial(ThreadPoolExecutor, 2),
    "processes": partial(ProcessPoolExecutor, 1, get_context("spawn")),
}


def job(folder, name, *scripts):
    return Job(name, [partial(exec, script, {}) for script in scripts], folder / name, float)


@pytest.mark.parametrize("kind", EXECUTORS)
def test_a_failed_job_is_reported_and_the_others_go_on(tmp_path, monkeypatch, kind):
    (tmp_path / "own_part.py").write_text("WORD = 'imported'")
    monkeypatch.syspath_prepend(tmp_path)
    bad = job(tmp_path, "bad", "import keras_lss; raise keras_lss.RunError('NaN')", "print('on')")
    good = job(tmp_path, "good", "import own_part; print(own_part.WORD)", "print('on')")
    with EXECUTORS[kind]() as executor:
        assert run_jobs([bad, good], tmp_path / "locks", executor, 1) == {"bad": "NaN"}
    assert (bad.log.read_text(), good.log.read_text()) == ("error: NaN\n", "imported\non\n")


def test_a_job_is_tried_again_when_it_or_its_local_worker_is_killed(tmp_path, capsys):
    script = f"""
import os, time
os.write(1, b"x")
tries = os.path.getsize({str(tmp_path / "log")!r})
if tries < 3:
    os.kill(os.getpid() if tries == 1 else os.getppid(), 9)
    time.sleep(60)
"""
    assert run_jobs([job(tmp_path, "log", script)], tmp_path / "locks") == {}
    assert (tmp_path / "log").read_text().count("x") == 3
    said = capsys.readouterr().err
    assert (said.count("log: will be tried again"), "log: failed" in said) == (2, False)


def test_a_job_that_is_killed_at_its_last_try_has_failed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(running, "_TRIES", 1)
    doomed = job(tmp_path, "log", "import os; os.kill(os.getpid(), 9)")
    with ThreadPoolExecutor() as executor:
        assert run_jobs([doomed], tmp_path / "locks", executor) == {"log": "stopped by signal 9"}
    assert "log: failed: stopped by signal 9" in capsys.readouterr().err


def test_a_study_says_when_its_dask_workers_have_all_gone_and_goes_on_with_a_new_one(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(running, "_SILENCE_SECONDS", 2)
    script = "import time; time.sleep(3)"  # Longer than a silence, so a busy worker must be heard.
    warnings, quiet = [], {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"protocol": "tcp", "host": "127.0.0.1", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, scheduler_kwargs=quiet, **local) as cluster:

        def start_a_worker(warning):
            warnings.append(warning)
            cluster.scale(1)

        monkeypatch.setattr(running.progress, "warn", start_a_worker)
        with cluster.get_client() as client:
            cluster.scale(0)
            while client.nthreads():
                time.sleep(0.05)
            assert not run_jobs([job(tmp_path, "log", script)], tmp_path, client.get_executor())
    (warning,) = warnings
    assert warning.startswith("no worker has been at work for 2 s")


@pytest.mark.parametrize(
    ("stop", "executor"), [(signal.SIGKILL, "None"), (signal.SIGINT, "ThreadPoolExecutor()")]
)
def test_no_process_outlives_the_caller(tmp_path, stop, executor):
    """Every process holds the caller's output, so the pipe's end shows that all have ended."""
    caller = f"""
import functools, pathlib, signal
from concurrent.futures import ThreadPoolExecutor
from keras_lss.comparison.running import Job, run_jobs
signal.signal(signal.SIGINT, signal.default_int_handler)
work = functools.partial(exec, "import time; print('begun', flush=True); time.sleep(600)", {{}})
job = Job("job", [work], pathlib.Path("/dev/stdout"), float)
try:
    run_jobs([job], pathlib.Path({str(tmp_path)!r}), {executor})
except KeyboardInterrupt:
    pass
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    no_bar = os.environ | {"TQDM_DISABLE": "1"}  # A slow start would show one.
    with subprocess.Popen([sys.executable, "-c", caller], env=no_bar, **pipes) as process:
        assert process.stdout.readline() == b"begun\n"
        process.send_signal(stop)
        assert process.communicate(timeout=20)[0] == b""


def test_a_run_on_a_cluster_ends_when_the_callers_heartbeat_does(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "_SILENCE_SECONDS", 0.5)
    orders = []

    class Queue:
        def submit(self, *call):
            orders.append(partial(*call))

    running._submit(
        Queue(), job(tmp_path, "log", "import time; time.sleep(600)"), tmp_path / "b", 1
    )
    with pytest.raises(RunError, match=r"cannot see .* every worker must share it"):
        orders[0]()
    (tmp_path / "b").touch()
    with pytest.raises(RunError, match="stopped by signal"):
        orders[0]()


def test_each_run_takes_a_free_core_or_gpu_and_then_they_share(tmp_path, monkeypatch):
    def shares(count, at_once=None):
        with ExitStack() as held:
            return [
                held.enter_context(share_of_the_machine(tmp_path, at_once)) for _ in range(count)
            ]

    monkeypatch.setattr(running, "cores", lambda: [4, 5, 6, 7])
    monkeypatch.setattr("keras_lss.runtime.machine.installed_gpus", lambda: [])
    assert shares(5) == [([core], None) for core in (4, 5, 6, 7, 4)]
    assert shares(1, at_once=1) == [([4, 5, 6, 7], None)]
    monkeypatch.setattr("keras_lss.runtime.machine.installed_gpus", lambda: ["H100"] * 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3")
    assert shares(3) == [([4, 6], "1"), ([5, 7], "3"), ([4, 6], "1")]
    assert [gpu for _, gpu in shares(4, at_once=4)] == ["1", "3", "1", "3"]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux pins a process")
def test_a_run_is_pinned_and_takes_a_gpus_memory_as_it_needs_it(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "visible_gpus", lambda: ["3"])
    names = "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_PREALLOCATE", "TF_FORCE_GPU_ALLOW_GROWTH"
    script = f"import os; print(*os.sched_getaffinity(0), *map(os.getenv, {names}))"
    with ThreadPoolExecutor() as executor:
        run_jobs([job(tmp_path, "log", script)], tmp_path / "locks", executor, len(cores()))
    assert (tmp_path / "log").read_text() == f"{cores()[0]} 3 false true\n"


def test_an_unreachable_scheduler_is_named_and_nothing_is_written(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        result = cli("compare", "smoke", "--dask", address, "--out", tmp_path / "out")
    assert (result.status, f"{address}: no scheduler answers" in result.err) == (2, True)
    assert not (tmp_path / "out").exists()
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "keras-lss[dask]" in cli("reproduce", "--dask", address).err


def test_an_executor_that_cannot_be_used_is_named(tmp_path):
    with pytest.raises(InputError, match=r"concurrent\.futures\.Executor"):
        keras_lss.compare(["smoke"], tmp_path, executor="loky")
    (executor := ThreadPoolExecutor()).shutdown()
    with pytest.raises(RunError, match="takes no more work"):
        keras_lss.compare(["smoke"], tmp_path, executor=executor)
