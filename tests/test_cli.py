import json
import os
import signal
import subprocess
import sys

import keras
import pytest
from helpers import AUTHORS, COMMAND, json_lines, run_process

import keras_lss
from keras_lss.recipe.loading import load_recipe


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
        (["eval", "--sizes", "0"], "1 to 4,194,304"),
        (["eval", "--sizes", "1,024"], "ambiguous"),
        (["eval", "--sizes", "70000"], "65,536 names"),
        (["eval", "--shape", "wide", "--leaves", "3"], "--leaves 3 cannot be met"),
        (["generate", "--nodes", "8", "--depth", "6", "--leaves", "3"], "has 2"),
        (["eval", "--data", AUTHORS, "--leaves", "3"], "no effect on --data"),
        (["solve", AUTHORS, "--columns", "a,b"], "--columns has no effect"),
        (["eval", "--data", AUTHORS, "--undirected"], "--undirected has no effect"),
        (["recipe", "smoke", "--set", "model.heads=1"], "did you mean"),
        (["eval", "--sharpness", "0"], "sharpness"),
        (["eval", "--model", "provable", "--sharpness", "2"], "no effect"),
        (["prove", "--model", "ds_ec"], "prove needs"),
        (["train", "smoke", "--init", "nothing"], "nothing: no such model"),
        (["generate", "--nodes", "4", "--model", "s5", "--modulus", "5"], "name the task once"),
        (["generate", "--nodes", "4", "--depth", "4"], "impossible"),
        (["train", "nothing"], "shipped recipes: "),
        (["solve", "-", "--model", "x" * 300], "too long"),
        (["eval", "--model", "maze", "--names-seed", "1"], "needs a model of circuits"),
        (["train", "smoke", "--seed", "-1"], "seed"),
        (["export", "--out", AUTHORS.parent], "not empty"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, arguments, cause):
    result = cli(*arguments)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["generate", "--nodes", "8"], 0),
        (["solve", "-"], 2),
        (["eval", "--data", "-"], 2),
        (["simulate", "-"], 2),
        (["compare", "smoke", "smoke"], 2),
    ],
)
def test_help_generate_and_input_errors_import_no_backend(arguments, status):
    command = [sys.executable, "-X", "importtime", "-m", "keras_lss", *arguments]
    result = subprocess.run(command, input="a = b", capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "typer" in imported) == (status, True)
    assert not imported & {"keras", "jax", "tensorflow"}


def test_a_generated_file_is_refused_by_a_model_of_another_task(cli):
    for options, cause in ((["--modulus", 7], "modulus 7"), (["--model", "s5"], "THEN")):
        file = cli("generate", "--nodes", 8, *options).out.encode()
        refused = cli("solve", "-", stdin=file)
        assert (refused.status, "line 1" in refused.err, cause in refused.err) == (2, True, True)


def test_generate_and_eval_take_a_number_of_leaves(cli):
    (line,) = json_lines(cli("generate", "--nodes", 9, "--leaves", 8).out)
    assert (keras_lss.circuits.parse(line["circuit"]).literals >= 0).sum() == 8
    (row,) = json_lines(cli("eval", "--sizes", 9, "--leaves", 8, "--count", 4, "--json").out)
    assert (row["leaves"], row["max_iterations"]) == (8, 3)


def test_sharpness_takes_the_place_of_the_models_own(cli):
    (row,) = json_lines(cli("eval", "--sizes=20", "--count=4", "--sharpness=0.01", "--json").out)
    assert (row["sharpness"], row["solved"]) == (0.01, 0)


def test_recipe_prints_every_default_as_a_recipe_that_loads(cli, tmp_path):
    (printed := tmp_path / "r.toml").write_text(cli("recipe", "smoke", "--set=seed=4").out)
    assert "checkpoint_every" in printed.read_text()
    assert load_recipe(printed) == load_recipe("smoke", ["seed=4"])


def test_list_and_completion_offer_what_is_shipped(cli):
    listed = {row["name"]: row for row in json_lines(cli("list", "--json").out)}
    assert (listed["ladder/ds"]["model"], listed["smoke"]["model"]) == (True, False)
    assert all(row["about"] for row in listed.values())
    short, every = (
        [line.split()[0] for line in cli("list", *flag).out.splitlines()]
        for flag in ([], ["--all"])
    )
    assert ("smoke" in short, "ladder/base" in short) == (True, False)
    assert listed.keys() <= set(every)
    words = {"COMP_WORDS": "keras-lss solve --model prov", "COMP_CWORD": "3"}
    environment = os.environ | words | {"_KERAS_LSS_COMPLETE": "complete_bash"}
    offered = subprocess.run(COMMAND, env=environment, capture_output=True, text=True).stdout
    assert offered.split() == ["provable", "provable_long"]


@pytest.mark.parametrize(
    ("closing", "status", "message"),
    [("<&-", 2, "standard input: is closed"), (">&-", 1, "output is closed"), ("2>&-", 2, "")],
)
def test_a_closed_stream_gets_a_status_and_no_traceback(closing, status, message):
    shell = ["sh", "-c", f'"$@" solve - {closing}', "sh", *COMMAND]
    result = subprocess.run(shell, input="a = b", capture_output=True, text=True)
    assert (result.returncode, result.stdout, message in result.stderr) == (status, "", True)
    assert "Traceback" not in result.stderr


@pytest.mark.tensorflow
def test_a_command_does_not_warn_that_tensorflow_compiles_each_length():
    program = """
from keras_lss.runtime.startup import own_the_process, start_backend
own_the_process()
start_backend()
import tensorflow as tf
total = tf.function(tf.reduce_sum)
print(sum(int(total(tf.ones(length))) for length in range(8)))
tf.get_logger().warning("another warning")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("28\n", "WARNING:tensorflow:another warning\n")


def test_solve_answers_while_its_input_is_open_and_long_work_shows_and_stops(cli):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "solve", "-", "--json"], text=True, **pipes) as process:
        try:
            print('{"circuit": "a = 3"}', file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["values"] == {"a": 3}

            chain = cli("generate", "--nodes", 4_100, "--shape", "chain").out
            print(chain, file=process.stdin, flush=True)
            assert "--model provable is far faster" in process.stderr.readline()
            assert any(" left" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.stderr.read()
            assert process.wait() == 130
        finally:
            process.kill()


def test_a_run_in_its_own_process_caches_programs_even_after_a_kill(cli, tmp_path, monkeypatch):
    (cache := tmp_path / "keras-lss").mkdir()
    (cache / "old-cache").write_text("half an entry, with no old-atime")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    result = cli("compare", "ds_ec", "--shipped", "--sizes=8", "--count=1", "--out", tmp_path / "o")
    assert "| `ds_ec` | 0 | 100 |" in result.out
    assert "arning" not in (tmp_path / "o" / "logs" / "ds_ec-seed0.log").read_text()
    assert len(list(cache.glob("*-cache"))) > 1


def test_a_missing_keras_nlp_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_nlp", None)
    result = cli("solve", "-", "--model", "ladder/cot", stdin=b"a = 1")
    assert (result.status, "pip install keras-nlp" in result.err) == (2, True)


def test_an_unsupported_backend_gets_one_line():
    result = run_process("solve", "-", input="a = 1", backend="nonsense")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "set KERAS_BACKEND to jax or tensorflow" in result.stderr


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
        keras_lss.parts,
        keras_lss.interpret,
    ):
        assert all(hasattr(module, name) for name in module.__all__)
