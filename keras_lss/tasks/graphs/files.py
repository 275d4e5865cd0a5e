"""Graph files: which format one is in, its limits, and how each format is read.

Whatever could mean two things is refused, with the way out.
"""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import scipy

from keras_lss.errors import InputError, located, summary
from keras_lss.runtime.files import as_text, open_bytes, source_of
from keras_lss.runtime.machine import refuse_over_memory
from keras_lss.tasks.graphs.graph import (
    INTEGER,
    MAX_EDGES,
    Attributes,
    Graph,
    check_size,
    from_matrix,
    numbered,
    spelling,
)

MAX_BYTES = 160_000_000  # Once unpacked.
MAX_ITEMS = MAX_EDGES + 1_000  # Lines, JSON objects or XML elements.
LONGEST_LINE = 2**16  # Of an edge list.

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
        graph, form = _edge_list(text, directed, columns)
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
    for noun, found in counts.items():
        if found > MAX_ITEMS:
            raise InputError(f"its {found:,} {noun} are over the limit of {MAX_EDGES:,}")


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
                tail, head = edge.attrib["source"], edge.attrib["target"]
                edges.append((tail, head, values := attributes(edge, "edge")))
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
    check_size(size := int(vertices[0].split()[1]), 0)
    listed = {line.split()[0]: line for line in vertices[1:]}
    named = [listed.get(str(n), f"{n} {n}") for n in range(1, size + 1)]
    for line in lists[0][1:]:
        if sum(end.isdecimal() and 0 < int(end) <= size for end in line.split()[:2]) < 2:
            raise InputError(f"{line!r:.80} does not start with two of its {size:,} vertices")
    graph = nx.parse_pajek([f"*vertices {size}", *named, *lists[0]])
    if len(graph) != size:
        raise InputError("two of its vertices have the same label")
    nodes: list[tuple[object, Attributes]] = [(name, {}) for name in graph]  # Its x, y are places.
    return _assembled(nodes, graph.edges(data=True), graph.is_directed())


# Edge lists.

_TOP_ROWS = 20  # The header is looked for among these.
_TAIL, _HEAD = (
    re.compile(
        rf"({words})[ _.]?(node)?[ _.]?(id)?|(node|vertex|id|protein|gene)[ _.]?[{mark}]", re.I
    )
    for words, mark in (("source|src|from|origin", "1a"), ("target|dst|dest|destination|to", "2b"))
)
_WEIGHT = re.compile("weight|cost|length|distance|capacity", re.I)
_NUMBER = re.compile(r"[-+]?\d[\d,'\s]*(\.\d+)?(,\d+)?(e[-+]?\d+)?", re.I)
_MISSING = {"na", "n/a", "nan", "null", "none", "#n/a"}
_ATTRIBUTES = re.compile(r"[ \t,;]\{('.*)?\}$")  # NetworkX ends a line with a dict.
_NOT_TEXT = re.compile("[\x00-\x1f\ufffd]")
_SAY_COLUMNS = (
    "name the two ends with --columns A,B: by the names in the header, or by the columns' "
    "numbers from 1 if there is none"
)

Columns = dict[int, list[str]]  # Those that hold no end, by their places.


class _Table(NamedTuple):
    delimiter: str
    columns: list[int]  # Of the tail and of the head.
    header: list[str]  # Empty if there is none.
    start: int  # How many lines come before the first edge.


