"""Data in the shapes that people have, as far as no backend is needed."""

import gzip
import json

import numpy as np
import pytest

from keras_lss import ArrayTask, InputError
from keras_lss.recipe.loading import load_recipe
from keras_lss.tasks.base import Ending, padded
from keras_lss.tasks.chomsky import PROBLEMS, Chomsky
from keras_lss.training.api import plan_run

X = [np.arange(n) % 2 for n in (2, 3, 4, 5, 9)]


def as_array(rows):
    return padded([np.array(row) for row in rows], (max(map(len, rows)),))


@pytest.mark.parametrize("form", [list, as_array])
@pytest.mark.parametrize(
    ("answer", "length"),
    [
        (lambda x: x[::-1], 100),
        (lambda x: np.tile(x, 2), 200),
        (lambda x: np.r_[x, 1], 101),
        (lambda x: x[::2], 50),
        (lambda x: x[:2], 2),
    ],
)
def test_the_examples_settle_the_answers_length_in_a_list_or_padded(form, answer, length):
    given = ArrayTask(form(X), form([answer(x) for x in X]))
    assert given.task.answer_length(100) == length
    assert [e.y.tolist() for e in given] == [answer(x).tolist() for x in X]


def test_examples_of_one_length_settle_no_other():
    task = ArrayTask([[0, 1], [1, 1]], [[0, 1, 0, 1], [1, 1, 1, 1]]).task
    assert task.as_example([1, 0]).answer_length == 4
    with pytest.raises(InputError, match=r"do not settle .* give answer_length"):
        task.as_example([1, 0, 1])
    assert task.shape_of(task.as_example([1, 0, 1], answer_length=6)) == (6,)
    assert ArrayTask([[0, 1], [1, 1]], [[0], [1]]).task.answer_length(3) == 1


@pytest.mark.parametrize("form", [list, as_array])
def test_the_model_is_never_told_which_answers_are_unscored(form):
    x = [[0, 1], [0, 1], [1, 1, 0], [1, 0, 0, 1]]
    data = ArrayTask(form(x), form([[1, -1, -1], [1, 0, -1], [0, -1, 1, -1], [1, 1, -1, -1, -1]]))
    fields = data.task.batch_of(list(data), (5,))
    assert data.task.slots_in(fields).sum(axis=1).tolist() == [3, 3, 4, 5]
    assert fields["x"][0].tolist() == fields["x"][1].tolist()


def test_a_label_stands_at_the_last_cell_of_a_sequence_or_a_grid():
    data = ArrayTask([[-1, 0, 1], [1, 0, -1], [1, 1, 1]], [1, 0, 2])
    assert data.task.answers_in(list(data), (3,)).tolist() == [
        [-1, 1, -1],
        [-1, 0, -1],
        [-1, -1, 2],
    ]
    data = ArrayTask([[[0, 1]], [[1], [0]]], [1, 0])
    assert data.task.answers_in(list(data), (2, 2)).tolist() == [
        [[-1, 1], [-1, -1]],
        [[-1, -1], [0, -1]],
    ]


def test_short_examples_are_batched_apart_and_come_first():
    x = [np.zeros(n, int) for n in [*range(1, 25)] * 4]
    plan = plan_run("sequences", {"validation.hold_out": 0}, task=ArrayTask(x, [0] * len(x)))

    def widths(steps):
        return {plan.batches(s)[0]["unroll"]["x"].shape[1] for s in steps}

    assert widths(range(20)) == {6}
    assert widths(range(plan.recipe.steps - 40, plan.recipe.steps)) == {6, 10, 16, 24}


