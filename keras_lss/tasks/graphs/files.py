"""Graphs as text: edge lists, Matrix Market, GraphML, and NetworkX's node-link form in JSON."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

import networkx as nx
import numpy as np
import scipy

from keras_lss.errors import InputError, located, summary
from keras_lss.runtime.files import content_lines
from keras_lss.runtime.machine import refuse_over_memory
from keras_lss.runtime.progress import warn
from keras_lss.tasks.graphs.graph import INTEGER, MAX_EDGES, Graph, check_size, from_pairs

_MAX_CHARACTERS = 2**28
_LONGEST_LINE = 2**16
_COMMENT_LINES = 1_000
_NO_DELIMITERS = re.compile(r'"[^"]*"| [{#].*|^\d+ +\d+ .*')  # Quotes, comments and weights.
_NOT_TEXT = re.compile("[\x00-\x1f\ufffd]")
_ENDS = [
    re.compile(rf"({words})[ _]?(node)?[ _]?(id)?", re.IGNORECASE)
    for words in ("source|src|from", "target|dst|dest|destination|to")
]


def graphs_in(file: IO[str], directed: bool) -> Iterator[tuple[str, Any]]:
    """Each with its line, if there may be several. `directed` is for a form that does not say."""
    if len(text := file.read(_MAX_CHARACTERS + 1)) > _MAX_CHARACTERS:
        raise InputError(f"is over the limit of {_MAX_CHARACTERS:,} characters")
    start = text[:1_000].lstrip().lower()
    if start.startswith("{"):
        yield from _node_links(text)
    elif start.startswith("%%matrixmarket"):
        with _parsing("Matrix Market"):
            rows, _, entries, *_ = scipy.io.mminfo(io.BytesIO(content := text.lstrip().encode()))
            check_size(rows, entries)
            graph = from_matrix(scipy.io.mmread(io.BytesIO(content + b"\n")))
        yield "", replace(graph, names=[str(number + 1) for number in graph.names])
    elif start.startswith(("<?xml", "<graphml", "<!")):
        check_size(text.count("<node "), text.count("<edge "))
        refuse_over_memory(30 * len(text), "reading this GraphML", "save it as an edge list")
        with _parsing("GraphML"):
            graph = nx.parse_graphml(text.lstrip())
        yield "", graph
    elif (lines := text.count("\n")) > MAX_EDGES + _COMMENT_LINES:
        raise InputError(f"its {lines:,} lines are over the limit of {MAX_EDGES:,} edges")
    else:
        yield "", _edge_list(text, directed or start.startswith(("# directed", "% asym")))


def from_matrix(matrix: Any) -> Graph:
    """Every stored entry is an edge, from its row to its column."""
    matrix = scipy.sparse.coo_array(matrix)
    if matrix.shape != matrix.shape[:1] * 2:
        raise InputError(f"the matrix of a graph is square, and this one is {matrix.shape}")
    edges, weighted = np.stack(matrix.coords, 1, dtype=np.int64), bool((matrix.data != 1).any())
    return Graph(range(matrix.shape[0]), edges, directed=True, weighted=weighted)


@contextmanager
def _parsing(form: str) -> Iterator[None]:
    """SciPy and NetworkX raise many kinds of error, whose messages name the line if they can."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"is not valid {form} ({summary(error)})") from None


def _node_links(text: str) -> Iterator[tuple[str, Any]]:
    one_a_line = text.lstrip().partition("\n")[0].rstrip().endswith("}")
    for number, line in enumerate(text.split("\n") if one_a_line else [text], 1):
        if line.strip():
            with located(f"line {number}"), _parsing("node-link JSON"):
                keys = json.loads(line)
                graph = nx.node_link_graph(keys, edges="links" if "links" in keys else "edges")
            yield f": line {number}", graph


def _edge_list(text: str, directed: bool) -> Graph:
    """Under a header that names the two ends, or else in the first two columns."""
    lines = content_lines(io.StringIO(text), _LONGEST_LINE, ("#", "%"))
    top = list(islice(lines, 5))
    sample = _NO_DELIMITERS.sub("", top[-1][1].strip()) if top else ""
    delimiter = next((each for each in "\t;," if each in sample), " ")
    columns, header, width = [0, 1], None, 0
    rows = [_fields(line, delimiter) for _, line in top]
    for index, row in enumerate(rows):
        named = [[i for i, name in enumerate(row) if end.fullmatch(name)] for end in _ENDS]
        if all(named) and len(row) not in map(len, rows[:index]):  # Only a title may precede it.
            columns, header, width, top = [c[0] for c in named], row, len(row), top[index + 1 :]
            break
    ends: list[str] = []
    for number, line in chain(top, lines):
        if not (row := _fields(line, delimiter)) or row == header:
            continue
        width = width or max(len(row), 2)
        if not (max(columns) < len(row) <= width and (header or len(row) == width)):
            raise InputError(f"line {number}: expected {width} fields, not {line.strip()!r:.80}")
        tail, head = row[columns[0]], row[columns[1]]
        if not (tail and head) or _NOT_TEXT.search(tail + head):
            raise InputError(f"line {number}: expected two names in UTF-8, not {line!r:.80}")
        ends += tail, head
    if not header and "".join(ends[2:]).isdecimal() and not any(map(str.isdecimal, ends[:2])):
        warn(f"the first row is taken for a header, since all others hold numbers: {ends[:2]}")
        del ends[:2]
    names = list(dict.fromkeys(ends))
    if 0 < len(odd := [name for name in names if not INTEGER.fullmatch(name)]) < len(names) / 4:
        warn(f"the name {odd[0]!r:.80} is no integer, so nodes are ordered as they first appear")
    return replace(from_pairs(names, ends, directed), weighted=width > 2)


def _fields(line: str, delimiter: str) -> list[str]:
    if delimiter in " \t" and '"' not in line:  # NetworkX ends a line with a dict.
        line = line.partition(" #")[0].partition(" {")[0]
        if delimiter == " " or "\t" not in line:
            return line.split()
    row = [field.strip() for field in next(csv.reader([line], delimiter=delimiter))]
    while row and not row[-1]:
        row.pop()
    return row
