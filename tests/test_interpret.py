"""Each analysis on a case with a known answer, and on an untrained model."""

import json
import re
from copy import deepcopy
from functools import cache
from itertools import product

import keras
import numpy as np
import pytest
from helpers import json_lines, solver
from PIL import Image

import keras_lss
from keras_lss import ArrayTask, InputError, interpret
from keras_lss.circuits import generate, parse
from keras_lss.interpret import circuits, report
from keras_lss.interpret.activations import as_patches
from keras_lss.interpret.circuits import powers_of_a_generator, spectrum_of
from keras_lss.interpret.tracing import palette
from keras_lss.layers.basics import blank_weights
from keras_lss.tasks.chomsky import Chomsky

CHAIN = "a = 3; b = a; c = b; d = c"


@cache
def fetcher(slot=0, memory=0.0, anchor="argmax"):
    """A model with set weights, mod 5: head 2 copies the operand in `slot`.

    With `memory`, a node that holds a value keeps it, right or wrong.
    """
    with blank_weights():
        model = solver(modulus=5, anchor=anchor, hidden_dim=32, value_dim=8, num_mlps=1)

    def put(variable, row, column, block):
        array = np.array(variable.numpy())
        array[row : row + len(block), column : column + block.shape[1]] = block
        variable.assign(array)

    attention, values, symbols = model.block.attention, np.eye(5), np.eye(6)
    put(model.anchor.table, 0, 0, symbols)  # Dimensions 0-5 hold the state, 8-13 the answer.
    put(model.embedding.node_embedding.literal, 1, 8, 9 * values)
    put(attention.query.kernel, 32 + 32 * slot, 64, np.eye(32))
    put(attention.key.kernel, 32, 64, np.eye(32))
    put(attention.value.kernel, 0, 16, symbols)
    put(attention.mix.kernel, 16, 8, symbols)
    put(model.head.read_out.kernel, 8, 0, symbols)
    put(model.head.read_out.kernel, 0, 0, memory * values)
    return model


@pytest.fixture(scope="module")
def copier():
    return fetcher(0)


@pytest.fixture(scope="module")
def untrained():
    keras.utils.set_random_seed(0)
    return solver(modulus=7, hidden_dim=32, num_heads=2, num_mlps=1, mlp_dim=32)


@pytest.fixture(scope="module")
def tokens():
    return keras_lss.load("tokens/ds_own")


def test_a_trace_gives_a_dict_and_rows_for_a_table(copier):
    traced = interpret.trace(copier, "a = 3; b = a", ["b=1@2"])
    assert json.loads(json.dumps(traced.as_dict()))["nodes"][1]["values"] == [None, None, 1, 3, 3]
    rows = traced.rows()
    assert (len(rows), rows[2]["confidence"] > 0.5) == (10, True)
    assert rows[5] == {
        "iteration": 2,
        "node": "b",
        "value": 1,
        "confidence": None,
        "status": "wrong",
    }


def test_a_lookup_models_trace_equals_that_of_its_layers(provable, monkeypatch):
    (circuit,) = generate(32)
    faults = [f"{circuit.names[0]}=5@3", f"{circuit.names[9]}=empty@4"]
    by_layers = interpret.trace(provable, circuit, faults, attention=True)
    monkeypatch.delattr("keras_lss.rollout.Rollout.step")
    quick = interpret.trace(provable, circuit, faults)
    assert (quick.values.tolist(), quick.solution) == (
        by_layers.values.tolist(),
        by_layers.solution,
    )
    np.testing.assert_allclose(quick.confidence, by_layers.confidence, atol=1e-3)


def test_a_trace_agrees_with_solve_and_shows_a_repair(shipped):
    clean = interpret.trace(shipped, CHAIN)
    assert (clean.iterations, clean.converged) == (shipped.solve(CHAIN).iterations, True)
    assert clean.values[2].tolist() == [3, 3, -1, -1]
    assert (clean.confidence[1:] > 0.5).all()

    faulted = interpret.trace(shipped, CHAIN, ["b=9@7"])
    assert faulted.values[7:].tolist() == [
        [3, 9, 3, 3],
        [3, 3, 9, 3],
        [3, 3, 3, 9],
        [3] * 4,
        [3] * 4,
    ]
    assert faulted.status[8].tolist() == ["right", "repaired", "wrong", "right"]
    assert np.argwhere(faulted.injected).tolist() == [[7, 1]]


