import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
AUTHORS = ROOT / "tests" / "data" / "authors.jsonl"
COMMAND = [sys.executable, "-m", "keras_lss"]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def authors_circuits():
    return json_lines(AUTHORS.read_text())


def run_process(*arguments, backend=None, **options):
    """Run `keras-lss` in a process of its own."""
    environment = os.environ | ({"KERAS_BACKEND": backend} if backend else {})
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)


class Stopped(Exception):
    pass


def resume_from(step, monkeypatch, train):
    """Call `train`, stop it after the checkpoint at `step`, and call it again."""
    from keras_lss.training import run

    save = run.save_checkpoint

    def save_then_stop(path, trainer, position):
        save(path, trainer, position)
        if position.step == step:
            raise Stopped

    monkeypatch.setattr(run, "save_checkpoint", save_then_stop)
    with pytest.raises(Stopped):
        train()
    resumed = train()
    assert (resumed.status, "resuming" in resumed.err) == (0, True), resumed.err


def logged(folder, tag):
    """A run's TensorBoard scalars, by step."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder / "logs")).Reload().Scalars(tag)
    return {event.step: event.value for event in events}
