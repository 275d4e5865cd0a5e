"""Graph files: which format one is in, its limits, and the formats that libraries parse."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import networkx as nx
import scipy

from keras_lss.errors import InputError, located, summary
from keras_lss.runtime.files import as_text, open_bytes, source_of
from keras_lss.runtime.machine import refuse_over_memory
from keras_lss.tasks.graphs.edge_list import read_edge_list
from keras_lss.tasks.graphs.graph import (
    MAX_EDGES,
    Attributes,
    Graph,
    check_size,
    from_matrix,
    spelling,
)

MAX_BYTES = 160_000_000  # Once unpacked.
MAX_ITEMS = MAX_EDGES + 1_000  # Lines, JSON objects or XML elements.

_BYTES_A_CHARACTER = 30  # What a NetworkX graph and its parser take.
_FORMATS = {  # By how a file starts, less any comment lines.
    "Matrix Market": r"%%?MatrixMarket",
    "node-link JSON": r"\{",
    "GEXF": r"<(?s:.*)<gexf\b|<gexf\b",
    "GraphML": r"<(\?xml|graphml|!)",
    "GML": r"(#.*\n\s*)*((Creator|Version) .*\s+)*graph\s*\[",
    "Pajek": r"(%.*\n\s*)*\*(network|vertices)\b",
}
_NOT_READ = {  # By a line near the start, or by the end of the file's name.
    "a DIMACS graph": r"^p [a-z]+ \d+ \d+$",
    "a Graphviz DOT file": r"^(strict )?(di)?graph\b.*\s*\{",
    "an adjacency list": r"\A#.*\n# GMT \w+ \w+ |\.(multiline_)?adjlist\Z",
    "graph6 or sparse6": r"^>>(graph|sparse)6<<|\.[gs]6\Z",
    "a LEDA graph": r"^LEDA\.GRAPH",
    "a MATLAB file": r"\AMATLAB \d",
    "a METIS graph": r"\.metis\Z",
    "an LGL file": r"\.lgl\Z",
    "a UCINET DL file": r"\Adl\s+n\s*=",
    "a GDF file": r"^nodedef>",
    "a drawing of a graph": r"\A([╙╟]──|\+--) ",
    "JSON under a comment or a code fence": r"\A(//|```).*\s+\{",
    "a JSON list": r"\A\[\s*[\[{]",
}


class Contents(NamedTuple):
    graphs: "list[tuple[str, Graph | nx.Graph]]"  # Each after its place, if there may be several.
    form: str  # For the note that says what was read.


def read_graphs(path: Path, directed: bool, columns: str | None) -> Contents:
    """`directed` is for an edge list that does not say, and `columns` names its two ends."""
    with open_bytes(source_of(path)) as file:
        content = file.read(MAX_BYTES + 1)
    return parse_graphs(content, directed, columns, path.name.lower().removesuffix(".gz"))


def parse_graphs(content: bytes, directed: bool, columns: str | None, name: str = "") -> Contents:
    _check_limits(content)
    text = as_text(io.BufferedReader(io.BytesIO(content))).read()
    start = text[:100_000].lstrip()
    form = next((form for form, sign in _FORMATS.items() if re.match(sign, start, re.I)), None)
    if form is None:
        _refuse_other_formats(f"{start[:2_000]}\n{name}", columns)
        graph, form = read_edge_list(text, directed, columns)
        return Contents([("", graph)], form)
    if columns:
        raise InputError(f"--columns is for an edge list, and this is {form}")
    if form != "Matrix Market":
        needed = _BYTES_A_CHARACTER * len(text)
        refuse_over_memory(needed, f"reading this {form}", "save it as an edge list")
    if form == "node-link JSON":
        return Contents(list(_node_links(text)), form)
    with _parsing(form):
        if form == "Matrix Market":
            found: Sequence[Graph | nx.Graph] = [_matrix_market(text)]
        elif form in ("GML", "Pajek"):
            found = [_gml(text) if form == "GML" else _pajek(text)]
        elif "<!ENTITY" in text:
            raise InputError("declares XML entities, which are not read")
        else:  # XML that is not Unicode names its own encoding.
            xml = io.BytesIO(content) if "\ufffd" in text else io.StringIO(text.lstrip())
            found = _graphml(xml) if form == "GraphML" else [_copied(nx.read_gexf(xml))]
    places = [f": graph {number + 1}" * (len(found) > 1) for number in range(len(found))]
    return Contents(list(zip(places, found, strict=True)), form)


def _check_limits(content: bytes) -> None:
    """By counting bytes, so that a file is refused before any of it is parsed."""
    if len(content) > MAX_BYTES:
        raise InputError(f"is over the limit of {MAX_BYTES:,} bytes for a file of graphs")
    counts = {
        "lines": max(content.count(b"\n"), content.count(b"\r")),
        "objects or lists": max(content.count(b"{"), content.count(b"[")),
        "elements": content.count(b"<") - content.count(b"</"),
    }
    for noun, count in counts.items():
        if count > MAX_ITEMS:
            raise InputError(f"its {count:,} {noun} are over the limit of {MAX_EDGES:,}")


def _refuse_other_formats(start_and_name: str, columns: str | None) -> None:
    for form, sign in _NOT_READ.items():
        if re.search(sign, start_and_name, re.MULTILINE):
            known = ", ".join(_FORMATS)
            raise InputError(f"is {form}, which is not read; use an edge list, or one of {known}")
    if start_and_name.endswith(".sif") and not columns:
        raise InputError("is a Cytoscape SIF file; if a line has one target, pass --columns 1,3")


@contextmanager
def _parsing(form: str) -> Iterator[None]:
    """The libraries raise many kinds of error, whose messages name the line if they can."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"is not valid {form} ({summary(error)})") from None


