"""Graphs as people save them, and the checks that label an answer. No backend."""

import csv
import gzip
import io
import itertools
import json
import random
import re
from functools import partial
from pathlib import Path
from unicodedata import normalize

import networkx as nx
import numpy as np
import pytest
import scipy

from keras_lss import GraphTask, InputError
from keras_lss.tasks.graphs import files
from keras_lss.tasks.graphs.algorithms import SHAPES, BreadthFirst, IndependentSet

DATA = Path(__file__).parents[1] / "data" / "graphs"
RIGHT = json.loads((DATA / "right.json").read_text(encoding="utf-8"))
GRAPHML = "\n".join(nx.generate_graphml(nx.MultiDiGraph([(10, 2), (2, 1), (2, 1)])))
MATRIX = "%%MatrixMarket matrix coordinate pattern symmetric\n"


def read(tmp_path, content, task=None, **flags):
    path = tmp_path / "graph"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    (graph,) = (task or BreadthFirst()).examples_in(path, **flags)
    return graph


def edges_of(graph):
    return {frozenset(map(str, edge)) for edge in graph.edge_names}


@pytest.mark.parametrize(
    "content",
    [
        "10 2\n2 1\n1 2\n1 1",
        gzip.compress(
            b"# Directed\r\n# FromNodeId\tToNodeId\r\n10\t2\r\n2\t10\r\n1\t2\r\n1\t1\r\n", mtime=0
        ),
        "% weights\n 10  2 0,5\n\n2 1 1,5\n",
        "% sym positive\n10 2 3 1999\n2 1 4 2001\n",
        "10 2 {}\n2 1 {'weight': 1, 'colour': 2}\n",
        "Roads\n\n;Weight;Target;Source\n0;0,5;10;2\n;;;\n1;;1;2\n".encode("utf-16"),
        '\ufeffid_1,id_2\n"10", 2\n2.0,1\n',
        "road end\n10 2 # a bridge\n#3 4\n2 1\n",
        '*Vertices 3\n3 "10"\n*Arcs\n% none\n*Edges\n3 2 1.5\n2 1\n',
        "graph [ node [ id 10 ] node [ id 2 ] node [ id 1 ] edge [ source 10 target 2 ] "
        "edge [ source 1 target 2 ] ]",
        GRAPHML,
        GRAPHML.encode("utf-16"),
    ],
    ids=lambda content: ascii(content[:12]),
)
def test_every_form_gives_the_same_graph(tmp_path, content):
    graph = read(tmp_path, content, undirected=True)
    assert list(map(str, graph.names)) == ["1", "2", "10"]
    assert sorted(np.sort(graph.edges).tolist()) == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        *((name, {}) for name in ("konect_bip.txt", "named_header.txt", "hash_in_name.tsv")),
        *((name, {}) for name in ("float_column.csv", "semicolon_in_label.csv")),
        *((name, {}) for name in ("index_links.json", "string_ends.json")),
        *((f"{name}.graphml", {}) for name in ("nested", "latin1", "spaced_value")),
        *((f"one_percent_{name}.mtx", {}) for name in ("pattern", "weighted")),
        ("interactions.sif", {"columns": "1,3"}),
        ("mixed.graphml", {"undirected": True}),
    ],
)
def test_an_ordinary_file_gives_its_graph_and_its_tree(name, flags):
    right, task = RIGHT[name], BreadthFirst()
    (graph,) = task.examples_in(DATA / name, source=right["source"], **flags)
    names = [*map(str, graph.names), None]
    assert edges_of(graph) == set(map(frozenset, right["edges"]))
    assert {names[at]: names[to] for at, to in enumerate(task.evaluate(graph))} == right["parents"]


