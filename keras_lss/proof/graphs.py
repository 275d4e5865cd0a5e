"""Prove a model right for every graph, by induction on the iteration. See docs/proof.md.

A task's invariant says what a position may hold. `Cases` lists from it every case that a position
can meet, `GraphBounds` finds what the network does in each, and that must keep the invariant.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, combinations, product
from math import inf
from typing import Literal, NamedTuple, TypeVar, cast

import networkx as nx
import numpy as np

from keras_lss.errors import InputError, users_code
from keras_lss.model import LatentSolver
from keras_lss.proof.bounds import Box, Context, GraphBounds, Halves
from keras_lss.recipe.table import Keys
from keras_lss.tasks.base import ABSENT
from keras_lss.tasks.graphs.graph import HEAD, MAX_EDGES, NODE, ROLES, TAIL, Graph
from keras_lss.tasks.graphs.task import GraphSolution, TaskOnGraphs

Item = TypeVar("Item")
Value = int | None  # `None` is empty.

_MAX_SYMBOLS = 4
_MAX_KINDS = 256  # Of edge, at one node.
_MAX_BOXES = 100_000
_SAMPLE_SIZES = (4, 8, 16)
_SEARCHED_SIZES = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24)
_MAX_RULES = 16


class ProvableTask(TaskOnGraphs):
    """What a task on graphs adds so that it can be proved.

    A node's rank is its distance from the source, or its place in the order of the nodes. After
    iteration t, its stage is "done" if its rank is under t, "front" at t, and else "waiting".
    """

    ranked_by: Literal["distance", "order"]

    def right_answer(self, x: int, nearer: frozenset[int]) -> int:
        """A node's, from those of its neighbours of lower rank. A pointer is to the first one."""
        raise NotImplementedError

    def invariant(self, stage: str, answer: Value, on_edge: bool) -> set[Value]:
        """What a position may hold at this stage, given its right answer."""
        raise NotImplementedError


class NotProvedError(Exception):
    pass


class Half(NamedTuple):
    """A node's half of an edge. It has an answer and a value only if the task is of pointers."""

    earlier: bool  # Whether the neighbour comes before the node. Such halves stand first.
    answer: Value = None
    value: Value = None


class Node(NamedTuple):
    x: int
    nearer: frozenset[int]  # The right answers of its neighbours of lower rank.
    answer: Value
    value: Value
    halves: frozenset[Half]


class Edge(NamedTuple):
    """A kind of edge. A node may have any number of each kind."""

    half: Half
    nearer: bool  # Whether the neighbour's rank is lower.
    neighbour: Node
    twin: Half


class Case(NamedTuple):
    """A position, with any set of `rows` that has a member of each group."""

    first: bool  # Whether this is the first iteration.
    node: Node
    edge: Edge | None  # The position's own, or `None` at the node.
    rows: tuple[tuple[bool, Edge], ...]  # The node's other edges, each before the position or not.
    groups: tuple[tuple[bool, ...], ...]
    allowed: frozenset[Value]  # By the invariant, after the iteration.


def prove(model: LatentSolver, explain: bool) -> Keys:
    """The fields of a `Proof`."""
    if not GraphBounds.describes(model):
        raise InputError(
            "prove needs model.num_layers = 1, model.count_dim = 0 and float32, as in bfs"
        )
    cases, bounds, checked = Cases(model.task), GraphBounds(model), []
    fields: Keys = {"covers": cases.covers, "step_cases": 0}
    try:
        cases.check_that_it_gives_the_answer()
        for case in cases.all():
            fields["step_cases"] += 1
            for box in _boxes(bounds, cases, case):
                checked.append((case, box))
                if not {cases.value_of(c) for c in box.classes} <= case.allowed:
                    raise NotProvedError(cases.describe_failure(case, box))
                if len(checked) > _MAX_BOXES:
                    raise NotProvedError(f"it gave up after {_MAX_BOXES:,} sets of edges")
        if fault := bounds.fault:
            raise NotProvedError(fault)
    except NotProvedError as failure:
        wrong = _counterexample(model, cases) if fields["step_cases"] else None
        return fields | {"reason": bounds.fault or str(failure), "counterexample": wrong}
    fields["step_margin"] = float(min(box.margin for _, box in checked))
    return fields | {"rule": _rule(cases, checked) if explain else None}


