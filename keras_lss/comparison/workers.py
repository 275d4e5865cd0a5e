"""Run `keras-lss` commands in processes of their own, one on each core."""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    """Commands that run in order, until one fails."""

    name: str
    commands: list[list[str]]
    log: Path


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def run_jobs(jobs: Iterable[Job], at_once: int) -> dict[str, str]:
    """Returns the last words of each job that failed. No process outlives the call."""
    available = cores()
    waiting = deque(job for job in jobs if job.commands)
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    failures = {}
    try:
        while waiting or running:
            for slot in range(at_once):
                if waiting and slot not in running:
                    job = waiting.popleft()
                    # With fewer jobs than cores, each takes a share of them.
                    share = available[slot % len(available) :: at_once]
                    running[slot] = job, _start(job, share)
            time.sleep(0.1)
            for slot, (job, process) in list(running.items()):
                if process.poll() is None:
                    continue
                del running[slot]
                if process.returncode:
                    failures[job.name] = _last_words(job.log, process.returncode)
                    print(f"{job.name}: failed: {failures[job.name]}", file=sys.stderr)
                elif job.commands[1:]:
                    waiting.appendleft(job._replace(commands=job.commands[1:]))
    finally:
        for _, process in running.values():
            process.terminate()
            process.wait()
    return failures


def _start(job: Job, share: list[int]) -> subprocess.Popen[bytes]:
    print(f"{job.name}: {job.commands[0][0]}, logged in {job.log}", file=sys.stderr)
    with job.log.open("ab") as log:
        command = [sys.executable, "-P", "-m", "keras_lss", *job.commands[0]]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    with suppress(AttributeError, ProcessLookupError):  # Only Linux can pin a process.
        os.sched_setaffinity(process.pid, share)
    return process


def _last_words(log: Path, status: int) -> str:
    last = ["", *log.read_text(errors="replace").strip().splitlines()][-1]
    return last.removeprefix("error: ") if last.startswith("error: ") else f"status {status}"