def _edge_list(text: str, directed: bool, columns: str | None) -> tuple[Graph, str]:
    """The graph, and how it was read. `directed` holds unless the file says otherwise."""
    lines = text.replace("\ufeff", "").split("\n")
    if len(longest := max(lines, key=len)) > LONGEST_LINE:
        number = lines.index(longest) + 1
        raise InputError(f"line {number}: over the limit of {LONGEST_LINE:,} characters")
    if len(lines) > MAX_EDGES:
        check_size(0, sum(1 for _ in _content(lines, 0)) - 1)  # One may be a header.
    if not (top := list(islice(_content(lines, 0), _TOP_ROWS))):
        raise InputError("has no nodes")
    comments = "\n".join(lines[: top[0][0] - 1]).lower()
    konect = re.match(r"% (sym|asym|bip) \w+", comments)
    if re.search(r"(?<!not )(?<!non-)\bdirected\b|^% asym ", comments):
        directed = True
    elif konect or "undirected" in comments:
        directed = False
    table = _table(lines, top, columns or (konect and "1,2"))
    graph, others = _read_columns(lines, table, "R" if konect and konect[1] == "bip" else "")
    names = list(map(str, graph.names))
    _refuse_hidden_edges(lines, table, names)
    if not (columns or konect):
        _refuse_unclear_rows(top[0][0], table, graph, others)
        _refuse_unclear_names(names)
    weighted = bool(re.search(r"\{.*'weight': (?!1(\.0)?[,}])", text))
    graph = replace(_renumbered(graph), directed=directed, weighted=weighted)
    return _with_other_columns(graph, table.header, others), _described(table, others)


def _content(lines: list[str], start: int) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(islice(lines, start, None), start + 1):
        if (stripped := line.strip()) and not stripped.startswith(("#", "%", "```")):
            yield number, line.strip(" ")


def _delimiter(line: str) -> str:
    bare = re.sub(r'"[^"]*"| # .*', "", _ATTRIBUTES.sub("", line.strip()))
    if re.fullmatch(r"\d+\s+\d+(\s+[-+.\de]+)*|([^\s,]+ +){2}[-.\d]+,\d+", bare):
        return " "  # Numbers with any space between them, or a weight with a decimal comma.
    return next((each for each in "\t;," if each in bare), " ")


def _fields(number: int, line: str, delimiter: str) -> list[str]:
    if line.endswith("}"):
        line = _ATTRIBUTES.sub("", line)
    if '"' in line:
        line = line.expandtabs(1) if delimiter == " " else line
        try:
            row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise InputError(f"line {number}: its quotes do not pair up ({error})") from None
    elif delimiter == " ":
        return line.partition(" # ")[0].split()
    else:
        row = line.split(delimiter)
    row = [field.strip() for field in row]
    while row and not row[-1]:
        row.pop()
    return row


def _named_ends(row: list[str], wanted: list[str]) -> list[list[int]]:
    """The columns that could be the tail, and those that could be the head."""
    patterns = [re.compile(re.escape(name), re.I) for name in wanted] or [_TAIL, _HEAD]
    return [[at for at, name in enumerate(row) if end.fullmatch(name)] for end in patterns]


def _table(lines: list[str], top: list[tuple[int, str]], columns: str | None) -> _Table:
    wanted = [name.strip() for name in columns.split(",")] if columns else []
    distinct = {name.lower().lstrip("0") for name in wanted} - {""}
    if columns and not len(wanted) == len(distinct) == 2:
        raise InputError(f"--columns takes two names, or two numbers from 1, not {columns!r:.80}")
    by_number = [int(name) - 1 for name in wanted if name.isdecimal()]
    by_name = [] if len(by_number) == 2 else wanted
    first, delimiter = top[0][0], _delimiter(top[0][1])
    rows = [_fields(number, line, delimiter) for number, line in top]
    comment = lines[first - 2].lstrip("#% ") if first > 1 else ""  # SNAP's header is a comment.
    widths: list[int] = []  # Of the lines above the header, which must not look like edges.
    for number, line in [*top, (first - 1, comment)]:
        header = _fields(number, line, own := _delimiter(line) if number >= first else delimiter)
        tails, heads = _named_ends(header, by_name)
        fits = len(header) == len(rows[0]) if number < first else len(header) not in widths
        if tails and heads and (by_name or (fits and not _is_an_edge(header, rows))):
            if not wanted and len(tails + heads) > 2:
                found = [header[at] for at in tails + heads]
                raise InputError(f"line {number}: any of {found} could be an end; {_SAY_COLUMNS}")
            ends = tails[:1] + heads[:1] if by_name else by_number or tails + heads
            return _Table(own, ends, header, number)
        if tails and heads and not wanted and number >= first and not fits:
            raise InputError(f"line {number}: could be a header or an edge; {_SAY_COLUMNS}")
        widths.append(sum(map(bool, header)))
    if by_name:
        raise InputError(f"no header has the columns {by_name}; line {first} is {top[0][1]!r:.80}")
    numeric = [all(map(_NUMBER.fullmatch, each)) for each in zip(*rows[1:], strict=False)]
    if any(numeric) and not any(map(_NUMBER.fullmatch, rows[0])):  # Words above numbers.
        return _Table(delimiter, by_number or [0, 1], rows[0], first)
    return _Table(delimiter, by_number or [0, 1], [], first - 1)