class Cases:
    """All that the invariant allows. It may list a case that no graph has, but it omits none."""

    def __init__(self, task: ProvableTask) -> None:
        self.task, self.pointers = task, task.answers == "pointers"
        self.by_distance = task.ranked_by == "distance"
        self.covers = "graph with one source" if self.by_distance else "graph"
        demands = {
            'ranked_by to be "distance" or "order"': task.ranked_by in ("distance", "order"),
            "directed = False and keeps_loops = False": not (task.directed or task.keeps_loops),
            "edges without features or answers": task.edge_symbols == 1 and task.answers != "edges",
            "pointers to be ranked by distance": self.by_distance or not self.pointers,
            "node_symbols = 2, to mark the source": task.node_symbols == 2 or not self.by_distance,
            f"at most {_MAX_SYMBOLS} symbols": max(task.symbols, task.node_symbols) <= _MAX_SYMBOLS,
        }
        for demand in (demand for demand, met in demands.items() if not met):
            raise InputError(f"to prove {type(task).__name__}, prove needs {demand}")
        # Any later rank or time repeats the stages and the answers around one of these.
        self.times = range(task.symbols + 5)
        self.ranks = [*self.times, inf] if self.by_distance else [*self.times]
        self.may_hold, self.nodes = cache(self._may_hold), cache(self._nodes)
        self.right_answer = cache(self._right_answer)

    def _right_answer(self, x: int, nearer: frozenset[int]) -> int:
        if self.pointers:  # The node's own position points to itself.
            return x
        with users_code(f"{type(self.task).__name__}.right_answer"):
            if (answer := self.task.right_answer(x, nearer)) not in range(self.task.symbols):
                raise InputError(f"gives {answer!r:.40}, which is none of the task's symbols")
        return int(answer)

    def _may_hold(self, stage: str, answer: Value, on_edge: bool) -> frozenset[Value]:
        if stage == "start" or (on_edge and not self.pointers):
            return frozenset([None])
        with users_code(f"{type(self.task).__name__}.invariant"):
            values = frozenset(self.task.invariant(stage, answer, on_edge))
            if not values or values - {None, *range(self.task.symbols)}:
                raise InputError("must give a set of the task's symbols, with None for empty")
        return values

    def _truths(self, rank: float) -> list[tuple[int, frozenset[int], Value]]:
        """The x, nearer neighbours' answers and own answer that a node of this rank may have."""
        if not self.by_distance:
            pairs = product(range(self.task.node_symbols), _subsets(range(self.task.symbols)))
            return [(x, nearer, self.right_answer(x, nearer)) for x, nearer in pairs]
        if rank == inf:
            return [(0, frozenset(), 0 if self.pointers else None)]
        # All the nodes at one distance have the same x, and so by induction the same answer.
        nearer = frozenset([cast(int, self._truths(rank - 1)[0][2])] if rank else [])
        return [(int(rank == 0), nearer, self.right_answer(int(rank == 0), nearer))]

    def _nodes(self, time: int, rank: float) -> list[Node]:
        stage, nodes = _stage(time, rank), []
        for x, nearer, answer in self._truths(rank):
            answers = range(1 + bool(nearer)) if self.pointers else [None]
            halves = [
                Half(earlier, right, value)
                for earlier, right in product((True, False), answers)
                for value in _sorted(self.may_hold(stage, right, True))
            ]
            for value, some in product(
                _sorted(self.may_hold(stage, answer, False)), _subsets(halves)
            ):
                if self.pointers and sum(half.answer == 1 for half in some) != bool(nearer):
                    continue  # A node has one parent if it has a nearer neighbour.
                if self.by_distance or any(half.earlier for half in some) == bool(nearer):
                    nodes.append(Node(x, nearer, answer, value, some))
        return nodes

    def _edges(self, time: int, rank: float, node: Node) -> list[Edge]:
        edges: dict[Edge, None] = {}
        if self.by_distance:  # The source alone has the rank 0.
            others = [1] if rank == 0 else [rank - 1, rank, rank + 1]
        else:
            others = [other for other in self.ranks if other != rank]
        for other in others:
            for neighbour in self.nodes(time, other):
                for half, twin in product(_sorted(node.halves), _sorted(neighbour.halves)):
                    edge = Edge(half, other < rank, neighbour, twin)
                    back = Edge(twin, rank < other, node, half)
                    if self._fits(node, edge) and self._fits(neighbour, back):
                        edges[edge] = None
            if len(edges) > _MAX_KINDS:
                raise NotProvedError(f"the invariant allows over {_MAX_KINDS} kinds of edge")
        return list(edges)

    def _fits(self, node: Node, edge: Edge) -> bool:
        if edge.half.earlier == edge.twin.earlier:
            return False
        if edge.nearer and edge.neighbour.answer not in node.nearer:
            return False
        if not self.by_distance:
            return edge.nearer == edge.half.earlier
        if edge.half.answer == 1:
            return edge.nearer
        return not (self.pointers and edge.neighbour.x)  # Its neighbours all point to the source.

    def all(self) -> Iterator[Case]:
        seen = set()
        for time, rank in product(self.times, self.ranks):
            for node in self.nodes(time, rank):
                edges, stage = self._edges(time, rank, node), _stage(time + 1, rank)
                if (key := (time == 0, stage, node, frozenset(edges))) not in seen:
                    seen.add(key)
                    for own in [None, *edges] if self.pointers else [None]:
                        yield from self._case(time == 0, stage, node, own, edges)

    def _case(
        self, first: bool, stage: str, node: Node, own: Edge | None, edges: list[Edge]
    ) -> Iterator[Case]:
        rows = [
            (before, edge)
            for before, edge in product((True, False), edges)
            if (self._may_stand(edge, own, before) if own else not before)
        ]
        groups = [
            *([e.half == half for _, e in rows] for half in node.halves - {own and own.half}),
            *(
                [e.nearer and e.neighbour.answer == answer for _, e in rows]
                for answer in node.nearer - {own.neighbour.answer if own and own.nearer else None}
            ),
        ]
        allowed = self.may_hold(stage, own.half.answer if own else node.answer, bool(own))
        if all(map(any, groups)):
            yield Case(first, node, own, tuple(rows), tuple(map(tuple, groups)), allowed)

    def _may_stand(self, edge: Edge, own: Edge, before: bool) -> bool:
        """Halves stand in their neighbours' order, and the parent is the first nearer neighbour."""
        first, second = (edge, own) if before else (own, edge)
        in_order = first.half.earlier >= second.half.earlier
        return in_order and not (first.nearer and second.half.answer == 1)

    def is_unique(self, edge: Edge) -> bool:
        """A node has at most one such edge: to its parent, or to the source."""
        return edge.half.answer == 1 or (self.by_distance and edge.neighbour.x == 1)

    def check_that_it_gives_the_answer(self) -> None:
        """At the time n, each of n nodes is done or out of reach, and must be right for good."""
        for rank, on_edge in product(self.ranks, range(1 + self.pointers)):
            for _, nearer, right in self._truths(rank):
                for answer in range(1 + bool(nearer)) if on_edge else [right]:
                    values = self.may_hold(_stage(len(self.times), rank), answer, bool(on_edge))
                    no_parent = self.pointers and rank == inf and values == {None}
                    if values != {answer} and not no_parent:
                        raise NotProvedError(
                            f"the invariant does not imply the answer: it lets a position whose "
                            f"answer is {self.words([answer])} end as {self.words(values)}"
                        )
        sizes = np.arange(1, MAX_EDGES + 1)
        with users_code(f"{type(self.task).__name__}.max_iterations"):
            caps = np.asarray(self.task.max_iterations(sizes))
        if not (caps > sizes).all():
            raise NotProvedError("the task's max_iterations is under the nodes plus one")
        for graph in chain(*(self.task.generate(size, 16) for size in _SAMPLE_SIZES)):
            known = (graph.y != ABSENT) | self.pointers
            if self.by_distance and graph.features[0].sum() != 1:
                raise NotProvedError("the task draws graphs that have no source, or several")
            if (self.answers_of(graph) != graph.y)[known].any():
                raise NotProvedError("the invariant is about other answers than the task's own")

    def answers_of(self, graph: Graph) -> np.ndarray:
        """As the theorem defines them, and as `Graph.y` holds them."""
        links, x = nx.empty_graph(len(graph.names)), graph.features[0].tolist()
        links.add_edges_from(graph.edges.tolist())
        ranks = dict(enumerate(links))
        if self.by_distance:
            ranks = nx.single_source_shortest_path_length(links, x.index(1))
        answers = np.full(len(links), ABSENT)
        for node in sorted(ranks, key=ranks.__getitem__):
            nearer = [other for other in links[node] if ranks[other] < ranks[node]]
            answers[node] = self.right_answer(x[node], frozenset(answers[nearer].tolist()))
            answers[node] = min(nearer, default=node) if self.pointers else answers[node]
        return answers

    def value_of(self, number: int) -> Value:
        return None if number == self.task.symbols else number

    def codes(self, node: Node, half: Half | None) -> Context:
        """As `GraphNetwork.context` takes them."""

        def code(symbol: int, value: Value) -> int:
            empty = self.task.symbols
            return symbol * (empty + 1) + (empty if value is None else value)

        codes = {h: code(HEAD + 1 if h.earlier else TAIL, h.value) for h in node.halves}
        own = code(ROLES * node.x + NODE, node.value)
        return codes[half] if half else own, own, (own, *codes.values())

    def words(self, values: Iterable[Value]) -> str:
        names = ["no", "yes"] if self.pointers else list(map(str, range(self.task.symbols)))
        return " or ".join(sorted("empty" if value is None else names[value] for value in values))

    def _traits(self, node: Node, half: Half | None) -> list[str]:
        """What a position or its message shows, with no word of ranks or right answers."""
        traits = [f"holds {self.words([(half if half and self.pointers else node).value])}"]
        if self.by_distance and node.x:
            traits.append("is at the source" if half and self.pointers else "is the source")
        elif not self.by_distance and self.task.node_symbols > 1:
            traits.append(f"has x = {node.x}")
        return traits

    def _heard(self, edge: Edge) -> list[str]:
        if self.pointers:
            reached = edge.neighbour.x or edge.twin.value is not None
            return ["is reached" if reached else "is not reached"]
        traits = self._traits(edge.neighbour, None)
        if not (self.by_distance or any(half.earlier for half in edge.neighbour.halves)):
            traits.append("has no earlier neighbour")
        return traits

    def facts(self, case: Case, box: Box) -> tuple[set[str], set[str]]:
        """What is true of the position with every set of edges in the box, and with some."""
        own, heard = case.edge, []
        always = {f"it {trait}" for trait in self._traits(case.node, own and own.half)}
        always |= {"it is an edge" if own else "it is a node"} if self.pointers else set()
        always |= {f"its neighbour {trait}" for trait in self._heard(own)} if own else set()
        for before, edge in case.rows:
            whose = ["another neighbour" if own else "a neighbour"]
            whose += ["a neighbour before its own"] if before else []
            if not self.by_distance:
                whose = ["an earlier neighbour" if edge.half.earlier else "a later neighbour"]
            heard.append(set(map(" ".join, product(whose, self._heard(edge)))))
        for group in box.groups:
            always |= set.intersection(*(heard[row] for row in np.flatnonzero(group & box.may)))
        return always, always.union(*(heard[row] for row in np.flatnonzero(box.may)))

    def describe_failure(self, case: Case, box: Box) -> str:
        facts = sorted(self.facts(case, box)[0], key=_own_first)
        facts += [] if case.node.halves else ["it has no edge"]
        return (
            f"the invariant {'does not start true' if case.first else 'is not kept'}: where "
            f"{', '.join(facts)}, a position must become {self.words(case.allowed)}, and the "
            f"network {'may give' if box.classes[1:] else 'gives'} "
            + self.words(map(self.value_of, box.classes))
        )


