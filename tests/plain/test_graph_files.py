"""Graphs as people save them, and the checks that label an answer. No backend."""

import gzip
import itertools

import networkx as nx
import numpy as np
import pytest

from keras_lss import GraphTask, InputError
from keras_lss.tasks.graphs import files
from keras_lss.tasks.graphs.algorithms import SHAPES, BreadthFirst, IndependentSet

GRAPHML = "\n".join(nx.generate_graphml(nx.MultiDiGraph([(10, 2), (2, 1), (2, 1)])))
MATRIX = "%%MatrixMarket matrix coordinate pattern symmetric\n"


def read(tmp_path, content, **flags):
    path = tmp_path / "graph"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    (graph,) = BreadthFirst().examples_in(path, **flags)
    return graph


@pytest.mark.parametrize(
    "content",
    [
        "10 2\n2 1",
        gzip.compress(
            b"# Directed\r\n# FromNodeId\tToNodeId\r\n10\t2\r\n2\t10\r\n1\t2\r\n1\t1\r\n", mtime=0
        ),
        "% weights\n 10  2 0,5\n\n2 1 1,5\n",
        "10 2 {}\n2 1 {'weight': 1, 'colour': 2}\n",
        "Roads\n\n;Weight;Target;Source\n0;0,5;10;2\n;;;\n1;;1;2\n".encode("utf-16"),
        '\ufeffid_1,id_2\n"10", 2\n2,1\n',
        GRAPHML,
    ],
)
def test_every_form_gives_the_same_graph(tmp_path, content):
    graph = read(tmp_path, content, undirected=True)
    assert graph.names == ["1", "2", "10"]
    assert sorted(np.sort(graph.edges).tolist()) == [[0, 1], [1, 2]]


def test_a_matrix_keeps_its_lone_nodes(tmp_path):
    graph = read(tmp_path, MATRIX + "3 3 2\n2 1\n2 2")
    assert (graph.names, np.sort(graph.edges).tolist()) == (["1", "2", "3"], [[0, 1]])


def test_names_stay_text_and_keep_their_order(tmp_path):
    graph = read(tmp_path, 'NA,007\n7,"Paris; Texas"\n', source="7")
    assert (graph.names, graph.x.tolist()) == (["NA", "007", "7", "Paris; Texas"], [0, 0, 1, 0])


def test_a_row_of_data_is_not_taken_for_a_header(tmp_path):
    assert read(tmp_path, "source a\nsource target\n").names == ["source", "a", "target"]


def test_one_odd_name_changes_the_order_with_a_warning(tmp_path, capsys):
    assert read(tmp_path, "10.0 9.0\n").names == ["9.0", "10.0"]
    assert read(tmp_path, "5 4\n3 2\n2 1,200\n4 3\n").names == ["5", "4", "3", "2", "1,200"]
    assert "'1,200' is no integer" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# c\n1 2\n3\n", "graph: line 3: expected 2 fields"),
        ("1 2\n2 3 4\n", "line 2: expected 2 fields"),
        ("1,2\n,3\n", "line 2: expected two names"),
        (b"caf\xe9 1\n", "line 1: expected two names in UTF-8"),
        ("# nothing\n", "has no nodes"),
        ("2 3\n", "the source '1' is none of its nodes"),
        (MATRIX + "3 3 2\n2 1\n2 x\n", "Line 4"),
        (MATRIX.replace("symmetric", "general") + "2 3 1\n2 1\n", "is square"),
        (MATRIX + "9 9 5000000\n", "5,000,000 edges are over the limit"),
        (GRAPHML[:-20], "is not valid GraphML .*line"),
        ('{"nodes": []}', "line 1: is not valid node-link JSON"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content, source="1")


def test_too_many_lines_are_refused_before_any_is_parsed(tmp_path):
    with pytest.raises(InputError, match="over the limit of 4,000,000 edges"):
        read(tmp_path, "?\n" * (files.MAX_EDGES + 2_000))


@pytest.mark.parametrize("shape", SHAPES)
def test_drawn_trees_are_networkxs_and_survive_being_written(tmp_path, shape):
    task = BreadthFirst()
    (graph,) = task.generate(40, shape=shape)
    plain = nx.Graph(graph.edge_names)
    depth = nx.shortest_path_length(plain, int(graph.x.argmax()))
    nearer = [[near for near in plain[n] if depth[near] < depth[n]] or [n] for n in range(40)]
    again = read(tmp_path, task.to_text(graph))
    assert graph.y.tolist() == list(map(min, nearer)) == task.evaluate(again).tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("task", [BreadthFirst(), IndependentSet()])
def test_the_check_passes_the_right_answer_and_no_other(task, seed):
    plain, pointers = nx.gnm_random_graph(5, 3 + seed, seed), task.answers == "pointers"
    graph = task.as_example(plain, **{"source": seed} if pointers else {})
    choices = [[-1, node, *plain[node]] if pointers else [-1, 0, 1] for node in plain]
    passed = [
        list(answers)
        for answers in itertools.product(*choices)
        if task.is_right(graph.layout, graph.features[0], np.array(answers), np)
    ]
    assert passed == [task.evaluate(graph).tolist()]


def path_with(*nodes, kind=nx.Graph):
    graph = nx.path_graph(len(nodes), kind)
    nx.set_node_attributes(graph, dict(enumerate(nodes)))
    return graph


@pytest.mark.parametrize(
    ("graphs", "cause"),
    [
        (nx.path_graph(2), "expected NetworkX graphs"),
        ([nx.path_graph(2)], "the answers must be"),
        ([path_with({"y": 0}, {"y": 0.5})], "graph 1: node 1: y must be an integer"),
        ([path_with({"y": 0, "x": 1}, {"y": 0})], "node 1: x must be .* it has none"),
        ([path_with({"y": 0}), path_with({})], "graph 2: has no answers"),
        ([path_with({"y": 0}), path_with({"y": 0}, kind=nx.DiGraph)], "graph 2: .* undirected"),
        ([path_with({"parent": 2}, {}, {})], "its parent 2 is not a neighbour"),
        ([nx.MultiGraph([(0, 1, {"y": 0}), (1, 0, {"y": 1})])], "is repeated, and a model takes"),
    ],
)
def test_bad_training_graphs_are_refused_with_their_place(graphs, cause):
    with pytest.raises(InputError, match=cause):
        GraphTask(graphs)


def test_a_directed_graph_is_never_taken_for_an_undirected_one_unasked():
    directed = nx.DiGraph([(0, 1), (2, 1)])
    for given in (directed, nx.to_scipy_sparse_array(directed), "# Directed graph\n0 1\n2 1"):
        with pytest.raises(InputError, match=r"is directed: the edge from .* --undirected"):
            BreadthFirst().as_example(given, source=0)
        graph = BreadthFirst().as_example(given, source=0, undirected=True)
        assert BreadthFirst().evaluate(graph).tolist() == [0, 0, 1]
    assert len(IndependentSet().as_example(nx.path_graph(3).to_directed()).edges) == 2


def test_weights_are_refused_where_they_could_matter():
    plain = path_with({"y": 0}, {"y": 1})
    weighted = plain.copy()
    weighted.edges[0, 1]["weight"] = 2.5
    with pytest.raises(InputError, match="graph 2: its edges have weights"):
        GraphTask([plain, weighted])
    for given in (weighted, nx.to_scipy_sparse_array(weighted), "0 1 2.5"):
        assert len(IndependentSet().as_example(given).edges) == 1
        with pytest.raises(InputError, match="its edges have weights"):
            GraphTask([plain]).as_example(given)
