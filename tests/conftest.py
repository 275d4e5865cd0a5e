import gc
import io
import os
import sys
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from helpers import QUICK_COMPILING


def pytest_configure():
    """XLA aborts on a flag that it does not know, so only a JAX that has this one gets it."""
    gc.set_threshold(200_000)  # Tracing makes objects by the million, and few are garbage.
    jax = os.environ.get("KERAS_BACKEND") == "jax"
    if jax and version("jaxlib").startswith("0.10.") and "XLA_FLAGS" in os.environ:
        os.environ["XLA_FLAGS"] = os.environ["XLA_FLAGS"].removesuffix(QUICK_COMPILING)
        os.environ["XLA_FLAGS"] += QUICK_COMPILING


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every test under this backend")


def pytest_collection_modifyitems(config, items):
    """Tests run under JAX. TensorFlow repeats those whose subject differs between backends."""
    backend = os.environ.get("KERAS_BACKEND")

    def wanted(item):
        if item.get_closest_marker("tensorflow") or item.path.parent.name == "serve":
            return backend != "jax"
        return backend != "tensorflow" or item.get_closest_marker("both_backends")

    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
        items[:] = filter(wanted, items)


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
    from keras_lss.cli import main
    from keras_lss.runtime import startup

    monkeypatch.setattr("keras_lss.cli.take_over", startup.own_the_process)
    monkeypatch.setattr(startup, "_owns_process", False)  # So that it is put back.

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["keras-lss", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_.value.code, out=out, err=err)

    return run
