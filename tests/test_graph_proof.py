"""The proof for graphs, which can fail, and the solver that remembers what the network gave."""

import json
from math import inf
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import keras_lss
from keras_lss import InputError
from keras_lss.following import Memory
from keras_lss.layers import graph_solving
from keras_lss.proof import graphs
from keras_lss.proof.bounds import GraphBounds
from keras_lss.proof.graphs import Cases, Edge, Half, Node
from keras_lss.recipe.loading import load_recipe
from keras_lss.rollout import Rollout

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def loaded():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples/graph_task")
        path, task = ROOT / "tests/data/even_distance.keras", "even_distance.EvenDistance"
        models = {"even": keras_lss.load(path, allow_import=task)}
        yield models | {name: keras_lss.load(name) for name in ("bfs", "mis")}


@pytest.fixture
def models(loaded):
    """A test may change their weights, which are put back."""
    weights = {name: model.get_weights() for name, model in loaded.items()}
    yield loaded
    for name, model in loaded.items():
        model.set_weights(weights[name])


def some_graphs(name, rng, sizes):
    """Sparse and dense, many with lone nodes and nodes out of reach."""
    for size in sizes:
        graph = nx.gnp_random_graph(size, rng.uniform(1, 6) / size, seed=int(rng.integers(999)))
        source = rng.integers(size)
        if name != "mis":
            nx.set_node_attributes(graph, {node: int(node == source) for node in graph}, "x")
        yield graph


def ranks_and_answers(name, graph):
    """Worked out apart from the prover and the tasks."""
    if name == "mis":
        answers = {}
        for node in graph:
            answers[node] = int(not any(answers.get(other) for other in graph[node]))
        return {node: node for node in graph}, answers
    source = next(node for node, x in graph.nodes(data="x") if x)
    ranks = dict.fromkeys(graph, inf) | nx.shortest_path_length(graph, source)
    if name == "even":
        return ranks, {node: None if r == inf else 1 - r % 2 for node, r in ranks.items()}
    nearer = {node: [n for n in graph[node] if ranks[n] < ranks[node]] for node in graph}
    return ranks, {node: min(nearer[node], default=None) for node in graph} | {source: source}


def damage(model, size, rng):
    weights = model.get_weights()
    model.set_weights([w + size * w.std() * rng.normal(size=w.shape) for w in weights])
    return weights


@pytest.mark.parametrize("name", ["bfs", pytest.param("mis", marks=pytest.mark.both_backends)])
def test_the_shipped_models_are_proved(cli, name):
    result = cli("prove", "--model", name, "--json")
    proof = json.loads(result.out)
    assert (result.status, proof["proved"], proof["step_margin"] > 0) == (0, True, True)


def test_a_users_task_is_proved_with_consent_and_its_rule_is_printed(cli, models):
    command = ("prove", "--model", ROOT / "tests/data/even_distance.keras", "--explain")
    assert "--allow-import" in cli(*command).err
    result = cli(*command, "--allow-import", "even_distance.EvenDistance")
    rows = [line.split() for line in result.out.splitlines()]
    assert (result.status, rows[-1]) == (0, ["otherwise", "empty"])
    assert ["it", "is", "the", "source", "1"] in rows


def test_the_rule_comes_from_the_weights_and_solves_graphs_by_itself(models):
    rule = keras_lss.prove(models["mis"], explain=True).rule
    for graph in some_graphs("mis", np.random.default_rng(0), [1, 5, 12, 30]):
        values = dict.fromkeys(graph, "empty")
        for iteration in (1, 2, 3):
            facts = {node: {"otherwise", f"it holds {values[node]}"} for node in graph}
            for node, other in graph.to_directed().edges:
                who = "an earlier neighbour" if other < node else "a later neighbour"
                facts[node].add(f"{who} holds {values[other]}")
                if min(graph[other]) > other:
                    facts[node].add(f"{who} has no earlier neighbour")
            values = {
                node: next(y for condition, y in rule if true >= {*condition.split(" and ")})
                for node, true in facts.items()
            }
            found = models["mis"].solve(graph, iteration).values
            assert values == {node: "empty" if y is None else str(y) for node, y in found.items()}


