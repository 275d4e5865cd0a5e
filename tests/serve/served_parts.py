"""A user's parts, for a model that is exported."""

from keras import ops

from keras_lss import parts


class LeastLikely(parts.Anchor):
    def next_state(self, hidden, logits, seed):
        return self.embed(ops.argmin(logits, axis=-1))


class AfterTheNodeCount(parts.StoppingRule):
    def __call__(self, iteration):
        return iteration.number >= ops.sum(ops.cast(iteration.present, "int32"), axis=1)
