import json
import os
import subprocess
import sys
from pathlib import Path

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