@pytest.mark.parametrize("name", ["bfs", "mis", "even"])
def test_however_the_weights_are_damaged_proved_implies_right(models, name):
    model, rng, verdicts = models[name], np.random.default_rng(0), []
    given = list(some_graphs(name, rng, [*range(1, 21), 25, 25, 30, 30]))
    answers = [ranks_and_answers(name, graph)[1] for graph in given]
    for size in np.geomspace(0.02, 0.8, 4 if name == "bfs" else 8):
        weights = damage(model, size, rng)
        proof = keras_lss.prove(model)
        verdicts.append(proof.proved)
        if proof.proved:
            solutions = list(model.solve_many(given))
            assert [solution.values for solution in solutions] == answers
            assert all(s.iterations <= len(s.values) + 1 for s in solutions)
        elif proof.counterexample:
            graph = nx.node_link_graph(json.loads(proof.counterexample), edges="edges")
            solution, right = model.solve(graph), ranks_and_answers(name, graph)[1]
            assert solution.values != right or solution.iterations > len(graph) + 1
        model.set_weights(weights)
    assert {*verdicts} == {True, False}


def situations(name, cases, graph, time, rng):
    """A random state that the invariant allows, as each position's case and set of edges."""
    ranks, answers = ranks_and_answers(name, graph)
    right = {v: int(answers[v] == v) if cases.pointers else answers[v] for v in graph}

    def allowed(time, node, answer, on_edge):
        return cases.may_hold(graphs._stage(time, ranks[node]), answer, on_edge)

    def draw(*position):
        return rng.choice(sorted(allowed(time, *position), key=str))

    halves, nodes = {}, {}
    for v in graph:
        for u in graph[v]:
            answer = int(answers[v] == u) if cases.pointers else None
            halves[v, u] = Half(u < v, answer, draw(v, answer, True))
        nearer = frozenset(right[u] for u in graph[v] if ranks[u] < ranks[v])
        own = frozenset(halves[v, u] for u in graph[v])
        nodes[v] = Node(graph.nodes[v].get("x", 0), nearer, right[v], draw(v, right[v], False), own)
    for v in graph:
        near = sorted(graph[v])
        edges = [Edge(halves[v, u], ranks[u] < ranks[v], nodes[u], halves[u, v]) for u in near]
        yield nodes[v], None, [(False, e) for e in edges], allowed(time + 1, v, right[v], False)
        for at, edge in enumerate(edges):
            rows = [(other < at, e) for other, e in enumerate(edges) if other != at]
            yield nodes[v], edge, rows, allowed(time + 1, v, edge.half.answer, True)


@pytest.mark.parametrize("name", ["bfs", "mis", "even"])
def test_every_state_that_the_invariant_allows_is_a_case_whose_bound_holds_in_keras(models, name):
    model, rng, listed = models[name], np.random.default_rng(1), {}
    damage(model, 0.3, rng)  # So that the classes vary from box to box.
    cases, bounds = Cases(model.task), GraphBounds(model)
    for case in cases.all():
        listed.setdefault((case.first, case.node, case.edge, case.allowed), []).append(case)

    def holds(may, groups, case, rows):
        chosen = np.array([row in rows for row in case.rows], bool)
        fits = {*rows} <= {*case.rows} and not (chosen & ~may).any()
        return fits and all((chosen & group).any() for group in groups)

    for time, graph in zip([0, 1, 2, 3, 4, 9] * 2, some_graphs(name, rng, [14] * 12), strict=True):
        found = list(situations(name, cases, graph, time, rng))
        held = [(edge.half if edge else node).value for node, edge, *_ in found]
        values = np.int32([[model.empty if value is None else value for value in held]])
        rollout = Rollout(model, model.task.batch_of([model.read(graph)[1]], (160,)))
        rollout.overwrite(np.pad(values, [(0, 0), (0, 160 - len(held))]))
        rollout.step()
        for number, (node, edge, rows, allowed) in enumerate(found):
            if edge is None or cases.pointers:
                keyed = listed[time == 0, node, edge, allowed]
                case = next(c for c in keyed if holds(np.True_, c.groups, c, rows))
                if number % 5 == 0:
                    boxes = graphs._boxes(bounds, cases, case)
                    box = next(b for b in boxes if holds(b.may, b.groups, case, rows))
                    assert rollout.values[0, number] in box.classes


@pytest.mark.parametrize(
    ("name", "member", "wrong", "reason"),
    [
        ("mis", "invariant", lambda stage, answer, on_edge: {answer}, "does not start true"),
        ("mis", "invariant", lambda stage, answer, on_edge: {answer, None}, "does not imply"),
        ("bfs", "invariant", lambda stage, answer, on_edge: {0, 1, None}, "does not imply"),
        ("bfs", "invariant", lambda s, y, edge: {y} if s == "done" else {y, None}, "not imply"),
        ("even", "invariant", lambda s, y, edge: {y if s == "done" else None}, "not start true"),
        ("mis", "right_answer", lambda x, nearer: int(not nearer), "other answers"),
        ("mis", "max_iterations", lambda nodes: np.minimum(nodes + 1, 10_000), "max_iterations"),
    ],
)
def test_a_wrong_invariant_is_rejected(models, monkeypatch, name, member, wrong, reason):
    monkeypatch.setattr(models[name].task, member, wrong)
    proof = keras_lss.prove(models[name])
    assert (proof.proved, reason in proof.reason, proof.counterexample) == (False, True, None)


