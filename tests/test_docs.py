"""The fenced examples in the manual, and those in the docstrings, run as they stand."""

import doctest
import os
import re
import subprocess
import sys

from helpers import ROOT

import keras_lss

SLOW_OR_NEED_A_FILE = {"compare", "reproduce", "simulate", "simulate_many"}


def test_each_pages_examples_run_in_order(tmp_path):
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        if code := "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)):
            assert "assert " in code, f"an example in {page.name} should check its own result"
            (tmp_path / f"page_{page.stem}.py").write_text(code, "utf-8")
    program = "\n".join(f"import {script.stem}" for script in tmp_path.iterdir())
    assert "page_README" in program
    # They really train, so they get the optimising compiler that other tests turn off.
    environment = {key: value for key, value in os.environ.items() if key != "XLA_FLAGS"}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)


def test_the_docstrings_examples_give_what_they_show():
    runner, finder = doctest.DocTestRunner(), doctest.DocTestFinder(recurse=False)
    for module in keras_lss, keras_lss.layers, keras_lss.losses:
        for name in sorted({*module.__all__} - SLOW_OR_NEED_A_FILE):
            if callable(public := getattr(module, name)):
                for test in finder.find(public, extraglobs={"keras_lss": keras_lss}):
                    runner.run(test)
    assert (runner.failures, runner.tries > 10) == (0, True)