def _stage(time: int, rank: float) -> str:
    if time == 0:
        return "start"
    return "done" if rank < time else "front" if rank == time else "waiting"


def _sorted(items: Iterable[Item]) -> list[Item]:
    """So that every run meets the same failure first."""
    return sorted(items, key=repr)


def _subsets(items: Iterable[Item]) -> list[frozenset[Item]]:
    items = list(items)
    return [frozenset(some) for n in range(len(items) + 1) for some in combinations(items, n)]


def _own_first(fact: str) -> tuple[bool, bool, str]:
    return not fact.startswith("it is"), not fact.startswith("it"), fact


def _boxes(bounds: GraphBounds, cases: Cases, case: Case) -> Iterator[Box]:
    def halves(edge: Edge | None) -> Halves:
        """A node is its own twin."""
        own = cases.codes(case.node, edge and edge.half)
        return own, cases.codes(edge.neighbour, edge.twin) if edge else own

    rows = [(before, halves(edge)) for before, edge in case.rows]
    groups = np.array(case.groups, bool).reshape(len(case.groups), len(rows))
    unique = np.array([cases.is_unique(edge) for _, edge in case.rows], bool)
    return bounds.boxes(halves(case.edge), halves(None), rows, groups, unique)


def _counterexample(model: LatentSolver, cases: Cases) -> str | None:
    """The smallest of many random graphs that `solve` gets wrong."""
    rng, task = np.random.default_rng(0), model.task

    def draw(size: int) -> Graph:
        edges = np.argwhere(np.triu(rng.random((size, size)) < rng.uniform(1, 5) / size, 1))
        x = rng.integers(task.node_symbols, size=size)
        x = np.eye(size, dtype=int)[rng.integers(size)] if cases.by_distance else x
        return replace(graph := Graph(range(size), edges, False, x), y=cases.answers_of(graph))

    for size in _SEARCHED_SIZES:
        graphs = [draw(size) for _ in range(8 * size)]
        for graph, solution in zip(graphs, model.solve_many(graphs), strict=True):
            gave_up = solution.iterations == task.cap_of(graph) and not solution.converged
            if gave_up or (cast(GraphSolution, solution).numbers != graph.y).any():
                return task.to_text(graph)
    return None