@pytest.mark.parametrize(
    ("name", "columns", "first"),
    [
        ("flights.csv", None, ("EWR", "IAH")),
        ("flights.csv", "2,3", ("EWR", "IAH")),
        ("id_node1_node2.csv", None, ("10", "20")),
        ("header_node1.csv", None, ("Alder", "Birch")),
        ("from_to_ambig.csv", "From, To", ("a", "b")),
        ("arrows.txt", "1,3", ("a", "b")),
    ],
)
def test_the_ends_come_from_the_header_or_from_columns(name, columns, first):
    (graph,) = BreadthFirst().examples_in(DATA / name, columns=columns)
    assert graph.edge_names[0] == first


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("from_to_ambig.csv", r"any of \['source', 'from', 'to'\] could be an end; .*--columns"),
        ("count_line.txt", "line 1: .* could be the counts of nodes and edges"),
        ("interactions.sif", "is a Cytoscape SIF file; .*--columns 1,3"),
        ("arrows.txt", "has 3 columns, .*--columns"),
        ("dimacs.gr", "is a DIMACS graph, which is not read"),
        ("tuples.txt", r"'\(1' does not look like a node's name"),
        ("pairs.json", "is a JSON list, which is not read"),
        ("adjacency.csv", "has 5 columns, .*Matrix Market"),
        ("edge_index.txt", "has 4 columns"),
        ("hashtags.csv", "line 2: .* could be a comment or an edge"),
        ("commented_size.mtx", "if that line starts with %, delete the %"),
        ("directed.graphml", "is directed: .* --undirected"),
        ("mixed.graphml", "the edge from 'b' to 'c' has no reverse"),
    ],
)
def test_a_file_that_could_become_another_graph_is_refused(name, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        list(BreadthFirst().examples_in(DATA / name))


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("train_parent.graphml", [[0, 0, 1]]),
        ("train_tuple_parent.jsonl", [[0, 0, 1]]),
        ("train_default.graphml", [[1, 0]]),
        ("train_several.graphml", [[0, 1], [0, 1, 0]]),
        ("graph_float_y.jsonl", [[0, 1, 0]] * 3),
    ],
)
def test_a_training_file_gives_every_graph_with_its_answers(name, answers):
    assert [graph.y.tolist() for graph in GraphTask.load(DATA / name)] == answers


def test_parallel_edges_are_refused_for_training():
    with pytest.raises(InputError, match=r"edge \(0, 1\) is repeated"):
        GraphTask.load(DATA / "multigraph_degree.jsonl")


def test_the_reader_says_what_it_read(capsys):
    list(BreadthFirst().examples_in(DATA / "flights.csv"))
    assert (
        "flights.csv: read an edge list with a header on line 1, whose ends are in the columns "
        "'origin' and 'dest', and not in 'year': 5 nodes and 3 undirected edges\n"
    ) in capsys.readouterr().err


@pytest.mark.parametrize("columns", ["a", "a,b,c", "a,A", "1,01", "0,1", "a,"])
def test_columns_must_name_two_different_columns(tmp_path, columns):
    with pytest.raises(InputError, match="--columns takes two names, or two numbers from 1"):
        read(tmp_path, "a,b\n1,2", columns=columns)


def test_a_matrix_keeps_its_lone_nodes(tmp_path):
    graph = read(tmp_path, MATRIX + "3 3 2\n2 1\n2 2")
    assert (graph.names, np.sort(graph.edges).tolist()) == (["1", "2", "3"], [[0, 1]])


def test_with_columns_names_stay_text_and_keep_their_order(tmp_path):
    graph = read(tmp_path, 'NA,007\n7,"Paris; Texas"\nna,7', source="7", columns="1,2")
    assert graph.names == ["NA", "007", "7", "Paris; Texas", "na"]
    assert graph.x.tolist() == [0, 0, 1, 0, 0]


def test_a_first_row_like_the_others_is_no_header(tmp_path):
    for text in ("node1 node2\nnode3 node4", "a b\nc d", "ann bob\nbob cy"):
        assert len(read(tmp_path, text).edges) == 2


