"""The graph block, the shipped models, and a user's own graphs."""

import json

import keras
import networkx as nx
import numpy as np
import pytest
from helpers import json_lines, solver

import keras_lss
from keras_lss import GraphTask, InputError
from keras_lss.tasks.base import Ending
from keras_lss.tasks.graphs.algorithms import SHAPES


@pytest.fixture(scope="module")
def bfs():
    return keras_lss.load("bfs")


def random_graph(rng, answers, size):
    """Directed, with loops, lone nodes and edges that run both ways."""
    graph = nx.empty_graph(size, nx.DiGraph)
    graph.add_edges_from(rng.integers(size, size=(size, 2)).tolist())
    for keys in (*graph.nodes.values(), *graph.edges.values()):
        keys["x"] = int(rng.integers(3))
    for keys in (graph.edges if answers == "edges" else graph.nodes).values():
        keys |= {} if answers == "pointers" else {"y": int(rng.integers(3))}
    for node, keys in graph.nodes.items() if answers == "pointers" else ():
        keys["parent"] = max(nx.all_neighbors(graph, node), default=None)
    return graph


def own_task(answers):
    rng = np.random.default_rng(0)
    return GraphTask([random_graph(rng, answers, size) for size in (1, 2, 4, 6, 8, 9, 10, 10)])


@pytest.mark.parametrize(
    ("answers", "layers"),
    [pytest.param("edges", 1, marks=pytest.mark.both_backends), ("pointers", 2)],
)
def test_following_change_equals_the_plain_loop_however_it_is_padded(answers, layers):
    task = own_task(answers)
    keras.utils.set_random_seed(layers)
    sizes = {"hidden_dim": 8, "mlp_dim": 8, "message_dim": 4, "count_dim": 2 * (layers - 1)}
    model = solver(task={"kind": "graphs", **task.task_keys}, num_layers=layers, **sizes)
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(size=weights.shape) for weights in model.get_weights()])
    followed = model.solve_together(list(task), 6)
    assert len({ending.iterations for ending in followed}) > 1
    for length in (30, 77)[:layers]:
        plain = model.solve_in_shape(list(task), (length,), 6)
        for one, other in zip(followed, plain, strict=True):
            assert one.values.tolist() == other.values[: len(one.values)].tolist()
            assert one[1:] == other[1:]


@pytest.mark.parametrize("answers", ["nodes", "edges", "pointers"])
def test_the_targets_read_back_as_the_graphs_own_answers(answers):
    task = own_task(answers)
    for graph, given in zip(task, task.graphs, strict=True):
        (values,) = task.answers_in([graph], task.shape_of(graph))
        solution = task.solution_of(graph, graph, Ending(values, 1, stopped=True))
        items = (given.edges if answers == "edges" else given.nodes).items()
        assert solution.values == {name: keys.get("y", keys.get("parent")) for name, keys in items}
        assert task.mark(graph, solution).solved


def test_a_users_graphs_train_and_a_larger_one_is_solved(tmp_path):
    rng = np.random.default_rng(0)

    def marked_nearby(size):
        graph = nx.random_regular_graph(3, size, seed=int(rng.integers(99)))
        x = dict(enumerate((rng.random(size) < 0.2).astype(int)))
        nx.set_node_attributes(graph, x, "x")
        nx.set_node_attributes(graph, {n: max(x[near] for near in graph[n]) for n in x}, "y")
        return graph

    small = {"model.num_layers": 1, "stages.wait.steps": 60, "stages.finish.steps": 60}
    task = GraphTask([marked_nearby(8) for _ in range(64)])
    run = keras_lss.train("graphs", tmp_path, task=task, overrides=small, verbose=False)
    large = marked_nearby(400)
    assert run.model.solve(large).values == nx.get_node_attributes(large, "y")
    large.nodes[7]["x"] = 2
    with pytest.raises(InputError, match="node 7: x is past this model's 0 to 1"):
        run.model.solve(large)


