"""The fenced examples in the manual and in the docstrings run as they stand."""

import doctest
import re

import pytest
from helpers import ROOT

import keras_lss

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES
}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(EXAMPLES[page])
    assert "assert " in code, "an example should check its own result"
    exec(compile(code, page, "exec"), {"__name__": "__main__"})


def test_the_docstrings_examples_give_what_they_show():
    modules = keras_lss, keras_lss.layers, keras_lss.losses
    public = [getattr(module, name) for module in modules for name in module.__all__]
    runner, finder = doctest.DocTestRunner(), doctest.DocTestFinder(recurse=False)
    for test in (test for each in public if callable(each) for test in finder.find(each)):
        runner.run(test)
    assert (runner.failures, runner.tries > 10) == (0, True)
