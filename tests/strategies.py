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

powers = st.recursive(
    st.sampled_from("abc") | st.integers(0, 30).map(str),
    lambda inner: st.one_of(
        inner.map("-{}".format),
        st.builds("({})**{}".format, inner, st.integers(0, 5)),
        st.builds("{}**{}".format, st.sampled_from("abc27"), st.sampled_from(["0", "7", "2**3"])),
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner),
    ),
    max_leaves=6,
)


@st.composite
def damaged(draw, samples):
    """One of the byte strings `samples`, with a few stretches cut out, replaced or repeated."""
    content = draw(st.sampled_from(samples))
    pieces = [b"", b"\n", b" ", b"0", b"1", b"9" * 30, b"-", b"**", *map(str.encode, '"[]{}(),=²')]
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        end = start + draw(st.sampled_from([0, 1, 2, 5, len(content)]))
        piece = draw(st.sampled_from([*pieces, content[start:end] * 2]) | st.binary(max_size=2))
        content = content[:start] + piece + content[end:]
    return content