@pytest.mark.parametrize("name", ["bfs", "mis"])
def test_shipped_models_solve_every_family_at_ten_times_their_size(name):
    model = keras_lss.load(name)
    assert [keras_lss.score(model, 160, 2, shape=shape)[0].solved for shape in SHAPES] == [2] * 3


def test_a_hub_larger_than_a_chunk_picks_its_first_nearer_neighbour(bfs):
    graph = nx.star_graph(5_000)
    graph.add_edges_from([(5_001, 4_500), (5_001, 4_900)])
    solution = bfs.solve(graph, source=5_001)
    assert (solution.converged, solution.values[0], solution.values[1]) == (True, 4_500, 0)


def test_a_wrong_tree_is_not_shown_as_solved(bfs):
    graph = bfs.task.as_example(nx.cycle_graph(4), source=0)
    (values,) = bfs.task.answers_in([graph], (12,))
    values[7:9] = 0, 1  # Node 2 points at node 3, which is as near the source as node 1.
    solution = bfs.task.solution_of(graph, graph, Ending(values, 3, stopped=True))
    assert (solution.values[2], solution.converged) == (3, False)


def test_solve_prints_parents_and_null_for_a_node_out_of_reach(cli):
    edges = b"b a\na c\nb c\nc d\nx y\nz z\n"
    result = cli("solve", "-", "--model", "bfs", "--source", "a", "--json", stdin=edges)
    parents = {"b": "a", "a": "a", "c": "a", "d": "c", "x": None, "y": None, "z": None}
    assert (result.status, json.loads(result.out)["parents"]) == (0, parents)
    assert "--source" in cli("solve", "-", "--model", "bfs", stdin=edges).err
    assert "a graph needs --model" in cli("solve", "-", stdin=edges).err


def test_solve_takes_a_directed_file_only_with_undirected_and_says_what_it_read(cli):
    edges = b"# Directed graph\n7 a b\n8 c b\n"
    command = ("solve", "-", "--model", "bfs", "--source", "a", "--columns", "2,3", "--json")
    refused, solved = cli(*command, stdin=edges), cli(*command, "--undirected", stdin=edges)
    assert (refused.status, refused.out, "pass --undirected" in refused.err) == (2, "", True)
    assert json.loads(solved.out)["parents"] == {"a": "a", "b": "a", "c": "b"}
    assert "columns 2 and 3, and not in 1: 3 nodes and 2 undirected edges" in solved.err


def test_a_trace_names_the_halves_of_edges_and_takes_a_fault(bfs):
    graph = bfs.task.as_example("a b\nb c", source="a")
    trace = keras_lss.interpret.trace(bfs, graph, ["c>b=yes@0"])
    names = [position["name"] for position in trace.layout.positions]
    assert names == ["a", "a>b", "b", "b>a", "b>c", "c", "c>b"]
    assert trace.injected[0].tolist() == [False] * 6 + [True]


def test_generated_graphs_can_be_scored_and_stressed(cli, tmp_path):
    path = tmp_path / "graphs.jsonl"
    path.write_text(cli("generate", "--model", "mis", "--size", 6, "--count", 2).out)
    (score,) = json_lines(cli("eval", "--model", "mis", "--data", path, "--json").out)
    options = ("--data", path, "--drift-iterations", 2, "--json")
    clean, *_, drift = json_lines(cli("stress", "--model", "mis", *options).out)
    assert (score["solved"], clean["recovered"], drift["solved_throughout"]) == (2, 2, 2)


def test_predict_gives_a_row_for_each_graph():
    model = keras_lss.load("mis")
    rows = model.predict([nx.path_graph(4), nx.path_graph(3)])
    assert rows.tolist() == [[1, 0, 1, 0], [1, 0, 1, -1]]
    with pytest.raises(InputError, match="for one, use solve"):
        model.predict(nx.path_graph(4))
