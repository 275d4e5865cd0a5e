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
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from filelock import FileLock, Timeout

from keras_lss.errors import InputError, RunError, summary
from keras_lss.runtime import progress
from keras_lss.runtime.files import as_scratch, writing
from keras_lss.runtime.machine import cores, visible_gpus
from keras_lss.runtime.processes import local_pool

_TRIES = 3  # For a run that is killed. One that fails by itself would only fail again.
_POLL_SECONDS = 0.5
_SILENCE_SECONDS = 60  # After so long without a heartbeat, the other side counts as gone.
_CONNECT_SECONDS = 4
_ECHO = "echo"  # The workers' heartbeat: a file beside the caller's, which any busy one rewrites.
_RESUMES = "checkpoints are kept, and the same command resumes"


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
    failures = dict.fromkeys((job.name for job in jobs), "")
    for tries_left in reversed(range(_TRIES)):
        if not jobs:
            break
        workers, killed = min(at_once or len(visible_gpus() or cores()), len(jobs)), []
        with (
            local_pool(workers) if executor is None else nullcontext(executor) as pool,
            closing(_endings(pool, jobs, locks.absolute(), at_once)) as endings,
        ):
            for job, error in endings:
                if error is None:
                    progress.say(f"{job.name}: done")
                elif tries_left and isinstance(error, _Killed | BrokenExecutor):
                    progress.say(f"{job.name}: will be tried again: {_cause(error)}")
                    killed.append(job)
                else:
                    progress.say(f"{job.name}: failed: {_cause(error)}")
                    failures[job.name] = _cause(error)
        jobs = killed
    return {name: cause for name, cause in failures.items() if cause}


def _endings(
    pool: Executor, jobs: Sequence[Job], locks: Path, at_once: int | None
) -> Generator[tuple[Job, BaseException | None], None, None]:
    """Try each job once, and yield it as it ends, with its error if it has one."""
    running: dict[Future[None], Job] = {}
    try:
        with as_scratch(locks / uuid4().hex) as heartbeat, progress.shown("all runs", len(jobs)):
            with writing(locks):
                locks.mkdir(exist_ok=True)
                heartbeat.touch()
            for job in jobs:
                running[_submit(pool, job, heartbeat, at_once)] = job
            shown, silence = 0.0, _Silence(locks / _ECHO)
            while running:
                with writing(heartbeat):
                    heartbeat.write_text(str(time.time()))
                for future in wait(running, _POLL_SECONDS).done:
                    error = _Killed("cancelled") if future.cancelled() else future.exception()
                    yield running.pop(future), error
                if running and silence.has_just_grown_long():
                    progress.warn(
                        f"no worker has been at work for {_SILENCE_SECONDS} s, and the runs wait "
                        f"for one; start a worker, or stop with Ctrl-C: {_RESUMES}"
                    )
                done = len(jobs) - sum(1 - job.share_done() for job in running.values())
                progress.advance(done - shown)
                shown = done
    finally:
        wait([future for future in running if not future.cancel()], 10 * _POLL_SECONDS)


class _Silence:
    """Watches a heartbeat. Beats are only compared, since two machines' clocks may differ."""

    def __init__(self, heartbeat: Path) -> None:
        self.heartbeat, self.beat, self.polls = heartbeat, "", 0

    def has_just_grown_long(self) -> bool:
        """Call it at each poll. It is true once in each silence."""
        before = self.beat
        with suppress(OSError):
            self.beat = self.heartbeat.read_text()
        self.polls = self.polls + 1 if self.beat == before else 0
        return self.polls == round(_SILENCE_SECONDS / _POLL_SECONDS)


def _submit(pool: Executor, job: Job, heartbeat: Path, at_once: int | None) -> Future[None]:
    path, backend = [str(Path(p).absolute()) for p in sys.path], os.environ.get("KERAS_BACKEND")
    calls = pickle.dumps(job.calls)
    order = _Order(job.name, calls, job.log.absolute(), heartbeat, at_once, path, backend)
    try:
        return pool.submit(_supervise, order)
    except Exception as error:
        raise RunError(f"the executor takes no more work ({summary(error)}); {_RESUMES}") from None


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
    silence = _Silence(heartbeat)
    while process.poll() is None and heartbeat.exists() and not silence.has_just_grown_long():
        with suppress(OSError):  # The caller reports a full disk.
            heartbeat.with_name(_ECHO).write_text(str(time.time()))
        time.sleep(_POLL_SECONDS)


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
