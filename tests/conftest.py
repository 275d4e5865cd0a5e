import io
import os
import sys
from types import SimpleNamespace

import pytest


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="under TensorFlow, run every test")


def pytest_collection_modifyitems(config, items):
    """Every test runs under JAX. TensorFlow repeats those whose subject differs between them."""
    if os.environ.get("KERAS_BACKEND") == "tensorflow" and not config.getoption("--all"):
        serving = (item for item in items if item.path.parent.name == "serve")
        kept = {*serving, *(item for item in items if item.get_closest_marker("both_backends"))}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


@pytest.fixture(scope="session")
def provable():
    import keras_lss

    return keras_lss.load("provable")


@pytest.fixture(scope="session")
def shipped():
    import keras_lss

    return keras_lss.load("ds_ec")


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run `keras-lss` in this process, which spares the backend's start-up."""
    from keras_lss.cli import main, process

    monkeypatch.setattr(process, "stop_promptly", lambda: None)
    monkeypatch.setattr("keras_lss.startup._owns_process", False)  # So that it is put back.

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["keras-lss", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_.value.code, out=out, err=err)

    return run
