"""Submit a study's runs to an executor: a local pool, a Dask cluster, or the caller's own.

    the caller  --submit-->  a worker: `_supervise`  --starts-->  the run's process: `serve`

A run has a process of its own, whatever the executor. So it shares no seeds and no backend with
another, it can be pinned to a core or a GPU, and its crash does not break the executor.
"""

import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from filelock import FileLock, Timeout

from keras_lss.errors import InputError, RunError, summary
from keras_lss.runtime import progress
from keras_lss.runtime.files import as_scratch
from keras_lss.runtime.machine import cores, visible_gpus
from keras_lss.runtime.processes import local_pool

_TRIES = 3  # For a run that is killed. One that fails by itself would only fail again.
_POLL_SECONDS = 0.5
_SILENCE_SECONDS = 60  # After so long without a heartbeat, the caller counts as dead.
_CONNECT_SECONDS = 4


class Job(NamedTuple):
    name: str
    calls: Sequence[Callable[[], object]]  # They run in order, and can be run again after a kill.
    log: Path
    share_done: Callable[[], float]


class _Order(NamedTuple):
    """A job, as it travels to a worker."""

    name: str
    calls: bytes
    log: Path
    heartbeat: Path  # The caller rewrites it while it waits, and deletes it when it stops.
    at_once: int | None
    import_path: list[str]
    backend: str | None


class _Killed(RunError):
    """The run was stopped from outside, and can resume."""


def run_jobs(
    jobs: Sequence[Job], locks: Path, executor: Executor | None = None, at_once: int | None = None
) -> dict[str, str]:
    """Returns why each job that failed did so. No run outlives the call."""
    errors: dict[str, BaseException | None] = {}
    for _ in range(_TRIES):
        if jobs:
            workers = min(at_once or len(visible_gpus() or cores()), len(jobs))
            with local_pool(workers) if executor is None else nullcontext(executor) as pool:
                errors |= _try_once(pool, jobs, locks.absolute(), at_once)
        jobs = [job for job in jobs if isinstance(errors[job.name], _Killed | BrokenExecutor)]
    return {name: _cause(error) for name, error in errors.items() if error}


def _try_once(
    pool: Executor, jobs: Sequence[Job], locks: Path, at_once: int | None
) -> dict[str, BaseException | None]:
    errors: dict[str, BaseException | None] = dict.fromkeys(job.name for job in jobs)
    running: dict[Future[None], Job] = {}
    locks.mkdir(exist_ok=True)
    try:
        with as_scratch(locks / uuid4().hex) as heartbeat, progress.shown("all runs", len(jobs)):
            heartbeat.touch()
            for job in jobs:
                running[_submit(pool, job, heartbeat, at_once)] = job
            shown = 0.0
            while running:
                heartbeat.write_text(str(time.time()))
                for future in wait(running, _POLL_SECONDS).done:
                    name = running.pop(future).name
                    error = _Killed("cancelled") if future.cancelled() else future.exception()
                    progress.say(f"{name}: failed: {_cause(error)}" if error else f"{name}: done")
                    errors[name] = error
                done = len(jobs) - sum(1 - job.share_done() for job in running.values())
                progress.advance(done - shown)
                shown = done
    finally:
        wait([future for future in running if not future.cancel()], 10 * _POLL_SECONDS)
    return errors


def _submit(pool: Executor, job: Job, heartbeat: Path, at_once: int | None) -> Future[None]:
    path, backend = [str(Path(p).absolute()) for p in sys.path], os.environ.get("KERAS_BACKEND")
    calls = pickle.dumps(job.calls)
    order = _Order(job.name, calls, job.log.absolute(), heartbeat, at_once, path, backend)
    try:
        return pool.submit(_supervise, order)
    except Exception as error:
        advice = "checkpoints are kept, and the same command resumes"
        raise RunError(f"the executor takes no more work ({summary(error)}); {advice}") from None


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, RunError) else summary(error)


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    if not re.fullmatch(r"((tcp|tls)://)?[^\s/]+:[0-9]{1,5}", address):
        raise InputError(f"--dask takes a scheduler's address, as tcp://HOST:PORT, not {address!r}")
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--dask needs Dask; run: pip install 'keras-lss[dask]'") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        cause = summary(error.__cause__ or error)
        raise InputError(f"--dask {address}: no scheduler answers there ({cause})") from None
    with client:
        if not client.nthreads():
            progress.warn(f"{address} has no workers yet; the runs wait for one")
        yield client.get_executor(pure=False)


def _supervise(order: _Order) -> None:
    """What a worker does: start the run's process, and end it if the caller has gone."""
    if not order.heartbeat.exists():
        out = order.log.parents[1]
        raise RunError(f"{socket.gethostname()} cannot see {out}; every worker must share it")
    command = [sys.executable, "-P", "-m", "keras_lss", "work"]
    with (
        share_of_the_machine(order.heartbeat.parent, order.at_once) as (own_cores, gpu),
        order.log.open("ab") as log,
        subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=log, stderr=log, env=_environment(order, gpu)
        ) as process,
    ):
        with suppress(AttributeError, ProcessLookupError):  # Only Linux can pin a process.
            os.sched_setaffinity(process.pid, own_cores)
        with suppress(BrokenPipeError):
            pickle.dump((order.heartbeat.with_name(order.name), order.calls), process.stdin)  # type: ignore[arg-type]
        _wait_while_wanted(process, order.heartbeat)
    if (status := process.returncode) < 0 or status > 128:
        raise _Killed(f"stopped by signal {abs(status) % 128}")
    if status:
        last = ["", *order.log.read_text(errors="replace").strip().splitlines()][-1]
        raise RunError(last.removeprefix("error: ") or f"status {status}")


def _wait_while_wanted(process: "subprocess.Popen[bytes]", heartbeat: Path) -> None:
    """Beats are compared and never read as times, since two machines' clocks may differ."""
    beat, silent_polls = "", 0
    with suppress(OSError):
        while process.poll() is None and silent_polls * _POLL_SECONDS < _SILENCE_SECONDS:
            time.sleep(_POLL_SECONDS)
            before, beat = beat, heartbeat.read_text()
            silent_polls = silent_polls + 1 if beat == before else 0


@contextmanager
def share_of_the_machine(locks: Path, shares: int | None) -> Iterator[tuple[list[int], str | None]]:
    """Cores and a GPU that no other run holds. When all are held, runs share them in turn."""
    gpus, available = visible_gpus(), cores()
    shares = shares or len(gpus or available)
    for number in count():
        turn, share = divmod(number, shares)
        own = available[share % len(available) :: shares]
        gpu = gpus[share % len(gpus)] if gpus else None
        lock = FileLock(locks / f"{socket.gethostname()}-core{own[0]}-{turn}")
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
    try:
        yield own, gpu
    finally:
        lock.release()


def _environment(order: _Order, gpu: str | None) -> dict[str, str]:
    """A run imports what the caller can, and takes a GPU's memory only as it needs it."""
    defaults = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    chosen = {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys([*sys.path, *order.import_path])),
        "KERAS_BACKEND": order.backend,
        "CUDA_VISIBLE_DEVICES": gpu,
    }
    return defaults | os.environ | {name: value for name, value in chosen.items() if value}


def serve() -> None:
    """What a run's process does. It ends when its input closes, and so with its worker."""

    def end_with_the_worker() -> None:
        os.read(0, 1)
        signal.raise_signal(signal.SIGINT)

    lock, calls = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_the_worker, daemon=True).start()
    with FileLock(lock):  # The process of a worker that was killed may not have ended yet.
        for call in pickle.loads(calls):
            call()