def test_a_fault_is_blamed_only_for_what_it_caused(shipped):
    faults = ["a=empty@5", "b=empty@5", "c=1@9", "c=7@10"]
    traced = interpret.trace(shipped, "a = 3; b = 4; c = a + b; d = c", faults, effects=True)
    effects = traced.as_dict()["faults"]
    assert [(e["outcome"], e["until"], e["wrong"], e["emptied"]) for e in effects] == [
        ("repaired", 6, [], ["c", "d"]),  # Either of these two would have been enough.
        ("repaired", 6, [], ["c", "d"]),
        ("overwritten", 10, ["d"], []),
        ("right", None, [], []),
    ]
    assert effects[0]["repairs"] == {"c": 7, "d": 8}
    assert traced.status[9:12, 2].tolist() == ["wrong", "right", "right"]


def test_escape_codes_in_a_name_stay_text_in_the_table(cli, tmp_path):
    (tmp_path / "n.bench").write_text("INPUT(a\x1b[2J)\nOUTPUT(y)\ny = NOT(a\x1b[2J)\n")
    table = cli("trace", tmp_path / "n.bench", "--input", 0).out
    assert "\x1b" not in table
    assert all(part in table for part in ("a\\x1b[2J (input)", "y (NOT, output)", "outputs: 0x1"))


def test_a_trace_records_the_attention_that_was_set(copier):
    result = interpret.trace(copier, CHAIN, attention=True)
    assert result.attended[0, 2, 1:, 0].tolist() == [0, 1, 2]
    np.testing.assert_allclose(result.attention[0, 2, 1:, 0], 1, atol=1e-3)
    np.testing.assert_allclose(result.attention[0, 0], 1 / 5, atol=1e-3)  # Four nodes, one sink.


def test_made_up_symbols_are_traced_and_drawn(cli, tmp_path):
    keras.utils.set_random_seed(0)
    task = {"kind": "chomsky", "options": {"name": "parity_check"}}
    model = solver(task=task, block="tape", anchor="symbols", hidden_dim=16, mlp_dim=8)
    traced = interpret.trace(model, [1, 0, 1, 1], ["1=0@2"], max_iterations=2)
    assert (traced.symbols.shape, set(traced.symbols.flat) <= {-1, 0, 1}) == ((3, 4, 16), True)
    clean = interpret.trace(model, [1, 0, 1, 1], max_iterations=2)
    assert np.argwhere((traced.symbols != clean.symbols).any(axis=-1)).tolist() == [[2, 1]]
    assert traced.values[2, :3].tolist() == [-1, 0, -1]  # Only the last position has an answer.

    model.save(tmp_path / "m.keras")
    options = ("--model", tmp_path / "m.keras", "--max-iterations", 3)
    assert (
        "wrote" in cli("trace", "-", *options, "--image", tmp_path / "s.png", stdin=b"[1, 0]").err
    )
    picture = Image.open(tmp_path / "s.png")
    assert (picture.n_frames, picture.width > 1_000) == (1, True)


def test_a_list_of_edges_is_traced_as_a_graph_with_a_name_for_each_position(cli, tmp_path):
    (tmp_path / "g.csv").write_text("year,p,q\n1,a,b\n2,b,a>b\n")
    flags = ("--model", "mis", "--columns", "p,q", "--undirected", "--json")
    result = cli("trace", tmp_path / "g.csv", *flags)
    assert result.status == 0, result.err
    names = [node["name"] for node in json.loads(result.out)["nodes"]]
    assert len(names) == len(set(names)) == 7


def test_similar_symbols_get_similar_colours():
    state = np.ones((4, 12), np.int8)
    state[1, 0], state[2] = 0, -1
    symbols, numbers, colours = palette(
        np.r_[state, np.random.default_rng(0).integers(-1, 2, (9, 12))]
    )
    assert (len(symbols), numbers[0]) == (12, numbers[3])
    first, near, far = colours[numbers[:3]].astype(int)
    assert 0 < 3 * np.abs(first - near).sum() < np.abs(first - far).sum()