def test_json_lines_and_a_folder_of_hrms_are_read_as_they_come(tmp_path):
    lines = [json.dumps({"x": x.tolist(), "y": float(x.sum())}) for x in X]
    (file := tmp_path / "data.jsonl").write_text("\r\n".join(lines), "utf-8-sig")
    assert [e.y.item() for e in ArrayTask.load(file)] == [1, 1, 2, 2, 4]

    about = {"pad_id": 0, "ignore_label_id": 0, "seq_len": 4, "vocab_size": 4, "sets": ["all"]}
    (tmp_path / "dataset.json").write_text(json.dumps(about))
    np.save(tmp_path / "all__inputs.npy", np.array([[1, 2, 3, 0], [3, 3, 0, 0]], np.uint8))
    np.save(tmp_path / "all__labels.npy", np.array([[0, 2, 1, 0], [1, 1, 0, 0]], np.uint8))
    assert [e.y.tolist() for e in ArrayTask.load(tmp_path)] == [[-1, 2, 1], [1, 1]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"X": [1, 0], "y": 1}', "line 2: has no key 'x'"),
        ('{"x": [1, 0]}', "line 2: y should be one label"),
        ('{"x": [], "y": 1}', r"line 2: x should be \[length\]"),
        ('{"x": [1, "a"], "y": 1}', "line 2: x must hold integers"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (file := tmp_path / "data.jsonl").write_text(f'{{"x": [0], "y": 0}}\n{line}\n')
    with pytest.raises(InputError, match=message):
        ArrayTask.load(file)


def test_rows_of_one_by_n_are_sequences_and_minus_100_is_not_scored():
    data = ArrayTask([[[0, 1, 1]], [[1, 0]]], [[[0, -100, 1]], [[1, 0]]])
    assert (data.task.positions, data[0].y.tolist()) == ("sequence", [0, -1, 1])
    assert data.task.as_example([[1, 0]]).x.tolist() == [1, 0]
    assert ArrayTask([[[0, 1]]], [[[0, 1]]], "grid")[0].x.shape == (1, 2)


def test_with_an_empty_answer_the_model_ends_its_answers_itself(tmp_path):
    (file := tmp_path / "data.jsonl").write_text('{"x": [1, 0], "y": [1]}\n{"x": [0, 0], "y": []}')
    data = ArrayTask.load(file)
    task, (first, second) = data.task, data
    assert task.answers_in(list(data), (3,)).tolist() == [[1, 2, 2], [2, 2, 2]]
    ended, endless = (
        task.solution(first.x, Ending(np.array(v), 1, True)) for v in ([2, 1, 2], [1] * 3)
    )
    assert (ended.values.tolist(), ended.converged, endless.converged) == ([], True, False)
    assert task.picture(second.x, ended.values).size
    assert [task.mark(example, ended).solved for example in (first, second)] == [False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b'{"y": 0, "x": ' + b"[" * 900 + b"]" * 900 + b"}", "line 1: x .* too deeply"),
        (lambda: gzip.compress(b"\n" * 10**6), "nearly all blank lines"),
        (lambda: b"[" + b"0," * 2**25, "line 1: over the limit of 67,108,864 characters"),
    ],
    ids=["nested", "blank", "long"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, content, message):
    (file := tmp_path / "data.jsonl").write_bytes(content())
    with pytest.raises(InputError, match=message):
        ArrayTask.load(file)


def test_what_cannot_be_validated_or_held_is_refused_before_training(tmp_path):
    (file := tmp_path / "held.jsonl").write_text('{"x": [0, 5], "y": [0, 1]}')
    for overrides, message in (
        ({"validation.sizes": [8, 64]}, "validation.sizes: .* can draw no more"),
        ({"validation.data": str(file)}, r"held.jsonl: line 1: x\[1\] is 5"),
    ):
        with pytest.raises(InputError, match=message):
            plan_run("arrays", overrides, task=ArrayTask(X, X)).check()


def test_a_task_that_draws_its_own_graphs_refuses_data(tmp_path):
    (file := tmp_path / "edges.txt").write_text("1 2\n")
    with pytest.raises(InputError, match="bfs draws its own graphs"):
        plan_run("bfs", {"run.data": file})


def test_the_estimate_of_memory_counts_both_sides_of_a_grid(monkeypatch):
    monkeypatch.setattr("keras_lss.runtime.machine.memory_limit", lambda: 2**32)
    monkeypatch.setattr("keras_lss.training.plan.visible_gpus", list)
    grids = np.zeros((2, 300, 300), int)
    with pytest.raises(InputError, match="GB of memory"):
        plan_run("arrays", task=ArrayTask(grids, grids)).check()


@pytest.mark.parametrize(
    ("recipe", "block", "field"), [("maze", "nodes", "names"), ("smoke", "local", "x")]
)
def test_a_block_says_which_field_the_task_lacks(recipe, block, field):
    with pytest.raises(InputError, match=f"needs the input field '{field}'.* model.block can be"):
        load_recipe(recipe, {"model.block": block})


def test_a_recipe_changes_with_its_anchor_and_a_setting_of_the_users_wins():
    def iterations(*overrides):
        return load_recipe("arrays", overrides).stages["wait"].unroll.iterations

    hidden = "model.anchor=hidden"
    assert iterations() == 1 < iterations(hidden)
    assert iterations(hidden, "stages.wait.unroll.iterations=3") == 3


