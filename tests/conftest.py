import io
import signal
import sys
from types import SimpleNamespace

import pytest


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