def test_the_trace_command_prints_a_table_or_json(cli):
    arguments, text = ("trace", "-", "--fault", "b=empty@2"), b"a = 3; b = a * 2"
    table = cli(*arguments, stdin=text).out.splitlines()
    assert [line.split()[0] for line in table[:-1]] == ["node", "a", "_1", "b"]
    assert ".!" in table[3]
    data = json.loads(cli(*arguments, "--json", stdin=text).out)
    assert np.shape(data["attention"]) == np.shape(data["attended"]) == (4, 4, 3, 3)
    assert data["faults"][0]["until"] == 3
    b = data["nodes"][1]
    assert (b["values"], b["status"][-1]) == ([None, None, None, 6, 6], "repaired")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--fault", "z=1@1"], "no node 'z'"),
        (["--fault", "a=1"], "NODE=VALUE@ITERATION"),
        (["--fault", "a=1@99999"], "limit"),
        (["--fault", "a=1@5", "--max-iterations", "2"], "past the cap"),
        (["--fault", "a=1@2", "--fault", "a=2@2"], "fault 'a=2@2': another fault sets the same"),
        (["--image", "t.png"], "for a sequence or a grid"),
        (["--input", "1", "--model", "maze"], "--input is for a netlist"),
        (["--circuit", "2"], "fewer than 2"),
        (["--html", "no/such/t.html"], "folder that exists"),
    ],
)
def test_bad_trace_options_are_refused(cli, options, cause):
    result = cli("trace", "-", *options, stdin=b"a = 3")
    assert (result.status, cause in result.err) == (2, True)


def test_stress_tells_a_model_that_recomputes_from_one_that_remembers(copier):
    chains = [parse(CHAIN, 5)] * 8
    recomputes = interpret.fault_recovery(copier, chains)
    assert len(recomputes) == 6
    assert all(outcome.solved.all() for outcome in recomputes.values())
    assert recomputes["edited_leaf"].iterations.min() > recomputes["clean"].iterations.max()

    remembers = interpret.fault_recovery(fetcher(memory=100.0), chains)
    assert remembers.pop("clean").solved.all()
    assert not any(outcome.solved.any() for outcome in remembers.values())


def test_the_shipped_model_recovers_from_every_fault_and_does_not_drift(cli):
    options = ("--nodes", 64, "--count", 16, "--drift-count", 8, "--drift-iterations", 20)
    *faults, drift = json_lines(cli("stress", *options, "--json").out)
    assert [row["recovered"] for row in faults] == [16] * 6
    assert (drift["solved_throughout"], drift["distance"]) == (8, 0)


def test_drift_measures_a_state_that_is_known_to_turn():
    model = deepcopy(fetcher(anchor="hidden"))
    model.block.attention.mix.kernel.assign(np.zeros((32, 32)))
    model.embedding.node_embedding.literal.assign(model.embedding.node_embedding.literal / 9)
    # A lone leaf's state is norm(state + literal), from the embedding of `empty`.
    states = [np.eye(32)[5]]
    for _ in range(6):
        hidden = states[-1] + np.eye(32)[8 + 3]
        states.append(hidden / np.sqrt(np.mean(hidden**2)))
    expected = np.linalg.norm(states[1:] - states[1], axis=1) / np.linalg.norm(states[1])
    distance, right = interpret.state_drift(model, [parse("a = 3", 5)], 5)
    np.testing.assert_allclose(distance[0], expected, atol=1e-4)
    assert (right == 1).all()


@pytest.mark.parametrize("slot", [0, 2])
@pytest.mark.usefixtures("short_report")
def test_relative_variance_finds_the_head_that_was_set(slot):
    variance = interpret.relative_variance(fetcher(slot))
    expected = np.zeros((4, 3, 2))
    expected[2, slot, 0] = 15 / 16
    np.testing.assert_allclose(variance, expected, atol=1e-3)


@pytest.mark.usefixtures("short_report")
def test_switching_that_head_off_confirms_it(copier):
    before = copier.get_weights()
    ablation = interpret.head_ablation(copier)
    assert ablation[[0, 1, 2, 4], 0].tolist() == [1, 1, 1, 1]
    assert ablation[3, 0] < 0.4
    (claim,) = report.slots(copier, 0).claims
    assert claim.startswith("Head 2 follows the first operand (relative variance 0.94). Confirmed")
    assert all(map(np.array_equal, before, copier.get_weights()))