def _matrix_market(text: str) -> Graph:
    text = "%%" + text.replace("\xa0", " ").lstrip().lstrip("%")  # Some banners have one %.
    size = re.search(r"(?m)^[ \t]*[^%\s].*", text)
    if "coordinate" in text[:50] and not (size and len(size[0].split()) == 3):
        raise InputError(
            "has no line with its numbers of rows, columns and entries above the first entry; "
            "if that line starts with %, delete the %"
        )
    rows, _, entries, *_ = scipy.io.mminfo(io.BytesIO(content := text.encode() + b"\n"))
    check_size(rows, entries)
    graph = from_matrix(scipy.io.mmread(io.BytesIO(content)))
    return replace(graph, names=[str(number + 1) for number in range(rows)])


def _assembled(
    nodes: Iterable[tuple[object, Attributes]],
    edges: Iterable[tuple[object, object, Attributes]],
    directed: bool,
) -> nx.Graph:
    """An edge or a parent may spell a node's name as a number or as text."""
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    known: dict[str, object] = {}
    for name, attributes in nodes:
        if spelling(name) in known:
            raise InputError(f"two nodes are named {name!r:.80}")
        known[spelling(name)] = name
        graph.add_nodes_from([(name, attributes)])
    for tail, head, attributes in edges:
        for stranger in (end for end in (tail, head) if spelling(end) not in known):
            raise InputError(f"an edge names the node {stranger!r:.80}, which is not listed")
        graph.add_edges_from([(known[spelling(tail)], known[spelling(head)], None, attributes)])
    for attributes in graph.nodes.values():
        if (parent := _hashable(attributes.get("parent"))) is not None:
            attributes["parent"] = known.get(spelling(parent), parent)
    return graph


def _copied(graph: nx.Graph, labels: dict[object, object] | None = None) -> nx.Graph:
    """What NetworkX read, with the file's defaults filled in and its names checked."""
    name = (labels or {node: node for node in graph}).__getitem__
    node_default, edge_default = (
        graph.graph.get(f"{noun}_default", {}) for noun in ("node", "edge")
    )
    return _assembled(
        ((name(node), node_default | keys) for node, keys in graph.nodes.items()),
        ((name(a), name(b), edge_default | keys) for a, b, keys in graph.edges(data=True)),
        graph.is_directed(),
    )


def _hashable(name: object) -> object:
    """JSON has a list where NetworkX had a tuple, and may have 2.0 for 2."""
    if isinstance(name, float) and name.is_integer():
        return int(name)
    return tuple(map(_hashable, name)) if isinstance(name, list) else name


def _node_links(text: str) -> Iterator[tuple[str, nx.Graph]]:
    """One object or several, as in JSON Lines."""
    end, line, decoder, visible = 0, 1, json.JSONDecoder(), re.compile(r"[^\s\ufeff]")
    while found := visible.search(text, start := end):
        with _parsing("node-link JSON"):
            keys, end = decoder.raw_decode(text, found.start())
        line += text.count("\n", start, found.start())
        with located(f"line {line}"), _parsing("node-link JSON"):
            graph = _node_link(**keys)
        yield f": line {line}", graph
        line += text.count("\n", found.start(), end)


