"""A trainer around a model: examples, the unroll, stages and the run folder."""