def test_norm_amplification_finds_the_factor_that_was_set(copier):
    gains = interpret.norm_amplification(copier)
    assert gains[2, 0] == pytest.approx((32 / 6) ** 0.5)
    assert np.argwhere(gains > report.CARRIES).tolist() == [[2, 0]]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_spectrum_finds_planted_sinusoids(sign):
    a, b, c = 2 * np.pi / 23 * np.indices((23, 23, 23))
    planted = [
        np.cos(4 * b),
        np.sin(2 * (a + sign * b)),
        7 + np.cos(5 * (a + sign * (b + c))),
        np.cos(a + 2 * c),
    ]
    spectrum = spectrum_of(np.array(planted)[..., None], sign)
    np.testing.assert_allclose(spectrum.groups, np.eye(4), atol=1e-9)
    assert np.argwhere(spectrum.result > 1e-9).tolist() == [[2, 4]]


def test_a_product_is_a_sum_over_discrete_logarithms():
    a, b, c = powers_of_a_generator(23)[np.indices((22, 22, 22))]
    assert spectrum_of(np.eye(23)[a * b * c % 23][None], 1).groups[0, 2] == pytest.approx(1)
    with blank_weights(), pytest.raises(InputError, match="prime"):
        interpret.fourier_spectrum(solver(modulus=9), "MUL")


def test_a_copied_operand_has_one_operands_spectrum(copier):
    np.testing.assert_allclose(interpret.fourier_spectrum(copier, "ADD").groups[:, 0], 1, atol=1e-3)


def test_a_chain_of_copies_fills_one_node_an_iteration(copier):
    fills = interpret.first_fill(copier, [parse(CHAIN, 5)])
    assert fills.iteration.tolist() == [1, 2, 3, 4]
    assert interpret.fit_line(*fills) == pytest.approx((1, 1, 1))


@pytest.fixture
def short_report(monkeypatch):
    for name, value in {"EXAMPLES": 4, "DRIFT_NODES": 16, "DRIFT_ITERATIONS": 5}.items():
        monkeypatch.setattr(f"keras_lss.interpret.report.{name}", value)
    monkeypatch.setattr("keras_lss.cli.inside._REPORT_EXAMPLES", 4)
    probes = {"_BASES": 1, "_ABLATION_PROBES": 16, "_SUM_PROBES": 256, "_PATCHED_CIRCUITS": 1}
    for name, value in probes.items():
        monkeypatch.setattr(f"keras_lss.interpret.circuits.{name}", value)


