import io
import signal
import sys
from types import SimpleNamespace

import pytest


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also the other backend's slow tests")


def pytest_runtest_setup(item):
    """A slow test whose subject is the same under both backends runs under one of them."""
    if (mark := item.get_closest_marker("ci_backend")) and not item.config.getoption("--all"):
        import keras

        if mark.args[0] != keras.backend.backend():
            pytest.skip(f"runs under {mark.args[0]}, or with --all")


@pytest.fixture(scope="session")
def shipped():
    import keras_lss

    return keras_lss.load("ds_ec")


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run `keras-lss` in this process, which spares the backend's start-up."""
    from keras_lss.cli import main

    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["keras-lss", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_.value.code, out=out, err=err)

    return run
