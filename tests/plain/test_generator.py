import random
from collections import Counter

import numpy as np
import pytest
from helpers import authors_circuits

from keras_lss import InputError
from keras_lss.circuits import depths, evaluate, generate, parse, stack
from keras_lss.recipe.tasks import CircuitTable
from keras_lss.tasks.circuits.generator import Sampler
from keras_lss.tasks.circuits.names import code_words, generator_matrix, similar_names


def plain_depths(rng, nodes, max_depth):
    """The authors' generator, one node at a time."""
    depth = [0] * 6
    while len(depth) < nodes:
        pool = [d for d in depth if d < (max_depth or nodes)]
        depth.append(1 + max(rng.sample(pool, rng.randint(1, 3))))
    return depth


@pytest.mark.parametrize(("nodes", "max_depth"), [(32, 6), (32, 2), (64, None)])
def test_depths_are_distributed_as_by_the_plain_generator(nodes, max_depth):
    rng = random.Random(0)
    plain = np.array([plain_depths(rng, nodes, max_depth) for _ in range(2000)])
    _, ours = Sampler(nodes, max_depth=max_depth).sample(np.random.default_rng(0), 2000)
    shares = [np.bincount(d.ravel(), minlength=nodes) / d.size for d in (plain, ours)]
    np.testing.assert_allclose(*shares, atol=0.01)
    assert ours.max() <= (max_depth or nodes)


def test_operands_are_distinct_uniform_and_one_to_three():
    batch, _ = Sampler(7).sample(np.random.default_rng(0), 36_000)
    drawn = Counter(tuple(o for o in row if o >= 0) for row in batch["operands"][:, 6].tolist())
    assert len(drawn) == 6 + 6 * 5 + 6 * 5 * 4
    for operands, count in drawn.items():
        expected = 12_000 / {1: 6, 2: 30, 3: 120}[len(operands)]
        assert abs(count - expected) < 5 * expected**0.5


def test_repeats_make_every_pattern_of_repeated_operands():
    batch, _ = Sampler(32, repeats=0.3).sample(np.random.default_rng(0), 50)
    full = [row for row in batch["operands"].reshape(-1, 3).tolist() if -1 not in row]
    assert len({tuple(map(row.index, row)) for row in full}) == 5


def test_a_seed_fixes_the_circuits_whatever_the_count():
    assert list(generate(20, 3, seed=4)) == list(generate(20, 300, seed=4))[:3]
    assert list(generate(20, 3, seed=4)) != list(generate(20, 3, seed=5))


@pytest.mark.parametrize(("nodes", "depth"), [(1, 0), (9, 0), (9, 8), (40, 1), (40, 25), (300, 3)])
def test_any_depth_at_any_size(nodes, depth):
    found = {(len(c), depths(c).max()) for c in generate(nodes, 10, depth=depth)}
    assert found == {(nodes, depth)}


def test_chains_are_deep_and_wide_circuits_shallow():
    assert depths(next(generate(1006, shape="chain"))).max() == 1000
    wide = depths(next(generate(256, shape="wide")))
    assert (wide.max(), (wide == 0).sum()) == (2, 128)


def test_modulus_and_operators_are_respected():
    batch = stack(list(generate(32, 20, modulus=5, operators=["SUB"])))
    assert set(batch["literals"].ravel()) == {-1, 0, 1, 2, 3, 4}
    assert set(batch["operators"].ravel()) == {-1, 1}


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"depth": 8}, "impossible"), ({"shape": "round"}, "round"), ({"operators": ["DIV"]}, "DIV")],
)
def test_impossible_requests_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        generate(8, **options)


def test_exact_values_and_depths_match_the_authors():
    for entry in authors_circuits():
        circuit = parse(entry["circuit"])
        assert dict(zip(circuit.names, evaluate(circuit), strict=True)) == entry["values"]
        assert depths(circuit).max() == entry["depth"]


def test_correct_steps_fill_one_depth_at_a_time():
    circuit = next(generate(64))
    values = np.full((1, 64), 23)
    for t in range(1, depths(circuit).max() + 3):
        values = CircuitTable().task.correct_step(stack([circuit]), values)
        assert values[0].tolist() == np.where(depths(circuit) < t, evaluate(circuit), 23).tolist()


def words(names):
    return ((np.asarray(names)[..., None] >> np.arange(16)) & 1) @ generator_matrix() % 2


@pytest.mark.parametrize(("names", "distance"), [(32, 16), (2048, 12), (65_536, 8)])
def test_name_codes_are_as_far_apart_as_documented(names, distance):
    # These names are a linear code, whose least distance is its least weight.
    assert words(np.arange(1, names)).sum(axis=1).min() == distance


def test_similar_names_are_distinct_with_five_nearest_neighbours_each():
    codes = words(similar_names(np.random.default_rng(0), 300, 32, 2**16))
    distances = (codes[:, :, None] != codes[:, None]).sum(axis=-1)
    assert ((distances == 0).sum(axis=-1) == 1).all()
    assert ((distances == 8).sum(axis=-1) >= 5).all()


@pytest.mark.parametrize(("names", "distance"), [(64, 32), (2**16, 24), (2**22, 16)])
def test_the_long_code_is_as_far_apart_as_documented(names, distance):
    assert np.bitwise_count(code_words(2**22, names))[1:].min() == distance


@pytest.mark.parametrize(("shape", "depth"), [("chain", 29_996), ("random", None)])
def test_a_circuit_too_large_to_draw_node_by_node_has_its_shape(shape, depth):
    (circuit,) = generate(30_000, shape=shape, leaves=4)
    deepest, counts = depths(circuit).max(), (circuit.operands >= 0).sum(axis=1)
    assert deepest == depth if depth else 25 < deepest < 60
    np.testing.assert_allclose(np.bincount(counts), [4, 10_000, 10_000, 10_000], rtol=0.05)
