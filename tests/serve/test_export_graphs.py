"""Models of graphs. `export` itself compares the signature with `solve`."""

import numpy as np
import pytest
import tensorflow as tf

import keras_lss
from keras_lss.serving.export import export


@pytest.fixture(scope="module")
def solve(tmp_path_factory):
    out = tmp_path_factory.mktemp("graphs") / "export"
    export(keras_lss.load("bfs"), out, max_size=8, max_iterations=4)
    saved = tf.saved_model.load(str(out))
    return lambda x, edges: saved.signatures["serving_default"](
        x=np.int32(x), edges=np.int32(edges).reshape(-1, 2)
    )


def test_a_reply_holds_the_parents_and_says_if_they_are_right(solve):
    reply = solve([0, 1, 0, 0], [[1, 0], [0, 2]])
    assert (reply["values"].numpy().tolist(), bool(reply["converged"])) == ([1, 1, 0, -1], True)
    assert not solve([1, *[0] * 7], [[node, node + 1] for node in range(7)])["converged"]


@pytest.mark.parametrize(
    ("x", "edges", "cause"),
    [
        ([1] + [0] * 8, [], "1 to 8 nodes"),
        ([0, 0], [[0, 1]], "one source"),
        ([1, 0], [[0, 2]], "numbers of nodes"),
        ([1, 0], [[0, 1], [1, 0]], "repeated"),
        ([1, 0], [[1, 1]], "no loops"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(solve, x, edges, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"bad request: .*{cause}"):
        solve(x, edges)