def test_a_model_of_directed_graphs_follows_what_a_file_declares(tmp_path):
    task = GraphTask([path_with({"y": 0}, {"y": 1}, kind=nx.DiGraph)])
    gephi = "Source,Target,Type\na,b,Undirected\nb,c,Directed"
    for content in (gephi, (DATA / "mixed.graphml").read_bytes()):
        assert sorted(read(tmp_path, content, task).edge_names) == [*map(tuple, ["ab", "ba", "bc"])]
    for content in ("b a", "# dst src\na b"):
        assert read(tmp_path, content, task).edge_names == [("b", "a")]
    with pytest.raises(InputError, match="takes directed graphs"):
        task.check_example(read(tmp_path, "# Undirected graph\nb a", task))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# c\n1 2\n3\n", "graph: line 3: expected 2 fields"),
        ("1 2\n2 3 4\n", "line 2: expected 2 fields"),
        ("1,2\n,3\n", "line 2: expected two names"),
        ('1,"2\n3,4\n', "line 1: its quotes do not pair up"),
        (b"caf\xe9 1\n", "line 1: expected two names in UTF-8"),
        ("# nothing\n", "has no nodes"),
        ("2 3\n", "the source '1' is none of its nodes"),
        ("person,friend\nann,bob", "line 1: .* could be a header or an edge"),
        ("source a\nsource target", "line 2: could be a header or an edge"),
        ("source target\nsource a", "line 1: .* could be a header or an edge"),
        ("ann,bob\ncy,3", "line 1: .* is not plainly a header"),
        ("0,10,20\n1,20,30", "has 3 columns"),
        ("5 4\n4 1,200", "'1,200' is not a plain integer"),
        ("7 1\n007 2\n2 3", "'7' and '007' could be one node"),
        ("Source,Target,Type\n1,2,Directed", "is directed"),
        ("digraph G {\n1 -> 2\n}", "is a Graphviz DOT file"),
        ("*Vertices 3\n*Arcs\n1 2\n*Edges\n2 3", "must have one list"),
        ("*Vertices 3\n*Edgeslist\n1 2 3", "must have one list"),
        ("*Vertices 2\n1 a\n2 a\n*Edges\n1 2", "the same label"),
        (MATRIX + "3 3 2\n2 1\n2 x\n", "Line 4"),
        (MATRIX.replace("symmetric", "general") + "2 3 1\n2 1\n", "is square"),
        (GRAPHML[:-20], "is not valid GraphML .*line"),
        ('{"nodes": []}', "line 1: is JSON, but not what networkx.node_link_data writes"),
        ('{"nodes": [{"id": 1}, {"id": "1"}], "edges": []}', "two nodes are named '1'"),
        ('{"nodes": [{"id": 1}], "edges": [{"source": 1, "target": 0}]}', "0, which is not listed"),
        ('{"a":' * 9_000, "is not valid node-link JSON"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content, source="1")


@pytest.mark.parametrize(
    ("start", "repeated", "cause"),
    [
        ("", "\n", "101 lines are over the limit"),
        ('{"nodes": [', "{},", "102 objects or lists are over the limit"),
        ("<graphml>", "<a/>", "102 elements are over the limit"),
        ("", "0123456789", "over the limit of 1,000 bytes"),
        (MATRIX + "9 9 5000000\n", "", "5,000,000 edges are over the limit"),
        ("*Vertices 9000000\n*Edges\n", "", "9,000,000 nodes are over the limit"),
    ],
)
def test_a_file_past_a_limit_is_refused_before_it_is_parsed(
    tmp_path, monkeypatch, start, repeated, cause
):
    monkeypatch.setattr(files, "MAX_ITEMS", 100)
    monkeypatch.setattr(files, "MAX_BYTES", 1_000)
    with pytest.raises(InputError, match=cause):
        read(tmp_path, start + repeated * 101)


NAMINGS = [
    lambda n: n,
    lambda n: 700 * n + 3,
    lambda n: f"node{n}",
    lambda n: ["Zürich", "Oslo", "Bern", "Málaga", "Rome", "Nice", "Köln", "Riga", "Graz"][n],
    lambda n: f"Room #{n}",
    lambda n: f"St {n}, East",
    lambda n: divmod(n, 3),
]


def random_graphs(count):
    """Each has no lone node, since an edge list cannot hold one."""
    for seed in range(count):
        rng = random.Random(seed)
        graph = nx.gnm_random_graph(rng.randint(4, 9), rng.randint(3, 12), seed, seed % 3 == 0)
        graph.remove_nodes_from(list(nx.isolates(graph)))
        for keys in graph.edges.values() if seed % 2 else ():
            keys["weight"] = rng.randint(1, 9) * (0.25 if seed % 4 == 1 else 1)
        yield nx.relabel_nodes(graph, NAMINGS[seed % len(NAMINGS)])


def as_json(convert):
    return lambda graph, file: file.write(json.dumps(convert(graph)).encode())


def as_lines(generate):
    return lambda graph, file: file.write("\n".join(generate(graph)).encode())


def as_matrix(write):
    return lambda graph, file: write(file, nx.to_scipy_sparse_array(graph))


def as_text(write):
    def written(file, matrix):
        write(text := io.StringIO(), matrix)
        file.write(text.getvalue().encode())

    return written