def test_a_failure_names_its_case_and_prints_a_graph_that_solve_gets_wrong(cli, models, tmp_path):
    kernel = models["bfs"].head.read_out.kernel
    kernel.assign(kernel.numpy()[:, [0, 2, 1]])  # It says empty for yes.
    models["bfs"].save(path := tmp_path / "model.keras")
    refused = cli("prove", "--model", path)
    assert (refused.status, "it is the source" in refused.err) == (1, True)
    solved = cli("solve", "-", "--model", path, "--json", stdin=refused.out.encode())
    assert (solved.status, json.loads(solved.out)["parents"]) == (1, {"0": None})


@pytest.mark.parametrize(("shift", "reason"), [(3e5, "may give"), (1e12, "overflow")])
def test_a_lead_that_float32_may_lose_is_no_proof(models, shift, reason):
    """The same large number is added to every logit, which changes no exact lead."""
    kernel = models["mis"].head.read_out.kernel
    kernel.assign(kernel.numpy() + shift)
    assert reason in keras_lss.prove(models["mis"]).reason


def test_what_cannot_be_proved_is_bad_input(models, monkeypatch):
    with pytest.raises(InputError, match="every size"):
        keras_lss.prove("bfs", max_nodes=9)
    with pytest.raises(InputError, match='"lookup" or "graph"'):
        keras_lss.prove("maze")
    monkeypatch.setattr(task := models["even"].task, "invariant", lambda *_: {"odd"})
    with pytest.raises(InputError, match=r"EvenDistance\.invariant: must give a set"):
        keras_lss.prove(models["even"])
    monkeypatch.setattr(task, "keeps_loops", True)
    with pytest.raises(InputError, match="keeps_loops = False"):
        keras_lss.prove(models["even"])
    monkeypatch.delattr(type(task), "ranked_by")
    with pytest.raises(InputError, match="has no invariant"):
        keras_lss.prove(models["even"])


def test_verify_refuses_a_model_that_is_not_of_circuits(cli):
    result = cli("verify", "--model", "chomsky/parity_check")
    assert (result.status, "needs a model of circuits" in result.err) == (2, True)


@pytest.mark.parametrize("name", ["bfs", pytest.param("mis", marks=pytest.mark.both_backends)])
def test_remembered_outputs_give_the_plain_loops_values_and_iterations(models, monkeypatch, name):
    model, rng = models[name], np.random.default_rng(0)
    given = [model.read(graph)[1] for graph in some_graphs(name, rng, [1, 2, 5, 9, 12, 14, 14, 14])]
    monkeypatch.setattr(graph_solving._Remembering, "chunk", 8)
    for size in (0, 0.3, 0.3, 1):  # With enough damage, it meets too many kinds and uses Keras.
        damage(model, size, rng)
        plain = model.solve_in_shape(given, (160,), 6)
        for one, other in zip(model.solve_together(given, 6), plain, strict=True):
            assert one.values.tolist() == other.values[: len(one.values)].tolist()
            assert one[1:] == other[1:]


@pytest.mark.parametrize("limit", [100, 10**6])
def test_the_memory_computes_a_key_once_unless_it_has_had_to_forget(limit):
    memory, rng, computed = Memory(2, limit), np.random.default_rng(0), []

    def function(first, second):
        computed.extend(zip(first.tolist(), second.tolist(), strict=True))
        return first * 100 + second

    for count in (1, 3, 500, 3_000, 40, 9_000, 9_000):
        first, second = rng.integers(100, size=(2, count))
        assert np.array_equal(memory(function, first, second), first * 100 + second)
    assert (len(computed) == len({*computed})) == (limit > 100)


def test_bfs_trains_on_lone_nodes_and_other_tasks_can_borrow_its_recipe():
    task, rng = load_recipe("bfs").task.task, np.random.default_rng(0)
    lone = [nx.number_of_isolates(task.draw_for_training(rng, 8)) > 0 for _ in range(64)]
    assert 0 < np.mean(lone) < 0.3
    assert load_recipe("mis").task == load_recipe("bfs", {"task.kind": "mis"}).task
    assert load_recipe("mis").task.options is None