@pytest.mark.parametrize(
    ("name", "x", "y"),
    [
        ("even_pairs", [0, 1, 1], [1]),
        ("parity_check", [1, 1, 0, 1], [1]),
        ("cycle_navigation", [0, 0, 1], [3]),
        ("modular_arithmetic", [1, 6, 2, 7, 4], [3]),  # 1 − 2 × 4
        ("modular_arithmetic_brackets", [8, 6, 2, 7, 8, 1, 5, 3, 9, 9], [2]),  # (−2 × (1 + 3))
        ("solve_equation", [7, 1, 6, 9, 8, 10, 3], [3]),  # (1 − x) = 3
        ("stack_manipulation", [1, 0, 2, 2, 2, 4, 3], [0, 1, 2, -1, -1, -1, -1, -1]),
        ("reverse_string", [1, 0, 0], [0, 0, 1]),
        ("duplicate_string", [1, 0], [1, 0, 1, 0]),
        ("odds_first", [0, 1, 0, 1, 1], [1, 1, 0, 0, 1]),
        ("missing_duplicate_string", [0, 1, 0, 2, 3], [1]),
        ("binary_addition", [1, 1, 2, 1], [0, 0, 1, 2, -1]),
        ("binary_multiplication", [1, 1, 2, 0, 1], [0, 1, 1, 2, -1]),
        ("compute_sqrt", [1, 1, 0, 1, 0], [1, 0, 1]),
        ("bucket_sort", [4, 0, 2], [0, 2, 4]),
    ],
)
def test_each_chomsky_task_answers_as_the_suite_does_and_draws_any_length(name, x, y):
    assert list(PROBLEMS[name].answer(x)) == y
    task = Chomsky(name)
    for size in (1, 2, 3, 8, 41):
        for example in task.training_examples(np.random.default_rng(size), size, 4):
            assert len(example.y) == task.answer_length(len(example.x))
            assert len(example.x) == size - (name == "modular_arithmetic" and size % 2 == 0)
            task.check(example.x)
    task.check(np.array(x))


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("binary_addition", [1, 1, 1]),
        ("binary_addition", [1, 2]),
        ("binary_multiplication", [1, 2, 1, 2, 1]),
        ("modular_arithmetic", [1, 5]),
        ("modular_arithmetic_brackets", [1, 9, 5, 8, 2]),
        ("modular_arithmetic_brackets", [8, 1]),
        ("solve_equation", [1, 10, 1]),
        ("solve_equation", [9, 5, 9, 10, 1]),
        ("stack_manipulation", [1, 2, 0]),
        ("missing_duplicate_string", [0, 2, 1, 1]),
        ("missing_duplicate_string", [0, 2, 0]),
        ("missing_duplicate_string", [2, 3]),
    ],
)
def test_a_chomsky_task_refuses_an_input_that_means_nothing(name, x):
    with pytest.raises(InputError, match=f"x means nothing for {name}"):
        Chomsky(name).check(np.array(x))


def test_a_chomsky_task_labels_a_wrong_answer_and_leaves_it_as_it_is():
    task, x = Chomsky("binary_multiplication"), np.array([1, 1, 2, 1, 1])
    right, wrong = (
        task.solution(x, Ending(np.array(values), 7, stopped=True))
        for values in ([1, 0, 0, 1, 2], [1, 1, 0, 1, 2])
    )
    assert right.as_dict() == {"values": [1, 0, 0, 1, 2], "iterations": 7, "converged": True}
    assert (wrong.converged, wrong.values.tolist()) == (False, [1, 1, 0, 1, 2])
    assert "is wrong" in wrong.problem


def test_a_task_that_settles_its_answers_length_refuses_another():
    assert Chomsky("parity_check").as_example([1, 0, 1], answer_length=1).answer_length == 1
    with pytest.raises(InputError, match="answer_length is 5, but this task's answer has 1"):
        Chomsky("parity_check").as_example('{"x": [1, 0, 1], "answer_length": 5}')


@pytest.mark.parametrize("y", [[1, -1], [[1], [-1]], [[1, -1], [-1, 1]]])
def test_labels_of_minus_one_and_one_are_refused(y):
    with pytest.raises(InputError, match=r"-1 .*means 'not scored'.* as 0 and 1"):
        ArrayTask([[0, 1], [1, 1]], y)


def test_an_example_of_which_nothing_is_scored_never_counts():
    task = ArrayTask([[0, 1], [1, 1]], [0, 1]).task
    with pytest.raises(InputError, match="example 2: no answer is scored"):
        task.paired([[0, 1], [1, 1]], [1, -1])
    assert not task.is_right(np.array([0, 1]), np.array([-1]), np.array([1]))


def test_the_chomsky_tasks_share_one_recipe_but_for_two_that_need_longer():
    for name in PROBLEMS.keys() - {"modular_arithmetic", "stack_manipulation"}:
        shared = load_recipe("chomsky/base", {"task.options.name": name})
        assert load_recipe(f"chomsky/{name}") == shared