def _is_an_edge(header: list[str], rows: list[list[str]]) -> bool:
    """`node1 node2` is no header in a list whose other nodes are `node3` and `node4`."""
    looks = {_look(name) for row in rows if row != header for name in row}
    return any("0" in look and look in looks for look in map(_look, header))


def _look(name: str) -> str:
    """Names that differ only in their numbers look alike, and so do single letters."""
    return "a" if len(name) == 1 and name.isalpha() else re.sub(r"[-+]?\d+(\.0)?", "0", name)


def _read_columns(lines: list[str], table: _Table, prefix: str) -> tuple[Graph, Columns]:
    """The edges, and the other columns. `prefix` marks the heads, if each side counts from 1."""
    delimiter, (tail, head), header, start = table
    number_of: dict[str, int] = defaultdict(count().__next__)
    ends: list[int] = []
    others: Columns = {}
    width = 0
    for number, line in _content(lines, start):
        if not (row := _fields(number, line, delimiter)) or row == header:
            continue
        if not width:
            width = len(header) or max(len(row), tail + 1, head + 1)
            others = {at: [] for at in range(width) if at not in table.columns}
        if header and delimiter != " ":
            row += [""] * (width - len(row))
        if not tail < len(row) == width > head:
            raise InputError(
                f"line {number}: expected {max(width, tail + 1, head + 1)} fields, not "
                f"{line!r:.80}; each row is an edge, split by tabs, commas, semicolons or spaces"
            )
        if not (row[tail] and row[head]) or _NOT_TEXT.search(row[tail] + row[head]):
            raise InputError(f"line {number}: expected two names in UTF-8, not {line!r:.80}")
        ends += number_of[row[tail]], number_of[prefix + row[head]]
        for at, values in others.items():
            values.append(row[at])
    if not ends:
        raise InputError("has a header, and no edges")
    return Graph(list(number_of), np.reshape(ends, (-1, 2)), directed=False), others


def _renumbered(graph: Graph) -> Graph:
    """Nodes take their usual order. 2 and 2.0 become one, and so do two forms of an accent."""
    names = list(map(spelling, graph.names))
    if all(map(INTEGER.fullmatch, names)):
        names = [name.removesuffix(".0") for name in names]
    number_of = numbered(dict.fromkeys(names))
    numbers = np.array([number_of[name] for name in names])
    return replace(graph, names=list(number_of), edges=numbers[graph.edges])


def _refuse_hidden_edges(lines: list[str], table: _Table, names: Sequence[str]) -> None:
    """`#python,#keras` is a comment or an edge, unless all the names are numbers."""
    if all(map(_NUMBER.fullmatch, names)):
        return
    for number, line in enumerate(lines, 1):
        if re.match(r"\s*[#%][^\s#%]", line) and number != table.start:
            fields = line.split(table.delimiter.strip(" ") or None)
            if len(fields) > max(table.columns) and (number > table.start or not table.header):
                raise InputError(
                    f"line {number}: {line!r:.80} could be a comment or an edge; put a space "
                    "after the mark of a comment, or quotes around a name"
                )