def claims_on(model, folder, monkeypatch):
    """The report's claims. Drawing its figures would take most of the time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    examples = list(model.task.generate(16, 4))
    text = report.write_report({"new": model}, folder / "out", examples, depth=3, seed=0)
    return [line[2:] for line in text.splitlines() if line.startswith("- ")]


@pytest.mark.usefixtures("short_report")
def test_nothing_is_found_in_an_untrained_model(untrained, tmp_path, monkeypatch):
    claims = claims_on(untrained, tmp_path, monkeypatch)
    assert len(claims) == 8
    assert all(claim.startswith("Nothing found") for claim in claims)
    outcomes = interpret.fault_recovery(untrained, generate(16, 4, modulus=7), max_iterations=9)
    assert not any(outcome.solved.any() for outcome in outcomes.values())


@pytest.mark.usefixtures("short_report")
def test_the_report_on_the_shipped_model_has_its_figures_and_data(cli, tmp_path):
    fetcher(anchor="hidden").save(tmp_path / "beside.keras")
    result = cli(
        "interpret",
        "--out",
        out := tmp_path / "out",
        "--nodes",
        16,
        "--beside",
        tmp_path / "beside.keras",
    )
    assert result.out.count("Confirmed") == 3
    stages = re.findall(r"the result appears after MLP (\d)", result.out)
    assert stages == ["3", "3", "4"]
    assert "beside.keras (hidden)" in result.out
    for stem in ("slots", "factors", "fourier", "first_fill", "drift"):
        assert (out / f"{stem}.png").read_bytes().startswith(b"\x89PNG")
        assert json.loads((out / f"{stem}.json").read_text())["format"] == 1
    assert cli("interpret", "--out", out).status == 2


@pytest.mark.usefixtures("short_report")
def test_the_report_says_what_it_cannot_see_in_a_users_block(tmp_path, monkeypatch):
    with blank_weights():
        model = solver(modulus=3, hidden_dim=32, block="keras.layers.Identity")
    model.head.read_out.kernel.assign(np.eye(32, 4))
    model.anchor.table.assign(np.tile(np.eye(32)[0], (4, 1)))  # Every node always says 0.
    *skipped, inside, _, drift = claims_on(model, tmp_path, monkeypatch)
    assert skipped == 3 * [
        "Skipped: the heads and MLPs inside keras.layers.Identity cannot be inspected."
    ]
    assert "first fill does not follow depth" in inside
    assert drift.endswith("it solves none of 4.")
    assert set(json.loads((tmp_path / "out" / "first_fill.json").read_text())["iteration"]) == {1}


@pytest.mark.usefixtures("short_report")
def test_the_report_takes_the_plain_transformer(tmp_path, monkeypatch):
    keras.utils.set_random_seed(0)
    sizes = {"hidden_dim": 16, "num_layers": 1, "num_heads": 2, "mlp_dim": 8, "name_capacity": 32}
    model = solver(block="transformer", modulus=3, operators=["ADD"], **sizes)
    claims = claims_on(model, tmp_path, monkeypatch)
    assert not any("Skipped" in claim or "Confirmed" in claim for claim in claims)
    data = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("out/*.json")}
    assert np.shape(data["layers"]["output_variance"]) == (2, 3, 2)
    assert data["factors"]["factors"] == ["value", "syntax", "name", "operator"]
    assert data["sum"]["stages"] == ["attn 1", "MLP 1"]


@pytest.mark.usefixtures("short_report")
def test_the_token_model_sums_by_frequency_but_fetches_otherwise_than_the_papers(
    tokens, monkeypatch
):
    monkeypatch.setattr(circuits, "_VARIANTS", 8)
    monkeypatch.setattr(circuits, "_LEAVES", 15)
    claims = report.layers(tokens, 0).claims
    for layer, ordinal in product((1, 2), report.SLOTS):
        assert f"Nothing found in layer {layer} for the {ordinal} operand." in claims
    by_name, by_value = circuits.interchange(tokens, 1, np.arange(2), slot=0, seed=0)
    assert max(by_name, by_value) < 0.2  # No head at the node itself decides what it reads.
    assert report.sums(tokens, 0).claims[-1].startswith("Confirmed")


def test_the_cache_holds_every_activation_of_every_iteration(shipped):
    solution, cache = interpret.run_with_cache(shipped, CHAIN)
    assert solution == shipped.solve(CHAIN)
    assert list(cache) == shipped.activation_names
    assert (cache["attention_0"].shape, cache["after_mlp_3"].shape) == ((5, 4, 4, 4), (5, 4, 96))
    assert cache["logits"][1].argmax(axis=-1).tolist() == [3, 3, 23, 23]
    np.testing.assert_array_equal(cache["state"][2, 1], shipped.anchor.table.numpy()[3])
    scores = cache["queries_0"] @ cache["keys_0"].swapaxes(-1, -2)
    np.testing.assert_allclose(cache["scores_0"], scores, rtol=1e-3, atol=1e-3)
    weights = np.exp(scores.astype(float))
    weights /= 1 + weights.sum(-1, keepdims=True)  # The sink has a score of 0.
    np.testing.assert_allclose(cache["attention_0"], weights, atol=1e-3)
    assert cache["neurons_3"].shape == (5, 4, shipped.spec.mlp_dim)


def test_a_batch_is_cached_and_hooked_as_its_examples_are(copier):
    texts = [CHAIN, "a = 1; b = a + 2"]
    solutions, cache = interpret.run_with_cache(copier, texts, "logits")
    assert cache.labels == [["a", "b", "c", "d"], ["a", "b", "_1"]]
    for row, text in enumerate(texts):
        solution, alone = interpret.run_with_cache(copier, text, "logits")
        iterations, nodes, _ = alone["logits"].shape
        assert (solutions[row], len(alone.labels)) == (solution, nodes)
        together = cache["logits"][:iterations, row, :nodes]
        np.testing.assert_allclose(together, alone["logits"], atol=1e-4)
    hooks = {"logits": interpret.patch(cache["logits"][:, ::-1], (1, 0))}
    patched = interpret.run_with_hooks(copier, texts, hooks)
    assert (patched[0], patched[1].values) == (solutions[0], {"a": 3, "b": 3})
    for batch, cause in (([], "no circuit"), ([CHAIN, "a = z"], "circuit 2")):
        with pytest.raises(InputError, match=cause):
            interpret.run_with_cache(copier, batch)


@pytest.mark.both_backends
def test_any_activation_can_be_patched_or_ablated_after_a_solve(copier):
    other = CHAIN.replace("3", "4")
    assert set(copier.solve(CHAIN).values.values()) == {3}
    _, cache = interpret.run_with_cache(copier, other)
    for name in ("heads_0", "after_attention_0", "after_mlp_0", "logits"):
        node_c = (slice(None), 2) if name == "heads_0" else 2
        patched = interpret.run_with_hooks(
            copier, CHAIN, {name: interpret.patch(cache[name], node_c)}
        )
        assert patched.values == {"a": 3, "b": 3, "c": 4, "d": 4}, name

    for name in ("attention_0", "heads_0"):
        assert interpret.run_with_hooks(copier, CHAIN, {name: interpret.ablate(2)}).values["b"] != 3
    assert (
        interpret.run_with_hooks(copier, CHAIN, {"heads_0": interpret.ablate(1)}).values["d"] == 3
    )
    assert set(copier.solve(CHAIN).values.values()) == {3}


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"head": interpret.ablate()}, "it has state, input"),
        ({"logits": lambda x, _: x[0]}, "shape"),
        ({"heads_0": interpret.ablate((9, 3), iterations=99)}, r"\(9, 3\) does not fit"),
    ],
)
def test_a_hook_that_does_not_fit_is_refused(copier, hooks, message):
    with pytest.raises(InputError, match=message):
        interpret.run_with_hooks(copier, CHAIN, hooks)


def test_a_hooks_iterations_count_from_one(copier):
    for iterations in (1, [1], range(1, 2)):
        hooks = {"state": interpret.ablate(iterations=iterations)}
        _, cache = interpret.run_with_cache(copier, "a = 3", "state", hooks=hooks)
        assert cache["state"].any(axis=(1, 2)).tolist() == [False, True]
    for iterations in (0, [0], range(3), [1.5], "1"):
        with pytest.raises(InputError, match="count from 1"):
            interpret.ablate(iterations=iterations)


@pytest.mark.both_backends
def test_a_layer_that_is_replaced_after_a_solve_is_not_ignored():
    model = deepcopy(fetcher(0))
    assert model.solve(CHAIN).values["d"] == 3
    model.block.attention.mix.call = lambda x, training=None: 0 * x
    assert model.solve(CHAIN).values["d"] != 3


@cache
def echo(positions):
    """A model of arrays with set weights, whose answer is its input."""
    options = {"positions": positions, "symbols": 3, "input_symbols": 3}
    task = {"kind": "arrays", "size": 4, "options": options}
    with blank_weights():
        model = solver(task=task, hidden_dim=8, num_layers=1, mlp_dim=8)
    model.embedding.table.assign(np.eye(*model.embedding.table.shape))
    model.anchor.table.assign(np.eye(4, 8, 4))
    model.head.read_out.kernel.assign(np.eye(8, 4))
    return model


@pytest.mark.parametrize(("positions", "shape"), [("sequence", (4, 6)), ("grid", (4, 2, 3))])
def test_the_analyses_take_a_task_on_arrays(positions, shape):
    model, x = echo(positions), np.random.default_rng(0).integers(3, size=shape)
    y = x.copy()
    y[0] = (y[0] + 1) % 3
    outcomes = interpret.fault_recovery(model, (x, y))
    assert "edited_leaf" not in outcomes
    assert [o.solved.tolist() for o in outcomes.values()] == [[False, True, True, True]] * 5
    assert (outcomes["one_node"].iterations == outcomes["clean"].iterations + 1).all()
    distance, right = interpret.state_drift(model, ArrayTask(x, y), 2)
    assert (distance.tolist(), right.tolist()) == ([[0] * 3] * 3, [[1] * 3] * 3)
    fills = interpret.first_fill(model, x)
    assert (fills.depth.tolist(), set(fills.iteration)) == ([*range(6)] * 4, {1})

    solution, cache = interpret.run_with_cache(model, x[1].tolist(), "logits")
    assert solution.values.tolist() == cache["logits"][0].argmax(-1).tolist() == x[1].tolist()
    solutions = interpret.run_with_hooks(model, x, {"input": interpret.ablate(2)})
    assert [s.values.tolist() for s in solutions[1:3]] == [x[1].tolist(), (0 * x[2]).tolist()]
    mixed, _ = interpret.run_with_cache(model, [x[0], x[1][:1]], ())
    assert [s.values.tolist() for s in mixed] == [x[0].tolist(), x[1][:1].tolist()]


@pytest.mark.parametrize(
    "analysis", ["relative_variance", "head_ablation", "norm_amplification", "fourier_spectrum"]
)
def test_an_analysis_of_circuits_refuses_another_task(analysis):
    with pytest.raises(InputError, match="needs a model of circuits"):
        getattr(interpret, analysis)(echo("grid"), *["ADD"] * (analysis == "fourier_spectrum"))


@pytest.mark.usefixtures("short_report")
def test_stress_and_interpret_read_given_arrays(cli, tmp_path):
    x = np.random.default_rng(0).integers(3, size=(4, 2, 3))
    echo("grid").save(tmp_path / "echo.keras")
    np.savez(tmp_path / "d.npz", x=x, y=x)
    model, data = ("--model", tmp_path / "echo.keras"), ("--data", tmp_path / "d.npz")
    *faults, drift = json_lines(cli("stress", *model, *data, "--drift-iterations=2", "--json").out)
    assert ([row["recovered"] for row in faults], drift["solved_throughout"]) == ([4] * 5, 4)
    said = cli("interpret", *model, *data, "--out", tmp_path / "out").out
    assert "iterations 1 to 1; 0 of 24 never fill" in said
    assert "solves 4 of 4 examples" in said
    refused = cli("stress", *model)
    assert (refused.status, "pass --data" in refused.err) == (2, True)


def test_token_attention_is_summed_by_equation(tokens):
    text = "a = 1; b = a + a"
    traced = interpret.trace(tokens, text, attention=True, max_iterations=1)
    _, cache = interpret.run_with_cache(tokens, text, "attention_0", max_iterations=1)
    from_b = cache["attention_0"][
        0, :, 8
    ]  # `b` is the ninth token, and four spell `1 = a <EQ_SEP>`.
    summed = np.c_[from_b[:, :4].sum(axis=1), from_b[:, 4:].sum(axis=1)]
    found = traced.attention[0, : len(summed), 1]
    np.testing.assert_allclose(found, -np.sort(-summed), atol=1e-4)


def test_a_token_models_cache_and_hooks_hold_no_padding(tokens):
    short, long = "a = 3; b = a", "a = 3; b = a + a"
    _, cache = interpret.run_with_cache(tokens, short, max_iterations=1)
    assert (len(cache.tokens), cache.mask.tolist()) == (8, [True] * 8)
    hook = as_patches([("input", interpret.patch(cache["input"]))], 0, 8, 1)["input"]
    patched = np.asarray(hook(np.zeros((1, 16, tokens.spec.hidden_dim), "float32")))[0]
    assert (patched[:8].tolist(), patched[8:].any()) == (cache["input"][0].tolist(), False)
    assert all(x.shape[-2] == (2 if name == "logits" else 8) for name, x in cache.items())
    assert cache["attention_0"].shape[-1] == 8
    _, both = interpret.run_with_cache(tokens, [short, long], "state", max_iterations=1)
    assert (both["state"].shape[1:3], both.mask.sum(axis=1).tolist()) == ((2, 10), [8, 10])


def test_a_trace_never_replaces_the_model_that_it_reads(cli, copier, tmp_path):
    copier.save(path := tmp_path / "model.keras")
    before = path.read_bytes()
    result = cli("trace", "-", "--model", tmp_path, "--html", path, stdin=b"a = 3")
    assert (result.status, path.read_bytes()) == (2, before)


def test_a_model_built_by_hand_is_traced_if_it_has_a_task():
    def built(task=None):
        parts = keras.layers.Embedding(2, 4), keras.layers.Identity()
        head, anchor = keras_lss.layers.ValueHead(2), keras_lss.layers.DiscreteAnchor(4)
        return keras_lss.LatentSolver(*parts, head, anchor, task=task)

    for analysis in (interpret.trace, interpret.run_with_cache, interpret.first_fill):
        with pytest.raises(InputError, match="needs a model that has a task"):
            analysis(built(), [1, 0])
    model = built(Chomsky("reverse_string"))
    traced = interpret.trace(model, [1, 0], max_iterations=1)
    _, cache = interpret.run_with_cache(model, [1, 0], "logits", max_iterations=1)
    assert (traced.values[1] % 3).tolist() == cache["logits"][0].argmax(axis=-1).tolist()