def _node_link(
    nodes: list[Attributes] | None = None,
    edges: list[Attributes] | None = None,
    links: list[Attributes] | None = None,
    directed: object = False,
    **others: object,
) -> nx.Graph:
    if nodes is None or (edges is None) == (links is None) or directed not in (True, False):
        raise InputError(
            'is JSON, but not what networkx.node_link_data writes: "nodes", either "edges" or '
            f'"links", and "directed" as true or false. Its other keys are {list(others)!s:.100}'
        )
    names = [_hashable(node.get("id", number)) for number, node in enumerate(nodes)]
    edges = edges or links or []
    ends = [_hashable(edge[key]) for edge in edges for key in ("source", "target")]
    by_place = all(type(end) is int and 0 <= end < len(names) for end in ends)
    if by_place and not any(spelling(name).isdecimal() for name in names):  # As D3 writes them.
        ends = [names[end] for end in ends]  # type: ignore[call-overload]
    pairs = zip(ends[::2], ends[1::2], edges, strict=True)
    return _assembled(zip(names, nodes, strict=True), pairs, bool(directed))


def _graphml(xml: io.BytesIO | io.StringIO) -> list[nx.Graph]:
    """NetworkX's reader drops inner graphs, later graphs and defaults, so this one is our own."""
    root = ElementTree.parse(xml).getroot()
    if not (graphs := root.findall("{*}graph")) or root.find(".//{*}hyperedge") is not None:
        raise InputError("is XML, but not GraphML or GEXF with a graph of ordinary edges")
    keys = {key.get("id"): key for key in root.iterfind("{*}key")}
    meaning = {id_: key.get("attr.name", id_) for id_, key in keys.items()}

    def attributes(element: ElementTree.Element, noun: str) -> Attributes:
        own = (id_ for id_, key in keys.items() if key.get("for", "all") in (noun, "all"))
        texts = {id_: keys[id_].findtext("{*}default") for id_ in own}
        texts |= {data.get("key"): data.text for data in element.iterfind("{*}data")}
        found = {str(meaning.get(id_)): text.strip() for id_, text in texts.items() if text}
        return {name: text if name == "parent" else _number(text) for name, text in found.items()}

    def assembled(graph: ElementTree.Element) -> nx.Graph:
        edges, back = [], []
        for part in (graph, *graph.iterfind(".//{*}graph")):
            usual = str(part.get("edgedefault") == "directed").lower()
            for edge in part.iterfind("{*}edge"):
                tail, head, values = (
                    edge.attrib["source"],
                    edge.attrib["target"],
                    attributes(edge, "edge"),
                )
                edges.append((tail, head, values))
                if edge.get("directed", usual) not in ("true", "1"):
                    back.append((head, tail, values))
        directed = len(back) < len(edges) if edges else graph.get("edgedefault") == "directed"
        back = [edge for edge in back if directed and edge[0] != edge[1]]
        nodes = [
            (node.attrib["id"], attributes(node, "node")) for node in graph.iterfind(".//{*}node")
        ]
        return _assembled(nodes, edges + back, directed)

    return list(map(assembled, graphs))


def _number(text: str) -> float | str:
    """Text that is no number stays text, and is refused only if a task reads it."""
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text


def _gml(text: str) -> nx.Graph:
    graph = nx.parse_gml(text, label=None)
    labels = nx.get_node_attributes(graph, "label")
    return _copied(graph, labels if len(labels) == len(graph) else None)


def _pajek(text: str) -> nx.Graph:
    """NetworkX takes every line after the first list of edges for one of them, so check first."""
    lines = [line.strip() for line in text.split("\n") if line.strip()[:1] not in ("", "%")]
    starts = [at for at, line in enumerate(lines) if line.startswith("*")]
    parts = [lines[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
    vertices, *lists = (part for part in parts if not part[0].lower().startswith("*network"))
    lists = [part for part in lists if part[1:]] or lists[-1:]
    kinds = [part[0].split()[0].lower() for part in lists]
    if kinds not in (["*edges"], ["*arcs"]):
        raise InputError(f"a Pajek file must have one list, *Edges or *Arcs, not {kinds!s:.100}")
    check_size(count := int(vertices[0].split()[1]), 0)
    listed = {line.split()[0]: line for line in vertices[1:]}
    named = [listed.get(str(n), f"{n} {n}") for n in range(1, count + 1)]
    for line in lists[0][1:]:
        if sum(end.isdecimal() and 0 < int(end) <= count for end in line.split()[:2]) < 2:
            raise InputError(f"{line!r:.80} does not start with two of its {count:,} vertices")
    graph = nx.parse_pajek([f"*vertices {count}", *named, *lists[0]])
    if len(graph) != count:
        raise InputError("two of its vertices have the same label")
    nodes: list[tuple[object, Attributes]] = [(name, {}) for name in graph]  # Its x, y are places.
    return _assembled(nodes, graph.edges(data=True), graph.is_directed())
