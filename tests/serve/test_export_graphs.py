"""Models of graphs. `export` itself compares the signature with `solve`."""

import pytest
import tensorflow as tf


@pytest.fixture(scope="module")
def solve(exported_bfs):
    saved = tf.saved_model.load(str(exported_bfs))
    return lambda x, edges: saved.signatures["serving_default"](
        x=tf.constant(x, tf.int32), edges=tf.constant(edges, tf.int32)
    )


def test_a_reply_holds_the_parents_and_says_if_they_are_right(solve):
    reply = solve([0, 1, 0, 0], [[1, 0], [0, 2]])
    assert (reply["values"].numpy().tolist(), bool(reply["converged"])) == ([1, 1, 0, -1], True)
    assert not solve([1, *[0] * 7], [[node, node + 1] for node in range(7)])["converged"]
    assert solve([1], [])["values"].numpy().tolist() == [0]


@pytest.mark.parametrize(
    ("x", "edges", "cause"),
    [
        ([1] + [0] * 8, [], "1 to 8 nodes"),
        ([0, 0], [[0, 1]], "one source"),
        ([1, 0], [[0, 2]], "numbers of nodes"),
        ([1, 0], [[0, 1], [1, 0]], "repeated"),
        ([1, 0], [0, 1], r"edges must have the shape \[any, 2\]"),
        ([1, 0], [[1, 1]], "no loops"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(solve, x, edges, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"bad request: .*{cause}"):
        solve(x, edges)
