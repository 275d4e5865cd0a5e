"""A user's own operators, and netlists, from the recipe to the answers."""

import json
from itertools import permutations

import numpy as np
import pytest
from helpers import ROOT, json_lines, resume_from

import keras_lss
from keras_lss import InputError
from keras_lss.circuits import evaluate, parse
from keras_lss.recipe.loading import load_recipe

GAMES = ROOT / "examples" / "own_task" / "games.toml"


def test_a_table_goes_to_a_proved_model(cli, tmp_path, monkeypatch):
    short = ("--set=stages.all.steps=250", "--set=model.num_mlps=1", "--set=validation.sizes=[]")
    resume_from(200, monkeypatch, lambda: cli("train", GAMES, "--out", tmp_path, *short))
    model = ("--model", tmp_path, "--json")
    assert json.loads(cli("prove", *model, "--max-nodes", 512).out)["proved"]
    solved = cli("solve", "-", *model, stdin=b"2 = a; 0 = b; a MAX b BEATS b = c")
    assert json.loads(solved.out)["values"] == {"a": 2, "b": 0, "c": 0}

    generated = cli("generate", "--recipe", GAMES, "--nodes", 100, "--count", 4).out
    assert json_lines(generated)[0]["operators"] == ["MAX", "BEATS"]
    assert (
        json.loads(cli("eval", "--data", "-", *model, stdin=generated.encode()).out)["solved"] == 4
    )
    for text, cause in (
        (b"a = 1; b = a + a", "line 1"),
        (b"3 = a", "0 to 2"),
        (b"1 = a; a AND a = b", "MAX"),
    ):
        refused = cli("solve", "-", *model, stdin=text)
        assert (refused.status, cause in refused.err) == (2, True)


def with_tables(**tables):
    return load_recipe({"extends": "tables", "task": {"modulus": 3, "tables": tables}})


def test_functions_arrays_and_files_give_the_same_tables():
    by_file = load_recipe(GAMES).task
    winner = np.array(by_file.tables["BEATS"])
    assert with_tables(MAX=max, BEATS=winner).task.signature == by_file.signature


def test_a_built_in_operator_can_stand_beside_a_table():
    task = load_recipe(GAMES, {"task.operators": ["MAX", "BEATS", "SUB"]}).task
    assert task.tables["SUB"][0] == [0, 2, 1]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"F": [[0, 1, 2], [0, 1], [0, 1, 2]]}, "ragged: the row of symbol 1 has 2"),
        ({"F": [[0, 1, 2]] * 2}, "has 2 rows"),
        ({"F": lambda a, b: a + b}, r"the entry for \(1, 2\) is 3"),
        ({"F": lambda a, b: a / b}, "task.tables.F: fails when called: ZeroDivisionError"),
        ({"F": lambda a, b: 0.5}, "not an integer"),
        ({"F": "missing.csv"}, "cannot be read"),
        ({"a b": max}, "a word in capitals"),
    ],
)
def test_a_bad_table_is_refused(tables, message):
    with pytest.raises(InputError, match=message):
        with_tables(**tables)


def test_a_circuit_of_another_task_is_refused(shipped):
    (circuit,) = with_tables(MAX=max).task.task.generate(8)
    with pytest.raises(InputError, match="defined by a task's tables"):
        evaluate(circuit)
    with pytest.raises(InputError, match="another task"):
        keras_lss.load("boolean").solve(parse("a = 1", 2))


def test_s5_is_the_group_and_its_model_follows_a_chain():
    model, group = keras_lss.load("s5"), list(permutations(range(5)))
    factors, product = np.random.default_rng(0).integers(120, size=200), group[0]
    equations = ["0 = p0"]
    for step, factor in enumerate(factors, 1):
        equations += [f"{factor} = f{step}", f"p{step - 1} THEN f{step} = p{step}"]
        product = tuple(group[factor][place] for place in product)
    assert group[model.solve(";".join(equations)).values["p200"]] == product


@pytest.fixture(scope="module")
def adder(tmp_path_factory):
    """Eight bits, with a carry out."""
    lines = [f"INPUT({bus}[{bit}])" for bus in "ab" for bit in range(8)]
    lines += [*(f"OUTPUT(s{bit})" for bit in range(8)), "OUTPUT(c8)", "c0 = XOR(a[0], a[0])"]
    for bit in range(8):
        a, b, c = f"a[{bit}]", f"b[{bit}]", f"c{bit}"
        lines += [f"s{bit} = XOR({a}, {b}, {c})", f"c{bit + 1} = NAND(p{bit}, q{bit}, r{bit})"]
        lines += [
            f"{n}{bit} = NAND({x}, {y})" for n, x, y in (("p", a, b), ("q", a, c), ("r", b, c))
        ]
    path = tmp_path_factory.mktemp("netlist") / "adder.bench"
    path.write_text("\n".join(lines))
    return path


def test_simulate_adds_by_way_of_the_network(cli, adder):
    result = cli("simulate", adder, "--input", "a=200", "--input", "b=0x7b", "--json")
    assert (result.status, json.loads(result.out)["outputs"]) == (0, [hex(200 + 123)])
    assert keras_lss.simulate(adder, {"a": 255, "b": 1}).outputs == [256]

    capped = cli("simulate", adder, "--input", 1, "--max-iterations", 2)
    assert (capped.status, capped.out) == (1, "empty\n")
    for flags, cause in (([], "input"), (["--input=1", "--model=ds_ec"], "adder.bench")):
        refused = cli("simulate", adder, *flags)
        assert (refused.status, cause in refused.err) == (2, True)


def test_trace_takes_a_netlist(cli, adder):
    trace = json.loads(cli("trace", adder, "--input", "0x0301", "--json").out)
    assert {node["name"]: node["values"][-1] for node in trace["nodes"]}["s2"] == 1
    assert (trace["arithmetic"], trace["converged"]) == (False, True)
