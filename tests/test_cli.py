import json
import subprocess
import sys

import keras
import pytest
from helpers import AUTHORS, json_lines, run_process

import keras_lss


def test_solve_prints_a_line_for_each_circuit(cli):
    result = cli(
        "solve", "-", "--json", stdin=b'{"circuit": "a = 3; b = a * a"}\n{"circuit": "7 = x"}'
    )
    assert (result.status, result.err) == (0, "")
    assert json_lines(result.out) == [
        {"values": {"a": 3, "b": 9}, "iterations": 3, "converged": True},
        {"values": {"x": 7}, "iterations": 2, "converged": True},
    ]


def test_solve_exits_1_when_a_circuit_does_not_converge(cli):
    result = cli("solve", "-", "--max-iterations", 1, stdin=b"a = 3; b = a")
    assert result.status == 1
    assert result.out.splitlines()[1:] == ["a = 3", "b = empty"]
    assert "did not converge" in result.err


def test_eval_scores_what_generate_prints(cli, tmp_path):
    (tmp_path / "c.jsonl").write_text(cli("generate", "--nodes", 20, "--count", 9, "--seed", 3).out)
    arguments = ("--sizes", 20, "--count", 9, "--seed", 3, "--data", tmp_path / "c.jsonl", "--json")
    seeded, given = json_lines(cli("eval", *arguments).out)
    assert (seeded["nodes"], seeded["circuits"], seeded["solved"]) == (20, 9, 9)
    assert {key: seeded[key] for key in given if key != "file"}.items() < given.items()


def test_eval_uses_a_files_values_and_warns_if_they_are_not_exact(cli):
    result = cli("eval", "--data", "-", "--json", stdin=b'{"circuit": "a = 3", "values": {"a": 4}}')
    assert json.loads(result.out)["solved"] == 0
    assert "warning: standard input: line 1" in result.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["solve", "missing.txt"], "missing.txt: cannot be read"),
        (["solve", "."], "cannot be read"),
        (["solve", AUTHORS, "--model", "nothing"], "shipped models: "),
        (["solve", AUTHORS, "--model", AUTHORS], "not a .keras file"),
        (["solve", AUTHORS, "--model", AUTHORS.parent], "holds no model.keras"),
        (["eval", "--sizes", "32;64"], "--sizes"),
        (["eval", "--sizes", "0"], "1 to 20,000"),
        (["generate", "--nodes", "4", "--depth", "4"], "impossible"),
        (["train", "nothing"], "shipped recipes: "),
        (["train", "smoke", "--seed", "-1"], "seed"),
        (["export", "--out", AUTHORS.parent], "not empty"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, arguments, cause):
    result = cli(*arguments)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["generate", "--nodes", "8"],
        ["solve", "-"],
        ["eval", "--data", "-"],
        ["train", "-"],
        ["compare", "ds", "ds"],
    ],
)
def test_help_generate_and_input_errors_import_no_backend(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "keras_lss", *arguments]
    log = subprocess.run(command, input="a = b", capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"keras", "jax", "tensorflow"}


@pytest.mark.parametrize("backend", ["numpy", "nonsense"])
def test_an_unsupported_backend_gets_one_line(backend):
    result = run_process("solve", "-", input="a = 1", backend=backend)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "set KERAS_BACKEND to jax or tensorflow" in result.stderr


@pytest.mark.ci_backend("jax")
def test_doctor_takes_a_training_step(cli):
    report = json.loads(cli("doctor", "--json").out)
    assert report["backend"] == keras.backend.backend()
    assert report["versions"]["keras"] == keras.__version__
    assert 0 < report["training_step"]["loss"] < 3


def test_every_public_name_resolves():
    for module in (
        keras_lss,
        keras_lss.circuits,
        keras_lss.layers,
        keras_lss.losses,
        keras_lss.interpret,
    ):
        assert all(hasattr(module, name) for name in module.__all__)
