import pytest
from helpers import run_process


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The shipped model, exported while the other backend is set."""
    out = tmp_path_factory.mktemp("export") / "export"
    limits = ("--max-nodes", 300, "--max-iterations", 40)
    result = run_process("export", "--out", out, *limits, backend="jax")
    assert (result.returncode, result.stderr.count("\n")) == (0, 1), result.stderr
    assert list(out.parent.iterdir()) == [out]
    return out


@pytest.fixture(scope="session")
def exported_bfs(tmp_path_factory):
    import keras_lss
    from keras_lss.export import export

    out = tmp_path_factory.mktemp("graphs") / "export"
    export(keras_lss.load("bfs"), out, max_size=8, max_iterations=4)
    return out
