"""An anchor that samples each node's symbol in training, and lets a gradient through."""

from typing import Any

from keras import ops

from keras_lss import parts


class GumbelAnchor(parts.Anchor):
    def __init__(self, temperature: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.temperature = temperature

    def next_state(self, hidden: Any, logits: Any, seed: Any) -> Any:
        if seed is None:  # Solving.
            return self.embed(ops.argmax(logits, axis=-1))
        noisy = logits - ops.log(-ops.log(parts.uniform(ops.shape(logits), seed) + 1e-20))
        soft = ops.matmul(ops.softmax(noisy / self.temperature), self.table)
        hard = self.embed(ops.argmax(noisy, axis=-1))
        return soft + ops.stop_gradient(hard - soft)
