"""Run `keras-lss` commands in processes of their own: one on each core, or on each GPU."""

import os
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keras_lss.runtime import lifeline, progress
from keras_lss.runtime.machine import cores, visible_gpus

_TRAINED = re.compile(rb"([0-9]+)/([0-9]+) \[")  # In the progress bar of `train`.
_TRAINING_SHARE = 0.8  # Of the progress shown for a job.


class Job(NamedTuple):
    """Commands that run in order, until one fails."""

    name: str
    commands: list[list[str]]
    log: Path


def run_jobs(jobs: Iterable[Job], at_once: int | None = None) -> dict[str, str]:
    """Returns the last words of each job that failed. No process outlives the call."""
    at_once = at_once or len(visible_gpus() or cores())
    waiting = deque(job for job in jobs if job.commands)
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    done, failures = dict.fromkeys((job.name for job in waiting), 0.0), {}

    def reached(job: Job, share: float) -> None:
        progress.advance(max(share - done[job.name], 0))
        done[job.name] = max(share, done[job.name])

    try:
        with progress.shown("all runs", len(waiting)):
            while waiting or running:
                for slot in range(at_once):
                    if waiting and slot not in running:
                        job = waiting.popleft()
                        running[slot] = job, _start(job, slot, at_once)
                time.sleep(0.2)
                for slot, (job, process) in list(running.items()):
                    reached(job, _TRAINING_SHARE * _share_trained(job.log))
                    if process.poll() is None:
                        continue
                    running.pop(slot)[1].communicate()
                    if process.returncode:
                        failures[job.name] = _last_words(job.log, process.returncode)
                        progress.say(f"{job.name}: failed: {failures[job.name]}")
                    if job.commands[1:] and not process.returncode:
                        waiting.appendleft(job._replace(commands=job.commands[1:]))
                    else:
                        reached(job, 1)
    finally:
        for _, process in running.values():
            process.terminate()
            process.communicate()
    return failures


def worker_environment(slot: int) -> dict[str, str]:
    """A worker imports what this process can, and takes one GPU's memory only as it needs it."""
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    environment |= os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), lifeline.VARIABLE: "1"}
    if gpus := visible_gpus():
        environment["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
    return environment


def _start(job: Job, slot: int, at_once: int) -> "subprocess.Popen[bytes]":
    progress.say(f"{job.name}: {job.commands[0][0]}, logged in {job.log}")
    with job.log.open("ab") as log:
        command = [sys.executable, "-P", "-m", "keras_lss", *job.commands[0]]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=worker_environment(slot)
        )
    available = cores()
    with suppress(AttributeError, ProcessLookupError):  # Only Linux can pin a process.
        # With fewer jobs than cores, each takes a share of them.
        os.sched_setaffinity(process.pid, available[slot % len(available) :: at_once])
    return process


def _share_trained(log: Path) -> float:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 500, 0))
        step, steps = [(0, 1), *_TRAINED.findall(file.read())][-1]
    return int(step) / int(steps)


def _last_words(log: Path, status: int) -> str:
    last = ["", *log.read_text(errors="replace").strip().splitlines()][-1]
    return last.removeprefix("error: ") if last.startswith("error: ") else f"status {status}"