def _rule(cases: Cases, checked: list[tuple[Case, Box]]) -> list[tuple[str, str]]:
    """A list of conditions and values, of which the first that fits a position gives its value.

    Each row is the condition that settles most of the remaining boxes, and is wrong for none.
    """
    # For each box: what is always true in it, what may be, and the value.
    left: set[tuple[frozenset[str], frozenset[str], str]] = set()
    for case, box in checked:
        always, some = map(frozenset, cases.facts(case, box))
        left.add((always, some, cases.words(map(cases.value_of, box.classes))))
    rows: list[tuple[str, str]] = []
    while len({value for _, _, value in left}) > 1 and len(rows) < _MAX_RULES:
        facts, options = sorted({fact for box in left for fact in box[0]}, key=_own_first), []
        for condition in chain(*(combinations(facts, n) for n in (1, 2, 3))):
            values = {value for _, some, value in left if some.issuperset(condition)}
            settled = {box for box in left if box[0].issuperset(condition)}
            if settled and len(values) == 1:
                options.append((settled, (" and ".join(condition), values.pop())))
        if not options:
            break
        settled, row = max(options, key=lambda option: len(option[0]))
        left -= settled
        rows.append(row)
    rest = sorted({word for _, _, value in left for word in value.split(" or ")})
    return [*rows, ("otherwise", " or ".join(rest))]