ALWAYS_READ = {
    "write_graphml": nx.write_graphml,
    "write_graphml_xml": nx.write_graphml_xml,
    "write_graphml_lxml": nx.write_graphml_lxml,
    "write_gexf": nx.write_gexf,
    "write_gml": nx.write_gml,
    "write_pajek": nx.write_pajek,
    "node_link_data": as_json(partial(nx.node_link_data, edges="edges")),
    "node_link_data with links": as_json(partial(nx.node_link_data, edges="links")),
    "mmwrite": as_matrix(scipy.io.mmwrite),
    "mmwrite, dense": as_matrix(lambda file, matrix: scipy.io.mmwrite(file, matrix.toarray())),
}
WRITERS = ALWAYS_READ | {
    "write_edgelist": nx.write_edgelist,
    "write_edgelist, bare": partial(nx.write_edgelist, data=False),
    "write_edgelist, commas": partial(nx.write_edgelist, delimiter=","),
    "write_edgelist, tabs": partial(nx.write_edgelist, delimiter="\t", data=False),
    "write_weighted_edgelist": nx.write_weighted_edgelist,
    "write_adjlist": nx.write_adjlist,
    "write_multiline_adjlist": nx.write_multiline_adjlist,
    "write_graph6": lambda graph, file: nx.write_graph6(nx.Graph(graph), file),
    "write_sparse6": lambda graph, file: nx.write_sparse6(
        nx.convert_node_labels_to_integers(nx.Graph(graph)), file, header=False
    ),
    "write_latex": as_lines(lambda graph: [nx.to_latex(graph)]),
    "write_network_text": as_lines(nx.generate_network_text),
    "write_network_text, ASCII": as_lines(partial(nx.generate_network_text, ascii_only=True)),
    "adjacency_data": as_json(nx.adjacency_data),
    "cytoscape_data": as_json(nx.cytoscape_data),
    "tree_data": as_json(lambda graph: nx.tree_data(nx.bfs_tree(graph, min(graph)), min(graph))),
    "save_npz": as_matrix(scipy.sparse.save_npz),
    "savemat": as_matrix(lambda file, matrix: scipy.io.savemat(file, {"A": matrix})),
    "hb_write": as_matrix(as_text(lambda file, m: scipy.io.hb_write(file, m.tocsc() * 1.0))),
    "savetxt": as_matrix(lambda file, matrix: np.savetxt(file, matrix.toarray(), "%g")),
}


def is_read_as(graph, content):
    """False for a refusal. Another graph fails the test."""
    try:
        ((_, found),) = files.parse_graphs(content, False, None).graphs
    except InputError:
        return False
    found = IndependentSet().prepared(found)
    assert len(found.names) == len(graph), content
    assert edges_of(found) == {frozenset(map(str, edge)) for edge in graph.edges}, content
    return True


def test_the_writers_below_are_all_that_networkx_has():
    theirs = {name for name in dir(nx) if name.startswith("write_")}
    assert theirs <= WRITERS.keys()


@pytest.mark.filterwarnings("ignore:(Node|Edge) attribute")
@pytest.mark.parametrize("writer", WRITERS)
def test_what_networkx_and_scipy_write_is_the_same_graph_or_is_refused(writer):
    for graph in random_graphs(28):
        graph = nx.relabel_nodes(graph, str) if writer == "write_gml" else graph
        WRITERS[writer](graph, file := io.BytesIO())
        if writer.startswith("mmwrite"):
            graph = nx.convert_node_labels_to_integers(graph, 1)
        assert is_read_as(graph, file.getvalue()) or writer not in ALWAYS_READ
        if writer in ALWAYS_READ:
            ((_, found),) = files.parse_graphs(file.getvalue(), False, None).graphs
            directed = found.is_directed() if isinstance(found, nx.Graph) else found.directed
            assert directed or not graph.is_directed()


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def with_one_cell(change):
    """Changes a name that stands twice, in one of its places."""

    def changed(rows):
        names = [name for row in rows[1:] for name in row[:2]]
        name = max(names, key=names.count)
        row = next(row for row in rows[1:] if name in row[:2])
        row[row.index(name)] = change(name) if names.count(name) > 1 else name
        return table(rows)

    return changed


def with_numbers(spell, **dialect):
    def spelled(rows):
        return table([[spell(int(c)) if c.isdecimal() else c for c in r] for r in rows], **dialect)

    return spelled


