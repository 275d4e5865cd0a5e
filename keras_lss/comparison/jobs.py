"""Submit a study's runs to an executor: local threads, a Dask cluster, or the caller's own.

    the caller  --submit-->  a worker: `_supervise`  --starts-->  the run's process: `serve`

A run has a process of its own, whatever the executor. So it shares no seeds and no backend with
another, it can be pinned to a core or a GPU, and its crash does not break the executor.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from filelock import FileLock, Timeout

from keras_lss.errors import RunError, summary
from keras_lss.runtime import progress
from keras_lss.runtime.files import as_scratch, remove_scratch
from keras_lss.runtime.machine import cores, visible_gpus

_TRIES = 3  # For a run that is killed. One that fails by itself would only fail again.
_POLL_SECONDS = 0.25


class Job(NamedTuple):
    name: str
    call: Callable[[], object]  # It must pickle, and be safe to call again after a kill.
    share_done: Callable[[], float]


def run_jobs(
    jobs: Sequence[Job], out: Path, executor: Executor | None = None, at_once: int | None = None
) -> dict[str, str]:
    """Returns why each job that failed did so. No run outlives the call."""
    running: dict[Future[None], Job] = {}
    failures, shown = {}, 0.0
    # A run imports what the caller can.
    environment = {"PYTHONPATH": os.pathsep.join(str(Path(p).absolute()) for p in sys.path)}
    environment |= {name: os.environ[name] for name in os.environ.keys() & {"KERAS_BACKEND"}}
    with ExitStack() as stack:
        workers = at_once or len(visible_gpus() or cores())
        pool = executor or stack.enter_context(ThreadPoolExecutor(workers))
        stack.callback(lambda: wait([f for f in running if not f.cancel()], timeout=5))
        wanted = stack.enter_context(as_scratch(out / ".locks" / uuid4().hex))
        stack.enter_context(FileLock(wanted))  # However this process ends, the lock is released.
        stack.enter_context(progress.shown("all runs", len(jobs)))
        for job in jobs:
            log = out / "logs" / f"{job.name}.log"
            order = pickle.dumps(job.call), log, wanted, at_once, environment
            running[pool.submit(_supervise, *order)] = job
        while running:
            for future in wait(running, _POLL_SECONDS).done:
                name = running.pop(future).name
                if cause := RunError("cancelled") if future.cancelled() else future.exception():
                    failures[name] = str(cause) if isinstance(cause, RunError) else summary(cause)
                progress.say(f"{name}: failed: {failures[name]}" if cause else f"{name}: done")
            done = len(jobs) - sum(1 - job.share_done() for job in running.values())
            progress.advance(done - shown)
            shown = done
    return {job.name: failures[job.name] for job in jobs if job.name in failures}


def _supervise(
    call: bytes, log: Path, wanted: Path, at_once: int | None, environment: dict[str, str]
) -> None:
    """What a worker does: start the run's process, and end it once `wanted` is not locked."""
    if not log.parent.exists():
        raise RunError(f"{socket.gethostname()} cannot see {log.parent}; workers must share it")
    command, status = [sys.executable, "-P", "-m", "keras_lss", "work"], 0
    with share_of_the_machine(wanted.parent, at_once) as (own_cores, gpu), log.open("ab") as file:
        path = os.pathsep.join([*filter(None, sys.path), environment["PYTHONPATH"]])
        own = os.environ | environment | {"PYTHONPATH": path}
        own |= {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
        for _ in range(_TRIES):
            if not _is_locked(wanted):
                raise RunError("the study has stopped")
            with subprocess.Popen(command, 0, None, subprocess.PIPE, file, file, env=own) as run:
                with suppress(AttributeError, ProcessLookupError):  # Only Linux pins a process.
                    os.sched_setaffinity(run.pid, own_cores)
                with suppress(BrokenPipeError):
                    pickle.dump((wanted.with_name(log.stem), call), run.stdin)  # type: ignore[arg-type]
                while run.poll() is None and _is_locked(wanted):
                    time.sleep(_POLL_SECONDS)
            if 0 <= (status := run.returncode) <= 128:
                break
        else:
            raise RunError(f"stopped by signal {abs(status) % 128}")
    if status:
        last = ["", *log.read_text(errors="replace").strip().splitlines()][-1]
        raise RunError(last.removeprefix("error: ") or f"status {status}")


def _is_locked(path: Path) -> bool:
    if path.exists():
        try:
            with FileLock(path, blocking=False):
                path.unlink(missing_ok=True)
        except Timeout:
            return True
    return False


@contextmanager
def share_of_the_machine(locks: Path, shares: int | None) -> Iterator[tuple[list[int], str | None]]:
    """Cores and a GPU that no other run holds. When all are held, runs share them in turn."""
    gpus, available = visible_gpus(), cores()
    shares = shares or len(gpus or available)
    for number in count():
        turn, share = divmod(number, shares)
        own = available[share % len(available) :: shares]
        lock = FileLock(locks / f"{socket.gethostname()}-core{own[0]}-{turn}", blocking=False)
        with suppress(Timeout), lock:
            yield own, gpus[share % len(gpus)] if gpus else None
            return


def serve() -> None:
    """What a run's process does. It ends when its input closes, and so with its worker."""

    def end_with_the_worker() -> None:
        os.read(0, 1)
        remove_scratch()
        os._exit(128 + signal.SIGINT)  # A signal would wait for the main thread to wake.

    lock, call = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_the_worker, daemon=True).start()
    with FileLock(lock):  # The process of a worker that was killed may not have ended yet.
        pickle.loads(call)()
