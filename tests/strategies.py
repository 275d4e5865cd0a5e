"""Hypothesis strategies, and settings that keep property tests seeded and quick."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from keras_lss.circuits import generate

quick = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)

expressions = st.recursive(
    st.sampled_from("abc") | st.integers(0, 10**6).map(str),
    lambda inner: st.one_of(
        inner.map("({})".format),
        inner.map("-{}".format),
        st.lists(st.tuples(st.sampled_from("+-*"), inner), min_size=2, max_size=8).map(
            lambda parts: " ".join(word for part in parts for word in part)[2:]
        ),
    ),
    max_leaves=25,
)

circuits = st.builds(
    lambda nodes, shape, seed: next(generate(nodes, shape=shape, seed=seed)),
    st.integers(1, 32),
    st.sampled_from(["random", "chain", "wide"]),
    st.integers(0, 10**6),
)