def _refuse_unclear_rows(line: int, table: _Table, graph: Graph, others: Columns) -> None:
    """Without --columns, it must be plain which columns are the ends and which rows are edges."""
    names, edges = list(map(str, graph.names)), graph.edges
    first = table.header or [*(names[n] for n in edges[0]), *(c[0] for c in others.values())]
    place = f"line {table.start if table.header else line}: {first!s:.100}"
    below = edges[(edges != edges[0]).any(axis=1)]  # A header may be repeated.
    rest = [names[n] for n in np.flatnonzero(np.bincount(below.ravel())).tolist()]
    if others and not all(_named_ends(table.header, [])):
        weights = others[2] if len(first) == 3 and not table.header else [""]
        fractions = not all(map(INTEGER.fullmatch, weights))
        apart = fractions or not any(map(_NUMBER.fullmatch, names))
        if not (apart and all(map(_NUMBER.fullmatch, weights))):
            raise InputError(
                f"{place} has {len(first)} columns, and no header says which are the ends; "
                f"{_SAY_COLUMNS}. A matrix must be in Matrix Market form"
            )
    if table.header:
        tails, heads = _named_ends(first, [])
        # An unknown header is plain only above numbers.
        plain = all(map(_NUMBER.fullmatch, names)) and not any(map(_WEIGHT.search, first))
        if not (tails and heads) and (tails or heads or not plain):
            raise InputError(f"{place} is not plainly a header of two ends; {_SAY_COLUMNS}")
        if not {first[at] for at in table.columns}.isdisjoint(names):
            raise InputError(f"{place} could be a header or an edge; {_SAY_COLUMNS}")
    elif rest and all(map(str.isdecimal, chain(first, rest))):
        counts_edges = first[-1] == str(len(edges) - 1)
        if counts_edges and float(first[0]) >= max(len(rest), *map(float, rest)):
            raise InputError(
                f"{place} could be the counts of nodes and edges; delete the line, or pass "
                "--columns 1,2 if it is an edge"
            )
    elif rest and not others and set(map(_look, first)).isdisjoint(map(_look, rest)):
        raise InputError(f"{place} could be a header or an edge; {_SAY_COLUMNS}")


def _refuse_unclear_names(names: Sequence[str]) -> None:
    """A slip in a name makes one node two."""
    way_out = f"correct it or, to take every name as it stands, {_SAY_COLUMNS}"
    numbers = all(_NUMBER.fullmatch(name) or name.lower() in _MISSING for name in names)
    seen: dict[str | int, str] = {}
    for name in names:
        key: str | int
        if numbers:
            if not INTEGER.fullmatch(name):
                raise InputError(f"the name {name!r:.80} is not a plain integer; {way_out}")
            name = name.removesuffix(".0")
            key = int(name)
        else:
            paired = all(name.count(left) == name.count(right) for left, right in ("()", "[]"))
            if not (paired and any(map(str.isalnum, name))):
                raise InputError(f"{name!r:.80} does not look like a node's name; {way_out}")
            name, key = spelling(name), normalize("NFKC", name).casefold().removesuffix(".")
        if (other := seen.setdefault(key, name)) != name:
            raise InputError(f"{other!r:.80} and {name!r:.80} could be one node; {way_out}")


def _with_other_columns(graph: Graph, header: list[str], others: Columns) -> Graph:
    """They may hold weights, or the direction of each edge as Gephi writes it."""
    for at, values in others.items():
        kinds = {value.lower() for value in set(values)}
        if kinds <= {"directed", "undirected"}:
            both_ways = np.char.lower(values) == "undirected"
            back = graph.edges[both_ways & ("directed" in kinds), ::-1]
            edges = np.vstack([graph.edges, back])
            graph = replace(graph, edges=edges, directed="directed" in kinds)
        elif _WEIGHT.search(header[at]) if header else any(map(_NUMBER.fullmatch, kinds)):
            graph = replace(graph, weighted=graph.weighted or not kinds <= {"1", "1.0", ""})
    return graph


def _described(table: _Table, others: Columns) -> str:
    tail, head, *unread = (
        f"{table.header[at]!r:.40}" if at < len(table.header) else str(at + 1)
        for at in (*table.columns, *others)
    )
    header = f"a header on line {table.start}" if table.header else "no header"
    ignored = f", and not in {', '.join(unread):.200}" if unread else ""
    return f"an edge list with {header}, whose ends are in the columns {tail} and {head}{ignored}"
