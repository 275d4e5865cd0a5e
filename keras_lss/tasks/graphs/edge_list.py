"""Edge lists. Whatever could mean two things is refused, with the way out."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from keras_lss.errors import InputError
from keras_lss.tasks.graphs.graph import INTEGER, MAX_EDGES, Graph, check_size, numbered, spelling

LONGEST_LINE = 2**16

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


def read_edge_list(text: str, directed: bool, columns: str | None) -> tuple[Graph, str]:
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
    if columns and not (
        len(wanted) == len({name.lower().lstrip("0") for name in wanted} - {""}) == 2
    ):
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
        if tails and heads and (fits or by_name) and not _is_an_edge(header, rows, by_name):
            if not wanted and len(tails + heads) > 2:
                found = [header[at] for at in tails + heads]
                raise InputError(f"line {number}: any of {found} could be an end; {_SAY_COLUMNS}")
            return _Table(
                own,
                tails[:1] + heads[:1] if by_name else by_number or tails + heads,
                header,
                number,
            )
        if tails and heads and not wanted and number >= first and not fits:
            raise InputError(f"line {number}: could be a header or an edge; {_SAY_COLUMNS}")
        widths.append(sum(map(bool, header)))
    if by_name:
        raise InputError(f"no header has the columns {by_name}; line {first} is {top[0][1]!r:.80}")
    numeric = [all(map(_NUMBER.fullmatch, each)) for each in zip(*rows[1:], strict=False)]
    if any(numeric) and not any(map(_NUMBER.fullmatch, rows[0])):  # Words above numbers.
        return _Table(delimiter, by_number or [0, 1], rows[0], first)
    return _Table(delimiter, by_number or [0, 1], [], first - 1)


def _is_an_edge(header: list[str], rows: list[list[str]], by_name: list[str]) -> bool:
    """`node1 node2` is no header in a list whose other nodes are `node3` and `node4`."""
    looks = {_look(name) for row in rows if row != header for name in row}
    return not by_name and any("0" in look and look in looks for look in map(_look, header))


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
            graph = replace(
                graph, edges=np.vstack([graph.edges, back]), directed="directed" in kinds
            )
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
