"""Pairs of strings, and functions that draw examples, as far as no backend is needed."""

import gzip
import json

import numpy as np
import pytest

from keras_lss import ArrayTask, InputError, TextTask
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import Ending
from keras_lss.training.api import plan_run

PAIRS = ["007", 'a,"b"', " x\ny", "é"], ["7", "", "NA", "1.0"]
ROWS = [{"id": 1, "q": x, "a": y} for x, y in zip(*PAIRS, strict=True)]
CSV = 'id,q,a\n1,007,7\n1,"a,""b""",\n1," x\ny",NA\n1,é,1.0\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", CSV.encode()),
        ("excel.CSV", (CSV.replace("\n1", "\r\n1") + ",,\r\n").encode("utf-8-sig")),
        ("packed.csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("semicolons.csv", 'a;q\n7;007\n;"a,""b"""\nNA;" x\ny"\n1.0;é'.encode()),
        ("tabs.tsv", 'q\ta\n007\t7\na,"b"\t\n" x\ny"\tNA\né\t1.0\n'.encode("utf-16")),
        ("lines.jsonl", "\n".join(map(json.dumps, ROWS)).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_stays_text_in_every_kind_of_file(tmp_path, name, content):
    (file := tmp_path / name).write_bytes(content)
    data = ArrayTask.load(file, columns="q,a")
    assert (data.kind, data.as_pair()) == ("text", PAIRS)
    assert data.digest == TextTask(*PAIRS).digest == TextTask(file, columns="q,a").digest
    assert [example.answer for example in data.task.examples_in(file, 0)] == PAIRS[1]


def test_the_usual_columns_may_be_in_capitals(tmp_path):
    (file := tmp_path / "a.csv").write_text("Input,OUTPUT\nAb,bA\n")
    assert TextTask(file).as_pair() == (["Ab"], ["bA"])


def test_any_iterable_of_dicts_is_a_task():
    assert TextTask(iter(ROWS), columns=("q", "a")).as_pair() == PAIRS
    assert TextTask([{"input": "a", "output": "b"}]).as_pair() == (["a"], ["b"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"ab,ba\ncd,dc\n", r"line 1, the header: .*\['ab', 'ba'\].* --columns"),
        ("a.csv", b"input,answer\nab,ba\n", "line 2: has no answer"),
        ("a.csv", b"input,output,input\na,b,c\n", "two columns are named 'input'"),
        ("a.csv", b"input,output\na,b\n1,5,2\n", "line 3: has 3 fields, and the header 2"),
        ("a.csv", b'input,output\n"a,b\nc,d\n', "is not a row of a table"),
        ("a.csv", b"input,output\ncaf\xe9,b\n", "UTF-8"),
        ("a.csv", b"input,output\n", "holds no example"),
        ("a.jsonl", b'{"input": "007", "output": 7}', "line 1: the answer must be a string"),
        ("a.jsonl", b'{"input": "a", "x": "b", "y": "c"}', "has both 'x' and 'input'"),
    ],
)
def test_a_file_that_could_mean_two_things_is_refused(tmp_path, name, content, message):
    (file := tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        ArrayTask.load(file)


def test_an_unknown_character_is_named_with_its_place(tmp_path):
    (file := tmp_path / "inputs.txt").write_text("ab\n\nba?b\n")
    with pytest.raises(InputError, match=r"inputs.txt: line 3: character 3 is '\?' \(U\+003F\)"):
        list(TextTask(["ab"], ["b"]).task.examples_in(file, 0))


@pytest.mark.parametrize(
    ("answer", "room"),
    [
        (lambda text: text.replace("a", ""), [1, 0]),
        (lambda text: f"({text})", [1, 2]),
        (lambda text: text.replace("a", "aa"), [2, 0]),
        (lambda text: "yes" if "a" in text else "no", [1, 2]),
    ],
)
def test_the_room_for_an_answer_grows_as_the_answers_do(answer, room):
    rng = np.random.default_rng(0)
    inputs = ["".join(rng.choice([*"abc"], n % 25)) for n in range(500)]
    data = TextTask(inputs, map(answer, inputs))
    assert (data.task_keys["size"], data.task_keys["options"]["room"]) == (24, room)


def test_a_room_that_cannot_hold_an_answer_is_refused():
    assert TextTask(["ab"], ["abab"], room=(3, 1)).task_keys["options"]["room"] == [3, 1]
    with pytest.raises(InputError, match="holds no answer of 4 to an input of 2"):
        TextTask(["ab"], ["abab"], room=[1, 1])


def test_the_model_sees_nothing_of_the_answers_length():
    data = TextTask(["ab", "ab"], ["", "bba"])
    shape = data.task.shape_of(data[0])
    first, second = data.task.batch_of(list(data), shape)["x"]
    assert first.tolist() == second.tolist()
    assert data.task.answers_in(list(data), shape).tolist() == [[2] * 5, [1, 1, 0, 2, 2]]


@pytest.mark.parametrize(
    ("answer", "solved"), [("b", True), ("", False), ("bb", False), ("?", False)]
)
def test_only_the_whole_answer_is_right(answer, solved):
    task = TextTask(["ab"], ["b"]).task
    (example,) = task.paired(["ba"], [answer])
    solution = task.solution(example.x, Ending(np.array([0, 1, 1]), 4, stopped=True))
    assert solution.as_dict() == {"text": "b", "iterations": 4, "converged": True}
    assert task.mark(example, solution).solved == solved


def without_zeros(rng, size):
    x = rng.integers(1, 3, size) * (np.arange(size) % rng.integers(2, 4) == 0)
    return x, x[x > 0]


@pytest.mark.parametrize(
    ("function", "kind", "answer_length"),
    [
        (lambda rng, size: (x := rng.integers(2, size=size), x.sum() % 2), "arrays", 1),
        (lambda rng, size: (x := rng.integers(2, size=size), x.repeat(2)), "arrays", 200),
        (without_zeros, "open_ended", 101),
        (lambda rng, size: (x := "".join(rng.choice([*"ab"], size)), x[::-1]), "text", 101),
    ],
)
def test_a_function_is_a_task_that_its_model_needs_no_import_for(function, kind, answer_length):
    plan = plan_run("sequences", task=function)
    plan.check()
    spec = ModelSpec.of(plan.recipe)
    assert (spec.task_table.kind, spec.imports) == (kind, [])
    (example,) = spec.task.generate(100)
    assert (spec.task.size_of(example), example.answer_length) == (100, answer_length)


def test_a_recipe_names_a_function_and_a_model_file_never_runs_one():
    plan_run("sequences", {"task.kind": f"{__name__}.without_zeros"}).check()
    options = {"symbols": 2, "input_symbols": 2, "function": "numpy.zeros"}
    spec = ModelSpec.from_config({"task": {"kind": "arrays", "size": 4, "options": options}})
    with pytest.raises(InputError, match="can draw no more"):
        spec.task.generate(4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda rng, size: [0] * size, r"\(rng, 1\): should return an input and its answer"),
        (lambda rng, size: (1 / (size - 2), 0), r"\(rng, 2\): fails when called: ZeroDivision"),
    ],
)
def test_a_function_that_fails_is_named_with_its_size(function, message):
    with pytest.raises(InputError, match=message):
        plan_run("sequences", task=function).check()
