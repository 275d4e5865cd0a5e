"""A user's parts, for a model that is exported."""

from keras import ops

from keras_lss import parts


class LeastLikely(parts.Anchor):
    def next_state(self, hidden, logits, seed):
        return self.embed(ops.argmin(logits, axis=-1))


class AfterTheNodeCount(parts.StoppingRule):
    def __call__(self, iteration):
        return iteration.number >= ops.sum(ops.cast(iteration.present, "int32"), axis=1)


class Squares(parts.Task):
    """It has one shape, whatever the size."""

    symbols, input_symbols, positions = 2, 3, "grid"

    def draw(self, rng, size, count):
        x = rng.integers(3, size=(count, 4, 4))
        return x, x % 2

    def max_iterations(self, x):
        return 3
