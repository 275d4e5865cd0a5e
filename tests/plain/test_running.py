"""A study's jobs on each kind of executor, with small scripts in place of training."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import partial
from multiprocessing import get_context

import pytest
from distributed import LocalCluster

import keras_lss
from keras_lss import InputError, RunError
from keras_lss.cli.scoring import _dask_executor
from keras_lss.comparison import jobs
from keras_lss.comparison.jobs import Job, run_jobs, share_of_the_machine
from keras_lss.runtime.machine import cores

EXECUTORS = {
    "default": nullcontext,
    "processes": partial(ProcessPoolExecutor, 1, get_context("spawn")),
}


@pytest.fixture
def out(tmp_path):
    for part in ("logs", ".locks"):
        (tmp_path / part).mkdir()
    return tmp_path


def job(name, script):
    return Job(name, partial(exec, script, {}), float)


@pytest.mark.parametrize("kind", EXECUTORS)
def test_a_failed_job_is_reported_and_the_others_go_on(out, monkeypatch, kind):
    (out / "own_part.py").write_text("WORD = 'imported'")
    monkeypatch.syspath_prepend(out)
    bad = job("bad", "import keras_lss; raise keras_lss.RunError('NaN')")
    good = job("good", "import own_part; print(own_part.WORD)")
    with EXECUTORS[kind]() as executor:
        assert run_jobs([bad, good], out, executor, 1) == {"bad": "NaN"}
    assert [log.read_text() for log in sorted(out.glob("logs/*"))] == ["error: NaN\n", "imported\n"]


def test_a_job_that_is_killed_has_three_tries(out):
    script = "import os; os.write(1, b'x'); os.fstat(1).st_size > {} or os.kill(os.getpid(), 9)"
    lucky, doomed = job("lucky", script.format(1)), job("doomed", script.format(3))
    assert run_jobs([lucky, doomed], out) == {"doomed": "stopped by signal 9"}
    assert [log.read_text() for log in sorted(out.glob("logs/*"))] == ["xxx", "xx"]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_the_caller(out, stop):
    """Every process holds the caller's output, so the pipe's end shows that all have ended."""
    (out / "logs" / "job.log").symlink_to("/dev/stdout")
    caller = f"""
import functools, pathlib, signal
from keras_lss.comparison.jobs import Job, run_jobs
signal.signal(signal.SIGINT, signal.default_int_handler)
work = functools.partial(exec, "import time; print('begun', flush=True); time.sleep(600)", {{}})
try:
    run_jobs([Job("job", work, float)], pathlib.Path({str(out)!r}))
except KeyboardInterrupt:
    pass
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    no_bar = os.environ | {"TQDM_DISABLE": "1"}  # A slow start would show one.
    with subprocess.Popen([sys.executable, "-c", caller], env=no_bar, **pipes) as process:
        assert process.stdout.readline() == b"begun\n"
        process.send_signal(stop)
        assert process.communicate(timeout=20)[0] == b""


def test_a_job_goes_on_when_its_dask_worker_is_killed(out):
    script = "import os, time; os.write(1, b'x')\n"
    script += "if os.fstat(1).st_size == 1: os.kill(os.getppid(), 9); time.sleep(60)"
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"host": "127.0.0.1", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, scheduler_kwargs=quiet, **local) as cluster,
        _dask_executor(cluster.scheduler_address) as executor,
    ):
        assert run_jobs([job("a", script)], out, executor) == {}
    assert (out / "logs" / "a.log").read_text().count("x") == 2


def test_a_worker_starts_nothing_for_a_caller_that_was_killed_or_a_folder_it_cannot_see(out):
    (unlocked := out / ".locks" / "caller").touch()
    for log, cause in (("logs/a.log", "study has stopped"), ("elsewhere/a.log", "must share it")):
        with pytest.raises(RunError, match=cause):
            jobs._supervise(b"", out / log, unlocked, 1, {"PYTHONPATH": ""})


def test_each_run_takes_a_free_core_or_gpu_and_then_they_share(tmp_path, monkeypatch):
    def shares(count, at_once=None):
        with ExitStack() as held:
            return [
                held.enter_context(share_of_the_machine(tmp_path, at_once)) for _ in range(count)
            ]

    monkeypatch.setattr(jobs, "cores", lambda: [4, 5, 6, 7])
    monkeypatch.setattr("keras_lss.runtime.machine.installed_gpus", lambda: [])
    assert shares(5) == [([core], None) for core in (4, 5, 6, 7, 4)]
    assert shares(1, at_once=1) == [([4, 5, 6, 7], None)]
    monkeypatch.setattr("keras_lss.runtime.machine.installed_gpus", lambda: ["H100"] * 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3")
    assert shares(3) == [([4, 6], "1"), ([5, 7], "3"), ([4, 6], "1")]
    assert [gpu for _, gpu in shares(4, at_once=4)] == ["1", "3", "1", "3"]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux pins a process")
def test_a_run_is_pinned_to_its_core_and_its_gpu(out, monkeypatch):
    monkeypatch.setattr(jobs, "visible_gpus", lambda: ["3"])
    script = "import os; print(*os.sched_getaffinity(0), os.getenv('CUDA_VISIBLE_DEVICES'))"
    run_jobs([job("a", script)], out, None, len(cores()))
    assert (out / "logs" / "a.log").read_text() == f"{cores()[0]} 3\n"


def test_an_unreachable_scheduler_is_named_and_nothing_is_written(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("keras_lss.cli.scoring._CONNECT_SECONDS", 0.3)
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