SAVED_FORMS = {  # These must be read.
    "CRLF": lambda rows: table(rows).replace("\n", "\r\n"),
    "CR": lambda rows: table(rows).replace("\n", "\r"),
    "mixed line ends": lambda rows: table(rows).replace("\n", "\r\n", 2),
    "no last line end": lambda rows: table(rows).rstrip(),
    "blank lines": lambda rows: table(rows).replace("\n", "\n  \n", 2) + "\n\n",
    "BOM": lambda rows: table(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: table(rows).encode("utf-16"),
    "NFD": lambda rows: normalize("NFD", table(rows)),
    "NFD once": with_one_cell(partial(normalize, "NFD")),
    "spaces around a value": with_one_cell(" {} ".format),
    "title": lambda rows: table([["Report", "", ""], ["", "", ""], *rows]),
    "metadata": lambda rows: "# Exported: 2025-04-09\n# Source: survey\n" + table(rows),
    "two-row header": lambda rows: table([["Values", "", ""], *rows]),
    "empty rows": lambda rows: table([*rows[:2], ["", "", ""], *rows[2:], ["", "", ""]]),
    "repeated header": lambda rows: table([*rows[:2], rows[0], *rows[2:]]),
    "header in capitals": lambda rows: table([[f"{c.upper()} " for c in rows[0]], *rows[1:]]),
    "reversed columns": lambda rows: table(row[::-1] for row in rows),
    "index column": lambda rows: table([n or "", *row] for n, row in enumerate(rows)),
    "extra column": lambda rows: table([*row, "a; b, c"] for row in rows),
    "empty column": lambda rows: table([rows[0], *([*row[:2], ""] for row in rows[1:])]),
    "trailing separator": lambda rows: table([*row, ""] for row in rows),
    "semicolons": partial(table, delimiter=";"),
    "decimal commas": lambda rows: table(rows, delimiter=";").replace(".", ","),
    "tabs": partial(table, delimiter="\t"),
    "spaces": partial(table, delimiter=" "),
    "quotes": partial(table, quoting=csv.QUOTE_ALL),
    "space after separator": lambda rows: table(rows, delimiter="|").replace("|", "; "),
    "sep line": lambda rows: "sep=;\n" + table(rows, delimiter=";"),
    "code fence": lambda rows: f"```csv\n{table(rows)}```\n",
    "12.0": with_numbers("{}.0".format),
}
DOUBTFUL_FORMS = {
    "units": lambda rows: table([rows[0], ["-", "-", "km"], *rows[1:]]),
    "total": lambda rows: table([*rows, ["Total", "", "12"]]),
    "unknown header": lambda rows: table([["who", "whom"], *(row[:2] for row in rows[1:])]),
    "no header": lambda rows: table(rows[1:]),
    "missing column": lambda rows: table(row[1:] for row in rows),
    "header only": lambda rows: table(rows[:1]),
    "empty": lambda rows: "",
    "Windows-1252": lambda rows: table(rows).encode("cp1252"),
    "exponents": with_numbers("{:e}".format),
    "thousands commas": with_numbers("{:,}".format),
    "thousands points": with_numbers(lambda n: f"{n:,}".replace(",", "."), delimiter=";"),
    "thousands spaces": with_numbers(lambda n: f"{n:,}".replace(",", "\xa0"), delimiter=";"),
    "another case": with_one_cell(str.swapcase),
    "a period": with_one_cell("{}.".format),
    "full width": with_one_cell(
        lambda name: re.sub(r"(?a)\w", lambda c: chr(ord(c[0]) + 0xFEE0), name)
    ),
    "an empty cell": with_one_cell(lambda name: ""),
    "a line break": with_one_cell("{}\nx".format),
    "NUL": with_one_cell("{}\0".format),
}


@pytest.mark.parametrize("form", SAVED_FORMS | DOUBTFUL_FORMS)
def test_a_table_as_people_save_it_is_the_same_graph_or_is_refused(form):
    for graph in random_graphs(28):
        rows = [[str(tail), str(head), "0.5"] for tail, head in graph.edges]
        content = (SAVED_FORMS | DOUBTFUL_FORMS)[form]([["source", "target", "weight"], *rows])
        content = content if isinstance(content, bytes) else content.encode()
        assert is_read_as(graph, content) or form in DOUBTFUL_FORMS, content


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
